"""Penalised least-squares fit of a natural cubic spline with free interior knots, using the Thomas algorithm."""

import numpy as np

SEED = 123


def make_args():
    rng = np.random.default_rng(SEED)
    x = rng.uniform(0.01, 0.99, 60)
    y = np.sin(7 * x) * np.exp(-x) + 0.05 * rng.standard_normal(60)
    interior = np.linspace(0, 1, 6)[1:-1] + rng.uniform(-0.02, 0.02, 4)
    return {"interior": interior, "values": 0.4 * rng.standard_normal(6)}, x, y


def solve_tridiagonal(off, diag, rhs):
    diag, out = diag.copy(), rhs.copy()
    for i in range(1, len(diag)):
        w = off[i - 1] / diag[i - 1]
        diag[i] -= w * off[i - 1]
        out[i] -= w * out[i - 1]
    out[-1] /= diag[-1]
    for i in reversed(range(len(diag) - 1)):
        out[i] = (out[i] - off[i] * out[i + 1]) / diag[i]
    return out


def loss(params, x, y, smoothing=1e-5):
    knots = np.concatenate(([0.0], np.sort(params["interior"]), [1.0]))
    f = np.asarray(params["values"])
    h = np.diff(knots)
    m = np.zeros_like(f)
    m[1:-1] = solve_tridiagonal(h[1:-1], 2 * (h[:-1] + h[1:]), 6 * np.diff(np.diff(f) / h))
    i = np.searchsorted(knots, x) - 1
    b = (x - knots[i]) / h[i]
    a = 1 - b
    fit = a * f[i] + b * f[i + 1] + ((a**3 - a) * m[i] + (b**3 - b) * m[i + 1]) * h[i] ** 2 / 6
    bending = np.sum(h * (m[:-1] ** 2 + m[:-1] * m[1:] + m[1:] ** 2)) / 3
    return np.mean((fit - y) ** 2) + smoothing * bending
