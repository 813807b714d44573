"""The Laplacian of a graph whose weights are traced."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.interop.overrides import Unsupported, implements
from tracer.ops.primitives.casts import as_inexact, asarray, cast
from tracer.ops.primitives.indexing import ARRAY, add_at_op, gathered
from tracer.ops.primitives.shapes import filled
from tracer.ops.primitives.sparse_factors import scipy_sparse
from tracer.ops.scipy.sparse import Sparse, Triplets, converted, rearranged, with_dtype
from tracer.ops.scipy.sparse_arithmetic import dense


def _links(graph: Any, symmetrized: bool) -> Triplets:
    """Without those from a node to itself."""
    entries, rows, columns = (graph if type(graph) is Sparse else rearranged(scipy_sparse.coo_array, graph)).triplets()
    between = np.flatnonzero(rows != columns)
    entries, rows, columns = gathered(entries, between), rows[between], columns[between]
    if symmetrized:
        return Triplets(np.append(entries, np.conjugate(entries)), np.append(rows, columns), np.append(columns, rows))
    return Triplets(entries, rows, columns)


@implements("scipy.sparse.csgraph.laplacian")
def _laplacian(
    csgraph: Any,
    normed: Any = False,
    return_diag: Any = False,
    use_out_degree: Any = False,
    *,
    dtype: Any = None,
    symmetrized: Any = False,
    copy: Any = True,
    form: Any = "array",
) -> Any:
    if not copy or form != "array":
        raise Unsupported("`scipy.sparse.csgraph.laplacian` is traced as a new array.", "Leave out `copy` and `form`.")
    graph = csgraph if type(csgraph) is Sparse else asarray(csgraph)
    if graph.shape != (size := graph.shape[0],) * 2:
        raise ValueError("csgraph must be a square matrix or array")
    entries, rows, columns = _links(graph, symmetrized)
    entries, nodes = as_inexact(entries) if normed else entries, np.arange(size)
    degrees = add_at_op(filled((size,), 0, entries.dtype), entries, rows if use_out_degree else columns, index=(ARRAY,))
    diagonal = degrees
    if normed:
        diagonal, degrees = cast(degrees != 0, entries.dtype), np.sqrt(np.where(degrees == 0, 1, degrees))
        entries = entries / gathered(degrees, rows) / gathered(degrees, columns)
    kind = scipy_sparse.coo_matrix if type(graph) is Sparse and graph.is_matrix else scipy_sparse.coo_array
    places = np.append(rows, nodes), np.append(columns, nodes)
    matrix = rearranged(lambda data: kind((data, places), graph.shape), np.append(-entries, diagonal))
    matrix = with_dtype(matrix.distinct(), dtype)
    if type(graph) is not Sparse:
        matrix = dense(matrix)
    elif graph.format == "dia" and not (normed or symmetrized):
        matrix = converted(matrix, lambda positions: positions.todia(), "dia")
    return (matrix, cast(degrees, matrix.dtype)) if return_diag else matrix
