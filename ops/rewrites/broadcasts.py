"""Let elementwise ops broadcast their operands themselves."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.graph import Constant, Graph, Node, Value
from tracer.ops.primitives.families import batch_elementwise
from tracer.ops.primitives.shapes import broadcast_op
from tracer.passes import register_pass
from tracer.passes.rewriting import Rewriter, rewrite
from tracer.values.snapshots import compact


def _unbroadcast(rewriter: Rewriter, value: Value) -> Value:
    if type(value) is Constant:
        if value.shape and (core := compact(value.data)) is not value.data:
            return Constant(core.reshape(())[()] if core.size == 1 else np.array(core))
    elif (node := rewriter.producer(value, broadcast_op)) and not node.inputs[0].weak:
        return node.inputs[0]
    return value


def _sink(rewriter: Rewriter, node: Node) -> Any:
    if node.op.batch is not batch_elementwise or node.op.multiple or node.outputs[0].size == 0:
        return None
    inputs = tuple([_unbroadcast(rewriter, value) for value in node.inputs])
    if inputs == node.inputs:
        return None
    result, shape = rewriter.emit(node.op, *inputs, **node.attrs), node.outputs[0].shape
    return result if result.shape == shape else rewriter.emit(broadcast_op, result, shape=shape)


def sink_broadcasts(graph: Graph) -> Graph:
    return rewrite(graph, _sink)


register_pass("broadcasts", sink_broadcasts, order=15)
