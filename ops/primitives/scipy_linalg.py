"""The ops whose kernels are SciPy's, and the argument handling that its `linalg` calls share."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule, jnp, lax
from tracer.ops.casts import asarray, cast
from tracer.ops.families import stacked
from tracer.ops.matrices import lapack_lowering
from tracer.ops.validity import insist
from tracer.spec import Array
from tracer.values.sizes import unify

scipy_linalg = LazyModule("scipy.linalg")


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


def _lower_triangular(a: Array, b: Array, *, lower: bool, unit: bool) -> Array:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (jnp.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b))
    return lax.linalg.triangular_solve(a, b, left_side=True, lower=lower, unit_diagonal=unit)


solve_triangular_op = stacked(
    "solve_triangular",
    lambda a, b, *, lower, unit: scipy_linalg.solve_triangular(a, b, 0, lower, unit, check_finite=False),
    "(m,m),(m,n)->(m,n)",
    xla=lapack_lowering(_lower_triangular),
    raises=True,
)


def _solve_banded(bands: Array, b: Array, *, below: int) -> Array:
    below = min(below, bands.shape[-2] - 1)  # the dtype is probed on a single band
    return scipy_linalg.solve_banded((below, bands.shape[-2] - 1 - below), bands, b, check_finite=False)


solve_banded_op = stacked("solve_banded", _solve_banded, "(w,m),(m,n)->(m,n)", raises=True)

solve_sylvester_op = stacked(
    "solve_sylvester", lambda a, b, q: scipy_linalg.solve_sylvester(a, b, q), "(m,m),(n,n),(m,n)->(m,n)", raises=True
)

lu_factor_op = stacked(
    "lu_factor",
    lambda a: tuple(scipy_linalg.lu_factor(a, check_finite=False)),
    "(m,m)->(m,m),(m)",
    xla=lapack_lowering(lambda a: tuple(lax.linalg.lu(a)[:2])),
    multiple=True,
)


def _row_order(pivots: Array) -> Array:
    order = np.broadcast_to(np.arange(pivots.shape[-1]), pivots.shape).copy()
    for index in np.ndindex(pivots.shape[:-1]):
        rows = order[index]
        for i, j in enumerate(pivots[index][:-1].tolist()):  # the last row can only swap with itself
            rows[i], rows[j] = rows[j], rows[i]
    return order


row_order_op = stacked(
    "row_order",
    _row_order,
    "(m)->(m)",
    xla=lambda pivots: lax.linalg.lu_pivots_to_permutation(jnp.asarray(pivots, np.int32), pivots.shape[-1]),
)
"""The permutation that LAPACK's list of row swaps amounts to."""

expm_op = stacked("expm", lambda a: scipy_linalg.expm(a), "(m,m)->(m,m)")

# Always complex, so that the dtype does not depend on the values.
sqrtm_op = stacked(
    "sqrtm", lambda a: scipy_linalg.sqrtm(a).astype(np.promote_types(a.dtype, np.complex64)), "(m,m)->(m,m)"
)

# SciPy's drivers give eigenvectors other signs than NumPy's does.
driven_eigh_op = stacked(
    "driven_eigh",
    lambda a, *, uplo, driver: tuple(scipy_linalg.eigh(a, lower=uplo == "L", driver=driver, check_finite=False)),
    "(m,m)->(m),(m,m)",
    multiple=True,
    raises=True,
)
