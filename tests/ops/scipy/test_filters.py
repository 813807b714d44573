"""The filters of `scipy.signal` and `scipy.ndimage` against SciPy, in all their modes."""

import numpy as np
import pytest
from scipy import linalg, ndimage, signal

import tracer
from tests.ops.table import complexes, integers, normal, uniform
from tests.support import assert_derivatives, assert_same, central_difference, numeric_gradient, replayed
from tests.tracer.engines.native.support import natively

MODES = "reflect constant nearest mirror wrap grid-wrap grid-constant".split()
(B, A), SOS = signal.butter(3, 0.3), signal.butter(5, 0.3, output="sos")


def assert_as_scipy(f, *args):
    with tracer.use_engine("graph"):
        assert_same(tracer.trace(f, *args)(*args), f(*args))


@pytest.mark.parametrize("n", [1, 5, 60])
@pytest.mark.parametrize("mode", MODES)
def test_splines_far_beyond_the_image_and_at_ties(mode, n):
    at = np.concatenate([uniform(-3 * n - 20, 4 * n + 20, 30), np.arange(-15, 15, 0.5)])[None]
    assert_as_scipy(lambda x, at: [ndimage.map_coordinates(x, at, None, k, mode, 0.7) for k in range(6)], normal(n), at)


@pytest.mark.parametrize("mode", MODES)
def test_images(mode):
    def filtered(x):
        return [
            ndimage.gaussian_filter(x, (2, 0.7), (1, 3), mode=mode, cval=0.5),
            ndimage.gaussian_laplace(x, 1.0, mode=mode),
            ndimage.gaussian_gradient_magnitude(x, 1.0, mode=mode),
            ndimage.uniform_filter(x, (4, 9), mode=mode, cval=0.5, origin=(-1, 2)),
            ndimage.sobel(x, 0, mode=mode, cval=1),
            ndimage.convolve(x, x[:2, :3], mode=mode, origin=(-1, 1)),
            ndimage.correlate(1j * x + 1, x[0, :4] + 1j, mode=mode, axes=0),
            ndimage.shift(x, [0.3, -1.2], mode=mode, cval=2),
            ndimage.zoom(x, (0.5, 1.7), mode=mode),
            ndimage.affine_transform(x, [[0.7, 1.2, 0.1], [0.1, 0.9, 1]], mode=mode, order=2),
            *(ndimage.rotate(x, angle, mode=mode, order=1) for angle in (90, -33)),
        ]

    assert_as_scipy(filtered, normal(5, 6))


def test_a_weight_of_zero_hides_a_nan_and_has_a_derivative(engine):
    x, cross = np.where(np.eye(4), np.nan, 1.0), np.array([[0.0, 1, 0], [1, 0, 1], [0, 1, 0]])
    assert_same(replayed(ndimage.convolve)(x, cross), ndimage.convolve(x, cross))
    gradient = replayed(tracer.grad(lambda w: np.sum(ndimage.convolve(np.ones((4, 4)), w))))
    assert_same(gradient(cross), np.full((3, 3), 16.0))


def test_the_width_of_a_gaussian_may_change_its_radius():
    loss = lambda sigma: np.sum(ndimage.gaussian_filter(normal(9, 8), sigma) ** 2)
    slope = tracer.function(tracer.grad(loss))
    for sigma in (1.0, 1.01, 2.0):
        assert_same(slope(np.float64(sigma)), central_difference(loss, [sigma], [1.0]), rtol=1e-6)


def test_the_slope_on_the_last_sample_is_the_one_from_within():
    look_up = lambda at: ndimage.map_coordinates(np.array([0.0, 1.0, 4.0]), at, order=1)[0]
    assert tracer.grad(look_up)(np.array([[2.0]])) == 3


@pytest.mark.parametrize("is_traced", [False, True])
def test_each_call_writes_to_output(is_traced):
    out, data = np.zeros(5), normal(5)

    @tracer.function
    def smooth(x):
        ndimage.uniform_filter(x if is_traced else data, output=out)
        return x + 1

    for _ in range(3):
        out[:] = 0
        smooth(data.copy())
        assert_same(out, ndimage.uniform_filter(data))


