"""Calls of SciPy's solvers as users write them. Each is a function of two parameters near `POINT`."""

import math

import numpy as np
from scipy import integrate, optimize
from scipy.optimize import elementwise

POINT, GRID = np.array([0.3, 1.1]), np.linspace(0, 2, 7)
TIGHT = {"rtol": 1e-11, "atol": 1e-12}
EXACT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
DOSES = [1.0, 0.0, 2.0]


def cubic(w, p):
    return w**3 + p[0] * w - p[1]


def system(w, p):
    return [cubic(w[0], p), w[1] - math.sin(w[0] * p[0])]


class Pipe:
    def __init__(self, p):
        self.rough, self.flow = p

    def balance(self, w):
        if w < 0.5:
            return w - 3.0
        return w * w + self.rough * w - 2 * self.flow


def bracketed_elementwise(p):
    f = lambda w, a: w**3 + p[0] * w - a
    start = elementwise.bracket_root(f, 0.0, args=(p[1] + GRID,))
    return elementwise.find_root(f, start.bracket, args=(p[1] + GRID,)).x


def in_a_long_loop(p):
    total = 0.0
    for time in np.linspace(0.1, 3, 50):
        total += optimize.brentq(lambda e: e - p[0] * np.sin(e) - p[1] * time, 0, 7, xtol=1e-14)  # noqa: B023
    return total


ROOTS = {
    "bracketing": lambda p: [
        getattr(optimize, name)(cubic, 0, 5, args=(p,), xtol=1e-14)
        for name in ("brentq", "brenth", "bisect", "ridder", "toms748")
    ],
    "method with a branch": lambda p: optimize.brentq(Pipe(p).balance, 0, 5, xtol=1e-14),
    "report": lambda p: optimize.brentq(cubic, 0, 5 * p[1], (p,), xtol=1e-14, full_output=True)[1].root,
    "halley": lambda p: optimize.newton(cubic, 1, lambda w, p: 3 * w * w + p[0], (p,), fprime2=lambda w, p: 6 * w),
    "newton of an array": lambda p: optimize.newton(lambda w: cubic(w, p) - GRID, np.ones(7), tol=1e-13),
    "complex": lambda p: abs(optimize.newton(lambda z: z * z + p[0] * z + p[1] * (1 + 0.1j), 1j, tol=1e-13) + 1),
    "with its slope": lambda p: (
        optimize.root_scalar(lambda w: (cubic(w, p), 3 * w * w + p[0]), x0=1.0, fprime=True).root
    ),
    "fsolve": lambda p: optimize.fsolve(system, [1, 1], args=(p,), xtol=1e-13),
    "fsolve of a scalar": lambda p: optimize.fsolve(cubic, 1.0, args=p, xtol=1e-10, full_output=True)[0][0],
    "root": lambda p: [optimize.root(system, [1, 1], (p,), name, tol=1e-13).x for name in ("hybr", "lm")],
    "krylov": lambda p: optimize.root(system, [1.0, 1.0], (p,), "krylov", options={"fatol": 1e-13}).x,
    "fixed point": lambda p: optimize.fixed_point(lambda w: np.sqrt(p / (w + p[::-1])), [1.2, 1.3], xtol=1e-13),
    "elementwise": bracketed_elementwise,
    "in a long loop": in_a_long_loop,
    "nested": lambda p: optimize.brentq(
        lambda w: integrate.quad(lambda s: np.exp(p[0] * s), 0, w)[0] - p[1], 0.1, 5, xtol=1e-14
    ),
}


def bowl(w, p):
    return np.sum(np.cosh(w - p**2)) + p[0] * w[0] * w[1]


def bowl_slope(w, p):
    return np.sinh(w - p**2) + p[0] * w[::-1]


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def minimum(p, **options):
    found = optimize.minimize(bowl, [0.2, 0.5], args=(p,), jac=bowl_slope, tol=1e-15, **options)
    return [*found.x, found.fun]


def fit(p, **options):
    found = optimize.least_squares(
        lambda w: decay(GRID, *w) - np.cos(p[0] * GRID) * p[1], [1, 0.2], "3-point", **options, **EXACT
    )
    return [*found.x, found.cost, found.fun[3]]


