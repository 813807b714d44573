"""Lowering reads and updates of the part of an array that an index selects."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.engines.native.ir import BOOL, INT, Expr, Index, Position, computed
from tracer.engines.native.lowering.arrays import (
    Counted,
    Elements,
    Formula,
    Point,
    Shape,
    Stored,
    as_index,
    is_below,
    known,
)
from tracer.engines.native.lowering.elementwise import mapped
from tracer.engines.native.lowering.ragged import Extent, extents_in
from tracer.engines.native.lowering.scalars import Scalar, checked, select
from tracer.engines.native.lowering.scope import CHEAP, Scope, lowers
from tracer.engines.native.lowering.views import PIECE_COST, with_unit_axes
from tracer.graph import Constant, Node, Value
from tracer.spec import broadcast_shapes
from tracer.values.indices import is_window


class Selection(NamedTuple):
    shape: Shape
    source: Callable[[Point], Point]
    """From a point of the selection to the point of the array."""
    is_view: bool


def _spelled_out(index: Sequence[Any], rank: int) -> list[Any]:
    """The index with a part for every axis. An ellipsis stays, since even an empty one separates index arrays."""
    given = list(index) if any(part is ... for part in index) else [*index, ...]
    missing = [slice(None)] * (rank - sum(part is not None and part is not ... for part in index))
    return [each for part in given for each in ([..., *missing] if part is ... else [part])]


def _positions(scope: Scope, value: Value, length: int) -> Elements:
    """An index array, checked and made non-negative, in memory that no other thread can change."""
    if type(length) is int and type(value) is Constant and np.all((-length <= value.data) & (value.data < length)):
        return known(np.asarray(value.data, INT) % max(length, 1), INT)
    if type(length) is int and isinstance(counted := scope[value], Counted):
        for index in (counted.index, counted.index + length):
            if 0 <= index.bounds[0] <= index.bounds[1] < length:
                return Counted(value.shape, INT, index)
    limit = Position(scope.length(length))

    def wrapped(i: Expr) -> Scalar:
        wide = i.to(INT)
        wide = select(wide < 0, wide + limit, wide) if i.dtype.kind == "i" else wide
        return checked((wide >= 0) & (wide < limit), wide)

    return scope.copy(mapped(wrapped, [scope[value]], INT))


def _window_start(scope: Scope, value: Value, count: int, step: int, length: int) -> Index:
    """Where a window starts, checked so that all of it lies in the axis."""
    start, reach = as_index(scope[value]), (scope.length(count) + -1) * step
    if start is not None and type(length) is int and type(count) is int:
        if all(0 <= end.bounds[0] <= end.bounds[1] < length for end in (start, start + reach)):
            return start
    limit, is_empty = Position(scope.length(length)), Position(scope.length(count)).eq(0)

    def inside(first: Expr) -> Scalar:
        last = (first := first.to(INT)) + Position(reach)
        return checked(is_empty | ((first >= 0) & (first < limit) & (last >= 0) & (last < limit)), first)

    return computed(scope.copy(mapped(inside, [scope[value]], INT)).at([]), 1)


def _select(scope: Scope, shape: Shape, index: Sequence[Any], arrays: Sequence[Value]) -> Selection:
    parts, remaining = _spelled_out(index, len(shape)), iter(arrays)
    gathered = broadcast_shapes(*(array.shape for array in arrays))
    picks = [place for place, part in enumerate(parts) if not isinstance(part, slice) and part not in (None, ...)]
    are_adjacent = picks and picks[-1] - picks[0] == len(picks) - 1
    first = sum(part is not ... for part in parts[: picks[0]]) if are_adjacent else 0
    kept: list[int] = []
    axes: list[Callable[[Point, Point], Index]] = []

    def along(start: Index | int, step: int, place: int) -> Callable[[Point, Point], Index]:
        return lambda others, _: others[place] * step + start

    def picked(positions: Elements, length: int) -> Callable[[Point, Point], Index]:
        if (index := as_index(positions)) is not None:
            return lambda *_: index
        return lambda _, point: computed(positions.at(point), length)

    for part in parts:
        if part is None:
            kept.append(1)
        elif is_window(part):
            start = _window_start(scope, next(remaining), part.stop, part.step, shape[len(axes)])
            axes.append(along(start, part.step, len(kept)))
            kept.append(part.stop)
        elif isinstance(part, slice):
            span = range(*part.indices(length := shape[len(axes)]))
            axes.append(along(span.start, span.step, len(kept)))
            kept.append(length if part == slice(None) else len(span))
        elif part is not ...:
            length = shape[len(axes)]
            positions = _positions(scope, next(remaining) if isinstance(part, str) else Constant(part), length)
            axes.append(picked(positions.broadcast(gathered), length))

    def source(point: Point) -> Point:
        last = first + len(gathered)
        return [axis([*point[:first], *point[last:]], point[first:last]) for axis in axes]

    return Selection((*kept[:first], *gathered, *kept[first:]), source, not gathered)


def _can_index(node: Node) -> bool:
    shape, index = node.inputs[0].shape, node.attrs["index"]
    parts = (part for part in _spelled_out(index, len(shape)) if part is not None and part is not ...)
    for part, length in zip(parts, shape, strict=True):
        if isinstance(length, Extent) and isinstance(part, slice) and part != slice(None) and not is_window(part):
            return False
        if isinstance(part, str) and not length:
            return False
    return True


@lowers("getitem", _can_index, ragged=True)
def _getitem(scope: Scope, node: Node) -> Elements:
    x, *arrays = node.inputs
    shape, source, is_view = _select(scope, x.shape, node.attrs["index"], arrays)
    # What is cut off might have raised a flag.
    array = (
        scope.settled(x)
        if arrays or extents_in(node) or (scope[x].cost > CHEAP and math.prod(shape) < x.size)
        else scope[x]
    )
    if is_view:
        return array.viewed(shape, source)
    return Formula(shape, x.dtype, lambda point: array.at(source(point)), array.reads, CHEAP + 1)


def _patched(base: Elements, patch: Elements, spans: Sequence[range], adds: bool) -> Elements:
    """An update of a block, as a formula. A chain of these makes the gradient of a stencil one pass."""

    def element(point: Point) -> Scalar:
        pairs = list(zip(point, spans, strict=True))
        if any(is_below(i, span.start) or not is_below(i, span.stop) for i, span in pairs):
            return base.at(point)
        new = patch.at([i + -span.start for i, span in pairs])
        return base.at(point) + new if adds else new

    cuts = sum(len(span) < n for span, n in zip(spans, base.shape, strict=True))
    return Formula(
        base.shape, base.dtype, element, base.reads | patch.reads, base.cost + patch.cost + PIECE_COST * cuts + 1
    )


def _block_of(shape: Shape, index: Sequence[Any]) -> list[range] | None:
    """The ranges that an index selects, if they are unbroken and cover much of the array."""
    parts = [part for part in _spelled_out(index, len(shape)) if part is not ... and part is not None]
    parts = [slice(part, part + 1 or None) if type(part) is int else part for part in parts]
    if not all(isinstance(part, slice) and part.step in (None, 1) for part in parts):
        return None
    spans = [range(*part.indices(n)) for part, n in zip(parts, shape, strict=True)]
    return spans if 2 * math.prod(map(len, spans)) >= math.prod(shape) > 64 else None


@lowers("setitem add_at", lambda node: _can_index(node) and node.inputs[0].dtype == node.inputs[1].dtype, ragged=True)
def _update(scope: Scope, node: Node) -> Elements:
    (x, value, *arrays), adds = node.inputs, node.op.name == "add_at"
    shape, source, is_view = _select(scope, x.shape, node.attrs["index"], arrays)
    if (
        x.dtype != BOOL
        and not (arrays or extents_in(node))
        and (spans := _block_of(x.shape, node.attrs["index"])) is not None
    ):
        return _patched(scope[x], with_unit_axes(scope.broadcast(value, shape), tuple(map(len, spans))), spans, adds)
    target = scope.copy(scope[x]) if value is x else scope.writable(x)
    new, fold = scope.broadcast(value, shape), ("or" if x.dtype == BOOL else "add") if adds else None
    if is_view:
        scope.assign(target.viewed(shape, source), new, fold)
    else:
        _scatter(scope, target, shape, source, scope.copy(new) if new.cost > CHEAP else new, fold)
    return target


def _scatter(scope: Scope, target: Stored, shape: Shape, source: Any, new: Elements, fold: str | None) -> None:
    """In NumPy's order, so the last write to an element wins."""
    scope.each(shape, lambda point: scope.store(target, source(point), new.at(point), fold))
