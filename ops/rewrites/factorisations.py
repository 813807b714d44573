"""Factorise a matrix once for its inverse and for the systems that are solved with it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.graph import Graph, Node, Value
from tracer.ops.primitives.indexing import getitem_op
from tracer.ops.primitives.linalg import inv_op, solve_op
from tracer.ops.primitives.matmul import matmul_op
from tracer.ops.primitives.shapes import concatenate_op, transpose_op
from tracer.passes import register_pass
from tracer.passes.rewriting import Rewriter, rewrite


def share_factorisations(graph: Graph) -> Graph:
    """The gradient of `slogdet` needs the inverse, which a `solve` gives for the price of more columns.
    A backward pass then multiplies by that inverse, in place of solving with the transpose."""
    inverted = {node.inputs[0] for node in graph.nodes if node.op is inv_op and node.inputs[0].ndim == 2}
    inverses: dict[Value, Value] = {}

    def share(rewriter: Rewriter, node: Node) -> Any:
        if node.op is inv_op:
            inverse = inverses.setdefault(node.inputs[0], node.outputs[0])
            return None if inverse is node.outputs[0] else inverse
        if node.op is not solve_op or node.inputs[1].ndim != 2:
            return None
        a, b = node.inputs
        if a in inverted and a not in inverses:
            columns = b.shape[1]
            both = rewriter.emit(
                solve_op, a, rewriter.emit(concatenate_op, b, np.eye(b.shape[0], dtype=b.dtype), axis=1)
            )
            inverses[a] = rewriter.emit(getitem_op, both, index=(slice(None), slice(columns, None)))
            return rewriter.emit(getitem_op, both, index=(slice(None), slice(columns)))
        transposed = rewriter.producer(a, transpose_op)
        if transposed and transposed.inputs[0] in inverses and node.source and node.source.backward:
            inverse = rewriter.emit(transpose_op, inverses[transposed.inputs[0]], **transposed.attrs)
            return rewriter.emit(matmul_op, inverse, b)
        return None

    return rewrite(graph, share) if inverted else graph


register_pass("factorisations", share_factorisations, order=40)
