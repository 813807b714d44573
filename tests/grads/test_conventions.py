"""Derivatives at the edges: discarded values, kinks and complex numbers."""

import numpy as np
import pytest

import tracer
from tests.support import assert_same, replayed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([-1.0, 0.0, 4.0])


def overwritten(x):
    y = np.sqrt(x)
    y[:2] = 0
    return y.sum()


def masked_out(x):
    y = np.sqrt(x)
    y[x <= 0] = 0
    return y.sum()


# Each is sqrt(x[2]), with NaN and an infinite slope among what it discards.
DISCARDING = {
    "where": lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0)),
    "where, after a chain": lambda x: np.sum(np.where(x > 0, np.exp(0.5 * np.log(x)), 0)),
    "where, after a division": lambda x: np.sum(np.where(x > 0, x / np.sqrt(x), 0)),
    "nested where": lambda x: np.sum(np.where(x >= 0, np.where(x == 0, 0, np.sqrt(x)), 0)),
    "an index": lambda x: np.sqrt(x)[2],
    "a slice": lambda x: np.sqrt(x)[2:].sum(),
    "an index array": lambda x: np.sqrt(x)[[2, 2]].mean(),
    "a mask": lambda x: np.sqrt(x)[x > 0].sum(),
    "an overwrite": overwritten,
    "a masked overwrite": masked_out,
    "shape ops between": lambda x: np.concatenate([np.sqrt(x), x]).reshape(2, 3).T[2, 0],
    "a broadcast between": lambda x: (np.sqrt(x) * np.ones((2, 1)))[:, 2].mean(),
    "a sum between": lambda x: np.stack([np.sqrt(x), 0 * x]).sum(axis=0)[2],
    "two uses": lambda x: (lambda y: (y[2] + np.where(x > 0, y, 0).sum()) / 2)(np.sqrt(x)),
    "a reduction's where": lambda x: np.sum(np.sqrt(x), where=x > 0),
    "a maximum": lambda x: np.max(np.sqrt(np.maximum(x, 0))),
    "a function inside": lambda x: tracer.function(np.sqrt)(x)[2],
    "a function outside": lambda x: tracer.function(lambda y: y[2])(np.sqrt(x)),
}


@pytest.mark.parametrize("f", DISCARDING.values(), ids=DISCARDING)
@pytest.mark.parametrize("engine", ["eager", "graph"])
def test_what_is_discarded_contributes_exactly_zero(f, engine):
    def derivatives(x):
        return tracer.grad(f)(x), tracer.jvp(f, (x,), (np.ones(3),))[1], tracer.hessian(f)(x)

    found = derivatives(X) if engine == "eager" else tracer.trace(derivatives, X)(X)
    assert_same(found, (np.array([0, 0, 1 / 4]), 1 / 4, np.diag([0, 0, -1 / 32])), atol=0)


def test_masks_hold_under_vmap_on_every_engine(engine):
    gradients = replayed(tracer.vmap(tracer.grad(DISCARDING["where, after a chain"])))(np.stack([X, X[::-1]]))
    assert_same(gradients, np.array([[0, 0, 0.25], [0.25, 0, 0]]), atol=0)


@pytest.mark.parametrize(
    "f", [lambda x: np.cbrt(x) ** 3, lambda x: np.sqrt(x) ** 2, lambda x: np.where(x >= 0, np.sqrt(x), 0) * x**0.5]
)
def test_an_ordinary_zero_times_an_infinite_slope_is_nan(f):
    assert np.isnan(tracer.grad(f)(0.0))


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: np.sum(np.abs(x)), [-2.0, 0.0, 2.0], [-1, 0, 1]),
        (lambda x: np.hypot(x[0], x[1]), [0.0, 0.0], [0, 0]),
        (np.max, [3.0, 1.0, 3.0], [0.5, 0, 0.5]),
        (np.min, [1.0, 1.0, 1.0], [1 / 3] * 3),
        (lambda x: np.sum(np.maximum(x, 0)), [-1.0, 0.0, 1.0], [0, 0.5, 1]),
        (lambda x: np.sum(np.maximum(x, x)), [1.0], [1]),
        (lambda x: np.sum(np.floor(x) + np.sign(x)), [0.0, 1.5], [0, 0]),
        (lambda x: np.sum(x ** np.arange(3)), [0.0, 0.0, 0.0], [0, 1, 0]),
        (lambda x: np.sum(0.0**x), [2.0], [0]),
    ],
)
def test_kinks_and_ties_are_the_same_in_both_modes(f, x, expected):
    x, expected = np.array(x), np.array(expected, float)
    assert_same(tracer.grad(f)(x), expected)
    assert_same(np.array([tracer.jvp(f, (x,), (unit,))[1] for unit in np.eye(len(x))]), expected)


def test_a_step_against_a_complex_gradient_descends(engine):
    z, target = np.array([1 + 2j, -3j]), np.array([2 - 1j, 1])
    gradient = replayed(tracer.grad(lambda z: np.sum(np.abs(z - target) ** 2)))(z)
    assert_same(z - 0.5 * gradient, target)


def test_complex_derivatives():
    z, v = 0.3 + 0.4j, 1 - 2j
    assert_same([tracer.grad(np.real)(z), tracer.grad(np.imag)(z)], [1 + 0j, 1j])
    assert_same(tracer.grad(np.sin, holomorphic=True)(z), np.conj(np.cos(z)))
    assert_same(tracer.vjp(np.sin, z)[1](v), (v * np.conj(np.cos(z)),))
    assert_same(tracer.jvp(np.sin, (z,), (v,))[1], v * np.cos(z))
    assert_same(tracer.jvp(np.conj, (z,), (v,))[1], np.conj(v))
    assert_same(tracer.grad(lambda x: np.exp(1j * x).imag)(0.3), np.cos(0.3))


def test_a_complex_jacobian_does_not_depend_on_its_shape():
    a = np.array([[1 + 2j, 3j], [2, 1 - 1j], [1j, 4]])
    for matrix in (a, a.T, a[:1]):
        point = np.ones(matrix.shape[1])
        f = lambda z, matrix=matrix: matrix @ z
        assert_same(tracer.jacobian(f, holomorphic=True)(point + 0j), matrix)
        assert_same(tracer.jacobian(f)(point), matrix)
        assert_same(tracer.jacobian(lambda z, f=f: f(z).real)(point + 0j), matrix.conj())
    with pytest.raises(tracer.TracerError, match="holomorphic"):
        tracer.jacobian(np.sin)(a)
