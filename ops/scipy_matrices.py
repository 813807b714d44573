"""`scipy.linalg`'s spectra, matrix functions and special matrices."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tracer.interop.overrides import Unsupported, implements
from tracer.ops.casts import asarray, item_op, promoted, real_op, stop_gradient_op
from tracer.ops.decompositions import eigh_op, eigvals_op, eigvalsh_op, qr_op, svd_op, svdvals_op
from tracer.ops.elementwise import select
from tracer.ops.least_squares import pseudo_inverse, rounding_level
from tracer.ops.linalg import cholesky_op
from tracer.ops.matrices import adjoint, as_column, conjugate, hermitian_from
from tracer.ops.scipy_kernels import (
    checked,
    checked_square,
    driven_eigh_op,
    expm_op,
    in_dtype_of,
    solve_triangular_op,
    sqrtm_op,
)
from tracer.ops.shapes import broadcast, filled
from tracer.ops.subscripting import getitem, set_at
from tracer.ops.validity import insist
from tracer.spec import Array, broadcast_shapes


def _rectangular(a: Any, check_finite: bool) -> Array:
    x = checked(a, check_finite)
    if x.ndim < 2:
        raise ValueError(f"expected a matrix, not an array of shape {x.shape}")
    return in_dtype_of("svd", x)[0]


@implements("scipy.linalg.eigh")
def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: str | None = None,
) -> Any:
    if (subset_by_index is not None and not eigvals_only) or (b is not None and driver not in (None, "gvd")):
        raise Unsupported(
            "`scipy.linalg.eigh` is not traced for a subset of eigenvectors, or with another driver for `b`.",
            "Leave the argument out, and slice the results.",
        )
    uplo = "L" if lower else "U"
    a, *metric = promoted([_rectangular(checked_square(x, False), check_finite) for x in (a, b) if x is not None])
    if metric:  # reduce to a standard problem, as LAPACK does
        factor = cholesky_op(hermitian_from(metric[0], lower))
        half = solve_triangular_op(factor, hermitian_from(a, lower), lower=True, unit=False)
        a = solve_triangular_op(factor, adjoint(half), lower=True, unit=False)
    if eigvals_only:
        values = eigvalsh_op(a, uplo=uplo)
        if subset_by_index is None:
            return values
        first, last = map(int, subset_by_index)
        if not 0 <= first <= last < a.shape[-1]:
            raise ValueError(f"the eigenvalue indices {first} to {last} are not valid for a matrix of shape {a.shape}")
        return values[..., first : last + 1]
    if not metric:
        return driven_eigh_op(a, uplo=uplo, driver=driver)
    values, vectors = eigh_op(a, uplo=uplo)
    return values, solve_triangular_op(adjoint(factor), vectors, lower=False, unit=False)


@implements("scipy.linalg.eigvalsh")
def _eigvalsh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    subset_by_index: Any = None,
) -> Array:
    return _eigh(a, b, lower=lower, eigvals_only=True, check_finite=check_finite, subset_by_index=subset_by_index)


@implements("scipy.linalg.eigvals")
def _eigvals(a: Any, *, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return eigvals_op(*in_dtype_of("svd", checked_square(a, check_finite)))


@implements("scipy.linalg.svd")
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    x = _rectangular(a, check_finite)
    return svd_op(x, full=bool(full_matrices)) if compute_uv else svdvals_op(x)


@implements("scipy.linalg.svdvals")
def _svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return svdvals_op(_rectangular(a, check_finite))


@implements("scipy.linalg.qr")
def _qr(a: Any, overwrite_a: bool = False, *, mode: str = "full", check_finite: bool = True) -> Any:
    if mode not in ("full", "economic", "r"):
        raise Unsupported(f"`scipy.linalg.qr` is not traced in mode {mode!r}.", "Use 'full', 'economic' or 'r'.")
    q, r = qr_op(_rectangular(a, check_finite), mode="reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@implements("scipy.linalg.pinv")
def _pinv(a: Any, *, atol: Any = None, rtol: Any = None, return_rank: bool = False, check_finite: bool = True) -> Any:
    x = _rectangular(a, check_finite)
    for tolerance in (atol, rtol):
        if tolerance is not None:
            insist(np.logical_not(tolerance < 0), "atol and rtol values must be positive.")
    cutoff = rounding_level(x) if rtol is None else rtol
    if atol is None and not return_rank:
        return pseudo_inverse(x, cutoff)
    s = svdvals_op(stop_gradient_op(x))
    largest = np.max(s, -1, initial=0)
    if atol is not None:
        cutoff = cutoff + atol / select(largest == 0, 1, largest)
    inverse = pseudo_inverse(x, cutoff)
    return (inverse, np.sum(s > as_column(cutoff * largest), -1)) if return_rank else inverse


@implements("scipy.linalg.norm")
def _norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Array:
    x = checked(a, check_finite)
    if x.size != 0 and x.dtype.char in "fdFD" and axis is None and not keepdims:  # BLAS answers, with a Python float
        if x.ndim == 1 and ord in (None, 2):
            scale = safe_scale(x, (0,))
            return item_op(np.linalg.norm(x / scale) * scale[0])
        if x.ndim == 2 and ord in (1, np.inf):
            return item_op(np.linalg.norm(x, ord))
    return np.linalg.norm(x, ord, axis, keepdims)


def safe_scale(x: Array, axes: tuple[int, ...]) -> Array:
    """A constant to divide by that brings the largest element to 1."""
    largest = np.max(np.abs(stop_gradient_op(x)), axes, keepdims=True, initial=0)
    return select((largest > 0) & np.isfinite(largest), largest, 1)


@implements("scipy.linalg.expm")
def _expm(A: Any) -> Array:
    x = np.atleast_2d(asarray(A))
    return expm_op(*in_dtype_of("expm", checked_square(x, False, np.linalg.LinAlgError)))


@implements("scipy.linalg.sqrtm")
def _sqrtm(A: Any) -> Array:
    (x,) = in_dtype_of("sqrtm", checked_square(np.atleast_2d(asarray(A)), False, np.linalg.LinAlgError))
    root = sqrtm_op(x)
    return real_op(root) if x.dtype.kind == "f" and np.all(np.imag(root) == 0) else root


@implements("scipy.linalg.block_diag")
def _block_diag(*arrs: Any) -> Array:
    blocks = promoted([np.atleast_2d(asarray(x)) for x in arrs])
    tops, lefts = (list(itertools.accumulate((x.shape[axis] for x in blocks), initial=0)) for axis in (-2, -1))
    result = filled((*broadcast_shapes(*(x.shape[:-2] for x in blocks)), tops[-1], lefts[-1]), 0, blocks[0].dtype)
    for i, block in enumerate(blocks):
        result = set_at(result, (..., slice(*tops[i : i + 2]), slice(*lefts[i : i + 2])), block)
    return result


def _joined(first: Array, second: Array) -> Array:
    stack = broadcast_shapes(first.shape[:-1], second.shape[:-1])
    return np.concatenate([broadcast(x, (*stack, x.shape[-1])) for x in (first, second)], -1)


@implements("scipy.linalg.toeplitz")
def _toeplitz(c: Any, r: Any = None) -> Array:
    column = np.atleast_1d(asarray(c))
    row = conjugate(column) if r is None else np.atleast_1d(asarray(r))
    # Negative offsets wrap round to the row, which is stored backwards.
    offsets = np.subtract.outer(np.arange(column.shape[-1]), np.arange(row.shape[-1]))
    return getitem(_joined(column, row[..., :0:-1]), (..., offsets))


@implements("scipy.linalg.circulant")
def _circulant(c: Any) -> Array:
    column = np.atleast_1d(asarray(c))
    steps = np.arange(column.shape[-1])
    return getitem(column, (..., np.subtract.outer(steps, steps)))


@implements("scipy.linalg.hankel")
def _hankel(c: Any, r: Any = None) -> Array:
    column = np.ravel(asarray(c))
    row = filled(column.shape, 0, column.dtype) if r is None else np.ravel(asarray(r))
    return getitem(_joined(column, row[1:]), np.add.outer(np.arange(column.size), np.arange(row.size)))
