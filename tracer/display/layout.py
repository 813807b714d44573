"""Where the boxes of a diagram go, and the way that each arrow takes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Point = tuple[float, int]
"""A position across, in columns of one box's width, and a row."""

_UNIT = 1000  # the library's length for a column and a row
_LANE = 0.08  # the width in columns that an arrow takes as it passes a row


class Layout(NamedTuple):
    centres: dict[int, Point]
    routes: list[list[Point]]
    """For each arrow its two boxes, and between them a point in each row that it crosses."""


def lay_out(count: int, arrows: Sequence[tuple[int, int]]) -> Layout:
    """Place boxes numbered from 0 to `count`, with every arrow pointing down."""
    layout, left = Layout({}, []), 0.0
    # One part at a time: given several, the library confuses the waypoints of one with the boxes of another.
    for part in _connected_parts(count, arrows):
        # It numbers its waypoints upwards, so boxes go in as negative numbers.
        edges = [(~tail, ~head) for tail, head in arrows if tail in part]
        positions, links = _layered(edges) if edges else ([(~min(part), (0, 0))], [])
        points = _packed(dict(positions), left)
        left = max(x for x, _ in points.values()) + 1
        layout.centres.update((box, points[~box]) for box in part)
        onward = dict(links)
        for route in (list(link) for link in links if link[0] < 0):
            while route[-1] >= 0:
                route.append(onward[route[-1]])
            layout.routes.append([points[vertex] for vertex in route])
    return layout


def _connected_parts(count: int, arrows: Sequence[tuple[int, int]]) -> list[set[int]]:
    parts = [{box} for box in range(count)]
    for arrow in arrows:
        smaller, larger = sorted((parts[box] for box in arrow), key=len)
        if smaller is not larger:
            larger |= smaller
            for box in smaller:
                parts[box] = larger
    return list({id(part): part for part in parts}.values())


def _layered(edges: Any) -> tuple[Any, Any]:
    """The position of each vertex, and the edges cut at a waypoint in every row."""
    try:
        from fast_sugiyama import from_edges
    except ModuleNotFoundError as error:
        error.add_note("Pictures of graphs need an extra: pip install 'tracer-autodiff[pictures]'")
        raise
    ((positions, _, _, links),) = from_edges(edges, vertex_spacing=_UNIT, dummy_vertices=True, dummy_size=_LANE * _UNIT)
    return positions, links


def _packed(positions: Mapping[int, tuple[float, float]], left: float) -> dict[int, Point]:
    """The library's positions with the empty space squeezed out. What was in line stays in line."""
    top = max(y for _, y in positions.values())
    points: dict[int, Point] = {}
    filled: dict[int, float] = {}  # how far right each row reaches
    across = left
    for _, group in itertools.groupby(sorted(positions, key=positions.__getitem__), lambda v: positions[v][0]):
        members = [(v, round((top - positions[v][1]) / _UNIT), 0.5 if v < 0 else _LANE / 2) for v in group]
        across = max(across, *(filled[row] + half if row in filled else left for _, row, half in members))
        for vertex, row, half in members:
            points[vertex], filled[row] = (across, row), across + half
    return points
