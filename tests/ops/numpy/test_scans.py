import numpy as np
import pytest
import scipy.integrate

import tracer
from tests.ops.sweeps import assert_like_numpy, options, with_nan
from tests.ops.table import booleans, complexes, integers, normal, positive
from tests.support import assert_same, numeric_gradient, replayed

x = normal(4, 5)
ARRAYS = [
    x,
    x.astype(np.float32),
    integers(0, 9, 4, 5).astype(np.uint8),
    complexes(4, 5),
    booleans(4, 5),
    x[0],
    x[:0],
    x[0, 0],
]
grid = np.cumsum(positive(5))

SWEEPS = [
    *[(f, {"axis": [..., 0, -1, 2], "dtype": [..., np.complex64]}) for f in (np.cumsum, np.cumprod)],
    (np.cumulative_sum, {"axis": [..., 0], "include_initial": [..., True]}),
    (np.diff, {"n": [0, 1, 3, -1], "axis": [..., 0], "append": [..., 1.5]}),
    (np.ediff1d, {"to_begin": [..., [1.0, 2.0]], "to_end": [..., True]}),
    (np.trapezoid, {"x": [..., grid, x], "dx": [0.5], "axis": [..., 0]}),
    (scipy.integrate.cumulative_trapezoid, {"x": [..., grid, x], "initial": [..., 0, 1]}),
]


@pytest.mark.parametrize(("function", "choices"), SWEEPS)
def test_keywords_and_dtypes(function, choices):
    for keywords in options(**choices):
        for a in ARRAYS:
            assert_like_numpy(function, a, **keywords)


@pytest.mark.parametrize("edge_order", [1, 2, 3])
def test_gradient_spacings(edge_order):
    for f in [*ARRAYS[:4], with_nan(x, (1, 2))]:
        for spacings in [(), (0.5,), (2, grid), (np.arange(4), np.arange(5.0)), (grid,), (grid, grid)]:
            assert_like_numpy(np.gradient, f, *spacings, edge_order=edge_order)
    assert_like_numpy(np.gradient, x[:2], axis=0, edge_order=edge_order)


@pytest.mark.parametrize("count", range(1, 6))
def test_simpson(count):
    for y in ARRAYS[:4]:
        for keywords in [{}, {"dx": 0.3}, {"x": grid[:count]}, {"x": np.cumsum(positive(4, count), 1)}]:
            assert_like_numpy(scipy.integrate.simpson, y[:, :count], **keywords)
        assert_like_numpy(scipy.integrate.simpson, y.T[:count], grid[:count], axis=0)


def test_unwrap():
    for p in [5 * x, (5 * x).astype(np.float32), integers(-9, 9, 3, 20)]:
        for keywords in options(period=[..., 4, 5, 3.0], discont=[..., 4], axis=[..., 0]):
            assert_like_numpy(np.unwrap, p, **keywords)


def test_the_hessian_of_prod_at_two_zeros(engine):
    expected = np.zeros((4, 4))
    expected[0, 2] = expected[2, 0] = 6
    assert_same(replayed(tracer.hessian(np.prod))(np.array([0.0, 2, 0, 3])), expected)


@pytest.mark.parametrize("length", [0, 1, 2, 3, 8, 13])
def test_cumprod_gradient_at_any_length(length):
    point, weights = normal(length) * (np.arange(length) != 5), positive(length)
    loss = lambda x: np.sum(weights * np.cumprod(x))
    assert_same(tracer.grad(loss)(point), numeric_gradient(loss, point), 1e-6, 1e-8)


def test_what_follows_a_running_sum_is_discarded():
    assert_same(tracer.grad(lambda x: np.cumsum(np.sqrt(x))[1])(np.array([1.0, 4, 0])), np.array([0.5, 0.25, 0]))


def test_running_extremes_share_ties_and_keep_nan(engine):
    gradient = replayed(tracer.grad(lambda x: np.maximum.accumulate(x).sum()))
    assert_same(gradient(np.array([1.0, 0, 1, 2])), np.array([2.5, 0, 0.5, 1]))
    long = with_nan(normal(5000), 4000)
    assert_same(replayed(lambda x: np.minimum.accumulate(x))(long), np.minimum.accumulate(long))


def test_a_product_that_only_overflows_out_of_order(compiled):
    factors = np.r_[0, np.full(200, 1e200)]
    assert_same(tracer.function(lambda x: np.cumprod(x))(factors), np.zeros(201))


@pytest.mark.parametrize(
    "function", [np.prod, np.cumprod, np.diff, np.var, np.sort, np.median, np.nanmean, np.trapezoid]
)
def test_gradients_of_unknown_length(function):
    gradient = tracer.grad(lambda x: np.sum(function(x) ** 2))
    assert_same(tracer.trace(gradient, tracer.Spec((None,)))(x[0]), gradient(x[0]))


def test_the_gradient_of_a_scalar_given_an_axis(engine):
    assert_same(
        replayed(tracer.grad(lambda x: np.sum(np.diff(x, append=x[0][None]) ** 2)))(np.eye(3)[0]),
        np.array([4.0, -2, -2]),
    )
