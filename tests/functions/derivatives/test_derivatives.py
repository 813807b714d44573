"""`jvp`, `jacobian`, `hessian`, `hvp` and `check_grads`, alone and in SciPy's hands."""

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize

import tracer
from tests.support import assert_same, replayed
from tracer import TracerError, check_grads, hessian, hvp, jacobian, jvp

X, V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, -3.0])


def rosenbrock(x, steepness=100.0):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_jvp_of_pytrees_with_aux_and_constant_results(engine):
    def f(p, s):
        return {"y": p["x"] * s, "constant": np.ones(2), "at": p["x"].argmax()}, -s

    result, tangent, aux = replayed(lambda x: jvp(f, ({"x": x}, 2.0), ({"x": V}, 3), has_aux=True))(X)
    assert_same((result, aux), f({"x": X}, 2.0))
    assert_same(tangent, {"y": 2 * V + 3 * X, "constant": np.zeros(2), "at": 0})


def test_a_tangent_takes_its_primals_dtype_and_is_copied():
    assert_same(jvp(lambda x: x * 2.0, (np.float32([1, 2]),), ([1, 0],)), (np.float32([2, 4]), np.float32([2, 0])))
    result, tangent = jvp(lambda x: x, (X,), (V,))
    assert not np.shares_memory(result, X) and not np.shares_memory(tangent, V)


@pytest.mark.parametrize(
    ("rows", "columns"),
    [((5,), (2,)), ((2,), (5,)), ((2, 3), (2, 2)), ((), (3,)), ((3,), ()), ((), ()), ((0,), (2,)), ((2,), (0,))],
)
def test_jacobians_tall_and_wide(rows, columns):
    rng = np.random.default_rng(0)
    a, x = rng.normal(size=rows + columns), rng.normal(size=columns)
    f = lambda x: np.sum(a * np.sin(x), axis=tuple(range(len(rows), a.ndim)))
    assert_same(jacobian(f)(x), a * np.cos(x))
    assert_same(replayed(jacobian(f), "graph")(x), a * np.cos(x))


@pytest.mark.parametrize("copies", [1, 4], ids=["reverse", "forward"])
def test_jacobian_of_pytrees(copies):
    def f(p, s):
        return {"y": p["x"][:copies] * s, "z": s * s}, "aux"

    x = np.arange(4.0)
    expected = {"y": ({"x": 2 * np.eye(copies, 4)}, x[:copies]), "z": ({"x": np.zeros(4)}, 4.0)}
    found, aux = jacobian(f, (0, 1), has_aux=True)({"x": x}, 2.0)
    assert_same(found, expected)
    assert aux == "aux"


@pytest.mark.parametrize("f", [lambda x: np.sin(x)[:2], lambda x: np.concatenate([np.sin(x), x])], ids=["wide", "tall"])
def test_a_jacobian_is_one_batched_pass(f):
    sizes = [len(tracer.trace(jacobian(f), tracer.Spec((n,))).nodes) for n in (3, 30)]
    assert sizes[0] == sizes[1]


def test_hessian_and_hvp(engine):
    def everything(x, v):
        return hessian(rosenbrock)(x), hvp(rosenbrock)(x, v), hvp(rosenbrock, (x,), (v,))

    matrix = scipy.optimize.rosen_hess(X)
    assert_same(replayed(everything)(X, V), (matrix, matrix @ V, matrix @ V))


def test_hessian_of_pytrees_and_of_vectors():
    expected = {"a": {"a": np.diag(4 * np.ones(3)), "b": 2 * X}, "b": {"a": 2 * X, "b": 0.0}}
    assert_same(hessian(lambda p: np.sum(p["a"] ** 2) * p["b"])({"a": X, "b": 2.0}), expected)
    assert_same(hessian(lambda x: x**3)(X), 6 * X * np.eye(3) * np.eye(3)[:, None])
    assert_same(hessian(np.sum)(X), np.zeros((3, 3)))


