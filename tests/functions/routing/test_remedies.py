"""`substitute` and `numerical`, and the refusals that lead to them."""

import importlib
import re
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
import scipy.stats

import tracer
from tests.support import assert_same, replayed
from tracer.functions.state.substitutes import substitutes

p = np.array([0.3, 1.1])


def exact(x, scale=1.0):
    return np.sin(x * scale) * x[0]


def opaque(x, scale=1.0):
    return exact(np.frombuffer(x.tobytes(), x.dtype), scale)


def through(f):
    return lambda p: np.sum(f(p**2, scale=p[1]) ** 2)


boxed = through(tracer.numerical(opaque))


def test_numerical_on_every_engine(engine):
    value, gradient = replayed(tracer.value_and_grad(boxed))(p)
    assert_same(value, through(exact)(p))
    assert_same(gradient, tracer.grad(through(exact))(p), rtol=1e-9)


@pytest.mark.parametrize(
    "transform, rtol",
    [
        (lambda f: lambda p: tracer.jvp(f, (p,), (p,)), 1e-9),
        (lambda f: tracer.jacobian(lambda p: f(p) * np.arange(3)), 1e-9),
        (lambda f: lambda p: tracer.vmap(tracer.grad(f))(np.array([p, 2 * p])), 1e-8),
        (lambda f: tracer.grad(lambda p: tracer.fori_loop(0, 2, lambda _, x: x + f(x), p).sum()), 1e-8),
        (tracer.hessian, 1e-6),
        (lambda f: lambda p: tracer.hvp(f)(p, p), 1e-6),
        (lambda f: lambda p: tracer.grad(f)(p.astype(np.float32)), 1e-3),
    ],
)
def test_numerical_under_other_transforms(transform, rtol):
    for run in (transform(boxed), replayed(transform(boxed), "graph")):
        assert_same(run(p), transform(through(exact))(p), rtol=rtol, atol=rtol)


def test_numerical_takes_and_gives_pytrees():
    def f(given, kind, *, power):
        return {"y": given["a"] ** power * given["b"][0], "n": len(kind)}, [given["a"] * 1j]

    def loss(f, given):
        found, (turned,) = f(given, "abc", power=2)
        return found["y"] * found["n"] + turned.imag

    given = {"a": 2.0, "b": (np.float64(3.0),)}
    assert_same(tracer.grad(loss, 1)(tracer.numerical(f), given), tracer.grad(loss, 1)(f, given), rtol=1e-8)


@pytest.mark.parametrize(
    "x, f, slope", [(1e-12, np.log, 1e12), (1e-17, np.exp, 1.0), (0.0, np.sin, 1.0), (1e9, np.log, 1e-9)]
)
def test_the_step_suits_the_number(x, f, slope):
    assert tracer.grad(tracer.numerical(f))(x) == pytest.approx(slope, rel=1e-8)
    assert tracer.grad(tracer.numerical(lambda x: x**3, step=0.5))(1.0) == 3.25


def test_the_step_shortens_for_a_nearly_singular_system():
    def smoothed(solve, weight):
        bends = np.diff(np.eye(8), 2, axis=0)
        return solve(1e4 * bends.T @ bends + weight * np.eye(8), np.arange(8.0) ** 2)[0]

    slope = tracer.grad(smoothed, 1)
    assert slope(tracer.numerical(np.linalg.solve), 0.1) == pytest.approx(slope(np.linalg.solve, 0.1), rel=1e-4)
    assert tracer.grad(tracer.numerical(lambda x: 1 / (x - 1)))(1.00001) == pytest.approx(-1e10, rel=1e-7)


class Model:
    def __init__(self, rate):
        self.rate = rate

    def run(self, x):
        return self.rate * x**2

    def __call__(self, x):
        return x


def test_numerical_sees_objects_as_they_are_at_the_call():
    run = tracer.numerical(Model.run)

    def f(x, model):
        y = run(model, x)
        model.rate += 1
        return y

    step, first, second = tracer.function(tracer.grad(f)), Model(1), Model(10)
    slopes = [tracer.grad(f)(1.0, first), *(step(1.0, model) for model in (first, first, second, second))]
    assert slopes == pytest.approx([2, 4, 6, 20, 22])


@pytest.mark.parametrize("changed", ["object", "array", "variable"])
def test_numerical_sees_the_functions_own_objects_as_they_are_at_the_call(changed):
    def f(x):
        model, weights, shift = Model(1.0), np.ones(2), 0.0
        run = tracer.numerical(lambda x: model.run(x) * weights.sum() + shift * x)
        first = run(x)
        if changed == "object":
            model.rate = 2.0
        elif changed == "array":
            weights[0] = 3
        else:
            shift = 4.0
        return first + run(x)

    step = tracer.function(tracer.grad(f), engine="graph")
    with pytest.warns(tracer.FallbackWarning, match="changes an object after"):
        assert [step(1.0) for _ in range(3)] == pytest.approx([12] * 3)


