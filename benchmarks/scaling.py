"""How time and memory grow with the length of a program: scans, unrolled loops and element-wise filling."""

import time
import tracemalloc

import jax
import numpy as np

import tracer
from tracer.engines import executable


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_of_turns(*calls, turns=7):
    return np.min([[seconds(call) for call in calls] for _ in range(turns)], axis=0)


def peak_megabytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def oscillators(xp, scan, steps):
    def loss(stiffness):
        def step(state, _):
            position, speed = state
            speed = speed - 0.01 * (stiffness * xp.sin(position) + 0.01 * speed)
            return (position + 0.01 * speed, speed), None

        return xp.sum(scan(step, (xp.ones(8), xp.zeros(8)), None, steps)[0][0] ** 2)

    return loss


def scans():
    stiffness = np.linspace(1, 2, 8)

    def ours(steps):
        slope = tracer.function(tracer.grad(oscillators(np, tracer.scan, steps)))
        return lambda: slope(stiffness)

    ours(10)()
    short, long = best_of_turns(lambda: ours(100)(), lambda: ours(100_000)(), turns=3)
    print(f"scan, first call: {short:.2f} s for 100 steps, {long:.2f} s for 100,000, ratio {long / short:.2f}")
    with jax.enable_x64(True):
        theirs, mine = jax.jit(jax.grad(oscillators(jax.numpy, jax.lax.scan, 100_000))), ours(100_000)
        np.testing.assert_allclose(mine(), theirs(stiffness), rtol=1e-6)
        a, b = best_of_turns(mine, lambda: np.asarray(theirs(stiffness)))
    print(f"scan of 100,000 steps: {1e3 * a:.1f} ms, jax.lax.scan {1e3 * b:.1f} ms, ratio {a / b:.2f}")


def unrolled():
    def first_call(ops, engine):
        def loss(x):
            y = x
            for _ in range(ops // 4):
                y = np.sin(y) * 0.9 + x * 0.1
            return np.sum(y)

        if engine == "eager":
            return lambda: tracer.grad(loss)(np.ones(4))
        return lambda: executable(tracer.trace(tracer.grad(loss), np.ones(4)), engine)(np.ones(4))  # `trace` unrolls

    for engine in ("eager", "graph"):
        calls = [first_call(ops, engine) for ops in (10_000, 100_000)]
        (t0, t1), (m0, m1) = best_of_turns(*calls, turns=2), map(peak_megabytes, calls)
        print(f"10,000 to 100,000 ops on {engine}: {t0:.2f} to {t1:.2f} s ({t1 / t0:.1f}x), ", end="")
        print(f"{m0:.0f} to {m1:.0f} MB ({m1 / m0:.1f}x)")


def compiling():
    for kind, x in (("scalars", np.float64(1)), ("vectors of 40", np.ones(40))):
        times = []
        for ops in (100, 1000, 10_000, 100_000):

            def loss(x, steps=ops // 10):
                y = x
                for step in range(steps):
                    y = np.sin(y) * 0.9 + x * (step / steps)
                return np.sum(y)

            graph = tracer.trace(tracer.value_and_grad(loss), x)
            times.append(1e6 * seconds(lambda graph=graph: executable(graph, "native")) / len(graph.nodes))
        print(f"compiling 1,000, 10,000 and 100,000 ops on {kind} for native: {np.round(times[1:])} µs for each")


def filling():
    def loss(x):
        out = np.zeros(len(x))
        for i in range(1, len(x)):
            out[i] = np.sin(out[i - 1]) + x[i] ** 2
        return np.sum(out)

    slope, inputs = tracer.function(tracer.grad(loss), engine="graph"), [np.ones(n) for n in (1000, 10_000)]
    firsts = [seconds(lambda x=x: slope(x)) for x in inputs]
    small, large = best_of_turns(*(lambda x=x: slope(x) for x in inputs))
    print(f"filling 1,000 to 10,000 elements on graph: {1e3 * small:.1f} to {1e3 * large:.1f} ms ", end="")
    print(f"({large / small:.1f}x); first calls {firsts[0]:.2f} to {firsts[1]:.2f} s")


def recomputation():
    steps, x = 10_000, np.linspace(0, 1, 2000)

    def step(u):
        return u + 0.01 * np.sin(np.roll(u, 1) - u)

    def repeated(f, count):
        def run(u):
            for _ in range(count):
                u = f(u)
            return u

        return run

    def scanned(**options):
        return lambda u: tracer.scan(lambda u, _: (step(u), None), u, length=steps, **options)[0]

    simulations = {
        "Python loop": repeated(step, steps),
        "Python loop, remat of each 100 steps": repeated(tracer.remat(repeated(step, 100)), steps // 100),
        "scan": scanned(),
        "scan, checkpoint=True": scanned(checkpoint=True),
        "while_loop": lambda u: tracer.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, step(s[1])), (0, u))[1],
    }
    for name, simulate in simulations.items():
        call = lambda simulate=simulate: tracer.grad(lambda u: np.sum(simulate(u) ** 2))(x)
        print(f"gradient of 10,000 steps, {name}: {peak_megabytes(call):.1f} MB, {seconds(call):.2f} s")


if __name__ == "__main__":
    for benchmark in (scans, unrolled, compiling, filling, recomputation):
        benchmark()
