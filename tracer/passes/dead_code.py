"""Drop the nodes that no result needs and that cannot raise."""

from __future__ import annotations

from tracer.graph import Graph
from tracer.passes.pipeline import register_pass


def remove_dead_code(graph: Graph, keeps_errors: bool = True) -> Graph:
    needed = set(graph.results)
    kept = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or (keeps_errors and node.may_raise):
            needed.update(node.inputs)
            kept.append(node)
    return graph.replace(nodes=tuple(reversed(kept)))


register_pass("dead_code", remove_dead_code, order=45)
register_pass("dead_code_again", remove_dead_code, order=70)
