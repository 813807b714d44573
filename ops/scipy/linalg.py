"""`scipy.linalg`: linear systems, factorisations, spectra, matrix functions and special matrices."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from tracer.interop.lazy import scipy_is_before
from tracer.interop.overrides import Unsupported, implements
from tracer.ops.numpy.linalg import pseudo_inverse, rounding_level, solve_for
from tracer.ops.primitives import decompositions, matrices
from tracer.ops.primitives.casts import asarray, cast, item_op, promoted, real_op, stop_gradient_op
from tracer.ops.primitives.elementwise import keep_op, select
from tracer.ops.primitives.indexing import iota
from tracer.ops.primitives.linalg import cholesky_op, det_op, inv_op, solve_op
from tracer.ops.primitives.scipy_linalg import (
    expm_op,
    lu_factor_op,
    row_order_op,
    scipy_linalg,
    solve_banded_op,
    solve_sylvester_op,
    solve_triangular_op,
    sqrtm_op,
)
from tracer.ops.primitives.shapes import broadcast, filled, swap_last
from tracer.ops.primitives.validity import insist
from tracer.ops.tensor.subscripts import getitem, set_at
from tracer.spec import Array, broadcast_shapes
from tracer.values.sizes import unify


def checked(a: Any, check_finite: bool) -> Array:
    x = asarray(a)
    if check_finite and x.dtype.kind in "fc":
        insist(np.all(np.isfinite(x)), "array must not contain infs or NaNs")
    return x


def checked_square(a: Any, check_finite: bool, error: type[Exception] = ValueError) -> Array:
    x = checked(a, check_finite)
    if x.ndim < 2 or not unify(*x.shape[-2:]):
        raise error(f"expected a square matrix, not an array of shape {x.shape}")
    return x


@functools.cache
def _answer_dtype(name: str, *dtypes: np.dtype[Any]) -> np.dtype[Any]:
    answer = getattr(scipy_linalg, name)(*(np.eye(2, dtype=dtype) for dtype in dtypes))
    return np.result_type(answer[0] if isinstance(answer, tuple) else answer)


def in_dtype_of(name: str, *arrays: Array) -> list[Array]:
    """The arrays in the dtype that this SciPy function answers in. Each has its own way with integers."""
    dtype = _answer_dtype(name, *(x.dtype for x in arrays))
    return [cast(x, dtype) for x in arrays]


_DEFINITE = ("pos", "positive definite")


def _as_assumed(a: Array, structure: str | None, lower: bool) -> Array:
    """The matrix that SciPy sees when it reads only what this structure needs."""
    match structure:
        case None | "gen" | "general" | "banded":
            return a
        case "diagonal" | "tridiagonal":
            steps = iota(a.shape[-1])
            return keep_op(a, np.abs(matrices.as_column(steps) - steps) <= (structure == "tridiagonal"))
        case "lower triangular" | "upper triangular":
            return matrices.triangle(a, structure == "lower triangular")
        case "sym" | "symmetric":
            half = matrices.half_triangle(a, lower)
            return half + swap_last(half)
        case "her" | "hermitian":
            return matrices.hermitian_from(a, lower)
    raise ValueError(f"{structure} is not a recognized matrix structure")


def _factor(a: Array, lower: bool) -> Array:
    return cholesky_op(a) if lower else swap_last(cholesky_op(swap_last(a)))


def _solve_factored(factor: Array, b: Array, *, lower: bool) -> Array:
    first, second = (factor, matrices.adjoint(factor)) if lower else (matrices.adjoint(factor), factor)
    return solve_triangular_op(second, solve_triangular_op(first, b, lower=True, unit=False), lower=False, unit=False)


@implements("scipy.linalg.solve")
def _solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a, b = checked_square(np.atleast_2d(asarray(a)), check_finite), checked(np.atleast_1d(asarray(b)), check_finite)
    a, b = in_dtype_of("solve", a, b)
    if transposed and a.dtype.kind == "c":
        raise NotImplementedError("scipy.linalg.solve cannot solve a transposed system of complex numbers.")
    if a.shape == (1, 1) and b.ndim == 1:  # SciPy divides, whatever the length
        return solve_op(a, b[None])[0]
    if assume_a in _DEFINITE:
        return solve_for(_solve_factored, _factor(a, lower), b, lower=bool(lower))
    a = _as_assumed(a, assume_a, lower)
    return solve_for(solve_op, swap_last(a) if transposed else a, b)


@implements("scipy.linalg.inv")
def _inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: str | None = None, lower: bool = False
) -> Array:
    (a,) = in_dtype_of("inv", checked_square(a, check_finite))
    if assume_a == "diagonal":  # SciPy leaves the other elements as they were
        return select(matrices.on_diagonal(a.shape[-1]), inv_op(_as_assumed(a, assume_a, lower)), a)
    if assume_a not in _DEFINITE:
        return inv_op(_as_assumed(a, assume_a, lower))
    inverse = inv_op(_factor(a, lower))
    return matrices.adjoint(inverse) @ inverse if lower else inverse @ matrices.adjoint(inverse)


@implements("scipy.linalg.det")
def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return det_op(*in_dtype_of("det", checked_square(a, check_finite)))


def _transposed_by(trans: Any, a: Array) -> tuple[Array, bool]:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return (a, False) if trans in (0, "N") else (swap_last(a) if trans in (1, "T") else matrices.adjoint(a), True)


@implements("scipy.linalg.solve_triangular")
def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    a, b = in_dtype_of("solve_triangular", checked_square(a, check_finite), checked(b, check_finite))
    a, flipped = _transposed_by(trans, a)
    return solve_for(solve_triangular_op, a, b, lower=bool(lower) != flipped, unit=bool(unit_diagonal))


@implements("scipy.linalg.cholesky")
def _cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    (x,) = in_dtype_of("cholesky", checked_square(np.atleast_2d(asarray(a)), check_finite))
    return _factor(x, lower)


@implements("scipy.linalg.cho_factor")
def _cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Any]:
    factor = _cholesky(a, lower, overwrite_a, check_finite)
    untouched = matrices.triangle(cast(np.atleast_2d(asarray(a)), factor.dtype), not lower, strict=True)
    return factor + untouched, np.full(factor.shape[:-2], lower) if factor.ndim > 2 else lower


@implements("scipy.linalg.cho_solve")
def _cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Array:
    factor, lower = c_and_lower
    if np.any(lower) != np.all(lower):
        raise Unsupported("`scipy.linalg.cho_solve` is traced only where all factors use the same triangle.")
    factor, b = in_dtype_of("solve_triangular", checked_square(factor, check_finite), checked(b, check_finite))
    return solve_for(_solve_factored, factor, b, lower=bool(np.all(lower)))


@implements("scipy.linalg.lu_factor")
def _lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    x = checked(a, check_finite)
    if x.ndim > 1 and x.shape[-2] != x.shape[-1]:
        raise Unsupported("`scipy.linalg.lu_factor` is traced only for square matrices.")
    return lu_factor_op(*in_dtype_of("lu_factor", x))


def _solve_by_lu(lu: Array, b: Array, *, order: Array, flipped: bool) -> Array:
    b = solve_triangular_op(lu, b if flipped else matrices.rows_in_order(b, order), lower=True, unit=not flipped)
    b = solve_triangular_op(lu, b, lower=False, unit=flipped)
    return matrices.rows_in_order(b, np.argsort(order)) if flipped else b


@implements("scipy.linalg.lu_solve")
def _lu_solve(lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True) -> Array:
    lu, pivots = map(asarray, lu_and_piv)
    lu, b = in_dtype_of("solve_triangular", lu, checked(b, check_finite))
    if lu.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"Shapes of lu {lu.shape} and b {b.shape} are incompatible")
    lu, flipped = _transposed_by(trans, lu)
    return solve_for(_solve_by_lu, lu, b, order=row_order_op(pivots), flipped=flipped)


@implements("scipy.linalg.solve_banded")
def _solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    below, above = map(int, l_and_u)
    bands, b = in_dtype_of("solve_triangular", checked(ab, check_finite), checked(b, check_finite))
    if bands.ndim < 2 or bands.shape[-2] != below + above + 1:
        raise ValueError(f"l + u + 1 is {below + above + 1}, which is not the number of rows of ab {bands.shape}")
    return solve_for(solve_banded_op, bands, b, below=below)


@implements("scipy.linalg.solve_sylvester")
def _solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    return solve_sylvester_op(
        *in_dtype_of("solve_sylvester", checked_square(a, True), checked_square(b, True), asarray(q))
    )


@implements("scipy.linalg.solve_continuous_lyapunov")
def _solve_continuous_lyapunov(a: Any, q: Any) -> Array:
    a = checked_square(a, True)
    return _solve_sylvester(a, matrices.adjoint(a), checked(q, True))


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
        factor = cholesky_op(matrices.hermitian_from(metric[0], lower))
        half = solve_triangular_op(factor, matrices.hermitian_from(a, lower), lower=True, unit=False)
        a = solve_triangular_op(factor, matrices.adjoint(half), lower=True, unit=False)
    if eigvals_only:
        values = decompositions.eigvalsh_op(a, uplo=uplo)
        if subset_by_index is None:
            return values
        first, last = map(int, subset_by_index)
        if not 0 <= first <= last < a.shape[-1]:
            raise ValueError(f"the eigenvalue indices {first} to {last} are not valid for a matrix of shape {a.shape}")
        return values[..., first : last + 1]
    if not metric:
        return decompositions.driven_eigh_op(a, uplo=uplo, driver=driver)
    values, vectors = decompositions.eigh_op(a, uplo=uplo)
    return values, solve_triangular_op(matrices.adjoint(factor), vectors, lower=False, unit=False)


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
    return decompositions.eigvals_op(*in_dtype_of("svd", checked_square(a, check_finite)))


@implements("scipy.linalg.svd")
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    x = _rectangular(a, check_finite)
    return decompositions.svd_op(x, full=bool(full_matrices)) if compute_uv else decompositions.svdvals_op(x)


@implements("scipy.linalg.svdvals")
def _svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return decompositions.svdvals_op(_rectangular(a, check_finite))


@implements("scipy.linalg.qr")
def _qr(a: Any, overwrite_a: bool = False, *, mode: str = "full", check_finite: bool = True) -> Any:
    if mode not in ("full", "economic", "r"):
        raise Unsupported(f"`scipy.linalg.qr` is not traced in mode {mode!r}.", "Use 'full', 'economic' or 'r'.")
    q, r = decompositions.qr_op(_rectangular(a, check_finite), mode="reduced" if mode == "economic" else "complete")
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
    s = decompositions.svdvals_op(stop_gradient_op(x))
    largest = np.max(s, -1, initial=0)
    if atol is not None:
        cutoff = cutoff + atol / select(largest == 0, 1, largest)
    inverse = pseudo_inverse(x, cutoff)
    return (inverse, np.sum(s > matrices.as_column(cutoff * largest), -1)) if return_rank else inverse


@implements("scipy.linalg.lstsq")
def _lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Array, Array, Any, Array | None]:
    a, b = checked(a, check_finite), checked(b, check_finite)
    if a.ndim != 2 or b.ndim not in (1, 2) or 0 in a.shape:
        raise Unsupported("`scipy.linalg.lstsq` is traced only for one matrix that is not empty.")
    if not unify(a.shape[0], b.shape[0]):
        raise ValueError(f"a and b should have the same number of rows, not {a.shape[0]} and {b.shape[0]}")
    if lapack_driver not in (None, "gelsd", "gelss", "gelsy"):
        raise ValueError(f"LAPACK has no driver {lapack_driver!r}")
    a, b = in_dtype_of("lstsq", a, b)
    x, residuals, rank, s = np.linalg.lstsq(a, b, np.finfo(a.dtype).eps if cond is None else cond)
    rank = item_op(cast(rank, np.dtype(int)))
    if not scipy_is_before("1.18.0") and a.shape[0] > a.shape[1]:
        residuals = cast(residuals, x.dtype) if residuals.size else np.full(b.shape[1:] or 1, np.nan, x.dtype)
    if lapack_driver == "gelsy" or not residuals.size:
        return x, np.zeros(0, x.dtype), rank, None if lapack_driver == "gelsy" else s
    return x, residuals[0] if b.ndim == 1 else residuals, rank, s


@implements("scipy.linalg.norm")
def _norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Array:
    x = checked(a, check_finite)
    if x.size != 0 and x.dtype.char in "fdFD" and axis is None and not keepdims:  # BLAS answers, with a Python float
        if x.ndim == 1 and ord in (None, 2):
            scale = matrices.safe_scale(x, (0,))
            return item_op(np.linalg.norm(x / scale) * scale[0])
        if x.ndim == 2 and ord in (1, np.inf):
            return item_op(np.linalg.norm(x, ord))
    return np.linalg.norm(x, ord, axis, keepdims)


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
    vectors: Any = np.ravel if scipy_is_before("1.17.0") else np.atleast_1d  # batches came with that release
    column = vectors(asarray(c))
    row = matrices.conjugate(column) if r is None else vectors(asarray(r))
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
