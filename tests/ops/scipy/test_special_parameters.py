"""Derivatives in shape parameters and orders, which come from quadratures, over many powers of ten."""

import numpy as np
import pytest
from scipy import special

import tracer
from tests.support import assert_same

STEPS = np.arange(-6, 7)
SHAPES = np.array([1e-3, 0.1, 0.5, 1, 3, 40, 1e4])
LEVELS = np.array([1e-40, 1e-6, 0.1, 0.4])


def assert_slopes_of_logarithm(f, a, scale, rtol=1e-7):
    """Against a polynomial through thirteen values of `log(f)`, which is smooth over `scale` about `a`."""

    def slope(a):
        return tracer.grad(lambda a: np.sum(np.log(f(a))))(a)

    step = 0.02 * scale
    values = np.log([f(a + k * step) for k in STEPS])
    _, first, half_second, *_ = np.polynomial.polynomial.polyfit(STEPS, values - values[6], len(STEPS) - 1)
    noise = 1e-13 * (1 + abs(values[6]))
    np.testing.assert_array_less(abs(slope(a) * step - first), rtol * abs(first) + noise)
    second = tracer.jvp(slope, (a,), (np.ones_like(a),))[1]
    np.testing.assert_array_less(abs(second * step**2 / 2 - half_second), 10 * rtol * abs(half_second) + 10 * noise)


def grid(*axes):
    return [axis.ravel() for axis in np.meshgrid(*axes)]


@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_incomplete_gamma(name):
    a, level = grid(SHAPES, LEVELS)
    x = np.maximum(getattr(special, name + "inv")(a, level), 1e-200)
    assert_slopes_of_logarithm(lambda a: getattr(special, name)(a, x), a, np.minimum(a, np.sqrt(a)))


@pytest.mark.parametrize("name", ["betainc", "betaincc"])
def test_incomplete_beta(name):
    a, b, level = grid(SHAPES, SHAPES, LEVELS)
    f, x = getattr(special, name), np.clip(getattr(special, name + "inv")(a, b, level), 1e-100, 1 - 1e-12)
    a, b, x = (each[f(a, b, x) > 1e-200] for each in (a, b, x))
    assert_slopes_of_logarithm(lambda a: f(a, b, x), a, np.minimum(a, np.sqrt(a)))
    assert_slopes_of_logarithm(lambda b: f(a, b, x), b, np.minimum(b, np.sqrt(b)))


def test_quantiles():
    a, level = grid(SHAPES[2:], LEVELS)
    assert_slopes_of_logarithm(lambda a: special.gammaincinv(a, level), a, a)
    assert_slopes_of_logarithm(lambda a: special.betaincinv(a, 2.5, level), a, a)
    assert_slopes_of_logarithm(lambda df: -special.stdtrit(df, level + 1e-9), a, a)


def test_orders_of_modified_bessel_functions():
    v, x = grid([-0.6, 0, 0.5, 2, 15.0], [1e-12, 1e-3, 0.5, 8, 100, 1e4])
    assert_slopes_of_logarithm(lambda v: special.kve(v, x), v, 0.5)
    assert_slopes_of_logarithm(lambda v: special.ive(v, x), v, 0.5)


def test_beyond_the_reach_of_a_quadrature_the_slope_is_nan():
    assert np.isnan(tracer.grad(special.kv)(0.1, 1e-100))
    assert np.isnan(tracer.grad(special.iv)(-2.5, 1.0))
    assert np.isnan(tracer.grad(special.elliprd)(1e-100, 1.0, 1.0))


def test_single_precision_loses_only_its_own_rounding():
    def slopes(a, x):
        return tracer.grad(lambda a, x: special.gammainc(a, x) + special.stdtr(a, x / a), (0, 1))(a, x)

    expected = tuple(map(np.float32, slopes(3000.0, 3010.0)))
    assert_same(slopes(np.float32(3000), np.float32(3010)), expected, rtol=1e-5, atol=0)


def test_a_rolled_loop_of_special_functions_stays_in_one_kernel():
    def f(p):
        y = p[0]
        for _ in range(2000):
            y = 1 + 0.3 * y + special.lambertw(y).real * special.airy(y)[0] + special.gammainc(p[1], y)
        return y

    p, compiled = np.array([0.5, 1.5]), tracer.function(tracer.value_and_grad(f), engine="native")
    compiled(p)
    value, slope = compiled(p)
    assert_same(value, f(p))
    assert_same(slope[1], (f(p + np.array([0, 1e-6])) - f(p - np.array([0, 1e-6]))) / 2e-6, rtol=1e-7)
    assert "nothing on NumPy" in str(compiled.explain())


def test_a_graph_of_special_functions_is_saved_and_loaded(tmp_path):
    f = tracer.grad(lambda x: special.ellipj(x, x)[0] * special.spherical_jn(2, x) + special.betainc(x, 2, x))
    tracer.trace(f, 0.3).save(tmp_path / "graph")
    assert_same(tracer.load_graph(tmp_path / "graph")(0.6), f(0.6))
