"""Differentiate through `scipy.optimize.brentq`, by the implicit function theorem.

Kepler's equation, `E - e sin(E) = M`, gives a planet's eccentric anomaly `E` only implicitly.
"""

import numpy as np
import scipy.optimize

import tracer


def residual(anomaly, mean_anomaly, eccentricity):
    return anomaly - eccentricity * np.sin(anomaly) - mean_anomaly


@tracer.define_op(infer=lambda *specs: tracer.Spec((), float))
def eccentric_anomaly(mean_anomaly, eccentricity):
    bracket = mean_anomaly - 1, mean_anomaly + 1
    return scipy.optimize.brentq(residual, *bracket, args=(mean_anomaly, eccentricity), xtol=1e-15)


@tracer.register_gradient(eccentric_anomaly)
def through_the_root(g, root, *parameters):
    # The residual stays zero, so d(root) = -(its slope in a parameter) / (its slope in the root).
    by_root, *by_parameter = tracer.grad(residual, (0, 1, 2))(root, *parameters)
    return tuple(-g * slope / by_root for slope in by_parameter)


def mean_distance(eccentricity):
    """The time average of the distance from the sun, in semi-major axes: `1 + e**2 / 2`."""
    times = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    anomalies = tracer.vmap(eccentric_anomaly, (0, None))(times, eccentricity)
    return np.mean(1 - eccentricity * np.cos(anomalies))


if __name__ == "__main__":
    for engine in ("eager", "graph", "xla"):
        value, slope = tracer.function(tracer.value_and_grad(mean_distance), engine=engine)(0.3)
        print(f"{engine:6} distance {value:.12f} (exactly 1.045), slope {slope:.12f} (exactly 0.3)")
