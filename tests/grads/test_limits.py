"""Slopes past overflow, beside missing cells, at the zero of a magnitude and at the ends of a support."""

import math

import numpy as np
import pytest
from scipy import special, stats

import tracer
from tests.support import assert_same, numeric_gradient, replayed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

inf, nan = np.inf, np.nan


def eager_and_traced(f, *args):
    """`f` op by op, and from a graph that was traced on other data."""
    return f(*args), tracer.trace(f, *(np.full_like(x, 0.4) for x in args))(*args)


FLATTENED = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "swish": lambda x: x / (1 + np.exp(-x)),
    "a negative power": lambda x: (1 + np.exp(-x)) ** -1,
    "reciprocal": lambda x: np.reciprocal(1 + np.exp2(-2 * x)),
    "sech": lambda x: 1 / np.cosh(x),
    "sech squared": lambda x: 1 / np.cosh(x) ** 2,
    "Planck": lambda x: x**3 / np.expm1(-x),
    "csch": lambda x: x / np.sinh(x),
    "tanh": lambda x: 1 - 2 / (np.exp(-2 * x) + 1),
    "growth": lambda x: 1 / (1 + x * x * np.exp(-x)),
    "a root": lambda x: 1 / np.sqrt(1 + np.exp(-x)),
    "Hill": lambda x: 1 / (1 + 10 ** (1 - x)),
    "Richards": lambda x: (1 + np.exp(-x)) ** (-2 - np.cos(x)),
    "Gompertz": lambda x: np.exp(-2 * np.exp(-x)),
    "Gumbel": lambda x: np.exp(-x - np.exp(-x)),
    "arctan": lambda x: np.arctan(np.exp(-x)),
}


@pytest.mark.parametrize("f", FLATTENED.values(), ids=FLATTENED)
def test_an_overflow_that_is_flattened_has_slope_zero(f):
    def total(x):
        return np.sum(f(x))

    def derivatives(x):
        return tracer.grad(total)(x), tracer.jvp(f, (x,), (np.ones_like(x),))[1], np.diag(tracer.jacobian(f)(x))

    expected = np.array([0, numeric_gradient(f, 0.5)])
    for x in (np.array([-800, 0.5]), np.float32([-150, 0.5])):
        for found in eager_and_traced(derivatives, x):
            assert_same(found, (expected.astype(x.dtype),) * 3, rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", ["sigmoid", "swish", "a negative power"])
def test_the_second_derivative_past_overflow_is_zero(name):
    f = FLATTENED[name]
    assert [tracer.hessian(f)(-800.0), tracer.hvp(f)(-800.0, 1.0), tracer.grad(tracer.grad(f))(-800.0)] == [0] * 3


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.log1p(np.exp(x)), 800.0),
        (lambda x: np.log(1 / (1 + np.exp(x))), 800.0),
        (lambda x: (1 + np.exp(x)) ** 0.001, 800.0),
        (lambda x: (1 + np.exp(x)) ** (x / 8000), 800.0),
        (lambda x: (lambda e: 1 / e + np.log(e))(np.exp(x)), 800.0),
        (lambda x: 1 / (1 / x), 0.0),
        (lambda x: np.arctan(1 / x), 0.0),
        (lambda x: np.exp(np.log(x)), 0.0),
        (lambda x: 1 / (1 + np.exp(-np.log(x))), 0.0),
        (lambda x: special.ndtr(special.ndtri(x)), 0.0),
        (lambda x: 1 / (1 + np.exp(x)), nan),
    ],
)
def test_a_race_that_is_not_settled_gives_no_number(f, x):
    found = eager_and_traced(lambda x: (tracer.grad(f)(x), tracer.jvp(f, (x,), (1.0,))[1]), np.array(x))
    assert not np.isfinite(found).any()


X = np.array([[1.0, 2, 0], [0, nan, 1], [2, 0, 1], [1, 1, -1]])
W = np.array([[0.3, -0.3], [1.2, 0.1], [0.5, 0.7]])


def zeroed(w, x):
    r = x @ w
    r[np.isnan(r)] = 0
    return np.sum(r**2)


