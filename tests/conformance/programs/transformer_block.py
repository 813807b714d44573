"""Next-token cross-entropy of one pre-norm causal transformer block with tied embeddings."""

import numpy as np

SEED = 105

VOCAB, WIDTH, HEADS = 11, 8, 2


def make_args():
    rng = np.random.default_rng(SEED)

    def init(*shape):
        return rng.normal(size=shape) / np.sqrt(shape[0])

    params = {
        "embed": init(VOCAB, WIDTH),
        "attn": {"qkv": init(WIDTH, 3 * WIDTH), "out": init(WIDTH, WIDTH)},
        "ffn": [init(WIDTH, 12), init(12, WIDTH)],
        "gain": 1 + 0.1 * rng.normal(size=(2, WIDTH)),
    }
    return params, rng.integers(0, VOCAB, size=(3, 8))


def layer_norm(x, gain):
    return gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * np.power(x, 3))))


def attention(x, w):
    B, T, D = x.shape
    q, k, v = (part.reshape(B, T, HEADS, -1).transpose(0, 2, 1, 3) for part in np.split(x @ w["qkv"], 3, axis=-1))
    scores = np.einsum("bhqd,bhkd->bhqk", q, k) / np.sqrt(q.shape[-1])
    causal = np.tril(np.ones((T, T), dtype=bool))
    mixed = softmax(np.where(causal, scores, -np.inf)) @ v
    return mixed.swapaxes(1, 2).reshape(B, T, D) @ w["out"]


def loss(params, tokens):
    inputs, targets = tokens[:, :-1], tokens[:, 1:]
    angle = np.outer(np.arange(inputs.shape[1]), np.logspace(0, -2, WIDTH // 2))
    x = params["embed"][inputs] + np.concatenate([np.sin(angle), np.cos(angle)], axis=1)
    x = x + attention(layer_norm(x, params["gain"][0]), params["attn"])
    up, down = params["ffn"]
    x = x + gelu(layer_norm(x, params["gain"][1]) @ up) @ down
    probs = softmax(np.einsum("...d,vd->...v", x, params["embed"]))
    return -np.mean(np.log(np.take_along_axis(probs, targets[..., None], axis=-1)))
