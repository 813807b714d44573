"""Reductions over short or leading axes, where NumPy spends its time starting inner loops."""

from __future__ import annotations

import math
import string
from typing import Any

import numpy as np

from tracer.graph import Graph, Node, Value
from tracer.ops.primitives.casts import astype_op, copy_op
from tracer.ops.primitives.elementwise import multiply
from tracer.ops.primitives.matmul import matmul_op
from tracer.ops.primitives.reductions import max_op, min_op, sum_of_products_op, sum_op
from tracer.ops.primitives.shapes import reshape_op, transpose_op
from tracer.passes import register_pass
from tracer.passes.rewriting import Rewriter, rewrite

_WORTHWHILE = 4096  # elements
_SUMMED_IN_ORDER = 128  # up to this length NumPy does not sum pairwise either
_SHORT = 16


def _faster(rewriter: Rewriter, node: Node) -> Any:
    if node.op not in (sum_op, max_op, min_op) or node.inputs[0].size < _WORTHWHILE:
        return None
    x, out, axes = node.inputs[0], node.outputs[0], sorted(node.attrs["axis"])
    length = math.prod(x.shape[i] for i in axes)
    trailing, leading = axes == list(range(x.ndim - len(axes), x.ndim)), axes == list(range(len(axes)))
    if trailing == leading or length == 1 or x.size == length or not (x.dtype == bool or x.dtype.char in "fd"):
        return None
    rows = (x.size // length, length) if trailing else (length, x.size // length)
    if node.op is not sum_op:
        if not trailing or length > _SHORT:
            return None
        columns = rewriter.emit(transpose_op, rewriter.emit(reshape_op, x, shape=rows), axes=(1, 0))
        result = rewriter.emit(node.op, rewriter.emit(copy_op, columns, order="C"), axis=(0,), keepdims=False)
    elif trailing and length > _SUMMED_IN_ORDER:
        return None
    else:
        result = _fused_sum(rewriter, x, axes, out) or _by_blas(rewriter, x, rows, trailing)
    result = result if result.dtype == out.dtype else rewriter.emit(astype_op, result, dtype=out.dtype)
    return result if result.shape == out.shape else rewriter.emit(reshape_op, result, shape=out.shape)


def _fused_sum(rewriter: Rewriter, x: Value, axes: list[int], out: Value) -> Any:
    """A product that is only summed need not be stored."""
    node = rewriter.producer(x, multiply)
    if not node or rewriter.uses(x) > 1 or any((y.shape, y.dtype) != (x.shape, out.dtype) for y in node.inputs):
        return None
    labels = string.ascii_letters[: x.ndim]
    kept = "".join(label for i, label in enumerate(labels) if i not in axes)
    return rewriter.emit(sum_of_products_op, *node.inputs, subscripts=f"{labels},{labels}->{kept}", shape=out.shape)


def _by_blas(rewriter: Rewriter, x: Value, rows: tuple[int, int], trailing: bool) -> Any:
    if x.dtype == bool:
        x = rewriter.emit(astype_op, x, dtype=np.dtype(np.float32 if trailing else float))
    matrix, ones = rewriter.emit(reshape_op, x, shape=rows), np.ones(rows[trailing], x.dtype)
    return rewriter.emit(matmul_op, matrix, ones) if trailing else rewriter.emit(matmul_op, ones, matrix)


def speed_up_reductions(graph: Graph) -> Graph:
    return rewrite(graph, _faster)


register_pass("short_axes", speed_up_reductions, order=60, engines=["graph"])
