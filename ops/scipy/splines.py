"""`BSpline`, and `make_interp_spline`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.interop.surrogates import public
from tracer.ops.primitives.indexing import resized
from tracer.ops.primitives.shapes import move_axis, one_axis, reshape, with_trailing_axes
from tracer.ops.primitives.splines import scipy_interpolate
from tracer.ops.primitives.validity import insist
from tracer.ops.scipy.bases import Stencil, at, collocated, piece_of, spline_stencil, weighted
from tracer.ops.scipy.curves import Spline, clamped, held, shared
from tracer.spec import Array


def _with_ends(inner: Array, x: Array, count: int) -> Array:
    return np.concatenate([*[x[:1]] * count, inner, *[x[-1:]] * count])


class BasisSpline(Spline):
    PARTS = ("t", "c", "k", "extrapolate", "axis")
    t: Array
    c: Array
    k: int

    @property
    def tck(self) -> tuple[Array, Array, int]:
        return self.t, self.c, self.k

    def ends(self) -> tuple[Array, Array]:
        return self.t[self.k], self.t[-self.k - 1]

    def limited(self, limits: Array) -> Array:
        return clamped(limits, *self.ends())

    def extended(self, x: Array, nu: int) -> Array:
        return weighted(self.c, [spline_stencil(self.t, self.k, x, nu)])

    def _at(self, x: Array, nu: int, extrapolate: Any) -> Array:
        return super()._at(x, nu, extrapolate) if nu <= self.k + 1 else self.extended(x, nu)  # zero, even outside

    @public
    def derivative(self, nu: Any = 1) -> BasisSpline:
        t, c, k = self.tck
        if nu > k:
            raise ValueError(f"Order of derivative (n = {nu!r}) must be <= order of spline (k = {k!r})")
        c = c[: len(t) - k - 1]
        for _ in range(nu):
            spans = t[k + 1 : -1] - t[1 : -k - 1]
            insist(spans != 0, f"The spline has internal repeated knots and is not differentiable {nu} times")
            t, c, k = t[1:-1], (c[1:] - c[:-1]) * k / with_trailing_axes(spans, c.ndim - 1), k - 1
        for _ in range(-nu):
            areas = np.cumsum(c * with_trailing_axes(t[k + 1 :] - t[: -k - 1], c.ndim - 1), 0) / (k + 1)
            t, c, k = _with_ends(t, t, 1), np.concatenate([np.zeros((1, *c.shape[1:])), areas]), k + 1
        # As in FITPACK, there are as many coefficients as knots.
        c = _with_ends(c, c, k + 1)[k + 1 :] if nu < 0 else resized(c, len(t), 0)
        return BasisSpline(self.kind, t, c, k, self.extrapolate, self.axis)

    @public
    def antiderivative(self, nu: Any = 1) -> BasisSpline:
        area = self.derivative(-nu)
        area.extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return area


def bspline_of(t: Array, c: Array, k: int, extrapolate: Any = True, axis: int = 0) -> BasisSpline:
    return BasisSpline(scipy_interpolate.BSpline, t, c, k, extrapolate, axis)


@implements("scipy.interpolate.BSpline.construct_fast")
def _unchecked_bspline(t: Any, c: Any, k: Any, extrapolate: Any = True, axis: Any = 0) -> BasisSpline:
    return bspline_of(held(t), shared(c), k, extrapolate, axis)


@implements("scipy.interpolate.BSpline")
def _bspline(t: Any, c: Any, k: Any, extrapolate: Any = True, axis: Any = 0) -> BasisSpline:
    t, c, k = held(t, float), shared(c), operator.index(k)
    axis = one_axis(axis, c.ndim)
    if k < 0 or t.ndim != 1 or len(t) < 2 * k + 2:
        raise ValueError(f"Need a degree that is not negative, and a row of at least {2 * k + 2} knots for degree {k}")
    if c.shape[axis] < len(t) - k - 1:
        raise ValueError("Knots, coefficients and degree are inconsistent.")
    insist(np.isfinite(t), "Knots should not have nans or infs.")
    insist(t[1:] >= t[:-1], "Knots must be in a non-decreasing order.")
    insist(t[k] < t[-k - 1], "Need at least two internal knots.")
    c = held(move_axis(c, axis, 0)) if axis else c
    return bspline_of(t, c, k, extrapolate if extrapolate == "periodic" else bool(extrapolate), axis)


def _knots(x: Array, k: int, has_conditions: bool) -> Array:
    if has_conditions:
        return _with_ends(x, x, k)
    inner, skipped = (x, (k + 1) // 2) if k % 2 else ((x[1:] + x[:-1]) / 2, k // 2)  # not-a-knot
    return _with_ends(inner[skipped:-skipped], x, k + 1)


def _periodic_spline(x: Array, y: Array, k: int, axis: int) -> BasisSpline:
    insist(np.isclose(y[0], y[-1], atol=1e-15), "First and last points does not match while periodic case expected")
    n, breaks = len(x) - 1, x if k % 2 else _with_ends((x[1:-1] + x[:-2]) / 2, x, 1)
    periods, places = np.divmod(np.arange(-k, n + k + 1), n)
    t = at(breaks, places) + periods * (x[-1] - x[0])
    t = np.concatenate([t[:k], breaks, t[-k:]])
    rows = spline_stencil(t, k, x[:-1], piece=np.arange(n))
    c = collocated(Stencil(rows.places - k // 2, rows.weights), y[:-1], is_cyclic=True)
    return bspline_of(t, at(c, (np.arange(n + k) - k // 2) % n), k, "periodic", axis)


def _conditions(given: Any, k: int, shape: tuple[int, ...]) -> list[tuple[int, Array]]:
    """The derivatives that are given at one end: their orders and values."""
    if isinstance(given, str):
        if given not in ("clamped", "natural"):
            raise ValueError(f"Unknown boundary condition : {given}")
        given = [(1 + (given == "natural"), np.zeros(shape))]
    if not all(isinstance(pair, list | tuple) and 0 <= pair[0] <= k for pair in given or ()):
        raise ValueError(f"`bc_type` must be a pair of iterables of pairs of (order, value), of order at most {k}.")
    return [(int(order), reshape(held(value), (1, *shape))) for order, value in given or ()]


@implements("scipy.interpolate.make_interp_spline")
def interpolating_spline(
    x: Any, y: Any, k: Any = 3, t: Any = None, bc_type: Any = None, axis: Any = 0, check_finite: Any = True
) -> BasisSpline:
    x, y, k = held(x, float), held(y), operator.index(k)
    axis = one_axis(axis, y.ndim)
    y = move_axis(y, axis, 0)
    if x.shape != y.shape[:1] or k < 0:
        raise ValueError(
            f"Shapes of x {x.shape} and y {y.shape} are incompatible" if k >= 0 else "Expect non-negative k."
        )
    for data in (x, y) if check_finite else ():
        insist(np.isfinite(data), "Array must not contain infs or nans.")
    insist(~(x[1:] <= x[:-1]), "Expect x to be a 1D strictly increasing sequence, and to not have duplicates.")
    ends = (None, None) if bc_type in (None, "not-a-knot", "periodic") else bc_type
    left, right = (_conditions(end, k, y.shape[1:]) for end in ((ends, ends) if isinstance(ends, str) else ends))
    if k == 0 or (k == 1 and t is None):
        if left or right or t is not None:
            raise ValueError(f"Too much info for k={k}: t and bc_type can only be None.")
        return bspline_of(_with_ends(x, x, 1)[1 - k :], y, k, True, axis)
    if bc_type == "periodic":
        if t is not None:
            raise NotImplementedError("For periodic case t is constructed automatically and can not be passed manually")
        return _periodic_spline(x, y, k, axis)
    if t is None:  # which piece a point lies in then depends only on its number
        t, ranks = _knots(x, k, bool(left or right)), np.arange(len(x), dtype=float)
        piece = piece_of(_knots(ranks, k, bool(left or right))[k:-k], ranks)
    else:
        t = held(t, float)
        insist(t[1:] >= t[:-1], "Expect t to be a 1-D sorted array_like.")
        insist((x[0] >= t[k]) & (x[-1] <= t[-k]), "Out of bounds w/ x.")
        piece = piece_of(t[k:-k], x)
    if (free := len(t) - k - 1 - len(x)) != len(left) + len(right):
        raise ValueError(
            f"The number of derivatives at boundaries does not match: expected {free}, got {len(left)}+{len(right)}"
        )
    equations = [
        *((slice(1), nu, value) for nu, value in left),
        (slice(None), 0, y),
        *((slice(-1, None), nu, value) for nu, value in right),
    ]
    stencils = (spline_stencil(t, k, x[which], nu, piece[which]) for which, nu, _ in equations)
    rows = Stencil(*(np.concatenate(parts, 1) for parts in zip(*stencils, strict=True)))
    return bspline_of(t, collocated(rows, np.concatenate([value for _, _, value in equations])), k, True, axis)
