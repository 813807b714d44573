"""The integrators that `solve_with` may call: SciPy's own for values, and two more for derivatives."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule
from tracer.ops.primitives.solvers.calls import SOLVERS

integrate = LazyModule("scipy.integrate")

HALVINGS = 53
"""Those that narrow an interval to its last bit."""
SLIVER = 2.0**-40
"""The width, as a share of its place, of an interval whose nodes might be rounded onto its ends."""
ONE_BY_ONE = 8
"""The most elements of an integrand that each get a call of `quad`, which can extrapolate at a singularity."""

Function = Callable[..., Any]


def crossing(levels: Function, before: Any, start: float, end: float) -> tuple[float, float]:
    """Two neighbouring points between these two, with `levels` as `before` at the first but not at the second."""
    for _ in range(HALVINGS):
        middle = (start + end) / 2
        start, end = (start, middle) if np.any(levels(middle) != before) else (middle, end)
    return start, end


def _merged(points: Any, cuts: Any, a: float, b: float) -> np.ndarray:
    """Those within the limits. A cut is only a hint, and gives way if it would leave a sliver."""
    fixed = np.unique(np.clip([a, *points, b], a, b))
    cuts = np.unique([x for x in cuts if a < x < b])
    place = np.searchsorted(fixed, cuts)
    gaps = np.minimum.reduce([cuts - fixed[place - 1], fixed[place] - cuts, np.diff(cuts, prepend=a)])
    return np.union1d(fixed[1:-1], cuts[gaps > SLIVER * abs(cuts)])


def _integral(
    f: Function, a: float, b: float, size: int, estimate: Any = np.nan, cuts: Any = (), **options: Any
) -> np.ndarray:
    """The integral of a real vector, unless the `estimate` has it. An element that does not converge is NaN."""
    if np.all(np.isfinite(estimate)):
        return estimate  # type: ignore[no-any-return]
    if b < a:
        return -_integral(f, b, a, size, cuts=cuts, **options)
    if (points := _merged(options.pop("points", ()), cuts, a, b)).size:
        if not np.isfinite(a - b):  # `quad` takes no points with an infinite limit
            spans = (a, points[0], ()), (points[0], points[-1], points), (points[-1], b, ())
            return np.sum([_integral(f, start, end, size, points=inner, **options) for start, end, inner in spans], 0)  # type: ignore[no-any-return]
        options["points"] = points
    if size > ONE_BY_ONE and "weight" not in options:
        options.pop("limit", None)
        value, _, report = integrate.quad_vec(f, a, b, norm="max", full_output=True, **options)
        return np.where(report.status in (0, 2), value, np.nan)  # 2: rounding errors are all that is left
    options["limit"] = max(options.get("limit", 0), 200) + points.size
    f = functools.cache(f)  # they ask for much the same points
    found = [integrate.quad(lambda x, k: f(x)[k], a, b, (k,), full_output=True, **options) for k in range(size)]
    scale = max((abs(value) for value, *_ in found), default=0)
    return np.array([x if len(complaint) < 2 or error <= 1e-6 * scale else np.nan for x, error, *complaint in found])


def _crossings(f: Function, levels: Function, a: float, b: float, room: int, **options: Any) -> np.ndarray:
    """A pair of points around each place at which `levels` change, in a fixed number of rows. The spare rows have
    one point twice, and all are NaN if there are too few. `quad` itself crowds its points around the jumps of `f`."""
    points = set(np.linspace(a, b, 130)[1:-1].tolist() if np.isfinite(a - b) else ())

    def sampled(x: float) -> Any:
        points.add(x)
        return np.sum(f(x))

    integrate.quad(sampled, a, b, full_output=True, **options | {"limit": 50 * room})
    pairs: list[tuple[float, float]] = []
    for start, end in itertools.pairwise(ordered := sorted(points)):
        while len(pairs) <= room and np.any(levels(start) != levels(end)):
            pairs.append(crossing(levels, levels(start), start, end))
            start = pairs[-1][1]
    if len(pairs) > room:
        return np.full((room, 2), np.nan)
    spare = ordered[len(ordered) // 2] if ordered else a
    return np.array(pairs + [(spare, spare)] * (room - len(pairs)))


SOLVERS.update(
    quad=lambda **x: integrate.quad(**x),
    quad_vec=lambda **x: integrate.quad_vec(**x),
    integral=_integral,
    crossings=_crossings,
)
