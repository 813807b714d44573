"""Gradients of the pseudo-inverse and of least squares, for changes that keep the numerical rank."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.grads.families import Gradient
from tracer.grads.registry import define
from tracer.grads.rules.decompositions import singular_values_cotangent
from tracer.ops.decompositions import svd_op
from tracer.ops.elementwise import keep_op, select
from tracer.ops.least_squares import pinv_op
from tracer.ops.matrices import adjoint, as_column, as_row, conjugate
from tracer.ops.shapes import swap_last
from tracer.spec import Array
from tracer.values.sizes import is_symbolic


def _at_constant_rank(g: Array, inverse: Array, a: Array) -> Array:
    """Golub and Pereyra's formula, which repeated singular values do not trouble."""
    if not is_symbolic(a.shape) and a.shape[-2] < a.shape[-1]:  # keep the square products small
        return swap_last(_at_constant_rank(swap_last(g), swap_last(inverse), swap_last(a)))
    seen = inverse @ swap_last(g)
    outside_range = (swap_last(g) - a @ seen) @ (inverse @ adjoint(inverse))
    null_space = adjoint(inverse) @ (seen - seen @ (inverse @ a))
    return conjugate(outside_range + null_space) - swap_last(seen @ inverse)


def _for_dropped_values(g: Array, a: Array, cutoff: Array) -> Array:
    """What that formula misses when the singular values under the cutoff are not zero."""
    u, s, vh = svd_op(a, full=False)
    kept = s > as_column(cutoff) * s[..., :1]
    pairs = as_column(kept) & ~as_row(kept)
    large, small = select(pairs, as_column(s), 1), keep_op(as_row(s), pairs)
    ratio = small / large
    crossed = ratio / ((large - small) * (large + small))
    direct = crossed * ratio
    rotated = swap_last(u) @ adjoint(g) @ swap_last(vh)
    core = (direct + swap_last(direct)) * rotated + (crossed + swap_last(crossed)) * adjoint(rotated)
    return conjugate(u) @ core @ conjugate(vh)


def _pinv(g: Array, inverse: Array, a: Array, cutoff: Array, *, truncates: bool) -> Array:
    result = _at_constant_rank(g, inverse, a)
    return result + _for_dropped_values(g, a, cutoff) if truncates else result


def _lstsq(g: Any, _out: Any, a: Array, b: Array, *, cutoff: float, truncates: bool) -> tuple[Array, Array]:
    g_x, _, g_s = g
    from_values = None if g_s is None else singular_values_cotangent(g_s, svd_op(a, full=False))
    if g_x is None:
        return from_values, None
    inverse = pinv_op(a, np.float64(cutoff), truncates=truncates)
    g_a = _pinv(g_x @ swap_last(b), inverse, a, np.float64(cutoff), truncates=truncates)
    return g_a if g_s is None else g_a + from_values, swap_last(inverse) @ g_x


define("pinv", Gradient(_pinv, None))
define("lstsq", Gradient(joint=_lstsq))
