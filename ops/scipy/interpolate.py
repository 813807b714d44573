"""SciPy's one-dimensional interpolators of constant data, evaluated at traced points."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.shapes import reshape
from tracer.ops.primitives.validity import insist
from tracer.ops.tensor.subscripts import getitem
from tracer.spec import Array
from tracer.values.strictness import lenient


def traced_interpolator(value: Any) -> Callable[[Any], Array] | None:
    """The traced form of calling an interpolator with one argument, if it has one."""
    module = sys.modules.get("scipy.interpolate")
    if module is None or getattr(value, "axis", None) != 0:
        return None
    if isinstance(value, module.PPoly) and value.c.ndim == 2 and value.x[0] < value.x[-1]:
        return lenient(lambda x: _piecewise_polynomial(value, cast(asarray(x), float)))
    if type(value) is module.interp1d and value._kind == "linear" and value.y.ndim == 1 and value.y.dtype == float:
        return lenient(lambda x: _broken_line(value, cast(asarray(x), float)))
    return None


def _on_pieces(knots: Array, coefficients: Array, x: Array) -> Array:
    """The first and last pieces extend beyond the knots."""
    piece = np.searchsorted(knots[1:-1], x, side="right")
    offset, y = x - getitem(knots, piece), getitem(coefficients[0], piece)
    for row in coefficients[1:]:
        y = y * offset + getitem(row, piece)
    return y


def _piecewise_polynomial(spline: Any, x: Array) -> Array:
    first, last = spline.x[0], spline.x[-1]
    if spline.extrapolate == "periodic":
        x = first + (x - first) % (last - first)
    y = _on_pieces(spline.x, spline.c, x)
    return reshape(y if spline.extrapolate else y * select((first <= x) & (x <= last), 1.0, np.nan), x.shape)


def _broken_line(line: Any, x: Array) -> Array:
    knots, heights = line.x.astype(float), line.y
    if isinstance(line.fill_value, str):  # "extrapolate"
        return _on_pieces(knots, np.stack([np.diff(heights) / np.diff(knots), heights[:-1]]), x)
    if line.bounds_error:
        insist(~((x < knots[0]) | (x > knots[-1])), "A value in x_new is outside the interpolation range.")
    below, above = (float(np.ravel(fill)[0]) for fill in np.broadcast_to(np.ravel(line.fill_value), 2))
    return np.interp(x, knots, heights, below, above)
