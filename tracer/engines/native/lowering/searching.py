"""Lowering the search of a sorted table."""

from __future__ import annotations

import numpy as np

from tracer.engines.native.ir import BOOL, INT, Const, Expr, Index, Status, computed
from tracer.engines.native.lowering.arrays import Elements, Filled, Formula, Point
from tracer.engines.native.lowering.reductions import folded
from tracer.engines.native.lowering.scalars import select
from tracer.engines.native.lowering.scope import Scope, lowers
from tracer.graph import Constant, Node

_MOST_CHECKED = 2048  # entries of the table for each key, beyond which checking their order costs more than a call


def _can_search(node: Node) -> bool:
    """In a table that is out of order the answer depends on the path of the search, so NumPy must give it."""
    table, keys = node.inputs
    if table.ndim != 1 or table.dtype != keys.dtype or table.dtype.kind not in "fiu":
        return False
    if type(table) is Constant:
        return bool(np.all(table.data[:-1] <= table.data[1:]) and np.all(table.data == table.data))
    return bool(table.size <= _MOST_CHECKED * keys.size)


@lowers("searchsorted", lambda node: node.attrs["side"] in ("left", "right") and _can_search(node))
def _searchsorted(scope: Scope, node: Node) -> Elements:
    """A bisection without branches: every key takes the same steps, so that many can take them at once."""
    table, keys = scope.stored(node.inputs[0]), scope.settled(node.inputs[1])
    (length,) = table.shape
    if not length:
        return Filled(keys.shape, INT, 0)
    if type(node.inputs[0]) is not Constant:
        pairs = Formula((length - 1,), BOOL, lambda p: table.at(p) <= table.at([p[0] + 1]), table.reads, 1)
        first = table.at([Index()])
        scope.require(folded(scope, pairs, [0], "and").at([Index()]) & first.eq(first), Status.FAILED)
    passed = scope.new(keys.shape, INT)

    def search(point: Point) -> None:
        scope.store(passed, point, Const(0, INT))
        remaining = length
        while remaining:
            step = max(remaining // 2, 1)
            entry = table.at([computed(passed.at(point), length - remaining + 1) + (step - 1)])
            stays: Expr = keys.at(point) <= entry if node.attrs["side"] == "left" else keys.at(point) < entry
            scope.store(passed, point, select(stays, passed.at(point), passed.at(point) + step))
            remaining -= step

    scope.each(keys.shape, search)
    return passed
