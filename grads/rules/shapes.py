"""Gradients of the ops that move elements: shapes, joins and indexing."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tracer.context import Attrs
from tracer.grads.cotangents import Scattered, split
from tracer.grads.families import Parents, Structural
from tracer.grads.registry import define
from tracer.ops.elementwise import keep_op
from tracer.ops.indexing import add_at_op, getitem_op, last_writes, setitem_op
from tracer.ops.reductions import reduce_to
from tracer.ops.shapes import inverse_permutation, reshape, transpose, zeros_for
from tracer.ops.subscripts import Index
from tracer.spec import Array, shape_of


def _along(axis: int, part: Any) -> Index:
    return (*(slice(None),) * axis, part)


def _concatenate(g: Array, _out: Array, *_parts: Array, axis: int) -> list[Array]:
    ends = itertools.accumulate((part.shape[axis] for part in _parts), initial=0)
    return [getitem_op(g, index=_along(axis, slice(start, stop))) for start, stop in itertools.pairwise(ends)]


def _stack(g: Array, _out: Array, *_parts: Array, axis: int) -> list[Array]:
    return [getitem_op(g, index=_along(axis, i)) for i in range(len(_parts))]


def _overwritten(g: Array, _out: Array, _x: Array, _value: Array, *arrays: Array, index: Index) -> Array:
    return setitem_op(g, g.dtype.type(0), *arrays, index=index)


def _added(g: Array, _out: Array, _x: Array, _value: Array, *arrays: Array, index: Index) -> Array:
    return reduce_to(getitem_op(g, *arrays, index=index), shape_of(_value))


def _written(g: Array, _out: Array, _x: Array, _value: Array, *arrays: Array, index: Index) -> Array:
    part = getitem_op(g, *arrays, index=index)
    if any(map(shape_of, arrays)):
        part = keep_op(part, last_writes(_x, arrays, index))
    return reduce_to(part, shape_of(_value))


def _scatter(g: Array, _out: Array, _x: Array, *arrays: Array, index: Index) -> Array:
    return add_at_op(zeros_for(_x), g, *arrays, index=index)


class _Getitem(Structural):
    """Leaves the scatter to the tape, which adds each piece straight into the total."""

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        return [Scattered(*split(g), inputs[1:], attrs["index"])]


define("reshape", Structural(lambda g, _out, _x, *, shape: reshape(g, _x.shape)))
define("transpose", Structural(lambda g, _out, _x, *, axes: transpose(g, inverse_permutation(axes))))
define("broadcast_to", Structural(lambda g, _out, _x, *, shape: reduce_to(g, shape_of(_x))))
define("concatenate", Structural(joint=_concatenate))
define("stack", Structural(joint=_stack))
define("getitem", _Getitem(_scatter))
define("setitem", Structural(_overwritten, _written, discards=True))
define("add_at", Structural(lambda g, *_, index: g, _added))
