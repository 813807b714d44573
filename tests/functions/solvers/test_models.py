"""SciPy's solvers against their own values, and against differences of those."""

import functools

import numpy as np
import pytest

import tracer
from tests.functions.solvers.models import MINIMA, MODELS, POINT
from tests.support import SWEEP


def weighted(name):
    def loss(p):
        values = np.ravel(np.array(MODELS[name](p)))
        return np.sum(np.sin(values + np.arange(values.size)))

    return loss


def step_for(name):
    """Larger where the solver's own errors are."""
    return 3e-3 if name in MINIMA or "jumps" in name else 1e-4


def differences(f, x, h):
    steps = h * np.eye(len(x))
    return np.array([8 * (f(x + e) - f(x - e)) - f(x + 2 * e) + f(x - 2 * e) for e in steps]) / (12 * h)


@functools.cache
def truth(name):
    return weighted(name)(POINT), differences(weighted(name), POINT, step_for(name))


def assert_near(found, expected, tolerance):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * (1 + np.max(np.abs(expected))))


@pytest.mark.parametrize("engine", ["eager", "native"])
@pytest.mark.parametrize("name", MODELS)
def test_value_and_gradient(name, engine):
    step = tracer.function(tracer.value_and_grad(weighted(name)), engine=engine)
    step(POINT * 1.01)
    value, gradient = step(POINT)
    # A minimiser's last digits are rounding errors, magnified.
    assert_near(value, truth(name)[0], 1e-7 if name in MINIMA else 1e-9)
    assert_near(gradient, truth(name)[1], 2e-5 if name in MINIMA else 1e-6)
    assert engine == "eager" or name in MINIMA or (step.explain().traces, step.explain().eager_calls) == (1, 0)


@pytest.mark.parametrize("name", list(MODELS)[:: 1 if SWEEP else 3])
def test_second_order(name):
    gradient, direction = tracer.function(tracer.grad(weighted(name)), engine="graph"), np.array([1.0, -0.7])
    expected = differences(lambda t: gradient(POINT + t * direction), np.zeros(1), step_for(name))[0]
    assert_near(tracer.hvp(weighted(name), POINT, direction), expected, 1e-4)
    assert_near(tracer.grad(lambda p: tracer.grad(weighted(name))(p) @ direction)(POINT), expected, 1e-4)
