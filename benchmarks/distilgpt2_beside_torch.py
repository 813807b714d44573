"""Check distilgpt2.py against PyTorch with transformers on every engine, and time a training step beside it.

The gradient error is measured against PyTorch in float64, so the row for PyTorch shows what float32 costs.
"""

import argparse
import statistics
import time

import jax
import numpy as np
import torch
import transformers
from distilgpt2 import MODEL, load_params, load_tokens, loss, step

import tracer

RATE = 1e-3
TOLERANCE = 5e-4  # of the largest element in each weight's gradient


def timed(train, steps):
    """The loss at each step, and the median time of the steps after the first."""
    losses, times = [], []
    for _ in range(steps):
        start = time.perf_counter()
        losses.append(float(train()))
        times.append(time.perf_counter() - start)
    return losses, statistics.median(times[1:])


def with_pytorch(tokens, steps):
    """Its gradients in float64 and in float32, then its losses and step time in float32."""
    model = transformers.GPT2LMHeadModel.from_pretrained(MODEL).transformer.eval()
    optimiser, ids = torch.optim.SGD(model.parameters(), RATE), torch.from_dlpack(tokens)

    def backward():
        optimiser.zero_grad()
        scores = model(ids[None, :-1], use_cache=False).last_hidden_state[0] @ model.wte.weight.T
        value = torch.nn.functional.cross_entropy(scores, ids[1:])
        value.backward()
        return value.detach()

    def train():
        value = backward()
        optimiser.step()
        return value

    def gradients(dtype):
        model.to(dtype)
        backward()
        return {name: weight.grad.numpy().astype(np.float32) for name, weight in model.named_parameters()}

    return gradients(torch.float64), gradients(torch.float32), *timed(train, steps)


def with_tracer(params, tokens, steps):
    gradients = tracer.function(tracer.grad(loss))(params, tokens)

    def train():
        nonlocal params
        params, value = jax.block_until_ready(step(params, tokens, RATE))
        return value

    return gradients, *timed(train, steps)


def difference(found, expected):
    assert found.keys() == expected.keys()
    return np.max([np.abs(np.asarray(found[name]) - x).max() / np.abs(x).max() for name, x in expected.items()])


def report(name, losses, error, seconds):
    print(f"{name:9}{losses[0]:12.6f}{losses[-1]:12.6f}{error:16.1e}{seconds:10.3f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--steps", type=int, default=6)
    options = parser.parse_args()
    params, tokens = load_params(), load_tokens(options.tokens)
    exact, theirs, expected_losses, seconds = with_pytorch(tokens, options.steps)
    print(f"{len(tokens)} tokens\n{'':9}{'first loss':>12}{'last loss':>12}{'gradient error':>16}{'step':>12}")
    report("PyTorch", expected_losses, difference(theirs, exact), seconds)
    for engine in ("eager", "graph", "xla"):
        with tracer.use_engine(engine):
            # As JAX arrays, the weights stay with XLA between steps.
            start = {name: jax.device_put(x) for name, x in params.items()} if engine == "xla" else params
            gradients, losses, seconds = with_tracer(start, tokens, options.steps)
        report(engine, losses, error := difference(gradients, exact), seconds)
        np.testing.assert_allclose(losses, expected_losses, rtol=1e-4)
        assert error < TOLERANCE and np.all(np.diff(losses) < 0)


if __name__ == "__main__":
    main()
