"""Lowering the ops that fold along axes: totals, extremes and their positions, and running totals."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from tracer.engines.native.ir import BOOL, INT, Const, Index, Position, Status, identity, real_dtype
from tracer.engines.native.lowering.arrays import Elements, Formula, Point, Stored
from tracer.engines.native.lowering.elementwise import as_dtype, mapped
from tracer.engines.native.lowering.formulas import FORMULAS
from tracer.engines.native.lowering.ragged import Extent
from tracer.engines.native.lowering.scalars import Complex, Scalar, checked, is_nan, select
from tracer.engines.native.lowering.scope import Scope, lowers
from tracer.engines.native.lowering.views import part_of, with_unit_axes
from tracer.graph import Node

_FOLDS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "any": "or", "all": "and"}
_RUNNING = {"cumsum": "add", "cumprod": "multiply", "cummax": "maximum", "cummin": "minimum"}


def folded(scope: Scope, array: Elements, axes: Sequence[int], fold: str) -> Stored:
    """The array folded over `axes`, which are kept with length one."""
    shape = array.shape
    result = scope.new(tuple(1 if axis in axes else n for axis, n in enumerate(shape)), array.dtype)
    start = identity(fold, real_dtype(array.dtype))
    first: Scalar = Complex(start, start) if array.dtype.kind == "c" else start
    target = result.viewed(shape, lambda point: [Index() if axis in axes else i for axis, i in enumerate(point)])
    if not array.size:
        scope.each(result.shape, lambda point: scope.store(result, point, first))
        return result
    order = scope.best_order(shape, array, target)
    outer = list(itertools.takewhile(lambda axis: axis not in axes, order))
    inner = order[len(outer) :]

    def one_total(row: Point) -> None:
        def within(point: Point) -> Point:
            return [a + b for a, b in zip(row, point, strict=True)]

        kept = [axis for axis in inner if axis not in axes]
        scope.each(shape, lambda point: scope.store(target, within(point), first), kept)
        scope.each(shape, lambda p: scope.store(target, within(p), array.at(within(p)), fold), inner)

    scope.each(shape, one_total, outer)
    return result


def _is_real(node: Node) -> bool:
    return node.inputs[0].dtype.kind != "c"


@lowers(_FOLDS, lambda node: _is_real(node) or node.op.name in ("sum", "any", "all"), ragged=True)
def _reduce(scope: Scope, node: Node) -> Elements:
    (x,), (result,) = node.inputs, node.outputs
    for length in (x.shape[axis] for axis in node.attrs["axis"] if node.op.name in ("max", "min")):
        if isinstance(length, Extent):
            scope.require(Position(scope.length(length)) > 0, Status.FAILED)
    total = folded(scope, as_dtype(scope[x], result.dtype), node.attrs["axis"], _FOLDS[node.op.name])
    return with_unit_axes(total, result.shape)


@lowers("argmax argmin", _is_real)
def _position_of_extreme(scope: Scope, node: Node) -> Elements:
    array, axis = scope.settled(node.inputs[0]), node.attrs["axis"]
    extreme = folded(scope, array, [axis], node.op.name[3:]).broadcast(array.shape)

    def candidate(point: Point) -> Scalar:
        x = array.at(point)
        return select(x.eq(extreme.at(point)) | is_nan(x), Position(point[axis]), array.shape[axis] - 1)

    first = folded(scope, Formula(array.shape, INT, candidate, array.reads | extreme.reads, 4), [axis], "min")
    return with_unit_axes(first, node.outputs[0].shape)


def _running(scope: Scope, axis: int, terms: Elements, step: Callable[[Scalar, Point], Scalar]) -> Stored:
    """`terms` at the start of the axis. After that, `step` of the element before."""
    result = scope.new(terms.shape, terms.dtype)
    if terms.size:
        head, tail = part_of(result, axis, 0, 1), part_of(result, axis, 0, terms.shape[axis] - 1)
        scope.assign(head, terms.viewed(head.shape, lambda point: point))

        def advance(before: Point) -> None:
            point = [*before[:axis], before[axis] + 1, *before[axis + 1 :]]
            scope.store(result, point, step(result.at(before), point))

        scope.each(tail.shape, advance)
    return result


@lowers(_RUNNING, lambda node: (_RUNNING[node.op.name], node.outputs[0].dtype.kind) in FORMULAS)
def _accumulate(scope: Scope, node: Node) -> Elements:
    terms = as_dtype(scope.settled(node.inputs[0]), node.outputs[0].dtype)
    rule = FORMULAS[_RUNNING[node.op.name], terms.dtype.kind]
    return _running(scope, node.attrs["axis"], terms, lambda total, point: rule(None, total, terms.at(point)))


@lowers("recurrence", lambda node: node.inputs[0].spec == node.inputs[1].spec and node.inputs[0].dtype != BOOL)
def _recurrence(scope: Scope, node: Node) -> Elements:
    a, b = map(scope.settled, node.inputs)
    return _running(scope, node.attrs["axis"], b, lambda y, point: a.at(point) * y + b.at(point))


@lowers("rescaled_norm", _is_real)
def _rescaled_norm(scope: Scope, node: Node) -> Elements:
    """NumPy mends a norm whose squares overflowed or underflowed. That of a zero vector needs no mending."""
    x, norm = node.inputs
    limits = np.finfo(norm.dtype)
    nonzero = with_unit_axes(folded(scope, as_dtype(scope[x], BOOL), node.attrs["axis"], "or"), norm.shape)

    def unspoilt(value: Scalar, is_nonzero: Scalar) -> Scalar:
        return checked(~(((value < np.sqrt(limits.tiny / limits.eps)) & is_nonzero) | value.eq(np.inf)), value)

    return scope.copy(mapped(unspoilt, [scope[norm], nonzero], norm.dtype))


@lowers("compensated_sum", lambda node: node.inputs[0].dtype == float and node.inputs[0].size > 0)
def _compensated_sum(scope: Scope, node: Node) -> Elements:
    terms = scope.settled(node.inputs[0])
    last = len(terms.shape) - 1
    totals = _running(scope, last, terms, lambda total, point: total + terms.at(point))

    def lost_so_far(lost: Scalar, point: Point) -> Scalar:
        before, x, rounded = totals.at([*point[:last], point[last] + -1]), terms.at(point), totals.at(point)
        return lost + select(abs(before) >= abs(x), (before - rounded) + x, (x - rounded) + before)

    zeros = Formula(terms.shape, terms.dtype, lambda _: Const(0, terms.dtype), frozenset(), 0)
    ends = [
        array.viewed(terms.shape[:last], lambda point: [*point, Index(terms.shape[last] - 1)])
        for array in (totals, _running(scope, last, zeros, lost_so_far))
    ]
    return mapped(lambda total, lost: select(abs(lost) < np.inf, total + lost, total), ends, terms.dtype)
