"""Derivatives where a naive rule gives NaN, loses digits or gives a plausible wrong number."""

import numpy as np
import pytest
from scipy import special

import tracer
from tests.support import assert_same, replayed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

inf, nan = np.inf, np.nan
TENTH = np.array([0.1], np.float32)


def filled_in_part(x):
    y = np.zeros(3)
    y[1:] = x
    return np.sqrt(y).sum()


EDGES = {
    "a constant chosen by where": (lambda x: np.sqrt(np.where(x > 0, x, 0)).sum(), [-1, 4], [0, 0.25]),
    "a constant chosen by maximum": (lambda x: np.sqrt(2 * np.maximum(x, 0)).sum(), [-1, 2], [0, 0.5]),
    "a clipped cosine": (lambda x: np.arccos(np.clip(x, -1, 1)).sum(), [2, 0], [0, -1]),
    "padding": (lambda x: np.sqrt(np.pad(x, 1)).sum(), [1, 4], [0.5, 0.25]),
    "zeros off a diagonal": (lambda x: np.sqrt(np.diag(x).T).sum(), [1, 4], [0.5, 0.25]),
    "zeros never written": (filled_in_part, [1, 4], [0.5, 0.25]),
    "a sorted constant": (lambda x: np.sqrt(np.sort(np.append(x, 0))).sum(), [4, 1], [0.25, 0.5]),
    "a constant into a function": (lambda x: tracer.function(np.sqrt)(np.maximum(x, 0)).sum(), [-1, 4], [0, 0.25]),
    "a constant out of a function": (lambda x: np.sqrt(tracer.function(tracer.ops.relu)(x)).sum(), [-1, 4], [0, 0.25]),
    "the tail of cumprod": (lambda x: np.cumprod(np.sqrt(x))[0], [4, -1], [0.25, 0]),
    "an infinity in the tail of cumprod": (lambda x: np.cumprod(x)[1], [4, 3, inf], [3, 4, 0]),
    "the tail of a running minimum": (lambda x: np.minimum.accumulate(np.sqrt(x))[0], [4, 0], [0.25, 0]),
    "a row of prod": (lambda x: np.sqrt(x).prod(1)[0], [[4, 1], [-1, 0]], [[0.25, 1], [0, 0]]),
    "a row of max with NaN": (lambda x: x.max(1)[0], [[4, 1], [nan, 0]], [[1, 0], [0, 0]]),
    "a row of max that is all ties": (lambda x: np.sqrt(x).max(1)[0], [[4], [0]], [[0.25], [0]]),
    "impossible paths in logaddexp": (lambda x: np.logaddexp(np.logaddexp(*x[:2]), x[2]), [-inf, -inf, 1], [0, 0, 1]),
    "impossible paths in logaddexp2": (lambda x: np.logaddexp2(np.logaddexp2(*x[:2]), 1), [-inf, -inf], [0, 0]),
    "an impossible row in logsumexp": (
        lambda x: special.logsumexp(special.logsumexp(x, axis=1)),
        [[-inf, -inf], [0, 0]],
        [[0, 0], [0.5, 0.5]],
    ),
    "an infinite logsumexp": (lambda x: special.logsumexp(x), [inf, 1], [1, 0]),
    "an unsigned arctan2": (lambda x: np.arctan2(np.ones(1, np.uint8), x)[0], [1], [-0.5]),
    "a narrow base": (lambda x: (TENTH**x)[0], [0], [np.log(TENTH.item())]),
    "a narrow exponent": (lambda x: (x**TENTH)[0], [2], [TENTH.item() * 2 ** (TENTH.item() - 1)]),
    "a narrow xlogy": (lambda x: special.xlogy(x, TENTH)[0], [1], [np.log(TENTH.item())]),
}


@pytest.mark.parametrize(("f", "x", "expected"), EDGES.values(), ids=EDGES)
@pytest.mark.parametrize("engine", ["eager", "graph"])
def test_both_modes_give_the_true_derivative(f, x, expected, engine):
    x, expected = np.array(x, float), np.array(expected, float)

    def derivatives(x):
        columns = tracer.jacobian(lambda x: f(x) * np.ones(x.size + 1))(x)
        return tracer.grad(f)(x), columns[0], tracer.jvp(f, (x,), (np.ones(x.shape),))[1]

    found = derivatives(x) if engine == "eager" else tracer.trace(derivatives, x)(x)
    assert_same(found, (expected, expected, expected.sum()), rtol=1e-13, atol=0)


def test_an_impossible_path_leaves_the_hessian_finite(engine):
    f, x, _ = EDGES["an impossible row in logsumexp"]
    expected = np.zeros((2, 2, 2, 2))
    expected[1, :, 1] = [[0.25, -0.25], [-0.25, 0.25]]
    assert_same(replayed(tracer.hessian(f))(np.array(x)), expected)


@pytest.mark.parametrize(
    "f",
    [
        np.log,
        np.log2,
        np.log10,
        np.log1p,
        np.arctanh,
        special.logit,
        lambda x: special.xlogy(2, x),
        lambda x: special.xlog1py(2, x),
    ],
)
def test_there_is_no_slope_outside_the_domain(f):
    assert np.isnan([tracer.grad(f)(-3.0), tracer.jvp(f, (-3.0,), (1.0,))[1], tracer.hessian(f)(-3.0)]).all()


def test_xla_takes_numpys_side_of_a_branch_cut():
    z = np.array([complex(-2, -0.0), complex(-0.0, -2)])
    for f in (np.sqrt, np.arccos, np.arcsinh):
        traced = tracer.function(f, engine="xla")
        assert_same([traced(z), traced(z)], [f(z)] * 2)


def test_xla_gives_zeros_numpys_sign_and_keeps_a_complex_nan():
    def f(x, z):
        return np.signbit(np.sign(x)), np.signbit(x // 3), np.isnan(np.maximum(z, 1)), np.isnan(np.minimum(z, 1))

    args = np.array([-0.0, 0.0, 1.0]), np.array([complex(nan, 0), 2])
    assert_same(replayed(f, "xla")(*args), f(*args))


def test_xla_finds_a_divisor_of_the_most_negative_integer():
    x, y = np.array([-128, -128, 6], np.int8), np.array([127, 6, -128], np.int8)
    assert_same(replayed(lambda x, y: np.gcd(x, y), "xla")(x, y), np.gcd(x, y))


def test_a_complex_infinity_survives_a_call_back_from_xla():
    z = np.array([complex(inf, 1), 1e-10 + 1e-10j])
    assert_same(replayed(lambda z: np.sinh(z).real, "xla")(z), np.sinh(z).real, atol=0)


def test_the_conjugate_of_a_real_array_is_that_array():
    def f(x):
        y = x * 1
        same = y.conj()
        y += 1
        return same, (1j * y).conjugate()

    assert_same(replayed(f, "graph")(np.ones(2)), f(np.ones(2)))
