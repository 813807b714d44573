"""Negative log marginal likelihood of a Gaussian process with an ARD squared-exponential kernel."""

import numpy as np

SEED = 101


def make_args():
    rng = np.random.default_rng(SEED)
    X = rng.uniform(-2, 2, size=(40, 3))
    y = np.sin(2 * X[:, 0]) + 0.3 * X[:, 1] ** 2 + 0.1 * rng.standard_normal(40)
    params = {"log_ell": rng.normal(0, 0.2, 3), "log_amp": 0.1, "log_noise": -1.4, "mean": 0.2}
    return params, X, y


def kernel(A, B, ell, amp):
    A, B = A / ell, B / ell
    sqdist = np.sum(A**2, 1).reshape(-1, 1) + np.sum(B**2, 1) - 2 * np.dot(A, B.T)
    return amp**2 * np.exp(-0.5 * sqdist)


def loss(params, X, y):
    n = len(y)
    K = kernel(X, X, np.exp(params["log_ell"]), np.exp(params["log_amp"]))
    L = np.linalg.cholesky(K + np.exp(2 * params["log_noise"]) * np.eye(n))
    r = y - params["mean"]
    alpha = np.linalg.solve(L.T, np.linalg.solve(L, r))
    return 0.5 * r.dot(alpha) + np.log(np.diag(L)).sum() + n / 2 * np.log(2 * np.pi)
