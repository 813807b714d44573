import numpy as np

from tests.ops.table import normal, positive, sample

x = normal(2, 3)
repeats = np.array([2, 0, 2])


def updated(ufunc, x, index, values):
    x = x.copy()
    ufunc.at(x, index, values)
    return x


sample("numpy.ufunc.reduce", lambda x: [np.add.reduce(x), np.logaddexp.reduce(x, 1), np.divide.reduce(x)], x)
sample("numpy.ufunc.accumulate", lambda x: [np.maximum.accumulate(x, 1), np.hypot.accumulate(x, 1)], x)
sample("numpy.ufunc.outer", np.subtract.outer, x, positive(2))
sample(
    "numpy.ufunc.reduceat",
    lambda x, i: [np.add.reduceat(x, [0, 2]), np.multiply.reduceat(x, i)],
    x[0],
    repeats,
    is_large=True,
)
sample(
    "numpy.ufunc.at",
    lambda x, i, v: [updated(np.add, x, i, v), updated(np.maximum, x, i, v)],
    x[0],
    repeats,
    positive(3),
    is_large=True,
)
