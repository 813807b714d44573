"""Time value-and-gradient of models written as Python loops, beside the value alone in plain Python and in Numba.

    python benchmarks/loops.py [MODEL ...]

tracer runs on its default engine, and is timed once that has settled. Its value is checked against plain Python's,
and its gradient against a central difference. A loop is "rolled" when it is compiled as a loop, and any other is
listed under its model. A model that fails is reported and left out of the ratios, and the exit status is then 1.
"""

import argparse
import statistics
import sys
import time

import numba
import numba.extending
import numpy as np
from loop_classics import CLASSICS
from loop_models import HELD_OUT
from models import normal
from scaling import best_of_turns
from speed import seconds

import tracer

SETS = {"held out": HELD_OUT, "classic": CLASSICS}
SETTLING_SECONDS = 20


def with_numba(model):
    for helper in model.helpers:
        numba.extending.register_jitable(helper)  # leaves the Python function as it is
    return numba.njit(model.translation or model.loss)


def check_gradient(gradient, loss, theta, *data):
    """One of three steps has to agree: a long step may cross a branch, and a short one drowns in rounding."""
    direction = normal(*theta.shape, seed=7) * (np.abs(theta) + 0.01 * np.abs(theta).max())
    slope = np.sum(gradient * direction)
    differences = [
        (loss(theta + h * direction, *data) - loss(theta - h * direction, *data)) / (2 * h) for h in (1e-5, 1e-7, 1e-9)
    ]
    closest = min(differences, key=lambda difference: abs(difference - slope))
    np.testing.assert_allclose(slope, closest, rtol=1e-4, err_msg="tracer's gradient")


def is_settled(step):
    return not any(stage in step.explain() for stage in ("not yet", "compiles", "timing"))


def measure(model):
    """Return the seconds that plain Python, Numba, tracer and tracer's first call take, and notes on the run."""
    args, peer, step = model.args, with_numba(model), tracer.function(tracer.value_and_grad(model.loss))
    expected, plain = model.loss(*args), seconds(lambda: model.loss(*args))
    np.testing.assert_allclose(peer(*args), expected, rtol=1e-9, err_msg="Numba's value")
    first = seconds(lambda: step(*args))
    until = time.perf_counter() + SETTLING_SECONDS
    while not is_settled(step) and time.perf_counter() < until:
        step(*args)
    start = time.perf_counter()
    value, gradient = step(*args)
    ours = time.perf_counter() - start
    np.testing.assert_allclose(value, expected, rtol=1e-9, err_msg="tracer's value")
    check_gradient(gradient, peer, *args)
    if ours < 0.5:
        theirs, ours = best_of_turns(lambda: peer(*args), lambda: step(*args), turns=15)
    else:  # one call is long enough to time, and fifteen could take minutes
        (theirs,) = best_of_turns(lambda: peer(*args), turns=15)
    explanation = step.explain()
    notes = [f"{where}: {fate}" for where, fate in explanation.loops.items() if not fate.startswith("rolled")]
    if explanation.fallback:
        notes.append(f"ran eagerly because {explanation.fallback}")
    if not is_settled(step):
        notes.append(f"the engine had not settled after {SETTLING_SECONDS} s")
    return (plain, theirs, ours, first), notes


def report(name, build):
    """Print a model's row, and return its ratio to Numba, or None if it fails."""
    try:
        (plain, theirs, ours, first), notes = measure(build())
    except Exception as error:
        print(f"{name:16}failed with {type(error).__name__}: {error}", flush=True)
        return None
    row = f"{name:16}{1e3 * plain:10.1f}{1e3 * theirs:10.3f}{1e3 * ours:10.3f}{ours / theirs:10.2f}{1e3 * first:12.0f}"
    print(row, *notes, sep="\n    ", flush=True)
    return ours / theirs


def summary(ratios):
    measured = {name: ratio for name, ratio in ratios.items() if ratio is not None}
    parts = [f"{len(measured)} of {len(ratios)} measured"]
    if measured:
        worst = max(measured, key=measured.get)
        mean = statistics.geometric_mean(measured.values())
        parts += [f"geometric mean {mean:.2f}", f"worst {measured[worst]:.2f} ({worst})"]
    return ", ".join(parts)


def main():
    known = [name for models in SETS.values() for name in models]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(known)} (default: all)")
    chosen = parser.parse_args().models or known
    if unknown := [name for name in chosen if name not in known]:
        parser.error(f"no model is called {', '.join(unknown)}; choose from {', '.join(known)}")
    print(f"{'ms':16}{'Python':>10}{'Numba':>10}{'tracer':>10}{'ratio':>10}{'first call':>12}")
    results = {
        title: {name: report(name, build) for name, build in models.items() if name in chosen}
        for title, models in SETS.items()
    }
    for title, ratios in results.items():
        if ratios:
            print(f"tracer / Numba, {title}: {summary(ratios)}")
    return int(any(None in ratios.values() for ratios in results.values()))


if __name__ == "__main__":
    sys.exit(main())
