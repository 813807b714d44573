"""What the differentiation and batching rules of control flow share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.functions.batching import map_flat
from tracer.functions.subgraphs import run
from tracer.grads.cotangents import Masked, split
from tracer.graph import Graph
from tracer.ops.indexing import iota
from tracer.ops.shapes import filled, zeros_for
from tracer.ops.subscripting import getitem
from tracer.spec import Array, is_inexact, shaped


def reached(graph: Graph, sources: Sequence[bool]) -> list[bool]:
    """Which results depend on the flagged parameters."""
    found = {value for value, flag in zip(graph.parameters, sources, strict=True) if flag}
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return [value in found for value in graph.results]


def reaching(graph: Graph, targets: Sequence[bool]) -> list[bool]:
    """Which parameters the flagged results depend on."""
    found = {value for value, flag in zip(graph.results, targets, strict=True) if flag}
    for node in reversed(graph.nodes):
        if not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return [value in found for value in graph.parameters]


def around_loop(
    spread: Callable[[Graph, Sequence[bool]], list[bool]], body: Graph, flags: Sequence[bool], carries: int
) -> list[bool]:
    """`flags`, extended to every carry that they spread to in some number of trips."""
    flags = list(flags)
    while True:
        extended = [a or b for a, b in zip(flags[:carries], spread(body, flags), strict=False)] + flags[carries:]
        if extended == flags:
            return flags
        flags = extended


def or_zeros(values: Sequence[Array], likes: Sequence[Array], wanted: Sequence[bool]) -> list[Array]:
    """A tangent or cotangent for just the wanted inexact values: zeros in place of `None`, else `None`."""
    return [
        None if not want or not is_inexact(spec.dtype) else zeros_for(spec) if value is None else value
        for value, spec, want in zip(values, map(shaped, likes), wanted, strict=True)
    ]


def with_mask(cotangent: Any, like: Array) -> Masked:
    """A cotangent in a form that every branch and every trip can give. `None` is dead throughout."""
    spec = shaped(like)
    value, live = (zeros_for(spec), None) if cotangent is None else split(cotangent)
    return Masked(value, filled(spec.shape, cotangent is not None, bool) if live is None else live)


def chosen(values: Sequence[Array], condition: Array, others: Sequence[Array]) -> list[Array]:
    """For each example of a batch, `values` where its condition holds and `others` elsewhere."""
    return [np.where(condition.reshape(-1, *(1,) * (a.ndim - 1)), a, b) for a, b in zip(values, others, strict=True)]


def run_where(graph: Graph, args: Sequence[Array], batched: Sequence[bool], wanted: Array) -> list[Array]:
    """Run `graph` on a batch in which some example is wanted. Each of the others is replaced by that one,
    so it cannot raise, loop for ever or put NaN into a gradient."""
    source = np.where(wanted, iota(wanted.shape[0]), np.argmax(wanted) if wanted.shape[0] != 0 else 0)
    safe = [getitem(x, source) if has else x for x, has in zip(args, batched, strict=True)]
    return map_flat(lambda _, *xs: run(graph, xs), [wanted, *safe], [True, *batched])
