"""Gradients of sums and extremes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.grads.cotangents import only
from tracer.grads.families import MaskAware, Structural
from tracer.grads.registry import define
from tracer.ops.axes import reduced_shape
from tracer.ops.casts import cast
from tracer.ops.elementwise import keep_op
from tracer.ops.reductions import sum_op
from tracer.ops.shapes import reshape
from tracer.spec import Array

Axes = tuple[int, ...]


def with_kept_axes(g: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    """What a reduction of `x` gave, or its cotangent, with unit axes where it reduced."""
    if keepdims or not g.shape:
        return g
    lengths = iter((*(1,) * (x.ndim - len(axis) - g.ndim), *g.shape))
    return reshape(g, tuple([1 if i in axis else next(lengths) for i in range(x.ndim)]))


def _winners(out: Array, x: Array, axis: Axes, keepdims: bool) -> tuple[Array, Array]:
    # A NaN has no equal, so it leaves a count of zero, and a NaN gradient.
    winners = x == with_kept_axes(out, x, axis, keepdims)
    return winners, cast(sum_op(winners, axis=axis, keepdims=True), x.dtype)


def _extreme(g: Array, out: Array, x: Array, *, axis: Axes, keepdims: bool, live: Array | None) -> Any:
    """The elements that tie for the extreme share its cotangent equally, and the rest are discarded."""
    winners, count = _winners(out, x, axis, keepdims)
    seen = winners | (count == 0)
    if live is not None:
        seen = seen & with_kept_axes(live, x, axis, keepdims)
    return only(with_kept_axes(g, x, axis, keepdims) / count, seen)


def _extreme_tangent(tangents: Sequence[Array], out: Array, x: Array, *, axis: Axes, keepdims: bool) -> Array:
    winners, count = _winners(out, x, axis, keepdims)
    total = sum_op(keep_op(tangents[0], winners), axis=axis, keepdims=True)
    return reshape(total / count, reduced_shape(x.shape, axis, keepdims))


define("sum", Structural(lambda g, _out, _x, *, axis, keepdims: with_kept_axes(g, _x, axis, keepdims), lazy=True))
define("max", MaskAware(_extreme, jvp=_extreme_tangent))
define("min", MaskAware(_extreme, jvp=_extreme_tangent))
