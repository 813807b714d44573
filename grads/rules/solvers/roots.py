"""The implicit function theorem: the residual stays zero, so `A @ dx` cancels its change with the captures.

`A` is the Jacobian of the residual in `x`. Where that is singular, or `x` is no root, the derivative is NaN.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.grads.cotangents import split
from tracer.grads.families import Parents, dense
from tracer.grads.registry import define
from tracer.grads.rules.solvers.solutions import OfSolution, nan_unless, plain, pulled, slope, slopes
from tracer.grads.rules.subgraphs import pull_through
from tracer.grads.sparsity.graphs import jacobian_if_sparse
from tracer.graph import Graph
from tracer.op import Op
from tracer.ops.primitives.casts import cast, stop_gradient_op
from tracer.ops.primitives.elementwise import keep_op
from tracer.ops.primitives.shapes import filled, reshape
from tracer.ops.primitives.solvers.solutions import root_op
from tracer.ops.primitives.sparse import sparse_product, sparse_solve
from tracer.ops.primitives.subgraphs import run
from tracer.spec import Array, shaped

_MOST_BEND = 0.1
"""By how much `A` may change over a Newton step. At a multiple root it is at least a half, however close `x` is."""
_WORST_CONDITION = 1e13
_SMALLEST_SIZE = 0.1  # of a root, when we ask how far off it may be


class _Elementwise:
    """A diagonal `A`."""

    def __init__(self, residual: Graph, args: Sequence[Array]) -> None:
        self._residual, self._args = residual, args
        self._diagonal = slope(residual, args, {0: filled(shaped(args[0]).shape, 1, float)})
        self.is_regular = np.isfinite(self._diagonal) & (self._diagonal != 0)

    def solve(self, right: Array, transposed: bool = False) -> Array:
        found = keep_op(right / self._diagonal, np.not_equal(right, 0) | self.is_regular)
        if shaped(right).size <= 1:
            return found
        # That the elements are independent is only the caller's word.
        args, x = list(map(stop_gradient_op, self._args)), stop_gradient_op(found)
        back = pulled(self._residual, args, x, [0])[0] if transposed else slope(self._residual, args, {0: x})
        return found * np.where(abs(back - right) > 1e-4 * abs(right), np.nan, 1.0)

    @staticmethod
    def size(x: Array) -> Array:
        return abs(x)


class _Coupled:
    """A square `A`: its inverse, or its entries if it is large and sparse."""

    def __init__(self, residual: Graph, args: Sequence[Array]) -> None:
        self._shape, n = shaped(args[0]).shape, shaped(args[0]).size
        self._sparse = jacobian_if_sparse(residual, args, 0)
        if self._sparse is None:
            matrix = reshape(slopes(residual, args, {0: np.eye(n).reshape(n, *self._shape)}), (n, n)).T
            self._inverse = np.linalg.inv(matrix)
            # This measure of its condition does not change if any unknown or equation is rescaled.
            condition = np.sum(abs(stop_gradient_op(matrix * self._inverse.T)))
        else:
            entries, rows, columns = map(stop_gradient_op, self._sparse)
            sizes = sparse_product(abs(entries), rows, columns, np.ones(n), n)
            condition = np.max(abs(sparse_solve(entries, rows, columns, sizes * (1 + np.cos(np.arange(n) ** 2)))))
        self.is_regular = condition < _WORST_CONDITION

    def solve(self, right: Array, transposed: bool = False) -> Array:
        flat = reshape(right, (right.size,))
        if self._sparse is not None:
            return reshape(sparse_solve(*self._sparse, flat, transposed), self._shape)
        return reshape(flat @ self._inverse if transposed else self._inverse @ flat, self._shape)

    @staticmethod
    def size(x: Array) -> Array:
        return np.max(abs(x))


def _linearised(x: Array, inputs: Sequence[Array], attrs: Attrs) -> tuple[Any, Array]:
    """What solves with `A`, and whether to trust it."""
    residual, (_, slack, *captures) = attrs["residual"], inputs
    kind = _Elementwise if attrs["independent"] or shaped(x).size <= 1 else _Coupled
    system = kind(residual, [x, *captures])
    at, *fixed = map(stop_gradient_op, (x, *captures))
    step = stop_gradient_op(system.solve(plain(run(residual, [at, *fixed])[0], x)))
    moved = cast(at - step, shaped(x).dtype)
    bend = stop_gradient_op(system.solve(slope(residual, [moved, *fixed], {0: step}))) - step
    is_near = kind.size(step) <= slack * (kind.size(at) + _SMALLEST_SIZE)
    return system, system.is_regular & is_near & (kind.size(bend) <= _MOST_BEND * kind.size(step))


class _Root(OfSolution):
    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        system, is_sound = _linearised(out, inputs, attrs)
        weights = system.solve(nan_unless(is_sound, -cast(dense(g, slot), float)), transposed=True)
        found = pull_through(attrs["residual"], [out, *inputs[2:]], [weights], {i - 1: False for i, _ in parents})
        # A residual that only jumps with a capture has no slope to be NaN.
        return [np.sum(0 * weights) if x is None else split(x)[0] for x in found]

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        system, is_sound = _linearised(out, inputs, attrs)
        moving = {i - 1: tangent for i, tangent in enumerate(tangents) if i > 1 and tangent is not None}
        return system.solve(-slope(attrs["residual"], [out, *inputs[2:]], moving)) * np.where(is_sound, 1.0, np.nan)


define(root_op, _Root(0, 1))
