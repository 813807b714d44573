"""Sums, extremes and logical reductions, and running sums and products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import Unsupported, implements
from tracer.op import Op
from tracer.ops.primitives.casts import asarray, cast, operand
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.reductions import all_op, any_op, argmax_op, argmin_op, max_op, min_op, prod_op, sum_op
from tracer.ops.primitives.scans import cumprod_op, cumsum_op, preceded
from tracer.ops.primitives.shapes import all_axes, broadcast, flattened, one_axis, reduced_shape, reshape
from tracer.spec import Array


def _reduced_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return () if ndim == 0 and axis in (0, -1) else all_axes(axis, ndim)


def reduce(
    op: Op, ufunc: np.ufunc, a: Any, axis: Any, dtype: Any, keepdims: Any, initial: Any = None, where: Any = True
) -> Array:
    """A reduction with NumPy's keywords."""
    x = asarray(a) if dtype is None else cast(asarray(a), dtype)
    axes = _reduced_axes(axis, x.ndim)
    if where is not True:
        if ufunc.identity is None and initial is None:
            raise ValueError(
                f"reduction operation '{ufunc.__name__}' does not have an identity, "
                "so to use a where mask one has to specify 'initial'"
            )
        neutral = initial if ufunc.identity is None else ufunc.identity
        x = select(broadcast(asarray(where), x.shape), x, cast(operand(neutral), x.dtype))
    if initial is not None and ufunc.identity is None and any(x.shape[i] == 0 for i in axes):
        return broadcast(cast(operand(initial), x.dtype), reduced_shape(x.shape, axes, keepdims))
    result = op(x, axis=axes, keepdims=bool(keepdims))
    if initial is not None:
        result = ufunc(result, cast(operand(initial), result.dtype))
    return result if dtype is None else cast(result, dtype)


@implements("numpy.sum")
def _sum(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Array:
    return reduce(sum_op, np.add, a, axis, dtype, keepdims, initial, where)


@implements("numpy.prod")
def _prod(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Array:
    return reduce(prod_op, np.multiply, a, axis, dtype, keepdims, initial, where)


@implements("numpy.max", "numpy.amax")
def _max(a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True) -> Array:
    return reduce(max_op, np.maximum, a, axis, None, keepdims, initial, where)


@implements("numpy.min", "numpy.amin")
def _min(a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True) -> Array:
    return reduce(min_op, np.minimum, a, axis, None, keepdims, initial, where)


@implements("numpy.minmax")
def _minmax(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
) -> tuple[Array, Array]:
    if out is not None:
        raise Unsupported("`numpy.minmax` cannot honour `out` for traced values.", "Leave the argument out.")
    low, high = initial if isinstance(initial, tuple) else (initial, initial)
    return (
        _min(a, axis, keepdims=keepdims, initial=low, where=where),
        _max(a, axis, keepdims=keepdims, initial=high, where=where),
    )


@implements("numpy.any")
def _any(a: Any, axis: Any = None, *, keepdims: Any = False, where: Any = True) -> Array:
    return reduce(any_op, np.logical_or, a, axis, bool, keepdims, None, where)


@implements("numpy.all")
def _all(a: Any, axis: Any = None, *, keepdims: Any = False, where: Any = True) -> Array:
    return reduce(all_op, np.logical_and, a, axis, bool, keepdims, None, where)


def count_reduced(x: Array, axis: Any, keepdims: Any, where: Any) -> Array:
    """How many elements a reduction takes in for each of its results."""
    if where is True:
        return math.prod([x.shape[i] for i in _reduced_axes(axis, x.ndim)])
    return _sum(broadcast(asarray(where), x.shape), axis, keepdims=keepdims)


@implements("numpy.mean")
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True) -> Array:
    x = asarray(a)
    result_dtype = dtype or (x.dtype if x.dtype.kind in "fc" else np.float64)
    working = dtype or (np.float32 if x.dtype == np.float16 else result_dtype)
    total = reduce(sum_op, np.add, x, axis, working, keepdims, None, where)
    return cast(total / count_reduced(x, axis, keepdims, where), result_dtype)


@implements("numpy.count_nonzero")
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    return _sum(cast(asarray(a), bool), axis, keepdims=keepdims)


def _position(op: Op, a: Any, axis: Any, keepdims: Any) -> Array:
    x = asarray(a)
    if axis is None or x.ndim == 0:
        position = op(flattened(x), axis=0)
    else:
        position = op(x, axis=one_axis(axis, x.ndim))
    return reshape(position, reduced_shape(x.shape, _reduced_axes(axis, x.ndim), True)) if keepdims else position


@implements("numpy.argmax")
def _argmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    return _position(argmax_op, a, axis, keepdims)


@implements("numpy.argmin")
def _argmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    return _position(argmin_op, a, axis, keepdims)


def accumulate(op: Op, a: Any, axis: Any, dtype: Any) -> Array:
    """A scan with NumPy's keywords. Without an axis, it runs over the flattened array."""
    x = asarray(a) if dtype is None else cast(asarray(a), dtype)
    if axis is None or not x.ndim:
        x = flattened(x)
    result = op(x, axis=one_axis(axis or 0, x.ndim))
    return result if dtype is None else cast(result, dtype)


@implements("numpy.cumsum")
def _cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Array:
    return accumulate(cumsum_op, a, axis, dtype)


@implements("numpy.cumprod")
def _cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Array:
    return accumulate(cumprod_op, a, axis, dtype)


def _cumulative(op: Op, identity: int) -> Callable[..., Array]:
    def form(x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Array:
        if axis is None and asarray(x).ndim > 1:
            raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
        result = accumulate(op, x, axis, dtype)
        return preceded(result, identity, one_axis(axis or 0, result.ndim)) if include_initial else result

    return form


implements("numpy.cumulative_sum")(_cumulative(cumsum_op, 0))
implements("numpy.cumulative_prod")(_cumulative(cumprod_op, 1))
