"""Negative log likelihood of a constant-velocity Kalman filter, written as a class with state."""

from dataclasses import dataclass, field

import numpy as np
from numpy.linalg import inv, slogdet


@dataclass
class Filter:
    q: float
    r: float
    dt: float = 0.1
    mean: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def __post_init__(self):
        self.F = np.eye(2)
        self.F[0, 1] = self.dt
        self.Q = self.q * np.array([[self.dt**3 / 3, self.dt**2 / 2], [self.dt**2 / 2, self.dt]])
        self.P = np.identity(2)
        self.H = np.array([[1.0, 0.0]])

    def step(self, z):
        self.mean = self.F.dot(self.mean)
        self.P = self.F.dot(self.P).dot(self.F.T) + self.Q
        if np.isnan(z):
            return 0.0
        S = self.H @ self.P @ self.H.T + self.r
        innovation = np.atleast_1d(z) - self.H @ self.mean
        K = self.P @ self.H.T @ inv(S)
        self.mean += K @ innovation
        self.P -= K @ S @ K.T
        return 0.5 * (slogdet(S)[1] + float(innovation @ inv(S) @ innovation))


def make_args():
    z = np.cumsum(np.random.default_rng(1).normal(0.1, 0.3, 10))
    z[4] = np.nan
    return [0.2, -1.0, 0.12], z


def loss(theta, measurements):
    log_q, log_r, dt = theta
    tracker = Filter(np.exp(log_q), np.exp(log_r), dt)
    return sum(tracker.step(z) for z in measurements)
