"""Drop the ops that change nothing, and use cheaper ones that give the very same bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.graph import Constant, Graph, Node, Value
from tracer.ops.primitives import elementwise as ew
from tracer.ops.primitives.casts import astype_op, copy_op, stop_gradient_op
from tracer.ops.primitives.indexing import add_at_op, getitem_op
from tracer.ops.primitives.shapes import reshape_op, transpose_op
from tracer.passes import register_pass
from tracer.passes.rewriting import Rewriter, rewrite
from tracer.values.sizes import Size
from tracer.values.snapshots import compact

_DECIDING = {"bitwise_or": True, "logical_or": True, "bitwise_and": False, "logical_and": False}
"""The operand that settles the result by itself."""


def uniform_value(value: Value) -> Any:
    """The one number that a constant consists of, if it does."""
    if not isinstance(value, Constant) or type(value.data) is Size:
        return None
    core = compact(value.data) if isinstance(value.data, np.ndarray) else np.asarray(value.data)
    return core.item() if core.size == 1 else None


def _alike(a: Value, b: Value) -> bool:
    return (a.shape, a.dtype, a.weak) == (b.shape, b.dtype, b.weak)


def _negated(rewriter: Rewriter, value: Value) -> Value | None:
    node = rewriter.producer(value, ew.negative)
    return node.inputs[0] if node else None


def _simplify(rewriter: Rewriter, node: Node) -> Value | None:
    op, inputs = node.op, node.inputs
    if op.multiple or not inputs:
        return None
    x, y, out = inputs[0], inputs[-1], node.outputs[0]
    if op in (stop_gradient_op, ew.positive, astype_op, reshape_op) or (op is copy_op and x.ndim == 1):
        if _alike(x, out):
            return x
        inner = rewriter.producer(x, reshape_op) if op is reshape_op else None
        return rewriter.emit(op, inner.inputs[0], **node.attrs) if inner else None
    if op is transpose_op and (inner := rewriter.producer(x, op)):
        axes = tuple(inner.attrs["axes"][i] for i in node.attrs["axes"])
        return inner.inputs[0] if axes == tuple(sorted(axes)) else rewriter.emit(op, inner.inputs[0], axes=axes)
    if (
        op is getitem_op
        and _alike(x, out)
        and all(part in (slice(None), slice(None, None, 1), ...) for part in node.attrs["index"])
    ):
        return x
    if op is ew.keep_op and _alike(x, out) and uniform_value(y) is True:
        return x
    if op.name in _DECIDING and x.dtype == y.dtype == bool:
        return _simplify_logic(_DECIDING[op.name], x, y, out)
    return _simplify_real(rewriter, node, x, y, out) if out.dtype.kind == "f" else None


def _simplify_logic(deciding: bool, x: Value, y: Value, out: Value) -> Value | None:
    for constant, other in ((x, y), (y, x)):
        if (flag := uniform_value(constant)) is not None:
            result = constant if flag is deciding else other
            return result if _alike(result, out) else None
    return None


def _simplify_real(rewriter: Rewriter, node: Node, x: Value, y: Value, out: Value) -> Any:
    op = node.op
    if op is ew.negative:
        return _negated(rewriter, x)
    if op is ew.multiply:
        for a, b in ((x, y), (y, x)):
            if _alike(a, out) and (factor := uniform_value(b)) in (1, -1):
                return a if factor == 1 else _negated(rewriter, a) or rewriter.emit(ew.negative, a)
    elif op in (ew.divide, ew.power) and _alike(x, out) and not out.weak:
        if uniform_value(y) == 1:
            return x
        if op is ew.power and uniform_value(y) == 2:
            return rewriter.emit(ew.multiply, x, x)
    elif op in (ew.add, ew.subtract) and x.dtype == y.dtype == out.dtype:
        if minus := _negated(rewriter, y):
            return rewriter.emit(ew.subtract if op is ew.add else ew.add, x, minus)
        if op is ew.add:
            if minus := _negated(rewriter, x):
                return rewriter.emit(ew.subtract, y, minus)
            return _scatter_into(rewriter, x, y, out) or _scatter_into(rewriter, y, x, out)
    return None


def _scatter_into(rewriter: Rewriter, total: Value, piece: Value, out: Value) -> Any:
    """The gradient of a slice is added where it belongs, not to zeros that are then added whole."""
    node = rewriter.producer(piece, add_at_op)
    if (
        node
        and node.source
        and node.source.backward
        and _alike(total, out)
        and _alike(piece, out)
        and uniform_value(node.inputs[0]) == 0
    ):
        return rewriter.emit(add_at_op, total, *node.inputs[1:], **node.attrs)
    return None


def remove_identities(graph: Graph) -> Graph:
    return rewrite(graph, _simplify)


register_pass("identities", remove_identities, order=20)
