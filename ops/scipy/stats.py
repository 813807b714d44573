"""`scipy.stats`: the densities of common distributions, and the summaries that losses use."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tracer.interop.lazy import scipy_is_before
from tracer.interop.overrides import Unsupported, implements
from tracer.ops.primitives import special as sp
from tracer.ops.primitives.casts import as_inexact, asarray, cast, known, promoted, stop_gradient_op
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.shapes import reshape
from tracer.ops.primitives.validity import insist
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
            total = total + sp.xlogy(self.lower, z)
        if self.upper is not None:
            total = total + sp.xlog1py(self.upper, -z)
        return total if self.inside is None else select(self.inside, total, -np.inf)

    def value(self, offset: Array, scale: Array) -> Array:
        """The density at `z = offset / scale`. At `z = 0` it is flat in the scale, however steep in the offset."""
        total, factors = self.rest - np.log(scale), []
        if self.lower is not None:
            logarithm, factor = sp.split_power(offset, self.lower)
            total, factors = total + logarithm - self.lower * np.log(scale), [factor]
        if self.upper is not None:
            logarithm, factor = sp.split_power(-offset / scale, self.upper, plus_one=True)
            total, factors = total + logarithm, [*factors, factor]
        result = math.prod(factors, start=np.exp(total))
        return result if self.inside is None else select(self.inside, result, 0.0)


def _is_count(k: Array) -> Array:
    return (k >= 0) & (np.floor(k) == k)


def _student(z: Array, df: Array) -> _Density:
    finite = -sp.betaln(0.5 * df, 0.5) - 0.5 * np.log(df) - 0.5 * (df + 1) * np.log1p(z * z / df)
    return _Density(select(np.isinf(df), -0.5 * z * z - _LOG_ROOT_TAU, finite))


def _binomial(k: Array, n: Array, p: Array) -> _Density:
    return _Density(sp.gammaln(n + 1) - sp.gammaln(k + 1) - sp.gammaln(n - k + 1), _is_count(k) & (k <= n), k, n - k)


# The density of the standardised variable, given shape parameters that are all positive.
_CONTINUOUS: dict[str, Formula] = {
    "norm": lambda z: _Density(-0.5 * z * z - _LOG_ROOT_TAU),
    "laplace": lambda z: _Density(-abs(z) - math.log(2)),
    "cauchy": lambda z: _Density(-2 * np.log(np.hypot(1, z)) - math.log(math.pi)),
    "logistic": lambda z: _Density(-np.logaddexp(0, z) - np.logaddexp(0, -z)),
    "expon": lambda z: _Density(-z, z >= 0),
    "uniform": lambda z: _Density(0.0, (z >= 0) & (z <= 1)),
    "gamma": lambda z, a: _Density(-z - sp.gammaln(a), z >= 0, a - 1),
    "beta": lambda z, a, b: _Density(-sp.betaln(a, b), (z >= 0) & (z <= 1), a - 1, b - 1),
    "chi2": lambda z, df: _Density(-z / 2 - sp.gammaln(df / 2) - df / 2 * math.log(2), z >= 0, df / 2 - 1),
    "invgamma": lambda z, a: _Density(-(a + 1) * np.log(z) - 1 / z - sp.gammaln(a), z > 0),
    "weibull_min": lambda z, c: _Density(np.log(c) - z**c, z >= 0, c - 1),
    "halfnorm": lambda z: _Density(-0.5 * z * z + math.log(2) - _LOG_ROOT_TAU, z >= 0),
    "lognorm": lambda z, s: _Density(-0.5 * (np.log(z) / s) ** 2 - np.log(s * z) - _LOG_ROOT_TAU, z > 0),
    "t": _student,
}

# The probability of a count, and which shape parameters are valid.
_DISCRETE: dict[str, tuple[Formula, Formula]] = {
    "poisson": (lambda k, mu: _Density(-sp.gammaln(k + 1) - mu, _is_count(k), k), lambda mu: mu >= 0),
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
    return lambda q, loc, scale: _nan_unless(scale > 0, loc + side * scale * sp.ndtri(q))


for _area, _quantile, _side in (("cdf", "ppf", 1), ("sf", "isf", -1)):
    _register(f"norm.{_area}", _normal_tail(sp.ndtr, _side), ["x"], loc=0, scale=1)
    _register(f"norm.log{_area}", _normal_tail(sp.log_ndtr, _side), ["x"], loc=0, scale=1)
    _register(f"norm.{_quantile}", _normal_quantile(_side), ["q"], loc=0, scale=1)


_SMALLEST_RATIO = 1e6 * np.finfo(float).eps
"""SciPy takes an eigenvalue for zero when it is less than this times the largest."""


@dataclass(frozen=True)
class MultivariateNormal:
    """Stands in for SciPy's frozen distribution when a parameter is traced."""

    mean: Array
    cov: Array

    @property
    def dim(self) -> int:
        return len(self.mean)

    def logpdf(self, x: Any) -> Array:
        points = cast(asarray(x), float)
        if points.ndim < 2:
            points = reshape(points, (points.size, 1) if self.dim == 1 else (1, points.size))
        offsets = points - self.mean
        factor = np.linalg.cholesky(self.cov)
        whitened = np.linalg.solve(factor, reshape(offsets, (math.prod(offsets.shape[:-1]), self.dim)).T)
        distances = reshape(np.sum(whitened * whitened, 0), offsets.shape[:-1])
        return np.squeeze(-0.5 * (distances + self.dim * math.log(math.tau)) - np.sum(np.log(np.diagonal(factor))))[()]

    def pdf(self, x: Any) -> Array:
        return np.exp(self.logpdf(x))


