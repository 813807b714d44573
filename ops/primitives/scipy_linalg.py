"""The ops whose kernels come from `scipy.linalg`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule, jnp, lax
from tracer.ops.primitives.families import stacked
from tracer.ops.primitives.matrices import lapack_lowering
from tracer.spec import Array

scipy_linalg = LazyModule("scipy.linalg")


def _in_one_stack(*args: Array) -> list[Array]:
    stack = np.broadcast_shapes(*(x.shape[:-2] for x in args))
    return [jnp.broadcast_to(x, (*stack, *x.shape[-2:])) for x in args]


def _lower_triangular(a: Array, b: Array, *, lower: bool, unit: bool) -> Array:
    return lax.linalg.triangular_solve(*_in_one_stack(a, b), left_side=True, lower=lower, unit_diagonal=unit)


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


@lapack_lowering
def _lower_tridiagonal(bands: Array, b: Array) -> Array:
    bands, b = _in_one_stack(bands, b)
    middle = bands[..., 1, :]
    above = jnp.roll(bands[..., 0, :].at[..., 0].set(0), -1, -1)
    below = jnp.roll(bands[..., 2, :].at[..., -1].set(0), 1, -1)
    x = lax.linalg.tridiagonal_solve(below, middle, above, b)
    # Not every device pivots, or reports a singular matrix, so the answer is checked.
    terms = [band[..., None] * jnp.roll(x, shift, -2) for band, shift in ((below, 1), (middle, 0), (above, -1))]
    scale = jnp.max(sum(map(abs, terms)), -2, keepdims=True)
    return jnp.where(abs(sum(terms) - b) <= 64 * np.finfo(float).eps * scale, x, np.nan)


def _lower_banded(bands: Array, b: Array, *, below: int) -> Any:
    is_tridiagonal = below == 1 and bands.shape[-2] == 3 and bands.shape[-1] >= 3
    return _lower_tridiagonal(bands, b) if is_tridiagonal else NotImplemented


solve_banded_op = stacked("solve_banded", _solve_banded, "(w,m),(m,n)->(m,n)", xla=_lower_banded, raises=True)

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


def _pade_expm1(a: Array) -> Array:
    """`expm(a) - eye` by Padé's approximant of degree 7, which is right to rounding for norms up to 0.95."""
    eye, second = jnp.eye(a.shape[-1]), a @ a
    fourth = second @ second
    sixth = fourth @ second
    odd = a @ (8648640 * eye + 277200 * second + 1512 * fourth + sixth)
    even = 17297280 * eye + 1995840 * second + 25200 * fourth + 56 * sixth
    return jnp.linalg.solve(even - odd, 2 * odd)


def _lower_expm(a: Array) -> Array:
    """Scaling and squaring. JAX's own scales too little, which costs up to eight digits.

    Scaling puts the diagonal so near 1 that its digits would be lost, so its excess over 1 is squared alongside.
    """
    diagonal = jnp.eye(a.shape[-1], dtype=bool)

    def square(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, excess = state
        rest = jnp.where(diagonal, 0, x)
        excess = excess * (2 + excess) + jnp.sum(rest * rest.mT, -1, keepdims=True)
        return jnp.where(diagonal & (abs(excess) < 0.5), 1 + excess, x @ x), excess

    norm = jnp.max(jnp.sum(abs(a), -2))
    squarings = jnp.where(norm < 2.0**100, jnp.maximum(jnp.ceil(jnp.log2(norm / 0.95)), 0), np.nan)
    small = _pade_expm1(a * 0.5**squarings)
    start = small + diagonal, jnp.diagonal(small, 0, -2, -1)[..., None]
    return lax.fori_loop(0, jnp.nan_to_num(squarings).astype(int), square, start)[0]


expm_op = stacked("expm", lambda a: scipy_linalg.expm(a), "(m,m)->(m,m)", xla=lapack_lowering(_lower_expm))

# Always complex, so that the dtype does not depend on the values.
sqrtm_op = stacked(
    "sqrtm", lambda a: scipy_linalg.sqrtm(a).astype(np.promote_types(a.dtype, np.complex64)), "(m,m)->(m,m)"
)
