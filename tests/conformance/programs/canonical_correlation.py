"""Negative sum of the leading canonical correlations between two nonlinearly embedded views."""

import numpy as np

SEED = 112


def make_args():
    rng = np.random.default_rng(SEED)
    shared = rng.normal(size=(80, 2))
    view_a = shared @ rng.normal(size=(2, 6)) + rng.normal(size=(80, 6))
    view_b = shared @ rng.normal(size=(2, 5)) + rng.normal(size=(80, 5))
    return [0.3 * rng.normal(size=(6, 4)), 0.3 * rng.normal(size=(5, 3))], view_a, view_b


def inverse_sqrt(S, ridge=1e-3):
    w, V = np.linalg.eigh(S)
    return (V * (w + ridge) ** -0.5) @ V.T


def loss(params, view_a, view_b, top=2):
    A = np.tanh(view_a @ params[0])
    B = np.tanh(view_b @ params[1])
    p = A.shape[1]
    C = np.cov(np.hstack((A, B)), rowvar=False)
    T = np.linalg.multi_dot([inverse_sqrt(C[:p, :p]), C[:p, p:], inverse_sqrt(C[p:, p:])])
    correlations = np.linalg.svd(T, compute_uv=False)
    return -correlations[:top].sum()
