"""Lowering solves, inverses, determinants and Cholesky factors of small real matrices, one matrix at a time.

A matrix that is nearly singular, not positive definite or not finite is left to LAPACK, and so to NumPy's errors.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from tracer.engines.native.ir import Const, Index, Position
from tracer.engines.native.lowering.arrays import Elements, Formula, Point, Shape, Stored
from tracer.engines.native.lowering.elimination import Factors, one_of
from tracer.engines.native.lowering.scalars import Scalar, applied, checked, finite, libm, select
from tracer.engines.native.lowering.scope import Scope, lowers
from tracer.graph import Node, Value

_LARGEST, _LARGEST_CHOLESKY = 256, 32


def _is_small(node: Node) -> bool:
    has_floats = len({value.dtype for value in (*node.inputs, *node.outputs)}) == 1 and node.inputs[0].dtype.kind == "f"
    return has_floats and all(value.size for value in node.inputs) and node.inputs[0].shape[-1] <= _LARGEST


def _identities(shape: Shape, like: Elements) -> Elements:
    return Formula(shape, like.dtype, lambda p: Position(p[-2]).eq(Position(p[-1])).to(like.dtype), frozenset(), 1)


def _factors(scope: Scope, value: Value) -> Factors:
    """One factorisation serves every solve, inverse and determinant of a matrix."""
    if (Factors, value) not in scope.derived:
        scope.derived[Factors, value] = Factors(scope, scope.settled(value))
    return scope.derived[Factors, value]  # type: ignore[no-any-return]


def _product_of_pivots(factors: Factors) -> Stored:
    """One that leaves the range on its way is left to NumPy, which adds logarithms."""
    least = float(np.finfo(factors.sign.dtype).tiny)
    return factors.over_diagonal(factors.sign, lambda total, x: checked(abs(total * x) > least, finite(total * x)))


@lowers("solve inv", lambda node: _is_small(node) and node.outputs[0].shape[-1] <= 4 * _LARGEST)
def _solve(scope: Scope, node: Node) -> Elements:
    a, *b = node.inputs
    shape = node.outputs[0].shape
    return _factors(scope, a).solved(scope.settled(b[0]) if b else _identities(shape, scope[a]), shape[:-2])


def _minor(a: Elements, b: Elements, point: Point) -> Scalar:
    """The cofactor of a 2 x 2 or 3 x 3 matrix, with one factor of each product taken from `a` and one from `b`."""
    matrix, i, j = point[:-2], point[-2].offset, point[-1].offset
    if a.shape[-1] == 2:
        return b.at([*matrix, Index(1 - i), Index(1 - j)]) * (-1) ** (i + j)

    def at(array: Elements, down: int, right: int) -> Scalar:
        return array.at([*matrix, Index((i + down) % 3), Index((j + right) % 3)])

    return at(a, 1, 1) * at(b, 2, 2) - at(a, 1, 2) * at(b, 2, 1)


def _in_closed_form(scope: Scope, shape: Shape, like: Elements, element: Callable[[Point], Scalar]) -> Stored:
    result, entries = scope.new(shape, like.dtype), list(itertools.product(map(Index, range(shape[-1])), repeat=2))

    def fill(matrix: Point) -> None:
        for entry in entries:
            scope.store(result, [*matrix, *entry], finite(element([*matrix, *entry])))

    scope.each(shape[:-2], fill)
    return result


@lowers("cofactors", _is_small)
def _cofactors(scope: Scope, node: Node) -> Elements:
    a = scope.settled(node.inputs[0])
    if a.shape[-1] in (2, 3):
        return _in_closed_form(scope, a.shape, a, lambda point: _minor(a, a, point))
    factors = _factors(scope, node.inputs[0])
    x, det = factors.solved(_identities(a.shape, a), a.shape[:-2]), _product_of_pivots(factors)
    return scope.copy(
        Formula(a.shape, a.dtype, lambda p: finite(det.at(p[:-2]) * x.at([*p[:-2], p[-1], p[-2]])), x.reads, 2)
    )


@lowers("cofactors_slope", lambda node: _is_small(node) and node.outputs[0].shape[-1] in (2, 3))
def _cofactors_slope(scope: Scope, node: Node) -> Elements:
    shape = node.outputs[0].shape
    a, direction = (scope.settled(value).broadcast(shape) for value in node.inputs)

    def slope(point: Point) -> Scalar:
        return _minor(a, direction, point) + (_minor(direction, a, point) if shape[-1] == 3 else 0)

    return _in_closed_form(scope, shape, a, slope)


@lowers("det slogdet", _is_small)
def _determinant(scope: Scope, node: Node) -> Elements | list[Elements]:
    a, factors = node.inputs[0], _factors(scope, node.inputs[0])
    if node.op.name == "det":
        return _product_of_pivots(factors)
    zeros = Formula(a.shape[:-2], a.dtype, lambda _: Const(0, a.dtype), frozenset(), 0)
    sign = factors.over_diagonal(factors.sign, lambda sign, x: select(x < 0, -sign, sign))
    return [sign, factors.over_diagonal(zeros, lambda total, x: total + libm("log", abs(x)))]


@lowers("cholesky", lambda node: _is_small(node) and node.inputs[0].shape[-1] <= _LARGEST_CHOLESKY)
def _cholesky(scope: Scope, node: Node) -> Elements:
    a = scope[node.inputs[0]]
    lower = scope.copy(
        Formula(a.shape, a.dtype, lambda p: select(Position(p[-1]) <= Position(p[-2]), a.at(p), 0), a.reads, 1)
    )

    def factorise(matrix: Point) -> None:
        low, n = one_of(lower, matrix), a.shape[-1]
        with scope.loop(n, start=Index()) as j:
            with scope.loop(n, stop=j) as k, scope.loop(n, start=j) as i:
                scope.store(low, [i, j], low.at([i, j]) - low.at([i, k]) * low.at([j, k]))
            scope.store(low, [j, j], applied("sqrt", checked(finite(low.at([j, j])) > 0, low.at([j, j]))))
            with scope.loop(n, start=j + 1) as i:
                scope.store(low, [i, j], low.at([i, j]) / low.at([j, j]))

    scope.each(a.shape[:-2], factorise)
    return lower
