"""What is traced in place of a few of the private functions of `scipy.stats`, by their qualified names.

All the others are followed as SciPy wrote them. A method takes the family first.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule
from tracer.ops.primitives import special as sp
from tracer.ops.primitives.casts import as_inexact, cast, stop_gradient_op
from tracer.ops.primitives.elementwise import select
from tracer.spec import Array
from tracer.tensor import is_traced

Formula = Callable[..., Any]

special = LazyModule("scipy.special")

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
_LOG1P_RATIO = tuple((-1) ** k / (k + 1) for k in range(10))


def held(x: Array) -> Array:
    """`x` for a mask to compare. A tape would take comparisons of `x` itself for the user's, as signs of a search."""
    return stop_gradient_op(x) if is_traced(x) else x


def without_slope(x: Array, where: Array) -> Array:
    """Zero, to be added to a result whose derivatives in `x` are not known `where`. It makes them NaN, to any order."""
    zero = select(where, x - stop_gradient_op(x), 0.0)
    return select(where, np.sqrt(zero) - np.sqrt(zero), 0.0)


def _powers(logarithm: Array, base: Array, lower: Array, upper: Array = None) -> Array:
    """`exp(logarithm) * base**lower * (1 - base)**upper`, with the slopes that logarithms lose at 0 and 1."""
    term, factor = sp.split_power(base, lower)
    if upper is not None:
        other_term, other_factor = sp.split_power(-base, upper, plus_one=True)
        term, factor = term + other_term, factor * other_factor
    if type(factor) is float:
        return np.exp(logarithm + term)
    # A high power of zero may leave the rest too large to hold.
    return np.exp(select((factor == 0) & (held(logarithm + term) > 700), 0.0, logarithm + term)) * factor


def _binomial(_: Any, k: Array, n: Array, p: Array) -> Array:
    k, n = cast(k, float), as_inexact(n)
    return _powers(-np.log1p(n) - sp.betaln(k + 1, n - k + 1), p, k, n - k)


def _successes(_: Any, k: Array, *chances: Array) -> Array:
    """The probability of `k` successes in trials with different chances, by adding one trial at a time."""
    counts = np.arange(len(chances) + 1)
    table = 1.0 * (counts == 0)
    for chance in chances:
        table = (1 - chance[..., None]) * table + chance[..., None] * np.roll(table, 1, -1)
    return np.sum(select(k[..., None] == counts, table, 0.0), -1)


def _log1p_over(c: Array, x: Array) -> Array:
    """`log1p(c * x) / c`, which is smooth through `c = 0`."""
    product = c * x
    near = select(
        abs(held(product)) < 0.02, x * sp.power_series(product, coefficients=_LOG1P_RATIO), np.log1p(product) / c
    )
    return select((c == 0) & np.isinf(x), x, near)


def _log_pareto(_: Any, x: Array, c: Array) -> Array:
    return select((c == -1) & (x == 1), 0.0, -(1 + c) * _log1p_over(c, x))


def _log_extreme(_: Any, x: Array, c: Array) -> Array:
    exponent = -_log1p_over(-c, x)
    at_end = select((c == 1) & (x == 1), 0.0, -np.inf)
    return select((c * x == 1) | (c * x == -np.inf), at_end, (1 - c) * exponent - np.exp(exponent))


def _extreme_quantile(gumbel: Array, c: Array) -> Array:
    return gumbel * special.exprel(-c * gumbel)


def _log_skew_normal(_: Any, x: Array, a: Array) -> Array:
    return math.log(2) - 0.5 * x * x - _LOG_ROOT_TAU + sp.log_ndtr(select(np.isinf(x) & (a == 0), 0.0, a * x))


def _log_normal_mass(a: Array, b: Array) -> Array:
    """Between `a` and `b`. An interval on one side of zero is measured in the left tail, where nothing cancels."""
    a, b = (select(np.isinf(end), held(end), end) for end in (a, b))  # an open end does not move
    low, high = select(held(a) > 0, -b, a), select(held(a) > 0, -a, b)
    top = sp.log_ndtr(high)
    in_tail = top + np.log(-np.expm1(select(low == -np.inf, -np.inf, sp.log_ndtr(low) - top)))
    return select(held(high) <= 0, in_tail, np.log1p(-sp.ndtr(low) - sp.ndtr(-high)))


def _log_share(part: Array, rest: Array, a: Array, b: Array) -> Array:
    whole = _log_normal_mass(a, b)
    return select(held(part - whole) > -0.1, np.log1p(-np.exp(rest - whole)), part - whole)


def _negative_binomial_moments(_: Any, n: Array, p: Array) -> tuple[Array, ...]:
    failures = n * (1 - p)
    return failures / p, failures / (p * p), (2 - p) / np.sqrt(failures), 6 / n + p * p / failures


