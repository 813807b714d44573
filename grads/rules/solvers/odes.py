"""The derivative of an ODE's solution solves another ODE, with error control of its own.

Forward mode, and reverse mode for few parameters, solve for the state together with its *sensitivities*. That is a
`trajectory` again, so higher orders follow. For many parameters, reverse mode solves the adjoint ODE backwards.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.context import Attrs
from tracer.grads.families import Parents, dense
from tracer.grads.registry import define
from tracer.grads.rules.control.loops import STEEP
from tracer.grads.rules.solvers.solutions import (
    TIME,
    OfSolution,
    cut,
    graph_from,
    joined,
    plain,
    pulled,
    reach_of,
    slope,
    slopes,
    unit_for,
)
from tracer.grads.rules.solvers.switches import crossing_slope, levels_of, switches
from tracer.grads.rules.solvers.tables import MOST_VALUES, Tables
from tracer.grads.rules.subgraphs import pull_back_through
from tracer.grads.sparsity.graphs import jacobian_if_sparse
from tracer.graph import Graph
from tracer.op import Op
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import stop_gradient_op
from tracer.ops.primitives.elementwise import divide_or_zero, keep_op
from tracer.ops.primitives.shapes import filled, reshape
from tracer.ops.primitives.solvers.calls import solve
from tracer.ops.primitives.solvers.odes import DENSE, EXPLICIT
from tracer.ops.primitives.solvers.solutions import adjoint_op, trajectory_op
from tracer.ops.primitives.subgraphs import run
from tracer.spec import Array, Shaped, shaped

_FEW_DIRECTIONS = 4
_WORK_OF_A_PYTHON_STEP = 30_000  # elements; the adjoint is solved from Python, and sensitivities in machine code
_START, _FIRST, _TIMES, _CAPTURES = 1, 2, 3, 6  # positions among the inputs
_NODES_AT_ONCE = 1024
_FINEST = 3e-14  # SciPy's least `rtol`


class _Inputs(NamedTuple):
    states: Array
    t0: Array
    y0: Array
    times: Array
    rtol: Array
    atol: Array
    captures: list[Array]

    @staticmethod
    def of(inputs: Sequence[Array]) -> _Inputs:
        return _Inputs(*inputs[:_CAPTURES], list(inputs[_CAPTURES:]))  # type: ignore[call-arg]


def _vector(size: int) -> Shaped:
    return Shaped((size,), TIME.dtype)


class _Sensitive:
    """The system of a state followed by its sensitivity along each of `k` directions.

    Its captures are the old ones, the directions for those at the positions `moving`, and the start time.
    """

    def __init__(self, attrs: Attrs, given: _Inputs, k: int, directions: Mapping[int, Array]) -> None:
        self._attrs, self._n, self._k, self._moving = attrs, given.y0.size, k, tuple(directions)
        self._groups = given.captures, list(directions.values()), [given.t0]
        self._measure = switches(attrs["rates"], [1, *(2 + i for i in directions)], clocks=[0])

    def _graph(self, function: Any, points: int = 1) -> Graph:
        own, purpose = [TIME, _vector(self._n * (1 + self._k))] * points, (function.__name__, self._moving)
        return graph_from(self._attrs["rates"], purpose, function, own, *self._groups)

    def _apart(self, z: Array) -> tuple[Array, Array]:
        return z[: self._n], reshape(z[self._n :], (self._k, self._n))

    def _along(self, directions: Sequence[Array], first: int) -> dict[int, Array]:
        return {first + i: x for i, x in zip(self._moving, directions, strict=True)}

    def rates(self, own: Any, captures: Any, directions: Any, start: Any) -> list[Array]:
        (y, s), rates = self._apart(own[1]), self._attrs["rates"]
        args, tangents = [own[0], y, *captures], {1: s} | self._along(directions, 2)
        changes = slopes(rates, args, tangents)
        if rates.applies(STEEP):
            # Many models start from zero, where a root has an infinite slope. One instant of that changes nothing.
            changes = np.where(np.isnan(changes), slopes(rates, args, tangents, zeros_stay=True), changes)
            changes = keep_op(changes, np.isfinite(changes) | (own[0] != start[0]))
        return [joined([run(rates, args)[0], changes])]

    def levels(self, own: Any, captures: Any, *_: Any) -> list[Array]:
        graphs = filter(None, (self._attrs.get("levels"), self._measure))
        return [joined([run(graph, [own[0], own[1][: self._n], *captures])[0] for graph in graphs])]

    def reset(self, own: Any, captures: Any, directions: Any, _: Any) -> list[Array]:
        """A neighbouring solution meets the switch a little later, and keeps the old rates for that long."""
        (t, (y, s), t_after, (y_after, s_after)) = own[0], self._apart(own[1]), own[2], self._apart(own[3])
        rates, inner, pair = self._attrs["rates"], self._attrs.get("reset"), [t, y, t_after, y_after, *captures]
        new = y_after if inner is None else run(inner, pair)[0]
        before, after = run(rates, [t, y, *captures])[0], run(rates, [t_after, new, *captures])[0]
        jump = before - after
        jump -= stop_gradient_op(keep_op(jump, abs(jump) <= 1e-12 * abs(before)))  # rounding, at a mere kink
        gap = self._measure and crossing_slope(self._measure, [t, y, *captures], [t_after, y_after, *captures])

        def one(s: Array, s_after: Array, *directions: Array) -> list[Array]:
            later = np.float64(0)
            if gap is not None:
                later = -divide_or_zero(gap({1: s} | self._along(directions, 2)), gap({0: np.float64(1), 1: before}))
            if inner is None:
                return [s_after + jump * later]
            moved = {0: later, 1: s + before * later, 2: later, 3: s_after + before * later}
            return [slope(inner, pair, moved | self._along(directions, 4)) - after * later]

        return [joined([new, *map_flat(one, [s, s_after, *directions], [True] * (2 + len(directions)))])]

    def jacobian(self, own: Any, captures: Any, *_: Any) -> list[Array]:
        return run(_jacobian(self._attrs), [own[0], own[1][: self._n], *captures])

    def graphs(self) -> dict[str, Graph]:
        found = {"rates": self._graph(self.rates)}
        if self._measure is not None or "levels" in self._attrs:
            found |= {"levels": self._graph(self.levels), "reset": self._graph(self.reset, points=2)}
        if self._attrs["method"] not in EXPLICIT and self._n * (1 + self._k) > DENSE:
            found["jacobian"] = self._graph(self.jacobian)
        return found


def _jacobian(attrs: Attrs) -> Graph:
    """That of the user's own system, of which any system of sensitivities has copies along its diagonal.
    It gives a matrix, or entries, rows, columns and a size."""
    rates = attrs["rates"]

    def matrix(args: Sequence[Array]) -> list[Array]:
        if (triplets := jacobian_if_sparse(rates, args, 1)) is not None:
            return [*triplets, args[1].size]
        return [slopes(rates, args, {1: np.eye(args[1].size)}).T]

    return attrs.get("jacobian") or graph_from(rates, "jacobian", matrix, rates.parameters)


def _sensitivities(given: _Inputs, attrs: Attrs, first: Array, directions: Mapping[int, Array]) -> Array:
    """By time, direction and element. `first` holds the directions of the first state."""
    (k, n), captures = first.shape, [*given.captures, *directions.values(), stop_gradient_op(given.t0)]
    graphs = _Sensitive(attrs, given, k, directions).graphs()
    # The solver takes the mean square of the errors, to which most sensitivities may add nothing.
    rtol = np.maximum(given.rtol / math.sqrt(k + 1), _FINEST)
    atol = np.tile(np.maximum(given.atol, 1e-30), k + 1) / math.sqrt(k + 1)
    problem = {"t0": given.t0, "y0": joined([given.y0, first]), "times": given.times, "rtol": rtol, "atol": atol}
    arguments = (
        problem
        | {"fun": graphs["rates"], "expected": given.states}
        | {key: x for key, x in graphs.items() if key != "rates"}
    )
    like = Shaped((given.times.size, n * (k + 1)), TIME.dtype)
    states = solve("flow", arguments | _options(attrs), captures, like, attrs["engine"], quiet=True)
    jumps = bool(attrs.get("jumps") or switches(attrs["rates"], [1, *(2 + i for i in directions)]))
    states = trajectory_op(states, *problem.values(), *captures, **attrs | graphs | {"jumps": jumps})
    return reshape(states[:, n:], (given.times.size, k, n))


def _options(attrs: Attrs) -> Attrs:
    return {"method": attrs["method"], "max_step": attrs["max_step"]}


def _rates_at(given: _Inputs, attrs: Attrs, states: Array) -> Array:
    return map_flat(lambda t, y: run(attrs["rates"], [t, y, *given.captures]), [given.times, states], [True, True])[0]


def _pushed(out: Array, inputs: Sequence[Array], tangents: Mapping[int, Array], attrs: Attrs) -> Array:
    given, total = _Inputs.of(inputs), filled(out.shape, 0, float)
    if _TIMES in tangents:
        total = _rates_at(given, attrs, out) * tangents[_TIMES][:, None]
    if not tangents.keys() - {_TIMES}:
        return total
    first = plain(tangents.get(_FIRST), given.y0)
    if _START in tangents:
        first = first - run(attrs["rates"], [given.t0, given.y0, *given.captures])[0] * tangents[_START]
    moving = {i - _CAPTURES: plain(x, inputs[i]) for i, x in tangents.items() if i >= _CAPTURES}
    unit = unit_for(joined([first / reach_of(given.y0), *(x / reach_of(given.captures[i]) for i, x in moving.items())]))
    found = _sensitivities(given, attrs, (first / unit)[None], {i: (x / unit)[None] for i, x in moving.items()})
    return total + found[:, 0] * unit


def _by_sensitivities(g: Array, given: _Inputs, attrs: Attrs, of_first: bool, asked: Sequence[int]) -> list[Array]:
    """The cotangents of the first state, which is empty unless `of_first`, and of the captures that are asked for."""
    likes = [given.y0 if of_first else given.y0[:0], *(given.captures[i] for i in asked)]
    sizes = joined(list(map(reach_of, likes)))
    first, *directions = cut(np.diag(sizes), likes)
    first = first if of_first else filled((sizes.size, given.y0.size), 0, float)
    found = _sensitivities(given, attrs, first, dict(zip(asked, directions, strict=True)))
    return cut(np.sum(keep_op(found * g[:, None], g[:, None] != 0), (0, 2)) / sizes, likes)


def _between_knots(given: _Inputs, rates: Graph, asked: Sequence[int]) -> Attrs:
    """More arguments for the adjoint, if the parameters fill a table that is read by the time."""
    if (tables := Tables.of(rates, [2 + i for i in asked], state=[1])) is None:
        return {}

    def summed(own: Any, captures: Any) -> list[Array]:
        def at_nodes(states: Array, *xs: Array) -> list[Array]:
            return map_flat(lambda t, y: run(rates, [t, y, *xs]), [own[0], states], [True, True])

        args, wanted = [own[1], *captures], dict.fromkeys([0, *(1 + i for i in asked)], False)
        found = pull_back_through(at_nodes, args, [own[2]], wanted)
        of_states, *others = (plain(x, args[i]) for x, i in zip(found, wanted, strict=True))
        return [joined([np.sum(of_states, 0), *others])]

    rows = max(min(_NODES_AT_ONCE, MOST_VALUES // tables.width), 1)
    own = [_vector(rows), *[Shaped((rows, given.y0.size), TIME.dtype)] * 2]
    t0, end, *rest = map(stop_gradient_op, (given.t0, given.times[-1], given.y0, *given.captures))
    cuts = tables.cuts(np.minimum(t0, end), np.maximum(t0, end), rest)
    return {"cuts": cuts, "rows": rows, "summed": graph_from(rates, ("summed", *asked), summed, own, given.captures)}


def _by_adjoint(g: Array, inputs: Sequence[Array], attrs: Attrs, asked: Sequence[int]) -> list[Array]:
    given, rates = _Inputs.of(inputs), attrs["rates"]

    def pullback(own: Any, captures: Any) -> list[Array]:
        return [joined(pulled(rates, [*own[:2], *captures], own[2], [1, *(2 + i for i in asked)]))]

    likes = [given.y0, *(given.captures[i] for i in asked)]
    size = sum(shaped(x).size for x in likes)
    graph = graph_from(rates, ("pullback", *asked), pullback, [TIME, given.y0, given.y0], given.captures)
    arguments = {"fun": rates, "pullback": graph, "seeds": g, "size": size, "expected": given.states} | _options(attrs)
    arguments |= {name: getattr(given, name) for name in ("t0", "y0", "times", "rtol", "atol")}
    if (timed := switches(rates, [], clocks=[0])) is not None:
        arguments["levels"] = levels_of(timed)
    if attrs["method"] not in EXPLICIT and size > DENSE:
        arguments["jacobian"] = _jacobian(attrs)
    arguments |= _between_knots(given, rates, asked)
    found = solve("adjoint", arguments, given.captures, _vector(size), attrs["engine"], quiet=True)
    return cut(adjoint_op(found, g, *inputs, **attrs, asked=tuple(asked)), likes)


def _prefers_adjoint(given: _Inputs, attrs: Attrs, of_first: bool, asked: Sequence[int]) -> bool:
    rates, n = attrs["rates"], given.y0.size
    k = n * of_first + sum(shaped(given.captures[i]).size for i in asked)
    if k <= _FEW_DIRECTIONS or attrs.get("jumps") or switches(rates, [1, *(2 + i for i in asked)]):
        return False
    if attrs["method"] not in EXPLICIT:
        return bool(n * (k + 1) > DENSE)
    return bool(k * _work(rates) > _WORK_OF_A_PYTHON_STEP)


def _work(graph: Graph) -> int:
    total = 0
    for node in graph.nodes:
        inner = sum(map(_work, node.subgraphs))
        sizes = (x.size for x in (node.outputs if node.op.name == "getitem" else (*node.inputs, *node.outputs)))
        total += inner * (node.attrs.get("most") or 1) + max((n for n in sizes if type(n) is int), default=0)
    return total


class _Trajectory(OfSolution):
    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        g, given, wanted, found = dense(g, slot), _Inputs.of(inputs), dict(parents), {}
        of_first, asked = _START in wanted or _FIRST in wanted, [i - _CAPTURES for i in wanted if i >= _CAPTURES]
        if _TIMES in wanted:
            found[_TIMES] = np.sum(keep_op(g * _rates_at(given, attrs, out), g != 0), 1)
        if of_first or asked:
            if _prefers_adjoint(given, attrs, of_first, asked):
                found[_FIRST], *rest = _by_adjoint(g, inputs, attrs, asked)
            else:
                found[_FIRST], *rest = _by_sensitivities(g, given, attrs, of_first, asked)
            found |= {_CAPTURES + i: x for i, x in zip(asked, rest, strict=True)}
        if _START in wanted:
            found[_START] = -found[_FIRST] @ run(attrs["rates"], [given.t0, given.y0, *given.captures])[0]
        return [found[i] for i in wanted]

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        return _pushed(out, inputs, _moving(tangents), attrs)


def _moving(tangents: Sequence[Array]) -> dict[int, Array]:
    return {i: x for i, x in enumerate(tangents) if x is not None and (i in (_START, _FIRST, _TIMES) or i >= _CAPTURES)}


class _Adjoint(OfSolution):
    """The op computes `J.T @ g`. Both of its derivatives come from `J @ u`, since `u @ (J.T @ g) == g @ (J @ u)`."""

    @staticmethod
    def _apart(attrs: Attrs) -> tuple[list[int], Attrs]:
        asked = [_FIRST, *(_CAPTURES + i for i in attrs["asked"])]
        return asked, {key: attr for key, attr in attrs.items() if key != "asked"}

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        (_, seeds, *xs), (asked, attrs) = inputs, self._apart(attrs)
        u = dict(zip(asked, cut(dense(g, slot), [xs[i] for i in asked]), strict=True))
        wanted, along = {i - 2: False for i, _ in parents if i > 1}, []

        def forward(*x: Array) -> list[Array]:
            along.append(_pushed(trajectory_op(*x, **attrs), x, u, attrs))
            return along

        found = dict(zip(wanted, pull_back_through(forward, xs, [seeds], wanted), strict=True))
        return [along[0] if i == 1 else found[i - 2] for i, _ in parents]

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        (_, seeds, *xs), (asked, attrs) = inputs, self._apart(attrs)

        def both(*x: Array) -> list[Array]:
            states = trajectory_op(*x, **attrs)
            return [states, _pushed(states, x, _moving(tangents[2:]), attrs)]

        found = pull_back_through(both, xs, [tangents[1], seeds], dict.fromkeys(asked, False))
        return joined([plain(x, xs[i]) for x, i in zip(found, asked, strict=True)])


define(trajectory_op, _Trajectory(0, 4, 5))
define(adjoint_op, _Adjoint(0, 2, 6, 7))
