"""Running sums, products and extremes, and the linear recurrence that their gradients share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.lazy import jnp, lax
from tracer.op import Checked, Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.indexing import span
from tracer.ops.primitives.shapes import batch_leading, concatenate_op, filled, reshape, transpose
from tracer.spec import Array, Shaped, Spec


def flipped(x: Array, axis: int) -> Array:
    return span(x, axis, step=-1)


def preceded(x: Array, value: Any, axis: int) -> Array:
    """`x` with one `value` put before it along an axis."""
    return concatenate_op(filled((*x.shape[:axis], 1, *x.shape[axis + 1 :]), value, x.dtype), x, axis=axis)


def delayed(x: Array, value: Any, axis: int) -> Array:
    """`x` moved one place along an axis, with `value` in the place left open."""
    return span(preceded(x, value, axis), axis, stop=-1)


def merged_last(x: Array, axes: tuple[int, ...]) -> Array:
    """`x` with these axes made into one, at the end."""
    others = [i for i in range(x.ndim) if i not in axes]
    shape = (*(x.shape[i] for i in others), math.prod(x.shape[i] for i in axes))
    return reshape(transpose(x, (*others, *axes)), shape)


def _scan(name: str, ufunc: np.ufunc, lower: Callable[[Array, int], Any]) -> Op:
    def infer(x: Shaped, *, axis: int) -> Spec:
        return Spec(x.shape, ufunc.accumulate(np.ones(1, x.dtype)).dtype)

    def xla(x: Array, *, axis: int) -> Any:
        return lower(jnp.asarray(x, infer(x, axis=axis).dtype), axis)

    return primitive(
        name, lambda x, *, axis: ufunc.accumulate(x, axis), infer=infer, batch=batch_leading, xla=xla, fresh=True
    )


def _lower_cumsum(x: Array, axis: int) -> Any:
    # Half precision rounds so coarsely that the order of the additions shows.
    return NotImplemented if x.dtype == np.float16 else lax.cumsum(x, axis)


def _lower_cumprod(x: Array, axis: int) -> Any:
    # XLA multiplies in blocks, and a block can overflow where the running product does not.
    result = lax.cumprod(x, axis)
    return Checked(result, ~jnp.isfinite(result) & jnp.isfinite(x).all(axis, keepdims=True))


def _lower_extreme(name: str) -> Callable[[Array, int], Any]:
    return lambda x, axis: NotImplemented if x.dtype.kind in "bc" else getattr(lax, name)(x, axis)


cumsum_op = _scan("cumsum", np.add, _lower_cumsum)
cumprod_op = _scan("cumprod", np.multiply, _lower_cumprod)
cummax_op = _scan("cummax", np.maximum, _lower_extreme("cummax"))
cummin_op = _scan("cummin", np.minimum, _lower_extreme("cummin"))


def _solve_recurrence(a: Array, b: Array) -> Array:
    """Join the steps in pairs and solve for every other element, which takes linear time in few calls."""
    y = np.array(b)
    if len(y) > 1:
        y[1::2] = _solve_recurrence(a[1::2] * a[:-1:2], a[1::2] * b[:-1:2] + b[1::2])
        y[2::2] += a[2::2] * y[1:-1:2]
    return y


def _recurrence(a: Array, b: Array, *, axis: int) -> Array:
    return _solve_recurrence(a.swapaxes(0, axis), b.swapaxes(0, axis)).swapaxes(0, axis)


def _lower_recurrence(a: Array, b: Array, *, axis: int) -> Array:
    def join(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        return second[0] * first[0], second[0] * first[1] + second[1]

    return lax.associative_scan(join, (jnp.asarray(a), jnp.asarray(b)), axis=axis)[1]


recurrence_op = primitive(
    "recurrence",
    _recurrence,
    infer=lambda a, b, *, axis: Spec(b.shape, b.dtype),
    batch=batch_leading,
    xla=_lower_recurrence,
    fresh=True,
)
"""`y[0] = b[0]` and `y[i] = a[i] * y[i - 1] + b[i]`, for `a` and `b` of one shape and dtype."""
