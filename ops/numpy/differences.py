"""Finite differences, and the rules that integrate samples."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.axes import all_axes, one_axis
from tracer.ops.casts import as_inexact, asarray, cast, operand
from tracer.ops.elementwise import divide_or_zero, keep_op, select
from tracer.ops.scans import cumsum_op, preceded, span
from tracer.ops.shapes import broadcast, concatenate_op, move_axis, reshape
from tracer.spec import Array, result_type, shape_of, shaped


def _steps(x: Array, axis: int) -> Array:
    return span(x, axis, 1) - span(x, axis, stop=-1)


def _laid_along(values: Array, axis: int, ndim: int) -> Array:
    return reshape(values, (*values.shape, *(1,) * (ndim - 1 - axis)))


@implements("numpy.diff", view=True)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    n = operator.index(n)
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n!r}")
    x = asarray(a)
    if not x.ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = one_axis(axis, x.ndim)
    if prepend is not None or append is not None:
        layer = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [asarray(part) for part in (prepend, x, append) if part is not None]
        x = np.concatenate([part if part.ndim else broadcast(part, layer) for part in parts], axis)
    for _ in range(n):
        x = span(x, axis, 1) != span(x, axis, stop=-1) if x.dtype == bool else _steps(x, axis)
    return x


@implements("numpy.ediff1d")
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    steps = _steps(np.ravel(asarray(ary)), 0)
    parts = [np.ravel(asarray(part)) for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, dtype=steps.dtype)


def _one_sided(f: list[Array], near: Array, far: Array) -> Array:
    """The slope at `f[0]` of the parabola through three samples, whose gaps are `near` and `far`."""
    both = near + far
    return -(near + both) / (near * both) * f[0] + both / (near * far) * f[1] - near / (far * both) * f[2]


def _slopes(f: Array, spacing: Array, axis: int, edge_order: int) -> Array:
    if type(f.shape[axis]) is int and f.shape[axis] <= edge_order:
        raise ValueError(
            "Shape of array too small to calculate a numerical gradient, "
            "at least (edge_order + 1) elements are required."
        )
    before, middle, after = span(f, axis, stop=-2), span(f, axis, 1, -1), span(f, axis, 2)
    if not shape_of(spacing):
        inner = (after - before) / (2.0 * spacing)
        first_gaps = last_gaps = [spacing, spacing]
    elif spacing.ndim != 1:
        raise ValueError("distances must be either scalars or 1d")
    elif spacing.shape[0] != f.shape[axis]:
        raise ValueError("when 1d, distances must match the length of the corresponding dimension")
    else:
        gaps = _laid_along(_steps(as_inexact(spacing), 0), axis, f.ndim)
        left, right = gaps[:-1], gaps[1:]
        # On an even grid NumPy does not read the middle sample, so a NaN there does not spread.
        middle = keep_op(middle, np.isfinite(middle) | np.any(left != right))
        inner = (
            -right / (left * (left + right)) * before
            + (right - left) / (left * right) * middle
            + left / (right * (left + right)) * after
        )
        first_gaps, last_gaps = [gaps[i] for i in range(edge_order)], [gaps[~i] for i in range(edge_order)]
    head = [span(f, axis, i, i + 1) for i in range(edge_order + 1)]
    tail = [span(f, axis, ~i, -i or None) for i in range(edge_order + 1)]
    if edge_order == 1:
        first, last = (head[1] - head[0]) / first_gaps[0], (tail[0] - tail[1]) / last_gaps[0]
    else:
        first, last = _one_sided(head, *first_gaps), -_one_sided(tail, *last_gaps)
    return concatenate_op(*(cast(part, f.dtype) for part in (first, inner, last)), axis=axis)


@implements("numpy.gradient")
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Array:
    f = as_inexact(f)
    axes = all_axes(axis, f.ndim)
    spacings = [operand(spacing) for spacing in varargs or (1.0,)]
    if len(spacings) == 1 and not shape_of(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order not in (1, 2):
        raise ValueError(f"'edge_order' must be 1 or 2, not {edge_order!r}")
    slopes = tuple(_slopes(f, spacing, i, edge_order) for spacing, i in zip(spacings, axes, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


@implements("numpy.unwrap")
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    p, period = asarray(p), operand(period)
    axis, dtype = one_axis(axis, p.ndim), result_type(p, period)
    steps = _steps(p, axis)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    wrapped = select((wrapped == -half) & (steps > 0) & (2 * half == period), half, wrapped)
    small = abs(steps) < (period / 2 if discont is None else operand(discont))
    corrections = cumsum_op(select(small, 0, wrapped - steps), axis=axis)
    return concatenate_op(cast(span(p, axis, stop=1), dtype), cast(span(p, axis, 1) + corrections, dtype), axis=axis)


def _widths(y: Array, x: Any, dx: Any, axis: int) -> Array:
    """The gaps between the samples of `y`, ready to broadcast against it."""
    if x is None:
        return operand(dx)
    x = asarray(x)
    if x.ndim == 1:
        return _laid_along(_steps(x, 0), one_axis(axis, y.ndim), y.ndim)
    return _steps(x, one_axis(axis, x.ndim))


def _trapezoids(y: Array, x: Any, dx: Any, axis: int) -> Array:
    along = one_axis(axis, y.ndim)
    return _widths(y, x, dx, axis) * (span(y, along, 1) + span(y, along, stop=-1)) / 2.0


@implements("numpy.trapezoid", "scipy.integrate.trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    return np.sum(_trapezoids(asarray(y), x, dx, axis), axis)


def _check_samples(y: Array, x: Any, axis: int) -> None:
    if y.shape[one_axis(axis, y.ndim)] == 0:
        raise ValueError("At least one point is required along `axis`.")
    if x is not None:
        x = asarray(x)
        if x.ndim not in (1, y.ndim):
            raise ValueError("If given, shape of x must be 1-D or the same as y.")
        if x.shape[axis if x.ndim > 1 else 0] != y.shape[axis]:
            raise ValueError("If given, length of x along axis must be the same as y.")


@implements("scipy.integrate.cumulative_trapezoid")
def _cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Array:
    y = asarray(y)
    _check_samples(y, x, axis)
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    totals = np.cumsum(_trapezoids(y, x, dx, axis), axis)
    return totals if initial is None else preceded(totals, 0, one_axis(axis, y.ndim))


def _parabolas(y: Array, h: Array) -> Array:
    """Simpson's rule over an odd number of samples on the last axis, with gaps `h`."""
    ends, middles, next_ends = y[..., :-2:2], y[..., 1:-1:2], y[..., 2::2]
    if not shape_of(h):
        return np.sum(ends + 4.0 * middles + next_ends, -1) * cast(h / 3.0, y.dtype)
    left, right = h[..., :-1:2], h[..., 1::2]
    width = left + right
    heights = (
        ends * (2 - divide_or_zero(right, left))
        + middles * width * divide_or_zero(width, left * right)
        + next_ends * (2 - divide_or_zero(left, right))
    )
    return np.sum(width / 6 * heights, -1)


