"""Fine-tune the published distilgpt2 (82 million parameters), written in plain NumPy.

Downloads 350 MB on its first run. Needs huggingface_hub and tokenizers.
"""

import math

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tracer

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS = 6, 12
TEXT = """\
A tracer follows a program as it runs, and writes down each step that it takes. Read forwards, the \
list of steps is a faster way to get the same answer. Read backwards, it tells how the answer would \
change if any input did. That is all a gradient is, and it is enough to teach a model a new sentence: \
nudge each weight a little in the direction that makes the sentence less surprising, and do it again."""


def load_params():
    """The weights by their published names. The file's causal masks are not weights, and are never read."""
    with tracer.open_checkpoint(hf_hub_download(MODEL, "model.safetensors")) as checkpoint:
        names = (name for name in checkpoint if not name.endswith(".attn.bias"))
        return {name.removeprefix("transformer."): checkpoint[name] for name in names}


def load_tokens(length=None):
    return np.array(Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).encode(TEXT).ids[:length])


def dense(params, name, x):
    return x @ params[f"{name}.weight"] + params[f"{name}.bias"]


def layer_norm(params, name, x):
    normal = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)
    return normal * params[f"{name}.weight"] + params[f"{name}.bias"]


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def attention(params, name, x):
    length = len(x)
    q, k, v = dense(params, f"{name}.c_attn", x).reshape(length, 3, HEADS, -1).transpose(1, 2, 0, 3)
    scores = np.where(np.tri(length, dtype=bool), q @ k.mT / math.sqrt(q.shape[-1]), -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    mixed = weights / weights.sum(axis=-1, keepdims=True) @ v
    return dense(params, f"{name}.c_proj", mixed.transpose(1, 0, 2).reshape(length, -1))


def predict(params, tokens):
    """At each position, a score for each token that could come next."""
    x = params["wte.weight"][tokens] + params["wpe.weight"][: len(tokens)]
    for layer in (f"h.{i}" for i in range(LAYERS)):
        x = x + attention(params, f"{layer}.attn", layer_norm(params, f"{layer}.ln_1", x))
        hidden = gelu(dense(params, f"{layer}.mlp.c_fc", layer_norm(params, f"{layer}.ln_2", x)))
        x = x + dense(params, f"{layer}.mlp.c_proj", hidden)
    return layer_norm(params, "ln_f", x) @ params["wte.weight"].T


def loss(params, tokens):
    """The mean cross-entropy of each token, given those before it."""
    scores = predict(params, tokens[:-1])
    scores = scores - scores.max(axis=-1, keepdims=True)
    return np.mean(np.log(np.exp(scores).sum(axis=-1)) - scores[np.arange(len(scores)), tokens[1:]])


@tracer.function
def step(params, tokens, rate):
    """One step of gradient descent. Returns the new weights, and the loss at the old ones."""
    value, gradients = tracer.value_and_grad(loss)(params, tokens)
    return {name: params[name] - rate * gradients[name] for name in params}, value


if __name__ == "__main__":
    params, tokens = load_params(), load_tokens()
    for number in range(5):
        params, value = step(params, tokens, 1e-3)
        print(f"step {number}: loss {value:.4f}")
