"""Distributions against SciPy's values and finite differences of them."""

import numpy as np
import pytest
from scipy import special, stats

import tracer
from tests.support import assert_same, numeric_gradient, replayed

X, COUNTS, P = np.array([0.2, 0.9, 1.7]), np.array([0, 1, 3]), np.array([0.3, 1.1])
POINTS = np.random.default_rng(0).normal(size=(4, 3))
COV = POINTS.T @ POINTS


class OnlyDensity(stats.rv_continuous):
    def _pdf(self, x, rate):
        return rate * rate * x * np.exp(-rate * x)


class OnlyArea(stats.rv_continuous):
    def _cdf(self, x, power):
        return 1 - np.exp(-(x**power))


class OnlyMass(stats.rv_discrete):
    def _pmf(self, k, mu):
        return np.exp(-mu) * mu**k / special.factorial(k)


class WithAttribute(stats.rv_continuous):
    rate = 1.0

    def _pdf(self, x):
        return self.rate * np.exp(-self.rate * x)


only_density, only_area, only_mass = OnlyDensity(a=0), OnlyArea(a=0), OnlyMass()
frozen_gamma, estimate, newer = stats.gamma(2.5, scale=2), stats.gaussian_kde(POINTS.T[:2]), stats.Normal(mu=1, sigma=2)
die = stats.rv_discrete(values=([1, 3], [0.3, 0.7]))
diagonal = stats.Covariance.from_diagonal([1.0, 2.0])
on_a_line = stats.multivariate_normal(cov=np.ones((2, 2)), allow_singular=True)


def in_a_turning_plane(p):
    u, v = np.array([1, p[0], p[1]]), np.array([0, 1, p[0]])
    return stats.multivariate_normal.logpdf(u + 2 * v, cov=np.outer(u, u) + np.outer(v, v), allow_singular=True)


