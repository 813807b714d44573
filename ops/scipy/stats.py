"""The densities of common `scipy.stats` distributions, and the rest of the normal one's functions."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.casts import asarray, cast, known, stop_gradient_op
from tracer.ops.elementwise import select
from tracer.ops.special import betaln, gammaln, log_ndtr, ndtr, ndtri, split_power, xlog1py, xlogy
from tracer.spec import Array

Formula = Callable[..., Array]

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class _Density(NamedTuple):
    """`exp(rest) * z**lower * (1 - z)**upper` where `inside`, and zero elsewhere.

    The powers are apart because at an end of the support they have slopes that their logarithms have lost.
    For a count, `z` is its probability or its rate.
    """

    rest: Array
    inside: Array = None
    lower: Array = None
    upper: Array = None

    def logarithm(self, z: Array) -> Array:
        total = self.rest
        if self.lower is not None:
            total = total + xlogy(self.lower, z)
        if self.upper is not None:
            total = total + xlog1py(self.upper, -z)
        return total if self.inside is None else select(self.inside, total, -np.inf)

    def value(self, offset: Array, scale: Array) -> Array:
        """The density at `z = offset / scale`. At `z = 0` it is flat in the scale, however steep in the offset."""
        total, factors = self.rest - np.log(scale), []
        if self.lower is not None:
            logarithm, factor = split_power(offset, self.lower)
            total, factors = total + logarithm - self.lower * np.log(scale), [factor]
        if self.upper is not None:
            logarithm, factor = split_power(-offset / scale, self.upper, plus_one=True)
            total, factors = total + logarithm, [*factors, factor]
        result = math.prod(factors, start=np.exp(total))
        return result if self.inside is None else select(self.inside, result, 0.0)


def _is_count(k: Array) -> Array:
    return (k >= 0) & (np.floor(k) == k)


def _student(z: Array, df: Array) -> _Density:
    finite = -betaln(0.5 * df, 0.5) - 0.5 * np.log(df) - 0.5 * (df + 1) * np.log1p(z * z / df)
    return _Density(select(np.isinf(df), -0.5 * z * z - _LOG_ROOT_TAU, finite))


def _binomial(k: Array, n: Array, p: Array) -> _Density:
    return _Density(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1), _is_count(k) & (k <= n), k, n - k)


# The density of the standardised variable, given shape parameters that are all positive.
_CONTINUOUS: dict[str, Formula] = {
    "norm": lambda z: _Density(-0.5 * z * z - _LOG_ROOT_TAU),
    "laplace": lambda z: _Density(-abs(z) - math.log(2)),
    "cauchy": lambda z: _Density(-2 * np.log(np.hypot(1, z)) - math.log(math.pi)),
    "logistic": lambda z: _Density(-np.logaddexp(0, z) - np.logaddexp(0, -z)),
    "expon": lambda z: _Density(-z, z >= 0),
    "uniform": lambda z: _Density(0.0, (z >= 0) & (z <= 1)),
    "gamma": lambda z, a: _Density(-z - gammaln(a), z >= 0, a - 1),
    "beta": lambda z, a, b: _Density(-betaln(a, b), (z >= 0) & (z <= 1), a - 1, b - 1),
    "chi2": lambda z, df: _Density(-z / 2 - gammaln(df / 2) - df / 2 * math.log(2), z >= 0, df / 2 - 1),
    "invgamma": lambda z, a: _Density(-(a + 1) * np.log(z) - 1 / z - gammaln(a), z > 0),
    "weibull_min": lambda z, c: _Density(np.log(c) - z**c, z >= 0, c - 1),
    "halfnorm": lambda z: _Density(-0.5 * z * z + math.log(2) - _LOG_ROOT_TAU, z >= 0),
    "lognorm": lambda z, s: _Density(-0.5 * (np.log(z) / s) ** 2 - np.log(s * z) - _LOG_ROOT_TAU, z > 0),
    "t": _student,
}

# The probability of a count, and which shape parameters are valid.
_DISCRETE: dict[str, tuple[Formula, Formula]] = {
    "poisson": (lambda k, mu: _Density(-gammaln(k + 1) - mu, _is_count(k), k), lambda mu: mu >= 0),
    "binom": (_binomial, lambda n, p: _is_count(n) & (p >= 0) & (p <= 1)),
    "bernoulli": (lambda k, p: _binomial(k, 1.0, p), lambda p: (p >= 0) & (p <= 1)),
}


def _register(name: str, formula: Formula, parameters: list[str], **defaults: float) -> None:
    """Register a method that takes its arguments as SciPy's do, and computes in double precision."""
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    signature = inspect.Signature(
        [inspect.Parameter(p, kind, default=defaults.get(p, empty)) for p in (*parameters, *defaults)]
    )

    @implements(f"scipy.stats.{name}")
    def form(*args: Any, **kwargs: Any) -> Array:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        with np.errstate(divide="ignore", invalid="ignore"):  # outside the support, where results are discarded
            result = formula(*(cast(asarray(x), float) for x in bound.args))
        return result if result.shape else result[()]