MISSING = {
    "a vector": lambda w, x: np.nansum((x @ w[:, 0] - 1) ** 2),
    "a matrix": lambda w, x: np.nanmean(np.tanh(x @ w + w[0])),
    "nothing between": lambda w, x: np.nansum(np.dot(x, w)),
    "on the right": lambda w, x: np.nansum((w.T @ x.T) ** 2) + np.nanmax(w[:, 0] @ x.T),
    "einsum": lambda w, x: np.nansum(np.einsum("ij,jk->ki", x, w) ** 2),
    "a stack": lambda w, x: np.nansum((x.reshape(2, 2, 3) @ w) ** 2) + np.nansum(x @ np.stack([w, w * w])),
    "two layers": lambda w, x: np.nanstd(np.maximum(x @ w, 0) @ w.T),
    "where": lambda w, x: np.sum(np.where(np.isnan(x).any(1)[:, None], 0, x @ w) ** 2),
    "an index": lambda w, x: np.sum((x @ w)[[0, 2]] ** 2) + np.sum((x @ w)[2:]),
    "a write": zeroed,
    "a norm": lambda w, x: np.nansum(np.linalg.norm(x @ w, axis=1)),
    "a function after": lambda w, x: tracer.function(lambda r: np.nansum(r**2))(x @ w),
    "a function before": lambda w, x: np.nansum(tracer.function(lambda x, w: x @ w)(x, w) ** 2),
}


@pytest.mark.parametrize("f", MISSING.values(), ids=MISSING)
def test_a_missing_cell_behind_a_product_adds_nothing(f):
    for found in eager_and_traced(tracer.grad(f), W, X):
        assert_same(found, numeric_gradient(lambda w: f(w, X), W), rtol=1e-6, atol=1e-8)


def test_a_missing_cell_under_vmap_and_in_a_hessian(engine):
    def f(w, x):
        return np.nansum((x @ w) ** 2)

    complete, w = X[[0, 2, 3]], W[:, 0]
    assert_same(replayed(tracer.hessian(f))(w, X), 2 * complete.T @ complete)
    assert_same(replayed(tracer.vmap(tracer.grad(f), (None, 0)))(w, X).sum(0), 2 * complete.T @ complete @ w)


def test_a_missing_cell_that_is_kept_is_nan():
    assert np.isnan(tracer.grad(lambda w: np.sum((X @ w)[:2]))(W[:, 0])[1])


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda w: np.sum(np.abs(w) ** 2), 2 * np.eye(2)),
        (lambda w: np.sum(np.square(np.fabs(w))), 2 * np.eye(2)),
        (lambda w: np.sum(abs(w) * abs(w)), 2 * np.eye(2)),
        (lambda w: np.sum(abs(w) ** 3 + abs(w) ** 4.0), np.zeros((2, 2))),
        (lambda w: np.sum(abs(np.fft.fft(w)) ** 2), 4 * np.eye(2)),
        (lambda w: np.linalg.norm(w) ** 2, 2 * np.eye(2)),
        (lambda w: np.linalg.norm(w * 1j) ** 2, 2 * np.eye(2)),
        (lambda w: np.linalg.norm(w) ** 4, np.zeros((2, 2))),
        (lambda w: np.sum(np.linalg.norm(np.diag(w), axis=1, keepdims=True) ** 2), 2 * np.eye(2)),
        (lambda w: np.exp(-((np.linalg.norm(w) / 2) ** 2)), -0.5 * np.eye(2)),
        (lambda w: (np.exp(w[0]) * np.linalg.norm(w)) ** 2, 2 * np.eye(2)),
        (lambda w: 0.5 * np.linalg.norm(w) * np.linalg.norm(w), np.eye(2)),
        (lambda w: np.sum(np.exp(w[::-1]) * abs(w) * abs(w)), 2 * np.eye(2)),
        (lambda w: np.hypot(*w) ** 2 + math.hypot(*w) ** 2, 4 * np.eye(2)),
        (lambda w: np.std(w) ** 2, np.array([[0.5, -0.5], [-0.5, 0.5]])),
    ],
)
def test_a_squared_magnitude_has_its_curvature_at_zero(f, expected):
    def curvatures(w):
        return tracer.hessian(f)(w), tracer.hvp(f)(w, np.ones(2)), tracer.grad(lambda w: tracer.grad(f)(w)[0])(w)

    for found in eager_and_traced(curvatures, np.zeros(2)):
        assert_same(found, (expected, expected.sum(1), expected[0]))
    w = np.array([0.3, -0.8])
    assert_same(tracer.grad(f)(w), numeric_gradient(f, w), rtol=1e-7)
    assert_same(tracer.hessian(f)(w)[0], numeric_gradient(lambda w: tracer.grad(f)(w)[0], w), rtol=1e-6, atol=1e-8)


