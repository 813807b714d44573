"""The rules of `scipy.integrate` that integrate samples."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.numpy.differences import trapezoid, trapezoids
from tracer.ops.primitives.casts import as_inexact, asarray, cast, operand
from tracer.ops.primitives.elementwise import divide_or_zero
from tracer.ops.primitives.scans import preceded
from tracer.ops.primitives.shapes import move_axis, one_axis
from tracer.spec import Array, shape_of, shaped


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
    totals = np.cumsum(trapezoids(y, x, dx, axis), axis)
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

    with np.errstate(over="ignore"):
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
        return cast(trapezoid(y, x, dx, axis), dtype)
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
