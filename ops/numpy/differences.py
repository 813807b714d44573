"""Finite differences, and the trapezoidal rule."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.primitives.casts import as_inexact, asarray, cast, operand
from tracer.ops.primitives.elementwise import keep_op, select
from tracer.ops.primitives.indexing import span
from tracer.ops.primitives.scans import cumsum_op
from tracer.ops.primitives.shapes import all_axes, broadcast, concatenate_op, one_axis, with_trailing_axes
from tracer.spec import Array, result_type, shape_of


def _steps(x: Array, axis: int) -> Array:
    return span(x, axis, 1) - span(x, axis, stop=-1)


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
        gaps = with_trailing_axes(_steps(as_inexact(spacing), 0), f.ndim - 1 - axis)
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
        return with_trailing_axes(_steps(x, 0), y.ndim - 1 - one_axis(axis, y.ndim))
    return _steps(x, one_axis(axis, x.ndim))


def trapezoids(y: Array, x: Any, dx: Any, axis: int) -> Array:
    along = one_axis(axis, y.ndim)
    return _widths(y, x, dx, axis) * (span(y, along, 1) + span(y, along, stop=-1)) / 2.0


@implements("numpy.trapezoid", "scipy.integrate.trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    return np.sum(trapezoids(asarray(y), x, dx, axis), axis)
