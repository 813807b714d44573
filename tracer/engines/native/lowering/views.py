"""Lowering the ops that only rearrange elements."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from tracer.engines.native.ir import INT, Index, Position
from tracer.engines.native.lowering.arrays import (
    Elements,
    Filled,
    Formula,
    Point,
    Shape,
    Stored,
    dense_strides,
    is_below,
)
from tracer.engines.native.lowering.elementwise import as_dtype, mapped
from tracer.engines.native.lowering.ragged import extents_in
from tracer.engines.native.lowering.scalars import Scalar, converted
from tracer.engines.native.lowering.scope import LARGE, Scope, lowers
from tracer.graph import Node

PIECE_COST = 5
"""What it adds to the cost of a formula that loops over it must be split."""


def transposed(array: Elements, axes: Sequence[int]) -> Elements:
    shape = tuple(array.shape[axis] for axis in axes)
    return array.viewed(shape, lambda point: [point[axes.index(axis)] for axis in range(len(axes))])


def part_of(array: Stored, axis: int, start: int, length: int) -> Stored:
    shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
    return array.viewed(shape, lambda point: [*point[:axis], point[axis] + start, *point[axis + 1 :]])


def with_unit_axes(array: Elements, shape: Shape) -> Elements:
    """A reshape that only adds and removes axes of length one."""

    def source(point: Point) -> Point:
        long = (i for i, n in zip(point, shape, strict=True) if n != 1)
        return [Index() if n == 1 else next(long) for n in array.shape]

    return array.viewed(shape, source)


def _keeps_long_axes(node: Node) -> bool:
    before, after = ([getattr(n, "name", n) for n in x.shape if n != 1] for x in (*node.inputs, *node.outputs))
    return before == after


def _splits(old: Shape, new: Shape) -> list[slice] | None:
    """The new axes that each old one becomes, if no two are merged. A cheap formula can then stay one."""
    groups, start = [], 0
    for length in old:
        stop = next((i for i in range(start, len(new) + 1) if math.prod(new[start:i]) == length), None)
        if stop is None:
            return None
        groups.append(slice(start, start := stop))
    return groups


@lowers("reshape", lambda node: not extents_in(node) or _keeps_long_axes(node), ragged=True)
def _reshape(scope: Scope, node: Node) -> Elements:
    array, shape = scope[node.inputs[0]], node.outputs[0].shape
    if isinstance(array, Filled) or [n for n in shape if n != 1] == [n for n in array.shape if n != 1]:
        return with_unit_axes(array, shape)
    if 0 < array.cost < PIECE_COST and array.size >= LARGE and (groups := _splits(array.shape, shape)) is not None:
        return array.viewed(shape, lambda p: [Index().plus(p[axes], dense_strides(shape[axes])) for axes in groups])
    array = scope.stored(node.inputs[0])
    array = array if array.is_dense else scope.copy(array)
    return Stored(shape, array.dtype, array.buffer, array.offset, dense_strides(shape, array.width))


lowers("transpose", ragged=True)(lambda scope, node: transposed(scope[node.inputs[0]], node.attrs["axes"]))
lowers("broadcast_to", ragged=True)(lambda scope, node: scope.broadcast(node.inputs[0], node.outputs[0].shape))
lowers("copy stop_gradient", ragged=True)(lambda scope, node: scope[node.inputs[0]])
lowers("custom_vjp")(lambda scope, node: [scope[value] for value in node.inputs[: node.attrs["results"]]])
lowers("iota", ragged=True)(
    lambda _, node: Formula(node.outputs[0].shape, INT, lambda point: Position(point[0]), frozenset(), 1)
)


@lowers("item", lambda node: node.inputs[0].dtype != "u8")
def _item(scope: Scope, node: Node) -> Elements:
    return as_dtype(with_unit_axes(scope[node.inputs[0]], ()), node.outputs[0].dtype)


@lowers("int", lambda node: node.inputs[0].dtype != "u8")
def _int(scope: Scope, node: Node) -> Elements:
    return scope.copy(mapped(functools.partial(converted, dtype=INT), [scope[node.inputs[0]]], INT))


@lowers("concatenate stack", lambda node: all(value.dtype == node.outputs[0].dtype for value in node.inputs))
def _join(scope: Scope, node: Node) -> Elements:
    (result,), axis, pieces = node.outputs, node.attrs["axis"], [scope[value] for value in node.inputs]
    if node.op.name == "stack":
        pieces = [with_unit_axes(piece, (*piece.shape[:axis], 1, *piece.shape[axis:])) for piece in pieces]
    starts = [0, *itertools.accumulate(piece.shape[axis] for piece in pieces)]
    if len(pieces) > 4 or result.size < LARGE:
        joined = scope.new(result.shape, result.dtype)
        for piece, start in zip(pieces, starts, strict=False):
            scope.assign(part_of(joined, axis, start, piece.shape[axis]), piece)
        return joined

    def element(point: Point) -> Scalar:
        which = next(which for which, stop in enumerate(starts[1:]) if is_below(point[axis], stop))
        return pieces[which].at([*point[:axis], point[axis] + -starts[which], *point[axis + 1 :]])

    reads = frozenset().union(*(piece.reads for piece in pieces))
    return Formula(result.shape, result.dtype, element, reads, PIECE_COST + sum(piece.cost for piece in pieces))
