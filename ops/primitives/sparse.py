"""Products and direct solves with a sparse matrix, given as its entries and the row and the column of each.

The entries may come in any order, and those in one place add up.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.casts import cast, promoted
from tracer.ops.primitives.families import batch_by_loop
from tracer.ops.primitives.indexing import ARRAY, add_at_op, gathered
from tracer.ops.primitives.shapes import Batched, filled, move_axis, reshape, with_trailing_axes
from tracer.ops.primitives.sparse_factors import Settings, factors_of, scipy_sparse, sparse_linalg
from tracer.spec import Array, Shaped, Spec

_AT_ONCE = 1 << 16  # elements


def sparse_product(entries: Array, rows: Array, columns: Array, x: Array, length: int) -> Array:
    """The matrix, which has `length` rows, times `x`. As a gather and a scatter, it compiles on every engine."""
    if _is_wide(rows, x):
        entries, x = promoted([entries, x])
        return sparse_matmul_op(entries, x, rows, columns, length=length)
    terms = with_trailing_axes(entries, x.ndim - 1) * gathered(x, columns)
    return add_at_op(filled((length, *x.shape[1:]), 0, terms.dtype), terms, rows, index=(ARRAY,))


def sampled_product(a: Array, b: Array, rows: Array, columns: Array) -> Array:
    """The elements of `a @ b.T` at these places. Two vectors count as columns."""
    if _is_wide(rows, a):
        return sampled_matmul_op(*promoted([a, b]), rows, columns)
    products = gathered(a, rows) * gathered(b, columns)
    return products if products.ndim == 1 else np.sum(products, 1)


def _is_wide(rows: Array, x: Array) -> bool:
    """Whether a row of `x` for each entry would take far more memory than the operands do."""
    is_static = x.ndim == 2 and type(x.shape[1]) is int and x.dtype.char in "fdFD"
    return is_static and x.shape[1] > 2 and rows.size * x.shape[1] > _AT_ONCE


def _matmul(entries: Array, x: Array, rows: Array, columns: Array, *, length: int) -> Array:
    return scipy_sparse.coo_array((entries, (rows, columns)), shape=(length, len(x))) @ x


def _infer_matmul(entries: Shaped, x: Shaped, rows: Shaped, columns: Shaped, *, length: int) -> Spec:
    check_matrix(entries, rows, columns)
    if x.ndim != 2 or x.dtype != entries.dtype:
        raise ValueError(f"a sparse matrix of {entries.dtype} cannot multiply {x}")
    return Spec((length, x.shape[1]), x.dtype)


def _sampled(a: Array, b: Array, rows: Array, columns: Array) -> Array:
    result, step = np.empty(len(rows), a.dtype), _AT_ONCE // max(a.shape[1], 1) + 1
    for part in (slice(start, start + step) for start in range(0, len(rows), step)):
        np.einsum("ij,ij->i", a.take(rows[part], 0), b.take(columns[part], 0), out=result[part])
    return result


def _infer_sampled(a: Shaped, b: Shaped, rows: Shaped, columns: Shaped) -> Spec:
    check_matrix(result := Spec(rows.shape, a.dtype), rows, columns)
    if a.ndim != 2 or (a.shape[1:], a.dtype) != (b.shape[1:], b.dtype):
        raise ValueError(f"the rows of {a} and {b} have no products")
    return result


sparse_matmul_op = primitive("sparse_matmul", _matmul, infer=_infer_matmul, fresh=True)
sampled_matmul_op = primitive("sampled_matmul", _sampled, infer=_infer_sampled, fresh=True)


def check_matrix(entries: Shaped, rows: Shaped, columns: Shaped) -> None:
    if entries.ndim != 1 or any(x.shape != entries.shape or x.dtype.kind != "i" for x in (rows, columns)):
        raise ValueError("a sparse matrix needs a row and a column for each of its entries")
    if entries.dtype.char not in "fdFD":
        raise TypeError(f"a sparse product or solve needs single or double precision, not {entries.dtype}")


def _solve(
    entries: Array, b: Array, rows: Array, columns: Array, *, transposed: bool, settings: Settings, warns: bool
) -> Array:
    if (factors := factors_of(entries, rows, columns, len(b), settings)) is not None:
        return factors.solve(b, "T" if transposed else "N")
    if warns:
        warnings.warn("Matrix is exactly singular", sparse_linalg.MatrixRankWarning, stacklevel=2)
    return np.full(b.shape, np.nan, b.dtype)


def _infer_solve(entries: Shaped, b: Shaped, rows: Shaped, columns: Shaped, **_: Any) -> Spec:
    check_matrix(entries, rows, columns)
    if b.ndim not in (1, 2) or b.dtype != entries.dtype:
        raise ValueError(f"a right-hand side must be a vector or a matrix of {entries.dtype}, not {b}")
    return Spec(b.shape, b.dtype)


def _batch_solve(op: Op, batched: Batched, entries: Array, b: Array, *pattern: Array, **attrs: Any) -> Array:
    if batched[0] or any(batched[2:]) or not b.size:
        return batch_by_loop(op, batched, entries, b, *pattern, **attrs)
    b = move_axis(b, 0, -1)
    return move_axis(reshape(op(entries, reshape(b, (len(b), b.size // len(b))), *pattern, **attrs), b.shape), -1, 0)


sparse_solve_op = primitive("sparse_solve", _solve, infer=_infer_solve, batch=_batch_solve, fresh=True)


def sparse_solve(
    entries: Array,
    rows: Array,
    columns: Array,
    b: Array,
    transposed: bool = False,
    settings: Settings = (),
    warns: bool = False,
) -> Array:
    """The solution of `A @ x = b`, or of `A.T @ x = b`, for a vector or a matrix `b`. It has every derivative.

    All solves with one matrix share its factors. If that is exactly singular the result is NaN, and with `warns`
    there is SciPy's warning too.
    """
    dtype = np.result_type(entries.dtype, b.dtype, np.float32)
    return sparse_solve_op(
        cast(entries, dtype), cast(b, dtype), rows, columns, transposed=transposed, settings=settings, warns=warns
    )


def _factorise(entries: Array, rows: Array, columns: Array, *, size: int, settings: Settings) -> tuple[()]:
    if factors_of(entries, rows, columns, size, settings) is None:
        raise RuntimeError("Factor is exactly singular")
    return ()


def _infer_factorise(entries: Shaped, rows: Shaped, columns: Shaped, **_: Any) -> tuple[()]:
    check_matrix(entries, rows, columns)
    return ()


sparse_factorise_op = primitive("sparse_factorise", _factorise, infer=_infer_factorise, multiple=True, raises=True)
"""Factorises a matrix ahead of its solves, only to raise where `splu` does."""
