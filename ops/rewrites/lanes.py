"""Lay a batch along the last axis for a loop that reads and writes single elements of each example.

`vmap` puts the batch first, which leaves those elements far apart. Side by side they make one vector.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from tracer.graph import Constant, Graph, Node, Value
from tracer.ops.primitives.indexing import ARRAY, getitem_op
from tracer.ops.primitives.shapes import reshape_op, transpose_op
from tracer.passes import register_pass
from tracer.passes.rewriting import Rewriter, rewrite
from tracer.spec import Shaped

_LEAST_SIZE, _WIDEST = 4096, 64


class _Unfit(Exception):
    """The array is used in some other way."""


def _turned(value: Value) -> Value:
    return Value(Shaped((*value.shape[1:], value.shape[0]), value.dtype), value.name)


def _picks_lanes(node: Node) -> bool:
    first, *rest = node.attrs["index"] or [None]
    arrays = node.inputs[1 if node.op.name == "getitem" else 2 :]
    picks_one = len(rest) == node.inputs[0].ndim - 1 and all(type(part) is int or part == ARRAY for part in rest)
    return first == slice(None) and picks_one and not any(x.shape for x in arrays)


def _with_turned(graph: Graph, positions: Collection[int]) -> tuple[Graph, set[int]]:
    """The graph for these parameters turned, and the results that then are."""
    new = {graph.parameters[i]: _turned(graph.parameters[i]) for i in positions}
    nodes = []
    for node in graph.nodes:
        if places := {i for i, x in enumerate(node.inputs) if x in new}:
            node, turned = _node_with_turned(node, places)
            new.update((node.outputs[i], _turned(node.outputs[i])) for i in turned)
            node = node.replace(
                inputs=tuple(new.get(x, x) for x in node.inputs), outputs=tuple(new.get(x, x) for x in node.outputs)
            )
        nodes.append(node)
    parameters, results = (tuple(new.get(x, x) for x in values) for values in (graph.parameters, graph.results))
    turned = {i for i, x in enumerate(graph.results) if x in new}
    return graph.replace(parameters=parameters, nodes=tuple(nodes), results=results), turned


def _node_with_turned(node: Node, places: set[int]) -> tuple[Node, set[int]]:
    name, attrs = node.op.name, node.attrs
    if name in ("getitem", "setitem", "add_at") and places == {0} and _picks_lanes(node):
        return node.replace(attrs={"index": (*attrs["index"][1:], slice(None))}), set() if name == "getitem" else {0}
    if name == "loop":
        body, turned = _with_turned(attrs["body"], places)
        if turned == {i for i in places if i < len(node.outputs)}:
            return node.replace(attrs=attrs | {"body": body}), turned
    if name == "cond":
        (yes, turned), (no, others) = (_with_turned(attrs[x], [i - 1 for i in places]) for x in ("on_true", "on_false"))
        if turned == others:
            return node.replace(attrs={"on_true": yes, "on_false": no}), turned
    raise _Unfit


def _gathered_directly(rewriter: Rewriter, node: Node) -> Value | None:
    """Known places in a flattened transpose are other places in the array itself, so it need not be turned back."""
    flat = rewriter.producer(node.inputs[0], reshape_op)
    turn = flat and rewriter.producer(flat.inputs[0], transpose_op)
    if not turn or node.inputs[0].ndim != 1 or node.attrs["index"] != (ARRAY,) or type(node.inputs[1]) is not Constant:
        return None
    array, places = turn.inputs[0], np.asarray(node.inputs[1].data)
    if np.any(abs(places) >= array.size):
        return None
    places = np.arange(array.size).reshape(array.shape).transpose(turn.attrs["axes"]).ravel()[places]
    return rewriter.emit(getitem_op, rewriter.emit(reshape_op, array, shape=(array.size,)), places, index=(ARRAY,))  # type: ignore[no-any-return]


def _turn(rewriter: Rewriter, node: Node) -> Any:
    if node.op is getitem_op:
        return _gathered_directly(rewriter, node)
    if node.op.name != "loop" or node.size_names:
        return None
    inputs, chosen = list(node.inputs), set()
    for i, x in enumerate(node.inputs):
        if x.ndim > 1 and x.size >= _LEAST_SIZE and 1 < x.shape[0] <= _WIDEST and x.shape[0] < x.shape[-1]:
            try:
                node = _node_with_turned(node, {i})[0]
            except _Unfit:
                continue
            inputs[i] = rewriter.emit(transpose_op, x, axes=(*range(1, x.ndim), 0))
            chosen.add(i)
    if not chosen:
        return None
    return [
        rewriter.emit(transpose_op, x, axes=(x.ndim - 1, *range(x.ndim - 1))) if i in chosen else x
        for i, x in enumerate(rewriter.emit(node.op, *inputs, **node.attrs))
    ]


def batches_in_lanes(graph: Graph) -> Graph:
    return rewrite(graph, _turn) if any(node.op.name == "loop" for node in graph.nodes) else graph


register_pass("batches_in_lanes", batches_in_lanes, order=65, engines=("native",))