CALLS = {
    "keywords and lists": lambda p: stats.norm.logpdf(x=[p[0], 2], scale=[[p[1]], [2]]),
    "frozen inside": lambda p: stats.t(3 + p[0], scale=p[1]).logcdf(X - 1),
    "frozen outside": lambda p: frozen_gamma.pdf(p) + frozen_gamma.isf(p / 2),
    "a support that moves": lambda p: stats.genpareto(-p[0], scale=p[1]).cdf(3 * X),
    "pieces": lambda p: stats.triang.cdf(X, p[0], scale=2 * p[1]),
    "truncated": lambda p: stats.truncnorm.logcdf(X, -p[0] / p[1], (np.inf - p[0]) / p[1], p[0], p[1]),
    "extremes at shape 0": lambda p: stats.genextreme(p[0] - 0.3).logpdf(X) + stats.genextreme.ppf(0.2, p[0] - 0.3),
    "pareto at shape 0": lambda p: stats.genpareto.logpdf(X, p[0] - 0.3, scale=p[1]),
    "skew normal at shape 0": lambda p: stats.skewnorm.logpdf(X, p[0] - 0.3) + stats.skewnorm.sf(X, p[0] - 0.3),
    "a grid from the end": lambda p: stats.chi.pdf(np.linspace(0, 2, 3), 1 + p[0], scale=p[1]),
    "a numerical quantile": lambda p: stats.exponnorm.ppf(p[0], p[1]),
    "round the circle": lambda p: stats.vonmises.cdf(4 * X, p[1]),
    "counts": lambda p: stats.nbinom.logcdf(COUNTS, p[1], p[0]) + stats.binom.sf(COUNTS, 3, p[0]),
    "a sum of masses": lambda p: stats.betabinom.cdf(COUNTS[:, None], 5, p, 2),
    "a difference of counts": lambda p: stats.skellam.sf(COUNTS - 1, p[0], p[1]),
    "noncentral": lambda p: stats.nct.cdf(X, 5, p[1], scale=p[0] + 1) + stats.ncf.pdf(X, 3, 5, p[0]),
    "unequal trials": lambda p: stats.poisson_binom.cdf(1, p / 2),
    "moments": lambda p: np.array(stats.gamma(p[1], scale=p[0]).stats("mvsk")),
    "raw moments": lambda p: np.array(stats.weibull_min.stats(2 * p[1], p[0], moments="mvsk")),
    "summaries": lambda p: stats.gamma(p).std() + stats.gamma.entropy(p) + stats.t.interval(0.9, 3 + p[0])[1],
    "nnlf": lambda p: stats.gamma.nnlf((p[1], 0, p[0]), X),
    "a user's density": lambda p: only_density(p[1], scale=p[0]).logpdf(X) + only_density.cdf(X, p[1]),
    "a user's mean": lambda p: only_density.mean(p[1]),
    "a user's area": lambda p: only_area.ppf(p[0], p[1]),
    "a user's masses": lambda p: only_mass.sf(COUNTS, p[1]),
    "a table": lambda p: die.mean(p[0]) * die.var() + p[1] * die.cdf([1, 2, 3]) * die.median(),
    "singular allowed": lambda p: stats.multivariate_normal(cov=p[1] * np.eye(3), allow_singular=True).logpdf(POINTS),
    "singular": in_a_turning_plane,
    "singular and frozen": lambda p: on_a_line.pdf([[p[0], p[0]], [p[0], p[1]]]),
    "frozen multivariate": lambda p: stats.multivariate_t(shape=COV * p[1], df=3 + p[0]).logpdf(POINTS),
    "dirichlet": lambda p: stats.dirichlet(p).logpdf([[0.3, 0.2], [0.7, 0.8]]) + stats.dirichlet(p).mean(),
    "normal": lambda p: stats.multivariate_normal.logpdf(POINTS[:, :2], p, np.eye(2) + np.outer(p, p)),
    "wishart": lambda p: stats.wishart.logpdf(COV + p[0], 3 + p[1], X) + stats.invwishart(4, COV).logpdf(X * p[0]),
    "a covariance object": lambda p: stats.multivariate_normal(p, diagonal).logpdf([1, 2]),
    "a high power of zero": lambda p: stats.beta.pdf([0, 0.5], 2000 + p[0], 2000),
    "multinomial": lambda p: stats.multinomial(3, special.softmax(p)).logpmf([[1, 2], [3, 0]]),
    "kde": lambda p: estimate(p) + stats.gaussian_kde(X * p[1], p[0], weights=X).logpdf(X),
    "newer classes": lambda p: stats.Normal(mu=p[0], sigma=p[1]).logpdf(X) + newer.iccdf(p[0]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_value_and_two_derivatives(call):
    def loss(p):
        return np.sum(np.sin(call(p)))

    value, gradient = replayed(tracer.value_and_grad(loss), "graph")(P)
    assert_same(value, loss(P), rtol=1e-9)
    assert_same(gradient, numeric_gradient(loss, P, 1e-5), rtol=1e-5, atol=1e-7)
    curvature = (tracer.grad(loss)(P + 1e-5) - tracer.grad(loss)(P - 1e-5)) / 2e-5
    assert_same(tracer.hvp(loss)(P, np.ones(2)), curvature, rtol=1e-4, atol=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["gamma", "genextreme", "powerlaw", "skewnorm", "poisson", "geom"])
def test_one_trace_serves_any_points_and_shapes(name):
    family = getattr(stats, name)
    density = ["pmf", "logpmf"] if hasattr(family, "pmf") else ["pdf", "logpdf"]

    def everything(x, shape):
        valid = np.fmax(shape, 0.25)  # SciPy 1.16 gives a count for the lowest quantile even of a bad shape
        values = [getattr(family, method)(x, shape) for method in (*density, "cdf", "logsf")]
        return values, family.ppf(x, valid), family.isf(x, valid), family.median(shape)

    graph = tracer.trace(everything, tracer.Spec(("n", 1)), tracer.Spec((4,)))
    x, shapes = np.array([[-np.inf, -1, 0, 0.3, 1, 2, 7.5, np.nan]]).T, np.array([-1, 0.5, 1, np.nan])
    assert_same(graph(x, shapes), everything(x, shapes))


def test_a_graph_that_calls_scipys_formula_is_saved(tmp_path):
    slope = tracer.grad(lambda p: stats.exponnorm.ppf(p[0], p[1]))
    tracer.trace(slope, P).save(tmp_path / "graph.safetensors")
    assert_same(tracer.load_graph(tmp_path / "graph.safetensors")(P / 2), slope(P / 2))


def test_changes_to_a_distribution_are_seen():
    frozen, own = stats.norm(np.zeros(3), scale=2.0), WithAttribute(a=0)

    def f(x):
        return frozen.logpdf(x) + own.pdf(x)

    traced = tracer.function(f)
    for change in (lambda: None, lambda: frozen.args[0].fill(1), lambda: frozen.kwds.update(scale=3.0)):
        change()
        assert_same(traced(X), f(X))
    own.rate = 2.0
    assert_same(traced(X), f(X))


def test_a_slope_that_scipys_special_case_has_lost_is_nan():
    for order in (tracer.grad, tracer.hessian):
        assert np.isnan(order(lambda k: stats.kappa4.logpdf(0.3, 0.1, k))(0.0))


def test_an_integral_that_misses_scipys_value_gives_nan():
    class Steps(stats.rv_continuous):
        def _pdf(self, x, k):
            return np.where(x % 1 < 0.5, k, 2 - k) / 2

    assert np.isnan(tracer.grad(lambda k: Steps(a=0, b=2).cdf(1.2, k))(0.5))


def test_what_has_no_formula_is_refused():
    own = WithAttribute(a=0)

    def by_attribute(rate):
        own.rate = rate
        return own.cdf(1.0)

    with pytest.raises(tracer.TracerError, match="not one of its shape parameters"):
        tracer.grad(by_attribute)(2.0)
    with pytest.raises(tracer.TracerError, match=r"`landau.pdf` has no derivative here in `x`"):
        tracer.grad(stats.landau.pdf)(2.0)


def test_a_seed_of_zero_is_a_seed():
    def draw(p):
        return stats.norm(p[0], p[1]).rvs(random_state=0)

    assert_same(tracer.value_and_grad(draw)(P)[0], draw(P))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda a: stats.dirichlet.logpdf([0.3, 0.7], a), ValueError),
        (lambda a: stats.multivariate_normal(cov=np.diag(a)).logpdf(a), np.linalg.LinAlgError),
        (lambda a: stats.wishart.logpdf(np.eye(2), 2 * a[0], a), ValueError),
    ],
)
def test_parameters_are_checked_on_every_call(call, error):
    traced = replayed(call, "graph")
    traced(np.ones(2))
    for f in (call, traced):
        with pytest.raises(error):
            f(np.array([0.0, 1.0]))


def test_a_frozen_normal_keeps_the_covariance_that_it_was_made_with():
    outer = stats.multivariate_normal(cov=(reused := COV.copy()))
    reused *= 2

    def f(x):
        inner = stats.multivariate_normal(cov=(cov := COV + np.diag(x)))
        cov[0, 0] = 100
        return outer.logpdf(x) + inner.logpdf(x)

    assert_same(tracer.value_and_grad(f)(X), (f(X), numeric_gradient(f, X)), rtol=1e-6)


def test_a_table_of_traced_probabilities():
    def f(p):
        table = stats.rv_discrete(values=([1, 3], p / p.sum()))
        return table.var() + table.cdf(2)

    assert_same(tracer.value_and_grad(f)(P), (f(P), numeric_gradient(f, P)), rtol=1e-6)
