import numpy as np
from numpy import linalg

from tests.ops.table import complexes, normal, sample

# Not symmetric, so that reading the wrong triangle shows.
definite = 0.4 * normal(2, 3, 3) + np.diag([2.0, 3.5, 5.0])
complex_definite = 0.4 * complexes(3, 3) + np.diag([2.0, 3.5, 5.0])

for a, b, order in [(definite, normal(3, 2), 2), (complex_definite, complexes(3, 2), 1)]:
    sample(
        "numpy.linalg.solve numpy.linalg.inv numpy.linalg.slogdet numpy.linalg.det",
        lambda a, b: [linalg.solve(a, b), linalg.solve(a, b[:, 0]), linalg.inv(a), linalg.slogdet(a), linalg.det(a)],
        a,
        b,
        order=order,
    )
    sample("numpy.linalg.cholesky", lambda a: [linalg.cholesky(a), linalg.cholesky(a, upper=True)], a, order=order)
sample(
    "numpy.linalg.matrix_power numpy.linalg.multi_dot numpy.linalg.tensorinv numpy.linalg.tensorsolve",
    lambda a: [
        *(linalg.matrix_power(a, n) for n in (0, -2, 5)),
        linalg.multi_dot([a[0], a, a[:, :2], a[:2]]),
        linalg.tensorinv(a.reshape(4, 2, 2), 1),
        linalg.tensorsolve(a.reshape(2, 2, 4), a[0], axes=(0, 1)),
    ],
    0.2 * normal(4, 4) + np.eye(4),
    is_large=True,
)
sample(
    "numpy.linalg.norm numpy.linalg.vector_norm",
    lambda x: [
        *(linalg.norm(x, order, 1) for order in (None, 0, 1, 3, np.inf)),
        linalg.norm(x, keepdims=True),
        linalg.vector_norm(x, ord=-1.5),
    ],
    normal(2, 3),
)
sample(
    "numpy.linalg.matrix_norm",
    lambda z: [linalg.matrix_norm(z), linalg.matrix_norm(z, ord=1, keepdims=True), linalg.norm(z, -np.inf, (2, 0))],
    complexes(2, 3, 2),
    is_large=True,
)
