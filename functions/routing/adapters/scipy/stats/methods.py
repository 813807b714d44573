"""The public methods of a family of distributions: the shift, the scale, the support and the check of the shapes.

SciPy hands each formula only the elements that it applies to. Here all are computed, a harmless point standing in
for each of the others, so that no size depends on the data.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.functions.routing.adapters.scipy.stats.formulas import (
    always,
    call,
    choose,
    evaluate,
    inner_point,
    is_discrete,
    own_handle,
    scipys_name,
    support,
)
from tracer.functions.routing.routing import read, route
from tracer.ops.primitives.casts import asarray, cast, known, stop_gradient_op
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.shapes import broadcast, reshape
from tracer.ops.primitives.validity import insist
from tracer.ops.scipy.distributions import SLOPES_AT_ENDS, SPECIAL_CASES, held, without_slope
from tracer.spec import Array, broadcast_shapes, shape_of
from tracer.tensor import Tensor


def _as_array(value: Any) -> Array:
    return asarray(value if type(value) in (Tensor, float, int) else route(np.asarray)(value))


def _is_default(x: Array, default: int) -> bool:
    return not x.shape and x.dtype in (int, float) and bool(known(x) == default)


class Member:
    """A family with values for its parameters."""

    def __init__(self, family: Any, *args: Any, **kwargs: Any) -> None:
        shapes, loc, scale = family._parse_args(*args, **kwargs)
        self.family, self.name = family, scipys_name(family)
        *self.shapes, self.loc, self.scale = map(_as_array, (*shapes, loc, scale))
        self._held_shapes = list(map(held, self.shapes))
        self.valid = cast(asarray(call(family, "_argcheck", *self._held_shapes)), bool) & (held(self.scale) > 0)
        self.low, self.high = support(family, *self._held_shapes)
        self.shape = broadcast_shapes(*map(shape_of, (*self.shapes, self.loc, self.scale)))

    def _offset(self, x: Any) -> Array:
        x = _as_array(x)
        return cast(x, np.result_type(x, self.loc)) if _is_default(self.loc, 0) else x - self.loc

    def _scaled(self, offset: Array, scale: Array) -> Array:
        if offset.dtype.kind == "c":
            raise TypeError("the points of a distribution must be real")
        return cast(offset if _is_default(scale, 1) else offset / scale, float)

    def _formula(self, name: str, z: Array, inside: Array) -> Array:
        """A NaN counts as inside, so that its derivative is NaN too."""
        z = z if always(inside) else select(inside, z, inner_point(self.family, self.low, self.high))
        return evaluate(self.family, name, z, *self.shapes)

    def _finished(self, result: Array, defined: Array = np.True_) -> Array:
        valid, bad = self.valid & defined, read(self.family, "badvalue")
        if self.name in SPECIAL_CASES:
            result = result + SPECIAL_CASES[self.name](*self.shapes)
        if bad == bad:
            result = select(valid, result, bad)
        elif not always(valid):  # a product, because selecting NaN would give a derivative of zero
            result = result * select(valid, 1.0, np.nan)
        result = broadcast(cast(result, float), broadcast_shapes(result.shape, shape_of(valid), self.shape))
        return own_handle(result) if result.shape else result[()]

    def _placed(self, standard: Array) -> Array:
        """From the standard variable to the user's. An open end stays where it is, whatever the parameters."""
        return choose(~np.isinf(standard), standard * self.scale + self.loc, stop_gradient_op(standard))

    def _inside(self, z: Array) -> Array:
        is_scipys = type(self.family)._support_mask.__qualname__ == "rv_generic._support_mask"
        if is_scipys and always(self.low == -np.inf) and always(self.high == np.inf):
            return np.True_
        return call(self.family, "_support_mask", held(z), *self._held_shapes) | np.isnan(z)

    def logpdf(self, x: Any) -> Array:
        z = self._scaled(self._offset(x), self.scale)
        result = self._formula("_logpdf", z, inside := self._inside(z))
        result = result if _is_default(self.scale, 1) else result - np.log(self.scale)
        return self._finished(choose(inside, result, -np.inf), ~np.isnan(z))

    def pdf(self, x: Any) -> Array:
        offset, scale = self._offset(x), self.scale
        if known(scale) is None and (always(self.low == 0) or always(self.high == 0)):
            # An end at `loc` does not move with the scale, however steep the density is there.
            scale = choose(offset != 0, scale, stop_gradient_op(scale))
        z = self._scaled(offset, scale)
        result = self._formula("_pdf", z, inside := self._inside(z))
        # Where it vanishes at an end, a formula gives zero times infinity for the slope.
        within = np.isfinite(z) if self.name in SLOPES_AT_ENDS else (held(z) > self.low) & (held(z) < self.high)
        result = choose(inside if always(within) else inside & (within | (result != 0)), result, 0.0)
        return self._finished(result if _is_default(scale, 1) else result / self.scale, ~np.isnan(z))

    def mass(self, k: Any, *, formula: str, outside: float) -> Array:
        k = self._offset(k)
        inside = (held(k) >= self.low) & (held(k) <= self.high)
        if type(self.family).__name__ != "rv_sample":
            inside = inside & call(self.family, "_nonzero", k, *self.shapes)
        result = self._formula(formula, k, inside := inside | np.isnan(k))
        return self._finished(choose(inside, _clipped(result, formula), outside), ~np.isnan(k))

    def area(self, x: Any, *, formula: str, below: float, above: float) -> Array:
        if is_discrete(self.family):
            z = self._offset(x)
            is_below = (held(z) < self.low) | (z == -np.inf)
        else:
            z = self._scaled(self._offset(x), self.scale)
            is_below = held(z) <= self.low
        inside = ~(is_below | (held(z) >= self.high))
        result = self._formula(formula, z, inside)
        result = _clipped(result, formula) if is_discrete(self.family) else result
        return self._finished(choose(inside, result, select(is_below, below, above)), ~np.isnan(z))

    def quantile(self, q: Any, *, formula: str, lowest: int) -> Array:
        q = _as_array(q)
        inside = (held(q) > 0) & (held(q) < 1)
        standard = evaluate(self.family, formula, choose(inside, q, 0.5), *self.shapes)
        if not always(inside):
            low, high = support(self.family, *self.shapes)
            end = select(q == lowest, low - 1.0 if is_discrete(self.family) else low, high)
            standard = select(inside, standard, end + without_slope(q, ~inside))
        return self._finished(self._placed(standard), (inside | (q == 0) | (q == 1)) & ~np.isnan(self.loc))

    def support(self) -> tuple[Array, ...]:
        return tuple(self._finished(self._placed(cast(end, float))) for end in support(self.family, *self.shapes))

    def entropy(self) -> Array:
        if self.name is not None and all(known(x) is not None for x in self.shapes):
            standard = asarray(self.family.entropy(*map(known, self.shapes)))
        else:  # the formula takes scalars
            shape = broadcast_shapes(*map(shape_of, self.shapes))
            rows = [[broadcast(x, shape)[index] for x in self.shapes] for index in np.ndindex(shape)]
            standard = reshape(asarray([cast(asarray(call(self.family, "_entropy", *x)), float) for x in rows]), shape)
        return self._finished(standard + np.log(self.scale), ~np.isnan(self.loc))

    def stats(self, moments: str) -> Any:
        wanted = [letter for letter in "mvsk" if letter in moments]
        if self.name is not None and all(known(x) is not None for x in self.shapes):
            found = self.family.stats(*map(known, self.shapes), moments="".join(wanted))
            standard = dict(zip(wanted, found if len(wanted) > 1 else [found], strict=True))
        else:
            standard = self._standard_moments(wanted)
        if "m" in wanted:
            standard["m"] = self._placed(asarray(standard["m"]))
        if "v" in wanted:
            standard["v"] = standard["v"] * self.scale * self.scale
        results = [self._finished(asarray(standard[letter]), ~np.isnan(self.loc)) for letter in wanted]
        return results[0] if len(results) == 1 else tuple(results)

    def _standard_moments(self, wanted: list[str]) -> dict[str, Array]:
        """Those that the family has no formula for follow from its raw moments."""
        shape = broadcast_shapes(*map(shape_of, self.shapes))
        shapes = [np.ravel(broadcast(x, shape)) for x in self.shapes]
        named = {"moments": "".join(wanted)} if self.family._stats_has_moments else {}
        given = dict(zip("mvsk", call(self.family, "_stats", *shapes, **named), strict=True))
        raw = functools.cache(lambda order: asarray(call(self.family, "_munp", order, *shapes)))

        @functools.cache
        def moment(letter: str) -> Array:
            if given[letter] is not None or letter == "m":
                return raw(1) if given[letter] is None else asarray(given[letter])
            mean = moment("m")
            if letter == "v":
                return select(np.isinf(mean), np.inf, raw(2) - mean * mean)
            variance = moment("v")
            if letter == "s":
                return (raw(3) - mean * (mean * mean + 3 * variance)) / variance**1.5
            third = moment("s") * variance**1.5
            return (raw(4) - mean * (4 * third + mean * (mean * mean + 6 * variance))) / (variance * variance) - 3

        flat = shapes[0].shape if shapes else (1,)
        return {letter: reshape(broadcast(moment(letter), flat), shape) for letter in wanted}


