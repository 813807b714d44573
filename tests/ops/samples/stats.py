"""Small cases, since each is compiled to second order. `tests/ops/scipy/test_stats.py` has the larger ones."""

from scipy import stats

from tests.ops.table import normal, positive, sample, uniform


def densities(families, call, *args):
    """A density is the exponential of its logarithm's form, so one call exercises both."""
    names = [f"scipy.stats.{name.replace('.', prefix)}" for name in families.split() for prefix in (".", ".log")]
    sample(" ".join(names), call, *args)


sample(
    "scipy.stats.gamma.pdf scipy.stats.norm.logsf scipy.stats.poisson.logpmf scipy.stats.cosine.ppf",
    lambda x, a: [stats.gamma.pdf(x, a), stats.norm.logsf(x, a), stats.poisson.logpmf(2, a), stats.cosine.ppf(x)],
    uniform(0.2, 0.9, 3),
    positive(),
)
densities(
    "multivariate_normal.pdf multivariate_t.pdf",
    lambda x, a: [stats.multivariate_normal.pdf(x, cov=a), stats.multivariate_t.pdf(x, df=a)],
    normal(2),
    positive(),
)
sample("scipy.stats.multivariate_normal.entropy", lambda a: stats.multivariate_normal.entropy(cov=a), positive())
densities(
    "dirichlet.pdf multinomial.pmf",
    lambda x, a: [stats.dirichlet.pdf(x, a), stats.multinomial.pmf([1, 2], 3, [0, 1] + [1, -1] * x.astype(float))],
    uniform(0.2, 0.9, 1),
    positive(2),
)
densities(
    "wishart.pdf invwishart.pdf", lambda a: [stats.wishart.pdf(a, a, 2), stats.invwishart.pdf(a, 3, a)], positive()
)
