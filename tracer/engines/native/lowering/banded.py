"""Lowering the solve of one narrow band matrix, by elimination with partial pivoting.

A matrix that is nearly singular or not finite is left to LAPACK, and so to SciPy's errors.
"""

from __future__ import annotations

import numpy as np

from tracer.engines.native.ir import BOOL, Index
from tracer.engines.native.lowering.arrays import Elements, Filled, Point, Stored
from tracer.engines.native.lowering.elimination import CANCELLED
from tracer.engines.native.lowering.scalars import Scalar, checked, finite, select
from tracer.engines.native.lowering.scope import Scope, lowers
from tracer.engines.native.lowering.views import part_of
from tracer.graph import Node

_WIDEST = 9


def _is_narrow(node: Node) -> bool:
    bands, b = node.inputs
    is_one_real_system = bands.ndim == b.ndim == 2 and bands.dtype == b.dtype and b.dtype.kind == "f"
    return is_one_real_system and b.size > 0 and 0 <= node.attrs["below"] < bands.shape[0] <= _WIDEST


class _BandFactors:
    """The rows have room for what pivoting moves to the right, and rows of zeros follow, so that no step is special."""

    def __init__(self, scope: Scope, bands: Stored, below: int) -> None:
        self._scope, self._below, (self._width, self._n) = scope, below, bands.shape
        self._rows = scope.copy(Filled((self._n + below, self._width + below), bands.dtype, 0))
        self._sizes = scope.copy(Filled((self._n,), bands.dtype, 0))
        self._swaps = scope.new((self._n, below), BOOL)
        for band in range(self._width):
            self._take_band(bands, band)
        spare = scope.new((), bands.dtype)
        with scope.loop(self._n, start=Index()) as k:
            self._eliminate(k, spare)

    def _place(self, k: Index, down: int, right: int) -> Point:
        """Where the element lies that is so far from the `k`th of the diagonal."""
        return [k + down, Index(self._below + right - down)]

    def _at(self, k: Index, down: int, right: int) -> Scalar:
        return self._rows.at(self._place(k, down, right))

    def _take_band(self, bands: Stored, band: int) -> None:
        down = band - (self._width - 1 - self._below)

        def take(point: Point) -> None:
            column = point[0] + max(-down, 0)
            self._scope.store(self._rows, self._place(column, down, 0), entry := bands.at([Index(band), column]))
            self._scope.store(self._sizes, [column], self._sizes.at([column]) + abs(entry))

        self._scope.each((max(self._n - abs(down), 0),), take)

    def _swap_if(self, k: Index, down: int, array: Stored, first: Point, second: Point, spare: Stored) -> None:
        is_swapped = self._swaps.at([k, Index(down - 1)])
        self._scope.store(spare, [], array.at(first))
        self._scope.store(array, first, select(is_swapped, array.at(second), array.at(first)))
        self._scope.store(array, second, select(is_swapped, spare.at([]), array.at(second)))

    def _eliminate(self, k: Index, spare: Stored) -> None:
        rows, others = self._rows, range(1, self._below + 1)
        for down in others:
            self._scope.store(self._swaps, [k, Index(down - 1)], abs(self._at(k, down, 0)) > abs(self._at(k, 0, 0)))
            for right in range(self._width):
                self._swap_if(k, down, rows, self._place(k, 0, right), self._place(k, down, right), spare)
        noise = self._sizes.at([k]) * (CANCELLED * float(np.finfo(rows.dtype).eps))
        self._scope.store(rows, self._place(k, 0, 0), checked(abs(self._at(k, 0, 0)) > noise, self._at(k, 0, 0)))
        for down in others:
            self._scope.store(rows, self._place(k, down, 0), self._at(k, down, 0) / self._at(k, 0, 0))
            for right in range(1, self._width):
                reduced = self._at(k, down, right) - self._at(k, down, 0) * self._at(k, 0, right)
                self._scope.store(rows, self._place(k, down, right), reduced)

    def solved(self, b: Elements) -> Stored:
        scope, n, columns = self._scope, self._n, b.shape[1]
        x, spares = scope.copy(Filled((n + self._width - 1, columns), b.dtype, 0)), scope.new((columns,), b.dtype)
        scope.assign(part_of(x, 0, 0, n), b)
        with scope.loop(n, start=Index()) as k, scope.loop(columns) as j:
            for down in range(1, self._below + 1):
                self._swap_if(k, down, x, [k, j], [k + down, j], spares.viewed((), lambda _: [j]))
            for down in range(1, self._below + 1):
                scope.store(x, [k + down, j], x.at([k + down, j]) - self._at(k, down, 0) * x.at([k, j]))
        with scope.loop(n, start=Index()) as back, scope.loop(columns) as j:
            k = back * -1 + (n - 1)
            total = x.at([k, j])
            for right in range(self._width - 1, 0, -1):
                total = total - self._at(k, 0, right) * x.at([k + right, j])
            scope.store(x, [k, j], finite(total / self._at(k, 0, 0)))
        return part_of(x, 0, 0, n)


@lowers("solve_banded", _is_narrow)
def _solve_banded(scope: Scope, node: Node) -> Elements:
    bands, b = node.inputs
    return _BandFactors(scope, scope.stored(bands), node.attrs["below"]).solved(scope[b])