def _last_interval(y: Array, left: Array, right: Array) -> Array:
    """The area over the last gap, under the parabola through the last three samples."""
    return (
        divide_or_zero(2 * right**2 + 3 * left * right, 6 * (left + right)) * y[..., -1]
        + divide_or_zero(right**2 + 3 * left * right, 6 * left) * y[..., -2]
        - divide_or_zero(right**3, 6 * left * (left + right)) * y[..., -3]
    )


@functools.cache
def _simpson_promotes_first() -> bool:
    """Older releases of SciPy add samples in their own dtype, where these two overflow."""
    import scipy.integrate

    return bool(scipy.integrate.simpson(np.full(2, 100, np.int8), np.arange(2.0)) == 100)


@implements("scipy.integrate.simpson")
def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Array:
    import scipy.integrate

    y = asarray(y)
    _check_samples(y, x, axis)
    count = int(y.shape[axis])
    # SciPy's result is wider or not according to the number of samples.
    stand_ins = [
        v if v is None else np.ones((1,) * (y.ndim - 1) + (min(count, 4 + count % 2),), asarray(v).dtype)
        for v in (y, x)
    ]
    dtype = shaped(scipy.integrate.simpson(*stand_ins)).dtype
    if _simpson_promotes_first():
        y, x = cast(y, dtype), x if x is None else cast(asarray(x), dtype)
    if count == 2:
        return cast(_trapezoid(y, x, dx, axis), dtype)
    if x is None:
        h = operand(dx)
    else:
        x = asarray(x)
        h = cast(np.diff(move_axis(x, axis, -1) if x.ndim > 1 else x), float)
    y = move_axis(as_inexact(y), axis, -1)
    if count % 2:
        return cast(_parabolas(y, h), dtype)
    if x is None:
        return cast(_parabolas(y[..., :-1], h) + h / 12 * (5 * y[..., -1] + 8 * y[..., -2] - y[..., -3]), dtype)
    return cast(_parabolas(y[..., :-1], h[..., :-1]) + _last_interval(y, h[..., -2], h[..., -1]), dtype)
