"""The text form of a graph."""

from __future__ import annotations

import textwrap
from typing import Any

from tracer.graph import Constant, Graph, Node, Value


def as_text(graph: Graph) -> str:
    lines = [f"graph {graph.name}({', '.join(map(repr, graph.parameters))}):"]
    for node in graph.nodes:
        lines.append(f"  {node_text(node)}")
        lines.extend(textwrap.indent(as_text(subgraph), "    ") for subgraph in node.subgraphs)
    lines.append(f"  return {', '.join(map(value_text, graph.results))}")
    return "\n".join(lines)


def node_text(node: Node) -> str:
    arguments = [*map(value_text, node.inputs), *(f"{key}={attr_text(attr)}" for key, attr in node.attrs.items())]
    targets = f"{', '.join(map(repr, node.outputs))} = " if node.outputs else ""
    origin = f"  # {node.source}{', backward' * node.source.backward}" if node.source else ""
    return f"{targets}{node.op.name}({', '.join(arguments)}){origin}"


def value_text(value: Value) -> str:
    if not isinstance(value, Constant):
        return value.name
    return f"<{value}>" if value.shape else str(value.data)


def attr_text(attr: Any) -> str:
    if isinstance(attr, Graph):
        return attr.name
    if isinstance(attr, slice):
        parts = (attr.start, attr.stop) if attr.step is None else (attr.start, attr.stop, attr.step)
        return ":".join("" if part is None else str(part) for part in parts)
    if isinstance(attr, tuple):
        return f"({', '.join(map(attr_text, attr))}{',' * (len(attr) == 1)})"
    if isinstance(attr, str) and not attr.isidentifier():
        return repr(attr)
    return "..." if attr is ... else str(attr)
