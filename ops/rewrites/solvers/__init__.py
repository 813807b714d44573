"""Solvers as loops, for the engines that compile those. Each takes the steps that SciPy would take.

A loop deals only with the ordinary case. If it meets anything else, SciPy is called after all, and gives its own
errors and warnings.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.graph import Constant, Graph, Node, Value
from tracer.ops.primitives.control.branching import branch
from tracer.ops.primitives.solvers.calls import TEXT, arguments_of, checksum, leaves_of, solve_op
from tracer.ops.primitives.subgraphs import cast_like, run
from tracer.ops.rewrites.solvers import kronrod, roots, runge_kutta
from tracer.passes.expansion import tracing_lock
from tracer.passes.rewriting import Rewriter
from tracer.spec import Array
from tracer.symbolic.bodies import trace_body

_AS_LOOPS = roots.AS_LOOPS | kronrod.AS_LOOPS | runge_kutta.AS_LOOPS
"""By solver: from its arguments to its result and whether that holds, or `None` if it has no loop for them."""


def _callback(graph: Graph, captures: Sequence[Array]) -> Any:
    """A function that inlines the graph. No loop takes a callback with several results, so that stays a graph."""

    def call(*args: Array) -> Array:
        return run(graph, [*args, *captures])[0]

    call.graph = graph  # type: ignore[attr-defined]
    return call if len(graph.results) == 1 else graph


def as_loop(rewriter: Rewriter, node: Node) -> list[Value] | None:
    attrs = node.attrs
    if node.op is not solve_op or attrs["solver"] not in _AS_LOOPS or "as_is" in attrs or node.size_names:
        return None

    variables = [x for x in node.inputs if type(x) is not Constant or x.shape]

    def replacement(*given: Array) -> Sequence[Array]:
        args = [dict(zip(variables, given, strict=True)).get(x, getattr(x, "data", None)) for x in node.inputs]
        arguments = arguments_of(args, attrs, _callback)
        if Graph in map(type, arguments.values()) or (found := _AS_LOOPS[attrs["solver"]](**arguments)) is None:
            return solve_op(*args, **attrs, as_is=True)  # type: ignore[no-any-return]
        leaves = leaves_of(found[0]) | {TEXT: checksum(found[0])}
        results = [
            cast_like(leaves[path], like) for (path, *_), like in zip(attrs["results"], node.outputs, strict=True)
        ]
        return branch(found[1], lambda: results, lambda: list(solve_op(*args, **attrs, as_is=True, rare=True)))  # type: ignore[no-any-return]

    with tracing_lock:
        return rewriter.inline(trace_body(replacement, variables, attrs["solver"])[0], variables)