def test_check_grads_accepts_right_derivatives():
    check_grads(rosenbrock, (X,), order=3)
    check_grads(lambda p, z: [np.abs(z) * p["x"], np.conj(z) * z], ({"x": X}, 1 + 2j), order=2)
    check_grads(np.tanh, (X.astype(np.float32),), order=2)


@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_check_grads_finds_wrong_derivatives(mode):
    def right_to_first_order(x):
        frozen = tracer.stop_gradient(x)
        return frozen * frozen + 2 * frozen * (x - frozen)

    with pytest.raises(AssertionError, match=f"{mode} derivative"):
        check_grads(lambda x: x * tracer.stop_gradient(x), (X,), modes=[mode])
    check_grads(right_to_first_order, (X,), modes=[mode])
    with pytest.raises(AssertionError, match=f"{mode} of {mode}"):
        check_grads(right_to_first_order, (X,), order=2, modes=[mode])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jvp(np.sin, X, V), "tuples"),
        (lambda: jvp(np.sin, (X,), (V[:2],)), "should have shape"),
        (lambda: jvp(np.add, (X, X), (V,)), "structure"),
        (lambda: jvp(np.sin, (1,), (1,)), "dtype int64"),
        (lambda: jacobian(np.sin)(np.arange(3)), "dtype int64"),
        (lambda: hvp(np.sin)(X, V), "scalar result"),
        (lambda: hvp(rosenbrock, (X,)), "tuples"),
        (lambda: hvp(rosenbrock, X), "tuples"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(TracerError, match=message):
        call()


def test_scipy_minimizes(engine):
    objective, product = tracer.function(tracer.value_and_grad(rosenbrock)), tracer.function(hvp(rosenbrock))
    for options in (
        {"method": "L-BFGS-B"},
        {"method": "trust-ncg", "hessp": product},
        {"method": "Newton-CG", "hessp": product},
    ):
        fit = scipy.optimize.minimize(objective, X, args=(10.0,), jac=True, tol=1e-12, **options)
        np.testing.assert_allclose(fit.x, 1, atol=1e-5)


def test_scipy_fits_least_squares(engine):
    def residuals(theta, t, y):
        return theta[0] * np.exp(-theta[1] * t) - y

    t = np.linspace(0, 2, 20)
    functions = {"fun": tracer.function(residuals), "jac": tracer.function(jacobian(residuals))}
    fit = scipy.optimize.least_squares(x0=[1, 1], args=(t, 3 * np.exp(-0.7 * t)), **functions)
    np.testing.assert_allclose(fit.x, [3, 0.7])


def test_scipy_integrates_a_stiff_system(engine):
    def rate(t, y):
        return np.array([-1000 * (y[0] - np.cos(t)) - np.sin(t), -(y[1] ** 2)])

    jac = tracer.function(jacobian(rate, 1))
    path = scipy.integrate.solve_ivp(tracer.function(rate), (0, 1), [1, 1], "Radau", jac=jac, rtol=1e-7, atol=1e-9)
    assert path.njev > 0
    np.testing.assert_allclose(path.y[:, -1], [np.cos(1), 0.5], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        *((name, ()) for name in ("grad", "hessian", "hvp", "vjp", "trace", "remat", "define_op")),
        ("jvp", ((), ())),
        ("check_grads", ((),)),
        ("scan", (0.0, np.ones(2))),
        ("while_loop", (abs, 0.0)),
    ],
)
def test_what_is_not_a_function_is_refused_by_name(name, rest):
    with pytest.raises(tracer.TracerError, match=f"^{name} takes a function, not int"):
        getattr(tracer, name)(3, *rest)


def test_check_grads_allows_for_a_less_precise_result():
    tracer.check_grads(lambda x: np.sin(x).astype(np.float32), (np.array([0.3, 0.9]),))
    with pytest.raises(AssertionError):
        tracer.check_grads(lambda x: (x * tracer.stop_gradient(x)).astype(np.float32), (np.array([0.3, 0.9]),))


def test_the_jacobian_of_a_comparison_is_floating_point_zeros():
    assert_same(tracer.jacobian(lambda x: x > 0)(np.ones(2)), np.zeros((2, 2)))
