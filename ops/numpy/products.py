"""The products of vectors and tensors, each a matrix product or an elementwise one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.interop.overrides import implements, store
from tracer.ops.numpy.ufuncs import implements_ufunc
from tracer.ops.primitives.casts import asarray, cast, promoted, strong
from tracer.ops.primitives.indexing import getitem_op
from tracer.ops.primitives.matmul import matmul_op
from tracer.ops.primitives.matrices import as_column, as_row, conjugate
from tracer.ops.primitives.shapes import (
    all_axes,
    flattened,
    move_axis,
    reshape,
    swap_last,
    transpose,
    with_trailing_axes,
)
from tracer.spec import Array
from tracer.values.sizes import unify


def _contract(x: Array, y: Array, x_axes: Sequence[int], y_axes: Sequence[int]) -> Array:
    """Sum the products over paired axes. The other axes of `x` come first, then those of `y`."""
    if len(x_axes) != len(y_axes) or not all(
        unify(x.shape[i], y.shape[j]) for i, j in zip(x_axes, y_axes, strict=True)
    ):
        raise ValueError(f"shapes {x.shape} and {y.shape} not aligned on axes {tuple(x_axes)} and {tuple(y_axes)}")
    x = transpose(x, [*(i for i in range(x.ndim) if i not in x_axes), *x_axes])
    y = transpose(y, [*y_axes, *(j for j in range(y.ndim) if j not in y_axes)])
    rows, columns = x.shape[: x.ndim - len(x_axes)], y.shape[len(y_axes) :]
    if not x_axes:
        return with_trailing_axes(x, len(columns)) * y
    inner = math.prod(y.shape[: len(y_axes)])
    x = reshape(x, (math.prod(rows), inner) if rows else (inner,))
    y = reshape(y, (inner, math.prod(columns)) if columns else (inner,))
    return reshape(matmul_op(x, y), (*rows, *columns))


@implements("numpy.dot")
def _dot(a: Any, b: Any) -> Array:
    x, y = asarray(a), asarray(b)
    if not x.ndim or not y.ndim:
        return x * y
    return matmul_op(x, y) if y.ndim <= 2 else _contract(x, y, [x.ndim - 1], [y.ndim - 2])


@implements("numpy.vdot")
def _vdot(a: Any, b: Any, /) -> Array:
    return matmul_op(conjugate(flattened(asarray(a))), flattened(asarray(b)))


@implements("numpy.inner")
def _inner(a: Any, b: Any, /) -> Array:
    x, y = asarray(a), asarray(b)
    return _contract(x, y, [x.ndim - 1], [y.ndim - 1]) if x.ndim and y.ndim else x * y


@implements("numpy.outer")
def _outer(a: Any, b: Any) -> Array:
    return as_column(flattened(asarray(a))) * flattened(asarray(b))


@implements("numpy.linalg.outer")
def _vector_outer(x1: Any, x2: Any, /) -> Array:
    x, y = asarray(x1), asarray(x2)
    if x.ndim != 1 or y.ndim != 1:
        raise ValueError(f"Input arrays must be one-dimensional, but they are x1.ndim={x.ndim} and x2.ndim={y.ndim}.")
    return _outer(x, y)


@implements("numpy.tensordot", "numpy.linalg.tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = asarray(a), asarray(b)
    x_axes, y_axes = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    return _contract(x, y, all_axes(x_axes, x.ndim), all_axes(y_axes, y.ndim))


@implements("numpy.linalg.matmul")
def _matmul(x1: Any, x2: Any, /) -> Array:
    return matmul_op(asarray(x1), asarray(x2))


@implements("numpy.kron")
def _kron(a: Any, b: Any) -> Array:
    x, y = asarray(a), asarray(b)
    ndim = max(x.ndim, y.ndim)
    outer, inner = ((*(1,) * (ndim - z.ndim), *z.shape) for z in (x, y))
    blocks = reshape(x, tuple(k for n in outer for k in (n, 1))) * reshape(y, tuple(k for n in inner for k in (1, n)))
    return reshape(blocks, tuple(m * n for m, n in zip(outer, inner, strict=True)))


@implements("numpy.cross", reorders=True)
def _cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = promoted([asarray(a), asarray(b)])
    if not x.ndim or not y.ndim:
        raise ValueError("At least one array has zero dimension")
    x, y = move_axis(x, axisa, -1), move_axis(y, axisb, -1)
    if x.shape[-1] != 3 or y.shape[-1] != 3:
        # NumPy's own error. Older releases only warn of plane vectors.
        np.cross(np.ones(int(x.shape[-1])), np.ones(int(y.shape[-1])))
    u, v = ([getitem_op(z, index=(..., i)) for i in range(z.shape[-1])] for z in (x, y))

    def component(i: int, j: int) -> Array:
        if max(i, j) >= len(u):
            return u[i] * v[j] if i < j else -u[j] * v[i]
        if max(i, j) >= len(v):
            return -u[j] * v[i] if i < j else u[i] * v[j]
        return u[i] * v[j] - u[j] * v[i]

    if len(u) == len(v) == 2:
        return component(0, 1)
    return np.stack([component(1, 2), component(2, 0), component(0, 1)], axisc)


@implements("numpy.linalg.cross")
def _cross_in_space(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    x, y = asarray(x1), asarray(x2)
    if x.shape[axis] != 3 or y.shape[axis] != 3:
        raise ValueError(
            "Both input arrays must be (arrays of) 3-dimensional vectors, "
            f"but they are {x.shape[axis]} and {y.shape[axis]} dimensional instead."
        )
    return _cross(x, y, axis=axis)


@implements("numpy.trace")
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return np.sum(np.diagonal(asarray(a), offset, axis1, axis2), -1, dtype)


@implements("numpy.linalg.trace")
def _stacked_trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return _trace(x, offset, -2, -1, dtype)


def _require_rank(name: str, *operands: tuple[Array, int]) -> None:
    for i, (x, rank) in enumerate(operands):
        if x.ndim < rank:
            raise ValueError(f"{name}: Input operand {i} does not have enough dimensions")


@implements("numpy.linalg.vecdot")
def _vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    x, y = asarray(x1), asarray(x2)
    _require_rank("vecdot", (x, 1), (y, 1))
    x, y = conjugate(move_axis(x, axis, -1)), move_axis(y, axis, -1)
    if y.ndim == 1:
        return matmul_op(x, y)
    product = matmul_op(as_row(x), as_column(y))
    return reshape(product, product.shape[:-2])


@implements("numpy.vecdot", view=True)
def _vecdot_ufunc(
    x1: Any, x2: Any, /, out: Any = None, *, axis: int = -1, keepdims: bool = False, dtype: Any = None
) -> Array:
    x, y = asarray(x1), asarray(x2)
    result = _vecdot(x, y, axis=axis) if dtype is None else _vecdot(cast(x, dtype), cast(y, dtype), axis=axis)
    result = np.expand_dims(result, axis) if keepdims else result
    return result if out is None else store(result, out[0] if isinstance(out, tuple) else out)


@implements_ufunc("numpy.matvec")
def _matvec(a: Any, b: Any) -> Array:
    x, y = asarray(a), asarray(b)
    _require_rank("matvec", (x, 2), (y, 1))
    if y.ndim == 1:
        return matmul_op(x, y)
    if x.ndim == 2:
        return matmul_op(y, swap_last(x))
    product = matmul_op(x, as_column(y))
    return reshape(product, product.shape[:-1])


@implements_ufunc("numpy.vecmat")
def _vecmat(a: Any, b: Any) -> Array:
    x, y = asarray(a), asarray(b)
    _require_rank("vecmat", (x, 1), (y, 2))
    return _matvec(swap_last(y), conjugate(x))


@implements_ufunc("numpy.matmul")
def _matmul_ufunc(x: Any, y: Any) -> Array:
    return matmul_op(strong(x), strong(y))
