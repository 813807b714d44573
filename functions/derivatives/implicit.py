"""`implicit`: the derivative of a solution that was found by any means."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tracer.context import active
from tracer.functions.boundary import checked_callable
from tracer.functions.calling.callbacks import route_strictly
from tracer.functions.calling.wrappers import entry_point
from tracer.functions.solvers.equations import implicit as as_root
from tracer.functions.solvers.equations import same_value
from tracer.functions.solvers.problems import Problem
from tracer.functions.state.handing import with_stand_ins
from tracer.functions.state.scope import scopes
from tracer.grads.rules.solvers.solutions import cut, joined
from tracer.ops.primitives.casts import as_inexact, asarray, exported, number
from tracer.ops.primitives.subgraphs import cast_like
from tracer.spec import Array, shaped
from tracer.values import trees

T = TypeVar("T")

_SLACK = np.float64(1e-4)


@entry_point
def implicit(residual: Callable[[T], Any], x: T, *, elementwise: bool = False) -> T:
    """Give `x`, a solution of `residual(x) == 0`, the derivative that this equation implies.

    Whatever derivative `x` had is dropped, so it may come from any solver, given values through `stop_gradient`.
    The derivative is NaN if `x` is not a root to about four digits, or if the Jacobian is
    singular there.

    Parameters
    ----------
    residual : callable
        From `x` to as many numbers as `x` holds. The parameters reach it through its closure.
    x : pytree of arrays
    elementwise : bool
        Whether each element is the root of its own equation, so that no matrix is needed.

    Returns
    -------
    pytree
        `x`.
    """
    checked_callable(residual, "implicit")
    if not active.get():
        return x
    leaves, structure = trees.flatten(with_stand_ins(x))
    leaves = [number(leaf, "the solution given to implicit") for leaf in leaves]
    leaves = [leaf if shaped(leaf).dtype.kind in "fc" else as_inexact(leaf) for leaf in leaves]

    def of_vector(function: Callable[[Any], Any], vector: Array) -> Array:
        parts = (cast_like(part[()], shaped(leaf)) for part, leaf in zip(cut(vector, leaves), leaves, strict=True))
        return joined(list(map(asarray, trees.leaves(with_stand_ins(function(structure.unflatten(parts)))))))

    problem, vector = Problem("tracer.implicit", route_strictly, lambda: True), joined(list(map(asarray, leaves)))
    callback = problem.callback(residual, (), shaped(vector), call=of_vector)
    if callback.body is None:
        scopes.get().hinder(f"it hands `implicit` a residual that {callback.why_not}")
    problem.require_graph(callback, vector)
    tied = cut(as_root(callback, vector, _SLACK, elementwise), leaves)
    return structure.unflatten(exported(map(same_value, leaves, tied)))  # type: ignore[return-value]