REPLACEMENTS: dict[str, Formula] = {
    # SciPy's are compiled, or lose the slope at an end of the support.
    "beta_gen._pdf": lambda _, x, a, b: _powers(-sp.betaln(a, b), x, a - 1.0, b - 1.0),
    "beta_gen._ppf": lambda _, q, a, b: special.betaincinv(a, b, q),
    "gamma_gen._pdf": lambda _, x, a: _powers(-x - sp.gammaln(a), x, a - 1.0),
    "chi2_gen._pdf": lambda _, x, df: 0.5 * _powers(-x / 2 - sp.gammaln(df / 2), x / 2, df / 2 - 1),
    "poisson_gen._pmf": lambda _, k, mu: _powers(-sp.gammaln(k + 1) - mu, mu, k),
    "binom_gen._pmf": _binomial,
    "binom_gen._cdf": lambda _, k, n, p: special.betaincc(np.floor(k) + 1.0, n - np.floor(k), p),
    "binom_gen._sf": lambda _, k, n, p: special.betainc(np.floor(k) + 1.0, n - np.floor(k), p),
    "nbinom_gen._pmf": lambda _, k, n, p: _powers(-np.log(n + k) - sp.betaln(n, k + 1.0), p, n, k),
    "nbinom_gen._cdf": lambda _, k, n, p: special.betainc(n, np.floor(k) + 1.0, p),
    "nbinom_gen._sf": lambda _, k, n, p: special.betaincc(n, np.floor(k) + 1.0, p),
    "poisson_binom_gen._pmf": _successes,
    "nbinom_gen._stats": _negative_binomial_moments,
    # SciPy's have a case for a shape of zero, or a kink, where the function is smooth.
    "genpareto_gen._logpdf": _log_pareto,
    "genpareto_gen._logsf": lambda _, x, c: -_log1p_over(c, x),
    "genextreme_gen._logpdf": _log_extreme,
    "genextreme_gen._loglogcdf": lambda _, x, c: -_log1p_over(-c, x),
    "genextreme_gen._ppf": lambda _, q, c: _extreme_quantile(-np.log(-np.log(q)), c),
    "genextreme_gen._isf": lambda _, q, c: _extreme_quantile(-np.log(-np.log1p(-q)), c),
    "skewnorm_gen._logpdf": _log_skew_normal,
    "skewnorm_gen._pdf": lambda _, x, a: np.exp(_log_skew_normal(_, x, a)),
    "logistic_gen._logpdf": lambda _, x: -np.logaddexp(0, x) - np.logaddexp(0, -x),
    "cauchy_gen._logpdf": lambda _, x: -2 * np.log(np.hypot(1, x)) - math.log(math.pi),
    # SciPy's pick elements by a mask, which would give sizes that depend on the data.
    "_log_gauss_mass": _log_normal_mass,
    "truncnorm_gen._logcdf": lambda _, x, a, b: _log_share(_log_normal_mass(a, x), _log_normal_mass(x, b), a, b),
    "truncnorm_gen._logsf": lambda _, x, a, b: _log_share(_log_normal_mass(x, b), _log_normal_mass(a, x), a, b),
}

SLOPES_AT_ENDS = frozenset({"beta", "chi2", "erlang", "gamma", "weibull_min"})
"""The families whose density has its slope from inside, where it vanishes at an end of the support."""

SPECIAL_CASES: dict[str, Callable[..., Array]] = {
    "kappa4": lambda h, k: without_slope(h, h == 0) + without_slope(k, k == 0),
    "pearson3": lambda skew: without_slope(skew, abs(held(skew)) < 1.6e-5),
    "ncx2": lambda _df, nc: without_slope(nc, nc == 0),
    "triang": lambda c: without_slope(c, (c == 0) | (c == 1)),
}
"""Where SciPy changes to a formula from which a shape has dropped out, and so would seem to have no effect."""


def _log_bessel_k(order: Array, x: Array) -> Array:
    return np.log(special.kve(order, x)) - x


def _log_inverse_gaussian(x: Array, p: Array, b: Array) -> Array:
    return (p - 1) * np.log(x) - b * (x + 1 / x) / 2 - _log_bessel_k(p, b) - math.log(2)


def _log_hyperbolic(x: Array, p: Array, a: Array, b: Array) -> Array:
    spread, radius = np.sqrt((a - b) * (a + b)), np.hypot(1, x)
    constant = p * np.log(spread) - _log_bessel_k(p, spread) - _LOG_ROOT_TAU
    return constant + b * x + (p - 0.5) * np.log(radius / a) + _log_bessel_k(p - 0.5, a * radius)


def _noncentral_f(x: Array, dfn: Array, dfd: Array, nc: Array) -> Array:
    share, a, b = dfn * x / (dfn * x + dfd), dfn / 2, dfd / 2
    return _powers(-nc / 2 - sp.betaln(a, b), share, a, b) / x * special.hyp1f1(a + b, a, nc * share / 2)


def _noncentral_t(x: Array, df: Array, nc: Array) -> Array:
    spread = df + x * x
    lean = nc * x / np.sqrt(2 * spread)
    constant = sp.gammaln(df + 1) + df / 2 * np.log(df / (4 * spread)) - sp.gammaln(df / 2) - nc * nc / 2
    even = special.hyp1f1((df + 1) / 2, 0.5, lean * lean) * np.exp(constant - sp.gammaln(df / 2 + 1))
    odd = special.hyp1f1(df / 2 + 1, 1.5, lean * lean) * np.exp(constant - sp.gammaln((df + 1) / 2))
    return (even + 2 * lean * odd) / np.sqrt(spread)


def _skellam(k: Array, mu1: Array, mu2: Array) -> Array:
    middle = 2 * np.sqrt(mu1 * mu2)
    return np.exp(middle - mu1 - mu2 + k / 2 * np.log(mu1 / mu2)) * special.ive(abs(k), middle)


EQUIVALENTS: dict[str, Formula] = {
    "geninvgauss_gen._logpdf": _log_inverse_gaussian,
    "genhyperbolic_gen._logpdf": _log_hyperbolic,
    "ncf_gen._pdf": _noncentral_f,
    "nct_gen._pdf": _noncentral_t,
    "skellam_gen._pmf": _skellam,
    "skewnorm_gen._cdf": lambda x, a: sp.ndtr(x) - 2 * special.owens_t(x, a),
    "kappa3_gen._sf": lambda x, a: -np.expm1(-np.log1p(a * x**-a) / a),
}
"""Formulas that supply only the derivatives, where the value stays SciPy's."""
