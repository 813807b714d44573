"""Time six transforms of ten models, each small and large, beside `jax.jit`. NumPy in and NumPy out.

    python benchmarks/transforms.py [--only MODEL ...] [--transforms NAME ...] [--engine NAME]

Jacobians and Hessians are with respect to the first eight parameters, and `vmap` takes eight sets of all of them.
JAX keeps its data on the device. Each figure is the best 5 ms batch, and every result is checked against JAX's.
"""

import argparse
import statistics
import time
from types import SimpleNamespace

import jax
import jax.scipy.special
import numpy
import scipy.special
from models import MODELS
from speed import seconds

import tracer

jax.config.update("jax_enable_x64", True)

OURS = SimpleNamespace(np=numpy, special=scipy.special, scan=tracer.scan, jacobian=tracer.jacobian, of=tracer)
JAX = SimpleNamespace(np=jax.numpy, special=jax.scipy.special, scan=jax.lax.scan, jacobian=jax.jacfwd, of=jax)
TRANSFORMS = ("function", "grad", "jvp", "jacobian", "hessian", "vmap")


def transformed(lib, f, name):
    def loss(theta, *data):
        return lib.np.sum(f(theta, *data) ** 2)

    def in_eight(transform, g):
        return lambda theta, *data: transform(lambda few: g(lib.np.concatenate([few, theta[8:]]), *data))(theta[:8])

    return {
        "function": loss,
        "grad": lib.of.grad(loss),
        "jvp": lambda theta, *data: lib.of.jvp(lambda x: f(x, *data), (theta,), (lib.np.cos(theta),))[1],
        "jacobian": in_eight(lib.jacobian, f),
        "hessian": in_eight(lib.of.hessian, loss),
        "vmap": lambda thetas, *data: lib.of.vmap(lambda theta: loss(theta, *data))(thetas),
    }[name]


def measure(build, size, name, engine):
    f, theta, data = build(OURS, size)
    theta = numpy.linspace(0.9, 1, 8)[:, None] * theta if name == "vmap" else theta
    ours = tracer.function(transformed(OURS, f, name), engine=engine)
    theirs, placed = jax.jit(transformed(JAX, build(JAX, size)[0], name)), jax.device_put(data)
    calls = [lambda: ours(theta, *data), lambda: numpy.asarray(theirs(theta, *placed))]
    expected, _ = calls[1](), (calls[0](), calls[0]())
    while any(stage in ours.explain() for stage in ("not yet", "compiles", "timing")):
        seconds(calls[0], 20)
    numpy.testing.assert_allclose(calls[0](), expected, rtol=0, atol=1e-8 * numpy.max(numpy.abs(expected)))
    best = [seconds(call) for call in calls]
    for _ in range(2):
        for i, call in enumerate(calls):
            time.sleep(0.01)
            until = time.perf_counter() + 0.05
            while time.perf_counter() < until:
                best[i] = min(best[i], seconds(call, max(1, int(0.005 / best[i]))))
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--transforms", nargs="+", choices=TRANSFORMS, default=TRANSFORMS)
    parser.add_argument("--engine", default="auto")
    options = parser.parse_args()
    print(f"{'ours / jax.jit (our ms)':24}", *(f"{name:>15}" for name in options.transforms))
    ratios = []
    for model in options.only:
        build, sizes = MODELS[model]
        for label, size in zip(("small", "large"), sizes, strict=True):
            times = [measure(build, size, name, options.engine) for name in options.transforms]
            ratios += [ours / theirs for ours, theirs in times]
            print(f"{model + ', ' + label:24}", *(f"{a / b:5.2f} ({1e3 * a:7.3f})" for a, b in times), flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
