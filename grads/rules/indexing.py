"""Gradients of reading, replacing and adding to the part of an array that an index selects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.context import Attrs
from tracer.grads.cotangents import Scattered, split
from tracer.grads.families import Parents, Structural
from tracer.grads.registry import define
from tracer.ops.primitives.elementwise import keep_op
from tracer.ops.primitives.indexing import Index, add_at_op, getitem_op, last_writes, setitem_op
from tracer.ops.primitives.reductions import reduce_to
from tracer.ops.primitives.shapes import zeros_for
from tracer.spec import Array, shape_of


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


class _Setitem(Structural):
    """Reads the part before it clears it, so that the cotangent can be cleared in place."""

    def apply(self, g: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        return super().apply(g, out, inputs, attrs, parents[::-1])[::-1]


define("getitem", _Getitem(_scatter))
define("setitem", _Setitem(_overwritten, _written, discards=True))
define("add_at", Structural(lambda g, *_, index: g, _added))
