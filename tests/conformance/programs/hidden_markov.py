"""The forward algorithm of a Gaussian hidden Markov model, in log space."""

import numpy
from scipy import special, stats


def make_args():
    rng = numpy.random.RandomState(2)
    return {"A": rng.randn(3, 3), "mu": numpy.array([-1.0, 0.2, 1.3]), "log_sd": -0.2}, list(rng.randn(8))


def loss(params, observations):
    log_A = params["A"] - special.logsumexp(params["A"], axis=1, keepdims=True)
    T, K = len(observations), len(log_A)
    emit = stats.norm.logpdf(numpy.array(observations)[:, None], params["mu"], numpy.exp(params["log_sd"]))
    alpha = numpy.full((T, K), -numpy.inf)
    alpha[0] = emit[0] - numpy.log(K)
    for t in range(1, T):
        for k in range(K):
            alpha[t, k] = special.logsumexp(alpha[t - 1] + log_A[:, k]) + emit[t, k]
    return -numpy.logaddexp.reduce(alpha[-1])
