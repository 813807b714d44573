"""Gradients of the ops whose kernels come from `scipy.linalg`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tracer.grads.families import Gradient
from tracer.grads.registry import define
from tracer.grads.rules.linalg import Tangents, residual_tangent
from tracer.ops.primitives import scipy_linalg
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.elementwise import keep_op
from tracer.ops.primitives.matrices import on_diagonal, rows_in_order, safe_scale, triangle
from tracer.ops.primitives.reductions import reduce_to
from tracer.ops.primitives.shapes import broadcast, swap_last, zeros_for
from tracer.ops.tensor.subscripts import getitem
from tracer.spec import Array


def _triangular(g: Array, x: Array, a: Array, _b: Array, *, lower: bool, unit: bool) -> tuple[Array, Array]:
    pulled = scipy_linalg.solve_triangular_op(swap_last(a), g, lower=not lower, unit=unit)
    return triangle(reduce_to(-pulled @ swap_last(x), a.shape), lower, unit), reduce_to(pulled, _b.shape)


def _triangular_tangent(tangents: Tangents, x: Array, a: Array, _b: Array, *, lower: bool, unit: bool) -> Array:
    da = None if tangents[0] is None else triangle(tangents[0], lower, unit)
    return scipy_linalg.solve_triangular_op(a, residual_tangent(da, tangents[1], x), lower=lower, unit=unit)


def _band_rows(width: int, n: int, above: int) -> tuple[Array, Array]:
    """The matrix row of each place in banded storage, and whether that lies inside the matrix."""
    rows = np.add.outer(np.arange(width) - above, np.arange(n))
    return rows.clip(0, n - 1), (rows >= 0) & (rows < n)


def _banded(g: Array, x: Array, bands: Array, _b: Array, *, below: int) -> tuple[Array, Array]:
    width, n = bands.shape[-2:]
    above = width - 1 - below
    columns, inside = _band_rows(width, n, below)
    transposed = keep_op(getitem(bands, (..., np.arange(width)[::-1, None], columns)), inside)
    pulled = scipy_linalg.solve_banded_op(transposed, g, below=above)
    rows, inside = _band_rows(width, n, above)
    products = np.sum(getitem(pulled, (..., rows, slice(None))) * x[..., None, :, :], -1)
    return reduce_to(keep_op(-products, inside), bands.shape), reduce_to(pulled, _b.shape)


def _sylvester(g: Array, x: Array, a: Array, b: Array, _q: Array) -> list[Array]:
    pulled = scipy_linalg.solve_sylvester_op(swap_last(a), swap_last(b), g)
    parts = (-pulled @ swap_last(x), -swap_last(x) @ pulled, pulled)
    return list(map(reduce_to, parts, (a.shape, b.shape, _q.shape)))


def _sylvester_tangent(tangents: Tangents, x: Array, a: Array, b: Array, _q: Array) -> Array:
    da, db, dq = tangents
    terms = [None if da is None else -da @ x, None if db is None else -x @ db, dq]
    return scipy_linalg.solve_sylvester_op(a, b, functools.reduce(np.add, [term for term in terms if term is not None]))


def _lu_factor(g: Any, out: Any, _a: Array) -> Array:
    g_lu, (lu, pivots) = g[0], out
    unit_lower = triangle(lu, strict=True) + cast(on_diagonal(lu.shape[-1]), lu.dtype)
    core = triangle(swap_last(unit_lower) @ triangle(g_lu, strict=True), strict=True)
    core = core + triangle(triangle(g_lu, False) @ swap_last(triangle(lu, False)), False)
    core = scipy_linalg.solve_triangular_op(swap_last(lu), core, lower=False, unit=True)
    core = swap_last(scipy_linalg.solve_triangular_op(lu, swap_last(core), lower=False, unit=False))
    return rows_in_order(core, np.argsort(scipy_linalg.row_order_op(pivots)))


def _expm_slope(a: Array, direction: Array) -> Array:
    """The corner of the exponential of `[[a, direction], [0, a]]`. A large direction would cost accuracy."""
    n, scale = a.shape[-1], safe_scale(direction, (-2, -1))
    a = broadcast(a, direction.shape)
    rows = [np.concatenate([a, direction / scale], -1), np.concatenate([zeros_for(a), a], -1)]
    return scipy_linalg.expm_op(np.concatenate(rows, -2))[..., :n, n:] * scale


define("solve_triangular", Gradient(joint=_triangular, jvp=_triangular_tangent))
define("solve_banded", Gradient(joint=_banded))
define("solve_sylvester", Gradient(joint=_sylvester, jvp=_sylvester_tangent))
define("lu_factor", Gradient(_lu_factor))
define("expm", Gradient(lambda g, _out, a: _expm_slope(swap_last(a), g), jvp=lambda t, _out, a: _expm_slope(a, t[0])))
define(
    "sqrtm",
    Gradient(
        lambda g, root, _a: scipy_linalg.solve_sylvester_op(swap_last(root), swap_last(root), g),
        jvp=lambda t, root, _a: scipy_linalg.solve_sylvester_op(root, root, cast(t[0], root.dtype)),
    ),
)
