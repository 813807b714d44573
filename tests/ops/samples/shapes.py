import numpy as np

from tests.ops.table import complexes, integers, normal, sample

x, y = normal(2, 3, 4), normal(2, 3)

sample("numpy.reshape", lambda x: [x.reshape(-1, 4), x.reshape((4, 6), order="F"), np.reshape(x, 24)], x)
sample("numpy.ravel", lambda x: [x.ravel(), x.flatten("F"), np.ravel(x.T), x.flat[5]], x)
sample("numpy.transpose numpy.swapaxes", lambda x: [x.T, x.transpose(1, 0, 2), x.swapaxes(0, -1)], x)
sample("numpy.moveaxis", lambda x: [np.moveaxis(x, 0, -1), np.moveaxis(x, (0, 1), (2, 0))], x)
sample("numpy.matrix_transpose numpy.linalg.matrix_transpose", lambda x: [x.mT, np.linalg.matrix_transpose(x)], x)
sample(
    "numpy.expand_dims numpy.squeeze", lambda y: [np.expand_dims(y, (0, -1)), np.squeeze(y[:1]), y[:, :1].squeeze(1)], y
)
sample("numpy.broadcast_to", lambda y: [np.broadcast_to(y, (4, 2, 3)), np.broadcast_to(y[:, :1], (2, 5))], y)
sample(
    "numpy.concatenate", lambda x, y: [np.concatenate([x[..., 0], y, [[1, 2, 3]]]), np.concatenate((x, y), None)], x, y
)
sample("numpy.stack", lambda x, y: [np.stack([x[..., 0], y], -1), np.stack([y[0, 0], 2.0, x[0, 0, 0]])], x, y)
sample("numpy.copy", lambda y: [np.copy(y), y.copy(), y.T.copy("F")], y)
sample("numpy.array", lambda y: [np.array([[y[0, 0], 1], [2, y[1, 1]]]), np.array(y, ndmin=3), np.array([y, y * y])], y)
sample("numpy.asarray numpy.asanyarray", lambda y: [np.asarray(y, complex), np.asanyarray([y[0], y[1]])], y)
sample("numpy.ascontiguousarray numpy.asfortranarray", lambda y: [np.ascontiguousarray(y.T), np.asfortranarray(y)], y)
sample("numpy.astype", lambda y: [np.astype(y, complex), (5 * y).astype(int), y.astype(bool), y.astype("f4")], y)
sample("numpy.shape numpy.ndim numpy.size", lambda x: x * np.shape(x)[1] * np.ndim(x) * np.size(x) / np.size(x, 0), x)

for left, right in [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (3, 2)),
    ((2, 3), (3, 4)),
    ((2, 2, 3), (3, 4)),
    ((2, 2, 3), (3,)),
    ((3,), (2, 3, 2)),
    ((2, 1, 2, 3), (3, 3, 2)),
]:
    sample("numpy.matmul", lambda a, b: a @ b, normal(*left), normal(*right, seed=1))
sample("numpy.matmul", np.matmul, complexes(2, 3), normal(3, 2))
sample("numpy.matmul", np.matmul, integers(-4, 4, 2, 3), integers(-4, 4, 3))
