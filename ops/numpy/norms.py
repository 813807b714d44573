"""Vector and matrix norms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.primitives.axes import all_axes, one_axis, reduced_shape
from tracer.ops.primitives.casts import as_inexact, cast, operand
from tracer.ops.primitives.norms import euclidean_norm_op, root_op, spelled_norm
from tracer.ops.primitives.shapes import move_axis, reshape
from tracer.spec import Array
from tracer.tensor import is_traced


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
