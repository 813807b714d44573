"""What model code needs and NumPy lacks, in forms that neither overflow nor cancel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracer.ops.primitives.casts import as_inexact, asarray, cast, operand, stop_gradient_op
from tracer.ops.primitives.elementwise import gap_op, keep_op, select
from tracer.ops.primitives.shapes import broadcast, reshape
from tracer.ops.primitives.special import ndtr, relu_op, sigmoid_op
from tracer.spec import Array, broadcast_shapes, result_type
from tracer.values.strictness import lenient


@lenient
def relu(x: Any) -> Array:
    """The rectifier, `max(x, 0)`. Its slope at zero is zero.

    Parameters
    ----------
    x : array_like

    Examples
    --------
    >>> relu([-1.0, 2.0])
    array([0., 2.])
    """
    return relu_op(asarray(x))


@lenient
def sigmoid(x: Any) -> Array:
    """The logistic function, `1 / (1 + exp(-x))`, with a slope that is accurate in both tails.

    Parameters
    ----------
    x : array_like

    Examples
    --------
    >>> sigmoid([-1000.0, 0.0, 1000.0])
    array([0. , 0.5, 1. ])
    """
    return sigmoid_op(as_inexact(x))


@lenient
def softplus(x: Any) -> Array:
    """A smooth rectifier, `log(1 + exp(x))`.

    Parameters
    ----------
    x : array_like

    Examples
    --------
    >>> softplus([-1000.0, 1000.0])
    array([   0., 1000.])
    """
    return np.logaddexp(as_inexact(x), 0)


@lenient
def gelu(x: Any, approximate: bool = True) -> Array:
    """The Gaussian error linear unit: `x` times the normal distribution function at `x`.

    Parameters
    ----------
    x : array_like
    approximate : bool
        Whether to use the usual tanh approximation. The exact form needs SciPy.

    Examples
    --------
    >>> gelu([0.0, 10.0])
    array([ 0., 10.])
    """
    x = as_inexact(x)
    if not approximate:
        return x * cast(ndtr(x), x.dtype)
    # (1 + tanh(u)) / 2 is sigmoid(2 * u), which keeps its digits in the left tail.
    wide = cast(x, np.promote_types(x.dtype, np.float32))
    return cast(wide * sigmoid_op(math.sqrt(8 / math.pi) * wide * (1 + 0.044715 * wide * wide)), x.dtype)


def _largest(x: Array, axis: Any) -> Array:
    """What to subtract before `exp`: the largest real part. It cancels, so it needs no gradient."""
    real = np.real(stop_gradient_op(x))
    return np.sum(real, axis, keepdims=True) if 0 in x.shape else np.max(real, axis, keepdims=True)


def _peak(x: Array, axis: Any) -> Array:
    """`_largest`, if it is finite."""
    peak = _largest(x, axis)
    return keep_op(peak, np.isfinite(peak))


def _included(x: Array, where: Any) -> Array:
    return x if where is None else select(cast(operand(where), bool), x, -np.inf)


@lenient
def softmax(x: Any, axis: Any = -1, where: Any = None) -> Array:
    """`exp(x)`, scaled to sum to one.

    Parameters
    ----------
    x : array_like
    axis : int, tuple of int or None
        The axes along which the result sums to one.
    where : array_like of bool, optional
        The elements to include. The others give zero, and get a gradient of zero.

    Examples
    --------
    >>> softmax([1000.0, 1000.0])
    array([0.5, 0.5])
    """
    x = _included(as_inexact(x), where)
    if where is None:
        weights = np.exp(x - np.max(stop_gradient_op(x), axis, keepdims=True))
        return weights / np.sum(weights, axis, keepdims=True)
    weights = np.exp(x - _peak(x, axis))
    return weights / select(cast(operand(where), bool), np.sum(weights, axis, keepdims=True), 1)


@lenient
def log_softmax(x: Any, axis: Any = -1, where: Any = None) -> Array:
    """The logarithm of `softmax`, which stays finite where that underflows.

    Parameters
    ----------
    x : array_like
    axis : int, tuple of int or None
        The axes along which the result's exponential sums to one.
    where : array_like of bool, optional
        The elements to include. The others give minus infinity, and get a gradient of zero.

    Examples
    --------
    >>> log_softmax([0.0, -1000.0])
    array([    0., -1000.])
    """
    x = _included(as_inexact(x), where)
    shifted = x - _peak(x, axis)
    total = np.sum(np.exp(shifted), axis, keepdims=True)
    return _included(shifted - np.log(total if where is None else select(total == 0, 1, total)), where)


@lenient
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False, where: Any = None
) -> Any:
    """`log(sum(b * exp(a)))`, without overflow.

    Parameters
    ----------
    a : array_like
    axis : int, tuple of int or None
        The axes to sum over; by default all.
    b : array_like, optional
        Weights, which may be negative. An element of weight zero adds nothing, even if it is infinite.
    keepdims : bool
        Whether the summed axes stay, with length one.
    return_sign : bool
        Whether to return the logarithm of the sum's magnitude, and its sign. Otherwise a negative sum gives NaN.
    where : array_like of bool, optional
        The elements to include.

    Examples
    --------
    >>> float(logsumexp([1000.0, -np.inf]))
    1000.0
    """
    operands = [operand(x) for x in (a, b) if x is not None]
    dtype = result_type(*operands, 1.0)
    x = _included(cast(operands[0], dtype), where)
    with np.errstate(divide="ignore", invalid="ignore"):
        if b is None and dtype.kind == "f" and not return_sign:
            peak = _largest(x, axis)
            logarithm, sign = _log_sum_near_one(gap_op(x, peak), axis, keepdims), None
        else:
            peak, terms = _weighted_terms(x, cast(1 if b is None else operands[1], dtype), axis)
            total = np.sum(terms, axis, keepdims=keepdims)
            logarithm, sign = (np.log(abs(total)), np.sign(total)) if return_sign else (np.log(total), None)
    result = logarithm + reshape(peak, logarithm.shape)
    return (result, sign) if return_sign else result


def _log_sum_near_one(shifted: Array, axis: Any, keepdims: bool) -> Array:
    """The peak's term is exactly one. Leaving it out of the sum keeps the terms that it would round away."""
    ones = cast(shifted == 0, shifted.dtype)
    rest = np.sum(np.exp(shifted) - ones, axis, keepdims=keepdims)
    return np.log1p(rest + (np.sum(ones, axis, keepdims=keepdims) - 1))


def _weighted_terms(x: Array, weights: Array, axis: Any) -> tuple[Array, Array]:
    """The peak among the elements that have weight, and each term of the sum relative to it."""
    x = broadcast(x, broadcast_shapes(x.shape, weights.shape))
    peak = _peak(_included(x, weights != 0), axis)
    shifted = x - peak
    # A weight of zero still has a derivative, so its term is dropped only if it would be 0 * inf.
    finite = np.real(shifted) < np.log(np.finfo(x.dtype).max) - 1
    return peak, weights * np.exp(_included(shifted, finite | (weights != 0)))
