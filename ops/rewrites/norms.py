"""Spell a Euclidean norm out, so that the other passes and the engines see its products and sums."""

from __future__ import annotations

from typing import Any

from tracer.graph import Graph, Node
from tracer.ops.primitives.norms import euclidean_norm_op, spelled_norm
from tracer.passes import register_pass
from tracer.passes.rewriting import Rewriter, rewrite


def _expand(rewriter: Rewriter, node: Node) -> Any:
    return spelled_norm(rewriter.emit, node.inputs[0], node.attrs["axis"]) if node.op is euclidean_norm_op else None


def expand_norms(graph: Graph) -> Graph:
    return rewrite(graph, _expand)


register_pass("norms", expand_norms, order=12)
