"""Give BLAS the matrix products in the form that it does best."""

from __future__ import annotations

import math
from typing import Any

from tracer.graph import Graph, Node
from tracer.ops.primitives.elementwise import multiply
from tracer.ops.primitives.matmul import matmul_op
from tracer.ops.primitives.reductions import sum_op
from tracer.ops.primitives.shapes import reshape_op, transpose_op
from tracer.passes import register_pass
from tracer.passes.rewriting import Rewriter, rewrite

_LONG, _IN_BLOCKS = 4096, 1 << 18  # elements; a larger sum is left for the pass that works in blocks


def _inner_product(rewriter: Rewriter, node: Node) -> Any:
    """The cotangent of a scalar factor, without storing the product that it sums."""
    total, product = node.outputs[0], rewriter.producer(node.inputs[0], multiply)
    if total.size != 1 or total.dtype != float or not product or not (node.source and node.source.backward):
        return None
    if not _LONG <= node.inputs[0].size <= _IN_BLOCKS or rewriter.uses(node.inputs[0]) > 1:
        return None
    if any((x.shape, x.dtype) != (node.inputs[0].shape, total.dtype) for x in product.inputs):
        return None
    result = rewriter.emit(matmul_op, *(rewriter.emit(reshape_op, x, shape=(x.size,)) for x in product.inputs))
    return rewriter.emit(reshape_op, result, shape=total.shape) if total.shape else result


def _transposed_product(rewriter: Rewriter, node: Node) -> Any:
    """The gradient of `x @ w.T` is the transpose of a product. BLAS can make it in the layout of `w`."""
    product, axes = rewriter.producer(node.inputs[0], matmul_op), node.attrs["axes"]
    if not (product and node.source and node.source.backward) or rewriter.uses(node.inputs[0]) > 1:
        return None
    rank = len(axes)
    if axes != (*range(rank - 2), rank - 1, rank - 2) or any(x.ndim != rank for x in product.inputs):
        return None
    return rewriter.emit(matmul_op, *(rewriter.emit(transpose_op, x, axes=axes) for x in product.inputs[::-1]))


def _reshape_product(rewriter: Rewriter, node: Node) -> Any:
    if node.op is sum_op:
        return _inner_product(rewriter, node)
    if node.op is transpose_op:
        return _transposed_product(rewriter, node)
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
