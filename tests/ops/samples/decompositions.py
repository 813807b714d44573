import numpy as np
from numpy import linalg

from tests.ops.table import complexes, normal, sample

spread = 0.3 * normal(2, 3, 3) + np.diag([1.0, -3.0, 5.0])
rotation = np.array([[0.2, -2.0, 0.3], [1.0, 0.1, 0.4], [0.5, 0.2, 3.0]])

sample("numpy.linalg.eigh numpy.linalg.eigvalsh", lambda a: [linalg.eigh(a), linalg.eigvalsh(a, "U")], spread)
sample("numpy.linalg.eigh", lambda z: linalg.eigh(z, "U"), complexes(3, 3), is_large=True)
sample("numpy.linalg.eig", lambda a: linalg.eig(a), rotation, is_large=True, fixed_sizes=False)
sample("numpy.linalg.eigvals", lambda a: linalg.eigvals(a), spread, is_large=True, fixed_sizes=False)
sample("numpy.linalg.svd", lambda a: linalg.svd(a), normal(2, 2, 3))
sample("numpy.linalg.svd", lambda z: linalg.svd(z, full_matrices=False), complexes(3, 2), is_large=True)
sample(
    "numpy.linalg.svdvals numpy.linalg.cond numpy.linalg.matrix_rank",
    lambda a: [linalg.svdvals(a), linalg.cond(a), linalg.cond(a, 1), linalg.norm(a[0], "nuc"), linalg.matrix_rank(a)],
    spread,
    is_large=True,
)
sample("numpy.linalg.qr", lambda z: linalg.qr(z), complexes(2, 2, 3))
sample("numpy.linalg.pinv", lambda z: linalg.pinv(z), complexes(2, 2, 3))
sample("numpy.linalg.lstsq", lambda a, b: linalg.lstsq(a, b), normal(4, 2), normal(4), is_large=True, fixed_sizes=False)
