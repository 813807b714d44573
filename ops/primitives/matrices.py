"""What the ops on stacks of matrices share: masks, adjoints, and the way to XLA's LAPACK calls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.lazy import jnp
from tracer.op import Checked
from tracer.ops.primitives.casts import cast, stop_gradient_op
from tracer.ops.primitives.elementwise import keep_op, select
from tracer.ops.primitives.indexing import iota
from tracer.ops.primitives.shapes import broadcast, reshape, swap_last
from tracer.spec import Array, broadcast_shapes


def lapack_lowering(lowering: Callable[..., Any]) -> Callable[..., Any]:
    """Run in double precision, as NumPy does. Where NumPy would raise, XLA gives infinity or NaN."""

    def lower(*args: Array, **attrs: Any) -> Any:
        if any(x.size == 0 for x in args):
            return NotImplemented
        result = lowering(*(jnp.asarray(x, np.promote_types(x.dtype, float)) for x in args), **attrs)
        parts = result if isinstance(result, tuple) else (result,)
        return Checked(result, functools.reduce(jnp.logical_or, [~jnp.isfinite(part.sum()) for part in parts]))

    return lower


def conjugate(x: Array) -> Array:
    return np.conjugate(x) if x.dtype.kind == "c" else x


def adjoint(x: Array) -> Array:
    return conjugate(swap_last(x))


def as_column(x: Array) -> Array:
    return reshape(x, (*x.shape, 1))


def as_row(x: Array) -> Array:
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def per_matrix(x: Array) -> Array:
    """One number for each matrix of a stack, shaped to broadcast against the stack."""
    return reshape(x, (*x.shape, 1, 1)) if x.shape else x


def on_diagonal(n: Any) -> Array:
    return as_column(iota(n)) == iota(n)


def diagonal_matrix(x: Array) -> Array:
    return keep_op(as_row(x), on_diagonal(x.shape[-1]))


def triangle(x: Array, lower: bool = True, strict: bool = False) -> Array:
    """One triangle of each matrix, and zeros in the rest."""
    return np.tril(x, -strict) if lower else np.triu(x, +strict)


def half_triangle(x: Array, lower: bool = True) -> Array:
    """One triangle with its diagonal halved, so that a Hermitian matrix is this plus its adjoint."""
    return triangle(x, lower) * (1 - cast(on_diagonal(x.shape[-1]), x.dtype) / 2)


def hermitian_from(x: Array, lower: bool = True) -> Array:
    """The Hermitian matrix that LAPACK sees when it reads one triangle of `x`."""
    half = half_triangle(x, lower)
    return half + adjoint(half)


def folded_onto_triangle(g: Array, lower: bool = True) -> Array:
    """The transpose of `hermitian_from`."""
    return half_triangle(g + adjoint(g), lower)


def nominal_length(length: Any) -> int:
    """A length for weighing one order of products against another. A symbolic one is taken to be long."""
    return length if isinstance(length, int) else 1000


def rows_in_order(x: Array, order: Array) -> Array:
    stack = broadcast_shapes(x.shape[:-2], order.shape[:-1])
    order = broadcast(order, (*stack, order.shape[-1]))
    return np.take_along_axis(broadcast(x, (*stack, *x.shape[-2:])), as_column(order), -2)


def safe_scale(x: Array, axes: tuple[int, ...]) -> Array:
    """A constant to divide by that brings the largest element to 1."""
    largest = np.max(np.abs(stop_gradient_op(x)), axes, keepdims=True, initial=0)
    return select((largest > 0) & np.isfinite(largest), largest, 1)
