"""Keywords and edges of the Fourier transforms, convolution, interpolation, polynomials and densities."""

import itertools

import numpy as np
import pytest
import scipy.fft
from scipy import signal, stats

import tracer
from tests.ops.table import complexes, integers, normal
from tests.support import assert_same, numeric_gradient, replayed

MODES = ("full", "same", "valid")


def assert_follows_numpy(f, *args, engine="graph"):
    assert_same(replayed(f, engine)(*args), f(*args))


@pytest.mark.parametrize("name", "fft ifft rfft irfft hfft ihfft".split())
def test_transforms_of_every_length_and_norm(name):
    def f(x):
        options = itertools.product([None, 1, 2, 3, 8], [0, -1], [None, "ortho", "forward"])
        return [getattr(np.fft, name)(x, *option) for option in options]

    def loss(x):
        return sum(np.sum(np.sin(np.real(y) + 2 * np.imag(y))) for y in f(x))

    x = normal(3, 4)
    for values in (x, x.astype(np.float16), integers(0, 9, 3, 4)):
        assert_same(replayed(f, "graph")(values), f(values), *[2e-3, 2e-3] * (values.dtype == np.float16))
    assert_same(tracer.grad(loss)(x), numeric_gradient(loss, x), rtol=1e-5, atol=1e-5)


def test_transforms_over_several_axes():
    assert_follows_numpy(
        lambda x: [
            np.fft.fftn(x, (-1, 6), (2, 0)),
            np.fft.fftn(x, axes=(1, 1)),
            np.fft.irfftn(x, (3, 5), (0, 1)),
            np.fft.fftshift(x, 1),
            scipy.fft.rfftn(x, 7, 1, workers=1),
            scipy.fft.fftn(x, (2, 2)),
        ],
        normal(2, 3, 4),
    )


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: np.fft.fft(x, 0), ValueError),
        (lambda x: np.fft.fft(x, norm="unit"), ValueError),
        (lambda x: np.fft.fft2(x), IndexError),
        (lambda x: np.fft.rfft(x * 1j), TypeError),
        (lambda x: np.convolve(x, []), ValueError),
        (lambda x: np.convolve(x, x, "wide"), ValueError),
        (lambda x: np.interp(x, [0, 1], x), ValueError),
        (lambda x: np.interp(x, x, x, period=0), ValueError),
        (lambda x: np.polyfit(x, x[1:], 1), TypeError),
    ],
)
def test_bad_input_raises_what_numpy_raises(f, error):
    with pytest.raises(error):
        f(normal(3))
    with pytest.raises(error):
        tracer.trace(f, tracer.Spec((3,)))


@pytest.mark.parametrize("make", [complexes, lambda *shape, seed: integers(-5, 5, *shape, seed=seed)])
def test_convolution_of_every_mode_and_length(make):
    def f(a, v):
        options = itertools.product([np.convolve, np.correlate], range(1, 6), range(1, 6), MODES)
        return [g(a[:m], v[:n], mode) for g, m, n, mode in options]

    assert_follows_numpy(f, make(5, seed=1), make(5, seed=2))


def test_convolution_of_images():
    def f(a, v):
        options = itertools.product([signal.convolve2d, signal.correlate2d], MODES, ["fill", "wrap", "symm"])
        direct = [g(p, q, mode, boundary, 2) for g, mode, boundary in options for p, q in [(a, v), (v, a)]]
        return direct, [signal.fftconvolve(p, q, mode) for mode in MODES for p, q in [(a, v), (v, a), (a, v[:1])]]

    assert_follows_numpy(f, normal(4, 5), complexes(2, 3))


@pytest.mark.parametrize("make", [complexes, lambda *shape: integers(-5, 5, *shape)])
def test_scipy_convolves_by_every_method(make):
    def f(a, v):
        pairs = [(a, v), (v, a), (a[0], v[:, 0]), (v[:, 0], a[0])]
        options = itertools.product([signal.convolve, signal.correlate], pairs, MODES, ["auto", "direct", "fft"])
        return [g(*pair, mode, method) for g, pair, mode, method in options]

    assert_follows_numpy(f, make(4, 5), make(2, 3))


def test_values_that_are_not_finite_spread_as_in_numpy(compiled):
    points, knots = np.array([-1, 0, 0.5, 1, 1.5, 2, 2.5, 3, 4, np.nan]), np.array([0.0, 1, 2, 3, 3])
    assert_follows_numpy(
        lambda x, y: [np.interp(x, knots, y), np.interp(x, [1.0], y[:1], 5, 6), np.convolve(x, y)],
        points,
        np.array([1, np.inf, np.inf, 2, 7]),
        engine=compiled,
    )


def test_interp_is_flat_outside_its_knots():
    slopes = tracer.grad(lambda x, fp: np.interp(x, [0, 1, 3], fp).sum(), (0, 1))
    assert_same(
        slopes(np.array([-np.inf, 1, 3, 9]), np.array([0.0, 2, 3])), (np.array([0, 0.5, 0.5, 0]), np.array([1.0, 1, 2]))
    )


def test_lengths_and_dtypes_of_polynomials_follow_the_values():
    def f(p):
        return np.roots(p), np.polymul(p, [1, 2]), np.polydiv(p, [1, -1]), np.poly(np.roots(p)), np.poly1d([1, 2])(p)

    traced = replayed(f, "graph")
    for p in np.array([[1.0, -3, 2], [1, 0, 1], [0, 1, 2], [1, 2, 0], [0, 0, 1]]):
        assert_same(traced(p), f(p))


def test_a_root_at_zero_moves_with_the_constant_term():
    assert_same(tracer.grad(lambda p: np.max(np.roots(p)))(np.array([1.0, 2, 0])), np.array([0, 0, -0.5]))


def test_polyfit_reports_its_diagnostics_and_warns_on_every_call():
    x, y = normal(6), normal(6, 2)
    assert_follows_numpy(lambda x, y: [np.polyfit(x, y, 2, full=True), np.polyfit(x, y, 1, cov="unscaled")], x, y)
    fit = replayed(lambda x, y: np.polyfit(x, y, 2), "graph")
    fit(x, y)
    with pytest.warns(np.exceptions.RankWarning):
        fit(np.ones(6), y)


@pytest.mark.parametrize(
    "log_density",
    [
        lambda x, a: stats.norm.logpdf(x, scale=a),
        lambda x, a: stats.expon.logpdf(x, loc=0.5, scale=a),
        lambda x, a: stats.uniform.logpdf(x, 0, a),
        lambda x, a: stats.gamma.logpdf(x, a=a),
        lambda x, a: stats.beta.logpdf(x, a, 2),
        lambda x, a: stats.lognorm.logpdf(x, a),
        lambda x, a: stats.t.logpdf(x, df=a),
        lambda x, a: stats.poisson.logpmf(x, mu=a),
        lambda x, a: stats.binom.logpmf(x, 2, a),
    ],
)
def test_densities_outside_their_support_and_with_bad_parameters(log_density):
    assert_follows_numpy(log_density, np.array([[-1, 0, 0.5, 1, 3, np.nan]]).T, np.array([-1, 0, 0.5, 1, 2, np.nan]))
