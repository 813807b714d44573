"""Sinkhorn distance between two point clouds, iterated until the marginals fit."""

import numpy as np
from scipy.spatial.distance import cdist


def sinkhorn(cost, epsilon=0.8, iterations=40):
    n, m = cost.shape
    K, u = np.exp(-cost / epsilon), np.ones(n)
    for _ in range(iterations):
        v = (1 / m) / K.T.dot(u)
        u = (1 / n) / K.dot(v)
        plan = np.diag(u) @ K @ np.diag(v)
        if np.allclose(plan.sum(0), 1 / m, rtol=0, atol=1e-3):
            break
    else:
        raise RuntimeError("no convergence")
    return plan


def make_args():
    rng = np.random.default_rng(9)
    return rng.uniform(size=(5, 2)), rng.uniform(size=(6, 2))


def loss(source, target):
    cost = cdist(source, target, "sqeuclidean")
    return np.tensordot(sinkhorn(cost), cost)
