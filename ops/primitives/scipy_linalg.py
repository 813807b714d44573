"""The ops whose kernels come from `scipy.linalg`."""

from __future__ import annotations

import numpy as np

from tracer.interop.lazy import LazyModule, jnp, lax
from tracer.ops.primitives.families import stacked
from tracer.ops.primitives.matrices import lapack_lowering
from tracer.spec import Array

scipy_linalg = LazyModule("scipy.linalg")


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
