"""Running on NumPy the ops that mention a measured size, whose value changes from trip to trip."""

from __future__ import annotations

import dataclasses
import threading
from typing import Any

from tracer.graph import Constant, Graph, Node, Value
from tracer.op import Op
from tracer.spec import Array
from tracer.values.sizes import Size, evaluate, mentions_size

LENGTHS = threading.local()
"""By name, the latest value of each measured size."""

_length_op = Op("length", lambda *, size: size, infer=lambda **_: None, raises=True)


def _evaluating(kernel: Any) -> Any:
    def run(*args: Array, **attrs: Any) -> Any:
        return kernel(*args, **{key: evaluate(attr, vars(LENGTHS)) for key, attr in attrs.items()})

    return kernel and run


def with_lengths(graph: Graph) -> Graph:
    """`graph` with kernels that look up its measured sizes."""
    if not graph.size_names:
        return graph
    nodes: list[Node] = []

    def add(node: Node) -> None:
        if node.op.name != "measure" and mentions_size(tuple(node.attrs.values())):
            kernels = {"kernel": _evaluating(node.op.kernel), "in_place": _evaluating(node.op.in_place)}
            node = node.replace(op=dataclasses.replace(node.op, code=None, **kernels))
        nodes.append(node)

    def looked_up(value: Value) -> Value:
        if not (isinstance(value, Constant) and type(value.data) is Size):
            return value
        add(Node("length", _length_op, (), {"size": value.data}, (length := Value(value, "length"),)))
        return length

    for node in graph.nodes:
        add(node.replace(inputs=tuple(map(looked_up, node.inputs))))
    results = tuple(map(looked_up, graph.results))
    return graph.replace(nodes=tuple(nodes), results=results)
