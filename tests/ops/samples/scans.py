import numpy as np
import scipy.integrate

from tests.ops.table import complexes, integers, normal, positive, sample

x = normal(3, 5)
with_zeros = x * [[1, 0, 1, 1, 1], [0, 1, 0, 1, 1], [1, 1, 1, 1, 1]]
grid = np.cumsum(positive(5))

sample("numpy.prod", lambda x: [x.prod(1), np.prod(x[:, 2:, None], (2, 0), keepdims=True)], with_zeros)
sample("numpy.cumprod", lambda x: x.cumprod(1), with_zeros)
sample("numpy.cumulative_prod", lambda z: np.cumulative_prod(z, include_initial=True), complexes(3))
sample(
    "numpy.cumsum numpy.cumulative_sum",
    lambda x, i: [x.cumsum(), np.cumulative_sum(x, axis=0, include_initial=True), i.cumsum(), i.cumprod(0, np.int8)],
    x,
    integers(-9, 9, 5).astype(np.int16),
)
sample(
    "numpy.diff numpy.ediff1d numpy.unwrap",
    lambda x: [np.diff(x, 2), np.diff(x, axis=0, prepend=x[0, 0]), np.ediff1d(x, x[0]), np.unwrap(4 * x)],
    x,
    is_large=True,
)
sample(
    "numpy.gradient", lambda x, t: [np.gradient(x, t[0]), np.gradient(x[0], t, edge_order=2)], x, grid, is_large=True
)
sample(
    "numpy.trapezoid scipy.integrate.trapezoid",
    lambda x, t: [np.trapezoid(x, t), scipy.integrate.trapezoid(x, dx=t[0], axis=0)],
    x,
    grid,
)
sample(
    "scipy.integrate.simpson scipy.integrate.cumulative_trapezoid",
    lambda y, t: [scipy.integrate.simpson(y[:4], t[:4]), scipy.integrate.cumulative_trapezoid(y, t, initial=0)],
    x[0],
    grid,
    is_large=True,
)
