"""What a solver does besides finding a number: its report, its failures, and the effects of its callback."""

import math
import warnings

import numpy as np
import pytest
from scipy import integrate, optimize, sparse

import tracer
from tests.functions.solvers.models import GRID, POINT, TIGHT, bounce, bowl, cubic, predation, reusing_a_buffer, solved
from tests.support import assert_same, numeric_gradient, replayed

RNG = np.random.default_rng(0)


def summary(result):
    return {key: value for key, value in result.items() if key not in ("sol", "hess_inv")}


def assert_same_report(found, expected):
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        if value is None or isinstance(value, str | int):
            assert (found[key], type(found[key])) == (value, type(value)), key
        else:
            assert_same(found[key], value, rtol=1e-6, atol=1e-7)


def wavy(w, p):
    return np.sin(7 * p[0] * w) + p[1] * (w - 2) ** 3


STEPPERS = {
    **{
        name: lambda p, name=name: dict(optimize.root_scalar(wavy, (p,), name, (0, 5), xtol=1e-3))
        for name in ("brentq", "brenth", "bisect")
    },
    "secant": lambda p: dict(optimize.newton(cubic, 3, args=(p,), tol=1e-3, full_output=True)[1]),
    "newton": lambda p: dict(optimize.newton(cubic, 3, lambda w, p: 3 * w * w + p[0], (p,), 1e-3, full_output=True)[1]),
    **{
        name: lambda p, name=name: summary(solved(p, (0, 9), method=name, t_eval=4 * GRID, rtol=1e-3, atol=1e-6))
        for name in ("RK23", "RK45", "DOP853")
    },
    "first step": lambda p: summary(solved(p, t_eval=GRID, rtol=1e-4, first_step=0.5, max_step=0.7)),
    "quad": lambda p: {"area": integrate.quad(lambda s: abs(s - p[0]) ** 1.5 * np.cos(9 * s), 0, p[1], epsabs=1e-4)[0]},
    "quad to infinity": lambda p: {
        "area": integrate.quad(lambda s: np.exp(-p[0] * s * s), p[1], np.inf, epsabs=1e-4)[0]
    },
}


@pytest.mark.parametrize("name", STEPPERS)
def test_compiled_solvers_take_scipys_steps(name, monkeypatch):
    """The tolerances are loose, so any other steps would give another answer. SciPy itself is seldom needed."""
    from tracer.ops.primitives.solvers import calls

    traced, solve, made = tracer.function(STEPPERS[name], engine="native"), calls.call_solver, []
    traced(POINT)
    monkeypatch.setattr(calls, "call_solver", lambda *args: made.append(args) or solve(*args))
    for p in RNG.uniform(0.2, 1.5, (30, 2)):
        found, expected = traced(p), STEPPERS[name](p)
        assert_same_report(found, expected)
        assert name[:4] != "quad" or found["area"] == pytest.approx(expected["area"], rel=1e-12, abs=1e-14)
    assert traced.explain().traces == 1
    assert len(made) <= 3


REPORTS = {
    "every step": lambda p: solved(p, rtol=1e-3, atol=1e-6),
    "blow-up": lambda p: integrate.solve_ivp(lambda _, y: p[1] * y * y, (0, 2), [1.0], t_eval=GRID),
    "stiff": lambda p: solved(p, method="Radau", t_eval=GRID, rtol=1e-3),
    "no event": lambda p: solved(p, t_eval=GRID, events=lambda _, y, *p: y[0] + 1),
    "many events": lambda p: solved(p, t_eval=GRID, events=lambda t, y, *p: np.sin(20 * t + 1), max_step=0.05),
    "minimize": lambda p: optimize.minimize(bowl, [0, 0], (p,), "Nelder-Mead"),
    "least squares": lambda p: optimize.least_squares(lambda w: w * GRID - p[0], 1.0),
    "root": lambda p: optimize.root(lambda w: w * w + p[0], [1.0]),
}


@pytest.mark.parametrize("engine", ["eager", "graph", "xla"])
@pytest.mark.parametrize("name", REPORTS)
def test_reports_are_scipys(name, engine):
    def with_report(p):
        return np.sum(p), REPORTS[name](p)

    found = replayed(tracer.value_and_grad(with_report, has_aux=True), engine)(POINT)[0][1]
    expected = REPORTS[name](POINT)
    assert type(found) is type(expected)
    assert_same_report(summary(found), summary(expected))


