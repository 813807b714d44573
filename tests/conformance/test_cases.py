"""Values and derivatives that autodiff libraries are known to get wrong, on every engine."""

import math
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal, assert_raises

import tracer

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

effectful = pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
"""The function has a side effect or catches an exception, so it may run eagerly."""

beyond_xla = pytest.mark.parametrize("engine", ["eager", "graph", "auto"], indirect=True)
"""A stated limit of XLA, which flushes subnormals and keeps the sign of zero."""


@pytest.fixture
def t(engine):
    """The transforms, each answering from a second call so that the engine gives the result."""

    def twice(f):
        traced = tracer.function(f)
        return lambda *args: (traced(*args), traced(*args))[1]

    return types.SimpleNamespace(
        function=twice,
        grad=lambda f: twice(tracer.grad(f)),
        value_and_grad=lambda f: twice(tracer.value_and_grad(f)),
        hessian=lambda f: twice(tracer.hessian(f)),
    )


def close(actual, expected, atol=1e-12):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=atol, equal_nan=False)


def close_or_nan(actual, expected):
    """Where the chain rule is undefined NaN will do, but another number will not."""
    close(np.where(np.isnan(actual), expected, actual), expected)


def test_where_untaken_branch(t):
    """A branch that where does not select has no effect on the gradient."""
    g = t.grad(lambda x: np.sum(np.where(x > 2.0, np.sqrt(x), 3.0 * x)))
    close(g(np.array([-4.0, 0.0, 16.0])), [3.0, 3.0, 0.125])


def test_prod_with_zeros(t):
    """The gradient of prod is the product of the other entries, even at zeros."""
    g = t.grad(lambda x: np.prod(x))
    close(g(np.array([5.0, 0.0, 7.0])), [0.0, 35.0, 0.0])
    close(g(np.array([0.0, 4.0, 0.0])), [0.0, 0.0, 0.0])


def test_polynomial_at_zero(t):
    """A polynomial built from an array of exponents has its derivatives at zero."""
    coef, powers = np.asarray([7.0, 5.0, 3.0, 2.0]), np.asarray([0.0, 1.0, 2.0, 3.0])
    g = t.grad(lambda x: np.sum(coef * x**powers))
    close(g(0.0), 5.0)
    close(t.grad(g)(0.0), 6.0)


def test_squared_norm_grad(t):
    """The squared norm has gradient zero at the origin."""
    close(t.grad(lambda x: np.linalg.norm(x) ** 2)(np.zeros(3)), np.zeros(3))


def test_squared_norm_hessian(t):
    """The squared norm has twice the identity as its Hessian at the origin."""
    close_or_nan(t.hessian(lambda x: np.linalg.norm(x) ** 2)(np.zeros(2)), 2.0 * np.eye(2))


def test_zero_times_infinite_slope(t):
    """Cubing a cube root is the identity, so its slope at zero is one and not zero."""
    close_or_nan(t.grad(lambda x: np.cbrt(x) ** 3)(0.0), 1.0)


def test_det_singular(t):
    """The gradient of det at a singular matrix is the cofactor matrix."""
    g = t.grad(lambda a: np.linalg.det(a))(np.array([[2.0, 6.0], [1.0, 3.0]]))
    close(g, [[3.0, -1.0], [-6.0, 2.0]])


def test_eigh_simple_vector(t):
    """A simple eigenvector is differentiable when other eigenvalues coincide."""
    base = np.asarray(np.diag([2.0, 2.0, 7.0]))
    step = np.asarray([[0.0, 0.0, 1.0], [0.0, 0.0, 0.0], [1.0, 0.0, 0.0]])

    def f(s):
        top = np.linalg.eigh(base + s * step)[1][:, 2]
        return top[0] * top[2]

    close(t.grad(f)(0.0), 0.2)


def test_sinc_curvature(t):
    """The second derivative of sinc at zero is minus pi squared over three."""
    close(t.grad(t.grad(lambda x: np.sinc(x)))(0.0), -(math.pi**2) / 3)


