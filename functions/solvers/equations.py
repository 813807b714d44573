"""Tying a value that SciPy has found to the equation, or the formula, that gives it its derivative."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tracer.functions.solvers.callbacks import each_of
from tracer.grads.rules.solvers.solutions import plain
from tracer.grads.rules.subgraphs import pull_back_through
from tracer.graph import Graph
from tracer.ops.primitives.casts import asarray, cast, stop_gradient_op
from tracer.ops.primitives.solvers.solutions import root_op, same_value_op
from tracer.ops.primitives.subgraphs import cast_like, run
from tracer.spec import Array, Shaped, shaped
from tracer.symbolic.bodies import trace_body
from tracer.tensor import detach, is_traced


def slack_for(success: Array) -> Array:
    """How far off a solution may be, as a share of its size. Solvers often fail only to prove that they are done."""
    return np.where(success, 1e-2, 1e-5)[()]


def equation(function: Callable[..., Array], *specs: Shaped) -> tuple[Graph, list[Array]]:
    """The graph of a function of callbacks, and its captures. The rules get each complex one as two real ones."""
    graph, captures = trace_body(lambda *args: each_of(function(*args)), specs, "equation")
    if not any(x.dtype.kind == "c" for x in captures):
        return graph, list(captures)
    pairs = [as_real(x) for x in captures]

    def of_reals(*args: Array) -> list[Array]:
        return run(graph, [*args[: len(specs)], *map(from_real, args[len(specs) :], captures)])

    return trace_body(of_reals, [*specs, *pairs], "equation")[0], pairs


def as_real(x: Array) -> Array:
    """A complex array with its two parts along one more axis."""
    return np.stack([np.real(x), np.imag(x)], -1) if shaped(x).dtype.kind == "c" else x


def from_real(x: Array, like: Array) -> Array:
    if (spec := shaped(like)).dtype.kind != "c":
        return x
    return cast_like((x[..., 0] + 1j * x[..., 1])[()], spec)


def implicit(residual: Callable[[Array], Array], x: Array, slack: Array, independent: bool = False) -> Array:
    spec, point = shaped(x), cast(as_real(stop_gradient_op(detach(x))), float)

    def of_reals(z: Array) -> Array:
        found = asarray(residual(cast_like(from_real(z, spec), spec)))
        if found.size != spec.size:
            raise ValueError(f"there are {found.size} equations for {spec.size} unknowns")
        return cast(as_real(cast(found, spec.dtype)), float).reshape(z.shape)[()]

    graph, captures = equation(of_reals, shaped(point))
    if not any(map(is_traced, captures)):
        return stop_gradient_op(detach(x))
    is_diagonal = independent and spec.dtype.kind != "c"
    return same_value(x, from_real(root_op(point, slack, *captures, residual=graph, independent=is_diagonal), spec))


def same_value(value: Array, formula: Array) -> Array:
    """SciPy's value, to the last bit, with the derivative of a formula for it."""
    if not is_traced(formula):
        return stop_gradient_op(detach(value))
    spec = shaped(value)
    return same_value_op(stop_gradient_op(detach(value)), cast(formula, spec.dtype).reshape(spec.shape)[()])


def gradient_of(objective: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """That of the sum of the objective's elements."""

    def gradient(x: Array) -> Array:
        x = cast(x, shaped(x).dtype)
        total = pull_back_through(lambda z: [cast(np.sum(objective(z)), float)], [x], [np.float64(1)], {0: False})[0]
        return plain(total, x)

    return gradient
