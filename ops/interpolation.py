"""Piecewise linear interpolation. At a knot, the slope is that of the segment to its right."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.interop.lazy import jnp
from tracer.interop.overrides import implements
from tracer.op import Checked
from tracer.ops.casts import asarray, cast, operand
from tracer.ops.elementwise import select
from tracer.ops.families import elementwise
from tracer.ops.shapes import broadcast
from tracer.ops.subscripting import getitem
from tracer.ops.validity import insist
from tracer.spec import Array


def _on_segment(x: Array, x0: Array, x1: Array, y0: Array, y1: Array) -> Array:
    with np.errstate(all="ignore"):
        slope = (y1 - y0) / (x1 - x0)
        y = slope * (x - x0) + y0
        if np.isnan(y).any():  # an infinite end may still give a limit from the other end
            y = np.where(np.isnan(y), slope * (x - x1) + y1, y)
            y = np.where(np.isnan(y) & (y0 == y1) & ~np.isnan(x), y0, y)
    return np.where(x == x1, y1, np.where(x == x0, y0, y))[()]


def _lower_on_segment(x: Array, x0: Array, x1: Array, y0: Array, y1: Array) -> Checked:
    y = jnp.where(x == x1, y1, (y1 - y0) / (x1 - x0) * (x - x0) + y0)
    return Checked(y, jnp.isnan(y) & (x0 <= x) & (x <= x1))


on_segment = elementwise("on_segment", _on_segment, xla=_lower_on_segment)
"""The height at `x` of the line through two points."""


def _real(a: Any) -> Array:
    x = asarray(a)
    if x.dtype.kind == "c":
        raise TypeError(f"Cannot cast array data from {x.dtype!r} to dtype('float64') according to the rule 'safe'")
    return cast(x, float)


def _one_period(xp: Array, fp: Array, period: Array) -> tuple[Array, Array]:
    """The knots in order within one period, and one more at each end."""
    xp = xp % period
    order = np.argsort(xp)
    xp, fp = getitem(xp, order), getitem(fp, order)
    return np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])


@implements("numpy.interp")
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Array:
    x, xp, fp = _real(x), _real(xp), asarray(fp)
    fp = cast(fp, complex if fp.dtype.kind == "c" else float)
    if xp.ndim != 1 or fp.ndim != 1:
        raise ValueError("Data points must be 1-D sequences")
    if xp.size != fp.size:
        raise ValueError("fp and xp are not of the same length.")
    if xp.size == 0:
        raise ValueError("array of sample points is empty")
    if period is not None:
        period = abs(operand(period))
        insist(period != 0, "period must be a non-zero value")
        x, (xp, fp), left, right = x % period, _one_period(xp, fp, period), None, None
    if xp.size == 1:
        y = broadcast(fp[0], x.shape)
    else:
        start = np.searchsorted(xp[1:-1], x, side="right")
        y = on_segment(x, *(getitem(knots, i) for knots in (xp, fp) for i in (start, start + 1)))
    y = select(x < xp[0], fp[0] if left is None else cast(operand(left), fp.dtype), y)
    y = select(x > xp[-1], fp[-1] if right is None else cast(operand(right), fp.dtype), y)
    return y if y.shape else y[()]
