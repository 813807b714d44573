import numpy as np
from scipy import ndimage, signal

from tests.ops.table import normal, sample, uniform


def row(module, names, call, *args, **options):
    sample(" ".join(f"{module.__name__}.{name}" for name in names.split()), call, *args, **options)


denominator, image = np.array([1.5, -0.4]), normal(3, 4)
section = np.array([[0.3, 0.2, 0.1, 1, -0.4, 0.2]])
row(
    signal, "lfilter", lambda b, a, x, z: signal.lfilter(b, a, x, zi=z)[0], normal(2), denominator, normal(4), normal(1)
)
row(
    signal,
    "lfilter_zi sosfilt_zi savgol_filter",
    lambda x: (signal.lfilter_zi(x[:2], denominator), signal.sosfilt_zi(x * section), signal.savgol_filter(x, 5, 2)),
    uniform(0.5, 1, 6),
)
row(
    signal,
    "sosfilt filtfilt sosfiltfilt",
    lambda x: (
        signal.sosfilt(section, x)
        + signal.filtfilt([1.0, 2], [1.0], x, padtype=None)
        + signal.sosfiltfilt(section, x, padtype=None)
    ),
    normal(3),
)
row(
    ndimage,
    "convolve correlate convolve1d correlate1d",
    lambda x, w: [
        ndimage.convolve(x, w, mode="constant") + ndimage.correlate(x, np.eye(2), mode="constant"),
        ndimage.convolve1d(x[0], w[0], origin=-1) + ndimage.correlate1d(x[1], [1, 2], mode="nearest"),
    ],
    image,
    normal(2, 2),
)
row(
    ndimage,
    "gaussian_filter gaussian_filter1d gaussian_laplace gaussian_gradient_magnitude",
    lambda x, sigma: (
        ndimage.gaussian_filter1d(x, sigma, mode="constant", radius=1)
        + sum(
            f(x, 0.5, mode="constant")
            for f in (ndimage.gaussian_filter, ndimage.gaussian_laplace, ndimage.gaussian_gradient_magnitude)
        )
    ),
    normal(5),
    np.float64(0.8),
)
row(
    ndimage,
    "uniform_filter uniform_filter1d sobel prewitt laplace",
    lambda x: (
        sum(f(x, 2, mode="constant") for f in (ndimage.uniform_filter, ndimage.uniform_filter1d))
        + sum(f(x, mode="constant") for f in (ndimage.sobel, ndimage.prewitt, ndimage.laplace))
    ),
    normal(4),
)
row(signal, "detrend", lambda x: (signal.detrend(x, 0), signal.detrend(x, type="constant")), image)
row(signal, "tf2ss", signal.tf2ss, normal(2, 2), normal(3), fixed_sizes=False)
row(ndimage, "map_coordinates", lambda x, at: ndimage.map_coordinates(x, at, order=2), normal(4), uniform(0, 3, 1, 2))
row(
    ndimage,
    "shift zoom spline_filter spline_filter1d rotate affine_transform",
    lambda x: [
        ndimage.rotate(x, 21, order=1),
        ndimage.zoom(ndimage.shift(ndimage.affine_transform(x[0], [0.7], order=1), 0.3, order=1), 1.5, order=1),
        ndimage.spline_filter(x) + ndimage.spline_filter1d(x, 4),
    ],
    image,
)
