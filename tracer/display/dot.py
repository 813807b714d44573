"""A graph in Graphviz's DOT language."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tracer.display.diagram import ARROW_COLOUR, COLOURS, TEXT_COLOUR, diagram, printable
from tracer.graph import Graph


def as_dot(graph: Graph) -> str:
    lines = [
        f'node [shape=box, style="filled,rounded", fontname=monospace, fontsize=10, fontcolor="{TEXT_COLOUR}"];',
        f'edge [color="{ARROW_COLOUR}"];',
        *_statements(graph, "n"),
    ]
    return "\n".join([f"digraph {_quoted(graph.name)} {{", *(f"  {line}" for line in lines), "}\n"])


def _statements(graph: Graph, prefix: str) -> Iterator[str]:
    """The ids of the boxes are `prefix` and a number, so users' names appear only in labels."""
    boxes, arrows = diagram(graph, None)
    for i, box in enumerate(boxes):
        fill, outline = COLOURS[box.kind]
        label = _quoted("\n".join(filter(None, box.lines)))
        yield f'{prefix}{i} [label={label}, tooltip={_quoted(box.hint)}, fillcolor="{fill}", color="{outline}"];'
    yield from (f"{prefix}{tail} -> {prefix}{head};" for tail, head in arrows)
    for i, node in zip(itertools.count(len(graph.parameters)), graph.nodes):
        for j, inner in enumerate(node.subgraphs):
            cluster = f"{prefix}{i}_{j}_"
            yield f"subgraph cluster_{cluster} {{"
            yield f"  label={_quoted(inner.name)};"
            yield from (f"  {line}" for line in _statements(inner, cluster))
            yield "}"
            if inner.parameters or inner.nodes or inner.results:
                yield f"{prefix}{i} -> {cluster}0 [style=dashed, arrowhead=none];"


def _quoted(text: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"})
    return f'"{printable(text).translate(escapes)}"'
