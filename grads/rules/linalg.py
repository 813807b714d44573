"""Gradients of linear systems, inverses, determinants and the Cholesky factor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.grads.families import Gradient
from tracer.grads.registry import define
from tracer.ops.primitives import matrices
from tracer.ops.primitives.linalg import cofactors_op, cofactors_slope_op, det_op, inv_op, solve_op
from tracer.ops.primitives.reductions import reduce_to
from tracer.ops.primitives.shapes import swap_last
from tracer.spec import Array

Tangents = Sequence[Array]


def _paired(x: Array, y: Array) -> Array:
    return np.sum(x * y, (-2, -1))


def residual_tangent(da: Array | None, db: Array | None, x: Array) -> Array:
    """The tangent of `b - a @ x` with `x` held still."""
    return db if da is None else -(da @ x) if db is None else db - da @ x


def _solve(g: Array, x: Array, a: Array, _b: Array) -> tuple[Array, Array]:
    pulled = solve_op(swap_last(a), g)
    outer = -pulled * swap_last(x) if x.shape[-1] == 1 else -pulled @ swap_last(x)
    return reduce_to(outer, a.shape), reduce_to(pulled, _b.shape)


def _solve_tangent(tangents: Tangents, x: Array, a: Array, _b: Array) -> Array:
    return solve_op(a, residual_tangent(tangents[0], tangents[1], x))


def _slogdet(g: Any, out: Any, a: Array) -> Array:
    g_sign, weight = g
    if g_sign is not None and a.dtype.kind == "c":
        turn = 1j * np.imag(g_sign * out[0])
        weight = turn if weight is None else weight + turn
    return None if weight is None else matrices.per_matrix(weight) * swap_last(inv_op(a))


def _slogdet_tangent(tangents: Tangents, out: Any, a: Array) -> tuple[Array, Array]:
    slope = _paired(swap_last(inv_op(a)), tangents[0])
    return (1j * out[0] * np.imag(slope), np.real(slope)) if a.dtype.kind == "c" else (None, slope)


def _det_third_derivative(g: Array, _out: Array, a: Array, direction: Array) -> Array:
    """Unlike the first two, this one needs an invertible matrix."""
    b = swap_last(inv_op(a))
    p, q = b @ swap_last(direction), b @ swap_last(g)
    p_trace, q_trace = matrices.per_matrix(_paired(b, direction)), matrices.per_matrix(_paired(b, g))
    scale = p_trace * q_trace - matrices.per_matrix(_paired(p, swap_last(q)))
    result = scale * b + (p @ q + q @ p - q_trace * p - p_trace * q) @ b
    return reduce_to(matrices.per_matrix(det_op(a)) * result, a.shape)


def _cholesky(g: Array, factor: Array, _a: Array) -> Array:
    inverse = inv_op(factor)
    return matrices.folded_onto_triangle(
        swap_last(inverse) @ matrices.half_triangle(swap_last(factor) @ g) @ matrices.conjugate(inverse)
    )


def _cholesky_tangent(tangents: Tangents, factor: Array, _a: Array) -> Array:
    inverse = inv_op(factor)
    return factor @ matrices.half_triangle(inverse @ matrices.hermitian_from(tangents[0]) @ matrices.adjoint(inverse))


define("solve", Gradient(joint=_solve, jvp=_solve_tangent))
define(
    "inv",
    Gradient(lambda g, out, _a: -(swap_last(out) @ g @ swap_last(out)), jvp=lambda t, out, _a: -(out @ t[0] @ out)),
)
define("slogdet", Gradient(_slogdet, jvp=_slogdet_tangent))
define(
    "det",
    Gradient(
        lambda g, _out, a: matrices.per_matrix(g) * cofactors_op(a),
        jvp=lambda t, _out, a: _paired(cofactors_op(a), t[0]),
    ),
)
define(
    "cofactors",
    Gradient(lambda g, _out, a: cofactors_slope_op(a, g), jvp=lambda t, _out, a: cofactors_slope_op(a, t[0])),
)
define(
    "cofactors_slope",
    Gradient(
        _det_third_derivative, lambda g, _out, a, _direction: reduce_to(cofactors_slope_op(a, g), _direction.shape)
    ),
)
define("cholesky", Gradient(_cholesky, jvp=_cholesky_tangent))
