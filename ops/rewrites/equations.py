"""The passes for SciPy's solvers. What they need is imported only for a graph that has one."""

from __future__ import annotations

from tracer.graph import Graph
from tracer.passes import register_pass
from tracer.passes.rewriting import rewrite


def drop_equations(graph: Graph) -> Graph:
    """No derivative is taken of an optimised graph."""
    if not any(node.op.only_for_derivatives for node in graph.nodes):
        return graph
    return rewrite(graph, lambda _, node: node.inputs[0] if node.op.only_for_derivatives else None)


def solvers_as_loops(graph: Graph) -> Graph:
    if not any(node.op.name == "solve_with" for node in graph.nodes):
        return graph
    from tracer.ops.rewrites.solvers import as_loop

    return rewrite(graph, as_loop)


register_pass("equations", drop_equations, order=5)
register_pass("solvers_as_loops", solvers_as_loops, order=48, engines=("native", "xla"))
