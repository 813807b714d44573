"""Differentiate a root, found by SciPy or by a solver of your own.

Kepler's equation, `E - e sin(E) = M`, gives a planet's eccentric anomaly `E` only implicitly.
"""

import numpy as np
import scipy.optimize

import tracer

TIMES = np.linspace(0, 2 * np.pi, 64, endpoint=False)


def residual(anomaly, mean_anomaly, eccentricity):
    return anomaly - eccentricity * np.sin(anomaly) - mean_anomaly


def by_scipy(eccentricity):
    return np.array([scipy.optimize.brentq(residual, m - 1, m + 1, args=(m, eccentricity)) for m in TIMES])


def by_hand(eccentricity):
    """The search needs no derivative. The equation gives that, for the cost of one more step."""
    anomalies, fixed = TIMES, tracer.stop_gradient(eccentricity)
    for _ in range(100):
        anomalies = TIMES + fixed * np.sin(anomalies)
    return tracer.implicit(lambda e: residual(e, TIMES, eccentricity), anomalies, elementwise=True)


def mean_distance(eccentricity, anomalies=by_scipy):
    """The time average of the distance from the sun, in semi-major axes: `1 + e**2 / 2`."""
    return np.mean(1 - eccentricity * np.cos(anomalies(eccentricity)))


if __name__ == "__main__":
    for solver in (by_scipy, by_hand):
        value, slope = tracer.function(tracer.value_and_grad(mean_distance))(0.3, solver)
        print(f"{solver.__name__:9} distance {value:.12f} (exactly 1.045), slope {slope:.12f} (exactly 0.3)")
