"""Graphs whose kernels report to us, down to those inside loop bodies."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracer.context import Attrs
from tracer.engines.numpy.lengths import with_lengths
from tracer.graph import Graph, Node
from tracer.op import Op
from tracer.ops.primitives.control.rewinding import rewind_op
from tracer.spec import Array

Probe = Callable[..., Any]
"""`(node, *values)`: runs a node's kernel and returns its result."""


def probed(graph: Graph, probe: Probe) -> Graph:
    """`graph` with `probe` called for each node. No pass removes, merges or folds such a call."""

    def replacement(node: Node) -> Node:
        def taking_over(*values: Array, given: Sequence[int] = ()) -> Any:
            return probe(node.replace(attrs=node.attrs | {"given": given}) if given else node, *values)

        op = Op(node.op.name, taking_over, infer=node.op.infer, multiple=node.op.multiple, raises=True)
        op.fresh, op.takes_over = node.asked(node.op.fresh), node.op.takes_over
        if node.op.in_place:  # or each trip of a loop would copy the arrays that it updates
            op.in_place = functools.partial(
                probe, node.replace(op=dataclasses.replace(node.op, kernel=node.op.in_place))
            )
        return node.replace(op=op, attrs={})

    graph = with_lengths(graph)
    return graph.replace(nodes=tuple(map(replacement, graph.nodes)))


def has_subgraphs(attrs: Attrs) -> bool:
    return any(isinstance(attr, Graph) for attr in attrs.values())


def run_with_subgraphs(op: Op, values: Sequence[Array], attrs: Attrs, change: Callable[[Graph], Graph]) -> Any:
    """Run an op on NumPy, with each of its subgraphs changed."""
    if op.name == rewind_op.name:
        return rewind_op.kernel(*values, **attrs, through=change)
    changed: dict[str, Array] = {key: change(attr) for key, attr in attrs.items() if isinstance(attr, Graph)}
    return op.kernel(*values, **attrs | changed | ({"engine": "graph"} if "engine" in attrs else {}))
