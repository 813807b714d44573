"""The equation of a minimum: the gradient vanishes, but for the bounds and the constraints that hold it back.

Solvers stop a little short of those, and do not say which they are. One holds if the objective pushes against it, and
hard enough to get there: a Newton step would pass it. That test is the same at any scale.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tracer.functions.solvers.callbacks import Several
from tracer.functions.solvers.equations import equation, gradient_of, implicit, same_value
from tracer.grads.rules.solvers.solutions import joined, slopes
from tracer.grads.sparsity.graphs import jacobian_if_sparse
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import asarray, cast, stop_gradient_op
from tracer.ops.primitives.elementwise import keep_op
from tracer.ops.primitives.solvers.solutions import minimum_op
from tracer.ops.primitives.sparse import sparse_product
from tracer.spec import Array, shaped
from tracer.tensor import is_traced

Function = Callable[[Array], Array]

_NEAR = 1e-3
"""As a share of a value's size, or of 1. A limit that is further off does not hold it."""


class Range(NamedTuple):
    """`low <= function(x) <= high`."""

    function: Function
    low: Array
    high: Array


class _Limits:
    """The nearer limit of each of some values."""

    def __init__(self, values: Array, low: Array, high: Array) -> None:
        at, least, most = map(stop_gradient_op, (values, low, high))
        self._is_upper, self._is_fixed = most - at < at - least, np.equal(least, most)
        self.ends = np.where(self._is_upper, high, low)
        self.room = np.maximum(np.where(self._is_upper, most - at, at - least), 0)
        self.closeness = self.room / (_NEAR * (1 + abs(at)))

    def holds(self, force: Array, stiffness: Array) -> Array:
        """`force` is the slope of the objective in each value, and `stiffness` its curvature."""
        push = np.where(self._is_upper, -force, force)
        return self._is_fixed | ((self.closeness <= 1) & (push > keep_op(abs(stiffness) * self.room, self.room > 0)))


def _diagonal(function: Function, x: Array) -> Array:
    """That of the Jacobian of a vector's function."""
    graph, captures = equation(function, shaped(x))
    args = list(map(stop_gradient_op, (x, *captures)))
    if (found := jacobian_if_sparse(graph, args, 0)) is None:
        return np.diagonal(slopes(graph, args, {0: np.eye(x.size)}))
    return sparse_product(found.entries * (found.rows == found.columns), *found[1:], np.ones(x.size), x.size)


class Optimum:
    """The unknowns are the point, and then a multiplier for each constraint."""

    def __init__(
        self,
        objective: Function,
        x: Array,
        slack: Array,
        bounds: tuple[Array, Array] | None = None,
        ranges: Sequence[Range] = (),
    ) -> None:
        self._objective, self._ranges, self._slack, self._like = objective, ranges, slack, shaped(x)
        start, multipliers = stop_gradient_op(cast(x, float).reshape(-1)), np.zeros(0)
        self._held, self._ends = np.False_, start
        self._active, self._targets = np.zeros(0, bool), np.zeros(0)
        if bounds is not None or ranges:
            low, high = (np.broadcast_to(cast(asarray(end), float), start.shape) for end in bounds or (-np.inf, np.inf))
            with np.errstate(all="ignore"):
                multipliers = self._find_what_holds(start, _Limits(start, low, high))
        self._unknowns = implicit(self._conditions, joined([start, multipliers]), slack)
        self.point = same_value(x, self._unknowns[: start.size])

    def _values(self, z: Array) -> Array:
        given = z.reshape(self._like.shape)[()]
        return joined([np.zeros(0), *(cast(asarray(each.function(given)), float) for each in self._ranges)])

    def _lagrangian(self, z: Array, multipliers: Array) -> Array:
        total = cast(np.sum(self._objective(z.reshape(self._like.shape)[()])), float)
        return total - multipliers @ (self._values(z) - self._targets) if self._ranges else total

    def _forces(self, z: Array, multipliers: Array) -> Array:
        return gradient_of(lambda z: self._lagrangian(z, multipliers))(z)

    def _find_what_holds(self, z: Array, bounds: _Limits) -> Array:
        sizes = [asarray(each.function(z.reshape(self._like.shape)[()])).size for each in self._ranges]
        multipliers = self._targets = np.zeros(sum(sizes))
        stiffness = _diagonal(lambda z: self._forces(z, multipliers), z)
        if sizes:
            pairs = list(zip(self._ranges, sizes, strict=True))
            ends = (joined([np.broadcast_to(cast(asarray(x[k]), float), (n,)) for x, n in pairs]) for k in (1, 2))
            limits, slope = _Limits(self._values(z), *ends), stop_gradient_op(self._forces(z, multipliers))
            pulls = map_flat(lambda unit: [self._forces(z, unit)], [np.eye(multipliers.size)], [True])[0]
            # The forces must balance in each direction that is free, and less so the closer it is to a bound.
            weights, normals = np.minimum(bounds.closeness, 1) + 1e-8, stop_gradient_op(slope - pulls)
            found = np.linalg.pinv((keep_op(normals, (limits.closeness <= 1)[:, None]) * weights).T) @ (slope * weights)
            self._active = limits.holds(found, normals**2 @ abs(stiffness) / np.sum(normals**2, 1) ** 2)
            self._targets, multipliers = keep_op(limits.ends, self._active), keep_op(found, self._active)
        self._held, self._ends = bounds.holds(stop_gradient_op(self._forces(z, multipliers)), stiffness), bounds.ends
        return multipliers

    def _conditions(self, unknowns: Array) -> Array:
        z, multipliers = unknowns[: self._like.size], unknowns[self._like.size :]
        first = self._forces(z, multipliers)
        first = first if self._held is np.False_ else np.where(self._held, z - self._ends, first)
        return joined([first, np.where(self._active, self._values(z) - self._targets, multipliers)])

    def value(self, found: Array) -> Array:
        """SciPy's minimum, with its derivative."""

        def both(unknowns: Array) -> Several:
            z, multipliers = unknowns[: self._like.size], unknowns[self._like.size :]
            z = z if self._held is np.False_ else np.where(self._held, self._ends, z)
            return Several([self._lagrangian(z, multipliers), self._conditions(unknowns)])

        graph, captures = equation(both, shaped(self._unknowns))
        if not any(map(is_traced, captures)):
            return found
        value = cast(asarray(found), float).reshape(())[()]
        return same_value(found, minimum_op(value, self._unknowns, self._slack, *captures, lagrangian=graph))
