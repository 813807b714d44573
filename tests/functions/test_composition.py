"""Transforms compose in any order, and each keeps to its own perturbation."""

import itertools

import numpy as np
import pytest

import tracer
from tests.support import assert_same, replayed
from tracer import function, grad, jacobian, jvp, vjp, vmap


def forward(f):
    return lambda x: jvp(f, (x,), (1.0,))[1]


def pulled(f):
    return lambda x: vjp(f, x)[1](1.0)[0]


def mapped(f):
    """The identity on functions of a scalar, by way of a batch."""
    return lambda x: vmap(f)(np.stack([x - 1, x]))[1]


DERIVATIVES = [grad, forward, pulled, jacobian]


def name_of(transforms):
    return "-".join(transform.__name__ for transform in transforms)


def check(transforms):
    f = lambda x: x * np.exp(x)
    for transform in reversed(transforms):
        f = transform(f)
    order = sum(transform in DERIVATIVES for transform in transforms)
    for x in (0.3, 0.7):
        assert_same(f(x), (x + order) * np.exp(x))


@pytest.mark.parametrize("outer", [grad, forward, jacobian, mapped, function])
def test_every_order_of_three(outer):
    for inner in itertools.product([grad, forward, jacobian, mapped, function], repeat=2):
        with tracer.use_engine("graph"):
            check([outer, *inner])


@pytest.mark.parametrize("position", range(4))
def test_xla_at_every_depth(position):
    transforms = [forward, mapped, grad]
    transforms.insert(position, function)
    with tracer.use_engine("xla"):
        check(transforms)


@pytest.mark.parametrize("transforms", list(itertools.product(DERIVATIVES, repeat=2)), ids=name_of)
@pytest.mark.parametrize("wrap", [lambda f: f, function], ids=["plain", "function"])
def test_an_inner_derivative_treats_the_outer_variable_as_a_constant(transforms, wrap):
    outer, inner = transforms
    assert outer(lambda x: x * inner(wrap(lambda y: x + y))(x))(3.0) == 1
    assert outer(lambda x: x * inner(wrap(lambda y: x * y))(2.0))(3.0) == 6
    assert outer(lambda x: x * inner(wrap(lambda y: x))(x))(3.0) == 0


def test_one_derivative_applied_within_itself():
    slope = grad(lambda x, f: f(x))
    assert slope(3.0, lambda x: x * slope(x, lambda y: x * y * y)) == 54


def test_a_pullback_is_differentiated_after_its_function_returned():
    x = np.array([1.0, 2.0])
    _, pullback = vjp(np.sin, x)
    assert_same(jacobian(lambda g: pullback(g)[0])(x), np.diag(np.cos(x)))
    assert_same(vmap(pullback)(np.eye(2)), (np.diag(np.cos(x)),))


def test_per_example_gradients_sum_to_the_gradient(engine):
    rng = np.random.default_rng(0)
    w, xs = rng.normal(size=3), rng.normal(size=(5, 3))
    loss = lambda w, x: np.sin(x @ w)
    expected = np.cos(xs @ w)[:, None] * xs
    assert_same(replayed(vmap(grad(loss), (None, 0)))(w, xs), expected)
    assert_same(grad(lambda w: vmap(function(loss), (None, 0))(w, xs).sum())(w), expected.sum(0))
