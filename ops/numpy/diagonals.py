"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracer.handles.plain import adopt
from tracer.interop.overrides import implements, write
from tracer.ops.primitives.casts import asarray, cast, copy_op, operand
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.indexing import ARRAY, getitem_op, iota
from tracer.ops.primitives.shapes import as_shape, filled, move_axis, one_axis
from tracer.ops.tensor.subscripts import set_at
from tracer.ops.tensor.views import ReadOnly, linked
from tracer.spec import Array


def _diagonal_indices(rows: Any, columns: Any, offset: int) -> tuple[Array, Array]:
    top, left = max(-offset, 0), max(offset, 0)
    steps = iota(rows - abs(offset) if rows == columns else min(rows - top, columns - left))
    return steps + top, steps + left


@implements("numpy.diagonal", view=True, reorders=True)
def _diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Array:
    x = asarray(a)
    if x.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    axes = one_axis(axis1, x.ndim), one_axis(axis2, x.ndim)
    if axes[0] == axes[1]:
        raise ValueError("axis1 and axis2 cannot be the same")
    indices = _diagonal_indices(x.shape[axes[0]], x.shape[axes[1]], operator.index(offset))

    def read(base: Array) -> Array:
        return getitem_op(move_axis(base, axes, (-2, -1)), *indices, index=(..., ARRAY, ARRAY))

    return linked(read(x), x, ReadOnly(read))


@implements("numpy.linalg.diagonal", view=True, reorders=True)
def _last_diagonal(x: Any, /, *, offset: Any = 0) -> Array:
    return _diagonal(x, offset, -2, -1)


@implements("numpy.diag", view=True, reorders=True)
def _diag(v: Any, k: Any = 0) -> Array:
    x, k = asarray(v), operator.index(k)
    if x.ndim == 2:
        return _diagonal(x, k)
    if x.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    n = x.size + abs(k)
    return adopt(set_at(filled((n, n), 0, x.dtype), _diagonal_indices(n, n, k), x))


@implements("numpy.diagflat")
def _diagflat(v: Any, k: Any = 0) -> Array:
    return _diag(np.ravel(asarray(v)), k)


@implements("numpy.fill_diagonal")
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    index: tuple[Array, ...]
    if a.ndim > 2:
        index = _diag_indices_from(a)
    elif wrap and a.shape[0] > a.shape[1]:
        index = divmod(np.arange(0, a.size, a.shape[1] + 1), a.shape[1])
    else:
        index = _diagonal_indices(a.shape[0], a.shape[1], 0)
    values = asarray(val)
    if values.size != 0:
        write(a, index, np.resize(values, index[0].shape) if values.ndim else values)


def _offsets(rows: Any, columns: Any) -> Array:
    """Which diagonal each element of a matrix lies on."""
    rows, columns = as_shape([rows, rows if columns is None else columns])
    return iota(columns) - iota(rows)[:, None]


@implements("numpy.eye")
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C", *, like: Any = None) -> Array:
    return copy_op(cast(_offsets(N, M) == operand(k), dtype), order=order)


@implements("numpy.identity")
def _identity(n: Any, dtype: Any = None, *, like: Any = None) -> Array:
    return _eye(n, dtype=dtype)


@implements("numpy.tri")
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, *, like: Any = None) -> Array:
    return cast(_offsets(N, M) <= operand(k), dtype)


def _offsets_in(x: Array) -> Array:
    if not x.ndim:
        raise TypeError("a triangle needs an array of at least one dimension")
    return _offsets(x.shape[-2:][0], x.shape[-1])


@implements("numpy.tril")
def _tril(m: Any, k: Any = 0) -> Array:
    x = asarray(m)
    return select(_offsets_in(x) <= operand(k), x, x.dtype.type(0))


@implements("numpy.triu")
def _triu(m: Any, k: Any = 0) -> Array:
    x = asarray(m)
    return select(_offsets_in(x) >= operand(k), x, x.dtype.type(0))


@implements("numpy.diag_indices_from")
def _diag_indices_from(arr: Any) -> tuple[Array, ...]:
    if arr.ndim < 2:
        raise ValueError("input array must be at least 2-d")
    if any(n != arr.shape[0] for n in arr.shape):
        raise ValueError("All dimensions of input must be of equal length")
    return (iota(arr.shape[0]),) * int(arr.ndim)


def _triangle_indices(indices: Any, arr: Any, k: Any) -> Any:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return indices(*map(operator.index, (arr.shape[0], k, arr.shape[1])))


implements("numpy.tril_indices_from")(lambda arr, k=0: _triangle_indices(np.tril_indices, arr, k))
implements("numpy.triu_indices_from")(lambda arr, k=0: _triangle_indices(np.triu_indices, arr, k))
