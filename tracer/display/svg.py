"""A graph as a picture. It has no style sheet, script or ids, so any number can share a page."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from html import escape

from tracer.display.diagram import ARROW_COLOUR, COLOURS, TEXT_COLOUR, Box, count_ops, diagram, printable
from tracer.display.layout import Point, lay_out
from tracer.graph import Graph

# In pixels.
_CHARACTER, _LINE, _HEIGHT, _ROW, _GAP, _MARGIN, _TIP = 6.7, 12, 42, 70, 16, 6, 6
_LONGEST = 22  # characters in a line of a box
_SMALLEST = 0.8  # how far a picture shrinks to fit, before it scrolls
_MAX_SUBGRAPHS = 16  # drawn under one picture, at any depth


def as_svg(graph: Graph, max_boxes: int | None) -> str:
    boxes, arrows = diagram(graph, max_boxes)
    centres, routes = lay_out(len(boxes), arrows)
    longest = max((len(line) for box in boxes for line in box.lines), default=0)
    width = min(longest, _LONGEST) * _CHARACTER + 14

    def pixels(point: Point) -> tuple[float, float]:
        return _MARGIN + width / 2 + point[0] * (width + _GAP), _MARGIN + _HEIGHT / 2 + point[1] * _ROW

    paths = [list(map(pixels, route)) for route in routes]
    points = [pixels((0, 0)), *map(pixels, centres.values()), *itertools.chain(*paths)]
    right, bottom = max(x for x, _ in points) + width / 2 + _MARGIN, max(y for _, y in points) + _HEIGHT / 2 + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{right:.0f}" height="{bottom:.0f}" '
            f'viewBox="0 0 {right:.0f} {bottom:.0f}" role="img" '
            f'style="max-width:100%;min-width:{_SMALLEST * right:.0f}px;height:auto" '
            f'aria-label="the graph of {_text(graph.name)}" text-anchor="middle" '
            'font-family="ui-monospace,Menlo,Consolas,DejaVu Sans Mono,monospace" font-size="11">',
            *_arrows(paths, width),
            *(_box(box, *pixels(centres[i]), width) for i, box in enumerate(boxes)),
            "</svg>",
        ]
    )


def as_html(graph: Graph) -> str:
    """The picture, with each subgraph in a section that opens on a click."""
    allowance = iter(range(_MAX_SUBGRAPHS))

    def section(graph: Graph) -> Iterator[str]:
        yield f'<div style="overflow-x:auto">{graph.to_svg()}</div>'
        for node, inner in ((n, g) for n in graph.nodes for g in n.subgraphs):
            if next(allowance, None) is None:
                yield "<div>More subgraphs are left out: <code>print</code> shows them all.</div>"
                return
            where = f" ({node.source}{', backward' * node.source.backward})" if node.source else ""
            yield '<details style="margin-left:1em">'
            yield f"<summary>{_heading(inner)}, in {_text(node.op.name + where)}</summary>"
            yield from section(inner)
            yield "</details>"

    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', _heading(graph), *section(graph), "</div>"])


def _heading(graph: Graph) -> str:
    return f"<b>{_text(graph.name)}</b>: {count_ops(graph)}"


def _arrows(paths: list[list[tuple[float, float]]], width: float) -> Iterator[str]:
    """Arrows bend only between rows, so none passes behind a box. Those into one box end side by side."""
    by_head = defaultdict(list)
    for path in paths:
        by_head[path[-1]].append(path)
    for (centre, middle), arriving in by_head.items():
        spacing = min(14, width / (len(arriving) + 1))
        for i, path in enumerate(sorted(arriving, key=lambda path: path[-2][0])):
            x, y = centre + (i - (len(arriving) - 1) / 2) * spacing, middle - _HEIGHT / 2
            steps = [f"M{path[0][0]:.1f} {path[0][1]:.0f}"]
            for (x0, y0), (x1, y1) in itertools.pairwise([*path[:-1], (x, middle)]):
                start, end = y0 + _HEIGHT / 2, y1 - _HEIGHT / 2 - _TIP * (y1 == middle)
                half = (start + end) / 2
                steps.append(f"V{start:.0f}C{x0:.1f} {half:.0f} {x1:.1f} {half:.0f} {x1:.1f} {end:.0f}")
            yield f'<path d="{"".join(steps)}" fill="none" stroke="{ARROW_COLOUR}" stroke-width="1.2"/>'
            yield f'<path d="M{x:.1f} {y:.0f}l-3.5 -{_TIP}h7z" fill="{ARROW_COLOUR}"/>'


def _box(box: Box, x: float, y: float, width: float) -> str:
    fill, outline = COLOURS[box.kind]
    radius = 16 if box.kind in ("parameter", "result") else 4
    sheets = (
        f'<rect x="{x - width / 2 + shift:.1f}" y="{y - _HEIGHT / 2 + shift:.0f}" width="{width:.1f}" '
        f'height="{_HEIGHT}" rx="{radius}" fill="{fill}" stroke="{outline}"/>'
        for shift in ((4, 0) if box.folded else (0,))
    )
    lines = list(filter(None, box.lines))
    styles = ('font-weight="bold"', 'font-size="10"', 'font-size="10" opacity="0.7"')
    labels = (
        f'<text x="{x:.1f}" y="{y + 4 + (i - (len(lines) - 1) / 2) * _LINE:.0f}" fill="{TEXT_COLOUR}" {styles[i]}>'
        f"{_text(_shortened(line, keep_end=line is box.lines[-1] and len(box.lines) == 3))}</text>"
        for i, line in enumerate(lines)
    )
    return f"<g><title>{_text(box.hint)}</title>{''.join(sheets)}{''.join(labels)}</g>"


def _shortened(line: str, keep_end: bool) -> str:
    if len(line) <= _LONGEST:
        return line
    return f"…{line[1 - _LONGEST :]}" if keep_end else f"{line[: _LONGEST - 1]}…"


def _text(text: str) -> str:
    return escape(printable(text))
