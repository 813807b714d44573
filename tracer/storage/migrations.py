"""Bringing a graph from an older file up to date, by replacing the ops that this release no longer has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracer.graph import Graph, Node, Value
from tracer.op import Op
from tracer.passes.rewriting import Rewriter, rewrite
from tracer.storage.errors import Malformed


class Retired(NamedTuple):
    """An op that only files up to `last_version` may name. Its shape rule verifies their nodes, and it never runs."""

    op: Op
    last_version: int
    replace: Callable[[Rewriter, Node], Sequence[Value]]


RETIRED: dict[str, Retired] = {}
"""By name. `tracer.ops` fills it."""


def retired_ops(version: int) -> dict[str, Op]:
    return {name: retired.op for name, retired in RETIRED.items() if version <= retired.last_version}


def migrated(graph: Graph) -> Graph:
    """`graph` without retired ops at any depth. Subgraphs that were shared still are."""
    done: dict[Graph, Graph] = {}

    def convert(attr: Any) -> Any:
        if isinstance(attr, Graph) and attr not in done:
            nodes = (node.replace(attrs={key: convert(x) for key, x in node.attrs.items()}) for node in attr.nodes)
            done[attr] = rewrite(attr.replace(nodes=tuple(nodes)), _replacement)
        return done[attr] if isinstance(attr, Graph) else attr

    convert(graph)
    return done[graph]


def _replacement(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    retired = RETIRED.get(node.op.name)
    if retired is None or retired.op is not node.op:
        return None
    try:
        return retired.replace(rewriter, node)
    except (TypeError, ValueError, IndexError, OverflowError) as error:  # from the shape rule of a new node
        raise Malformed(f"the node `{node.name}` is not a valid use of `{node.op.name}` ({error!r:.200})") from None
