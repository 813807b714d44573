"""Frozen distributions, series objects and the summaries of `scipy.stats`, against the libraries themselves."""

import numpy as np
import pytest
from scipy import stats

import tracer
from tests.support import assert_same, numeric_gradient, replayed

X = np.array([0.3, 1.1, 0.7])
PRIOR = stats.gamma(2.0, scale=3.0)
JOINT = stats.multivariate_normal([0.0, 1.0, 2.0], np.eye(3) + 0.5)
FITTED = np.polynomial.Chebyshev.fit([0, 1, 2, 3], [1, 3, 2, 5], 2)

CALLS = {
    "a captured distribution": lambda x: PRIOR.logpdf(x),
    "traced parameters": lambda x: stats.norm(x[0], scale=x[1]).cdf([0.5, 1.0]),
    "a discrete distribution": lambda x: stats.poisson(x).logpmf(k=2),
    "a captured multivariate normal": lambda x: JOINT.logpdf(x),
    "a diagonal covariance": lambda x: stats.multivariate_normal(np.ones(3), x).pdf(np.ones((2, 1, 3))),
    "one dimension": lambda x: stats.multivariate_normal.logpdf(x, x[0], x[1]),
    "a captured series": lambda x: FITTED(x),
    "traced coefficients": lambda x: np.polynomial.Polynomial([x[0], 2, x[1]])(1.5),
    "entropy along an axis": lambda x: stats.entropy(np.outer(x, x) + 1, [1, 0.5, 2], axis=1),
    "correlations of rows": lambda x: stats.pearsonr([[1, 2, 4], [3, 1, 0]], x, axis=1).statistic,
    "a correlation of two points": lambda x: stats.pearsonr(x[:2], [2, 1]).pvalue,
}


@pytest.mark.parametrize("f", CALLS.values(), ids=CALLS)
def test_values_and_gradients(f):
    assert_same(replayed(f, "graph")(X), f(X))
    assert_same(tracer.grad(lambda x: np.sum(f(x)))(X), numeric_gradient(lambda x: np.sum(f(x)), X), 1e-6, 1e-8)


@pytest.mark.parametrize(
    ("corner", "error"), [(1 + 1e-12, np.linalg.LinAlgError), (0.5, ValueError), (np.nan, ValueError)]
)
def test_a_bad_covariance_raises_what_scipy_raises(corner, error):
    def f(cov):
        return stats.multivariate_normal.logpdf([0, 0], cov=cov)

    for call in (f, tracer.grad(f), tracer.trace(f, np.eye(2))):
        with pytest.raises(error) as raised:
            call(np.array([[1, 1], [1, corner]]))
        assert raised.type is error


def test_a_replay_follows_a_changed_series():
    series = np.polynomial.Polynomial([1.0, 2.0])
    f = replayed(lambda x: series(x), "graph")
    assert_same(f(X), series(X))
    series.coef[0] = 5.0
    assert_same(f(X), series(X))
