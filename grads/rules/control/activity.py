"""Which values of a body carry a derivative, and which are the same array as a parameter, updated."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tracer.context import Attrs
from tracer.grads.registry import gradient_of
from tracer.graph import Graph, Value
from tracer.ops.primitives.control.bodies import around_loop, reaching
from tracer.ops.primitives.control.loops import carry_count
from tracer.ops.primitives.subgraphs import replacements
from tracer.spec import is_inexact


def varying(graph: Graph, sources: Sequence[bool]) -> list[bool]:
    """Which results have a derivative with respect to the flagged parameters."""
    found = varying_values(graph, sources)
    return [value in found for value in graph.results]


def varying_values(graph: Graph, sources: Sequence[bool]) -> set[Value]:
    found = {value for value, flag in zip(graph.parameters, sources, strict=True) if flag}
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs):
            gradient = gradient_of(node.op)
            moving = tuple(i for i, x in enumerate(node.inputs) if x in found)
            moving = moving if gradient is None else tuple(i for i in moving if gradient.needs(i) is not None)
            flags = gradient.reaches(node.attrs, moving) if gradient and gradient.reaches else None
            outputs = zip(node.outputs, flags or [bool(moving)] * len(node.outputs), strict=True)
            found.update(value for value, flag in outputs if flag and is_inexact(value.dtype))
    return found


def flagged(graph: Graph, positions: Collection[int]) -> list[bool]:
    return [i in positions for i in range(len(graph.parameters))]


def varying_in_loop(attrs: Attrs, positions: tuple[int, ...]) -> list[bool]:
    """Which parameters of a loop's body vary, on some trip, with the inputs at these positions."""
    body: Graph = attrs["body"]
    return body.derived(
        ("varying", positions, replacements.get()),
        lambda: around_loop(varying, body, flagged(body, positions), carry_count(body)),
    )


def active_in_loop(attrs: Attrs, asked: tuple[int, ...], seeded: Collection[int]) -> tuple[int, ...]:
    """The parameters that lie between an input that is asked for and a result that has a cotangent."""
    body, n = attrs["body"], carry_count(attrs["body"])
    used = around_loop(reaching, body, [i in seeded for i in range(n + 1)], n)
    return tuple(i for i, varies in enumerate(varying_in_loop(attrs, asked)) if varies and (i > n or used[i]))


def origins(graph: Graph, through_views: bool = False) -> dict[Value, frozenset[int]]:
    """For each array that is a parameter or may be an update of one, the positions of those parameters."""
    found = {value: frozenset([i]) for i, value in enumerate(graph.parameters) if value.shape}
    passing = ("setitem", "add_at", *(("getitem", "transpose", "reshape") if through_views else ()))
    for node in graph.nodes:
        if node.op.name == "cond":
            arms = [node.attrs["on_true"], node.attrs["on_false"]]
            inner = [
                [within.get(x, ()) for x in arm.results] for arm, within in zip(arms, map(origins, arms), strict=True)
            ]
            sources = [[node.inputs[i + 1] for i in (*yes, *no)] for yes, no in zip(*inner, strict=True)]
        else:
            count = len(node.outputs) if node.op.name == "loop" else node.op.name in passing
            sources = [[x] for x in node.inputs[:count]]
        for value, inputs in zip(node.outputs, sources, strict=False):
            if positions := frozenset().union(*(found.get(x, ()) for x in inputs)):
                found[value] = positions
    return found
