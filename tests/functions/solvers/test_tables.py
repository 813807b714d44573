"""Integrals and ODEs over splines and tables, against closed forms and a fine Gauss rule between the knots."""

import math

import numpy as np
import pytest
from scipy.integrate import quad, quad_vec, solve_ivp
from scipy.interpolate import CubicSpline, InterpolatedUnivariateSpline

import tracer
from tests.support import assert_same
from tracer.interop.lazy import scipy_is_before

KNOTS = np.linspace(0, 3, 121)
VALUES = np.sin(KNOTS)
DIRECTION = np.random.default_rng(0).normal(size=KNOTS.size)
CURVES = {
    "cubic": lambda y: CubicSpline(KNOTS, y),
    "fitpack": lambda y: InterpolatedUnivariateSpline(KNOTS, y),
    "linear": lambda y: lambda t: np.interp(t, KNOTS, y),
}
CASES = {  # the key, a factor, the limits, and where the knots are met
    "plain": (lambda t: t, lambda t: 1, (0.1, 2.9), KNOTS),
    "backwards": (lambda t: t, lambda t: 1, (2.9, 0.1), KNOTS),
    "a logarithm": (np.log, lambda t: 1, (1, 20), np.exp(KNOTS)),
    "a falling key": (lambda t: 3 - t, lambda t: t, (0, 3), 3 - KNOTS),
    "a key that turns": (lambda t: t * t, lambda t: 1, (-0.3, 0.5), np.r_[-np.sqrt(KNOTS), np.sqrt(KNOTS)]),
    "a narrow peak": (lambda t: t, lambda t: 1 / (1e-6 + (t - 0.11) ** 2), (0, 0.3), np.arange(0, 0.3, 1e-4)),
}


def reference(integrand, limits, cuts):
    cuts = np.unique(np.clip(np.r_[cuts, limits], min(limits), max(limits)))
    (nodes, weights), halves = np.polynomial.legendre.leggauss(12), np.diff(cuts)[:, None] / 2
    return np.sign(limits[1] - limits[0]) * np.sum(integrand(cuts[:-1, None] + halves * (1 + nodes)) * halves * weights)


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize(("curve", "case"), [*((x, "plain") for x in CURVES), *(("cubic", x) for x in list(CASES)[1:])])
def test_both_modes_and_second_order(curve, case):
    (key, factor, limits, cuts), make = CASES[case], CURVES[curve]

    def area(y):
        f = make(y)
        return quad(lambda t: np.exp(f(key(t))) * factor(t), *limits)[0]

    def expected(order):
        f, change = make(VALUES), make(DIRECTION)
        return reference(lambda t: np.exp(f(key(t))) * change(key(t)) ** order * factor(t), limits, cuts)

    assert tracer.grad(area)(VALUES) @ DIRECTION == pytest.approx(expected(1), rel=1e-6)
    assert tracer.jvp(area, (VALUES,), (DIRECTION,))[1] == pytest.approx(expected(1), rel=1e-6)
    if case == "plain":
        assert tracer.hvp(area, VALUES, DIRECTION) @ DIRECTION == pytest.approx(expected(2), rel=1e-6)


def test_thousands_of_knots(engine):
    knots = np.linspace(0, 3, 3001)
    slopes = tracer.function(tracer.grad(lambda y, b: quad(lambda t: np.interp(t, knots, y), 0, b)[0]))
    for end in (3000, 1500):
        weights = 1e-3 * np.r_[0.5, np.ones(end - 1), 0.5, np.zeros(3000 - end)]
        assert_same(slopes(2 * knots, knots[end]), weights, atol=1e-12)


def test_no_limit_is_evaluated_and_one_may_be_infinite():
    def area(y):
        return quad(lambda t: np.interp(math.log(t), [-1.0, 0.0], y) * math.exp(-t), 0, np.inf, epsabs=1e-6)[0]

    assert_same(tracer.grad(area)(np.ones(2)), [area(unit) for unit in np.eye(2)] + np.zeros(2), rtol=1e-5)
    finite = lambda y: quad(lambda t: np.interp(math.log(t), [-1.0, 0.0], y), 0, 2)[0]
    assert_same(tracer.grad(finite)(np.ones(2)), np.array([finite(unit) for unit in np.eye(2)]), rtol=1e-6)


