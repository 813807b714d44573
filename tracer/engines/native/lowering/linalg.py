"""Lowering solves, inverses, determinants and Cholesky factors of small real matrices, one matrix at a time.

A matrix that is singular, not positive definite or not finite is left to LAPACK, and so to NumPy's errors.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

from tracer.engines.native.ir import INT, Const, Expr, Index, Position, computed
from tracer.engines.native.lowering.arrays import Elements, Formula, Point, Shape, Stored
from tracer.engines.native.lowering.scalars import Scalar, applied, checked, finite, libm, select
from tracer.engines.native.lowering.scope import Scope, lowers
from tracer.graph import Node

_LARGEST = 32


def _is_small(node: Node) -> bool:
    has_floats = len({value.dtype for value in (*node.inputs, *node.outputs)}) == 1 and node.inputs[0].dtype.kind == "f"
    return has_floats and all(value.size for value in node.inputs) and node.inputs[0].shape[-1] <= _LARGEST


def _one(array: Stored, matrix: Point) -> Stored:
    return array.viewed(array.shape[len(matrix) :], lambda point: [*matrix, *point])


def _set(scope: Scope, array: Stored, point: Point, value: Scalar) -> None:
    scope.block += array.stores(point, value)


def _identities(shape: Shape, like: Elements) -> Elements:
    return Formula(shape, like.dtype, lambda p: Position(p[-2]).eq(Position(p[-1])).to(like.dtype), frozenset(), 1)


class _Elimination:
    """Gaussian elimination with partial pivoting, on a stack of matrices with their right-hand sides beside them."""

    def __init__(self, scope: Scope, batch: Shape, a: Elements, b: Elements | None = None) -> None:
        self._scope, self._n, self._columns = scope, a.shape[-1], b.shape[-1] if b else 0
        n, dtype = self._n, a.dtype
        self._rows = scope.new((*batch, n, n + self._columns), dtype)
        self._spare = scope.new((*batch, n + self._columns), dtype)
        self._pivot, self._largest, self._factor = (scope.new(batch, each) for each in (INT, dtype, dtype))
        self.sign = scope.new(batch, dtype)
        self.upper = self._rows.viewed((*batch, n, n), lambda point: point)
        self.solution = self._rows.viewed((*batch, n, self._columns), lambda p: [*p[:-1], p[-1] + n])
        scope.assign(self.upper, a.broadcast(self.upper.shape))
        if b is not None:
            scope.assign(self.solution, b.broadcast(self.solution.shape))
        scope.each(batch, self._solve)

    def _solve(self, matrix: Point) -> None:
        scope, n, rows = self._scope, self._n, _one(self._rows, matrix)
        factor, x = _one(self._factor, matrix), _one(self.solution, matrix)
        _set(scope, self.sign, matrix, Const(1, rows.dtype))
        with scope.loop(n, start=Index()) as k:
            self._swap_in_pivot(matrix, k)
            with scope.loop(n, start=k + 1) as i:
                _set(scope, factor, [], rows.at([i, k]) / rows.at([k, k]))
                self._subtract(matrix, rows, i, k)
        with scope.loop(n * bool(self._columns), start=Index()) as back:
            k = back * -1 + (n - 1)
            _set(scope, factor, [], rows.at([k, k]))
            scope.each(x.shape[1:], lambda j: _set(scope, x, [k, *j], finite(x.at([k, *j]) / factor.at([]))))
            with scope.loop(n, stop=k) as i:
                _set(scope, factor, [], rows.at([i, k]))
                self._subtract(matrix, x, i, k)

    def _subtract(self, matrix: Point, rows: Stored, i: Index, k: Index) -> None:
        """Whole rows are worked on, which vectors do faster than parts. What that leaves below the diagonal is junk."""
        factor = _one(self._factor, matrix).at([])
        self._across(rows, lambda j: _set(self._scope, rows, [i, j], rows.at([i, j]) - factor * rows.at([k, j])))

    def _across(self, rows: Stored, visit: Callable[[Index], None]) -> None:
        width = rows.shape[1]
        for start in range(0, width, 64):
            with self._scope.loop(min(64, width - start), kind="lanes") as j:
                visit(j + start)

    def _swap_in_pivot(self, matrix: Point, k: Index) -> None:
        scope, rows, spare = self._scope, _one(self._rows, matrix), _one(self._spare, matrix)
        pivot, largest, sign = (_one(array, matrix) for array in (self._pivot, self._largest, self.sign))
        _set(scope, pivot, [], Position(k))
        _set(scope, largest, [], abs(rows.at([k, k])))
        with scope.loop(self._n, start=k + 1) as i:
            size = abs(rows.at([i, k]))
            _set(scope, pivot, [], select(size > largest.at([]), Position(i), pivot.at([])))
            _set(scope, largest, [], size.max(largest.at([])))
        swapped = select(pivot.at([]).eq(Position(k)), sign.at([]), -sign.at([]))
        _set(scope, sign, [], checked(finite(largest.at([])) > 0, swapped))
        chosen = computed(pivot.at([]), self._n)
        chosen.terms[0][0].varies_with |= k.varies_with  # type: ignore[union-attr]

        def swap(j: Index) -> None:
            _set(scope, spare, [j], rows.at([chosen, j]))
            _set(scope, rows, [chosen, j], rows.at([k, j]))
            _set(scope, rows, [k, j], spare.at([j]))

        self._across(rows, swap)

    def over_diagonal(self, start: Elements, step: Callable[[Expr, Expr], Scalar]) -> Stored:
        scope, total = self._scope, self._scope.copy(start)

        def visit(point: Point) -> None:
            _set(scope, total, point[:-1], step(total.at(point[:-1]), self.upper.at([*point, point[-1]])))

        scope.each(self.upper.shape[:-1], visit)
        return total

    def determinant(self) -> Stored:
        """A product that leaves the range on its way is left to NumPy, which adds logarithms."""
        return self.over_diagonal(self.sign, lambda total, x: checked(abs(total * x) > 1e-30, finite(total * x)))


@lowers("solve inv", lambda node: _is_small(node) and node.outputs[0].shape[-1] <= 4 * _LARGEST)
def _solve(scope: Scope, node: Node) -> Elements:
    a, *b = map(scope.settled, node.inputs)
    shape = node.outputs[0].shape
    return _Elimination(scope, shape[:-2], a, b[0] if b else _identities(shape, a)).solution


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
            _set(scope, result, [*matrix, *entry], finite(element([*matrix, *entry])))

    scope.each(shape[:-2], fill)
    return result


@lowers("cofactors", _is_small)
def _cofactors(scope: Scope, node: Node) -> Elements:
    a = scope.settled(node.inputs[0])
    if a.shape[-1] in (2, 3):
        return _in_closed_form(scope, a.shape, a, lambda point: _minor(a, a, point))
    solved = _Elimination(scope, a.shape[:-2], a, _identities(a.shape, a))
    x, det = solved.solution, solved.determinant()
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
    a = scope[node.inputs[0]]
    solved = _Elimination(scope, a.shape[:-2], a)
    if node.op.name == "det":
        return solved.determinant()
    zeros = Formula(a.shape[:-2], a.dtype, lambda _: Const(0, a.dtype), frozenset(), 0)
    sign = solved.over_diagonal(solved.sign, lambda sign, x: select(x < 0, -sign, sign))
    return [sign, solved.over_diagonal(zeros, lambda total, x: total + libm("log", abs(x)))]


@lowers("cholesky", _is_small)
def _cholesky(scope: Scope, node: Node) -> Elements:
    a = scope[node.inputs[0]]
    lower = scope.copy(
        Formula(a.shape, a.dtype, lambda p: select(Position(p[-1]) <= Position(p[-2]), a.at(p), 0), a.reads, 1)
    )

    def factorise(matrix: Point) -> None:
        low, n = _one(lower, matrix), a.shape[-1]
        with scope.loop(n, start=Index()) as j:
            with scope.loop(n, stop=j) as k, scope.loop(n, start=j) as i:
                _set(scope, low, [i, j], low.at([i, j]) - low.at([i, k]) * low.at([j, k]))
            _set(scope, low, [j, j], applied("sqrt", checked(finite(low.at([j, j])) > 0, low.at([j, j]))))
            with scope.loop(n, start=j + 1) as i:
                _set(scope, low, [i, j], low.at([i, j]) / low.at([j, j]))

    scope.each(a.shape[:-2], factorise)
    return lower
