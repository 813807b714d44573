"""Gradients of sums, products and extremes. None divides by an input, so all are exact at zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.grads.cotangents import only
from tracer.grads.families import MaskAware, Structural
from tracer.grads.registry import define
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.elementwise import keep_op
from tracer.ops.primitives.reductions import sum_op
from tracer.ops.primitives.scans import cumprod_op, delayed, flipped, merged_last
from tracer.ops.primitives.shapes import inverse_permutation, reduced_shape, reshape, transpose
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


def _product_of_others(x: Array, axes: Axes) -> Array:
    rows = merged_last(x, axes)
    last = rows.ndim - 1
    before = cumprod_op(delayed(rows, 1, last), axis=last)
    after = flipped(cumprod_op(delayed(flipped(rows, last), 1, last), axis=last), last)
    order = (*(i for i in range(x.ndim) if i not in axes), *axes)
    return transpose(reshape(before * after, tuple(x.shape[i] for i in order)), inverse_permutation(order))


def _prod(g: Array, _out: Array, x: Array, *, axis: Axes, keepdims: bool, live: Array | None) -> Any:
    result = with_kept_axes(g, x, axis, keepdims) * _product_of_others(x, axis)
    return result if live is None else only(result, with_kept_axes(live, x, axis, keepdims))


def _prod_tangent(tangents: Sequence[Array], out: Array, x: Array, *, axis: Axes, keepdims: bool) -> Array:
    return sum_op(tangents[0] * _product_of_others(x, axis), axis=axis, keepdims=keepdims)


define("prod", MaskAware(_prod, jvp=_prod_tangent))