def test_expm1_tail(t):
    """The slope of expm1 stays equal to exp far below zero."""
    close(t.grad(lambda x: np.expm1(x))(-45.0), math.exp(-45.0), atol=0)


def test_duplicate_gather(t):
    """An entry that is read several times receives the sum of the gradients."""
    index = np.array([2, 0, 2, 2])
    g = t.grad(lambda x: np.sum(x[index] ** 2))(np.array([1.0, 2.0, 3.0]))
    close(g, [2.0, 0.0, 18.0])


def test_fill_preallocated(t):
    """Values stored in a freshly allocated array keep their gradients."""

    def f(x):
        out = np.zeros(3)
        for i in range(3):
            out[i] = x[i] ** 2
        return np.sum(out)

    close(t.grad(f)(np.array([1.0, 2.0, 3.0])), [2.0, 4.0, 6.0])


def test_reused_buffer(t):
    """The gradient uses what a constant array held when it was read."""

    def f(x):
        weights, total = np.empty(2), 0.0
        for level in (1.0, 10.0):
            weights[:] = level
            total = total + np.sum(x * weights)
        return total

    close(t.grad(f)(np.array([1.0, 2.0])), [11.0, 11.0])


def test_escape_to_float(t):
    """Passing through a Python float does not drop part of the gradient."""
    close(t.grad(lambda x: x * math.exp(x))(1.0), 2.0 * math.e)


def test_unused_argument(t):
    """An argument that the result ignores has a zero gradient of its own shape."""
    value, g = t.value_and_grad(lambda x, y: np.sum(y * y))(np.ones(3), np.array([2.0]))
    close(value, 4.0)
    close(g, np.zeros(3))


def test_real_loss_through_fft(t):
    """A real loss of a real input has one gradient whatever complex steps lie between."""
    x, tangent = np.array([1.0, 5.0, 4.0, 3.0]), np.array([1.0, 2.0, 0.0, 0.0])

    def power(x):
        return np.abs(np.fft.fft(x)[1]) ** 2

    close(t.grad(power)(x), [-6.0, 4.0, 6.0, -4.0])
    close(tracer.jvp(power, (x,), (tangent,))[1], 2.0)


def test_nested_closure(t):
    """An inner derivative treats the outer variable as a constant in either mode."""

    def reverse(x):
        return x**2 * t.grad(lambda y: x * y + y**2)(3.0)

    def forward(x):
        return x**2 * tracer.jvp(lambda y: x * y + y**2, (3.0,), (1.0,))[1]

    close(t.grad(reverse)(2.0), 36.0)
    close(tracer.jvp(forward, (2.0,), (1.0,))[1], 36.0)


def test_while_loop_reverse(t):
    """Reverse mode passes through a loop whose length depends on the data."""
    g = t.grad(lambda x: tracer.while_loop(lambda v: v < 50.0, lambda v: v * x, x))
    close(g(3.0), 108.0)


def test_rebound_closure(t):
    """A captured variable that is rebound between calls is read afresh."""
    rate = 2.0
    f = t.function(lambda x: x * rate)
    close(f(np.ones(2)), [2.0, 2.0])
    rate = 5.0
    close(f(np.ones(2)), [5.0, 5.0])


def test_mutated_captured_array(t):
    """A captured array that is changed in place between calls is read afresh."""
    table = np.array([1.0, 2.0])
    f = t.function(lambda x: x * (table / table.sum()))
    close(f(np.ones(2)), [1 / 3, 2 / 3])
    table[0] = 6.0
    close(f(np.ones(2)), [0.75, 0.25])


@effectful
def test_random_draws(engine):
    """Every call draws new numbers from a captured generator."""
    rng, twin = np.random.default_rng(7), np.random.default_rng(7)
    f = tracer.function(lambda x: x + rng.normal(size=2))
    for _ in range(3):
        close(f(np.zeros(2)), twin.normal(size=2))


