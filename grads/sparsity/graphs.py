"""The Jacobian of a graph, for the rules of solvers with many unknowns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tracer.grads.sparsity.closure import TooDense
from tracer.grads.sparsity.colouring import entries_of, jacobian_plan, rows_of
from tracer.grads.sparsity.patterns import jacobian_pattern
from tracer.grads.tape import TapeContext
from tracer.graph import Graph
from tracer.ops.primitives.subgraphs import run
from tracer.spec import Array, shaped
from tracer.tensor import detach

_FEWEST_UNKNOWNS = 100
_FULLEST = 0.1


class Triplets(NamedTuple):
    entries: Array
    rows: Array
    columns: Array


def jacobian_if_sparse(graph: Graph, args: Sequence[Array], position: int) -> Triplets | None:
    """That of its first result in one argument, unless a dense one would serve better."""
    if (size := shaped(args[position]).size) < _FEWEST_UNKNOWNS:
        return None
    with TapeContext(keep_all=True) as tape:
        x = tape.follow(detach(args[position]))
        slots, outputs = [x._spec], run(graph, [*args[:position], x, *args[position + 1 :]])[:1]
    try:
        pattern = jacobian_pattern(tape, slots, outputs)
    except TooDense:
        return None
    if pattern.nnz > _FULLEST * size * size:
        return None
    plan = jacobian_plan(pattern)
    return Triplets(entries_of(plan, tape, slots, outputs), rows_of(plan.pattern), plan.pattern.indices)
