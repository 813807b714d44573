"""Steering XLA clear of a trap: when it fuses a reduction of a deep chain of ops into a concatenation
or a pad, the kernel that it makes takes exponential time."""

from __future__ import annotations

import numpy as np

from tracer.graph import Graph, Value
from tracer.interop.lazy import lax
from tracer.spec import Array

DEEP = 100  # ops in a row


def deep_reductions(graph: Graph) -> tuple[set[Value], set[Value]]:
    """The reductions that must not be fused onward, and the values that come from the others.
    Those others lead only through elementwise ops to results, which are safe unless they are joined."""
    moved: set[Value] = set()
    for node in reversed(graph.nodes):
        if node.op.ufunc is None or not moved.isdisjoint(node.outputs):
            moved.update(node.inputs)
    fenced: set[Value] = set()
    unsafe: set[Value] = set()
    depths: dict[Value, int] = {}
    for node in graph.nodes:
        depth = 1 + max((depths.get(value, 0) for value in node.inputs), default=0)
        for value in node.outputs:
            depths[value] = depth
            if depth > DEEP and node.op.fresh is True and any(x.size > value.size for x in node.inputs):
                (fenced if value in moved else unsafe).add(value)
                depths[value] = 0
            elif not unsafe.isdisjoint(node.inputs):
                unsafe.add(value)
    return fenced, unsafe


def fence(array: Array) -> Array:
    """`array`, through a loop of no trips, which XLA cannot fuse across."""
    return lax.fori_loop(0, lax.optimization_barrier(np.int32(0)), lambda _, x: x + x, array)
