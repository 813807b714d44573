"""Looking values up in tables: `interp1d`, `RegularGridInterpolator` and `interpn`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tracer.interop.overrides import Unsupported, implements
from tracer.interop.surrogates import public
from tracer.ops.primitives.casts import as_inexact, asarray, cast, known, stop_gradient_op
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.shapes import broadcast, flattened, move_axis, reshape, with_trailing_axes
from tracer.ops.primitives.splines import grid_coefficients_op, scipy_interpolate
from tracer.ops.primitives.validity import insist
from tracer.ops.scipy.bases import Stencil, at, consecutive, piece_of, spline_stencil, weighted
from tracer.ops.scipy.curves import Getter, Interpolator, flat_points, held, laid_out, nan_unless
from tracer.ops.scipy.piecewise import horner, pchip
from tracer.ops.scipy.splines import BasisSpline, interpolating_spline
from tracer.spec import Array, broadcast_shapes
from tracer.tensor import detach

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3, "quintic": 5}
_STEPS = {"nearest": "left", "nearest-up": "right", "previous": "left", "next": "right"}
"""For each kind that picks one sample, the side of a step on which a point lies that is right on it."""


def _filled(is_outside: Array, fill: Any, y: Array) -> Array:
    if (fixed := known(is_outside)) is not None and not np.any(fixed):
        return y
    fill = broadcast(cast(asarray(fill), y.dtype), y.shape[1:] or (1,))
    return select(with_trailing_axes(is_outside, y.ndim - 1), fill, y)


class Table(Interpolator):
    """`interp1d`. `method` is its `kind`, or the degree of its spline."""

    PARTS = ("x", "y", "method", "axis", "bounds_error", "fill_value")
    x: Array
    y: Array
    method: Any
    axis: int
    bounds_error: bool
    fill_value: Any

    @classmethod
    def of(cls, real: Any, get: Getter = getattr) -> Self:
        """Most kinds answer from what they derived from `x` and `y`, and do not notice if those are replaced."""
        parts = {name: real._kind if name == "method" else get(real, name) for name in cls.PARTS}
        fitted: Any = None
        if real._kind == "spline":
            fitted = BasisSpline.of(real._spline)
            parts["method"] = fitted.k
        elif real._call is not type(real)._call_linear_np:
            parts["y"] = move_axis(reshape(get(real, "_y"), (len(real._y), *real._y_extra_shape)), 0, real.axis)
        if real._kind in ("previous", "next"):
            fitted = real._x_shift[1:] if real._kind == "previous" else real._x_shift[:-1]
        elif real._kind in _STEPS:
            fitted = real.x_bds
        return cls(type(real), *parts.values(), fitted=fitted)

    @staticmethod
    def real(kind: Any, *parts: Any) -> Any:
        return kind(*parts[:4], bounds_error=parts[4], fill_value=parts[5], assume_sorted=True)

    def fit(self) -> Any:
        """The spline, or the places where it steps from one sample to the next."""
        if self.method == "linear":
            return None
        if self.method in ("previous", "next"):
            return np.nextafter(self.x[1:], -np.inf) if self.method == "previous" else np.nextafter(self.x[:-1], np.inf)
        if self.method in _STEPS:
            return self.x[1:] / 2 + self.x[:-1] / 2
        return interpolating_spline(self.x, self.y, self.method, axis=self.axis, check_finite=False)

    def _between(self, x: Array) -> Array:
        knots, y = self.x, move_axis(self.y, self.axis, 0)
        if self.method in _STEPS:
            return at(y, np.searchsorted(self._fitted, x, _STEPS[self.method]))  # type: ignore[call-overload]
        if self.method != "linear":
            values = self._fitted.extended(cast(x, float), 0)
            values = reshape(values, (len(x), *y.shape[1:]))
            return nan_unless((x == x) & ~np.any(np.isnan(y)) if self.method > 1 else x == x, values)
        if y.ndim == 1 and y.dtype == float and knots.dtype in (float, int) and not isinstance(self.fill_value, str):
            return np.interp(x, knots, y)
        piece = np.searchsorted(knots[1:-1], x)
        (left, right), (start, end) = ((at(table, piece), at(table, piece + (len(y) > 1))) for table in (knots, y))
        width, offset = (with_trailing_axes(part - left, y.ndim - 1) for part in (right, x))
        return (end - start) / width * offset + start

    @public
    def __call__(self, x: Any) -> Array:
        given = detach(as_inexact(x))
        y = self._between(x := flattened(given))
        if not isinstance(fill := self.fill_value, str):
            sides = {"below": x < self.x[0], "above": x > self.x[-1]}
            fills = fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)
            for (side, is_outside), value in zip(sides.items(), fills, strict=True):
                if self.bounds_error:
                    insist(~is_outside, f"A value in x_new is {side} the interpolation range.")
                else:
                    y = _filled(is_outside, np.nan if value is None else value, y)
        return laid_out(y, given.shape, self.axis)


@implements("scipy.interpolate.interp1d")
def _interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: Any = -1,
    copy: Any = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: Any = False,
) -> Table:
    x, y = asarray(x), as_inexact(y)
    if copy or not assume_sorted:
        x, y = held(x, x.dtype), held(y, y.dtype)
    if x.ndim != 1 or not y.ndim or not x.size or len(x) != y.shape[axis]:
        raise ValueError("x and y arrays must be equal in length along interpolation axis.")
    if not isinstance(kind, int) and kind not in ("linear", *_STEPS, *list(_DEGREES)[:4]):
        raise NotImplementedError(f"{kind} is unsupported: Use fitpack routines for other types.")
    axis %= y.ndim
    if not (assume_sorted or known(np.all(x[1:] > x[:-1]))):
        order = np.argsort(x, kind="stable")
        x, y = at(x, order), at(y, *[slice(None)] * axis, order)
    if extrapolates := isinstance(fill_value, str):
        if fill_value != "extrapolate" or bounds_error:
            raise ValueError("Cannot extrapolate and raise at the same time." if bounds_error else "Bad fill_value.")
        if kind in ("previous", "next"):
            fill_value = (np.nan, np.take(y, -1, axis)) if kind == "previous" else (np.take(y, 0, axis), np.nan)
    raises = not extrapolates if bounds_error is None else bounds_error
    return Table(scipy_interpolate.interp1d, x, y, _DEGREES.get(kind, kind), axis, raises, fill_value)


def _coordinates(xi: Any, rank: int) -> tuple[list[Array], tuple[int, ...]]:
    """A row for each dimension, and the shape of the points."""
    xi = xi[0] if isinstance(xi, tuple) and len(xi) == 1 else xi
    if isinstance(xi, tuple):
        parts = list(map(asarray, xi))
    else:
        points = asarray(xi)
        parts = list(move_axis(points.reshape(-1, rank) if points.ndim == 1 else points, -1, 0))
    if len(parts) != rank:
        raise ValueError(f"The requested sample points xi have dimension {len(parts)}, but the grid has {rank}")
    shape = broadcast_shapes(*(part.shape for part in parts))
    return [flat_points(broadcast(part, shape))[0] for part in parts], shape


def _linear_stencil(line: Array, x: Array) -> Stencil:
    if len(line) == 1:
        return Stencil(np.zeros((2, len(x)), np.intp), np.stack([np.ones(len(x)), np.zeros(len(x))]))
    left, right = at(line, places := consecutive(piece_of(line, x), 2))
    fraction = (x - left) / (right - left)
    return Stencil(places, np.stack([1 - fraction, fraction]))


def _by_pchip(grid: Sequence[Array], values: Array, points: Sequence[Array]) -> Array:
    """From the last dimension to the first. After one of them, each point has a table of its own."""
    y = pchip(grid[-1], values, len(grid) - 1)(points[-1])
    for axis in reversed(range(len(grid) - 1)):
        line, x = grid[axis], points[axis]
        piece, others = piece_of(line, x), [slice(None)] * axis
        rows = (at(row, piece, *others, np.arange(len(x))) for row in pchip(line, y, axis).c)
        y = move_axis(horner(rows, x - at(line, piece)), 0, axis)
    return y


class Grid(Interpolator):
    """`RegularGridInterpolator`."""

    PARTS = ("grid", "values", "method", "bounds_error", "fill_value", "solver")
    grid: tuple[Array, ...]
    values: Array
    method: str
    bounds_error: bool
    fill_value: Any
    solver: Any

    @classmethod
    def of(cls, real: Any, get: Getter = getattr) -> Self:
        fitted = (real._spline.t, real._spline.c) if real.method in _DEGREES else None
        return cls(type(real), *(get(real, name) for name in cls.PARTS[:-1]), None, fitted=fitted)

    @staticmethod
    def real(kind: Any, *parts: Any) -> Any:
        return kind(*parts[:5], solver=parts[5])

    def fit(self) -> Any:
        return self._spline(self.method, self.solver)

    def _spline(self, method: str, solver: Any) -> tuple[Sequence[Array], Array] | None:
        """The knots and the coefficients, for a method that has them."""
        if (name := method.removesuffix("_legacy")) not in ("slinear", "cubic", "quintic"):
            if method not in ("linear", "nearest", "pchip"):
                raise ValueError(f"Method '{method}' is not defined")
            return None
        knots: list[Array] = []
        c = self.values
        for axis, line in enumerate(self.grid):
            t, c, _ = interpolating_spline(line, c, _DEGREES[name], axis=axis, check_finite=False).tck
            knots, c = [*knots, t], move_axis(c, 0, axis)
        if name == method and solver is None:
            # By default SciPy iterates, to some five digits. The value is its own, and the derivative the exact one.
            found = grid_coefficients_op(*map(stop_gradient_op, (self.values, *self.grid)), method=method)
            c = found + (c - stop_gradient_op(c))
        return knots, c

    def _between(self, points: list[Array], method: str, nu: Any) -> Array:
        if nu is not None and method not in _DEGREES:
            raise ValueError(f"Can only compute derivatives for spline methods, got method={method!r}.")
        if method == "pchip":
            return cast(_by_pchip(self.grid, self.values, points), self.values.dtype)
        if method in ("linear", "nearest"):
            stencils = list(map(_linear_stencil, self.grid, points))
            if method == "linear":
                return weighted(self.values, stencils)
            return at(self.values, *(select(weights[1] <= 0.5, places[0], places[1]) for places, weights in stencils))
        fitted: Any = self._fitted if method == self.method else self._spline(method, None)
        knots, c = fitted
        k, orders = _DEGREES[method.removesuffix("_legacy")], [0] * len(points) if nu is None else nu
        y = weighted(c, [spline_stencil(t, k, x, n) for t, x, n in zip(knots, points, orders, strict=True)])
        return y if method in _DEGREES else cast(y, self.values.dtype)

    @public
    def __call__(self, xi: Any, method: Any = None, *, nu: Any = None) -> Array:
        points, shape = _coordinates(xi, len(self.grid))
        inside = [(line[0] <= x) & (x <= line[-1]) for line, x in zip(self.grid, points, strict=True)]
        for axis, holds in enumerate(inside if self.bounds_error else ()):
            insist(holds, f"One of the requested xi is out of bounds in dimension {axis}")
        y = self._between(points, self.method if method is None else method, nu)
        if not self.bounds_error:
            if self.fill_value is not None:
                y = _filled(~functools.reduce(np.logical_and, inside), self.fill_value, y)
            y = nan_unless(functools.reduce(np.logical_and, [x == x for x in points]), y)
        return laid_out(y, shape)


@implements("scipy.interpolate.RegularGridInterpolator")
def _regular_grid(
    points: Any,
    values: Any,
    method: Any = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
    *,
    solver: Any = None,
) -> Grid:
    if solver is not None and solver is not getattr(sys.modules.get("scipy.sparse.linalg"), "spsolve", None):
        raise Unsupported(
            "`RegularGridInterpolator` is not traced with this solver.", "Leave it out, or pass `spsolve`."
        )
    grid, values = [held(line, float) for line in points], as_inexact(values)
    if [line.shape for line in grid] != [(n,) for n in values.shape[: len(grid)]]:
        raise ValueError(f"The points have shapes {[line.shape for line in grid]}, but the values {values.shape}")
    for axis, line in enumerate(grid):
        if known(descends := line[0] > line[-1]) is None:
            grid[axis], values = select(descends, line[::-1], line), select(descends, np.flip(values, axis), values)
        elif descends:
            grid[axis], values = line[::-1], np.flip(values, axis)
        message = f"The points in dimension {axis} must be strictly ascending or descending"
        insist(grid[axis][1:] > grid[axis][:-1], message)
    return Grid(
        scipy_interpolate.RegularGridInterpolator, tuple(grid), values, method, bounds_error, fill_value, solver
    )


@implements("scipy.interpolate.interpn")
def _interpn(
    points: Any, values: Any, xi: Any, method: Any = "linear", bounds_error: Any = True, fill_value: Any = np.nan
) -> Array:
    method = "cubic_legacy" if method == "splinef2d" else method
    return _regular_grid(points, values, method, bounds_error, fill_value)(xi)
