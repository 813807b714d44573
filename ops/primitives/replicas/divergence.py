"""Which values can differ between replicas, and the collectives that only some of them would reach."""

from __future__ import annotations

from collections.abc import Sequence

from tracer.errors import TracerError
from tracer.graph import Graph, Node
from tracer.ops.primitives.collectives import all_gather_op, communicates, psum_op, psum_scatter_op
from tracer.ops.primitives.control.bodies import around_loop
from tracer.ops.primitives.control.branching import cond_op
from tracer.ops.primitives.control.custom_vjp import attach_op
from tracer.ops.primitives.control.scanning import scan_op
from tracer.ops.primitives.control.while_loops import rewind_op, while_op
from tracer.ops.primitives.subgraphs import call_op


def diverging(graph: Graph, sources: Sequence[bool]) -> list[bool]:
    """Which results can differ between replicas, if the flagged parameters do."""
    found = {value for value, flag in zip(graph.parameters, sources, strict=True) if flag}
    for node in graph.nodes:
        flags = _through(node, [value in found for value in node.inputs])
        found.update(value for value, flag in zip(node.outputs, flags, strict=True) if flag)
    return [value in found for value in graph.results]


def _through(node: Node, flags: list[bool]) -> list[bool]:
    op, attrs, count = node.op, node.attrs, len(node.outputs)
    if op in (psum_op, all_gather_op, psum_scatter_op):
        return [op is psum_scatter_op]
    if op is call_op:
        return diverging(attrs["graph"], flags)
    if op is attach_op:
        return flags[:count]
    if op is cond_op:
        branches = attrs["on_true"], attrs["on_false"]
        _require_agreement(flags[0], node, *branches)
        return [flags[0] or any(pair) for pair in zip(*(diverging(b, flags[1:]) for b in branches), strict=True)]
    if op is scan_op:
        flags = around_loop(diverging, attrs["body"], flags, attrs["carries"])
        return flags[: attrs["carries"]] + diverging(attrs["body"], flags)[attrs["carries"] :]
    if op is while_op:
        return _through_while(node, flags)[:count]
    if op is rewind_op:
        totals, inputs = flags[:count], _through_while(node, flags[count:])
        uneven = diverging(attrs["test"], inputs)[0]
        _require_agreement(uneven, node, attrs["backward"])
        return around_loop(diverging, attrs["backward"], [t or uneven for t in totals] + inputs, count)[:count]
    return [any(flags)] * count


def _through_while(node: Node, flags: list[bool]) -> list[bool]:
    test, body = node.attrs["test"], node.attrs["body"]
    carries = len(body.results)
    flags = around_loop(diverging, body, flags, carries)
    (uneven,) = diverging(test, flags)
    _require_agreement(uneven, node, test, body)
    return [True] * carries + flags[carries:] if uneven else flags


def _require_agreement(condition_differs: bool, node: Node, *graphs: Graph) -> None:
    if condition_differs and any(map(communicates, graphs)):
        raise TracerError(
            "a collective lies under a condition that can differ between replicas, so some would wait for ever.",
            "Move the collective out, or make the replicas agree, as in `tracer.psum(condition) > 0`.",
            node.source,
        )
