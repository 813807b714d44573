"""Fixed costs, each beside its peer: a cached call, the import, the check of a captured array, and peak memory."""

import os
import subprocess
import sys

import autograd
import autograd.numpy
import jax
import numpy as np
from scaling import best_of_turns, peak_megabytes
from workloads import WORKLOADS

import tracer


def microseconds(*functions, x, repeats=1000):
    def batch(f):
        return lambda: [f(x) for _ in range(repeats)]

    return 1e6 * best_of_turns(*map(batch, functions), turns=30) / repeats


def cached_call():
    with jax.enable_x64(True):
        ours, theirs = microseconds(
            tracer.function(lambda x: np.sin(x), engine="graph"), jax.jit(lambda x: jax.numpy.sin(x)), x=np.ones(3)
        )
    print(f"cached call of one op: {ours:.1f} µs, jax.jit {theirs:.1f} µs, ratio {ours / theirs:.2f}")


def training_step():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(200, 8)), rng.normal(size=200), rng.integers(0, 200, 32)

    def pure(w, x, y, batch):
        loss, slope = tracer.value_and_grad(lambda w: np.mean((x[batch] @ w - y[batch]) ** 2))(w)
        return loss, w - 0.01 * slope

    class Model:
        def __init__(self):
            self.w, self.steps, self.losses = np.zeros(8), 0, []

        def step(self, x, y):
            loss, self.w[:] = pure(self.w, x, y, rng.integers(0, len(x), 32))
            self.steps += 1
            self.losses.append(loss)

    stateless, stateful = tracer.function(pure, engine="graph"), tracer.function(Model().step, engine="graph")
    without, with_state = microseconds(lambda w: stateless(w, *data), lambda _: stateful(*data[:2]), x=np.zeros(8))
    print(f"training step: pure {without:.1f} µs, with stores and a draw {with_state - without:.1f} µs more")


def importing():
    """With bytecode cached, as it is in an installed package."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    def seconds(statement):
        script = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        return float(subprocess.check_output([sys.executable, "-c", script], env=environment))

    statements = ["import numpy", "import tracer", "from tracer import function, grad"]
    best = np.min([list(map(seconds, statements)) for _ in range(15)], axis=0)
    for statement, time in zip(statements, best, strict=True):
        print(f"{statement}: {1e3 * time:.0f} ms, {time / best[0]:.2f} of NumPy's")


def captured_array():
    table = np.ones(1_000_000)
    (cost,) = microseconds(tracer.function(lambda x: x * table[0], engine="graph"), x=1.0, repeats=5)
    print(f"checking a captured array: {cost / 8:.0f} µs per MB")


def peak_memory():
    for name in ("rosenbrock", "attention", "mixture", "mlp"):
        loss, args = WORKLOADS[name](np)
        steps = [autograd.value_and_grad(WORKLOADS[name](autograd.numpy)[0]), tracer.value_and_grad(loss)]
        steps.append(tracer.function(steps[1], engine="graph"))
        for step in steps:
            step(*args)
        peer, eager, graph = (peak_megabytes(lambda step=step, args=args: step(*args)) for step in steps)
        print(
            f"peak memory of {name}: autograd {peer:.1f} MB, eager {eager / peer:.2f} of it, graph {graph / peer:.2f}"
        )


if __name__ == "__main__":
    for benchmark in (cached_call, training_step, importing, captured_array, peak_memory):
        benchmark()
