"""Whole fits from a cold process: imports, `minimize` to convergence, and a Hessian for the error bars.

Each model is plain NumPy. It is fitted with SciPy's finite differences, with tracer, and as a rewrite in JAX.
"""

import contextlib
import subprocess
import sys
import time

import numpy as np

RNG = np.random.default_rng(0)


def spectrum(peaks):
    """Gaussian peaks, with a height, a centre and a width each."""
    x = np.linspace(0, peaks, 200 * peaks)
    truth = np.stack([1 + RNG.random(peaks), np.arange(peaks) + 0.5, np.full(peaks, 0.15)], 1)

    def model(p, xp=np):
        return sum(height * xp.exp(-0.5 * ((x - centre) / width) ** 2) for height, centre, width in p.reshape(-1, 3))

    def in_one_pass(p, xp):
        height, centre, width = p.reshape(-1, 3).T[..., None]
        return xp.sum(height * xp.exp(-0.5 * ((x - centre) / width) ** 2), 0)

    seen = model(truth) + RNG.normal(0, 0.05, x.size)
    start = (truth * [0.8, 1, 1.3] + [0, 0.05, 0]).ravel()
    return lambda p: np.sum((model(p) - seen) ** 2), lambda p, xp, _: xp.sum((in_one_pass(p, xp) - seen) ** 2), start


def reservoir(seasons):
    """A loop over 3,000 days, with an outflow rate for each season, a threshold and a spill rate."""
    rain = RNG.exponential(size=3000)
    season = np.arange(rain.size) // 10 % seasons

    def flows(p):
        level, out = 0.0, np.empty(rain.size)
        for day in range(rain.size):
            level += rain[day]
            out[day] = np.exp(p[2 + season[day]]) * level
            if level > 10 * p[0]:
                out[day] += 0.01 * p[1] * (level - 10 * p[0]) ** 2
            level -= out[day]
        return out

    def scanned(p, xp, lax):
        def day(level, given):
            level += given[0]
            out = given[1] * level + 0.01 * p[1] * xp.maximum(level - 10 * p[0], 0) ** 2
            return level - out, out

        return lax.scan(day, 0.0, (rain, xp.exp(p[2 + season])))[1]

    seen = flows(np.r_[0.6, 1.0, np.log(0.1) + RNG.normal(0, 0.2, seasons)]) + RNG.normal(0, 0.05, rain.size)
    start = np.r_[0.8, 0.5, np.full(seasons, np.log(0.12))]
    return lambda p: np.mean((flows(p) - seen) ** 2), lambda p, *jax: ((scanned(p, *jax) - seen) ** 2).mean(), start


def trend(days):
    """The logarithm of a daily rate, from counts, with a penalty on its curvature."""
    counts = RNG.poisson(np.exp(2 + np.sin(np.arange(days) / 100)))

    def loss(p, xp=np, _=None):
        return xp.sum(xp.exp(p) - counts * p) + 100 * xp.sum(xp.sqrt(0.01 + xp.diff(p, 2) ** 2))

    return loss, loss, np.full(days, 2.0)


MODELS = {
    "one peak": lambda: spectrum(1),
    "reservoir": lambda: reservoir(1),
    "ten peaks": lambda: spectrum(10),
    "seasonal reservoir": lambda: reservoir(28),
    "trend": lambda: trend(3000),
}


def by_differences(loss, _):
    """The Hessian takes about n² / 2 evaluations."""

    def hessian(x):
        steps = 1e-4 * np.eye(x.size)
        here, beside, found = loss(x), [loss(x + step) for step in steps], np.zeros((x.size, x.size))
        for i, j in zip(*np.triu_indices(x.size), strict=True):
            found[i, j] = found[j, i] = (loss(x + steps[i] + steps[j]) - beside[i] - beside[j] + here) / 1e-8
        return found

    return loss, None, hessian


def by_tracer(loss, _):
    import tracer

    return tracer.function(tracer.value_and_grad(loss)), True, tracer.function(tracer.hessian(loss))


def by_jax(_, rewrite):
    import jax

    jax.config.update("jax_enable_x64", True)
    loss = lambda p: rewrite(p, jax.numpy, jax.lax)
    return jax.jit(jax.value_and_grad(loss)), True, jax.jit(jax.hessian(loss))


WAYS = {"differences": by_differences, "JAX": by_jax, "tracer": by_tracer}


def job(model, way):
    from scipy.optimize import minimize

    loss, rewrite, start = MODELS[model]()
    objective, jac, hessian = WAYS[way](loss, rewrite)
    found = minimize(objective, start, jac=jac, method="L-BFGS-B", options={"maxfun": 10**9})
    print(start.size, float(found.fun), np.trace(hessian(found.x)))


def timed(model, limit=20):
    """For each way, the best of five turns in seconds, and what it printed."""
    best, said = dict.fromkeys(WAYS, np.inf), {}
    for turn in range(5):
        for way in said if turn else WAYS:
            start = time.perf_counter()
            with contextlib.suppress(subprocess.TimeoutExpired):
                output = subprocess.check_output([sys.executable, __file__, model, way], timeout=limit)
                best[way], said[way] = min(best[way], time.perf_counter() - start), list(map(float, output.split()))
    return best.values(), list(said.values())


if __name__ == "__main__" and len(sys.argv) == 3:
    job(*sys.argv[1:])
elif __name__ == "__main__":
    print(f"{'seconds':20}{'parameters':>11}" + "".join(f"{way:>13}" for way in WAYS) + f"{'/ better':>10}")
    for model in MODELS:
        (*peers, ours), said = timed(model)
        for other in said:
            np.testing.assert_allclose(other[1:], said[-1][1:], rtol=0.05)
        row = "".join(f"{seconds:13.2f}" for seconds in (*peers, ours))
        print(f"{model:20}{said[-1][0]:11.0f}{row}{ours / min(peers):10.2f}", flush=True)
