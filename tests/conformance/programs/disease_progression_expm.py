"""Penalised likelihood of panel data under a four-stage continuous-time Markov model of disease progression."""

import numpy as np
import scipy.linalg

SEED = 126

ALLOWED = np.array([[0, 1, 0, 1], [1, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]])


def generator(log_rates):
    Q = ALLOWED * np.exp(log_rates)
    return Q - np.diag(Q.sum(axis=1))


def make_args():
    rng = np.random.default_rng(SEED)
    truth = rng.normal(-1.5, 0.4, (4, 4))
    gaps = [0.5, 1.0, 2.0]
    tables = np.array(
        [[rng.multinomial(40, row) for row in scipy.linalg.expm(generator(truth) * gap)[:3]] for gap in gaps]
    )
    return truth + 0.3 * rng.standard_normal((4, 4)), gaps, tables


def loss(log_rates, gaps, tables):
    Q = generator(log_rates)
    nll = 0.0
    for gap, table in zip(gaps, tables, strict=False):
        P = scipy.linalg.expm(Q * gap)
        nll -= np.sum(table * np.log(P[:3]))
    life_expectancy = scipy.linalg.solve(-Q[:3, :3], np.ones(3))
    return nll / tables.sum() + 0.01 * (life_expectancy[0] - 5.0) ** 2
