"""What a picture of a graph shows: boxes and arrows, folded until there are few enough to read."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tracer.display.text import node_text, value_text
from tracer.graph import Constant, Graph, Node, Value

_MAX_PORTS = 8  # more parameters or results than this share one box
_HINTED = 12  # lines

COLOURS = {
    "parameter": ("#d9f0dd", "#4c9a5f"),
    "forward": ("#dfeafb", "#5585c9"),
    "backward": ("#fde6cf", "#cf8334"),
    "result": ("#e8e8ec", "#85858f"),
}
"""The fill and the outline of each kind of box. Fills are light and opaque, so dark text reads in any theme."""
TEXT_COLOUR, ARROW_COLOUR = "#1c2128", "#8b919a"


class Box(NamedTuple):
    kind: str
    lines: tuple[str, ...]
    hint: str
    folded: bool = False


class Diagram(NamedTuple):
    boxes: list[Box]
    arrows: list[tuple[int, int]]


def diagram(graph: Graph, max_boxes: int | None) -> Diagram:
    """At most `max_boxes` for the nodes, and a few more for parameters and results."""
    if max_boxes is not None and (not isinstance(max_boxes, int) or max_boxes < 1):
        raise ValueError(f"max_boxes must be a positive integer or None, not {max_boxes!r}")
    boxes: list[Box] = []
    makers: dict[Value, int] = {}
    arrows: dict[tuple[int, int], None] = {}

    def add(box: Box, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        arrows.update(((makers[value], len(boxes)), None) for value in inputs if value in makers)
        makers.update(dict.fromkeys(outputs, len(boxes)))
        boxes.append(box)

    for values in _ports(graph.parameters, max_boxes):
        add(_port_box("parameter", values[0].name, values), (), values)
    for nodes in _groups(graph.nodes, max_boxes):
        box = _node_box(nodes[0]) if len(nodes) == 1 else _group_box(nodes)
        add(box, [x for node in nodes for x in node.inputs], [y for node in nodes for y in node.outputs])
    for i, values in enumerate(_ports(graph.results, max_boxes)):
        add(_port_box("result", "result" if len(graph.results) == 1 else f"result {i}", values), values, ())
    return Diagram(boxes, list(arrows))


def count_ops(graph: Graph) -> str:
    count = sum(1 for _ in graph.walk())
    return f"{count:,} op{'s' * (count != 1)}"


def printable(text: str) -> str:
    """Neither XML nor DOT can hold control characters."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def _ports(values: Sequence[Value], max_boxes: int | None) -> list[Sequence[Value]]:
    return [values] if max_boxes and len(values) > _MAX_PORTS else [[value] for value in values]


def _groups(nodes: Sequence[Node], max_boxes: int | None) -> list[list[Node]]:
    """A box for each node, else for each source line, else for each stretch of lines.
    Only neighbours are merged, so the arrows still form no cycle."""
    if max_boxes is None or len(nodes) <= max_boxes:
        return [[node] for node in nodes]
    runs = [list(run) for _, run in itertools.groupby(nodes, lambda node: node.source)]
    if len(runs) <= max_boxes:
        return runs
    # Stretches have many arrows each, so fewer of them fit.
    size = math.ceil(len(runs) / math.ceil(max_boxes / 5))
    return [list(itertools.chain(*runs[i : i + size])) for i in range(0, len(runs), size)]


def _port_box(kind: str, name: str, values: Sequence[Value]) -> Box:
    if len(values) == 1:
        return Box(kind, (name, str(values[0])), repr(values[0]))
    return Box(kind, (f"{len(values)} {kind}s",), _hint(list(map(repr, values))), folded=True)


def _node_box(node: Node) -> Box:
    inner = node.subgraphs
    title = node.op.name
    if inner:
        title += f": {' + '.join(map(count_ops, inner))}"
    elif any(isinstance(x, Constant) for x in node.inputs):
        title += f"({', '.join(map(_operand_text, node.inputs))})"
    hint = "\n".join([node_text(node), node.source.text if node.source else ""]).strip()
    return Box(_kind([node]), (title, ", ".join(map(str, node.outputs)), str(node.source or "")), hint, bool(inner))


def _operand_text(value: Value) -> str:
    if not isinstance(value, Constant):
        return "·"
    if value.shape:
        return "[…]"
    return f"{value.data:.3g}" if value.dtype.kind in "fc" else value_text(value)


def _group_box(nodes: Sequence[Node]) -> Box:
    sources = [node.source for node in nodes if node.source]
    lines = sorted({source.line for source in sources if source.file == sources[0].file})
    where = str(sources[0]._replace(line=lines[0])) + f"-{lines[-1]}" * (len(lines) > 1) if sources else ""
    ops = Counter(node.op.name for node in nodes)
    hint = _hint([*dict.fromkeys(source.text for source in sources), *(f"{n} {op}" for op, n in ops.most_common())])
    title = ", ".join(ops) if len(nodes) == len(ops) == 2 else f"{ops.most_common(1)[0][0]} + {len(nodes) - 1:,} more"
    return Box(_kind(nodes), (title, ", ".join(map(str, nodes[-1].outputs)), where), hint, folded=True)


def _kind(nodes: Sequence[Node]) -> str:
    backward = sum(node.source.backward for node in nodes if node.source)
    return "backward" if 2 * backward > len(nodes) else "forward"


def _hint(lines: Sequence[str]) -> str:
    return "\n".join([*lines[:_HINTED], *["…"] * (len(lines) > _HINTED)])
