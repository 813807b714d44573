"""Sums and products of sparse matrices, with each other and with dense arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import Unsupported, implements
from tracer.ops.primitives.casts import asarray, cast, copy_op, operand
from tracer.ops.primitives.indexing import ARRAY, add_at_op, gathered
from tracer.ops.primitives.shapes import filled, reshape
from tracer.ops.primitives.sparse import sparse_product
from tracer.ops.primitives.sparse_factors import sparse_linalg
from tracer.ops.scipy.sparse import AsMatrix, Sparse, Triplets, paired, rearranged, summed
from tracer.spec import Array, is_weak, shape_of, shaped


def is_scalar(x: Any) -> bool:
    return type(x) is not Sparse and not isinstance(x, list | tuple) and not np.shape(x)


def dense(matrix: Sparse, order: Any = None) -> Array:
    entries, rows, columns = matrix.triplets()
    shape = (1, *matrix.shape)[-2:]
    array = reshape(add_at_op(filled(shape, 0, matrix.dtype), entries, rows, columns, index=(ARRAY,) * 2), matrix.shape)
    return copy_op(array, order="F") if (order or ("F" if matrix.format == "csc" else "C")) == "F" else array


def like_dense(matrix: Sparse, values: Array) -> Any:
    return AsMatrix(values) if matrix.is_matrix else values


def transposed(matrix: Sparse) -> Sparse:
    return rearranged(lambda positions: positions.transpose(), matrix)  # type: ignore[no-any-return]


def add(a: Sparse, b: Any, sign: int = 1) -> Any:
    """`a + b`, or with a negative sign `a - b`."""
    if is_scalar(b):
        if b != 0:
            raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
        return a.holding(a.data + cast(asarray(b), a.dtype) * sign)
    if type(b) is not Sparse:
        return like_dense(a, (np.add if sign > 0 else np.subtract)(dense(a), np.broadcast_to(asarray(b), a.shape)))
    # Positions are positive, so none cancel, and SciPy's sum has a place for every entry.
    like = a.positions() + b.positions() if sign > 0 else a.positions() - -b.positions()
    left, right = a.triplets(), b.triplets()
    if sign < 0:
        right = right._replace(entries=-cast(right.entries, np.result_type(a.dtype, b.dtype)))
    return summed(like, left, right)


def _scaled(a: Sparse, scalar: Any, native: Callable[[Any, Any], Any]) -> Sparse:
    """SciPy's dtype differs by format and release, so it is asked."""
    spec = shaped(scalar := operand(scalar))
    one = spec.dtype.type(1)
    dtype = native(a.kind(np.ones((1, 1), a.dtype)), one.item() if is_weak(scalar) else one).dtype
    return a.holding(cast(cast(a.data, dtype) * (scalar if native is operator.mul else 1 / scalar), dtype))


def multiply(a: Sparse, b: Any) -> Any:
    """Element by element."""
    return _scaled(a, b, operator.mul) if is_scalar(b) else paired(lambda x, y: x.multiply(y), a, b)


def divide(a: Sparse, b: Any) -> Any:
    if type(b) is Sparse:
        raise Unsupported(
            "dividing one sparse matrix by another gives a dense one.", "Use `a.multiply(b.power(-1))` for the entries."
        )
    return _scaled(a, b, operator.truediv) if is_scalar(b) else multiply(a, np.divide(1, asarray(b)))


def _of_two_sparse(a: Sparse, b: Sparse) -> Any:
    like = a.positions() @ b.positions()
    if len(a.shape) != 2 or len(b.shape) != 2:
        raise Unsupported("a product of two sparse arrays is traced for matrices only.", "Make the vector dense.")
    left, right = a.distinct().triplets(), b.distinct().triplets()
    by_row, per_row = np.argsort(right.rows, kind="stable"), np.bincount(right.rows, minlength=b.shape[0])
    # Each entry of `a` meets the row of `b` that its column names.
    counts = per_row[left.columns]
    i = np.repeat(np.arange(counts.size), counts)
    j = by_row[np.arange(i.size) + np.repeat(np.cumsum(per_row)[left.columns] - np.cumsum(counts), counts)]
    products = gathered(left.entries, i) * gathered(right.entries, j)
    return summed(like, Triplets(products, left.rows[i], right.columns[j]))


def matmul(a: Any, b: Any) -> Any:
    if is_scalar(a) or is_scalar(b):
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    if type(a) is type(b) is Sparse:
        return _of_two_sparse(a, b)
    is_left = type(a) is Sparse
    matrix, other = (a, b) if is_left else (b, a)
    x = asarray(other) if is_left else np.transpose(asarray(other))
    (entries, *pattern), shape = matrix.triplets(), (1, *matrix.shape)[-2:]
    if not is_left and len(matrix.shape) == 2:
        pattern, shape = pattern[::-1], shape[::-1]
    if x.ndim not in (1, 2) or x.shape[0] != shape[1]:
        raise ValueError(f"matmul: dimension mismatch between shapes {matrix.shape} and {shape_of(asarray(other))}")
    product = sparse_product(entries, pattern[0], pattern[1], x, shape[0])
    product = product if len(matrix.shape) == 2 else product[0]
    return product if is_left else np.transpose(product)


def star(a: Sparse, b: Any, reflected: bool = False) -> Any:
    if not a.is_matrix or is_scalar(b):
        return multiply(a, b)
    return matmul(b, a) if reflected else matmul(a, b)


@implements("scipy.sparse.linalg.matrix_power")
def matrix_power(A: Sparse, power: Any) -> Any:
    if (power := operator.index(power)) < 2:
        return rearranged(lambda positions: positions.copy(), A) if power == 1 else _zeroth_power(A, power)
    half = matrix_power(A, power // 2)
    return matmul(matmul(A, half), half) if power % 2 else matmul(half, half)


def _zeroth_power(a: Sparse, power: int) -> Sparse:
    identity = sparse_linalg.matrix_power(a.real(np.ones(a.data.shape, a.dtype)), power)
    return Sparse.like(identity, lambda structure: structure.data)


def total(a: Sparse, axis: Any = None, dtype: Any = None) -> Any:
    like = a.real(np.ones(a.data.shape, a.dtype)).sum(axis, dtype)
    entries, rows, columns = a.triplets()
    entries = cast(entries, like.dtype)
    if not like.shape:
        return np.sum(entries, dtype=like.dtype)
    kept = rows if np.ravel(axis)[0] % 2 else columns
    sums = reshape(add_at_op(filled((like.size,), 0, like.dtype), entries, kept, index=(ARRAY,)), like.shape)
    return like_dense(a, sums)


def mean(a: Sparse, axis: Any = None, dtype: Any = None) -> Any:
    count = math.prod(a.shape if axis is None else np.take(a.shape, np.ravel(axis)).tolist())
    return total(a.holding(a.data * (1.0 / count)), axis, dtype)
