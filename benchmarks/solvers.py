"""Value and gradient through SciPy's solvers, beside SciPy's value alone and, for an ODE, diffrax under `jit`."""

import time

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate, interpolate, optimize

import tracer

jax.config.update("jax_enable_x64", True)
TIMES, TOLERANCE = np.linspace(0, 15, 50), {"rtol": 1e-8, "atol": 1e-8}
RATES = np.array([1.5, 1.0, 3.0, 1.0])


def predation(_, y, p):
    return [p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]]


def populations(p, **options):
    return integrate.solve_ivp(predation, (0, 15), [1.0, 1.0], t_eval=TIMES, args=(p,), **TOLERANCE, **options).y


SEEN = populations(1.05 * RATES)


def by_diffrax(p):
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, p: jnp.array(predation(t, y, p))),
        *(diffrax.Dopri5(), 0, 15, None, jnp.ones(2), p),
        saveat=diffrax.SaveAt(ts=TIMES),
        stepsize_controller=diffrax.PIDController(**TOLERANCE),
    )
    return jnp.sum((solution.ys.T - SEEN) ** 2)


def robertson(logs):
    def rates(_, y, k):
        slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return [back - slow, slow - fast - back, fast]

    return integrate.solve_ivp(rates, (0, 1e4), [1, 0, 0], "Radau", args=(np.exp(logs),), rtol=1e-6, atol=1e-10).y[
        0, -1
    ]


def heat(conductivity):
    def rates(_, u):
        return np.diff(conductivity * np.diff(u), prepend=0, append=0)

    start = np.cos(np.linspace(0, 40, conductivity.size + 1))
    return np.sum(integrate.solve_ivp(rates, (0, 20), start, rtol=1e-6).y[:, -1] ** 2)


def orbit(p):
    def kepler(anomaly, time):
        return anomaly - p[0] * np.sin(anomaly) - p[1] * time

    return sum(np.cos(optimize.brentq(kepler, 0, 7, (time,))) for time in np.linspace(0.1, 5, 500))


def distances(p):
    return sum(
        integrate.quad(lambda z: 1 / np.sqrt(p[0] * (1 + z) ** 3 + p[1]), 0, z)[0] for z in np.linspace(0.1, 2, 500)
    )


def under_spline(values):
    spline = interpolate.CubicSpline(np.linspace(0, 3, values.size), values)
    return integrate.quad(lambda x: np.exp(spline(x)), 0, 3)[0]


def epidemic(contacts):
    def rates(day, y):
        new = np.interp(day, days, contacts) * y[0] * y[1]
        return [-new, new - 0.1 * y[1]]

    days = np.linspace(0, 100, contacts.size)
    return np.sum(integrate.solve_ivp(rates, (0, 100), [0.99, 0.01], t_eval=days[::20], rtol=1e-6).y[1] ** 2)


def equilibrium(p):
    return np.sum(optimize.fsolve(lambda x: x**3 + p * x - np.roll(x, 1) - 1, np.ones(p.size)))


MODELS = {
    "Lotka-Volterra, RK45": (lambda p: np.sum((populations(p) - SEEN) ** 2), RATES),
    "Lotka-Volterra, LSODA": (lambda p: np.sum((populations(p, method="LSODA") - SEEN) ** 2), RATES),
    "Robertson, Radau": (robertson, np.log([0.04, 3e7, 1e4])),
    "heat, 2,000 parameters": (heat, np.linspace(0.5, 1, 2000)),
    "a rate with 400 knots": (epidemic, np.random.default_rng(0).normal(0.3, 0.05, 400)),
    "500 calls of brentq": (orbit, np.array([0.3, 1.1])),
    "500 calls of quad": (distances, np.array([0.3, 0.7])),
    "quad over 400 knots": (under_spline, np.sin(np.linspace(0, 3, 400))),
    "fsolve, 20 unknowns": (equilibrium, np.linspace(2, 3, 20)),
}


def best(call, seconds):
    times, until = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < until:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


if __name__ == "__main__":
    print(f"{'':26}{'value, ms':>10}{'ours, ms':>10}{'ratio':>8}{'first call, s':>15}")
    for name, (loss, x) in MODELS.items():
        step, start = tracer.function(tracer.value_and_grad(loss)), time.perf_counter()
        step(x)
        first = time.perf_counter() - start
        ours, plain = best(lambda: step(x), 3), best(lambda: loss(x), 0.3)  # noqa: B023
        print(f"{name:26}{plain:10.2f}{ours:10.3f}{ours / plain:8.3f}{first:15.2f}")
        if "RK45" in name:
            peer, start = jax.jit(jax.value_and_grad(by_diffrax)), time.perf_counter()
            np.testing.assert_allclose(peer(x)[1], step(x)[1], rtol=1e-4)
            first, theirs = time.perf_counter() - start, best(lambda: jax.block_until_ready(peer(x)), 1)  # noqa: B023
            print(f"{'  diffrax, with gradient':26}{theirs:10.2f}{ours:10.3f}{ours / theirs:8.3f}{first:15.2f}")
