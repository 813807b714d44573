"""Compute each distinct expression once."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from tracer.graph import Constant, Graph, Node, Value
from tracer.passes.pipeline import register_pass
from tracer.passes.rewriting import Rewriter, rewrite

_COMPARED_BY_VALUE = 64  # elements; larger constants are the same only if they are one object


def key_of(attr: Any) -> Any:
    """A key that tells apart what Python calls equal: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(attr, tuple | list):
        return tuple(map(key_of, attr))
    if isinstance(attr, slice):
        return slice, key_of((attr.start, attr.stop, attr.step))
    if isinstance(attr, np.ndarray | np.generic):
        return (type(attr), attr.dtype, attr.shape, attr.tobytes()) if attr.size <= _COMPARED_BY_VALUE else id(attr)
    if isinstance(attr, float | complex):
        return repr(attr)
    return (type(attr), attr) if isinstance(attr, Hashable) else id(attr)


def merge_common_subexpressions(graph: Graph) -> Graph:
    first: dict[Hashable, Node] = {}

    def merge(_: Rewriter, node: Node) -> tuple[Value, ...] | None:
        inputs = tuple([key_of(x.data) if type(x) is Constant else x for x in node.inputs])
        attrs = key_of(list(node.attrs.items())) if node.attrs else ()
        # Under `errstate(...="raise")` the same expression is also a test.
        strict = str(node.errstate) if node.traps_floats else ""
        earlier = first.setdefault((node.op, inputs, attrs, strict), node)
        return None if earlier is node else earlier.outputs

    return rewrite(graph, merge)


register_pass("common_subexpressions", merge_common_subexpressions, order=30)
