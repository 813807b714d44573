"""Sides across the boundary of a `function`, a `remat` or a `cond`, whose graph gets a tape of its own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracer.grads.records import Record, Step, steps_of
from tracer.grads.ties import KINKS, ORDERINGS, Comparison, Sides
from tracer.graph import Constant, Graph, Node, Value
from tracer.ops.casts import cast, stop_gradient_op
from tracer.ops.elementwise import take_side_op
from tracer.ops.shapes import broadcast
from tracer.spec import Shaped

NESTING = frozenset({"call", "cond"})


def _has_kinks(graph: Graph) -> bool:
    return graph.derived("has kinks", lambda: any(n.op.name in KINKS or n.op.name == "sign" for n in graph.walk()))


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


def _with_sides(graph: Graph, positions: tuple[int, ...], counted: bool) -> Graph:
    """`graph` with one more parameter, its side, for the parameter at each position.
    With `counted`, its own comparisons of those have had their say in these sides, and have no second one."""
    sides, nodes, constants = [], [], {}
    for x in (graph.parameters[i] for i in positions):
        sides.append(Value(Shaped(x.shape, np.dtype(np.int8)), f"{x.name}.side"))
        tie, constants[x] = Value(Shaped(x.shape, np.dtype(bool)), f"{x.name}.tie"), Value(x, f"{x.name}.constant")
        nodes.append(Node(tie.name, take_side_op, (x, sides[-1]), {}, (tie,)))
        nodes.append(Node(constants[x].name, stop_gradient_op, (x,), {}, (constants[x],)))
    silenced = set(_comparisons_of_arguments(graph) if counted else ())
    for node in graph.nodes:
        nodes.append(node.replace(inputs=tuple(constants.get(x, x) for x in node.inputs)) if node in silenced else node)
    return graph.replace(parameters=(*graph.parameters, *sides), nodes=tuple(nodes), in_structure=None)


def _sided(graph: Graph, positions: tuple[int, ...], counted: bool) -> Graph:
    return graph.derived(("with sides", positions, counted), lambda: _with_sides(graph, positions, counted))


def _given_sides(step: Step, sides: Sides) -> Step:
    graphs = {key: attr for key, attr in step.attrs.items() if isinstance(attr, Graph)}
    if not any(map(_has_kinks, graphs.values())):
        return step
    is_call = step.op.name == "call"  # the first input of a `cond` is its condition
    taken = {
        i if is_call else i - 1: broadcast(cast(side, np.int8), parent.shape)
        for i, parent in step.parents
        if parent.dtype.kind == "f" and (side := sides.of(sides.origins.of(parent))) is not None
    }
    if not taken:
        return step
    sided = {key: _sided(graph, tuple(taken), is_call) for key, graph in graphs.items()}
    return step._replace(values=[*step.values, *taken.values()], attrs=step.attrs | sided)


def pass_sides_in(records: list[Record], sides: Sides) -> None:
    if sides.votes:
        for i, step in steps_of(records, NESTING):
            records[i] = _given_sides(step, sides)
