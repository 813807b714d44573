"""Graphs whose kernels report to us, down to those inside loop bodies."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracer.context import Attrs
from tracer.graph import Graph, Node
from tracer.op import Op
from tracer.spec import Array

Probe = Callable[..., Any]
"""`(node, *values)`: runs a node's kernel and returns its result."""


def probed(graph: Graph, probe: Probe) -> Graph:
    """`graph` with `probe` called for each node. No pass removes, merges or folds such a call."""

    def replacement(node: Node) -> Node:
        op = Op(node.op.name, functools.partial(probe, node), infer=node.op.infer, multiple=node.op.multiple)
        op.raises = True
        return node.replace(op=op, attrs={})

    return graph.replace(nodes=tuple(map(replacement, graph.nodes)))


def has_subgraphs(attrs: Attrs) -> bool:
    return any(isinstance(attr, Graph) for attr in attrs.values())


def with_subgraphs(attrs: Attrs, change: Callable[[Graph], Graph]) -> Attrs:
    """An op's attributes with each subgraph changed, and set to run on NumPy."""
    changed: dict[str, Array] = {key: change(attr) for key, attr in attrs.items() if isinstance(attr, Graph)}
    return attrs | changed | ({"engine": "graph"} if changed and "engine" in attrs else {})
