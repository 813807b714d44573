import numpy as np

from tests.ops.table import complexes, integers, normal, sample

sample(
    "numpy.dot numpy.inner numpy.outer numpy.linalg.outer numpy.linalg.matmul",
    lambda a, b: [
        *(np.dot(a, b), np.dot(b[0, :, 0], b), a.dot(b[0]), np.dot(2.0, a), np.inner(b, b[0])),
        *(np.outer(a, b[0, 0]), np.linalg.outer(a[0], a[1]), np.linalg.matmul(a, b)),
    ],
    normal(2, 3),
    normal(2, 3, 4),
    is_large=True,
)
sample(
    "numpy.tensordot numpy.linalg.tensordot numpy.kron numpy.trace numpy.linalg.trace",
    lambda a, b: [
        *(np.tensordot(a, b), np.tensordot(a, b, 0), np.linalg.tensordot(b, a, axes=(1, -1))),
        *(np.kron(a, b), np.trace(a), b.trace(-1, 2, 1), np.linalg.trace(b, offset=2)),
    ],
    normal(2, 3),
    normal(2, 3, 4),
    is_large=True,
)
sample(
    "numpy.vdot numpy.vecdot numpy.linalg.vecdot numpy.matvec numpy.vecmat",
    lambda a, b: [
        *(np.vdot(a, b[..., 0]), np.vecdot(a, a[0], keepdims=True), np.linalg.vecdot(b, a.T, axis=-2)),
        *(np.matvec(b, a[:, :2]), np.vecmat(a, b), np.vecmat(a, b[0])),
    ],
    complexes(2, 3),
    complexes(2, 3, 2),
    is_large=True,
)
sample(
    "numpy.cross numpy.linalg.cross",
    lambda a, b: [np.cross(a, b, axisb=0, axisc=0), np.linalg.cross(a, b[:, 0])],
    normal(2, 3),
    normal(3, 2),
    is_large=True,
)
sample(
    "numpy.dot",
    lambda i: [np.dot(i, i), np.dot(i > 0, i < 0), np.dot(i, 2), np.trace(i), np.kron(i, i), np.cross(i, i.T)],
    integers(-5, 5, 3, 3).astype(np.int8),
)
sample(
    "numpy.einsum numpy.einsum_path",
    lambda a, b: [
        *(np.einsum("...ij,jk", b, a), np.einsum("iji->ji", b), np.einsum(a, [0, 1], a[:, :1], [0, 1], [0])),
        np.einsum("ij,jk,klm->mi", a, a, b, optimize=np.einsum_path("ij,jk,kl", a, a, a)[0]),
    ],
    normal(3, 3),
    normal(2, 3, 3).swapaxes(0, 1),
)