def _clipped(result: Array, formula: str) -> Array:
    """A probability within [0, 1]. `np.clip` would halve the slope of one that is exactly 0 or 1."""
    if formula.startswith("_log"):
        return result
    return select(held(result) > 1, 1.0, select(held(result) < 0, 0.0, result))


def _at_points(method: Callable[..., Array], **settings: Any) -> Callable[..., Array]:
    return lambda family, x, /, *args, **kwargs: method(Member(family, *args, **kwargs), x, **settings)


def _stats(family: Any, /, *args: Any, **kwargs: Any) -> Any:
    shapes, loc, scale, moments = family._parse_args_stats(*args, **kwargs)
    return Member(family, *shapes, loc, *[scale] * (not is_discrete(family))).stats(moments)


def _interval(family: Any, confidence: Any, /, *args: Any, **kwargs: Any) -> tuple[Array, ...]:
    share = _as_array(confidence)
    insist(~((share < 0) | (share > 1)), "alpha must be between 0 and 1 inclusive")
    return tuple(call(family, "ppf", q, *args, **kwargs) for q in ((1.0 - share) / 2, (1.0 + share) / 2))


def _nnlf(family: Any, theta: Any, x: Any, /) -> Array:
    loc, scale, shapes = call(family, "_unpack_loc_scale", theta)
    member = Member(family, *shapes, loc, *[scale] * (not is_discrete(family)))
    z = (_as_array(x) - member.loc) / member.scale
    inside = member._inside(z) & ~np.isnan(z)
    total = z.shape[0] * np.log(member.scale) - np.sum(member._formula("_logpxf", z, inside), axis=0)
    return select(member.valid & np.all(inside), member._finished(total), np.inf)[()]


