"""Sides across the boundary of a `function`, a `remat` or a `cond`, whose graph gets a tape of its own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracer.grads.records import Record, Step, steps_of
from tracer.grads.refinements.ties import COMPARISONS, KINKS, ORDERINGS, Comparison, Sides
from tracer.graph import Constant, Graph, Node, Value, graphs_in
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.elementwise import take_side_op
from tracer.ops.primitives.shapes import broadcast
from tracer.spec import Shaped

NESTING = frozenset({"call", "cond"})


def _has_kinks(graph: Graph) -> bool:
    return graph.derived("has kinks", lambda: graph.applies(KINKS | {"sign"}))


def _comparisons_of_arguments(graph: Graph) -> list[Node]:
    def find() -> list[Node]:
        given = set(graph.parameters)
        orderings = (node for node in graph.nodes if node.op.name in ORDERINGS)
        return [node for node in orderings if all(x in given or type(x) is Constant for x in node.inputs)]

    return graph.derived("comparisons of arguments", find)


def comparisons_within(records: Sequence[Record]) -> list[Comparison]:
    """The comparisons that the graphs of calls make of their arguments, as if the tape had seen them."""
    found = []
    for _, call in steps_of(records, frozenset({"call"})):
        graph = call.attrs["graph"]
        for node in _comparisons_of_arguments(graph):
            given = [x if isinstance(x, Constant) else graph.parameters.index(x) for x in node.inputs]
            slots = [None if isinstance(x, Constant) else call.parent(x) for x in given]
            if any(slots):
                values = [x.data if isinstance(x, Constant) else call.values[x] for x in given]
                found.append(Comparison(node.op.name, slots, values))
    return found


def _with_sides(graph: Graph, positions: tuple[int, ...]) -> Graph:
    """`graph` with one more parameter for each position: a side that the parameter there is to take."""

    def make() -> Graph:
        sides, nodes = [], []
        for k, x in enumerate(graph.parameters[i] for i in positions):
            sides.append(Value(Shaped(x.shape, np.dtype(np.int8)), f"{x.name}.side{k}"))
            tie = Value(Shaped(x.shape, np.dtype(bool)), f"{x.name}.tie{k}")
            nodes.append(Node(tie.name, take_side_op, (x, sides[-1]), {}, (tie,)))
        return graph.replace(parameters=(*graph.parameters, *sides), nodes=(*nodes, *graph.nodes), in_structure=None)

    return graph.derived(("with sides", positions), make)


def _given_sides(step: Step, sides: Sides) -> Step:
    graphs = {key: attr for key, attr in step.attrs.items() if isinstance(attr, Graph)}
    if not any(map(_has_kinks, graphs.values())):
        return step
    positions, taken = [], []
    for i, parent in step.parents:
        origin = sides.origins.of(parent)
        if parent.dtype.kind == "f" and (side := sides.of(origin)) is not None:
            # A conflict enters as two opposite sides, so that no comparison inside can settle it.
            conflict = sides.conflicts.get(origin.key)
            for vote in [side] if conflict is None else [side + conflict, side - conflict]:
                positions.append(i - (step.op.name == "cond"))  # whose first input is its condition
                taken.append(broadcast(cast(vote, np.int8), parent.shape))
    if not taken:
        return step
    sided = {key: _with_sides(graph, tuple(positions)) for key, graph in graphs.items()}
    return step._replace(values=[*step.values, *taken], attrs=step.attrs | sided)


def _takes_sides(graph: Graph) -> bool:
    return _has_kinks(graph) and graph.derived("chooses", lambda: graph.applies(COMPARISONS | {"sign"}))


def mark_for_forward(records: list[Record]) -> None:
    """Ask the graphs that take sides to push their tangents along a tape, which sees every comparison first."""
    for i, step in steps_of(records, NESTING):
        if any(map(_takes_sides, graphs_in(step.attrs))):
            records[i] = step._replace(attrs=step.attrs | {"on_tape": True})


def pass_sides_in(records: list[Record], sides: Sides) -> None:
    if sides.votes:
        for i, step in steps_of(records, NESTING):
            records[i] = _given_sides(step, sides)
