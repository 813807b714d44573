"""The densities of common `scipy.stats` distributions, and the rest of the normal one's functions."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.casts import asarray, cast
from tracer.ops.elementwise import select
from tracer.ops.special import betaln, gammaln, log_ndtr, ndtr, ndtri, xlog1py, xlogy
from tracer.spec import Array

Formula = Callable[..., Array]

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


def _supported(inside: Array, log_density: Array) -> Array:
    return select(inside, log_density, -np.inf)


def _is_count(k: Array) -> Array:
    return (k >= 0) & (np.floor(k) == k)


def _lognormal(z: Array, s: Array) -> Array:
    return _supported(z > 0, -0.5 * (np.log(z) / s) ** 2 - np.log(s * z) - _LOG_ROOT_TAU)


def _student(z: Array, df: Array) -> Array:
    finite = -betaln(0.5 * df, 0.5) - 0.5 * np.log(df) - 0.5 * (df + 1) * np.log1p(z * z / df)
    return select(np.isinf(df), -0.5 * z * z - _LOG_ROOT_TAU, finite)


def _binomial(k: Array, n: Array, p: Array) -> Array:
    ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return _supported(_is_count(k) & (k <= n), ways + xlogy(k, p) + xlog1py(n - k, -p))


# The log density of the standardised variable, given shape parameters that are all positive.
_CONTINUOUS: dict[str, Formula] = {
    "norm": lambda z: -0.5 * z * z - _LOG_ROOT_TAU,
    "laplace": lambda z: -abs(z) - math.log(2),
    "cauchy": lambda z: -2 * np.log(np.hypot(1, z)) - math.log(math.pi),
    "logistic": lambda z: -np.logaddexp(0, z) - np.logaddexp(0, -z),
    "expon": lambda z: _supported(z >= 0, -z),
    "uniform": lambda z: _supported((z >= 0) & (z <= 1), 0.0),
    "gamma": lambda z, a: _supported(z >= 0, xlogy(a - 1, z) - z - gammaln(a)),
    "beta": lambda z, a, b: _supported((z >= 0) & (z <= 1), xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b)),
    "chi2": lambda z, df: _supported(z >= 0, xlogy(df / 2 - 1, z / 2) - z / 2 - gammaln(df / 2) - math.log(2)),
    "invgamma": lambda z, a: _supported(z > 0, -(a + 1) * np.log(z) - 1 / z - gammaln(a)),
    "weibull_min": lambda z, c: _supported(z >= 0, np.log(c) + xlogy(c - 1, z) - z**c),
    "halfnorm": lambda z: _supported(z >= 0, -0.5 * z * z + math.log(2) - _LOG_ROOT_TAU),
    "lognorm": _lognormal,
    "t": _student,
}

# The log probability of a count, and which shape parameters are valid.
_DISCRETE: dict[str, tuple[Formula, Formula]] = {
    "poisson": (lambda k, mu: _supported(_is_count(k), xlogy(k, mu) - gammaln(k + 1) - mu), lambda mu: mu >= 0),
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


def _continuous(standard: Formula, x: Array, *parameters: Array) -> Array:
    *shapes, loc, scale = parameters
    z = (x - loc) / scale
    valid = functools.reduce(np.logical_and, [p > 0 for p in (*shapes, scale)], ~np.isnan(z))
    return _nan_unless(valid, standard(z, *shapes) - np.log(scale))


def _discrete(standard: Formula, valid: Formula, k: Array, *parameters: Array) -> Array:
    *shapes, loc = parameters
    return _nan_unless(valid(*shapes) & ~np.isnan(k - loc), standard(k - loc, *shapes))


def _register_density(name: str, method: str, log_density: Formula, parameters: list[str], **defaults: float) -> None:
    _register(f"{name}.log{method}", log_density, parameters, **defaults)
    _register(f"{name}.{method}", lambda *args: np.exp(log_density(*args)), parameters, **defaults)


def _shapes(formula: Formula) -> list[str]:
    return list(inspect.signature(formula).parameters)[1:]


for _name, _formula in _CONTINUOUS.items():
    _register_density(_name, "pdf", functools.partial(_continuous, _formula), ["x", *_shapes(_formula)], loc=0, scale=1)
for _name, (_formula, _valid) in _DISCRETE.items():
    _register_density(_name, "pmf", functools.partial(_discrete, _formula, _valid), ["k", *_shapes(_formula)], loc=0)


def _normal_tail(area: Formula, side: int) -> Formula:
    return lambda x, loc, scale: _nan_unless(scale > 0, area(side * (x - loc) / scale))


def _normal_quantile(side: int) -> Formula:
    return lambda q, loc, scale: _nan_unless(scale > 0, loc + side * scale * ndtri(q))


for _area, _quantile, _side in (("cdf", "ppf", 1), ("sf", "isf", -1)):
    _register(f"norm.{_area}", _normal_tail(ndtr, _side), ["x"], loc=0, scale=1)
    _register(f"norm.log{_area}", _normal_tail(log_ndtr, _side), ["x"], loc=0, scale=1)
    _register(f"norm.{_quantile}", _normal_quantile(_side), ["q"], loc=0, scale=1)