METHODS: dict[str, Callable[..., Any]] = {
    "pdf": _at_points(Member.pdf),
    "logpdf": _at_points(Member.logpdf),
    "pmf": _at_points(Member.mass, formula="_pmf", outside=0.0),
    "logpmf": _at_points(Member.mass, formula="_logpmf", outside=-np.inf),
    "cdf": _at_points(Member.area, formula="_cdf", below=0.0, above=1.0),
    "sf": _at_points(Member.area, formula="_sf", below=1.0, above=0.0),
    "logcdf": _at_points(Member.area, formula="_logcdf", below=-np.inf, above=0.0),
    "logsf": _at_points(Member.area, formula="_logsf", below=0.0, above=-np.inf),
    "ppf": _at_points(Member.quantile, formula="_ppf", lowest=0),
    "isf": _at_points(Member.quantile, formula="_isf", lowest=1),
    "support": lambda family, /, *args, **kwargs: Member(family, *args, **kwargs).support(),
    "entropy": lambda family, /, *args, **kwargs: Member(family, *args, **kwargs).entropy(),
    "median": lambda family, /, *args, **kwargs: call(family, "ppf", 0.5, *args, **kwargs),
    "mean": lambda family, /, *args, **kwargs: call(family, "stats", *args, **kwargs | {"moments": "m"}),
    "var": lambda family, /, *args, **kwargs: call(family, "stats", *args, **kwargs | {"moments": "v"}),
    "std": lambda family, /, *args, **kwargs: np.sqrt(call(family, "stats", *args, **kwargs | {"moments": "v"})),
    "stats": _stats,
    "interval": _interval,
    "nnlf": _nnlf,
}
"""By name, each as a function of the family and of SciPy's arguments."""
