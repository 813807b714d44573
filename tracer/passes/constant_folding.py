"""Compute at compile time the small nodes whose inputs are all constants."""

from __future__ import annotations

import numpy as np

from tracer.graph import Constant, Graph, Node
from tracer.passes.pipeline import register_pass
from tracer.passes.rewriting import Rewriter, rewrite

_LARGEST = 4096  # elements; a larger constant can cost more to keep and read than to compute


def _fold(_: Rewriter, node: Node) -> list[Constant] | None:
    data = [value.data for value in node.inputs if isinstance(value, Constant)]
    if not data or len(data) < len(node.inputs) or node.may_raise or any(v.size > _LARGEST for v in node.outputs):
        return None
    with np.errstate(all="ignore"):
        result = node.op.kernel(*data, **node.attrs)
    return list(map(Constant, result if node.op.multiple else (result,)))


def fold_constants(graph: Graph) -> Graph:
    return rewrite(graph, _fold)


register_pass("constant_folding", fold_constants, order=10)
