"""The ops for linear systems, inverses, the Cholesky factor, and determinants with their derivatives."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from tracer.interop.lazy import jnp, lax
from tracer.ops.primitives.families import stacked
from tracer.ops.primitives.matrices import lapack_lowering
from tracer.spec import Array


def _lower_det(a: Array) -> Array:
    sign, logarithm = jnp.linalg.slogdet(a)
    return sign * jnp.exp(logarithm)


solve_op = stacked(
    "solve",
    np.linalg.solve,
    "(m,m),(m,n)->(m,n)",
    xla=lapack_lowering(lambda a, b: jnp.linalg.solve(a, b)),
    raises=True,
)
inv_op = stacked("inv", np.linalg.inv, "(m,m)->(m,m)", xla=lapack_lowering(lambda a: jnp.linalg.inv(a)), raises=True)
slogdet_op = stacked(
    "slogdet",
    lambda a: tuple(np.linalg.slogdet(a)),
    "(m,m)->(),()",
    xla=lapack_lowering(lambda a: tuple(jnp.linalg.slogdet(a))),
    multiple=True,
)
det_op = stacked("det", np.linalg.det, "(m,m)->()", xla=lapack_lowering(_lower_det))
cholesky_op = stacked(
    "cholesky",
    np.linalg.cholesky,
    "(m,m)->(m,m)",
    xla=lapack_lowering(lambda a: lax.linalg.cholesky(a, symmetrize_input=False)),
    raises=True,
)


def _products_of_others(xp: Any, x: Array) -> Array:
    """For each element along the last axis, the product of the rest, without dividing."""
    before, after = (xp.cumulative_prod(y, axis=-1, include_initial=True)[..., :-1] for y in (x, x[..., ::-1]))
    return before * after[..., ::-1]


def _diagonalised(xp: Any, a: Array) -> tuple[Array, Array, Array, Array]:
    """The SVD, and the determinant of its two rotations: NaN for a matrix that is not finite."""
    finite = xp.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = xp.linalg.svd(xp.where(finite, a, 0))
    return u, s, vh, xp.where(finite, xp.linalg.det(u @ vh)[..., None, None], np.nan)


def _cofactors(a: Array) -> Array:
    # However ill-conditioned the matrix, the errors of the two factors cancel.
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        determinant = np.linalg.det(a)[..., None, None]
        result = determinant * np.linalg.inv(a).mT
        if np.isfinite(result).all() and determinant.all():
            return result
    u, s, vh, phase = _diagonalised(np, a)
    return phase * np.conjugate((u * _products_of_others(np, s)[..., None, :]) @ vh)


def _lower_cofactors(a: Array) -> Array:
    sign, logarithm = jnp.linalg.slogdet(a)
    determinant = (sign * jnp.exp(logarithm))[..., None, None]
    return jnp.where(determinant == 0, np.nan, determinant * jnp.linalg.inv(a).mT)


def _cofactors_slope(xp: Any, a: Array, direction: Array) -> Array:
    u, s, vh, phase = _diagonalised(xp, a)
    diagonal = xp.eye(a.shape[-1], dtype=bool)
    minors = xp.where(diagonal, 0, _products_of_others(xp, xp.where(diagonal, 1, s[..., None, :])))
    rotated = xp.conjugate(u).mT @ direction @ xp.conjugate(vh).mT
    slope = xp.where(diagonal, minors @ xp.linalg.diagonal(rotated)[..., None], -minors * rotated.mT)
    return phase * (xp.conjugate(u) @ slope @ xp.conjugate(vh))


cofactors_op = stacked("cofactors", _cofactors, "(m,m)->(m,m)", xla=lapack_lowering(_lower_cofactors))

cofactors_slope_op = stacked(
    "cofactors_slope",
    lambda a, direction: _cofactors_slope(np, a, direction),
    "(m,m),(m,m)->(m,m)",
    xla=lapack_lowering(lambda a, direction: _cofactors_slope(jnp, a, direction)),
)
"""The Hessian of the determinant times a direction. It is symmetric, so it serves both modes."""
