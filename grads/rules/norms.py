"""Gradients of roots, of the Euclidean norm, and of half its square."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.grads.cotangents import conjugated, only
from tracer.grads.families import Elementwise, Gradient, MaskAware
from tracer.grads.refinements.magnitudes import HALF_SQUARES
from tracer.grads.registry import define
from tracer.grads.rules.reductions import Axes, with_kept_axes
from tracer.ops.primitives.elementwise import divide_or_zero, select
from tracer.ops.primitives.norms import rescaled_norm_op
from tracer.ops.primitives.reductions import sum_op
from tracer.spec import Array


def _direction(norm: Array, x: Array, axis: Axes) -> Array:
    return divide_or_zero(conjugated(x), with_kept_axes(norm, x, axis, False))


def _spread(g: Array, slope: Array, axis: Axes, live: Array | None) -> Any:
    result = with_kept_axes(g, slope, axis, False) * slope
    return result if live is None else only(result, with_kept_axes(live, slope, axis, False))


def _gathered(tangent: Array, slope: Array, axis: Axes) -> Array:
    return sum_op(np.real(tangent * slope) if slope.dtype.kind == "c" else tangent * slope, axis=axis, keepdims=False)


def _norm(g: Array, out: Array, x: Array, *_norm: Array, axis: Axes, live: Array | None) -> Any:
    norm = out if _norm else rescaled_norm_op(x, out, axis=axis)
    if norm.shape:  # one pass over `x` in place of two
        return _spread(divide_or_zero(g, norm), conjugated(x), axis, live)
    return _spread(g, _direction(norm, x, axis), axis, live)


def _norm_tangent(tangents: Sequence[Array], out: Array, x: Array, *_norm: Array, axis: Axes) -> Array:
    return _gathered(tangents[0], _direction(out if _norm else rescaled_norm_op(x, out, axis=axis), x, axis), axis)


_NORM: Gradient = MaskAware(_norm, jvp=_norm_tangent)
define("euclidean_norm", _NORM)
define("rescaled_norm", _NORM)
HALF_SQUARES[_NORM] = MaskAware(
    lambda g, _out, x, *, axis, live: _spread(g, conjugated(x), axis, live),
    jvp=lambda tangents, _out, x, *, axis: _gathered(tangents[0], conjugated(x), axis),
)


def _root_degree(g: Array, out: Array, x: Array, degree: Array) -> Array:
    return -g * out * np.log(select(x == 0, 1, x)) / (degree * degree)


define("root", Elementwise(lambda g, out, x, degree: g * divide_or_zero(out, degree * x), _root_degree))