@implements("scipy.stats.multivariate_normal")
def _frozen(mean: Any = None, cov: Any = 1) -> MultivariateNormal:
    if hasattr(cov, "whiten"):
        raise Unsupported("a `scipy.stats.Covariance` cannot be traced.", "Pass its `.covariance` instead.")
    cov = cast(asarray(1 if cov is None else cov), float)
    mean = np.zeros(len(cov) if cov.ndim == 2 else 1) if mean is None else cast(asarray(mean), float)
    mean = reshape(mean, (1,)) if mean.size == 1 else mean
    if mean.ndim != 1:
        raise ValueError(f"Array 'mean' must be a vector of length {mean.size}.")
    if cov.ndim < 2:
        cov = np.diag(cov) if cov.ndim else cov * np.eye(len(mean))
    if cov.shape != mean.shape * 2:
        raise ValueError(f"Dimension mismatch: 'cov' has shape {cov.shape}, but 'mean' has length {len(mean)}.")
    insist(np.isfinite(cov), "array must not contain infs or NaNs")
    spectrum = np.linalg.eigvalsh(stop_gradient_op(cov))
    negligible = _SMALLEST_RATIO * np.max(np.abs(spectrum))
    insist(spectrum >= -negligible, "The input matrix must be symmetric positive semidefinite.")
    insist(spectrum > negligible, "The input matrix must be symmetric positive definite.", np.linalg.LinAlgError)
    return MultivariateNormal(mean, cov)


implements("scipy.stats.multivariate_normal.logpdf")(lambda x, mean=None, cov=1: _frozen(mean, cov).logpdf(x))
implements("scipy.stats.multivariate_normal.pdf")(lambda x, mean=None, cov=1: _frozen(mean, cov).pdf(x))


class PearsonRResult(NamedTuple):
    statistic: Array
    pvalue: Array

    @property
    def correlation(self) -> Array:
        return self.statistic


def _together(*samples: Any) -> tuple[Array, ...]:
    return np.broadcast_arrays(*promoted([np.atleast_1d(as_inexact(sample)) for sample in samples]))


@implements("scipy.stats.entropy")
def _entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0) -> Array:
    if base is not None and base <= 0:
        raise ValueError("`base` must be a positive number or `None`.")
    with np.errstate(invalid="ignore"):
        shares = [p / np.sum(p, axis, keepdims=True) for p in _together(*([pk] if qk is None else [pk, qk]))]
    total = np.sum(sp.entr(*shares) if qk is None else sp.rel_entr(*shares), axis)
    return total if base is None else total / np.log(promoted([total, base])[1])


def _direction(x: Array, axis: Any) -> Array:
    """The unit vector along the offsets from the mean. A constant sample has none."""
    offsets = x - np.mean(x, axis, keepdims=True)
    varies = np.ptp(x, axis, keepdims=True) > 0
    scaled = offsets / select(varies, np.max(np.abs(offsets), axis, keepdims=True), np.nan)  # squares may overflow
    return scaled / np.linalg.vector_norm(scaled, axis=axis, keepdims=True)


@implements("scipy.stats.pearsonr")
def _pearsonr(x: Any, y: Any, *, axis: Any = 0) -> PearsonRResult:
    x, y = as_inexact(x), as_inexact(y)
    if x.dtype.kind == "c" or y.dtype.kind == "c":
        raise ValueError("This function does not support complex data")
    x, y = (np.ravel(x), np.ravel(y)) if axis is None else (x, y)
    axis, rank = axis or 0, max(x.ndim, y.ndim)
    n, other = (((1,) * (rank - sample.ndim) + sample.shape)[axis] for sample in (x, y))
    if n != other or n < 2:
        raise ValueError("`x` and `y` must have the same length along `axis`, of at least 2.")
    x, y = _together(x, y)
    r = np.clip(np.sum(_direction(x, axis) * _direction(y, axis), axis), -1, 1)
    if n == 2:
        return PearsonRResult(np.rint(r), np.abs(np.rint(r)))
    pvalue = 2 * sp.betainc(n / 2 - 1, n / 2 - 1, (1 - np.abs(r)) / 2)
    return PearsonRResult(r, cast(pvalue, float) if scipy_is_before("1.17.0") else pvalue)
