"""Adaptive Gauss-Kronrod quadrature.

For a value it splits the intervals that QUADPACK would split, and gives up where that might start to trust its
extrapolation. For a derivative it just splits the worst.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.control.branching import branch
from tracer.ops.primitives.control.loops import loop
from tracer.ops.primitives.elementwise import divide_or_zero, keep_op, select
from tracer.ops.primitives.indexing import gathered, replaced
from tracer.ops.primitives.shapes import filled, reshape
from tracer.spec import Array, shaped

Function = Callable[[Array], Array]

_EPSILON, TOLERANCE = np.finfo(float).eps, 1.49e-8
_ROOM = 64  # intervals
_UNTRUSTED_EXTRAPOLATIONS = 3
_MOST_ELEMENTS = 4096


@functools.cache
def gauss_kronrod(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `2n + 1` nodes, with Kronrod's weights and Gauss's. The added nodes are the roots of the polynomial of
    degree `n + 1` that is orthogonal to all lower ones, under the Legendre polynomial of degree `n` as a weight."""
    legendre = np.polynomial.legendre
    (nodes, weights), (x, w) = legendre.leggauss(n), legendre.leggauss(2 * n + 2)
    basis = legendre.legvander(x, n + 1)
    products = (basis[:, :-1].T * (w * basis[:, n])) @ basis
    series = np.append(np.linalg.solve(products[:, :-1], -products[:, -1]), 1)
    added = legendre.legroots(series).real
    added -= legendre.legval(added, series) / legendre.legval(added, legendre.legder(series))
    every = np.concatenate([nodes, (added - added[::-1]) / 2])
    kronrod = np.linalg.solve(legendre.legvander(every, 2 * n).T, 2 * np.eye(2 * n + 1)[0])
    return every, kronrod, np.append(weights, np.zeros(n + 1))


