"""Time value-and-gradient on every tracer engine beside its peers, NumPy in and NumPy out.

    python benchmarks/speed.py [--only WORKLOAD ...] [--runners NAME ...] [--json FILE]

Runners take turns, and each steady figure is the best 5 ms batch, so ratios hold on a noisy machine.
Every result is first checked against the first runner's. A missing peer is left out.
"""

import argparse
import importlib.util
import json
import statistics
import time

import numpy
import optree
from workloads import WORKLOADS


def tracer_runner(engine):
    def prepare(build):
        import tracer

        loss, args = build(numpy)
        step = tracer.value_and_grad(loss)
        if engine != "eager":
            step = tracer.function(step, engine=engine)
        return lambda: step(*args)

    return prepare


def autograd_runner(build):
    import autograd
    import autograd.numpy

    loss, args = build(autograd.numpy)
    step = autograd.value_and_grad(loss)
    return lambda: step(*args)


def torch_runner(build):
    import torch

    class Namespace:
        max = staticmethod(torch.amax)

        def __getattr__(self, name):
            setattr(self, name, getattr(torch, name))
            return getattr(torch, name)

    loss, args = build(Namespace())
    leaves, tree = optree.tree_flatten(args[0])
    data = [torch.as_tensor(a) for a in args[1:]]

    def step():
        params = [torch.as_tensor(a).requires_grad_() for a in leaves]
        value = loss(tree.unflatten(params), *data)
        return value.detach().numpy(), tree.unflatten([g.numpy() for g in torch.autograd.grad(value, params)])

    return step


def jax_runner(build):
    import jax

    # Data stays on the device, as a JAX user would keep it; only the parameters cross over.
    with jax.enable_x64(True):
        loss, args = build(jax.numpy)
        step, data = jax.jit(jax.value_and_grad(loss)), jax.device_put(args[1:])

    def call():
        with jax.enable_x64(True):
            return optree.tree_map(numpy.asarray, step(args[0], *data))

    return call


RUNNERS = {
    "autograd": ("autograd", autograd_runner),
    "torch": ("torch", torch_runner),
    "jax.jit": ("jax", jax_runner),
    **{engine: ("tracer", tracer_runner(engine)) for engine in ("eager", "graph", "native", "xla", "auto")},
}


def seconds(call, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def assert_same(got, expected, who):
    for a, b in zip(optree.tree_leaves(got), optree.tree_leaves(expected), strict=True):
        tolerance = 1e-3 if numpy.asarray(b).dtype == numpy.float32 else 1e-8
        numpy.testing.assert_allclose(a, b, atol=tolerance * numpy.max(numpy.abs(b)), rtol=0, err_msg=who)


def tiny(np):
    return (lambda x: np.sum(np.sin(x))), (numpy.ones(3),)


def measure(build, runners, turns=5, turn_s=0.2):
    """Return {runner: {"first": seconds, "steady": seconds}} for one workload."""
    calls, figures, expected = {}, {}, None
    for name in runners:
        calls[name] = RUNNERS[name][1](build)
        figures[name] = {"first": seconds(calls[name]), "steady": float("inf")}
        expected = expected or calls[name]()
        assert_same(calls[name](), expected, name)
    if "auto" in calls:  # give it the time to settle on an engine
        until = time.perf_counter() + 1 + 4 * max(f["first"] for f in figures.values())
        while time.perf_counter() < until:
            calls["auto"]()
    for _ in range(turns):
        for name, call in calls.items():
            time.sleep(0.15)  # lets the last runner's worker threads stop spinning
            until = time.perf_counter() + turn_s
            while time.perf_counter() < until:
                repeats = max(1, int(0.005 / figures[name]["steady"]))
                figures[name]["steady"] = min(figures[name]["steady"], seconds(call, repeats))
    return figures


def usable(names):
    found = []
    for name in names:
        package, prepare = RUNNERS[name]
        if importlib.util.find_spec(package):
            try:
                prepare(tiny)()  # pays for imports and start-up
                found.append(name)
            except ValueError as error:
                print(f"{name} is left out: {error}")
    return found


def ratios(results, ours, peers, figure):
    """Per workload, `ours` over the fastest of `peers`."""
    return {w: r[ours][figure] / min(r[p][figure] for p in peers if p in r) for w, r in results.items()}


COMPARISONS = [
    ("eager", ("autograd",), "steady"),
    ("graph", ("autograd", "torch"), "steady"),
    ("graph", ("jax.jit",), "first"),
    ("xla", ("jax.jit",), "steady"),
    ("xla", ("jax.jit",), "first"),
    ("auto", ("autograd", "torch", "jax.jit"), "steady"),
    ("auto", ("jax.jit",), "first"),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--runners", nargs="+", choices=RUNNERS, default=list(RUNNERS))
    parser.add_argument("--json")
    options = parser.parse_args()
    runners = usable(options.runners)
    results = {}
    print(f"{'ms, first / steady':18}", *(f"{name:>18}" for name in runners))
    for name in options.only:
        row = results[name] = measure(WORKLOADS[name], runners)
        print(f"{name:18}", *(f"{1e3 * f['first']:9.1f} /{1e3 * f['steady']:7.3f}" for f in row.values()))
    for ours, peers, figure in COMPARISONS:
        present = [p for p in peers if p in runners]
        if ours in runners and present:
            r = ratios(results, ours, present, figure)
            worst = max(r, key=r.get)
            mean = statistics.geometric_mean(r.values())
            summary = f"geomean {mean:.2f}, worst {r[worst]:.2f} ({worst})"
            print(f"{ours} / best of {', '.join(present)}, {figure}: {summary}")
    if options.json:
        with open(options.json, "w") as file:
            json.dump(results, file, indent=1)


if __name__ == "__main__":
    main()