def test_a_magnitude_itself_has_no_curvature_at_zero():
    for f in (np.linalg.norm, lambda w: np.sum(abs(w) ** 1.5), lambda w: abs(w[0]) * abs(w[1] + 1)):
        assert not np.isfinite(tracer.hessian(f)(np.zeros(2))[0, 0])


def test_a_squared_magnitude_can_be_a_source():
    with tracer.Tape() as tape:
        size = abs(tape.watch(-3.0))
        square = size**2
    assert tape.gradient(square, size) == 6


@pytest.mark.parametrize(("scale", "dtype"), [(1e-200, float), (1e-160, float), (1e200, float), (1e-30, np.float32)])
def test_a_norm_keeps_its_slope_where_its_square_cannot_be_held(scale, dtype, engine):
    def slopes(x):
        by_rows = tracer.grad(lambda x: np.linalg.norm(x, axis=1).sum())(x)
        return by_rows, tracer.grad(np.linalg.norm)(x[0]), tracer.jvp(np.linalg.norm, (x[0],), (np.ones(2, dtype),))[1]

    x, expected = np.array([[3 * scale, -4 * scale], [0, 0], [4, 3]], dtype), [[0.6, -0.8], [0, 0], [0.8, 0.6]]
    assert_same(replayed(slopes)(x), (np.array(expected, dtype), np.array(expected[0], dtype), dtype(-0.2)))


EDGES = np.array([-inf, -0.5, 1.0, inf])
ENDS = {
    "cdf": lambda p, x: np.log(np.diff(stats.norm.cdf(x, p[0], p[1]))),
    "sf": lambda p, x: stats.norm.sf(x, p[0], p[1]),
    "logcdf": lambda p, x: np.exp(stats.norm.logcdf(x, p[0], p[1])) + np.exp(stats.norm.logsf(x, p[0], p[1])) ** 2,
    "ndtr": lambda p, x: special.ndtr((x - p[0]) / p[1]),
    "erf": lambda p, x: special.erf((x - p[0]) / (p[1] * math.sqrt(2))),
    "expit": lambda p, x: special.expit(p[1] * x - p[0]),
    "a sigmoid": lambda p, x: 1 / (1 + np.exp((p[0] - x) / p[1])),
    "exp": lambda p, x: np.exp(-p[1] * abs(x)),
    "gammainc": lambda p, x: special.gammainc(3, abs(x) / p[1]) + 2 * special.gammaincc(0.5, abs(x) * p[0]),
    **{
        name: lambda p, x, name=name: getattr(stats, name).pdf(x, p[0], p[1])
        for name in ("norm", "laplace", "cauchy", "logistic", "expon", "uniform", "halfnorm")
    },
    **{
        name: lambda p, x, name=name: getattr(stats, name).pdf(x, 2 * p[1], p[0], p[1])
        for name in ("t", "lognorm", "invgamma")
    },
}


