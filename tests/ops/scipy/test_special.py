"""Special functions over their whole range, and their slopes where the textbook formula fails."""

import math

import numpy as np
import pytest
from scipy import special

import tracer
from tests.support import assert_same, replayed
from tracer import ops


@pytest.mark.parametrize(
    ("f", "x", "order", "expected"),
    [
        (np.sinc, 0.0, 1, 0.0),
        (np.sinc, 1e-9, 1, -(math.pi**2) / 3 * 1e-9),
        (np.sinc, 0.0, 2, -(math.pi**2) / 3),
        (np.sinc, 1e-9, 4, math.pi**4 / 5),
        (special.exprel, 0.0, 1, 1 / 2),
        (special.exprel, 1e-13, 2, 1 / 3),
        (special.j1, 0.0, 1, 1 / 2),
        (special.j0, 0.0, 4, 3 / 8),
        (special.i1e, 0.0, 1, 1 / 2),
        (np.i0, 0.0, 2, 1 / 2),
        (special.rgamma, 0.0, 1, 1.0),
        (special.rgamma, -3.0, 1, -6.0),
        (special.erfcx, 0.0, 2, 2.0),
        (special.rgamma, 1.0, 1, np.euler_gamma),
        (special.erfcx, 1e8, 1, -1e-16 / math.sqrt(math.pi)),
        (special.log_ndtr, -1e8, 1, 1e8),
        (special.log_ndtr, -1e8, 2, -1.0),
        (special.log_ndtr, 50.0, 2, 0.0),
        (special.expit, 50.0, 1, math.exp(-50)),
        (special.log_expit, 50.0, 2, -math.exp(-50)),
        (lambda a: special.betaln(a, 1.0), 1e12, 1, -1e-12),
        (lambda y: special.xlogy(0.0, y), 0.0, 1, 0.0),
        (lambda y: special.rel_entr(0.0, y), 0.0, 1, 0.0),
        (lambda x: special.gammainc(1, x), 0.0, 1, 1.0),
        (lambda x: special.jv(1, x), 0.0, 1, 1 / 2),
        (lambda x: special.jv(2, x), 0.0, 2, 1 / 4),
        (lambda x: special.ive(1, x), 0.0, 1, 1 / 2),
        (lambda x: special.spherical_jn(0, x), 0.0, 2, -1 / 3),
        (lambda x: special.spherical_in(1, x, derivative=True), 0.0, 2, 1 / 5),
        (lambda x: special.jvp(0, x), 0.0, 1, -1 / 2),
        (special.bei, 0.0, 2, 1 / 2),
        (lambda x: special.lambertw(x).real, 0.0, 2, -2.0),
        (lambda x: special.lambertw(x, k=-1).real, -2 * math.exp(-2), 1, -math.exp(2)),
        (special.ellipk, 0.0, 2, 9 * math.pi / 64),
        (special.ellipe, 0.0, 1, -math.pi / 8),
        (special.ellipkm1, 1e-30, 2, 0.5e60),
        (lambda m: special.ellipkinc(1.5 * math.pi, m), 0.0, 1, 3 * math.pi / 8),
        (lambda m: special.ellipeinc(math.pi / 2, m), 0.0, 2, -3 * math.pi / 64),
        (lambda z: special.elliprf(1, 1, z), 1.0, 2, 3 / 20),
        (lambda y: special.elliprc(0, y), 1.0, 1, -math.pi / 4),
        (lambda x: special.sici(x)[0], 0.0, 3, -1 / 3),
        (lambda x: np.where(x > 0, special.sici(x)[1], x), 0.0, 1, 1.0),
        (special.spence, 1.0, 2, 1 / 2),
        (special.dawsn, 1e8, 1, -0.5e-16),
        (lambda y: special.wofz(1j * y).real, 1e8, 1, -1e-16 / math.sqrt(math.pi)),
        (lambda s: special.voigt_profile(0, s, 1), 0.0, 2, -2 / math.pi),
        (lambda x: special.voigt_profile(x, 1, 0), 20.0, 1, -20 * math.exp(-200) / math.sqrt(math.tau)),
        (lambda power: special.boxcox(math.e, power), 0.0, 2, 1 / 3),
        (lambda power: special.boxcox(0, power), 2.0, 1, 1 / 4),
        (lambda z: special.poch(z, 3), 0.0, 2, 6.0),
        (lambda z: special.poch(z, 2), -3.0, 1, -5.0),
        (special.zeta, 0.0, 1, -math.log(math.tau) / 2),
        (special.zeta, -2.0, 1, -special.zeta(3) / math.tau**2),
        (lambda x: special.eval_legendre(6, x), 1.0, 1, 21.0),
        (lambda x: special.eval_hermite(np.uint8(1), x), 0.5, 2, 0.0),
        (lambda a: special.gammainc(a, 0.0) + special.gammainc(a, np.inf) + special.betainc(a, a, 1.0), 0.5, 2, 0.0),
        (lambda df: special.stdtr(df, 0.0) + special.stdtr(df, -np.inf) + special.fdtr(df, df, 0.0), 3.0, 2, 0.0),
        (lambda t: special.stdtr(np.inf, t), 0.0, 1, 1 / math.sqrt(math.tau)),
        (lambda n: special.comb(n, 2) + special.perm(n, 2), 5.0, 1, 13.5),
        (lambda b: special.logsumexp([0.0, 1.0], b=[1.0, b]), 0.0, 1, math.e),
        (lambda x: special.logsumexp([x, 1e17]), 1e17, 1, 0.5),
        (ops.sigmoid, 50.0, 1, math.exp(-50)),
        (ops.sigmoid, -1000.0, 2, 0.0),
        (ops.softplus, -50.0, 1, math.exp(-50)),
        (ops.softplus, 0.0, 2, 0.25),
        (ops.relu, 0.0, 1, 0.0),
    ],
)
def test_slopes_at_zero_and_in_the_tails(f, x, order, expected):
    for _ in range(order - 1):
        f = tracer.grad(f)
    np.testing.assert_allclose([tracer.grad(f)(x), tracer.jvp(f, (x,), (1.0,))[1]], expected, rtol=1e-12)


