"""Gradients of the ops that rearrange and join arrays."""

from __future__ import annotations

import itertools
from typing import Any

from tracer.grads.families import Structural
from tracer.grads.registry import define
from tracer.ops.primitives.indexing import Index, getitem_op
from tracer.ops.primitives.reductions import reduce_to
from tracer.ops.primitives.shapes import inverse_permutation, reshape, transpose
from tracer.spec import Array, shape_of


def _along(axis: int, part: Any) -> Index:
    return (*(slice(None),) * axis, part)


def _concatenate(g: Array, _out: Array, *_parts: Array, axis: int) -> list[Array]:
    ends = itertools.accumulate((part.shape[axis] for part in _parts), initial=0)
    return [getitem_op(g, index=_along(axis, slice(start, stop))) for start, stop in itertools.pairwise(ends)]


def _stack(g: Array, _out: Array, *_parts: Array, axis: int) -> list[Array]:
    return [getitem_op(g, index=_along(axis, i)) for i in range(len(_parts))]


define("reshape", Structural(lambda g, _out, _x, *, shape: reshape(g, _x.shape)))
define("transpose", Structural(lambda g, _out, _x, *, axes: transpose(g, inverse_permutation(axes))))
define("broadcast_to", Structural(lambda g, _out, _x, *, shape: reduce_to(g, shape_of(_x))))
define("concatenate", Structural(joint=_concatenate))
define("stack", Structural(joint=_stack))
