"""A function that Numba compiles is differentiated through its source, and keeps the value that Numba gives it."""

import math

import numpy as np
import pytest

import tracer
from tests.support import assert_same, numeric_gradient, replayed

numba = pytest.importorskip("numba")
from numba import float64, prange  # noqa: E402
from numba.extending import overload, register_jitable  # noqa: E402

p, times = np.array([0.3, 1.1]), np.linspace(0, 2, 100)


@register_jitable
def forcing(rate, t):
    return math.sin(rate * t)


@numba.njit
def damped(y, p):
    return p[0] * y if y > 0 else y / 2


@numba.njit
def simulate(p, times, out):
    work, y = np.zeros(len(times), float64), 0.0
    for i in prange(len(times)):
        y = damped(y, p) + forcing(p[1], times[i])
        work[i] = y
    for i in numba.prange(len(times)):
        out[i] = work[i] ** 2 + numba.float64(i)
    return y


@numba.vectorize
def ramp(x, edge):
    return 0 if x < edge else (x - edge) ** 2


@numba.guvectorize(["(f8[:], f8, f8[:])"], "(n),()->()")
def energy(x, scale, out):
    out[0] = scale * np.sum(x**2)


def loss(p):
    out = np.empty(len(times))
    last = simulate(p, times, out)
    last *= np.sum(energy(np.outer(times[:3], p), p[0]))
    return np.mean(out) * last + np.sum(ramp(times * p[1], p[0])) + (type(damped(p[0], p)) is float)


def test_value_and_gradient(engine):
    assert_same(replayed(tracer.value_and_grad(loss))(p), (loss(p), numeric_gradient(loss, p)), rtol=1e-6)


def test_loops_roll():
    step = tracer.function(tracer.grad(loss), engine="graph")
    step(p)
    assert sum(fate.startswith("rolled") for fate in step.explain().loops.values()) == 3


def test_other_transforms():
    f = lambda p: damped(p[1] ** 2, p) * p[0]
    assert_same(tracer.hessian(f)(p), tracer.hessian(lambda p: (p[0] * p[1]) ** 2)(p))
    scaled = numba.njit(lambda x: 2 * x)
    assert_same(tracer.vmap(scaled)(p), 2 * p)


def test_outer_variables_stay_as_they_were_compiled():
    rate, table = 2.0, np.ones(2)
    model = numba.njit(lambda p: rate * p[0] * table[0])
    step = tracer.function(tracer.value_and_grad(lambda p: model(p)))
    step(p)
    rate = 3.0
    for run in (step, tracer.value_and_grad(model)):
        assert_same(run(p), (model(p), np.array([2.0, 0.0])))
    model.recompile()
    assert_same(step(p), (model(p), np.array([3.0, 0.0])))
    table[0] = 5.0
    with pytest.raises(tracer.TracerError, match="recompile"):
        tracer.grad(model)(p)


def test_its_own_random_stream():
    seed, draw = numba.njit(lambda n: np.random.seed(n)), numba.njit(lambda: np.random.random())
    apart, together = numba.njit(lambda x: x * draw()), numba.njit(lambda x: x * np.random.random())
    seed(1)
    expected = [draw() for _ in range(3)]
    seed(1)
    step = tracer.function(tracer.grad(apart))
    assert [step(1.0) for _ in range(3)] == expected
    with pytest.raises(tracer.TracerError, match="random stream"):
        tracer.grad(together)(1.0)


def only_in_python(x):
    return x


@overload(only_in_python)
def _(x):
    return lambda x: x**2


def test_source_that_means_something_else_is_refused_and_the_remedy_works():
    compiled = numba.njit(lambda x: only_in_python(x))
    with pytest.raises(tracer.TracerError, match=r"another answer(.|\n)*tracer.numerical"):
        tracer.grad(compiled)(3.0)
    with tracer.substitute(compiled, tracer.numerical(compiled)):
        assert tracer.grad(compiled)(3.0) == pytest.approx(6)


def test_a_vectorized_function_writes_into_its_output():
    square = numba.vectorize(lambda x: x * x)

    def f(p):
        square(p, first := np.empty(2))
        square(first, out=(second := np.empty(2)))
        return second.sum()

    assert_same(tracer.grad(f)(p), 4 * p**3)
