"""Cutting a graph into as few kernels as it allows, with NumPy calls between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from tracer.engines.interface import loops_in
from tracer.engines.native.lowering.scope import can_hold, is_lowered
from tracer.engines.splitting import Run, as_node
from tracer.graph import Constant, Graph, Node, Value


def _is_view(node: Node) -> bool:
    """A view costs nothing on either side, but a copy to pass from one to the other."""
    return (
        node.op.name in ("reshape", "transpose", "broadcast_to", "getitem")
        and len(node.inputs) == 1
        and is_lowered(node)
    )


def _stages(graph: Graph, views: dict[Value, Node]) -> dict[int, list[Node]]:
    """Even stages are kernels and odd ones NumPy's. Each node goes to the earliest that it can."""
    stages: dict[int, list[Node]] = defaultdict(list)
    made_in: dict[Value, int] = {}
    last_check = 0
    for node in graph.nodes:
        stage = max([made_in.get(x, 0) for x in node.inputs], default=0)
        if not (node.outputs and node.outputs[0] in views):
            on_numpy, may_raise = not is_lowered(node), node.may_raise
            if on_numpy or may_raise or loops_in(node):  # a loop may end only because of the checks before it
                stage = max(stage, last_check)
            stage += (stage + on_numpy) % 2
            last_check = stage if may_raise else last_check
            stages[stage].append(node)
        made_in.update(dict.fromkeys(node.outputs, stage))
    return stages


def _with_views(nodes: list[Node], wanted: tuple[Value, ...], views: dict[Value, Node]) -> list[Node]:
    """The nodes, each after the views that it reads."""
    complete: dict[Node, None] = {}

    def include(values: tuple[Value, ...]) -> None:
        for value in values:
            chain = []
            while value in views and views[value] not in complete:
                chain.append(views[value])
                value = chain[-1].inputs[0]
            complete.update(dict.fromkeys(reversed(chain)))

    for node in nodes:
        include(node.inputs)
        complete[node] = None
    include(wanted)
    return list(complete)


def partition(graph: Graph, compile_kernel: Callable[[Graph], Run]) -> Graph:
    """The graph with each kernel as one node."""
    views = {node.outputs[0]: node for node in graph.nodes if _is_view(node)}
    stages = _stages(graph, views)
    if stages.keys() <= {0} and all(map(can_hold, (*graph.parameters, *graph.results))):
        results = tuple(Value(x, x.name) for x in graph.results)  # each has memory of its own, even if it is repeated
        return graph.replace(nodes=(as_node(graph, compile_kernel(graph)).replace(outputs=results),), results=results)
    needed = {x for node in _with_views([], graph.results, views) for x in node.inputs} | set(graph.results)
    nodes: list[Node] = []
    for stage in sorted(stages, reverse=True):
        members = _with_views(stages[stage], (), views)
        made = {value: None for node in members for value in node.outputs}
        used = {x: None for node in members for x in node.inputs if x not in made and type(x) is not Constant}
        if stage % 2:
            nodes += reversed(stages[stage])
        else:
            kernel = Graph(
                tuple(used), tuple(members), tuple(x for x in made if x in needed and x not in views), graph.name
            )
            nodes.append(as_node(kernel, compile_kernel(kernel)))
        needed |= used.keys()
    return graph.replace(nodes=tuple(_with_views(nodes[::-1], graph.results, views)))
