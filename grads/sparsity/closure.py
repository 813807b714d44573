"""From a web to a pattern: the arguments that some nodes depend on, at any remove."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.ops.primitives.sparse_factors import csgraph, scipy_sparse
from tracer.settings import MACHINE_MEMORY

Matrix = Any
"""A `csr_array` of booleans."""

_FEW = 64  # rows or columns, for which a search each is cheap
_SHALLOW = 6  # edges; most webs are no deeper
_BYTES_FOR_AN_ENTRY = 64  # in all that is made of the pattern


class TooDense(TracerError):
    stands = False


def from_pairs(rows: Any, columns: Any, shape: tuple[int, int]) -> Matrix:
    small = np.int32 if max(shape) < 2**31 else np.int64
    return scipy_sparse.csr_array((np.ones(len(rows), bool), (rows.astype(small), columns.astype(small))), shape=shape)


def product(a: Matrix, b: Matrix) -> Matrix:
    most = np.minimum(a @ np.diff(b.indptr).astype(float), b.shape[1]).sum()
    if most * _BYTES_FOR_AN_ENTRY > MACHINE_MEMORY:
        raise TooDense(
            f"this derivative is not sparse: finding its pattern would take up to {most:.3g} entries.",
            "Look for a sum over everything that many results depend on, or use products: tracer.jvp and tracer.vjp.",
        )
    return a @ b


def _reached(graph: Matrix, starts: Any) -> Any:
    """Which nodes can be reached from these."""
    size, starts = graph.shape[0], np.asarray(starts, graph.indices.dtype)
    arrays = (
        np.ones(graph.nnz + len(starts)),
        np.append(graph.indices, starts),
        np.append(graph.indptr, [graph.nnz + len(starts)]),
    )
    order = csgraph.breadth_first_order(
        scipy_sparse.csr_array(arrays, shape=(size + 1,) * 2), size, return_predecessors=False
    )
    found = np.zeros(size, bool)
    found[order[1:]] = True
    return found


def _by_searches(starts: Matrix, inner: Matrix, ends: Matrix) -> Matrix:
    rows = np.flatnonzero(np.diff(starts.indptr))
    columns = [np.unique(ends[_reached(inner, starts[[row]].indices)].indices) for row in rows]
    return from_pairs(
        np.repeat(rows, list(map(len, columns))), np.concatenate(columns), (starts.shape[0], ends.shape[1])
    )


def _without_circles(starts: Matrix, inner: Matrix, ends: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    count, labels = csgraph.connected_components(inner, connection="strong")
    members, edges = from_pairs(np.arange(len(labels)), labels, (len(labels), count)), inner.tocoo()
    rows, columns = labels[edges.row], labels[edges.col]
    inner = from_pairs(rows[rows != columns], columns[rows != columns], (count, count))
    return starts @ members, inner, members.T.tocsr() @ ends


def dependences(edges: Any, arguments: int, nodes: int, parts: Sequence[Any], size: int) -> Matrix:
    """For each of `size` rows, the arguments that it depends on. Each part pairs rows with nodes."""

    def apart(rows: Any, targets: Any, count: int) -> tuple[Matrix, Matrix]:
        is_joint = targets > arguments
        is_argument = (targets > 0) & ~is_joint
        return (
            from_pairs(rows[is_joint], targets[is_joint] - arguments - 1, (count, nodes - arguments - 1)),
            from_pairs(rows[is_argument], targets[is_argument] - 1, (count, arguments)),
        )

    rows, targets = (np.concatenate([np.zeros(0, int), *(part[k] for part in parts)]) for k in (0, 1))
    front, found = apart(rows, targets, size)
    inner, ends = apart(edges[:, 0] - arguments - 1, edges[:, 1], nodes - arguments - 1)
    steps = 0
    while front.nnz:
        if (steps := steps + 1) == _SHALLOW:
            front, inner, ends = _without_circles(front, inner, ends)
        if steps >= _SHALLOW:
            # A long chain is crossed in strides that double, and only the joints that those land on are kept.
            kept = np.flatnonzero(_reached(inner, front.indices))
            front, inner, ends = front[:, kept], inner[kept][:, kept], ends[kept]
            if 0 < np.count_nonzero(np.diff(front.indptr)) <= _FEW:
                return found + _by_searches(front, inner, ends)
            if 0 < len(np.unique(ends.indices)) <= _FEW:
                return found + _by_searches(*(x.T.tocsr() for x in (ends, inner, front))).T
            ends, inner = ends + product(inner, ends), product(inner, inner)
        found, front = found + product(front, ends), product(front, inner)
    return found
