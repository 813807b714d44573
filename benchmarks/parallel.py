"""Time a data-parallel training step beside the same step written directly with `shard_map`.

    JAX_NUM_CPU_DEVICES=4 python benchmarks/parallel.py

The two take turns, and the ratio is the median over the turns, so it holds on a noisy machine.
Parameters and data stay on the devices. Each step is waited for, and the results are checked first.
"""

import functools
import itertools
import statistics
import time

import jax
import numpy
import optree

import tracer

# The widths of the layers, and the examples on each device.
SIZES = {"digits": ((64, 64, 10), 32), "medium": ((256, 256, 256, 10), 128), "large": ((784, 1024, 1024, 10), 256)}


def loss(np, params, x, labels):
    for w, b in params[:-1]:
        x = np.tanh(x @ w + b)
    scores = x @ params[-1][0] + params[-1][1]
    scores = scores - scores.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(labels)), labels])


def descend(params, gradients):
    return [(w - 0.1 * dw, b - 0.1 * db) for (w, b), (dw, db) in zip(params, gradients, strict=True)]


def with_tracer():
    def step(params, x, labels):
        value, gradients = tracer.pmean(tracer.value_and_grad(functools.partial(loss, numpy))(params, x, labels))
        return descend(params, gradients), value

    return tracer.parallel(step, (None, 0, 0), None)


def with_shard_map(mesh):
    def step(params, x, labels):
        both = jax.value_and_grad(functools.partial(loss, jax.numpy))(params, x[0], labels[0])
        value, gradients = jax.lax.pmean(both, "data")
        return descend(params, gradients), value

    partitions = {"in_specs": (jax.P(), jax.P("data"), jax.P("data")), "out_specs": jax.P()}
    return jax.jit(jax.shard_map(step, mesh=mesh, check_vma=False, **partitions))


def arguments(mesh, widths, examples):
    rng = numpy.random.default_rng(0)
    params = [(rng.normal(0, m**-0.5, (m, n)), numpy.zeros(n)) for m, n in itertools.pairwise(widths)]
    params = optree.tree_map(numpy.float32, params)
    x = rng.random((mesh.size, examples, widths[0]), numpy.float32)
    labels = rng.integers(widths[-1], size=(mesh.size, examples), dtype=numpy.int32)
    whole, split = jax.NamedSharding(mesh, jax.P()), jax.NamedSharding(mesh, jax.P("data"))
    return jax.device_put(params, whole), *jax.device_put((x, labels), split)


def seconds(step, args, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        step(*args)[1].block_until_ready()
    return (time.perf_counter() - start) / repeats


def main(turns=31, turn_s=0.03):
    tracer.config.engine = "xla"
    mesh = jax.sharding.Mesh(numpy.array(tracer.devices()), ("data",))
    print(f"{mesh.size} x {tracer.devices()[0].device_kind}\n")
    print(f"{'':8}{'shard_map':>12}{'tracer':>12}{'ratio':>8}")
    for name, size in SIZES.items():
        args, steps = arguments(mesh, *size), (with_shard_map(mesh), with_tracer())
        for expected, found in zip(*(optree.tree_leaves(step(*args)) for step in steps), strict=True):
            numpy.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
        repeats = max(int(turn_s / seconds(steps[0], args, 3)), 1)
        pairs = [[seconds(step, args, repeats) for step in steps] for _ in range(turns)]
        direct, ours = (1e3 * statistics.median(column) for column in zip(*pairs, strict=True))
        print(f"{name:8}{direct:9.3f} ms{ours:9.3f} ms{statistics.median(b / a for a, b in pairs):8.2f}")


if __name__ == "__main__":
    main()
