"""`PPoly`, and the cubic interpolators that are made of it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.interop.surrogates import public
from tracer.ops.primitives.casts import asarray, known, stop_gradient_op
from tracer.ops.primitives.elementwise import divide_or_zero, select
from tracer.ops.primitives.shapes import move_axis, with_trailing_axes, zeros_for
from tracer.ops.primitives.splines import scipy_interpolate, spline_roots_op
from tracer.ops.primitives.validity import insist
from tracer.ops.scipy.bases import Stencil, at, collocated, consecutive, piece_of, solved
from tracer.ops.scipy.curves import Spline, held, laid_out, shared
from tracer.spec import Array


def horner(coefficients: Iterable[Array], offset: Array) -> Array:
    y, *rest = coefficients
    for coefficient in rest:
        y = y * with_trailing_axes(offset, y.ndim - offset.ndim) + coefficient
    return y


def _differentiated(c: Array, nu: int) -> Array:
    if nu >= len(c):
        return np.zeros((1, *c.shape[1:]), c.dtype)
    factors = np.array([math.perm(power, nu) for power in range(len(c) - 1, nu - 1, -1)], float)
    return c[:-nu] * with_trailing_axes(factors, c.ndim - 1) if nu else c


class PiecewisePolynomial(Spline):
    PARTS = ("c", "x", "extrapolate", "axis")
    c: Array
    x: Array

    def ends(self) -> tuple[Array, Array]:
        return self.x[0], self.x[-1]

    def _pieces(self, x: Array) -> tuple[Array, Array]:
        """The coefficients of the piece that each point lies in, and where that starts."""
        if known(self.x[0] <= self.x[-1]):
            piece = piece_of(self.x, x)
        else:
            direction = select(self.x[-1] < self.x[0], -1.0, 1.0)
            piece = piece_of(self.x * direction, x * direction)
        return at(self.c, slice(None), piece), at(self.x, piece)

    def extended(self, x: Array, nu: int) -> Array:
        c, start = self._pieces(x)
        return horner(_differentiated(c, nu), x - start)

    @public
    def solve(self, y: Any = 0.0, discontinuity: Any = True, extrapolate: Any = None) -> Array:
        """SciPy finds the places. Their number is a length, so a trace holds while that stays the same."""
        if self.c.ndim != 2:
            return self.__getattr__("solve")(y, discontinuity, extrapolate)
        y, extrapolate = held(y, float), bool(self.extrapolate if extrapolate is None else extrapolate)
        given = map(stop_gradient_op, (self.c, self.x, y))
        found, count = spline_roots_op(*given, discontinuity=bool(discontinuity), extrapolate=extrapolate)
        c, start = self._pieces(roots := found[: int(count)])
        is_jump = (roots == start) & (abs(horner(c, roots - start) - y) > 1e-9 * np.max(abs(self.c[-1] - y)))
        for _ in range(3):  # Newton's steps of length zero, each of which doubles the number of right derivatives
            miss, slope = horner(c, roots - start) - y, horner(_differentiated(c, 1), roots - start)
            roots = roots - divide_or_zero(miss - stop_gradient_op(miss), select(is_jump, 1.0, slope))
        return laid_out(select(is_jump, start, roots), roots.shape)

    def roots(self, discontinuity: Any = True, extrapolate: Any = None) -> Array:
        return self.solve(0.0, discontinuity, extrapolate)

    @public
    def derivative(self, nu: Any = 1) -> PiecewisePolynomial:
        if nu < 0:
            return self.antiderivative(-nu)
        return PiecewisePolynomial(self.kind, held(_differentiated(self.c, nu)), self.x, self.extrapolate, self.axis)

    @public
    def antiderivative(self, nu: Any = 1) -> PiecewisePolynomial:
        if nu <= 0:
            return self.derivative(-nu)
        c = self.c
        for _ in range(nu):
            c = c / with_trailing_axes(np.arange(len(c), 0.0, -1), c.ndim - 1)
            areas = horner([*c, 0.0], np.diff(self.x))
            c = np.concatenate([c, np.concatenate([zeros_for(areas[:1]), np.cumsum(areas[:-1], 0)])[None]])
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return PiecewisePolynomial(self.kind, c, self.x, extrapolate, self.axis)


def _extrapolation(given: Any, default: Any = True) -> Any:
    return default if given is None else given if given == "periodic" else bool(given)


@implements("scipy.interpolate.PPoly")
def _ppoly(c: Any, x: Any, extrapolate: Any = None, axis: Any = 0) -> PiecewisePolynomial:
    c, x = shared(c), held(x, float)
    if not 0 <= axis < c.ndim - 1:
        raise ValueError(f"axis={axis} must be between 0 and {c.ndim - 1}")
    c = held(move_axis(c, (axis, axis + 1), (0, 1))) if axis else c
    if x.ndim != 1 or x.size < 2 or not len(c) or c.shape[1] != x.size - 1:
        raise ValueError("`x` must be a row of at least 2 breakpoints, and `c` must have coefficients for each piece.")
    insist(np.all(x[1:] >= x[:-1]) | np.all(x[1:] <= x[:-1]), "`x` must be strictly increasing or decreasing.")
    return PiecewisePolynomial(scipy_interpolate.PPoly, c, x, _extrapolation(extrapolate), axis)


@implements("scipy.interpolate.PPoly.construct_fast")
def _unchecked_ppoly(c: Any, x: Any, extrapolate: Any = None, axis: Any = 0) -> PiecewisePolynomial:
    return PiecewisePolynomial(scipy_interpolate.PPoly, shared(c), held(x), _extrapolation(extrapolate), axis)


class _Samples:
    """The data of a cubic interpolator, along their first axis, with the widths and the slopes of the chords."""

    def __init__(self, x: Any, y: Any, axis: int, only_real: str = "") -> None:
        x, y = held(x), held(y)
        self.axis = axis % y.ndim
        if x.dtype.kind == "c":
            raise ValueError("`x` must contain real values.")
        if x.ndim != 1 or x.size < 2:
            raise ValueError("`x` must be 1-dimensional, and contain at least 2 elements.")
        if x.size != y.shape[self.axis]:
            raise ValueError(f"The length of `y` along `axis`={self.axis} doesn't match the length of `x`")
        if only_real and y.dtype.kind == "c":
            raise ValueError(f"`{only_real}` only works with real values for `y`.")
        insist(np.isfinite(x), "`x` must contain only finite values.")
        insist(np.isfinite(y), "`y` must contain only finite values.")
        self.x, self.y, self.dx = x, move_axis(y, self.axis, 0), x[1:] - x[:-1]
        insist(self.dx > 0, "`x` must be strictly increasing sequence.")
        self.widths = with_trailing_axes(self.dx, y.ndim - 1)
        self.chords = (self.y[1:] - self.y[:-1]) / self.widths

    def with_slopes(self, slopes: Array, name: str, extrapolate: Any) -> PiecewisePolynomial:
        left, right, h = slopes[:-1], slopes[1:], self.widths
        bend = (left + right - 2 * self.chords) / h
        c = np.stack([bend / h, (self.chords - left) / h - bend, left, self.y[:-1]])
        return PiecewisePolynomial(getattr(scipy_interpolate, name), c, self.x, extrapolate, self.axis)


@implements("scipy.interpolate.CubicHermiteSpline")
def _hermite(x: Any, y: Any, dydx: Any, axis: Any = 0, extrapolate: Any = None) -> PiecewisePolynomial:
    if (slopes := held(dydx)).shape != asarray(y).shape:
        raise ValueError("The shapes of `y` and `dydx` must be identical.")
    data = _Samples(x, y, axis)
    insist(np.isfinite(slopes), "`dydx` must contain only finite values.")
    return data.with_slopes(move_axis(slopes, data.axis, 0), "CubicHermiteSpline", _extrapolation(extrapolate))


def _monotone_end(h0: Array, h1: Array, m0: Array, m1: Array) -> Array:
    """The slope of the parabola through the last three points, limited so that the curve does not overshoot."""
    slope = ((2 * h0 + h1) * m0 - h0 * m1) / (h0 + h1)
    overshoots = (np.sign(m0) != np.sign(m1)) & (abs(slope) > 3 * abs(m0))
    return select(np.sign(slope) != np.sign(m0), 0.0, select(overshoots, 3 * m0, slope))


@implements("scipy.interpolate.PchipInterpolator")
def pchip(x: Any, y: Any, axis: Any = 0, extrapolate: Any = None) -> PiecewisePolynomial:
    data = _Samples(x, y, axis, "PchipInterpolator")
    h, m = data.widths, data.chords
    if len(m) == 1:
        slopes = [m, m]
    else:
        is_monotone = np.sign(m[:-1]) * np.sign(m[1:]) > 0
        before, after = select(is_monotone, m[:-1], 1.0), select(is_monotone, m[1:], 1.0)
        w1, w2 = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
        inner = select(is_monotone, (w1 + w2) / (w1 / before + w2 / after), 0.0)
        first, last = (_monotone_end(a[:1], a[1:2], b[:1], b[1:2]) for a, b in ((h, m), (h[::-1], m[::-1])))
        slopes = [first, inner, last]
    return data.with_slopes(np.concatenate(slopes), "PchipInterpolator", _extrapolation(extrapolate))


@implements("scipy.interpolate.pchip_interpolate", reorders=True)
def _pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: Any = 0) -> Any:
    curve = pchip(xi, yi, axis)
    return [curve(x, nu) for nu in der] if np.ndim(der) else curve(x, der)


@implements("scipy.interpolate.Akima1DInterpolator")
def _akima(x: Any, y: Any, axis: Any = 0, *, method: Any = "akima", extrapolate: Any = None) -> PiecewisePolynomial:
    if method not in ("akima", "makima"):
        raise NotImplementedError(f"`method`={method} is unsupported.")
    data = _Samples(x, y, axis, "Akima1DInterpolator")
    m = data.chords
    if len(m) == 1:
        slopes = np.concatenate([m, m])
    else:
        for _ in range(2):
            m = np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
        changes = abs(m[1:] - m[:-1])
        changes = changes + 0.5 * abs(m[1:] + m[:-1]) if method == "makima" else changes
        total = changes[2:] + changes[:-2]
        is_defined = total > 1e-9 * np.max(total, initial=0)
        share = changes[:-2] / select(is_defined, total, 1.0)
        slopes = select(is_defined, m[1:-2] + share * (m[2:-1] - m[1:-2]), 0.5 * (m[3:] + m[:-3]))
    return data.with_slopes(slopes, "Akima1DInterpolator", _extrapolation(extrapolate, False))


def _condition(given: Any, shape: tuple[int, ...]) -> tuple[int, Array]:
    """The order of the derivative that is given at an end, and its value. Order 0 stands for not-a-knot."""
    if isinstance(given, str):
        if given not in (orders := ("not-a-knot", "clamped", "natural")):
            raise ValueError(f"bc_type={given} is not allowed.")
        return orders.index(given), np.zeros(shape)
    if not isinstance(given, list | tuple) or len(given) != 2 or given[0] not in (1, 2):
        raise ValueError("A specified derivative value must be given in the form (order, value), of order 1 or 2.")
    if (value := held(given[1])).shape != shape:
        raise ValueError(f"`deriv_value` shape {value.shape} is not the expected one {shape}.")
    return given[0], value


def _end_equation(dx: Array, m: Array, order: int, value: Array, inwards: int, is_parabola: bool) -> list[Array]:
    """The factors of the slopes at an end and next to it, and their sum. `dx` and `m` are counted from that end."""
    one, h0 = np.ones(1), dx[:1]
    if order == 2:
        return [2 * h0, h0, (3 * m[0] - 0.5 * inwards * value * dx[0]) * dx[0]]
    if order == 1 or len(m) == 1:
        return [one, 0 * one, value if order else m[0]]
    if is_parabola:
        return [one, one, 2 * m[0]]
    both = dx[0] + dx[1]
    return [dx[1:2], h0 + dx[1:2], ((dx[0] + 2 * both) * dx[1] * m[0] + dx[0] * dx[0] * m[1]) / both]


def _periodic_slopes(data: _Samples) -> Array:
    is_closed = abs(data.y[0] - data.y[-1]) <= 1e-15 * (1 + abs(data.y[-1]))
    insist(is_closed, "The first and last `y` point must be identical when bc_type='periodic'.")
    dx, h, m = data.dx, data.widths, data.chords
    before = np.roll(dx, 1)
    rows = Stencil(consecutive(np.arange(len(m)) - 1, 3), np.stack([dx, 2 * (before + dx), before]))
    slopes = collocated(rows, 3 * (h * np.roll(m, 1, 0) + np.roll(h, 1, 0) * m), is_cyclic=True)
    return np.concatenate([slopes, slopes[:1]])


@implements("scipy.interpolate.CubicSpline")
def _cubic_spline(
    x: Any, y: Any, axis: Any = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> PiecewisePolynomial:
    data = _Samples(x, y, axis)
    if bc_type == "periodic":
        return data.with_slopes(_periodic_slopes(data), "CubicSpline", _extrapolation(extrapolate, bc_type))
    conditions = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    if len(conditions) != 2:
        raise ValueError("`bc_type` must contain 2 elements to specify start and end conditions.")
    dx, h, m = data.dx, data.widths, data.chords
    start, end = (_condition(given, m.shape[1:]) for given in conditions)
    is_parabola = len(m) == 2 and start[0] == end[0] == 0
    first, last = _end_equation(dx, m, *start, 1, is_parabola), _end_equation(dx[::-1], m[::-1], *end, -1, is_parabola)
    diagonals = (
        [np.zeros(1), first[1], dx[:-1]],
        [first[0], 2 * (dx[:-1] + dx[1:]), last[0]],
        [dx[1:], last[1], np.zeros(1)],
    )
    bands = np.stack([np.concatenate(parts) for parts in diagonals])
    b = np.concatenate([first[2][None], 3 * (h[1:] * m[:-1] + h[:-1] * m[1:]), last[2][None]])
    return data.with_slopes(solved(bands, b, 1), "CubicSpline", _extrapolation(extrapolate))
