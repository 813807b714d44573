"""Leibniz's rule: integrate the derivative, and add a term for each limit and each jump that moves."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.errors import TracerError
from tracer.grads.families import Parents, dense
from tracer.grads.registry import define
from tracer.grads.rules.solvers.solutions import (
    OfSolution,
    cut,
    graph_from,
    joined,
    plain,
    pulled,
    reach_of,
    slope,
    unit_for,
)
from tracer.grads.rules.solvers.switches import crossing_slope, levels_of, switches
from tracer.grads.rules.solvers.tables import Tables, Total, by_pieces, weighted_sum
from tracer.grads.rules.subgraphs import pull_back_through
from tracer.graph import Graph
from tracer.op import Op
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import stop_gradient_op
from tracer.ops.primitives.elementwise import divide_or_zero, keep_op
from tracer.ops.primitives.shapes import reshape
from tracer.ops.primitives.solvers.calls import solve
from tracer.ops.primitives.solvers.solutions import integral_op, root_op
from tracer.ops.primitives.subgraphs import run
from tracer.spec import Array, Shaped, shaped

_CAPTURES = 4  # the position of the first
_MOST_JUMPS = 32
_WEIGHTS: dict[Any, Callable[[Array, Any], Array]] = {
    None: lambda x, _: 1.0,
    "cos": lambda x, rate: np.cos(rate * x),
    "sin": lambda x, rate: np.sin(rate * x),
    "cauchy": lambda x, pole: 1 / (x - pole),
}


def _options(points: Array, attrs: Attrs) -> Attrs:
    return dict(attrs["options"]) | ({"points": points} if points.size else {})


def _integral_of(
    derivative: Graph,
    total: Total,
    limits: Sequence[Array],
    captures: Sequence[Array],
    asked: Sequence[int],
    attrs: Attrs,
) -> Array:
    """The integral of a vector: a derivative of the integrand in `attrs`, in the captures that are `asked` for."""
    (a, b, points), like, options = limits, derivative.results[0], dict(attrs["options"])
    arguments = {"f": derivative, "a": a, "b": b, "size": like.size} | _options(points, attrs)
    if "weight" not in options and (tables := Tables.of(attrs["integrand"], [1 + i for i in asked])):
        estimate = functools.partial(by_pieces, tables, total, like.size, options)
        graph = graph_from(derivative, ("pieces", *attrs["options"]), estimate, limits, captures)
        arguments["cuts"], arguments["estimate"] = run(graph, list(map(stop_gradient_op, (*limits, *captures))))
    value = solve("integral", arguments, captures, like.spec, attrs["engine"], quiet=True)
    return integral_op(value, *limits, *captures, **attrs | {"integrand": derivative})


def _height(x: Array, captures: Sequence[Array], attrs: Attrs) -> Array:
    options = dict(attrs["options"])
    if options.get("weight") not in _WEIGHTS:
        raise TracerError(
            f"`quad` with `weight={options['weight']!r}` has no derivative in its limits.",
            "Change the variable, so that the limits are constants.",
        )
    return run(attrs["integrand"], [x, *captures])[0] * _WEIGHTS[options.get("weight")](x, options.get("wvar"))


def _at_limit(limit: Array, other: Array, captures: Sequence[Array], attrs: Attrs) -> Array:
    """The integrand there. At an infinite limit it is zero, and is not asked."""
    is_finite = np.isfinite(limit)
    stand_in = np.where(np.isfinite(other), other, 0.0) + np.sign(limit)
    return keep_op(_height(np.where(is_finite, limit, stand_in)[()], captures, attrs), is_finite)


def _by_jumps(inputs: Sequence[Array], attrs: Attrs, positions: Sequence[int]) -> Callable[..., Array] | None:
    """From tangents of the captures at these positions to what the jumps of the integrand add, if it may have any."""
    (_, a, b, points, *captures), integrand = inputs, attrs["integrand"]
    if (measure := switches(integrand, [1 + i for i in positions])) is None:
        return None
    arguments = {"f": integrand, "levels": levels_of(measure), "a": a, "b": b, "room": _MOST_JUMPS} | _options(
        points, attrs
    )
    pairs = solve("crossings", arguments, captures, Shaped((_MOST_JUMPS, 2), a.dtype), attrs["engine"], quiet=True)

    def one(tangents: Mapping[int, Array], pair: Array) -> list[Array]:
        # The jump moves, which higher orders must know.
        shift = root_op(np.float64(0), np.float64(1), pair, *captures, residual=_gap(measure, pair), independent=True)
        before, after = pair[0] + shift, pair[1] + shift
        gap = crossing_slope(measure, [before, *captures], [after, *captures])
        later = -divide_or_zero(gap({1 + i: x for i, x in tangents.items()}), gap({0: np.float64(1)}))
        jump = _height(before, captures, attrs) - _height(after, captures, attrs)
        return [keep_op(jump * later, pair[0] != pair[1]) + 0 * pair[0]]

    return lambda tangents: np.sum(map_flat(functools.partial(one, tangents), [pairs], [True])[0], 0) * np.sign(b - a)


def _gap(measure: Graph, pair: Array) -> Graph:
    """The residual of how far a switch lies from the first of a pair of points around it."""

    def residual(own: Sequence[Array], captures: Sequence[Array]) -> list[Array]:
        (shift, ends), fixed = own, list(map(stop_gradient_op, captures))
        (levels, start), (others, _) = (run(measure, [x, *fixed]) for x in (ends[0], ends[1]))
        is_first = (levels != others) & (np.cumsum(levels != others) == 1)
        moved = np.sum(keep_op(run(measure, [ends[0] + shift, *captures])[1] - start, is_first))
        return [np.where(np.any(is_first), moved, shift)[()]]

    return graph_from(measure, "gap", residual, [np.float64(0), pair], measure.parameters[1:])


def _pulled_sum(integrand: Graph, asked: Sequence[int], nodes: Array, weights: Array, args: Sequence[Array]) -> Array:
    """A weighted sum of pullbacks as the pullback of the sum, in which a node costs only what it touches."""
    (*captures, seed, scale), wanted = args, dict.fromkeys(asked, False)
    found = pull_back_through(lambda *xs: [weighted_sum(integrand, nodes, weights, xs)], captures, [seed], wanted)
    return joined([plain(x, captures[i]) for x, i in zip(found, asked, strict=True)]) * scale


class _Integral(OfSolution):
    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        (_, a, b, points, *captures), integrand, g, found = inputs, attrs["integrand"], dense(g, slot), {}
        for i, sign, ends in ((1, -1, (a, b)), (2, 1, (b, a))):
            if i in dict(parents):
                found[i] = sign * np.sum(g * _at_limit(*ends, captures, attrs))
        if asked := [i - _CAPTURES for i, _ in parents if i >= _CAPTURES]:

            def pullback(args: Sequence[Array], seed: Sequence[Array]) -> list[Array]:
                return [joined(pulled(integrand, args, seed[0], [1 + i for i in asked])) * seed[1]]

            unit, likes = unit_for(g), [captures[i] for i in asked]
            reach = joined(list(map(reach_of, likes)))
            graph = graph_from(integrand, ("pullback", *asked), pullback, integrand.parameters, [g, reach])
            total = functools.partial(_pulled_sum, integrand, asked)
            whole = _integral_of(graph, total, (a, b, points), [*captures, g / unit, reach], asked, attrs)
            parts = cut(whole * unit / reach, likes)
            if jumps := _by_jumps(inputs, attrs, asked):
                zeros, wanted = [plain(None, x) for x in likes], dict.fromkeys(range(len(asked)), False)
                more = pull_back_through(lambda *xs: [jumps(dict(zip(asked, xs, strict=True)))], zeros, [g], wanted)
                parts = [x + plain(y, x) for x, y in zip(parts, more, strict=True)]
            found |= {_CAPTURES + i: x for i, x in zip(asked, parts, strict=True)}
        return [found[i] for i, _ in parents]

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        (_, a, b, points, *captures), integrand, total = inputs, attrs["integrand"], plain(None, out)
        for i, sign, ends in ((1, -1, (a, b)), (2, 1, (b, a))):
            if tangents[i] is not None:
                total = total + sign * tangents[i] * _at_limit(*ends, captures, attrs)
        moving = {i: plain(x, captures[i]) for i, x in enumerate(tangents[_CAPTURES:]) if x is not None}
        if not moving:
            return total

        def pushforward(args: Sequence[Array], directions: Sequence[Array]) -> list[Array]:
            return [joined([slope(integrand, args, {1 + i: x for i, x in zip(moving, directions, strict=True)})])]

        unit = unit_for(joined([x / reach_of(captures[i]) for i, x in moving.items()]))
        directions = [x / unit for x in moving.values()]
        graph = graph_from(integrand, ("pushforward", *moving), pushforward, integrand.parameters, directions)
        summed = functools.partial(weighted_sum, graph)
        whole = _integral_of(graph, summed, (a, b, points), [*captures, *directions], list(moving), attrs)
        total = total + reshape(whole, shaped(out).shape) * unit
        return total + jumps(moving) if (jumps := _by_jumps(inputs, attrs, list(moving))) else total


define(integral_op, _Integral(0, 3))