@pytest.mark.parametrize(
    "f", [lambda s: special.zeta(s + 1j).real, lambda v: special.jv(v, 1), lambda n: special.polygamma(n, 1)]
)
def test_a_partial_derivative_that_is_not_provided_is_refused(f):
    with pytest.raises(tracer.TracerError, match="no derivative"):
        tracer.grad(f)(2.0)
    with pytest.raises(tracer.TracerError, match="no derivative"):
        tracer.jvp(f, (2.0,), (1.0,))


@pytest.mark.parametrize(
    ("a", "keywords"),
    [
        ([0.0, -40.0], {}),
        ([[-np.inf, -np.inf], [np.inf, 1.0], [np.nan, 1.0], [3.0, 3.0]], {"axis": 1}),
        ([1, 2], {"keepdims": True}),
        (2.0, {"keepdims": True}),
        ([], {}),
        ([1.0, np.inf, 1e4], {"b": [2, 0, 0]}),
        ([1.0, 2.0], {"b": [1, -1]}),
        ([1.0, 1.0], {"b": [1, -1], "return_sign": True}),
        (np.float32([1, 2]), {"b": 0.5}),
        ([1 + 2j, 3 - 1j], {}),
        ([1 + 2j, 3 - 1j], {"return_sign": True}),
    ],
)
def test_logsumexp_follows_scipy(a, keywords):
    def f(a):
        return special.logsumexp(a, **keywords)

    assert_same(replayed(f, "graph")(np.array(a)), f(np.array(a)))


def test_multigammaln_checks_its_domain_on_every_call(compiled):
    f = replayed(lambda a: special.multigammaln(a, 3))
    f(np.array(2.0))  # SciPy 1.16 can put only a scalar in its message
    with pytest.raises(ValueError, match="not met"):
        f(np.array(0.7))


def test_emath_turns_complex_with_the_data():
    f = replayed(lambda x: np.emath.sqrt(x), "graph")
    for x in np.float32([[1, 4], [1, -4]]):
        assert_same(f(x), np.emath.sqrt(x))


@pytest.mark.parametrize("name", ops.__all__)
def test_activations_match_jax_on_plain_input(name):
    import jax

    values = [[-200.0, -3.0, 0.0], [0.5, 4.0, 200.0]]
    f, expected = getattr(ops, name), np.asarray(getattr(jax.nn, name)(np.float32(values)))
    assert_same(f(np.float32(values)), expected)
    assert_same(f(values), expected.astype(float), rtol=1e-5, atol=1e-6)


def test_what_softmax_leaves_out_gets_no_gradient():
    x, mask = np.array([[1.0, np.nan, 1.0], [np.inf, 0.0, 1.0]]), np.array([[True, False, True], [False] * 3])
    assert_same(ops.softmax(x, where=mask), np.array([[0.5, 0, 0.5], [0, 0, 0]]))
    assert_same(ops.log_softmax(x, where=mask), np.where(mask, math.log(0.5), -np.inf))
    slope = tracer.grad(lambda x: ops.softmax(x, where=mask)[:, 0].sum())(x)
    assert_same(slope, np.array([[0.25, 0, -0.25], [0, 0, 0]]))


def test_polynomial_objects_are_traced():
    made_before = special.genlaguerre(2, 1)

    def f(x):
        return special.legendre(2)(x) + special.hermite(2, monic=True)(x) + made_before(x)

    assert_same(replayed(tracer.grad(f), "graph")(0.3), np.float64(3 * 0.3 + 2 * 0.3 + (0.3 - 3)))
