"""Fit a river's catchment to 100,000 days of rain and flow, through a plain Python loop.

The data are made up from known parameters. `python examples/reservoir.py FILE` also draws the fit into a file.
"""

import sys
import time

import numpy as np
from scipy.optimize import minimize

import tracer

TRUTH = {"drainage": 0.08, "capacity": 12.0, "overflow": 0.6}


def flows(p, rain):
    """The soil holds the rain and drains slowly, but what is over its capacity runs off fast."""
    drainage, capacity, overflow = p
    level, out = 0.0, np.empty(len(rain))
    for day in range(len(rain)):
        level += rain[day]
        out[day] = drainage * level
        if level > capacity:
            out[day] += overflow * (level - capacity)
        level -= out[day]
    return out


def misfit(p, rain, seen):
    return np.mean((flows(p, rain) - seen) ** 2)


def make_data(days=100_000):
    rng = np.random.default_rng(0)
    rain = rng.exponential(3, days) * (rng.random(days) < 0.3)
    return rain, flows(list(TRUTH.values()), rain) + rng.normal(0, 0.1, days)


def fit(rain, seen, guess=(0.2, 8.0, 0.3), exact=True):
    objective = tracer.function(tracer.value_and_grad(misfit)) if exact else misfit
    return minimize(objective, guess, (rain, seen), jac=exact, bounds=[(0.01, 0.3), (1, 50), (0, 0.7)], tol=1e-12)


def draw(file, rain, seen, fitted):
    import matplotlib.pyplot as plt

    _, axes = plt.subplots(figsize=(8, 2.4), layout="constrained")
    axes.plot(seen[:200], ".", color="grey", label="seen")
    axes.plot(flows((0.2, 8.0, 0.3), rain[:200]), ":", color="C1", label="first guess")
    axes.plot(flows(fitted, rain[:200]), color="C0", label="fitted")
    axes.set(xlabel=f"the first 200 of {len(rain):,} days", ylabel="flow")
    axes.legend(ncols=3, frameon=False)
    plt.savefig(file, dpi=100)


if __name__ == "__main__":
    rain, seen = make_data()
    print(f"{'gradient':14}" + "".join(f"{name:>10}" for name in TRUTH) + f"{'time':>10}")
    print(f"{'(the truth)':14}" + "".join(f"{value:10.4f}" for value in TRUTH.values()))
    for name, exact in (("tracer", True), ("differences", False)):
        start = time.perf_counter()
        found = fit(rain, seen, exact=exact)
        seconds = time.perf_counter() - start
        print(f"{name:14}" + "".join(f"{x:10.4f}" for x in found.x) + f"{seconds:8.2f} s", flush=True)
    for file in sys.argv[1:]:
        draw(file, rain, seen, found.x)
