"""The derivatives of the formulas that SciPy computes itself, from the equations that tie them to the others.

The rule lives here, and not with the other gradients, because it follows the family's Python.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.functions.routing.adapters.scipy.stats.formulas import evaluate, is_discrete, is_opaque, support
from tracer.grads.families import Elementwise, Rule
from tracer.grads.forward import ForwardContext
from tracer.grads.registry import define
from tracer.ops.primitives.casts import asarray, cast, stop_gradient_op
from tracer.ops.primitives.distributions import MOST_INPUTS, distribution_op, family_of, stats
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.shapes import filled
from tracer.ops.scipy.distributions import EQUIVALENTS, held
from tracer.spec import Array

_AGREEMENT = 1e-6
"""How closely a formula or an integral of ours must match SciPy's value for its derivative to be believed."""


def _partial(function: Callable[..., Array], args: Sequence[Array], position: int) -> tuple[Array, Array]:
    """The value of an elementwise function, and its slope in one argument."""
    x = cast(asarray(args[position]), float)
    with ForwardContext() as context:
        moving = context.pair(x, filled(x.shape, 1, x.dtype))
        value, slope = context.split(function(*args[:position], moving, *args[position + 1 :]))
    return value, 0.0 if slope is None else slope


@functools.cache
def _nodes() -> tuple[Array, Array, Array]:
    """The tanh-sinh rule on (0, 1): the points, one minus each, and the weights. It allows singular ends."""
    t = np.arange(-104, 145) / 32
    growth = np.exp(np.pi * np.sinh(t))
    points, rests = 1 / (1 + growth), growth / (1 + growth)
    return points, rests, np.pi / 32 * np.cosh(t) * points * rests


def _towards_end(family: Any, side: int, weigh: Callable[[Array, Array], Array], x: Array, *shapes: Array) -> Array:
    """The integral of `weigh(point, density)` between `x` and the lower end of the support, or the upper."""
    points, rests, weights = _nodes()
    end, x, *shapes = (asarray(part)[..., None] for part in (support(family, *shapes)[side], x, *shapes))  # type: ignore[assignment]
    sign, is_open = 2 * side - 1, np.isinf(end)
    at = select(is_open, x + sign * rests / points, end + (x - end) * points)
    weights = weights * select(is_open, 1 / (points * points), sign * (end - x))
    density = evaluate(family, "_pdf", select(at == end, x, at), *shapes)
    terms = weights * weigh(at, density)
    # Far out, a formula or its slope may overflow where it no longer matters.
    return np.sum(select((at != end) & (held(density) > 1e-150) & np.isfinite(terms), terms, 0.0), -1)


def _agrees(ours: Array, theirs: Array, slack: float = 3e-8) -> Array:
    """`slack` allows for the absolute tolerance of SciPy's `quad`."""
    return abs(held(ours - theirs)) <= _AGREEMENT * abs(held(theirs)) + slack


def _area_in_shape(family: Any, side: int, area: Array, args: Sequence[Array], position: int) -> Array:
    """By the smaller tail, or by the other if the rule does not get that one right, as across a kink."""
    if family is stats.vonmises:  # its density repeats, and its area grows by one with each turn
        turns = np.rint(args[0] / math.tau)
        family, area, args = stats.vonmises_line, area - turns, [args[0] - math.tau * turns, *args[1:]]
    (near, near_slope), (far, far_slope) = (
        _partial(functools.partial(_towards_end, family, end, lambda _, density: density), args, position)
        for end in (side, 1 - side)
    )
    is_near, is_far = _agrees(near, area), _agrees(far, 1 - area)
    by_far = is_far & ((held(area) > 0.5) | ~is_near)
    return select(by_far, -far_slope, near_slope) * select(is_near | is_far, 1.0, np.nan)


def _expectation_in_shape(
    family: Any, weigh: Callable[[Array, Array], Array], value: Array, shapes: Sequence[Array], position: int
) -> Array:
    median = evaluate(family, "_ppf", np.float64(0.5), *map(stop_gradient_op, shapes))
    (lower, lower_slope), (upper, upper_slope) = (
        _partial(functools.partial(_towards_end, family, end, weigh, median), shapes, position) for end in (0, 1)
    )
    return (lower_slope + upper_slope) * select(_agrees(lower + upper, value), 1.0, np.nan)


def _equivalent(family: Any, formula: str) -> Callable[..., Array] | None:
    """Another way to the same value, in terms that have derivatives."""
    if formula in EQUIVALENTS:
        return EQUIVALENTS[formula]
    name = formula.partition(".")[2]
    if name in ("_logcdf", "_logsf") and not is_opaque(getattr(type(family), plain := name.replace("log", ""))):
        return lambda *args: np.log(evaluate(family, plain, *args))
    if name in ("_pdf", "_pmf"):
        logarithm = getattr(type(family), name := name.replace("_", "_log"))
        if not logarithm.__qualname__.startswith("rv_"):  # the generic one is the logarithm of this
            return lambda *args: np.exp(evaluate(family, name, *args))
    return None


def _slope(family: Any, formula: str, position: int, out: Array, args: Sequence[Array]) -> Array:
    name, (x, *shapes) = formula.partition(".")[2], args
    side = int(name in ("_sf", "_isf"))
    if name in ("_cdf", "_sf") and position == 0:
        return (1 - 2 * side) * evaluate(family, "_pdf", *args)
    if (equivalent := _equivalent(family, formula)) is not None:
        value, slope = _partial(equivalent, args, position)
        is_right = _agrees(value, out, 0.0) if name in ("_pdf", "_pmf") else _agrees(value, out)
        return slope * select(is_right, 1.0, np.nan)
    if formula == "skellam_gen._cdf":  # one more event of either kind moves the count by one
        return (2 * position - 3) * evaluate(family, "_pmf", np.floor(x) + (position - 1), *shapes)
    if not is_discrete(family):
        if name in ("_cdf", "_sf"):
            return _area_in_shape(family, side, out, args, position)
        if name in ("_ppf", "_isf"):  # the area stays equal to `x`
            area = functools.partial(evaluate, family, ("_cdf", "_sf")[side])
            lead = -_partial(area, (out, *shapes), position)[1] if position else 1.0
            return (1 - 2 * side) * lead / evaluate(family, "_pdf", out, *shapes)
        if name == "_munp" and position:
            return _expectation_in_shape(family, lambda at, p: at ** x[..., None] * p, out, shapes, position - 1)
        if name == "_entropy":
            return _expectation_in_shape(family, lambda _, p: -p * np.log(p), out, args, position)
    names = ["x", *(family.shapes or "").split(", ")][name == "_entropy" :]
    raise TracerError(
        f"`{family.name}.{name[1:].replace('munp', 'moment')}` has no derivative here in `{names[position]}`: "
        "SciPy has no formula for it that can be followed.",
        "Wrap the call in tracer.numerical.",
    )


def _rule(position: int) -> Rule:
    def rule(g: Array, out: Array, *args: Array, family: Any, formula: str) -> Array:
        return g * _slope(family_of(family), formula, position, out, list(map(asarray, args)))

    return rule


define(distribution_op, Elementwise(*map(_rule, range(MOST_INPUTS))))