@pytest.mark.parametrize("engine", ["eager", "native"])
def test_errors_and_warnings_are_scipys(engine):
    root = tracer.function(tracer.grad(lambda p: optimize.brentq(cubic, 0, 1, (p,))), engine=engine)
    root(POINT)
    with pytest.raises(ValueError, match="must have different signs"):
        root(np.array([0.3, 5.0]))
    area = tracer.function(tracer.grad(lambda a: integrate.quad(lambda s: s**a, 0, 1)[0]), engine=engine)
    assert area(1.0) == pytest.approx(-0.25)
    with pytest.warns(integrate.IntegrationWarning):
        assert np.isnan(area(-1.0))


UNSOUND = {
    "double root": lambda a: optimize.newton(lambda w: (w - 1) ** 2 - (a - 1), 2.0, lambda w: 2 * (w - 1)),
    "triple root": lambda a: optimize.brentq(lambda w: (w - 0.3) ** 3 - (a - 1), 0, 5, maxiter=500),
    "a jump": lambda a: optimize.brentq(lambda w: np.sign(w - a) + 0.1 * w, -4, 5),
    "no root": lambda a: optimize.fsolve(lambda w: w * w + a, 1.0)[0],
    "out of iterations": lambda a: optimize.newton(lambda w: np.exp(w) - a, 9.0, maxiter=3, disp=False),
    "a line of roots": lambda a: optimize.fsolve(lambda w: np.array([0.1, 0.3]) * (w[0] + 7 * w[1] - a), [1, 1])[0],
    "flat minimum": lambda a: optimize.minimize_scalar(lambda w: (w - 2) ** 4 + (a - 1) * w).x,
    "a kink": lambda a: optimize.minimize_scalar(lambda w: abs(w**3 - a), bounds=(0, 2)).fun,
    "not a root": lambda a: tracer.implicit(lambda w: w - a, 1.01),
    "not elementwise": lambda a: tracer.implicit(lambda w: 2 * w - w[::-1] - a, np.ones(2), elementwise=True)[0],
    "past a blow-up": lambda a: integrate.odeint(lambda y, _: a * y * y, 1.0, [0, 2])[1, 0],
}


@pytest.mark.parametrize("name", UNSOUND)
def test_no_plausible_derivative_of_an_unsound_solution(name):
    with warnings.catch_warnings(action="ignore"):
        assert np.isnan(tracer.grad(UNSOUND[name])(1.0))


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
@pytest.mark.parametrize("engine", ["eager", "graph"])
def test_a_callback_has_its_effects_as_often_as_in_python(engine, capsys):
    class Model:
        def __init__(self):
            self.calls, self.times = 0, []

        def rates(self, t, y, p):
            self.calls += 1
            self.times.append(t)
            print("called")
            return predation(t, y, *p)

        def loss(self, p):
            return integrate.solve_ivp(self.rates, (0, 1), [1, 2], args=(p,), rtol=1e-8, atol=1e-8).y[0, -1]

    plain, traced = Model(), Model()
    step = tracer.function(tracer.value_and_grad(traced.loss), engine=engine)
    for _ in range(3):
        (value, gradient), printed = step(POINT), capsys.readouterr().out
        assert (value, traced.calls, traced.times) == (plain.loss(POINT), plain.calls, plain.times)
        assert printed == capsys.readouterr().out
    assert_same(gradient, numeric_gradient(Model().loss, POINT), rtol=1e-5)


def test_a_callback_with_a_memory_is_refused():
    def loss(a):
        state = {"on": True}

        def rates(_, y):
            state["on"] = state["on"] and y[0] < 0.5
            return [a if state["on"] else -a]

        return integrate.solve_ivp(rates, (0, 1), [0.0], max_step=0.01).y[0, -1]

    with pytest.raises(tracer.TracerError, match="earlier calls"):
        tracer.grad(loss)(1.0)


def test_what_a_callback_keeps_is_not_taken_for_a_constant():
    def loss(a):
        kept = {}

        def residual(w):
            kept["flow"] = a * w
            return kept["flow"] * w - 2

        return optimize.brentq(residual, 0, 5) + kept["flow"]

    with pytest.raises(tracer.TracerError, match="has kept has no derivative"):
        tracer.grad(loss)(1.0)


