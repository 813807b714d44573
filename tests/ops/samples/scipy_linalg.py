import numpy as np
from scipy import linalg
from scipy.spatial import distance

from tests.ops.table import normal, sample

# Not symmetric, so that reading the wrong triangle shows.
definite = 0.4 * normal(3, 3) + np.diag([2.0, 3.5, 5.0])


def names(text):
    return " ".join(f"scipy.linalg.{name}" for name in text.split())


sample(
    names("solve_triangular cholesky cho_factor cho_solve"),
    lambda a, b: [linalg.solve_triangular(linalg.cholesky(a), b, "T"), linalg.cho_solve(linalg.cho_factor(a, True), b)],
    definite,
    normal(3),
)
sample(
    names("solve inv det lu_factor lu_solve solve_banded"),
    lambda a, b: [
        *(linalg.solve(a, b), linalg.inv(a), linalg.det(a)),
        *(linalg.lu_solve(linalg.lu_factor(a[::-1]), b), linalg.solve_banded((1, 1), a + 2, b)),
    ],
    definite,
    normal(3, 2),
    is_large=True,
)
sample(
    names("expm solve_sylvester solve_continuous_lyapunov"),
    lambda a: [linalg.expm(-a), linalg.solve_sylvester(a, a[:2, :2], a[:, :2]), linalg.solve_continuous_lyapunov(a, a)],
    definite,
    is_large=True,
)
sample(names("lstsq"), lambda a, b: linalg.lstsq(a, b), normal(4, 2), normal(4), is_large=True, fixed_sizes=False)
sample(names("sqrtm"), lambda a: linalg.sqrtm(a), definite, is_large=True, fixed_sizes=False)
sample(
    names("eigh eigvalsh eigvals svd svdvals qr pinv norm"),
    lambda a: [
        *(linalg.eigh(a), linalg.eigvalsh(a), linalg.eigvals(a), linalg.svd(a), linalg.svdvals(a)),
        *(linalg.qr(a), linalg.pinv(a), linalg.norm(a)),
    ],
    definite,
    is_large=True,
)
sample(
    names("block_diag toeplitz circulant hankel"),
    lambda a: [linalg.block_diag(a, 2, a[0]), linalg.toeplitz(a, a[0, :2]), linalg.circulant(a), linalg.hankel(a[0])],
    normal(2, 3),
    is_large=True,
)
sample(
    "scipy.spatial.distance.cdist scipy.spatial.distance.pdist scipy.spatial.distance.squareform",
    lambda x, y: [distance.cdist(x, y, "cosine"), distance.squareform(distance.pdist(x))],
    normal(3, 2),
    normal(2, 2),
    is_large=True,
)
