"""Which values can differ between replicas, and the collectives that only some of them would reach."""

from __future__ import annotations

from collections.abc import Sequence

from tracer.errors import TracerError
from tracer.graph import Graph, Node
from tracer.ops.primitives.collectives import all_gather_op, communicates, psum_op, psum_scatter_op
from tracer.ops.primitives.control.bodies import around_loop
from tracer.ops.primitives.control.branching import cond_op
from tracer.ops.primitives.control.custom_vjp import attach_op
from tracer.ops.primitives.control.loops import carry_count, loop_op
from tracer.ops.primitives.control.rewinding import rewind_op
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
    if op is loop_op:
        return _through_loop(node, flags)[:count]
    if op is rewind_op:
        inputs = _through_loop(node, flags[: len(attrs["body"].parameters)])
        return [any(flags) or any(inputs)] * count
    return [any(flags)] * count


def _through_loop(node: Node, flags: list[bool]) -> list[bool]:
    body, carries = node.attrs["body"], carry_count(node.attrs["body"])
    within = around_loop(diverging, body, [flag and i != carries for i, flag in enumerate(flags)], carries)
    uneven = flags[carries] or diverging(body, within)[carries]
    _require_agreement(uneven, node, body)
    return [True] * carries + within[carries:] if uneven else within


def _require_agreement(condition_differs: bool, node: Node, *graphs: Graph) -> None:
    if condition_differs and any(map(communicates, graphs)):
        raise TracerError(
            "a collective lies under a condition that can differ between replicas, so some would wait for ever.",
            "Move the collective out, or make the replicas agree, as in `tracer.psum(condition) > 0`.",
            node.source,
        )