def test_equal_scalars(t):
    """True, 1 and 1.0 compare equal but each gives its own result."""
    flags = np.array([True, False])
    f = t.function(lambda x, k: x + k)
    for k in (1, True, 1.0):
        out = np.asarray(f(flags, k))
        assert_equal(out.dtype.kind, (flags + k).dtype.kind)
        assert_array_equal(out, flags + k)


@beyond_xla
def test_adding_zero(t):
    """Adding zero to negative zero gives positive zero."""
    close(t.function(lambda x: 1.0 / (x + 0.0))(np.array([-0.0])), [np.inf])


def test_in_place_alias(t):
    """An in-place update is visible through another name for the same array."""

    def f(x):
        first = x * 2.0
        second = first
        second += 1.0
        return first

    close(t.function(f)(np.array([1.0, 2.0])), [3.0, 5.0])


def test_python_branch(t):
    """A Python branch on the data follows the data of each call."""
    f = t.function(lambda x: x * 2.0 if np.sum(x) > 0 else -x)
    close(f(np.array([1.0, 2.0])), [2.0, 4.0])
    close(f(np.array([-1.0, -2.0])), [1.0, 2.0])


def test_boolean_mask(t):
    """A boolean mask may select a different number of entries on each call."""
    f = t.function(lambda x: np.mean(x[x > 0]))
    close(f(np.array([2.0, -1.0, 4.0])), 3.0)
    close(f(np.array([-2.0, -1.0, 8.0])), 8.0)


def test_index_out_of_bounds(t):
    """An index past the end raises IndexError, also after a valid call."""
    f = t.function(lambda x, i: x[i])
    x = np.array([1.0, 2.0, 3.0])
    close(f(x, np.array([1])), [2.0])
    with assert_raises(IndexError):
        np.asarray(f(x, np.array([8])))


def test_cholesky_indefinite(t):
    """Factoring an indefinite matrix raises LinAlgError, also after a valid call."""
    f = t.function(lambda a: np.linalg.cholesky(a))
    close(f(4.0 * np.eye(2)), 2.0 * np.eye(2))
    with assert_raises(np.linalg.LinAlgError):
        np.asarray(f(np.array([[1.0, 3.0], [3.0, 1.0]])))


@effectful
def test_caught_exception(t):
    """The function's own except clause runs, also after a call that raised nothing."""

    def f(a):
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return np.linalg.cholesky(a + 5.0 * np.eye(2))

    f = t.function(f)
    close(f(4.0 * np.eye(2)), 2.0 * np.eye(2))
    close(f(-4.0 * np.eye(2)), np.eye(2))


def test_float64_kept(t):
    """Double-precision input is computed in double precision."""
    x = np.array([1.0 + 2.0**-40])
    assert_array_equal(np.asarray(t.function(lambda x: x - 1.0)(x)), x - 1.0, strict=True)


def test_int64_kept(t):
    """Products of 64-bit integers do not wrap at 32 bits."""
    x = np.array([100_000], dtype=np.int64)
    assert_array_equal(np.asarray(t.function(lambda x: x * x)(x)), x * x, strict=True)


def test_log_exp_overflow(t):
    """An overflow inside log of exp is not simplified away."""
    f = t.function(lambda x: np.log(np.exp(x)))
    close(f(np.array([1.0, 800.0])), [1.0, np.inf])


@beyond_xla
def test_subnormal_input(t):
    """Subnormal numbers are not treated as zero."""
    x = np.array([2.0**-140], dtype=np.float32)
    close(t.function(lambda x: np.log(x))(x), [-140.0 * math.log(2.0)])


def test_nan_in_long_maximum(t):
    """A NaN anywhere in a long array is its maximum."""
    x = np.ones(8192)
    x[5] = np.nan
    assert np.isnan(t.function(lambda x: np.max(x))(x))


def test_big_endian_input(t):
    """An array in the other byte order has the same values, also after a native call."""
    f = t.function(lambda x: x * 2.0)
    close(f(np.array([1.0, 2.0])), [2.0, 4.0])
    close(f(np.array([1.0, 2.0], dtype=">f8")), [2.0, 4.0])