def test_what_a_form_cannot_do_is_left_to_scipy_while_there_is_no_derivative():
    def loss(w, image, x):
        return w * (np.sum(ndimage.gaussian_filter(image, 1.0)) + signal.filtfilt(B, A, x, method="gust")[0])

    slope = tracer.function(tracer.grad(loss))
    for seed in range(3):
        data = integers(0, 256, 5, 5, seed=seed), normal(20, seed=seed)
        assert_same(slope(1.0, *data), loss(1.0, *data))
    assert slope.explain().replays == 2
    with pytest.raises(tracer.TracerError, match="method='pad'"):
        tracer.grad(loss, 2)(1.0, *data)


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (lambda b, x, z: signal.lfilter(b, 2.0, x, zi=z), (normal(40), normal(2, 50), normal(2, 39))),
        (lambda x, z: signal.lfilter(B, A[:2], x, zi=z), (normal(2), normal(3))),
        (lambda x: signal.lfilter(B, A, x, axis=0), (complexes(9, 2),)),
        (lambda x, z: signal.sosfilt(SOS, x, 0, z), (normal(9, 2), normal(3, 2, 2))),
        (lambda x: [signal.filtfilt(B, A, x, padtype=kind) for kind in ("odd", "constant", None)], (normal(2, 20),)),
        (lambda x: signal.sosfiltfilt(SOS, x, 0, "even"), (normal(30, 2),)),
        (lambda x: [signal.savgol_filter(x, 6, 2, 1, 0.3, 0, mode) for mode in ("interp", "wrap")], (normal(9, 2),)),
        (lambda x, y: signal.convolve(x, y, method="direct"), (normal(4, 5, 6), normal(2, 6, 3))),
        (lambda bands, b: linalg.solve_banded((2, 1), bands, b), (normal(4, 9), normal(9, 3))),
        (
            lambda t, x: [np.searchsorted(t, x, s) for s in ("left", "right")],
            (np.arange(11) // 2.0, np.r_[-1:7, np.nan]),
        ),
    ],
)
def test_values_on_numpy_and_in_machine_code(f, args):
    assert_as_scipy(f, *args)
    expected = f(*args)
    assert_same(list(natively(f, *args)), list(expected) if isinstance(expected, list | tuple) else [expected])


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (lambda b, a, x, z: signal.lfilter(b, a, x, 0, z), (B[:2], A, normal(5, 2), normal(3, 1))),
        (lambda b, a, x: signal.lfilter(b * (1 + 2j), a + 0.1j, x), (B, A[:2], normal(5))),
        (signal.filtfilt, (B, A, normal(14))),
        (lambda s, x: signal.sosfiltfilt(np.ascontiguousarray(s / s[:, 3:4]), x, padlen=4), (SOS, normal(9))),
        (lambda x, s, c: ndimage.gaussian_filter(x, s, (0, 2), None, "constant", c), (normal(4, 5), np.ones(2), 0.3)),
        (lambda x, at: ndimage.map_coordinates(x, at, mode="reflect"), (normal(50, 4), uniform(-9, 9, 2, 5))),
        (lambda x, by: ndimage.shift(x, by, order=5, mode="nearest"), (normal(3, 4), normal(2))),
        (lambda x, angle: ndimage.rotate(x, angle), (normal(4, 5), 100.0)),
    ],
)
def test_derivatives_in_all_arguments(f, args):
    assert_derivatives(f, *args)


def test_machine_code_leaves_bad_tables_and_matrices_to_numpy():
    search, solve = (tracer.function(f, engine="native") for f in (np.searchsorted, linalg.solve_banded))
    for _ in range(2):
        assert_same(search(normal(20), normal(9)), np.searchsorted(normal(20), normal(9)))
        solve((1, 1), normal(3, 2), normal(2))
    with pytest.raises(np.linalg.LinAlgError):
        solve((1, 1), np.ones((3, 2)), normal(2))


@pytest.mark.filterwarnings("ignore:Badly conditioned")
def test_a_transfer_function_with_leading_zeros():
    assert_as_scipy(lambda p: signal.tf2ss([[p[0], 0, 1, p[1]], [0, 0, 0, 2]], [0, 2, p[1], 1]), np.array([0.0, 3]))
    assert_as_scipy(lambda p: signal.tf2ss(p[0], [p[1]]), np.array([1.0, 3]))
    assert_derivatives(lambda p: signal.tf2ss(p, [2.0, 1, 1]), np.array([0.0, 3]))


TIMES = np.linspace(0, 3, 200)


@pytest.mark.parametrize(
    "f",
    [
        lambda p: signal.sosfilt(signal.butter(2, p[0], output="sos"), TIMES),
        lambda p: abs(signal.freqz([1, p[0]], [1, p[1]], 8)[1]),
        lambda p: signal.lsim(signal.lti([p[0]], [1, p[1], 1]), np.sin(TIMES), TIMES)[1],
        lambda p: signal.dlsim(([p[0]], [1, p[1]], 1), TIMES)[1],
    ],
)
def test_filter_design_and_linear_systems_are_followed(f):
    loss, p = lambda p: np.sum(np.sin(f(p))), np.array([0.3, 0.55])
    assert_same(replayed(tracer.value_and_grad(loss), "graph")(p), (loss(p), numeric_gradient(loss, p)), rtol=1e-6)


def test_a_sharp_filter_rounds_as_scipys_does():
    f = lambda x: signal.lfilter(*signal.butter(8, 0.02), x)
    assert_same(replayed(f, "native")(normal(2000)), f(normal(2000)))


def test_the_gradient_magnitude_has_a_slope_where_the_image_is_flat():
    def f(height):
        return ndimage.gaussian_gradient_magnitude(height * np.pad(np.ones((2, 2)), 6), 0.5).sum()

    assert tracer.grad(f)(2.0) == pytest.approx(f(1.0))


@pytest.mark.parametrize("outlier", [np.nan, np.inf, 1e20])
def test_a_moving_mean_carries_an_outlier_along_as_scipy_does(outlier):
    with np.errstate(invalid="ignore"):
        assert_as_scipy(lambda x: ndimage.uniform_filter(x, 3), np.array([0, 1, outlier, 3, 4, 5, 6]))


def test_a_short_moving_mean_has_a_banded_jacobian():
    matrix = ndimage.uniform_filter1d(np.eye(40), 4, axis=0)
    found = tracer.jacobian(lambda x: ndimage.uniform_filter(x, 4), sparse=True)(normal(40))
    assert found.nnz == np.count_nonzero(matrix)
    assert_same(found.toarray(), matrix)


def test_a_moving_mean_hides_an_infinite_slope_outside_its_windows():
    x = np.arange(8.0)[::-1]
    expected = ndimage.uniform_filter1d(np.eye(8), 3, axis=0)[0, :2] / (2 * np.sqrt(x[:2]))
    assert_same(tracer.grad(lambda x: ndimage.uniform_filter(np.sqrt(x), 3)[0])(x), np.append(expected, np.zeros(6)))
