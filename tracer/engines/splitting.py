"""Running parts of a graph on another engine, with generated Python between them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from tracer.graph import Constant, Graph, Node
from tracer.op import Op
from tracer.passes.dead_code import remove_dead_code
from tracer.spec import Array

Run = Callable[..., Sequence[Array]]

COMPILED = "compiled"


def as_node(part: Graph, run: Run) -> Node:
    """A node that stands for a part of a graph, and computes its results with `run`."""
    specs = tuple(value.spec for value in part.results)
    op = Op(COMPILED, run, infer=lambda *_: specs, multiple=True, raises=True, fresh=True)
    return Node(part.name, op, part.parameters, {}, part.results)


def split_at_effects(graph: Graph, compile_pure: Callable[[Graph], Run]) -> Graph:
    """The graph with each stretch between effects as one node. An effect then waits for all that comes before."""
    graph = remove_dead_code(graph)
    needed = set(graph.results)
    nodes: list[Node] = []
    for has_effect, group in itertools.groupby(reversed(graph.nodes), lambda node: node.op.effect):
        stretch = tuple(group)[::-1]
        made = dict.fromkeys(value for node in stretch for value in node.outputs)
        used = {x: None for node in stretch for x in node.inputs if x not in made and type(x) is not Constant}
        part = Graph(tuple(used), stretch, tuple(value for value in made if value in needed), graph.name)
        nodes += reversed(stretch) if has_effect else [as_node(part, compile_pure(part))]
        needed |= used.keys()
    return graph.replace(nodes=tuple(reversed(nodes)))
