"""Give BLAS the matrix products in the form that it does best."""

from __future__ import annotations

import math
from typing import Any

from tracer.graph import Graph, Node
from tracer.ops.elementwise import multiply
from tracer.ops.matmul import matmul_op
from tracer.ops.shapes import reshape_op
from tracer.passes import register_pass
from tracer.passes.rewriting import Rewriter, rewrite


def _reshape_product(rewriter: Rewriter, node: Node) -> Any:
    if node.op is not matmul_op:
        return None
    x, y = node.inputs
    if (
        x.ndim > 1
        and y.ndim > 1
        and x.shape[-1] == 1
        and node.outputs[0].dtype.kind == "f"
        and node.source
        and node.source.backward
    ):
        return rewriter.emit(multiply, x, y)  # an outer product
    if x.ndim > 2 and y.ndim <= 2:  # NumPy would call BLAS once for each matrix of the stack
        rows = rewriter.emit(reshape_op, x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))
        return rewriter.emit(reshape_op, rewriter.emit(matmul_op, rows, y), shape=node.outputs[0].shape)
    return None


def fold_products(graph: Graph) -> Graph:
    return rewrite(graph, _reshape_product)


register_pass("products", fold_products, order=25)
