"""Move the signs and constant factors of a backward pass to where they cost nothing.

Only derivatives are touched: this may change the sign of a zero, and the order of two roundings.
"""

from __future__ import annotations

from typing import Any

from tracer.graph import Constant, Graph, Node, Value
from tracer.ops.primitives import elementwise as ew
from tracer.ops.primitives.reductions import sum_op
from tracer.passes import register_pass
from tracer.passes.rewriting import Rewriter, rewrite


def _scaled(node: Node) -> tuple[Any, Value] | None:
    """`(c, x)` if the node computes `c * x` for a constant `c`, in the shape and dtype of `x`."""
    x, factor = node.inputs[0], -1
    if node.op is ew.multiply:
        x, constant = node.inputs[::-1] if type(x) is Constant else node.inputs
        if not isinstance(constant, Constant) or constant.shape or not 1e-6 < abs(constant.data) < 1e6:
            return None
        factor = constant.data
    elif node.op is not ew.negative:
        return None
    return (factor, x) if x.dtype == node.outputs[0].dtype and not x.weak else None


def _factor_of(rewriter: Rewriter, value: Value) -> tuple[Any, Value] | None:
    node = rewriter.producer(value)
    return _scaled(node) if node and node.source and node.source.backward else None


def _times(rewriter: Rewriter, factor: Any, x: Value) -> Any:
    return (
        x if factor == 1 else rewriter.emit(ew.negative, x) if factor == -1 else rewriter.emit(ew.multiply, x, factor)
    )


def _past_zero_wins(rewriter: Rewriter, node: Node) -> Any:
    product, factor = (_factor_of(rewriter, x) for x in node.inputs)
    if not product or product[0] != -1:
        return None
    unsigned = factor[1] if factor and factor[0] == -1 else node.inputs[1]
    return rewriter.emit(ew.negative, rewriter.emit(ew.zero_wins, product[1], unsigned))


def _move(rewriter: Rewriter, node: Node) -> Any:
    if node.op is ew.zero_wins and node.outputs[0].dtype.kind == "f":
        return _past_zero_wins(rewriter, node)
    if not (node.source and node.source.backward and node.op in (ew.multiply, ew.negative, ew.divide, sum_op)):
        return None
    if node.outputs[0].dtype.kind != "f" or any(x.dtype != node.outputs[0].dtype and not x.weak for x in node.inputs):
        return None
    if outer := _scaled(node):
        inner = _factor_of(rewriter, outer[1])
        return _times(rewriter, outer[0] * inner[0], inner[1]) if inner else None
    for i, operand in enumerate(node.inputs):
        inner = _factor_of(rewriter, operand)
        # A sign goes on until an addition takes it in, unless it would then apply to more elements.
        if inner and inner[0] == -1 and operand.size >= node.outputs[0].size:
            inputs = (*node.inputs[:i], inner[1], *node.inputs[i + 1 :])
            return rewriter.emit(ew.negative, rewriter.emit(node.op, *inputs, **node.attrs))
    return None


def move_signs(graph: Graph) -> Graph:
    return rewrite(graph, _move)


register_pass("signs", move_signs, order=18)