def test_a_root_of_what_cannot_be_compiled():
    def halved(w):
        return w if w < 1 else 1.5 * halved(w / 2)

    assert tracer.grad(lambda a: optimize.brentq(lambda w: halved(w) + w - a, 2, 3.9))(5.0) == pytest.approx(1 / 1.5625)


def test_fields_without_a_derivative_say_so():
    with pytest.raises(ValueError, match="`hess_inv` in the result of `scipy.optimize.minimize`"):
        tracer.grad(lambda p: optimize.minimize(bowl, [0, 0], (p,)).hess_inv[0, 0])(POINT)


def test_a_replay_sees_what_the_callback_reads():
    settings = {"rate": 1.0}
    rates = lambda _, y, a: -a * settings["rate"] * y
    end = tracer.function(tracer.grad(lambda a: integrate.solve_ivp(rates, (0, 1), [1], args=(a,), **TIGHT).y[0, -1]))
    for settings["rate"] in (1.0, 1.0, 2.0, 3.0, 4.0, 5.0):
        assert end(0.5) == pytest.approx(-settings["rate"] * np.exp(-0.5 * settings["rate"]))
    assert end.explain().eager_calls == 0


def test_a_result_that_outlives_the_call_is_that_calls():
    dense = tracer.function(tracer.grad(lambda p: (p[0], solved(p, dense_output=True)), has_aux=True))
    bounded = tracer.function(lambda p: optimize.minimize(bowl, [0, 0], (p,), bounds=[(-5, 5)] * 2))
    for p in (POINT, POINT * 1.001, POINT * 1.002):
        assert_same(dense(p)[1].sol(GRID), solved(p, dense_output=True).sol(GRID))
        assert_same(bounded(p).hess_inv.todense(), bounded.__wrapped__(p).hess_inv.todense(), rtol=1e-3)


def test_the_stiff_robertson_problem():
    def rates(_, y, k):
        slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return [back - slow, slow - fast - back, fast]

    def loss(logs, method, rtol=1e-8):
        y = integrate.solve_ivp(
            rates, (0, 1e4), [1, 0, 0], method, [1, 1e4], args=(np.exp(logs),), rtol=rtol, atol=1e-4 * rtol
        ).y
        return np.sum(y[0]) + 1e4 * np.sum(y[1])

    logs = np.log([0.04, 3e7, 1e4])
    expected = numeric_gradient(lambda x: loss(x, "LSODA", 1e-12), logs, 1e-4)
    for method, engine in (("Radau", "eager"), ("BDF", "graph"), ("LSODA", "native")):
        assert_same(tracer.function(tracer.grad(loss), engine=engine)(logs, method), expected, rtol=1e-5)


def test_implicit_takes_a_pytree_from_any_solver(engine):
    def loss(p):
        a, b = tracer.stop_gradient(p)
        found = {"side": np.sqrt(b / a), "pair": np.array([a, b]) ** 2}
        solution = tracer.implicit(lambda x: (p[0] * x["side"] ** 2 - p[1], np.sqrt(x["pair"]) - p), found)
        return solution["side"] + solution["pair"].prod()

    def closed_form(p):
        return np.sqrt(p[1] / p[0]) + np.prod(p**2)

    assert_same(replayed(tracer.hessian(loss))(POINT), tracer.hessian(closed_form)(POINT))


def test_a_graph_with_solvers_is_saved_and_mapped(tmp_path):
    def loss(p):
        return optimize.brentq(cubic, 0, 5, (p,)) * solved(p).y[0, -1] + integrate.quad(np.cos, 0, p[0])[0]

    points = np.stack([POINT, 1.2 * POINT])
    expected = np.array([numeric_gradient(loss, p, 1e-4) for p in points])
    tracer.trace(loss, tracer.Spec((2,))).save(tmp_path / "loss.safetensors")
    assert_same(tracer.vmap(tracer.grad(tracer.load_graph(tmp_path / "loss.safetensors")))(points), expected, rtol=1e-6)
    assert_same(replayed(tracer.grad(lambda ps: tracer.vmap(loss)(ps).sum()), "graph")(points), expected, rtol=1e-6)
    assert_same(tracer.grad(tracer.function(lambda p: bounce(p)[0]))(POINT), tracer.grad(lambda p: bounce(p)[0])(POINT))


