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
from tracer.ops.primitives.solvers.solutions import minimum_op, root_op
from tracer.ops.primitives.sparse import sparse_product, sparse_solve
from tracer.ops.primitives.subgraphs import run
from tracer.spec import Array, shaped

_MOST_CORRECTION = 0.1
"""As a share of a solution. At a multiple root it is at least a half, however close `x` is."""
_WORST_CONDITION = 1e13
_SMALLEST_SIZE = 0.1  # of a root, when we ask how far off it may be


class _Elementwise:
    """A diagonal `A`."""

    def __init__(self, residual: Graph, args: Sequence[Array]) -> None:
        self._diagonal = slope(residual, args, {0: filled(shaped(args[0]).shape, 1, float)})
        self.is_regular = np.isfinite(self._diagonal) & (self._diagonal != 0)

    def solve(self, right: Array, transposed: bool = False) -> Array:
        return keep_op(right / self._diagonal, np.not_equal(right, 0) | self.is_regular)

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
            is_singular = np.linalg.slogdet(stop_gradient_op(matrix)).sign == 0
            self._inverse = np.linalg.inv(np.where(is_singular, np.eye(n), matrix))
            # This measure of its condition does not change if any unknown or equation is rescaled.
            condition = np.where(is_singular, np.inf, np.sum(abs(stop_gradient_op(matrix * self._inverse.T))))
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


class _Linearised:
    """Solvers stop early, so derivatives are taken one Newton step on. `A` is that of `x`, and each solve with it is
    corrected once for the difference."""

    def __init__(self, x: Array, inputs: Sequence[Array], attrs: Attrs) -> None:
        self.residual, (_, slack, *captures) = attrs["residual"], inputs
        kind = _Elementwise if attrs["independent"] or shaped(x).size <= 1 else _Coupled
        self._system = system = kind(self.residual, [x, *captures])
        at, *fixed = map(stop_gradient_op, (x, *captures))
        step = stop_gradient_op(system.solve(plain(run(self.residual, [at, *fixed])[0], x)))
        self._is_sound = system.is_regular & (kind.size(step) <= slack * (kind.size(at) + _SMALLEST_SIZE))
        self.args = [x - keep_op(step, self._is_sound), *captures]

    def solve(self, right: Array, transposed: bool) -> tuple[Array, Array]:
        """The solution, and whether to trust it."""
        system, found = self._system, self._system.solve(right, transposed)
        back = (
            pulled(self.residual, self.args, found, [0])[0]
            if transposed
            else slope(self.residual, self.args, {0: found})
        )
        correction = keep_op(system.solve(right - back, transposed), system.size(right) != 0)
        is_small = stop_gradient_op(system.size(correction)) <= _MOST_CORRECTION * stop_gradient_op(system.size(found))
        is_coupled = (system.size(right) == 0) & (system.size(back) > 0)  # elements that were said to be independent
        return found + correction, self._is_sound & is_small & ~np.any(is_coupled)


def _to_captures(graph: Graph, args: Sequence[Array], seed: Array, positions: Sequence[int]) -> list[Array]:
    found = pull_through(graph, args, [seed, None][: len(graph.results)], dict.fromkeys(positions, False))
    # A graph that only jumps with a capture has no slope to be NaN.
    return [np.sum(0 * seed) if x is None else split(x)[0] for x in found]


class _Root(OfSolution):
    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        system, g = _Linearised(out, inputs, attrs), cast(dense(g, slot), float)
        weights, is_sound = system.solve(-g, transposed=True)
        is_wanted = g != 0 if attrs["independent"] else np.any(g != 0)
        weights = keep_op(weights * np.where(is_sound, 1.0, np.nan), is_sound | is_wanted)
        return _to_captures(system.residual, system.args, weights, [i - 1 for i, _ in parents])

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        system = _Linearised(out, inputs, attrs)
        moving = {i - 1: tangent for i, tangent in enumerate(tangents) if i > 1 and tangent is not None}
        found, is_sound = system.solve(-slope(system.residual, system.args, moving), transposed=False)
        return found * np.where(is_sound, 1.0, np.nan)


def _is_stationary(inputs: Sequence[Array], attrs: Attrs) -> Array:
    """Whether a step along the conditions would be short. Unlike Newton's, it needs no inverse."""
    _, at, slack, *captures = map(stop_gradient_op, inputs)
    conditions = run(attrs["lagrangian"], [at, *captures])[1]
    change = slope(attrs["lagrangian"], [at, *captures], {0: conditions}, result=1)
    return np.max(abs(conditions)) ** 2 <= np.max(abs(change)) * slack * (np.max(abs(at)) + _SMALLEST_SIZE)


class _Minimum(OfSolution):
    """The envelope theorem: to first order, it does not matter how the minimiser moves."""

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        seed = nan_unless(_is_stationary(inputs, attrs), dense(g, slot))
        return _to_captures(attrs["lagrangian"], [inputs[1], *inputs[3:]], seed, [i - 2 for i, _ in parents])

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        moving = {i - 2: tangent for i, tangent in enumerate(tangents) if i > 2 and tangent is not None}
        found = slope(attrs["lagrangian"], [inputs[1], *inputs[3:]], moving)
        return found * np.where(_is_stationary(inputs, attrs), 1.0, np.nan)


define(root_op, _Root(0, 1))
define(minimum_op, _Minimum(0, 1, 2))
