"""`scipy.linalg`'s linear systems and the factorisations behind them.

The `overwrite_*` arguments permit SciPy to reuse memory. Nothing here takes them up on it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.interop.overrides import Unsupported, implements
from tracer.ops.casts import asarray, cast
from tracer.ops.elementwise import keep_op, select
from tracer.ops.indexing import iota
from tracer.ops.linalg import cholesky_op, det_op, inv_op, solve_for, solve_op
from tracer.ops.matrices import adjoint, as_column, half_triangle, hermitian_from, on_diagonal, triangle
from tracer.ops.scipy_kernels import (
    checked,
    checked_square,
    in_dtype_of,
    lu_factor_op,
    row_order_op,
    solve_banded_op,
    solve_sylvester_op,
    solve_triangular_op,
)
from tracer.ops.shapes import broadcast, swap_last
from tracer.spec import Array, broadcast_shapes

_DEFINITE = ("pos", "positive definite")


def _as_assumed(a: Array, structure: str | None, lower: bool) -> Array:
    """The matrix that SciPy sees when it reads only what this structure needs."""
    match structure:
        case None | "gen" | "general" | "banded":
            return a
        case "diagonal" | "tridiagonal":
            steps = iota(a.shape[-1])
            return keep_op(a, np.abs(as_column(steps) - steps) <= (structure == "tridiagonal"))
        case "lower triangular" | "upper triangular":
            return triangle(a, structure == "lower triangular")
        case "sym" | "symmetric":
            half = half_triangle(a, lower)
            return half + swap_last(half)
        case "her" | "hermitian":
            return hermitian_from(a, lower)
    raise ValueError(f"{structure} is not a recognized matrix structure")


def _factor(a: Array, lower: bool) -> Array:
    return cholesky_op(a) if lower else swap_last(cholesky_op(swap_last(a)))


def _solve_factored(factor: Array, b: Array, *, lower: bool) -> Array:
    first, second = (factor, adjoint(factor)) if lower else (adjoint(factor), factor)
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
        return select(on_diagonal(a.shape[-1]), inv_op(_as_assumed(a, assume_a, lower)), a)
    if assume_a not in _DEFINITE:
        return inv_op(_as_assumed(a, assume_a, lower))
    inverse = inv_op(_factor(a, lower))
    return adjoint(inverse) @ inverse if lower else inverse @ adjoint(inverse)


@implements("scipy.linalg.det")
def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return det_op(*in_dtype_of("det", checked_square(a, check_finite)))


def _transposed_by(trans: Any, a: Array) -> tuple[Array, bool]:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return (a, False) if trans in (0, "N") else (swap_last(a) if trans in (1, "T") else adjoint(a), True)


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
    untouched = triangle(cast(np.atleast_2d(asarray(a)), factor.dtype), not lower, strict=True)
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


def rows_in_order(x: Array, order: Array) -> Array:
    stack = broadcast_shapes(x.shape[:-2], order.shape[:-1])
    order = broadcast(order, (*stack, order.shape[-1]))
    return np.take_along_axis(broadcast(x, (*stack, *x.shape[-2:])), as_column(order), -2)


def _solve_by_lu(lu: Array, b: Array, *, order: Array, flipped: bool) -> Array:
    b = solve_triangular_op(lu, b if flipped else rows_in_order(b, order), lower=True, unit=not flipped)
    b = solve_triangular_op(lu, b, lower=False, unit=flipped)
    return rows_in_order(b, np.argsort(order)) if flipped else b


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
    return _solve_sylvester(a, adjoint(a), checked(q, True))