def _nan_unless(valid: Array, result: Array) -> Array:
    # A product, because selecting NaN would discard the result and give a gradient of zero.
    return result * select(valid, 1.0, np.nan)


def _may_be_infinite(x: Array) -> bool:
    infinite = known(np.isinf(x))
    return infinite is None or bool(np.any(infinite))


def _continuous(standard: Formula, log: bool, x: Array, *parameters: Array) -> Array:
    *shapes, loc, scale = parameters
    offset = x - loc
    far = None if log or not _may_be_infinite(offset) else np.isinf(offset)
    if far is not None:  # the density there is zero whatever the parameters: zero times that of any other point
        offset = select(far, 0.5 * stop_gradient_op(scale), offset)
    z = offset / scale
    valid = functools.reduce(np.logical_and, [p > 0 for p in (*shapes, scale)], ~np.isnan(z))
    density = standard(z, *shapes)
    if log:
        return _nan_unless(valid, density.logarithm(z) - np.log(scale))
    if far is None:
        return _nan_unless(valid, density.value(offset, scale))
    if density.lower is not None and density.upper is None:  # SciPy's own formulas give infinity times zero
        valid = valid & ~(np.equal(x - loc, np.inf) & (density.lower > 0))
    return density.value(offset, scale) * select(valid, ~far, np.nan)


def _discrete(standard: Formula, valid: Formula, log: bool, k: Array, *parameters: Array) -> Array:
    *shapes, loc = parameters
    density = standard(k - loc, *shapes)
    result = density.logarithm(shapes[-1]) if log else density.value(shapes[-1], 1.0)
    return _nan_unless(valid(*shapes) & ~np.isnan(k - loc), result)


def _register_density(name: str, method: str, density: Formula, parameters: list[str], **defaults: float) -> None:
    _register(f"{name}.log{method}", functools.partial(density, True), parameters, **defaults)
    _register(f"{name}.{method}", functools.partial(density, False), parameters, **defaults)


def _shapes(formula: Formula) -> list[str]:
    return list(inspect.signature(formula).parameters)[1:]


for _name, _formula in _CONTINUOUS.items():
    _register_density(_name, "pdf", functools.partial(_continuous, _formula), ["x", *_shapes(_formula)], loc=0, scale=1)
for _name, (_formula, _valid) in _DISCRETE.items():
    _register_density(_name, "pmf", functools.partial(_discrete, _formula, _valid), ["k", *_shapes(_formula)], loc=0)


def _normal_tail(area: Formula, side: int) -> Formula:
    def tail(x: Array, loc: Array, scale: Array) -> Array:
        z = (x - loc) / scale
        if _may_be_infinite(x):  # an open end stays where it is, whatever the parameters
            z = select(np.isinf(x) & np.isinf(z), x, z)
        return _nan_unless(scale > 0, area(z if side > 0 else -z))

    return tail


def _normal_quantile(side: int) -> Formula:
    return lambda q, loc, scale: _nan_unless(scale > 0, loc + side * scale * ndtri(q))


for _area, _quantile, _side in (("cdf", "ppf", 1), ("sf", "isf", -1)):
    _register(f"norm.{_area}", _normal_tail(ndtr, _side), ["x"], loc=0, scale=1)
    _register(f"norm.log{_area}", _normal_tail(log_ndtr, _side), ["x"], loc=0, scale=1)
    _register(f"norm.{_quantile}", _normal_quantile(_side), ["q"], loc=0, scale=1)
