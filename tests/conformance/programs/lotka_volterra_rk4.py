"""Log-scale misfit of a predator-prey model, integrated by classical Runge-Kutta, to census counts."""

import numpy as np

SEED = 113


def rhs(state, alpha, beta, gamma, delta):
    prey, predator = state
    dx = alpha * prey - beta * prey * predator
    dy = delta * prey * predator - gamma * predator
    return np.array([dx, dy])


def integrate(y0, times, rates):
    path = [y0]
    for h in np.diff(times):
        y = path[-1]
        k1 = rhs(y, *rates)
        k2 = rhs(y + h / 2 * k1, *rates)
        k3 = rhs(y + h / 2 * k2, *rates)
        k4 = rhs(y + h * k3, *rates)
        path.append(y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4))
    return np.array(path)


def make_args():
    rng = np.random.default_rng(SEED)
    times = np.linspace(0, 1, 5)
    truth = np.array([1.1, 0.4, 0.9, 0.3, 4.0, 1.5])
    counts = integrate(truth[4:], times, truth[:4]) * rng.lognormal(0, 0.1, (5, 2))
    return truth * rng.uniform(0.85, 1.15, 6), times, counts


def loss(theta, times, counts):
    path = integrate(theta[4:], times, theta[:4])
    return np.mean((np.log10(path) - np.log10(counts)) ** 2)
