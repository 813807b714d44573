"""`scan`, as a loop that reads a row of its inputs and writes a row of its outputs on each trip."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tracer.errors import TracerValueError
from tracer.ops.primitives.casts import exported, strong
from tracer.ops.primitives.control import bodies
from tracer.ops.primitives.control.loops import loop
from tracer.ops.primitives.indexing import gathered, replaced
from tracer.ops.primitives.shapes import filled
from tracer.ops.primitives.subgraphs import run
from tracer.spec import Array, Shaped, shape_of
from tracer.values.sizes import Size, unify


def scan(
    step: Callable[[Any, Any], Any], init: Any, xs: Any, length: Any, reverse: bool = False, **options: Any
) -> tuple[Any, Any]:
    sequences, structure = bodies.operands(xs, "an input of scan")
    length = _length(sequences, length)
    body, carry = bodies.loop_body(
        step, init, structure.unflatten(Shaped(x.shape[1:], x.dtype) for x in sequences), "scan body"
    )
    outputs = [filled((length, *value.shape), 0, value.dtype) for value in body.graph.results[len(carry) :]]

    def trip(state: Any, number: Array) -> tuple[Any, bool]:
        (old, tables), row = state, length - 1 - number if reverse else number
        rows = [gathered(x, row) for x in sequences]
        new, ys = bodies.parts(run(body.graph, [*old, *rows, *body.captures]), len(old))
        return (new, [replaced(table, row, strong(y)) for table, y in zip(tables, ys, strict=True)]), True

    if length != 0:
        carry, outputs = loop(trip, (carry, outputs), length, length, "scan body", **options)
    return body.structure.unflatten(exported([*carry, *outputs]))  # type: ignore[return-value]


def _length(sequences: Sequence[Array], length: Any) -> Any:
    if not all(map(shape_of, sequences)):
        raise TracerValueError(
            "scan loops over the leading axis of its inputs, but one is a scalar.", "Pass an array, not a list."
        )
    lengths = [x.shape[0] for x in sequences]
    if length is not None:
        lengths.insert(0, length if type(length) is Size else operator.index(length))
    if not lengths or not all(unify(lengths[0], n) for n in lengths) or (type(lengths[0]) is int and lengths[0] < 0):
        raise TracerValueError(f"scan needs one length, from `xs` or `length`, but got {lengths}.")
    return lengths[0]
