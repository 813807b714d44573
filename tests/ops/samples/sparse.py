import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from tests.ops.table import complexes, normal, sample

ROWS, COLUMNS = np.array([[0, 0, 1, 2, 1, 1, 2], [0, 2, 1, 2, 0, 1, 1]])  # with a duplicate, and out of order
DIAGONAL = sparse.diags_array([3.0, 5.0], format="csc")
CLASSES = [
    f"{form}_{kind}" for form in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil") for kind in ("array", "matrix")
]
ITERATIVE = "bicg bicgstab cg cgs gcrotmk gmres lgmres minres qmr tfqmr".split()


def names(text, module="scipy.sparse"):
    return " ".join(f"{module}.{name}" for name in text.split())


def assembled(entries):
    return sparse.csc_array((entries, (ROWS, COLUMNS)))


def converted(v):
    matrix = assembled(v)
    for name in CLASSES:
        matrix = getattr(sparse, name)(matrix)
    return matrix @ v[:3]


def built(v):
    a, d = sparse.diags(v[:2], 1, format="csr"), sparse.diags_array([v[2], v[3]], offsets=[-1, 0], shape=(3, 3))
    left = sparse.hstack([sparse.tril(d), sparse.triu(sparse.spdiags(v[:3], 1, 3, 3))])
    joined = sparse.block_diag([sparse.vstack([left, sparse.kron(v[:2].reshape(1, 2), a)]), linalg.matrix_power(a, 2)])
    return sparse.block_array([[sparse.bmat([[joined]]), None], [None, sparse.kronsum(a, [[1.0]])]]).sum(
        1
    ) * linalg.norm(d)


def dominant(entries):
    return sparse.csc_array((entries + np.float32([4, 0, 4]), tuple(np.int32([[0, 1, 1], [0, 0, 1]]))))


def solved_otherwise(v):
    lower = dominant(v)
    return linalg.inv(lower) @ linalg.spsolve_triangular(lower, linalg.factorized(DIAGONAL)(v[:2]))


def preconditioned(v, b):
    operator = linalg.LinearOperator((2, 2), lambda x: v[0] * x[::-1] + (4 + v[1:]) * x, dtype=b.dtype)
    m = linalg.LinearOperator((2, 2), linalg.spilu(DIAGONAL.astype(b.dtype)).solve, dtype=b.dtype)
    return linalg.gmres(operator, b, M=m, rtol=1e3 * np.finfo(b.dtype).eps)[0]


sample(names(" ".join(CLASSES)), converted, normal(7))
sample(
    names("diags diags_array spdiags hstack vstack bmat block_array block_diag tril triu kron kronsum")
    + " "
    + names("linalg.matrix_power linalg.norm"),
    built,
    normal(7),
)
sample(
    "scipy.sparse.csgraph.laplacian",
    lambda v: csgraph.laplacian(assembled(1 + v * v), normed=True, symmetrized=True) @ v[:3],
    normal(7),
)
sample(
    names("spsolve splu", "scipy.sparse.linalg"),
    lambda v, b: linalg.spsolve(dominant(v).tocsr(), linalg.splu(DIAGONAL.astype(b.dtype)).solve(b, "H")),
    complexes(3),
    complexes(2),
)
sample(names("inv factorized spsolve_triangular", "scipy.sparse.linalg"), solved_otherwise, normal(3))
# The iterative solvers differ only in the name that one op is given. `test_sparse.py` goes through them all.
sample(
    names(" ".join(ITERATIVE), "scipy.sparse.linalg"),
    lambda v, b: linalg.bicgstab(dominant(v), b, rtol=1e3 * np.finfo(b.dtype).eps)[0],
    normal(3),
    normal(2),
)
sample(names("spilu gmres", "scipy.sparse.linalg"), preconditioned, normal(3), normal(2))