MINIMA = {
    "scalar": lambda p: [
        optimize.minimize_scalar(lambda w: np.cosh(w - p[0]) + p[1] * w).fun,
        optimize.golden(lambda w: np.cosh(w - p[0] * p[1])),
        optimize.brent(lambda w: np.cosh(w - p[0] ** 2), full_output=True)[0],
        optimize.fminbound(lambda w: (w - 3) ** 2, 0, p[1], xtol=1e-10),
        optimize.minimize_scalar(lambda w: (w - p[0]) ** 2, bounds=(0, p[1])).x,
    ],
    "bfgs": minimum,
    "simplex": lambda p: optimize.fmin(bowl, [0, 0], (p,), xtol=1e-9, ftol=1e-15, disp=False),
    "bounds": lambda p: minimum(p, bounds=[(None, None), (0, 0.7 * p[1])]),
    "constraints": lambda p: minimum(
        p,
        method="SLSQP",
        bounds=optimize.Bounds(-5, 5),
        constraints=[
            {"type": "ineq", "fun": lambda w, limit: limit - w @ w, "args": (p[0] + 0.4,)},
            {"type": "ineq", "fun": lambda w: w[0] + 3},
        ],
    ),
    "linear constraint": lambda p: minimum(p, method="SLSQP", constraints=optimize.LinearConstraint([[1, 2]], 1, 1)),
    "a bound that is near but free": lambda p: (
        1e4
        * optimize.least_squares(
            lambda c: 1e4 * (c[0] * GRID + c[1] * GRID**2) - p[0] * GRID + p[1] * GRID**2,
            [1e-4, -1e-4],
            bounds=([0, -1], [1, 0]),
            **EXACT,
        ).x
    ),
    "a corner": lambda p: (
        optimize.minimize(
            lambda w: 0.01 * w @ w - p @ w,
            [0.5, 0.5],
            bounds=zip([0, 0], [1, 1], strict=True),
            constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        ).fun
    ),
    "least squares": fit,
    "robust and bounded": lambda p: fit(p, loss="soft_l1", f_scale=0.05, bounds=([0, 0], [p[1], np.inf])),
    "curve fit": lambda p: optimize.curve_fit(decay, GRID, np.cos(p[0] * GRID), sigma=1 + p[1] * GRID, **EXACT)[0],
    "leastsq": lambda p: optimize.leastsq(lambda w: w[0] + w[1] * GRID - np.exp(p[0] * GRID) * p[1], [0, 0])[0],
    "elementwise minimum": lambda p: (
        elementwise.find_minimum(lambda w, a: np.cosh(w - a), (-3, 0.5, 4), args=(p**2,)).x
    ),
}


def predation(_, y, a, b):
    return [y[0] - a * y[0] * y[1], b * y[0] * y[1] - y[1]]


def solved(p, span=(0, 2), **options):
    return integrate.solve_ivp(predation, span, [1, p[0]], args=tuple(p), **TIGHT | options)


def thermostat(t, y, p):
    heating = 2.0 if y[0] < p[1] else 0.8
    return [heating - p[0] * y[0] + (t > 1.3 * p[1]) * y[0]]


def bounce(p):
    def ground(_, y):
        return y[0]

    ground.terminal, ground.direction = True, -1
    fall = lambda _, y: [y[1], -9.8 - p[0] * y[1]]
    flight = integrate.solve_ivp(fall, (0, 9), [p[1], 3], events=[ground, lambda _, y: y[1]], **TIGHT)
    return [flight.t[-1], flight.y[1, -1], flight.t_events[1][0], flight.y_events[1][0, 0]]


def diffusion(p, size, method):
    conductivity = p[0] + 0.1 * np.sin(p[1] * np.arange(size - 1))

    def rates(_, u):
        change = np.zeros(size)
        change[:-1] += (flux := conductivity * np.diff(u))
        change[1:] -= flux
        return change - u**3

    start = np.cos(p[1] * np.arange(size))
    return np.sum(integrate.solve_ivp(rates, (0, 1), start, method, [0.5, 1], rtol=1e-9, atol=1e-11).y ** 2)


def patients(p):
    total = 0.0
    for dose in np.linspace(1, 2, 33):
        total += integrate.solve_ivp(lambda _, y: -p[0] * y / (p[1] + y), (0, 0.2), [dose], **TIGHT).y[0][-1]
    return total


def reusing_a_buffer(p):
    rates = np.zeros(2)

    def spring(y, _):
        rates[0], rates[1] = y[1], -p[0] * y[0] - p[1]
        return rates

    return integrate.odeint(spring, [1, 0], GRID, **TIGHT)[-1]


def dosed(p):
    y = np.zeros(2)
    for day in range(3):
        y[0] += p[1]
        y = integrate.solve_ivp(lambda _, y: [-y[0], y[0] - p[0] * y[1]], (day, day + 1), y, **TIGHT).y[:, -1]
    return y


def from_rest(p):
    def rates(_, s):
        speed = np.sqrt(s[0] ** 2 + s[1] ** 2)
        return [-p[0] * speed * s[0], -9.8 - p[0] * speed * s[1], p[1] - p[0] * np.sqrt(s[2])]

    return integrate.solve_ivp(rates, (0, 1), [0, 0, 0], **TIGHT).y[:, -1]