def test_a_vector_of_integrals_under_vmap():
    def areas(y):
        spline = CubicSpline(KNOTS, y)
        return quad_vec(lambda t: spline(t) * np.array([1.0, 2.0]), 0, 3)[0] @ [1.0, 1.0]

    weights = 3 * CubicSpline(KNOTS, np.eye(KNOTS.size)).integrate(0, 3)
    assert_same(tracer.vmap(tracer.grad(areas))(np.stack([VALUES, 2 * VALUES])), np.stack([weights] * 2), rtol=1e-8)


def by_position(y, t):
    place = int(t / KNOTS[1])
    return y[place] + (y[place + 1] - y[place]) * (t / KNOTS[1] - place)


@pytest.mark.parametrize(
    ("integrand", "end"),
    [
        (by_position, 2.9),
        (lambda y, t: np.interp(t, KNOTS, y) if t < 2.51 else 0.0, 2.51),
        (lambda y, t: np.interp(math.sqrt(2.51 - t) * 0 + t, KNOTS, y) if t < 2.51 else 0.0, 2.51),
    ],
)
def test_other_ways_to_read_a_table(integrand, end):
    found = tracer.grad(lambda y: quad(lambda t: integrand(y, t), 0, 2.9)[0])(2 * KNOTS - 5.02) @ DIRECTION
    assert found == pytest.approx(reference(CURVES["linear"](DIRECTION), (0, end), KNOTS), rel=1e-6)


@pytest.mark.parametrize("rates", [VALUES, 20.0 * (np.arange(KNOTS.size) == 60)], ids=["smooth", "a pulse"])
@pytest.mark.parametrize(("method", "span"), [("RK45", (0, 3)), ("DOP853", (3, 0)), ("LSODA", (0, 3))])
def test_an_ode_whose_rate_is_a_table(method, span, rates):
    times, starts = np.linspace(*span, 4)[1:], np.array([1.0, 2.0])
    areas = CubicSpline(KNOTS, np.eye(KNOTS.size)).antiderivative()
    weights = areas(times) - areas(span[0])

    def total(y):
        rate = CubicSpline(KNOTS, y)
        found = solve_ivp(lambda t, u: -rate(t) * u, span, starts, method, times, rtol=1e-8, atol=1e-10, max_step=0.2)
        return np.sum(found.y)

    assert_same(tracer.grad(total)(rates), -starts.sum() * np.exp(-weights @ rates) @ weights, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("integrand", "limits", "options"),
    [
        (lambda f, t: f(t) * (1 + t) ** -1.5, (0, 3), {}),
        (lambda f, t: f(t) * math.log(abs(t - 1)), (0, 3), {"points": [1.0]}),
        (lambda f, t: f(t) * math.sin(t - 1.5) / (t - 1.5), (0, 3), {"points": [1.5]}),
        (lambda f, t: f(math.log(abs(t))), (-3, 3), {"points": [0.0, -1.0, 1.0]}),
        (lambda f, t: f(math.log(t)), (1, 1) if scipy_is_before("1.17.0") else (0, 0), {}),  # then SciPy asks nothing
        (lambda f, t: f(math.log(t - 1e5)), (1e5, 1e5 + 3), {}),
    ],
)
def test_an_integrand_is_asked_only_where_it_is_defined(integrand, limits, options):
    def area(y):
        return quad(lambda t: integrand(lambda x: np.interp(x, KNOTS[::20], y), t), *limits, limit=200, **options)[0]

    expected = area(DIRECTION[::20])  # since it is linear
    assert tracer.grad(area)(VALUES[::20]) @ DIRECTION[::20] == pytest.approx(expected, rel=1e-6)
    assert tracer.jvp(area, (VALUES[::20],), (DIRECTION[::20],))[1] == pytest.approx(expected, rel=1e-6)


def test_points_are_heeded_in_an_infinite_range():
    def area(p):
        return quad_vec(lambda t: p * np.exp(-((t - 100) ** 2)), 0, np.inf, points=[95, 100, 105])[0]

    assert tracer.grad(area)(1.0) == pytest.approx(np.sqrt(np.pi))