@pytest.mark.parametrize(
    "f, message",
    [
        (lambda p: tracer.numerical(Model(p[0]).run)(p[1]), "not as an argument"),
        (lambda p: tracer.numerical(lambda x: x.fill(0) or 1.0)(p), "writes into an argument"),
        (lambda p: tracer.numerical(np.abs)(p * 1j).sum(), "real arguments"),
        (lambda p: tracer.numerical(np.abs, step=0), "positive number"),
        (lambda p: tracer.substitute(np.abs, 1), "takes a function"),
    ],
)
def test_misuse_is_refused(f, message):
    with pytest.raises(tracer.TracerError, match=message):
        tracer.grad(f)(p)


model = Model(1.0)


@pytest.mark.parametrize(
    "original, f",
    [
        (np.sin, lambda x: np.sin(x)),
        (abs, lambda x: abs(x)),
        (Model.run, lambda x: Model(1.0).run(x)),
        (Model.__call__, lambda x: model(x)),
        (model.run, lambda x: model.run(x) + 0 * Model(1.0).run(x)),
        (np.ndarray.dot, lambda x: p.dot(x * p)),
    ],
)
def test_substitute_in_a_block(original, f):
    step = tracer.function(tracer.grad(f))
    slope = [step(0.5) for _ in range(12)][-1]
    for _ in range(2):
        with tracer.substitute(original, doubled(original)):
            assert step(0.5) == tracer.grad(f)(0.5) == 2 * slope
        assert step(0.5) == slope
    assert step.explain().traces <= 3


def doubled(f, known={}):  # noqa: B006
    return known.setdefault(f, lambda *args: 2 * f(*args))


def test_substitute_for_good_and_within_a_trace(monkeypatch):
    monkeypatch.setattr(substitutes, "pairs", {})

    def original(x):
        return x

    def f(x):
        with tracer.substitute(original, np.square):
            inner = original(x)
        return inner + original(x)

    tracer.substitute(original, np.exp)
    assert replayed(tracer.grad(f))(1.0) == 2 + np.e
    assert original(1.0) == 1.0


@pytest.mark.parametrize(
    "f, name",
    [
        (lambda p: scipy.special.mathieu_a(1, p).sum(), "scipy.special.mathieu_a"),
        (lambda p: scipy.stats.levy_stable.logsf(p[0], 1.5, 0), "scipy.stats.levy_stable.logsf"),
        (lambda p: scipy.linalg.eigvalsh_tridiagonal(p, p[:1])[0], "scipy.linalg.eigvalsh_tridiagonal"),
    ],
)
def test_a_refusal_names_the_function_and_its_remedy_works(f, name):
    with pytest.raises(tracer.TracerError, match=f"`{name}`") as caught:
        tracer.grad(f)(p)
    assert "stop_gradient" not in str(caught.value)
    with eval(re.search(r"tracer\.substitute\(.*?\)\)", str(caught.value))[0], {"numpy": np, **globals()}):
        tracer.check_grads(f, (p,), order=1)


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "vendor-1.0.dist-info").mkdir()
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/__init__.py").write_text("from vendor._core import Solver")
    (tmp_path / "vendor/_core.py").write_text(
        "class Solver:\n    def solve(self, x):\n        return float(f'{x**2:.17g}')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("vendor")
    del sys.modules["vendor"], sys.modules["vendor._core"]


def test_a_refusal_in_a_package_names_both_lines_and_needs_no_edit(package):
    f = lambda x: package.Solver().solve(x)
    expected = r"(?s)test_remedies.py:\d+ .*_core.py:3 .*tracer.substitute\(vendor.Solver.solve, replacement\)"
    with pytest.raises(tracer.TracerError, match=expected):
        tracer.grad(f)(3.0)
    assert tracer.grad(tracer.numerical(f))(3.0) == pytest.approx(6)
    with tracer.substitute(package.Solver.solve, lambda _, x: x**2):
        assert tracer.grad(f)(3.0) == 6


@pytest.mark.parametrize(
    "name, loss",
    [
        ("scipy.optimize.nnls", lambda p: scipy.optimize.nnls(np.diag(p), np.ones(2))[1]),
        ("scipy.optimize.newton_krylov", lambda p: scipy.optimize.newton_krylov(lambda x: x**3 - p, np.ones(2))[0]),
        ("scipy.optimize.shgo", lambda p: scipy.optimize.shgo(lambda x: (x[0] - p[0]) ** 2, [(0, 1)]).x[0]),
        ("scipy.linalg.lapack.dgesv", lambda p: scipy.linalg.lapack.dgesv(np.diag(p), np.ones(2))[2][0]),
        ("scipy.linalg.blas.dscal", lambda p: scipy.linalg.blas.dscal(p[0], np.ones(2))[0]),
    ],
)
def test_a_refusal_names_the_solver_that_was_called(name, loss):
    for slope in (tracer.grad(loss), tracer.function(tracer.grad(loss))):
        with pytest.raises(tracer.TracerError, match=f"`{name}`.*\n  test_remedies.py") as caught:
            slope(p)
        assert ("tracer.implicit" in caught.value.remedy) == ("optimize" in name)


def test_the_remedy_for_a_solver_can_be_followed():
    def root(p):
        fixed = tracer.stop_gradient(p)
        found = scipy.optimize.newton_krylov(lambda x: x**3 - fixed, np.ones(2), f_tol=1e-12)
        return tracer.implicit(lambda x: x**3 - p, found).sum()

    assert_same(tracer.grad(root)(p), p ** (-2 / 3) / 3, rtol=1e-8)