def _estimate(f: Function, start: Array, width: Array, n: int) -> tuple[Array, Array, Array]:
    """For each element of the integrand: its area, the error of that, and whether that error is a mere ceiling."""
    (nodes, kronrod, gauss), half = gauss_kronrod(n), width / 2
    heights = cast(map_flat(lambda x: [f(x)], [start + half + half * nodes], [True])[0], float)
    heights = reshape(heights, (len(nodes), heights.size // len(nodes)))

    def total(weights: np.ndarray, values: Array) -> Array:
        return np.sum(weights[:, None] * values, 0)

    area = total(kronrod, heights)
    gap, spread = abs((area - total(gauss, heights)) * half), total(kronrod, abs(heights - area / 2)) * half
    ratio = np.minimum(divide_or_zero(200 * gap, spread), 1)
    error = select(spread == 0, gap, spread * ratio * np.sqrt(ratio))
    error = np.maximum(error, 50 * _EPSILON * half * total(kronrod, abs(heights)))
    return area * half, error, (error == spread) & (error != 0)


class _Division(NamedTuple):
    starts: Array
    widths: Array
    areas: Array
    errors: Array
    due: Array
    """The interval to estimate next."""
    small: Array
    """The width up to which intervals wait until the larger ones are good enough."""
    is_waiting: Array
    extrapolations: Array
    is_done: Array


def _adaptive(
    f: Function, size: int, start: Array, width: Array, n: int, bound: Function, limit: int, follows: bool
) -> Any:
    """The integral, its error, and whether that is within the `bound` for it. Each trip estimates one interval, so
    that the integrand is compiled once: the whole, and then the left and the right half of each that is split."""

    def split(old: _Division, last: Array) -> _Division:
        excess = np.max(divide_or_zero(old.errors, bound(np.sum(old.areas, 0))), 1)
        worst = np.argmax(excess)
        if follows:
            of_large = keep_op(excess, old.widths > old.small)
            waits = old.is_waiting | (gathered(old.widths, worst) <= old.small)
            deepens = waits & (np.sum(of_large) <= 1)
            worst = select(waits & ~deepens, np.argmax(of_large), worst)
            small, depth = select(deepens, old.small / 2, old.small), old.extrapolations + deepens
            old = old._replace(small=small, is_waiting=waits & ~deepens, extrapolations=depth)
        half = gathered(old.widths, worst) / 2
        starts = replaced(old.starts, last + 1, gathered(old.starts, worst) + half)
        return old._replace(
            starts=starts, widths=replaced(replaced(old.widths, worst, half), last + 1, half), due=worst
        )

    def trip(old: _Division, number: Array) -> tuple[_Division, Array]:
        area, error, is_ceiling = _estimate(f, gathered(old.starts, old.due), gathered(old.widths, old.due), n)
        new = old._replace(areas=replaced(old.areas, old.due, area), errors=replaced(old.errors, old.due, error))
        last, is_left = cast((number + 1) // 2, int), np.equal(number % 2, 1)
        is_done = np.all(np.sum(new.errors, 0) <= bound(np.sum(new.areas, 0))) & ~is_left
        is_done &= np.greater(number, 0) | ~np.any(is_ceiling)
        new = branch(is_left | is_done, lambda: new._replace(due=last, is_done=is_done), lambda: split(new, last))
        return new, ~is_done & np.all(np.isfinite(error)) & (new.extrapolations <= _UNTRUSTED_EXTRAPOLATIONS)

    zero, table, trips = np.int64(0), filled((_ROOM, size), 0, float), max(2 * min(limit, _ROOM) - 3, 0)
    starts, widths = (replaced(filled((_ROOM,), 0, float), zero, x) for x in (start, width))
    first = _Division(starts, widths, table, table, zero, 0.375 * width, np.False_, zero, np.False_)
    last = loop(trip, first, trips, trips)
    return np.sum(last.areas, 0), np.sum(last.errors, 0), last.is_done


def _between(f: Function, a: Array, b: Array, epsabs: Array, epsrel: Array, limit: int, follows: bool) -> Any:
    """An infinite range is mapped to the unit interval. A limit that is not a constant is taken to be finite."""
    low, high = np.minimum(a := cast(a, float), b := cast(b, float)), np.maximum(a, b)

    endless = [type(x) is np.float64 and bool(np.isinf(x)) for x in (a, b)]
    size = f.graph.results[0].size  # type: ignore[attr-defined]

    def bound(area: Array) -> Array:
        return np.maximum(epsabs, epsrel * abs(area))

    def unbounded(t: Array) -> Array:
        distance = (1 - t) / t
        if all(endless):
            return (f(distance) + f(-distance)) / t / t
        end, other = (a, b) if endless[0] else (b, a)
        return f(other + np.sign(end) * distance) / t / t

    def finite() -> Any:
        return _adaptive(f, size, low, high - low, 10, bound, limit, follows)

    def infinite() -> Any:
        return _adaptive(unbounded, size, np.float64(0), np.float64(1), 7, bound, limit, follows)

    is_ordinary = (
        (low < high) & (np.isfinite(a) | endless[0]) & (np.isfinite(b) | endless[1]) & (epsrel >= 50 * _EPSILON)
    )
    nothing = filled((size,), 0, float)
    area, error, holds = branch(
        is_ordinary, infinite if any(endless) else finite, lambda: (nothing, nothing, np.False_)
    )
    return select(b < a, -area, area), error, holds | ((a == b) & np.isfinite(a))


def _quad(
    func: Any, a: Array, b: Array, epsabs: Array = TOLERANCE, epsrel: Array = TOLERANCE, limit: Any = 50, **more: Any
) -> Any:
    if more or type(limit) is not int or shaped(a).shape or shaped(b).shape:
        return None
    area, error, holds = _between(func, a, b, epsabs, epsrel, limit, follows=True)
    return (area[0], error[0]), holds


def _integral(
    f: Any, a: Array, b: Array, size: int, epsabs: float = TOLERANCE, epsrel: float = TOLERANCE, **more: Any
) -> Any:
    if "estimate" in more:
        return more["estimate"], np.all(np.isfinite(more["estimate"]))
    if more.keys() - {"limit"} or size > _MOST_ELEMENTS:
        return None
    area, _, holds = _between(f, a, b, epsabs, epsrel, _ROOM, follows=False)
    return area, holds


AS_LOOPS: dict[str, Any] = {"quad": _quad, "integral": _integral}
