"""Weighted means, variances and covariances."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.numpy.reductions import count_reduced, reduce
from tracer.ops.primitives.casts import asarray, cast, imag_op, operand, real_op, stop_gradient_op
from tracer.ops.primitives.elementwise import deviation_op, keep_op
from tracer.ops.primitives.reductions import sum_op
from tracer.ops.primitives.shapes import all_axes, broadcast, reshape, transpose
from tracer.ops.primitives.validity import insist
from tracer.spec import Array, result_type


def degrees_removed(ddof: Any, correction: Any) -> Array:
    """`ddof`, under either of its names."""
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    return operand(ddof if correction is None else correction)


def variance(
    x: Array, axis: Any, dtype: Any, ddof: Array, keepdims: Any, where: Any, mean: Any, narrow: bool = False
) -> Array:
    """With `narrow`, the offsets from the mean are rounded to the dtype of `x`, as in `nanvar`."""
    if dtype is None and x.dtype.kind not in "fc":
        dtype = np.float64
    if mean is None:
        total = reduce(sum_op, np.add, x, axis, dtype, True, None, where)
        mean = _shared(total, count_reduced(x, axis, True, where))
    offsets = cast(x - operand(mean), x.dtype) if narrow else x - operand(mean)
    if where is not True:
        offsets = keep_op(offsets, broadcast(asarray(where), offsets.shape))
    squares = (
        np.square(real_op(offsets)) + np.square(imag_op(offsets)) if offsets.dtype.kind == "c" else np.square(offsets)
    )
    freedom = count_reduced(x, axis, keepdims, where) - ddof
    if type(freedom) in (int, float):
        freedom = max(freedom, 0)
    else:
        freedom = np.maximum(operand(freedom), 0)
    return _shared(reduce(sum_op, np.add, squares, axis, dtype, keepdims), freedom)


def _shared(total: Array, count: Array) -> Array:
    """`total / count` in the dtype of the total, which in half precision may be too narrow for the count."""
    return cast((cast(total, np.float32) if total.dtype == np.float16 else total) / count, total.dtype)


def _spread(root: bool) -> Callable[..., Array]:
    def form(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: Any = 0,
        keepdims: Any = False,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Array:
        squared = variance(asarray(a), axis, dtype, degrees_removed(ddof, correction), keepdims, where, mean)
        return cast(deviation_op(squared), squared.dtype) if root else squared

    return form


implements("numpy.var")(_spread(root=False))
implements("numpy.std")(_spread(root=True))


@implements("numpy.ptp")
def _ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    x = asarray(a)
    return np.max(x, axis, keepdims=keepdims) - np.min(x, axis, keepdims=keepdims)


def aligned_weights(weights: Any, x: Array, axis: Any) -> Array:
    """Weights of the shape of `x`, or of its shape along `axis`, ready to broadcast against it."""
    weights = asarray(weights)
    if weights.shape == x.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = all_axes(axis, x.ndim)
    if weights.shape != tuple(x.shape[i] for i in axes):
        raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
    weights = transpose(weights, [axes.index(i) for i in sorted(axes)])
    return reshape(weights, tuple(n if i in axes else 1 for i, n in enumerate(x.shape)))


@implements("numpy.average")
def _average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False) -> Any:
    x = asarray(a)
    if weights is None:
        mean = np.mean(x, axis, keepdims=keepdims)
        total = cast(operand(count_reduced(x, axis, keepdims, True)), mean.dtype) if returned else None
    else:
        weights = aligned_weights(weights, x, axis)
        dtype = result_type(x, weights) if x.dtype.kind in "fc" else result_type(x, weights, np.float64(0))
        weights = cast(weights, dtype)
        total = np.sum(weights, axis, keepdims=keepdims)
        insist(total != 0, "Weights sum to zero, can't be normalized", ZeroDivisionError)
        mean = np.sum(x * weights, axis, keepdims=keepdims) / total
    return (mean, np.copy(broadcast(total, mean.shape))[()]) if returned else mean


def _variables(m: Any, name: str) -> Array:
    x = asarray(m)
    if x.ndim > 2:
        raise ValueError(f"{name} has more than 2 dimensions")
    return x


def _observation_weights(weights: Any, name: str, count: Any) -> Array:
    weights = cast(asarray(weights), float)
    if name == "fweights":
        insist(weights == np.rint(weights), "fweights must be integer", TypeError)
    if weights.ndim > 1:
        raise RuntimeError(f"cannot handle multidimensional {name}")
    if weights.shape != (count,):
        raise RuntimeError(f"incompatible numbers of samples and {name}")
    insist(~(weights < 0), f"{name} cannot be negative")
    return weights


@implements("numpy.cov")
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    ddof = int(not bias) if ddof is None else int(ddof)
    parts = [_variables(m, "m")] + ([] if y is None else [_variables(y, "y")])
    dtype = dtype or result_type(*parts, np.float64(0))
    # As in NumPy, a single row of `y` is one variable whatever `rowvar` says.
    rows = [
        reshape(x, (1, x.size)) if x.ndim < 2 else x if rowvar or (i and x.shape[0] == 1) else x.T
        for i, x in enumerate(parts)
    ]
    if rows[0].shape[0] == 0:
        return np.empty((0, 0))
    x = cast(rows[0], dtype) if y is None else np.concatenate([cast(row, dtype) for row in rows])
    count = x.shape[1]
    weights = None if fweights is None else _observation_weights(fweights, "fweights", count)
    if aweights is not None:
        aweights = _observation_weights(aweights, "aweights", count)
        weights = aweights if weights is None else weights * aweights
    x = cast(x - _average(x, 1, weights, keepdims=True), dtype)
    if weights is None:
        freedom, weighted = operand(count - ddof), x
    else:
        total, weighted = np.sum(weights), x * weights
        freedom = total - ddof * (1 if aweights is None else np.sum(weights * aweights) / total)
    products = x @ (np.conjugate(weighted) if x.dtype.kind == "c" else weighted).T
    covariance = cast(products * (1 / np.maximum(freedom, 0)), products.dtype)
    return np.squeeze(covariance) if x.shape[0] == 1 else covariance


def _within_one(x: Array) -> Array:
    """Clip what rounding has pushed past 1. That is no kink in the correlation, so the slope stays."""
    return x + stop_gradient_op(np.clip(x, -1, 1) - x)


@implements("numpy.corrcoef")
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    diagonal = np.arange(covariance.shape[0])
    spreads = np.sqrt(np.real(covariance[diagonal, diagonal]))
    scaled = covariance / spreads[:, None] / spreads
    if scaled.dtype.kind == "c":
        return _within_one(real_op(scaled)) + 1j * _within_one(imag_op(scaled))
    return _within_one(scaled)