@pytest.mark.parametrize("f", ENDS.values(), ids=ENDS)
def test_an_infinite_point_does_not_move(f):
    def total(p, x):
        return np.sum(f(p, x))

    p = np.array([0.2, 1.5])
    for found in eager_and_traced(tracer.grad(total), p, EDGES):
        assert_same(found, numeric_gradient(lambda p: total(p, EDGES), p), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("f", "x", "slope", "curvature"),
    [
        (lambda p: stats.binom.pmf(0, 3, p), 0, -3, 6),
        (lambda p: stats.binom.pmf(1, 3, p), 0, 3, -12),
        (lambda p: stats.binom.pmf(2, 3, p), 0, 0, 6),
        (lambda p: stats.binom.pmf(2, 3, p), 1, -3, -12),
        (lambda p: stats.binom.pmf(-1, 3, p) + stats.binom.pmf(4, 3, 1 - p), 0, 0, 0),
        (lambda p: stats.binom.logpmf(0, 3, p), 0, -3, -3),
        (lambda p: stats.bernoulli.pmf(1, p), 0, 1, 0),
        (lambda p: stats.bernoulli.pmf(0, p), 1, -1, 0),
        (lambda mu: stats.poisson.pmf(1, mu), 0, 1, -2),
        (lambda mu: stats.poisson.pmf(0, mu), 0, -1, 1),
        (lambda x: stats.gamma.pdf(x, 2), 0, 1, -2),
        (lambda x: stats.gamma.pdf(x, 1), 0, -1, 1),
        (lambda a: stats.gamma.pdf(0, a), 1.5, 0, 0),
        (lambda s: stats.gamma.pdf(0, 1.5, scale=s), 2, 0, 0),
        (lambda s: stats.gamma.pdf(0, 1, scale=s), 2, -0.25, 0.25),
        (lambda x: stats.chi2.pdf(x, 4), 0, 0.25, -0.25),
        (lambda x: stats.weibull_min.pdf(x, 2), 0, 2, 0),
        (lambda c: stats.weibull_min.pdf(0, c), 2, 0, 0),
        (lambda x: stats.beta.pdf(x, 2, 2), 0, 6, -12),
        (lambda x: stats.beta.pdf(x, 2, 2), 1, -6, -12),
        (lambda b: stats.beta.pdf(1, 2, b), 3, 0, 0),
        (lambda x: stats.lognorm.pdf(x, 1) + stats.invgamma.pdf(x, 2), 0, 0, 0),
        (lambda x: stats.norm.pdf(x), inf, 0, 0),
        (lambda x: special.gammainc(3, x), inf, 0, 0),
        (lambda x: special.gammaincc(1, x), inf, 0, 0),
        (lambda x: special.gammainc(1, x), 0, 1, -1),
        (lambda x: special.gammainc(2, x), 0, 0, 1),
        (lambda x: special.betainc(2, 2, x), 1, 0, -6),
    ],
)
def test_the_end_of_a_support(f, x, slope, curvature):
    def derivatives(x):
        return tracer.grad(f)(x), tracer.jvp(f, (x,), (1.0,))[1], tracer.hessian(f)(x)

    for found in eager_and_traced(derivatives, np.array(x, float)):
        np.testing.assert_allclose(found, (slope, slope, curvature), 1e-12, 1e-12)


@pytest.mark.parametrize("point", [(0, 2), (1, 2), (1, 4), (2, -1), (2, -2), (2.5, 4.5), (4, 2)])
def test_a_binomial_coefficient_of_zero_has_a_slope(point):
    def f(p):
        return special.binom(p[0], p[1])

    assert_same(tracer.grad(f)(np.array(point, float)), numeric_gradient(f, point), rtol=1e-6, atol=1e-8)


def test_a_slope_that_is_infinite_stays_so():
    for f in (
        lambda x: special.gammainc(0.5, x),
        lambda x: stats.gamma.pdf(x, 1.5),
        lambda p: stats.binom.logpmf(1, 3, p),
    ):
        assert tracer.grad(f)(0.0) == inf


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: np.maximum(x, nan), nan),
        (lambda x: np.minimum(nan, x), nan),
        (lambda x: np.clip(x, nan, 2), nan),
        (lambda x: np.nansum(np.maximum(x, [nan, 0])), 1),
        (lambda x: np.fmax(x, nan), 1),
        (lambda x: np.clip(x, 1, 1), 0),
        (lambda x: np.clip(x, [1, 1], [1, 2]).sum(), 0.5),
        (lambda x: np.clip(1.0, x, x) + np.clip(x, x, x), 2),
    ],
)
def test_a_maximum_with_nan_and_a_clip_between_equal_bounds(f, expected, engine):
    found = replayed(lambda x: (tracer.grad(f)(x), tracer.jvp(f, (x,), (1.0,))[1]))(np.array(1.0))
    np.testing.assert_equal(found, (expected, expected))


def test_the_gradient_of_a_boolean_is_an_error():
    with pytest.raises(tracer.TracerError, match="boolean"):
        tracer.grad(lambda x: np.allclose(x, x))(np.ones(2))
