"""The matrix product, to which every other contraction reduces."""

from __future__ import annotations

import operator

import numpy as np

from tracer.interop.lazy import jnp, lax
from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.shapes import Batched, reshape, swap_last, with_rank
from tracer.spec import Array, Shaped, Spec, broadcast_shapes
from tracer.values.sizes import unify


def _infer(x: Shaped, y: Shaped) -> Spec:
    if not x.shape or not y.shape:
        raise ValueError(f"matmul: Input operand {int(bool(x.shape))} does not have enough dimensions")
    inner = y.shape[-min(y.ndim, 2)]
    if not unify(x.shape[-1], inner):
        raise ValueError(
            f"matmul: Input operand 1 has a mismatch in its core dimension 0 "
            f"(size {inner} is different from {x.shape[-1]})"
        )
    columns = y.shape[-1:] if y.ndim > 1 else ()
    shape = (*broadcast_shapes(x.shape[:-2], y.shape[:-2]), *x.shape[-2:-1], *columns)
    return Spec(shape, np.result_type(x.dtype, y.dtype))


def _batch(op: Op, batched: Batched, x: Array, y: Array) -> Array:
    x_rank, y_rank = x.ndim - batched[0], y.ndim - batched[1]
    if not batched[1] and y_rank <= 2:
        return op(x, y)
    if not batched[0] and x_rank <= 2 and y_rank == 1:
        return op(y, swap_last(x) if x_rank == 2 else x)
    specs = (Spec(z.shape[has:], z.dtype) for z, has in zip((x, y), batched, strict=True))
    shape = ((x if batched[0] else y).shape[0], *_infer(*specs).shape)
    y = reshape(y, (*y.shape, 1)) if y_rank == 1 else y
    rank = max(x_rank, y_rank, 2)
    return reshape(op(with_rank(x, rank) if batched[0] else x, with_rank(y, rank) if batched[1] else y), shape)


def _lower(x: Array, y: Array) -> Array:
    dtype = np.result_type(x.dtype, y.dtype)
    return jnp.matmul(x.astype(dtype), y.astype(dtype), precision=lax.Precision.HIGHEST)


matmul_op = primitive("matmul", operator.matmul, infer=_infer, batch=_batch, xla=_lower, fresh=True, code="{0} @ {1}")
