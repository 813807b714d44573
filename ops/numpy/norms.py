"""Vector and matrix norms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.lazy import jnp
from tracer.interop.overrides import implements
from tracer.op import Op, primitive
from tracer.ops.axes import all_axes, one_axis, reduced_shape
from tracer.ops.casts import as_inexact, cast, imag_op, operand, real_op
from tracer.ops.elementwise import UFUNCS, add
from tracer.ops.families import elementwise
from tracer.ops.matmul import matmul_op
from tracer.ops.reductions import sum_op
from tracer.ops.shapes import Batched, broadcast, move_axis, reshape
from tracer.spec import Array, Shaped, Spec
from tracer.tensor import is_traced

# The last step of a norm. Unlike those of `sqrt` and `power`, their slopes at zero are zero.
square_root_op = elementwise("square_root", np.sqrt, xla=lambda x: jnp.sqrt(x), ufunc=np.sqrt)
root_op = elementwise("root", lambda x, degree: x ** (1 / degree), xla=lambda x, degree: x ** (1 / degree))


def spelled_norm(apply: Callable[..., Any], x: Any, axis: tuple[int, ...]) -> Any:
    """The Euclidean norm as NumPy computes it, where `apply(op, *inputs, **attrs)` applies each op."""
    parts = (apply(real_op, x), apply(imag_op, x)) if x.dtype.kind == "c" else (x,)
    if len(axis) == x.ndim == 1:
        squares = [apply(matmul_op, part, part) for part in parts]
    else:
        squares = [apply(sum_op, apply(UFUNCS[np.square], part), axis=axis, keepdims=False) for part in parts]
    return apply(square_root_op, squares[0] if len(squares) == 1 else apply(add, *squares))


def _infer_norm(x: Shaped, *_: Shaped, axis: tuple[int, ...]) -> Spec:
    return Spec(reduced_shape(x.shape, axis, False), np.finfo(x.dtype).dtype)


def _batch_norm(op: Op, batched: Batched, *args: Array, axis: tuple[int, ...]) -> Array:
    size = args[batched.index(True)].shape[0]
    full = (x if has else broadcast(x, (size, *x.shape)) for x, has in zip(args, batched, strict=True))
    return op(*full, axis=tuple(i + 1 for i in axis))


def _by_largest(xp: Any, x: Array, axis: tuple[int, ...]) -> Array:
    """The norm, by way of squares that neither underflow nor overflow."""
    size = abs(x)
    largest = xp.max(size, axis, keepdims=True, initial=0)
    scale = xp.where((largest > 0) & xp.isfinite(largest), largest, 1)
    return xp.sqrt(xp.sum(xp.square(size / scale), axis)) * xp.squeeze(scale, axis)


@functools.cache
def _least_accurate_norm(dtype: np.dtype[Any]) -> Any:
    return np.sqrt(np.finfo(dtype).tiny / np.finfo(dtype).eps)


def _rescaled_norm(x: Array, norm: Array, *, axis: tuple[int, ...]) -> Array:
    spoilt = (norm < _least_accurate_norm(norm.dtype)) | (norm == np.inf)
    if not np.count_nonzero(spoilt):
        return norm
    vectors = np.moveaxis(x, axis, range(-len(axis), 0))[spoilt]
    mended = np.array(norm)
    mended[spoilt] = _by_largest(np, vectors, tuple(range(1, vectors.ndim)))
    return mended[()]


euclidean_norm_op = primitive(
    "euclidean_norm",
    lambda x, *, axis: spelled_norm(lambda op, *args, **attrs: op.kernel(*args, **attrs), x, axis),
    infer=_infer_norm,
    batch=_batch_norm,
    xla=lambda x, *, axis: jnp.sqrt(jnp.sum(jnp.real(x * jnp.conj(x)), axis)),
    fresh=True,
)

rescaled_norm_op = primitive(
    "rescaled_norm",
    _rescaled_norm,
    infer=_infer_norm,
    batch=_batch_norm,
    xla=lambda x, norm, *, axis: _by_largest(jnp, x, axis),
)
"""The Euclidean norm of `x`, given NumPy's, which is wrong where the squares underflow or overflow."""


def _euclidean(x: Array, axes: tuple[int, ...]) -> Array:
    if x.dtype.kind not in "fc":
        return spelled_norm(lambda op, *args, **attrs: op(*args, **attrs), x, tuple(sorted(axes)))
    return euclidean_norm_op(x, axis=tuple(sorted(axes)))


def vector_norm(x: Array, order: Any, axes: tuple[int, ...]) -> Array:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    fixed = not is_traced(order)  # a shortcut for one order would hide the derivative with respect to it
    if order is None or (fixed and order == 2):
        return _euclidean(x, axes)
    size = np.abs(x)
    if order == math.inf:
        return _largest(size, axes)
    if order == -math.inf:
        return np.min(size, axes)
    if order == 0:
        return np.sum(cast(x != 0, size.dtype), axes)
    if fixed and order == 1:
        return np.sum(size, axes)
    degree = cast(operand(order), size.dtype)
    return root_op(np.sum(size**degree, axes), degree)


def _largest(x: Array, axes: tuple[int, ...]) -> Array:
    return np.sum(x, axes) if any(x.shape[i] == 0 for i in axes) else np.max(x, axes)


def matrix_norm(x: Array, order: Any) -> Array:
    """The norm over the last two axes."""
    order = float(order) if is_traced(order) else order
    if order in (None, "fro", "f"):
        return _euclidean(x, (x.ndim - 2, x.ndim - 1))
    if order in (2, -2, "nuc"):
        sizes = np.linalg.svdvals(x)
    elif order in (1, -1, math.inf, -math.inf):
        sizes = np.sum(np.abs(x), -2 if abs(order) == 1 else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    if order == "nuc":
        return np.sum(sizes, -1)
    return _largest(sizes, (-1,)) if order > 0 else np.min(sizes, -1)


@implements("numpy.linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = as_inexact(x)
    named = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (int(axis),)
    axes = tuple(one_axis(i, x.ndim) for i in named)
    if axis is None and (ord is None or (x.ndim == 2 and isinstance(ord, str) and ord in ("f", "fro"))):
        result = _euclidean(reshape(x, (x.size,)), (0,))
    elif len(axes) == 1:
        result = vector_norm(x, ord, axes)
    elif len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    elif axes[0] == axes[1]:
        raise ValueError("Duplicate axes given.")
    else:
        result = matrix_norm(move_axis(x, axes, (-2, -1)), ord)
    return reshape(result, reduced_shape(x.shape, axes, bool(keepdims)))


@implements("numpy.linalg.vector_norm")
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = as_inexact(x)
    axes = all_axes(axis, x.ndim)
    return reshape(vector_norm(x, ord, axes), reduced_shape(x.shape, axes, bool(keepdims)))


@implements("numpy.linalg.matrix_norm")
def _matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return _norm(x, ord, (-2, -1), keepdims)
