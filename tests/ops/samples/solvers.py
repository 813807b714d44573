import numpy as np
from scipy import integrate, optimize
from scipy.optimize import elementwise

from tests.ops.table import positive, sample, uniform

p, TIMES, TIGHT = uniform(0.5, 1.0, 2), np.linspace(0, 1, 3), {"rtol": 1e-10, "atol": 1e-11}
EXACT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def solver(module, names, call, *args, **options):
    dotted = " ".join(f"{module.__name__}.{name}" for name in names.split())
    sample(dotted, call, *args, is_large=True, **options)


def cubic(w, p):
    return w**3 + p[0] * w - p[1]


def bowl(w, p):
    return np.sum((w - p[0] * p[1]) ** 2)


def line(w, p):
    return w * TIMES - np.exp(p[0] * TIMES) * p[1]


BRACKETING = "brentq brenth bisect ridder toms748"
solver(
    optimize,
    f"{BRACKETING} root_scalar",
    lambda p: [
        *(getattr(optimize, name)(cubic, 0, 2, (p,), xtol=1e-15) for name in BRACKETING.split()),
        optimize.root_scalar(cubic, (p,), bracket=(0, 2), xtol=1e-15).root,
    ],
    p,
)
solver(
    optimize,
    "newton fsolve root fixed_point",
    lambda p, x0: [
        optimize.newton(cubic, x0, args=(p,), tol=1e-6),
        optimize.fsolve(cubic, x0, (p,), xtol=1e-10),
        optimize.root(cubic, x0, (p,), tol=1e-10).x,
        optimize.fixed_point(lambda w: p[0] * np.cos(w), x0),
    ],
    p,
    positive(2),
)
solver(
    optimize,
    "minimize minimize_scalar brent fminbound",
    lambda p: [
        optimize.minimize(bowl, [0.0], (p,), "Newton-CG", lambda w, p: 2 * (w - p.prod()), lambda w, p: [[2.0]]).x,
        optimize.minimize_scalar(bowl, args=(p,), tol=1e-3).x,
        optimize.brent(bowl, (p,), tol=1e-3),
        optimize.fminbound(bowl, 0, 2, (p,), xtol=1e-3),
    ],
    p,
)
solver(
    optimize,
    "golden fmin",
    lambda p: [
        optimize.golden(bowl, (p,), tol=1e-14),
        optimize.fmin(bowl, [0.5], (p,), xtol=1e-14, ftol=1e-28, maxfun=1000, maxiter=1000, disp=False),
    ],
    p,
)
solver(
    optimize,
    "least_squares leastsq curve_fit",
    lambda p: [
        optimize.least_squares(line, [1.0], lambda w, p: TIMES[:, None], args=(p,), **EXACT).x,
        optimize.leastsq(line, [1.0], (p,), lambda w, p: TIMES[:, None])[0],
        optimize.curve_fit(lambda t, w: w * t, TIMES, np.exp(p[0] * TIMES), jac=lambda t, w: t[:, None])[0],
    ],
    p,
)
solver(
    elementwise,
    "find_root bracket_root find_minimum bracket_minimum",
    lambda p: [
        elementwise.find_root(
            f := lambda w, a: w**3 - a, elementwise.bracket_root(f, 0.0, args=(p,)).bracket, args=(p,)
        ).x,
        elementwise.find_minimum(
            f := lambda w, a: (w - a * a) ** 2, elementwise.bracket_minimum(f, 0.0, args=(p,)).bracket, args=(p,)
        ).x,
    ],
    p,
)
solver(
    integrate,
    "solve_ivp odeint",
    lambda p: [
        integrate.solve_ivp(lambda _, y: -p[0] * y * y, (0, 0.3), p[1:], "DOP853", 0.3 * TIMES, **TIGHT).y,
        integrate.odeint(lambda y, t: t * p[0], p[1:], TIMES, rtol=1e-13, atol=1e-13),
    ],
    p,
)
solver(
    integrate,
    "quad quad_vec fixed_quad",
    lambda p: [
        integrate.quad(lambda s: np.sin(p[0] * s), 0, p[1])[0],
        integrate.quad_vec(lambda s: np.sin(p * s), 0, 1, epsrel=1e-5)[0],  # within reach of float32
        integrate.fixed_quad(lambda s: np.sin(p[0] * s), 0, p[1])[0],
    ],
    p,
)
solver(
    integrate,
    "dblquad tplquad nquad",
    lambda a: [
        integrate.dblquad(lambda y, x: x * y, 0, a, 0, 1)[0],
        integrate.tplquad(lambda z, y, x: x + z, 0, a, 0, 1, 0, 1)[0],
        integrate.nquad(lambda x: a * x, [(0, 1)])[0],
    ],
    p[0],
)
