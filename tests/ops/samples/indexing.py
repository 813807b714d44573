import numpy as np

from tests.ops.table import normal, sample

x, i, j = normal(3, 4, 2), np.array([2, 0, 2]), np.array([1, -1, 1])
mask = np.array([True, False, True, True])


def written(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def incremented(x, index, value):
    x = x.copy()
    x[index] += value
    return x


sample("getitem", lambda x: [x[1], x[-1, 1:3], x[..., None, 0], x[::-1, ::2], x[0, 1, 1], x[:0]], x)
sample("getitem", lambda x: [x[[0, 0, 2]], x[:, mask], x[i, :, 0], x[i[:, None], j], x[1, [3, 3]]], x)
sample(
    "getitem", lambda x, i, j: [x[i], x[:, j], x[i, j], x[:, i, j], x[i, :, j], x[None, i, ..., j], x[i[0]]], x, i, j
)
sample("getitem", lambda x: [x[x > 0], x[:, x[0, :, 0] > 0], x[x[..., 0] < 0, 1]], x, fixed_sizes=False)
sample(
    "numpy.nonzero numpy.flatnonzero",
    lambda x: [np.nonzero(x > 0), np.flatnonzero(x > 0), np.where(x < 0)],
    x,
    fixed_sizes=False,
)
sample(
    "setitem", lambda x, v: [written(x, 1, v), written(x, np.s_[:, ::2], v), written(x, (0, 0, 1), v[0])], x, normal(2)
)
sample(
    "setitem",
    lambda x, v, i, j: [written(x, (i, j), v), written(x, np.s_[:, j], v), written(x, np.s_[i, 1:2, j], v[:, :1])],
    x,
    normal(3, 2),
    i,
    j,
)
sample(
    "setitem",
    lambda x, v: [written(x, [2, 0, 2], v), written(x, x > 0, v[0, 0, 0]), incremented(x, [1, 1, 0], v)],
    x,
    normal(3, 4, 2, seed=1),
)
sample("setitem", lambda x: [written(x, x > 0, x[x > 0] ** 2), incremented(x, x < 0, 1.0)], x, fixed_sizes=False)
sample("setitem", lambda x, v: [written(x, np.True_, v), written(x, np.False_, v)], x, normal(2))
