"""What the rules of solutions share, and those of the ops that hold no equation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.errors import TracerValueError
from tracer.grads.cotangents import Masked, split
from tracer.grads.families import FLAT, Additive, Gradient, Parents
from tracer.grads.registry import define
from tracer.grads.rules.subgraphs import pull_through, push_through
from tracer.graph import Graph
from tracer.op import Op
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import cast, stop_gradient_op
from tracer.ops.primitives.control.bodies import parts
from tracer.ops.primitives.elementwise import keep_op
from tracer.ops.primitives.shapes import broadcast, reshape, zeros_for
from tracer.ops.primitives.solvers.calls import solve_op
from tracer.ops.primitives.solvers.solutions import same_value_op, underived_op
from tracer.ops.primitives.subgraphs import closed_graph, replacements
from tracer.ops.primitives.validity import insist
from tracer.spec import Array, Shaped, shaped

TIME = Shaped((), np.dtype(float))


class OfSolution(Gradient):
    """Its rules read every value. The operands at the `fixed` positions have no derivative."""

    fragile = True

    def __init__(self, *fixed: int) -> None:
        super().__init__()
        self.needs = lambda position: None if position in fixed else -1


def plain(value: Any, like: Array) -> Array:
    """A tangent or a cotangent, which may be masked or missing, as an array of doubles with the shape of `like`."""
    spec = shaped(like)
    return cast(zeros_for(spec) if value is None else broadcast(split(value)[0], spec.shape), float)


def slope(graph: Graph, args: Sequence[Array], tangents: Mapping[int, Array], result: int = 0) -> Array:
    """The tangent of one result of a graph, given those of its arguments by position."""
    results, pushed = push_through(graph, args, [tangents.get(i) for i in range(len(args))])
    return plain(pushed[result], results[result])


def slopes(graph: Graph, args: Sequence[Array], tangents: Mapping[int, Array], zeros_stay: bool = False) -> Array:
    """The same for several directions, which lie along a leading axis. Zeros may stay so, however steep the slope."""

    def one(*rows: Array) -> list[Array]:
        given = [Masked(row, row != 0) for row in rows] if zeros_stay else rows
        return [slope(graph, args, dict(zip(tangents, given, strict=True)))]

    return map_flat(one, list(tangents.values()), [True] * len(tangents))[0]


def pulled(graph: Graph, args: Sequence[Array], cotangent: Array, positions: Sequence[int]) -> list[Array]:
    seed = cast(cotangent, graph.results[0].dtype)
    found = pull_through(graph, args, [seed], dict.fromkeys(positions, False))
    return [plain(x, args[i]) for x, i in zip(found, positions, strict=True)]


def joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([reshape(x, (x.size,)) for x in arrays])


def cut(vector: Array, likes: Sequence[Array]) -> list[Array]:
    """The arrays that were joined along the last axis."""
    ends = np.cumsum([0, *(shaped(x).size for x in likes)]).tolist()
    pieces = zip(ends, ends[1:], likes, strict=False)
    return [reshape(vector[..., start:stop], (*vector.shape[:-1], *shaped(x).shape)) for start, stop, x in pieces]


def reach_of(value: Array) -> Array:
    """How far a direction goes for this input, so that an absolute tolerance bounds the error in its whole effect."""
    return np.maximum(abs(stop_gradient_op(cast(value, float))), 1.0)


def unit_for(value: Array) -> Array:
    """A size to divide a direction by, so that a solver's absolute tolerance means the same for any."""
    size = stop_gradient_op(np.max(np.abs(value), initial=0.0))
    return np.where((size > 0) & (size < np.inf), size, 1.0)[()]


def graph_from(base: Graph, purpose: Any, function: Callable[..., Any], *groups: Sequence[Array]) -> Graph:
    """The graph of a function of some lists, kept with the graph that it is made from."""
    specs = [shaped(x).spec for group in groups for x in group]

    def flat(*args: Array) -> Any:
        return function(*parts(args, *map(len, groups[:-1])))

    return base.derived((purpose, *specs, replacements.get()), lambda: closed_graph(flat, tuple(specs), base.name))


class _Underived(OfSolution):
    """Forward mode cannot know whether anything will use the value, so it gives NaN."""

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        insist(np.equal(split(g)[0], 0), attrs["reason"], TracerValueError)
        return [None] * len(parents)

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        return np.nan


def nan_unless(valid: Array, value: Array) -> Array:
    """A tangent or a cotangent that is NaN where it is not to be trusted. It stays linear, and zero stays zero."""
    return keep_op(value * np.where(valid, 1.0, np.nan), np.not_equal(value, 0) | valid)


define(solve_op, FLAT)
define(same_value_op, Additive(None, lambda g, *_: g))
define(underived_op, _Underived(0))
