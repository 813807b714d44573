"""Lowering convolutions and recursive filters."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from tracer.engines.native.ir import Index
from tracer.engines.native.lowering.arrays import Elements, Filled, Formula, Point, Stored
from tracer.engines.native.lowering.reductions import folded
from tracer.engines.native.lowering.scalars import Scalar, constant, finite, select
from tracer.engines.native.lowering.scope import Scope, lowers
from tracer.engines.native.lowering.views import with_unit_axes
from tracer.graph import Node

_MOST_UNROLLED = 32  # taps


def _has_one_inexact_dtype(node: Node) -> bool:
    return len({value.dtype for value in (*node.inputs, *node.outputs)}) == 1 and node.inputs[0].dtype.kind in "fc"


def _padded(scope: Scope, array: Elements, before: Point, shape: tuple[int, ...]) -> Stored:
    """The array among zeros."""
    padded = scope.copy(Filled(shape, array.dtype, 0))
    scope.assign(padded.viewed(array.shape, lambda p: [i + n for i, n in zip(p, before, strict=True)]), array)
    return padded


def _can_convolve(node: Node) -> bool:
    (x, y), rank = node.inputs, node.attrs["rank"]
    is_regular = x.ndim == y.ndim and x.shape[:-rank] == y.shape[:-rank] and node.attrs["mode"] in ("full", "valid")
    return is_regular and _has_one_inexact_dtype(node) and all(value.size for value in (x, y, *node.outputs))


@lowers("convolve", _can_convolve)
def _convolve(scope: Scope, node: Node) -> Elements:
    (result,), rank, is_full = node.outputs, node.attrs["rank"], node.attrs["mode"] == "full"
    x, y = map(scope.stored, sorted(node.inputs, key=lambda value: -value.size) if is_full else node.inputs)
    lead, window = len(x.shape) - rank, y.shape[-rank:]
    if is_full:
        margins = [0] * lead + [n - 1 for n in window]
        x = _padded(
            scope, x, list(map(Index, margins)), tuple(n + 2 * m for n, m in zip(x.shape, margins, strict=True))
        )
        y = scope.copy(Formula(y.shape, y.dtype, lambda p, given=y: finite(given.at(p)), y.reads, 1))  # type: ignore[misc]

    def term(point: Point, tap: Point) -> Scalar:
        weight = y.at([*point[:lead], *(j * -1 + (n - 1) for j, n in zip(tap, window, strict=True))])
        product = x.at([*point[:lead], *(i + j for i, j in zip(point[lead:], tap, strict=True))]) * weight
        return select(weight.eq(0), weight, product) if node.attrs.get("skips_zeros") else product

    if math.prod(window) <= _MOST_UNROLLED:
        taps = [list(map(Index, tap)) for tap in np.ndindex(window)]

        def total(point: Point) -> Scalar:
            return functools.reduce(operator.add, (term(point, tap) for tap in taps))

        return scope.copy(Formula(result.shape, x.dtype, total, x.reads | y.reads, 2 * len(taps)))
    terms = Formula((*result.shape, *window), x.dtype, lambda p: term(p[:-rank], p[-rank:]), x.reads | y.reads, 2)
    return with_unit_axes(folded(scope, terms, range(result.ndim, result.ndim + rank), "add"), result.shape)


def _order(node: Node) -> int:
    b, feedback, _, state = (value.shape[-1] for value in node.inputs)
    return int(max(b - 1, feedback, state, 1))


@lowers("lfilter", lambda node: _has_one_inexact_dtype(node) and _order(node) <= _MOST_UNROLLED)
def _lfilter(scope: Scope, node: Node) -> Elements:
    """In the transposed direct form II, with SciPy's order of additions: a sharp filter magnifies any other."""
    order, y = _order(node), scope.new(node.outputs[0].shape, node.outputs[0].dtype)
    b, feedback, x, start = (scope.stored(v).broadcast((*y.shape[:-1], v.shape[-1])) for v in node.inputs)
    state = scope.new((*y.shape[:-1], order), y.dtype)

    def run(lane: Point) -> None:
        def entry(array: Elements, k: int) -> Scalar:
            return array.at([*lane, Index(k)]) if k < array.shape[-1] else constant(0, y.dtype)

        for k in range(order):
            scope.store(state, [*lane, Index(k)], entry(start, k))
        with scope.loop(y.shape[-1]) as t:
            now = [*lane, t]
            scope.store(y, now, entry(state, 0) + entry(b, 0) * x.at(now))
            for k in range(order):
                forced = x.at(now) * entry(b, k + 1)
                forced = entry(state, k + 1) + forced if k + 1 < order else forced
                scope.store(state, [*lane, Index(k)], forced - y.at(now) * entry(feedback, k))

    if y.size:
        scope.each(y.shape[:-1], run)
    return y
