"""Negative log likelihood of a one-planet radial-velocity orbit; Kepler's equation is solved by Newton iteration."""

import numpy as np

SEED = 119


def eccentric_anomaly(M, ecc, tol=1e-13):
    E = M.copy()
    step = np.inf
    while np.max(np.abs(step)) > tol:
        step = (E - ecc * np.sin(E) - M) / (1 - ecc * np.cos(E))
        E -= step
    return E


def radial_velocity(t, period, t_peri, ecc, omega, K, offset):
    if not 0 <= ecc < 1:
        raise ValueError("orbit must be bound")
    M = np.mod(2 * np.pi * (t - t_peri) / period, 2 * np.pi)
    E = eccentric_anomaly(M, ecc)
    nu = 2 * np.arctan2(np.sqrt(1 + ecc) * np.sin(E / 2), np.sqrt(1 - ecc) * np.cos(E / 2))
    w = np.deg2rad(omega)
    return offset + K * (np.cos(nu + w) + ecc * np.cos(w))


def make_args():
    rng = np.random.default_rng(SEED)
    t = np.sort(rng.uniform(0, 60, 45))
    err = rng.uniform(1.0, 2.5, 45)
    rv = radial_velocity(t, 17.3, 4.0, 0.35, 60.0, 22.0, -3.0) + err * rng.standard_normal(45)
    return np.array([17.1, 4.3, 0.3, 55.0, 20.0, -2.0, 1.2]), t, rv, err


def loss(theta, t, rv, err):
    *orbit, jitter = theta
    variance = err**2 + jitter**2
    resid = rv - radial_velocity(t, *orbit)
    return 0.5 * np.sum(resid**2 / variance + np.log(2 * np.pi * variance))
