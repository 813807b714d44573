"""The LU factorisation of a stack of real matrices, with partial pivoting, and solving with it.

Both work on a panel of columns at a time, so that a row of the panel stays in registers while the rows above are
subtracted from it. Rows of a panel are treated whole, which leaves junk below the diagonal of `upper`.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tracer.engines.native.host import host
from tracer.engines.native.ir import INT, Computed, Const, Expr, Index, Position, computed
from tracer.engines.native.lowering.arrays import Elements, Point, Shape, Stored
from tracer.engines.native.lowering.elementwise import mapped
from tracer.engines.native.lowering.reductions import folded
from tracer.engines.native.lowering.scalars import Scalar, applied, checked, finite, select
from tracer.engines.native.lowering.scope import Scope
from tracer.engines.native.scheduling.spreading import WORTH_THREADS

CANCELLED = 1000  # rounding errors; whether a smaller pivot is zero is for LAPACK to say


def one_of(stack: Stored, matrix: Point) -> Stored:
    return stack.viewed(stack.shape[len(matrix) :], lambda point: [*matrix, *point])


class Factors:
    def __init__(self, scope: Scope, a: Elements) -> None:
        *batch, self._n, _ = a.shape
        self._scope, self._batch, self._dtype, n = scope, tuple(batch), a.dtype, self._n
        self._width, self._panels = self._in_panels(n)
        self.upper, self._lower = (scope.new((*batch, n, self._width * self._panels), a.dtype) for _ in range(2))
        self._order, self.sign = scope.new((*batch, n), INT), scope.new(self._batch, a.dtype)
        self._sizes = folded(scope, mapped(abs, [a], a.dtype), [len(batch)], "max")
        self._fill(self._lower, 0, a.at)
        self._fill(self.upper, n, a.at)
        scope.each(self._order.shape, lambda point: scope.store(self._order, point, Position(point[-1])))
        scope.each(self._batch, self._factorise)

    def solved(self, b: Elements, batch: Shape) -> Stored:
        n, columns = b.shape[-2:]
        width, panels = self._in_panels(columns)
        x, b = self._scope.new((*batch, n, width * panels), self._dtype), b.broadcast((*batch, n, columns))
        order, lower, upper = (
            stack.viewed(
                (*batch, *stack.shape[len(self._batch) :]),
                lambda p: [*self._own_matrix(p[: len(batch)]), *p[len(batch) :]],
            )
            for stack in (self._order, self._lower, self.upper)
        )
        self._fill(x, columns, lambda p: b.at([*p[:-2], computed(order.at(p[:-1]), n), p[-1]]))
        is_large = math.prod(batch) == 1 and panels > 1 and 2 * n * n * columns > WORTH_THREADS

        def substitute(matrix: Point) -> None:
            rows, low, high = (one_of(stack, matrix) for stack in (x, lower, upper))
            with self._scope.loop(panels, kind="parallel" if is_large else "for") as panel:
                with self._scope.loop(n, start=Index()) as i:
                    self._subtract(rows, low, i, panel * width, width, stop=i)
                with self._scope.loop(n, start=Index()) as back:
                    i = back * -1 + (n - 1)
                    self._subtract(rows, high, i, panel * width, width, high.at([i, i]), start=i + 1)

        self._scope.each(batch, substitute)
        return x.viewed((*batch, n, columns), lambda point: point)

    def over_diagonal(self, start: Elements, step: Callable[[Expr, Expr], Scalar]) -> Stored:
        total = self._scope.copy(start)

        def visit(point: Point) -> None:
            self._scope.store(total, point[:-1], step(total.at(point[:-1]), self.upper.at([*point, point[-1]])))

        self._scope.each(self._order.shape, visit)
        return total

    def _own_matrix(self, matrix: Point) -> Point:
        ours = matrix[len(matrix) - len(self._batch) :]
        return [i if length > 1 else Index() for i, length in zip(ours, self._batch, strict=True)]

    def _in_panels(self, columns: int) -> tuple[int, int]:
        width = min(columns, 4 * host().vector_bytes // self._dtype.itemsize)
        return width, -(-columns // width)

    def _fill(self, array: Stored, columns: int, element: Callable[[Point], Scalar]) -> None:
        """The first columns from `element`, and zeros after them."""
        self._scope.each((*array.shape[:-1], columns), lambda point: self._scope.store(array, point, element(point)))
        padding = (*array.shape[:-1], array.shape[-1] - columns)
        self._scope.each(padding, lambda p: self._scope.store(array, [*p[:-1], p[-1] + columns], Const(0, array.dtype)))

    @contextlib.contextmanager
    def _local(self, shape: Shape, dtype: Any = None) -> Iterator[Stored]:
        array = Stored.new(shape, self._dtype if dtype is None else dtype, "local")
        with self._scope.loop(1, private=array.reads):
            yield array

    def _subtract(
        self, rows: Stored, factors: Stored, i: Index, left: Index, width: int, divisor: Any = None, **others: Index
    ) -> None:
        """From a panel's row `i`, its rows in the range `others`, each times its factor."""
        scope = self._scope
        with self._local((width,)) as row:
            with scope.loop(width, kind="lanes") as j:
                scope.store(row, [j], rows.at([i, left + j]))
            with scope.loop(self._n, **others) as k, scope.loop(width, kind="lanes") as j:
                scope.store(row, [j], applied("fmuladd", -factors.at([i, k]), rows.at([k, left + j]), row.at([j])))
            with scope.loop(width, kind="lanes") as j:
                scope.store(rows, [i, left + j], row.at([j]) if divisor is None else finite(row.at([j]) / divisor))

    def _factorise(self, matrix: Point) -> None:
        scope, n, width = self._scope, self._n, self._width
        lower, upper = one_of(self._lower, matrix), one_of(self.upper, matrix)
        scope.store(self.sign, matrix, Const(1, self._dtype))
        with scope.loop(self._panels, start=Index()) as panel:
            left = panel * width
            with scope.loop(n * (self._panels > 1), start=Index()) as i:
                self._subtract(upper, lower, i, left, width, stop=computed(Position(i).min(Position(left)), n))
            with scope.loop(n, start=left, stop=left + width) as k:
                self._swap_in_pivot(matrix, k)
                with scope.loop(n, start=k + 1) as i:
                    scope.store(lower, [i, k], upper.at([i, k]) / upper.at([k, k]))
                    with scope.loop(width, kind="lanes") as j:
                        reduced = applied(
                            "fmuladd", -lower.at([i, k]), upper.at([k, left + j]), upper.at([i, left + j])
                        )
                        scope.store(upper, [i, left + j], reduced)

    def _swap_in_pivot(self, matrix: Point, k: Index) -> None:
        scope, upper, sign = self._scope, one_of(self.upper, matrix), one_of(self.sign, matrix)
        with self._local((), INT) as pivot, self._local(()) as largest:
            scope.store(pivot, [], Position(k))
            scope.store(largest, [], abs(upper.at([k, k])))
            with scope.loop(self._n, start=k + 1) as i:
                size = abs(upper.at([i, k]))
                scope.store(pivot, [], select(size > largest.at([]), Position(i), pivot.at([])))
                scope.store(largest, [], select(size > largest.at([]), size, largest.at([])))
            noise = self._sizes.at([*matrix, Index(), k]) * (CANCELLED * float(np.finfo(self._dtype).eps))
            swapped = select(pivot.at([]).eq(Position(k)), sign.at([]), -sign.at([]))
            scope.store(sign, [], checked(largest.at([]) > noise, swapped))
            chosen = Index.of(Computed(pivot.at([]), self._n, sum(matrix, k).varies_with))
            order = one_of(self._order, matrix).viewed((self._n, 1), lambda point: point[:1])
            for rows in (upper, one_of(self._lower, matrix), order):
                self._swap(rows, k, chosen, min(rows.shape[1], self._width))

    def _swap(self, rows: Stored, first: Index, second: Index, width: int) -> None:
        with (
            self._scope.loop(rows.shape[1] // width, start=Index()) as panel,
            self._local((width,), rows.dtype) as spare,
            self._scope.loop(width, kind="lanes") as j,
        ):
            self._scope.store(spare, [j], rows.at([first, panel * width + j]))
            self._scope.store(rows, [first, panel * width + j], rows.at([second, panel * width + j]))
            self._scope.store(rows, [second, panel * width + j], spare.at([j]))
