"""`scan`, as a loop that reads a row of its inputs and writes a row of its outputs on each trip."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tracer.errors import TracerValueError
from tracer.graph import Graph
from tracer.ops.primitives.casts import exported, strong
from tracer.ops.primitives.control import bodies
from tracer.ops.primitives.control.loops import loop
from tracer.ops.primitives.indexing import ARRAY, getitem_op, setitem_op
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
    results = scan_graph(body.graph, carry, sequences, body.captures, length, reverse, **options)
    return body.structure.unflatten(exported(results))  # type: ignore[return-value]


def scan_graph(
    body: Graph,
    carry: Sequence[Array],
    sequences: Sequence[Array],
    captures: Sequence[Array],
    length: Any,
    reverse: bool,
    **options: Any,
) -> list[Array]:
    """`body` takes the carry, a row of each sequence and the captures. Gives the last carry and the stacked outputs."""
    outputs = [filled((length, *value.shape), 0, value.dtype) for value in body.results[len(carry) :]]

    def trip(state: Any, number: Array) -> tuple[Any, bool]:
        row = length - 1 - number if reverse else number
        rows = [getitem_op(x, row, index=(ARRAY,)) for x in sequences]
        new, ys = bodies.parts(run(body, [*state[0], *rows, *captures]), len(carry))
        return (
            new,
            [setitem_op(out, strong(y), row, index=(ARRAY,)) for out, y in zip(state[1], ys, strict=True)],
        ), True

    if length != 0:
        carry, outputs = loop(trip, (list(carry), outputs), length, length, "scan body", **options)
    return [*carry, *outputs]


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