def test_a_large_system_uses_its_sparsity():
    """Dense, either Jacobian would take 3 GB."""
    n = 20_000
    source = np.cos(np.arange(n))

    def rates(_, u, p):
        return p[0] * np.diff(u, 2, prepend=0, append=0) - u - u**3 + p[1] * source

    def steady(p):
        u, fixed = np.zeros(n), tracer.stop_gradient(p)
        for _ in range(150):
            u += 0.25 * rates(0, u, fixed)
        return np.sum(tracer.implicit(lambda u: rates(0, u, p), u) ** 2)

    def transient(p, method="BDF", **options):
        return np.sum(
            integrate.solve_ivp(rates, (0, 0.1), source, method, [0.1], args=(p,), rtol=1e-5, **options).y ** 2
        )

    band = sparse.eye_array(n, k=1) + sparse.eye_array(n) + sparse.eye_array(n, k=-1)
    assert_same(tracer.grad(steady)(POINT), numeric_gradient(steady, POINT), rtol=1e-6)
    expected = tracer.grad(transient)(POINT, "DOP853")
    assert_same(tracer.grad(transient)(POINT, jac_sparsity=band), expected, rtol=1e-3)


def test_the_derivative_does_not_step_over_a_pulse():
    hours = np.linspace(0, 24, 25)

    def infusion(dose):
        return integrate.odeint(lambda y, t: -0.1 * y + (dose if 8 <= t < 9 else 0), 1.0, hours)[-1, 0]

    def bolus(dose):
        return integrate.odeint(lambda y, t: -0.1 * y + dose * np.exp(-400 * (t - 5) ** 2), 0.0, hours, tcrit=[5])[
            -1, 0
        ]

    for engine in ("eager", "native"):
        assert replayed(tracer.grad(infusion), engine)(1.0) == pytest.approx(10 * (np.exp(-1.5) - np.exp(-1.6)))
        assert replayed(tracer.grad(bolus), engine)(1.0) == pytest.approx(bolus(1.0), rel=1e-4)


def test_the_steps_are_an_array_like_any_other():
    def written(p):
        start = np.array([1.0, 2.0])
        found = integrate.solve_ivp(lambda _, y: -p * y, (0, 1), start)
        start *= 7
        found.y[:, -1][1] += 5
        row = found.y[0]
        row *= 3
        return found.y[0, -1], found.y[1][-1], found.y

    assert_same(replayed(written, "graph")(POINT), written(POINT))


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
@pytest.mark.parametrize("engine", ["eager", "graph"])
def test_a_callback_may_reuse_a_buffer(engine):
    found = tracer.function(tracer.jacobian(reusing_a_buffer), engine=engine)(POINT)
    assert_same(found[0], numeric_gradient(lambda p: reusing_a_buffer(p)[0], POINT, 1e-4), rtol=1e-6)


def test_an_exception_that_a_callback_catches_is_named():
    def sinc(s, a):
        try:
            return math.sin(a * s) / s
        except ZeroDivisionError:
            return a

    with pytest.raises(tracer.TracerError, match="catches ZeroDivisionError"):
        tracer.grad(lambda a: integrate.quad(sinc, -1, 1, (a,))[0])(1.0)


def test_a_minimum_has_a_derivative_where_the_minimiser_has_none():
    def valley(a):
        return optimize.minimize(lambda w: (w.sum() - a) ** 2 + a * a, [0, 0])

    assert tracer.grad(lambda a: valley(a).fun)(0.7) == pytest.approx(1.4)
    assert np.isnan(tracer.grad(lambda a: valley(a).x[0])(0.7))


def test_scipys_own_test_function():
    x = np.array([0.5, 1.5, -1.0])
    assert_same(tracer.grad(optimize.rosen)(x), optimize.rosen_der(x))
    assert_same(tracer.hessian(optimize.rosen)(x), optimize.rosen_hess(x))


@pytest.mark.parametrize("count", [1, 400], ids=["sensitivities", "adjoint"])
@pytest.mark.parametrize("weight", [np.nan, np.inf])
def test_a_cotangent_that_is_not_finite_reaches_the_parameters_of_an_ode(weight, count):
    def loss(sources):
        states = integrate.solve_ivp(lambda t, y: sources.sum() - y, (0, 1), [0.0], t_eval=[0.5, 1]).y
        return np.sum(states * [weight, 1])

    with np.errstate(invalid="ignore"):
        assert not np.isfinite(tracer.grad(loss)(np.ones(count))).any()
