"""A graph as a JSON document and named arrays. docs/storage.md describes the format."""

from __future__ import annotations

import os
import re
from typing import Any

import numpy as np

from tracer.errors import Source, TracerTypeError
from tracer.graph import Constant, Graph, Node, Value
from tracer.op import OPS
from tracer.spec import Array
from tracer.storage.header import is_storable
from tracer.storage.structures import encode_structure
from tracer.storage.values import encode_value
from tracer.values.sizes import Quotient, Size, evaluate
from tracer.values.snapshots import compact

LONGEST_NAME = 200


def encode_graph(graph: Graph) -> tuple[Any, dict[str, Array]]:
    writer = _Writer()
    writer.add(graph)
    statics = graph.statics.items()
    document = {
        "graphs": writer.graphs,
        "constants": writer.constants,
        "statics": [[i, encode_value(leaf, f"a fixed argument of `{graph.name}`")] for i, leaf in statics],
    }
    for key, structure in (("arguments", graph.in_structure), ("result", graph.out_structure)):
        if structure is not None:
            document[key] = encode_structure(structure)
    return document, writer.arrays


def tame(name: str) -> str:
    """A name with no character that could mean something in code or markup."""
    return re.sub(r"[^\w.-]", "_", name.strip("<>")[:LONGEST_NAME]) or "_"


class _Writer:
    """Lists each graph once, after its subgraphs, and each constant array once."""

    def __init__(self) -> None:
        self.graphs: list[Any] = []
        self.constants: list[Any] = []
        self.arrays: dict[str, Array] = {}
        self._graph_numbers: dict[Graph, int] = {}
        self._constant_numbers: dict[int, int] = {}

    def add(self, graph: Graph) -> int:
        if graph not in self._graph_numbers:
            defined = (*graph.parameters, *(value for node in graph.nodes for value in node.outputs))
            numbers = {value: number for number, value in enumerate(defined)}
            encoded = {
                "name": tame(graph.name),
                "parameters": list(map(self._definition, graph.parameters)),
                "nodes": [self._node(node, numbers) for node in graph.nodes],
                "results": [self._use(value, numbers) for value in graph.results],
            }
            self._graph_numbers[graph] = len(self.graphs)
            self.graphs.append(encoded)
        return self._graph_numbers[graph]

    def _node(self, node: Node, numbers: dict[Value, int]) -> Any:
        if "gradients" in node.attrs:
            raise TracerTypeError(
                "the gradient of this loop uses a rule that a block has replaced, which a graph file cannot hold.",
                "Trace the gradient outside the block of register_gradient.",
                node.source,
            )
        is_code = (callable(attr) and not isinstance(attr, Graph) for attr in node.attrs.values())
        if OPS.get(node.op.name) is not node.op or any(is_code):
            raise TracerTypeError(
                f"the op `{node.op.name}` runs Python code of yours, which a graph file cannot hold.",
                "Trace a version without define_op, custom_vjp or register_gradient, or save the traced gradient.",
                node.source,
            )
        encoded = {
            "name": tame(node.name),
            "op": node.op.name,
            "inputs": [self._use(value, numbers) for value in node.inputs],
            "attrs": {key: self._data(attr, f"`{key}` of the op `{node.op.name}`") for key, attr in node.attrs.items()},
            "outputs": list(map(self._definition, node.outputs)),
        }
        if node.op.name == "assume":  # its reason holds the name of a file, in which any character may stand
            encoded["attrs"] = {"reason": "".join(c if c.isprintable() else "?" for c in node.attrs["reason"])}
        if node.source:
            encoded["source"] = _source(node.source)
        if node.errstate:
            encoded["errstate"] = node.errstate
        return encoded

    def _definition(self, value: Value) -> Any:
        shape = [self._data(length, "a length") for length in value.shape]
        return [tame(value.name), _dtype_name(value), shape, bool(value.weak)]

    def _use(self, value: Value, numbers: dict[Value, int]) -> Any:
        if not isinstance(value, Constant):
            return numbers[value]
        _dtype_name(value)
        if not isinstance(value.data, np.ndarray):
            return {"value": self._data(value.data, "a constant")}
        if id(value.data) not in self._constant_numbers:
            number = self._constant_numbers[id(value.data)] = len(self.constants)
            core = compact(value.data)
            # The order in memory decides how sums and products round.
            axes = sorted(range(core.ndim), key=lambda axis: -abs(core.strides[axis]))
            self.arrays[name := f"constant.{number}"] = core.transpose(axes)
            self.constants.append({"array": name, "axes": axes, "shape": list(value.shape)})
        return {"constant": self._constant_numbers[id(value.data)]}

    def _data(self, value: Any, where: str) -> Any:
        return encode_value(evaluate(value, {}), where, self._size_or_graph)

    def _size_or_graph(self, value: Any) -> Any:
        if isinstance(value, Graph):
            return ["graph", self.add(value)]
        if isinstance(value, Size):
            return ["size", *([count, *map(self._factor, factors)] for factors, count in value.terms.items())]
        return None

    def _factor(self, factor: Any) -> Any:
        if isinstance(factor, Quotient):
            return [self._data(factor.dividend, "a size"), self._data(factor.divisor, "a size")]
        return factor.name


def _dtype_name(value: Value) -> str:
    if not is_storable(value.dtype):
        raise TracerTypeError(f"a graph file cannot hold dtype {value.dtype}, which differs between machines.")
    return value.dtype.name


def _source(source: Source) -> Any:
    return [tame(os.path.basename(source.file)), source.line, source.backward]