ODES = {
    "doses": dosed,
    "from rest": from_rest,
    "jumps to the nearest": lambda p: integrate.solve_ivp(
        lambda t, y: GRID[np.argmin(abs(GRID - p[1] * t))] - p[0] * y, (0, 1), [0], max_step=0.05, **TIGHT
    ).y[0, -1],
    **{name: lambda p, name=name: solved(p, method=name, t_eval=GRID).y for name in ("RK45", "DOP853", "LSODA")},
    "RK23 backwards": lambda p: solved(p, (1, 0), method="RK23", rtol=1e-8).y[:, -1],
    "stiff with a jacobian": lambda p: [
        integrate.solve_ivp(lambda _, y: -p * y, (0, 1), p, name, jac=lambda _, y: -np.diag(p), rtol=1e-9, atol=1e-9).y[
            0, -1
        ]
        for name in ("Radau", "BDF")
    ],
    "times": lambda p: solved(p, (p[0], 3 * p[1]), t_eval=1 + p[1] * GRID / 2).y,
    "dense": lambda p: [*(s := solved(p, dense_output=True).sol)(p[1]), *s(np.array([1.5, p[0], 1.0]))[0]],
    "events": bounce,
    "jumps": lambda p: integrate.solve_ivp(thermostat, (0, 2), [0.0], args=(p,), t_eval=[1, 2], **TIGHT).y,
    "jumps, stiffly": lambda p: integrate.solve_ivp(thermostat, (0, 2), [0.0], "BDF", [1, 2], args=(p,), **TIGHT).y,
    "kink": lambda p: integrate.solve_ivp(lambda _, y: [y[1], 1 - p[1] * max(y[0], 0)], (0, 2), [-p[0], 0], **TIGHT).y[
        0, -1
    ],
    "table": lambda p: integrate.solve_ivp(lambda t, y: DOSES[int(t)] - p * y, (0, 2.5), [0, 0], **TIGHT).y[..., -1],
    "complex state": lambda p: (
        integrate.solve_ivp(lambda t, y: -1j * p[0] * y, (0, 1), [p[1] + 0j], **TIGHT).y[0, -1].imag
    ),
    "vectorized": lambda p: solved(p, vectorized=True, atol=[1e-12, 1e-13]).y[0, -1],
    "odeint": lambda p: integrate.odeint(lambda y, t: predation(t, y, *p), [1, p[0]], p[1] * GRID + p[0], **TIGHT),
    "adjoint": lambda p: diffusion(p, 100, "DOP853"),
    "stiff adjoint": lambda p: diffusion(p, 100, "LSODA"),
    "for each patient": patients,
}

INTEGRALS = {
    "limits": lambda p: integrate.quad(lambda s: math.exp(-p[0] * s * s), p[1], p[0])[0],
    "infinite": lambda p: [
        integrate.quad(lambda s, a: np.exp(-a * s * s) / (1 + s * s), *limits, args=(p[1],), epsabs=1e-13)[0]
        for limits in ((p[0], np.inf), (-np.inf, p[0]), (-np.inf, np.inf))
    ],
    "singular": lambda p: integrate.quad(lambda s: p[1] * s ** -p[0], 0, 1, epsabs=1e-12)[0],
    "with its error": lambda p: np.array([integrate.quad(lambda s: np.sin(p[0] * s), 0, end) for end in p])[:, 0],
    "weights": lambda p: [
        integrate.quad(lambda s: np.exp(p[0] * s), 0, p[1], weight="cos", wvar=20)[0],
        integrate.quad(lambda s: np.exp(p[0] * s), 0, 1, weight="alg", wvar=(-0.5, 0.5))[0],
    ],
    "jump": lambda p: integrate.quad(lambda s: s * p[1] if s * s < p[0] else 2.0, 0, 1, points=[p[0] ** 0.5])[0],
    "a narrow peak": lambda p: integrate.quad(
        lambda s: 1e3 * s * np.exp(-((1e3 * (s - p[0])) ** 2)), 0, 9, points=p[0] + np.array([-0.01, 0, 0.01])
    )[0],
    "a large parameter": lambda p: integrate.quad(lambda s, k: np.cos(1e-11 * k * s), 0, p[1], (1e12 * p[0],))[0],
    "jump of an angle": lambda p: integrate.quad(lambda s: s * np.arctan2(p[0] - s, -1), 0, 1, points=p[:1])[0],
    "complex integrand": lambda p: abs(integrate.quad(lambda s: np.exp(1j * p[0] * s), 0, p[1], complex_func=True)[0]),
    "vector": lambda p: integrate.quad_vec(lambda s: np.sin(np.outer(GRID, p) * s), 0, p[1])[0],
    "fixed": lambda p: integrate.fixed_quad(lambda s, a: np.exp(a * s), p[0], 2, (p[1],), n=4)[0],
    "double": lambda p: integrate.dblquad(lambda y, x, a: np.sin(a * x + y), 0, p[1], 0, lambda x: p[0] * x, (p[0],))[
        0
    ],
    "nquad": lambda p: integrate.nquad(lambda x, y: np.exp(p[0] * x * y), [lambda y: (0, y), (0, p[1])])[0],
}

MODELS = ROOTS | MINIMA | ODES | INTEGRALS
