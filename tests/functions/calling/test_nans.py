import pickle

import numpy as np
import pytest

import tracer
from tests.support import assert_same

X = np.array([4.0, 0.0])


@pytest.fixture(autouse=True)
def checking(monkeypatch):
    monkeypatch.setattr(tracer.config, "check_nans", True)


def absorbed(x):
    y = np.log(x - 1)  # here
    return np.sum(np.where(y > 0, y, 0))


def overflows(x):
    y = np.exp(200 * x)  # here
    return np.sum(1 / y)


def cancels(x):
    y = x + np.array([0, np.inf])
    return np.sum(y - y)  # here


def steep(x):
    y = np.sqrt(x)  # here
    return np.sum(2 * y)


def scanned(x):
    def step(carry, _):
        return np.log(carry), None  # here

    return tracer.scan(step, x[0], length=6)[0]


def steep_scan(x):
    def step(total, item):
        root = np.sqrt(item)  # here
        return total + root, None

    return tracer.scan(step, 0.0, x)[0]


def steep_while(x):
    def step(y):
        root = np.sqrt(y)  # here
        return root / 2

    return np.sum(tracer.while_loop(lambda y: y[0] > 0.6, step, x))


def nested_branch(x):
    def invert(y):
        return 1 / y  # here

    return tracer.scan(lambda total, y: (total + tracer.cond(y < 1, invert, lambda y: y, y), None), 0.0, x)[0]


def steep_remat(x):
    root = tracer.remat(lambda y: np.sqrt(y))  # here
    return np.sum(root(x))


def excused_but_returned(x):
    with np.errstate(all="ignore"):
        y = np.log(x)  # here
    return np.sum(y)


FORWARD = [
    (absorbed, "`log` made NaN from -1.0 at index [1] (1 of 2 elements)"),
    (overflows, "`exp` made inf from 800.0"),
    (cancels, "`subtract` made NaN from inf and inf"),
    (scanned, "`log` made NaN"),
    (nested_branch, "`divide` made inf"),
    (excused_but_returned, "`log` made -inf"),
]


def reported(f, *args):
    with pytest.raises(tracer.NonFiniteError) as caught:
        f(*args)
    assert caught.value.source.text.endswith("# here")
    assert caught.value.source.text in str(caught.value)
    return caught.value


@pytest.mark.parametrize(("f", "message"), FORWARD)
def test_forward(f, message, engine):
    for transformed in (tracer.function(f), tracer.value_and_grad(f), tracer.value_and_grad(tracer.function(f))):
        error = reported(transformed, X)
        assert message in str(error)
        assert not error.source.backward


@pytest.mark.parametrize("f", [steep, steep_scan, steep_while, steep_remat])
def test_backward(f, engine):
    assert np.isfinite(tracer.function(f)(X))
    for gradient in (tracer.grad(f), tracer.function(tracer.grad(f)), tracer.grad(tracer.function(f))):
        error = reported(gradient, X)
        assert error.source.backward
        assert "backward pass" in str(error)


@pytest.mark.parametrize(
    "transformed",
    [
        lambda x: tracer.vmap(tracer.grad(steep))(x[:, None]),
        tracer.hessian(steep),
        tracer.function(lambda x: tracer.jvp(steep, (x,), (x + 1,))),
        tracer.function(lambda x: tracer.vjp(steep, x)[1](1.0)),
    ],
)
def test_other_transforms(transformed):
    reported(transformed, X)


def excused(x):
    with np.errstate(all="ignore"):
        return np.sum(np.where(x > 0, np.log(x), 0))


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: np.sqrt(x)[0], 0.25),
        (lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0)), 0.25),
        (lambda x: np.sum(np.sqrt(np.where(x > 0, x, 0))), 0.25),
        (lambda x: tracer.scan(lambda s, y: (s + np.where(y > 0, np.sqrt(y), 0), None), 0.0, x)[0], 0.25),
        (lambda x: tracer.scan(lambda s, y: (s + np.sqrt(y), None), 0.0, np.where(x > 0, x, 0))[0], 0.25),
        (lambda x: np.sum(np.exp(np.where(x > 0, x - 4, -np.inf))), 1.0),
        (excused, 0.25),
    ],
)
def test_what_is_discarded_is_no_error(f, slope, engine):
    assert_same(tracer.function(tracer.grad(f))(X), np.array([slope, 0]))
    assert_same(tracer.grad(f)(X), np.array([slope, 0]))


def test_a_nan_that_came_in_is_passed_on_but_hides_no_other():
    log = tracer.function(lambda x: np.log(x))  # here
    assert_same(log(np.array([np.nan, 1])), np.array([np.nan, 0]))
    assert "index [1]" in str(reported(log, np.array([np.nan, -1])))


def test_applies_to_a_function_that_was_traced_before_and_despite_an_outer_errstate():
    f = tracer.function(absorbed)
    with np.errstate(all="ignore"):
        tracer.config.check_nans = False
        assert f(X) == f(X) == np.log(3)
        tracer.config.check_nans = True
        reported(f, X)


def test_effects_happen_once_for_each_call(engine, capsys):
    class Model:
        def __init__(self):
            self.w = np.ones(2)

        @tracer.function
        def step(self, x):
            print(x)
            self.w -= x
            x *= 2

    model, x = Model(), np.ones(2)
    model.step(x)
    model.step(x)
    assert_same((model.w, x), (np.full(2, -2.0), np.full(2, 4.0)))
    assert capsys.readouterr().out == "[1. 1.]\n[2. 2.]\n"


def test_the_error_is_a_floating_point_error_that_pickles():
    error = pickle.loads(pickle.dumps(reported(tracer.grad(steep), X)))
    assert isinstance(error, FloatingPointError)
    assert isinstance(error, tracer.TracerError)
    assert error.source.backward


def test_the_setting_takes_only_bools():
    with pytest.raises(ValueError, match="True or False"):
        tracer.config.check_nans = "no"


@pytest.mark.parametrize(
    "call",
    [
        lambda: tracer.jvp(steep, (X,), (np.ones(2),)),
        lambda: tracer.vjp(absorbed, X),
        lambda: tracer.vjp(steep, X)[1](1.0),
        lambda: scanned(X),
        lambda: tracer.cond(True, absorbed, np.sum, X),
        lambda: tracer.while_loop(lambda x: x > 0, lambda x: absorbed(x), 0.5),
        lambda: tracer.fori_loop(0, 2, lambda _, x: absorbed(x), 0.5),
        lambda: tracer.trace(absorbed, X + 2)(X),
    ],
)
def test_a_direct_call_is_checked(call):
    with pytest.raises(tracer.NonFiniteError, match="# here"):
        call()


def test_a_checked_direct_call_gives_its_usual_result():
    value, pullback = tracer.vjp(steep, np.array([4.0, 1.0]))
    assert_same((value, *pullback(1.0)), (np.float64(6), np.array([0.5, 1.0])))
