"""Sparse matrices with traced entries, against SciPy and finite differences."""

import types

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph, linalg

import tracer
from tests.ops.samples.sparse import CLASSES, COLUMNS, ITERATIVE, ROWS
from tests.ops.table import normal, positive
from tests.support import assert_same, central_difference, replayed
from tracer.ops.primitives import sparse_factors
from tracer.ops.primitives.sparse import sparse_solve

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning", "ignore:the matrix subclass")

V = positive(7)
CONSTANT = sparse.csr_array(np.array([[4.0, 0, 1], [0, 5, 0], [-1, 0, 6]]))


def coo(v):
    return sparse.coo_array((v, (np.int32(ROWS), np.int32(COLUMNS))), shape=(3, 3))  # as SciPy 1.16 needs


def regular(v):
    return (coo(v) + CONSTANT).tocsc()


def as_dense(x):
    return x.toarray() if sparse.issparse(x) else np.asarray(x)


def check(f, *, traces=1):
    """`f` gives a list. Its members must be SciPy's, on a first call and a replay, with the right derivatives."""

    def loss(v):
        return sum(np.sum(np.sin(np.real(as_dense(x)) + normal(*x.shape))) for x in f(v))

    traced = tracer.function(f, engine="graph")
    for v in (V, V + 0.1):
        for position, (found, expected) in enumerate(zip(traced(v.copy()), f(v.copy()), strict=True)):
            assert type(found) is type(expected), position
            assert_same(as_dense(found), as_dense(expected))
    assert traced.explain().traces == traces
    (slope,) = central_difference(lambda v: [loss(v)], [V], [direction := normal(7)])
    for gradient in (tracer.grad(loss), replayed(tracer.grad(loss))):
        np.testing.assert_allclose(gradient(V.copy()) @ direction, slope, rtol=1e-6)


@pytest.mark.parametrize("name", CLASSES)
def test_every_class(name):
    kind = getattr(sparse, name)

    def f(v):
        a, x, m = kind(coo(v)), v[:3], np.outer(v[:3], v[3:6])
        assert isinstance(a, kind)
        assert sparse.issparse(a)
        found = [a, a.T, a.tocsc(), a.tocoo(), a.asformat("dia"), a.copy(), kind(m), -a, a * v[0], 2 * a / v[1]]
        found += [a + a.T, a - CONSTANT, CONSTANT @ a, a * a, a.multiply(x), a.multiply(CONSTANT), a.power(2), a**2]
        found += [a @ x, np.ones(3) @ a, a @ m, m @ a, a.dot(x), a.diagonal(1), a.sum(), a.trace(), a.toarray()]
        return [*found, a + m, m - a, a.sum(0), a.mean(axis=1), a.todense()]

    check(f)


@pytest.mark.parametrize("name", ["csr_array", "csc_matrix", "lil_matrix", "dok_array"])
def test_subscripts_and_assignment(name):
    def f(v):
        a, block = getattr(sparse, name)(coo(v)), np.ix_([2, 0], [0, 1])
        found = [a[1, 1], a[0, 1], a[1:, :][:, [2, 0]], a[block], a[[0, 1], [0, 1]], a[np.array([True, False, True])]]
        a[0, 0] += v[1]
        a[0, 1] = v[2] ** 2
        a[1, :] = 0
        a[block] += v[:4].reshape(2, 2)
        found += [a.copy(), a[2]]
        a.setdiag(v[:2], k=-1)
        a.setdiag(1.5)
        a *= v[3]
        a += CONSTANT
        return [*found, a]

    check(f)


def written_entries(v):
    a, constant, values = coo(v).tocsr(), CONSTANT.copy(), np.ones(2)
    view, around = a.T, sparse.csr_array((values, [0, 1], [0, 1, 2]))
    a.data[1:] *= v[0]
    constant.data[:2] = v[:2]
    values[0] = v[3]
    replaced = sparse.eye(3, format="csr")
    replaced.data = v[:3] ** 2
    return [view, constant, around, replaced, a.data, a.indices, sum(row.sum() for row in a)]


def resized(v):
    diagonal = 2 * v[:3]
    a, b = regular(v), sparse.spdiags(diagonal, 0, 3, 3)
    a.resize((4, 2))
    diagonal[0] = v[4]
    return [a, b]


def canonical(v):
    a, b = coo(v), sparse.csr_matrix((2 * v[:4], [1, 0, 1, 1], [0, 3, 4]))
    before = [a.data.copy(), b.sqrt(), abs(b), b.tolil()]
    a.sum_duplicates()
    b.sum_duplicates()
    a.eliminate_zeros()
    return [*before, a.data, a.row, b.data, b.indices, np.array(a.nnz), a.reshape(1, 9), *a.nonzero(), a > 1, a.max()]


def with_dense_matrices(v):
    a = sparse.csr_matrix(regular(v))
    degrees, whole = a.sum(axis=1), sparse.csr_matrix(CONSTANT).sum(axis=0)
    found = [a * degrees, degrees.T * a, whole @ a, a.multiply(1 / degrees), a / whole, sparse.diags(degrees.A1) - a]
    return [*found, a.todense() - a.T, linalg.spsolve(a, degrees), sparse.csr_matrix(degrees), CONSTANT @ degrees]


def by_triplets(v):
    rows, columns, entries = [], [], []
    for i in range(40):
        for j in range(2):
            rows.append(i), columns.append(i + j), entries.append(v[i % 7] * (j + 1))
    return [sparse.csr_matrix((entries, (rows, columns)))]


def by_elements(v):
    k, d = sparse.lil_matrix((41, 41)), sparse.dok_matrix((3, 3))
    k[0, 0] = 1.0
    for i in range(40):
        k[i : i + 2, i : i + 2] += v[i % 7] * np.array([[1, -1], [-1, 1]])
        d[i % 3, i % 2] += v[i % 7]
    return [linalg.spsolve(k.tocsr(), np.ones(41)) / 100, d]


OUTER_FACTORS = linalg.splu(sparse.csc_array(CONSTANT[::-1]))
OUTER_SOLVE, OUTER_LIL = linalg.factorized(CONSTANT.tocsc()), CONSTANT.tolil()


class Shifted(linalg.LinearOperator):
    def __init__(self, shift):
        super().__init__(float, (3, 3))
        self.shift = shift

    def _matvec(self, x):
        return CONSTANT @ x + self.shift * x


PROGRAMS = {
    "written entries": written_entries,
    "canonical": canonical,
    "with dense matrices": with_dense_matrices,
    "by NumPy": lambda v: [np.sum(coo(v)), np.mean(coo(v), axis=0), np.abs(coo(v)), np.transpose(coo(v))],
    "by triplets": by_triplets,
    "by elements": by_elements,
    "lists": lambda v: [
        sparse.csr_matrix(([v[0], 2, v[1]], ([0, 1, 1], [1, 0, 0])), dtype=complex),
        sparse.coo_matrix([[v[0], 0], [1, v[1]]]),
        sparse.dia_array((v[:6].reshape(2, 3), [0, -1]), shape=(3, 3)),
        sparse.diags([-1, 2 * v[0], -1], [-1, 0, 1], shape=(4, 4), format="csr"),
        sparse.diags([v[:3], np.zeros(2)], offsets=(0, 1), format="csr").data,
        sparse.coo_array((v[:2], ([0, 3],))),
        sparse.csr_array((np.sum(v > 0), 2)),
    ],
    "constants": lambda v: [
        *(v[0] * sparse.identity(3), sparse.eye(3, k=1) * v[1] + CONSTANT, np.float64(2) * coo(v), CONSTANT / v[0]),
        *(CONSTANT.T @ v[:3], v[:3] @ CONSTANT, CONSTANT * v[:3], OUTER_LIL @ v[:3], OUTER_LIL * v[0]),
        *(sparse.kron(sparse.eye(2), coo(v)), sparse.kron(coo(v), CONSTANT, "csr"), CONSTANT[1:, :] @ v[:3]),
    ],
    "direct solves": lambda v: [
        *(linalg.spsolve(regular(v), v[:6].reshape(3, 2)), linalg.spsolve(coo(v) + CONSTANT, [[1], [2], [3]])),
        *(linalg.spsolve(CONSTANT, v[:3], "NATURAL"), linalg.spsolve(regular(v), coo(v).tocsc()[:, [0]])),
        *(linalg.splu(regular(v), options={"Equil": False}).solve(v[:3], trans="T"), OUTER_SOLVE(v[:3])),
        *(OUTER_FACTORS.solve(v[:3]), OUTER_FACTORS.solve(v[:6].reshape(3, 2), "T")),
        linalg.spsolve_triangular(sparse.tril(regular(v), format="csr"), v[:3], unit_diagonal=True),
        linalg.factorized(CONSTANT.tocsc())(v[:3]),
    ],
    "sparse solutions": lambda v: [
        linalg.inv(blocks := sparse.block_diag([regular(v), [[v[0]]], coo(v)], "csc")),
        linalg.spsolve(blocks.tocsr(), sparse.csc_array((v[:4], ([0, 3, 6, 1], [0, 0, 2, 2])))),
    ],
    "complex": lambda v: [
        linalg.splu(a := regular(v) + 1j * coo(v).T).solve(v[:3] * (1 + 2j), "H"),
        linalg.gmres(a.conj(), v[:3], rtol=1e-13)[0],
        a.imag,
    ],
    "bounds": lambda v: [(a := coo(v - 1)).maximum(a.T), a.tocsc().minimum(CONSTANT), a.maximum(0), a.minimum(0.2)],
    "resized": resized,
    "laplacians": lambda v: [
        *csgraph.laplacian(sparse.csr_matrix(coo(v)), True, True),
        *csgraph.laplacian(coo(v).toarray(), return_diag=True, use_out_degree=True),
        csgraph.laplacian(coo(v).todia()),
        csgraph.laplacian(sparse.csr_array(np.outer(v, v) * np.tri(7)), symmetrized=True),
    ],
    "norms": lambda v: [linalg.norm(coo(v), *args) for args in [(), (1,), (np.inf,), (None, 0), (1, 1)]],
    "operators": lambda v: [
        *((2 * Shifted(v[0]) + linalg.aslinearoperator(coo(v)).T) @ v[:3], Shifted(1.0)(v[:3])),
        linalg.bicgstab(Shifted(v[0]), v[:3], rtol=1e-13, M=sparse.diags(1 / regular(v).diagonal()))[0],
        linalg.gmres(regular(v).toarray(), v[:3], v[3:6], rtol=1e-13, restart=3)[0],
        linalg.gmres(regular(v), v[:3], rtol=1e-13, M=linalg.LinearOperator((3, 3), OUTER_FACTORS.solve))[0],
    ],
    "iterative": lambda v: [
        getattr(linalg, name)(regular(v) @ regular(v).T, v[:3], rtol=1e-13)[0] for name in ITERATIVE
    ],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    check(PROGRAMS[name])


def test_single_precision_and_integers_keep_scipys_dtypes():
    def f(v, n):
        a, b = coo(v).tocsr(), coo(n).tocsr()
        return [a * 2.0, a / 2, a + b, b / 2, b @ v[:3], b.sum(), a.mean(), linalg.spsolve(b, v[:3]), a.astype(float)]

    args = V.astype(np.float32), np.arange(1, 8, dtype=np.int32)
    assert_same(*([as_dense(x) for x in g(*args)] for g in (replayed(f), f)), rtol=1e-5)


def test_an_entry_that_happens_to_be_zero_keeps_its_derivative():
    def f(p):
        k = sparse.csr_matrix(np.array([[2, p[0]], [0, 3]])) + p[1] * sparse.eye(2, k=-1)
        k.eliminate_zeros()
        return linalg.spsolve(k, [2.0, 3.0]).sum()

    np.testing.assert_allclose(replayed(tracer.grad(f))(np.zeros(2)), [-1 / 2, -1 / 3])


def test_kept_zeros_are_hidden_from_code_that_looks_at_the_structure():
    def f(v):
        full, cut = sparse.csr_array(np.diag(v[:3])), regular(v)
        cut.data[cut.data < 4] = 0
        cut.eliminate_zeros()
        return [np.array([full.nnz, *(csgraph.connected_components(a)[0] for a in (full, cut))])]

    assert_same(replayed(f)(V), f(V))
    assert tracer.grad(lambda v: v[0] * (2 * sparse.csr_array(np.diag(v))).nnz)(V)[0] == 7
    with pytest.raises(tracer.TracerError, match="keeps its zeros"):
        tracer.grad(lambda v: sparse.csr_array(np.diag(v)).data.sum())(V)


def without_diagonal(v):
    return regular(v) - sparse.diags(regular(v).diagonal())


def cleared(v):
    (a := regular(v)).setdiag(0)
    a.eliminate_zeros()
    return a


@pytest.mark.parametrize("make", [without_diagonal, cleared])
def test_zeros_that_scipy_drops_are_kept_only_for_a_derivative(make):
    def mean(v):
        return make(v).data.mean()

    traced = tracer.function(mean, engine="graph")
    for v in (V, V + 1):
        assert_same(traced(v), mean(v))
    with pytest.warns(RuntimeWarning, match="keeps zeros"):
        tracer.grad(mean)(V)
    check(lambda v: [make(v).power(-1), make(v) ** -2])


def test_entries_that_cancel_are_not_counted():
    def f(v):
        diagonal = regular(v) - sparse.triu(regular(v), 1) - sparse.tril(regular(v), -1)
        return v[0] * csgraph.connected_components(diagonal)[0] + v[1] * sparse.csr_matrix(np.diag(v)).getnnz()

    assert_same(tracer.grad(f)(V)[:2], np.array([3.0, 7.0]))


def test_an_outer_dictionary_of_keys_may_change_between_calls():
    a = CONSTANT.todok()
    (traced := tracer.function(lambda x: a @ x))(V[:3])
    a[0, 1] = 2
    assert_same(traced(V[:3]), a @ V[:3])


def test_the_inverse_of_a_diagonal_matrix_is_not_made_dense():
    graph = tracer.trace(tracer.grad(lambda d: linalg.inv(sparse.diags(d, format="csc")).sum()), d := positive(500))
    assert max(value.size for node in graph.nodes for value in node.outputs) == 500
    assert_same(graph(d), -1 / d**2)


def test_a_product_with_many_columns_holds_no_row_for_each_entry():
    band, x = sparse.diags([1.0] * 21, range(-10, 11), shape=(60, 50)).tocoo(), normal(50, 80)

    def f(v, product=lambda a, b: a @ b):
        a = sparse.coo_array((np.resize(v, band.nnz), band.coords), band.shape)
        return np.sum(np.sin(0.1 * product(a, v[0] * x)))

    graph = tracer.trace(tracer.grad(f), V)
    assert max(value.size for node in graph.nodes for value in node.outputs) <= 60 * 80
    assert_same(tracer.hessian(f)(V), tracer.hessian(lambda v: f(v, lambda a, b: a.toarray() @ b))(V), rtol=1e-9)


@pytest.fixture
def factorisations(monkeypatch):
    """The size of each matrix that SuperLU is given."""
    sizes, factorise = [], sparse_factors._factorise
    monkeypatch.setattr(sparse_factors, "_latest", ())
    monkeypatch.setattr(sparse_factors, "_factorise", lambda a, *rest: sizes.append(a.shape[0]) or factorise(a, *rest))
    return sizes


def test_implicit_steps_roll_and_share_one_factorisation(engine, factorisations):
    def f(p):
        k = sparse.diags([-p[0], 1 + 2 * p[0], -p[0]], [-1, 0, 1], shape=(9, 9), format="csc")
        solve, u = linalg.factorized(k), np.linspace(0, p[1], 9)
        for _ in range(40):
            u = linalg.spsolve(k, solve(u + 0.1 * np.sin(u)))
        return u @ u

    p, traced = np.array([0.1, 2.0]), tracer.function(tracer.grad(f))
    traced(p + 0.01)
    np.testing.assert_allclose(traced(p).sum(), central_difference(lambda p: [f(p)], [p], [np.ones(2)])[0], rtol=1e-6)
    assert factorisations == [9, 9]
    assert engine == "eager" or "rolled" in traced.explain().loops.popitem()[1].split()


def test_a_matrix_is_assembled_anew_in_each_trip_of_a_rolled_loop():
    def f(v):
        u = v[:3]
        for _ in range(40):
            u = (
                linalg.spsolve(CONSTANT + sparse.diags(u**2) @ coo(v), u + 1)
                + 0.1 * linalg.cg(CONSTANT.T @ CONSTANT, u, rtol=1e-13)[0]
            )
        return [u]

    check(f)
    (traced := tracer.function(f))(V)
    assert list(traced.explain().loops.values()) == ["rolled"]


@pytest.mark.parametrize("shift", [0.0, -4.0 + 1e-13], ids=["definite", "with tiny pivots"])
def test_a_large_mesh_is_solved_as_accurately_as_by_scipy(shift, factorisations):
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(46, 46))
    mesh, load = sparse.kronsum(line, line.tocsr()[:45, :45], "csc"), normal(46 * 45)

    def f(shifts):
        return load @ linalg.spsolve(mesh + sparse.diags(shifts, format="csc"), load)

    value, gradient = tracer.value_and_grad(f)(shifts := np.full(load.size, shift))
    np.testing.assert_allclose(value, f(shifts), rtol=1e-9)
    assert_same(gradient, -(linalg.spsolve(mesh + shift * sparse.eye(load.size), load) ** 2), rtol=1e-8, atol=1e-8)
    assert factorisations == [load.size]


def test_a_singular_matrix_is_reported_as_by_scipy(engine):
    def matrix(p):
        return sparse.csc_array((p, ([0, 1], [0, 1])))

    solved = tracer.function(tracer.value_and_grad(lambda p: linalg.spsolve(matrix(p), np.ones(2)).sum()))
    factored = tracer.function(lambda p: linalg.splu(matrix(p)).shape)
    for _ in range(2):
        solved(np.ones(2)), factored(np.ones(2))
    with pytest.warns(linalg.MatrixRankWarning, match="exactly singular"):
        value, gradient = solved(np.array([1.0, 0.0]))
    assert np.isnan([value, *gradient]).all()
    with pytest.raises(RuntimeError, match="exactly singular"):
        factored(np.array([1.0, 0.0]))


def test_an_unconverged_solve_has_scipys_value_and_no_derivative():
    def f(v):
        x, info = linalg.cg(regular(v) @ regular(v).T, v[:3], maxiter=1)
        return x.sum(), info

    (value, info), gradient = replayed(tracer.value_and_grad(f, has_aux=True))(V)
    assert_same((value, info), f(V))
    assert np.isnan(gradient).all()


def test_a_tiny_cotangent_is_not_lost_below_the_absolute_tolerance():
    def f(b):
        return 1e-30 * linalg.bicgstab(CONSTANT, b, atol=1e-9, rtol=0)[0].sum()

    assert_same(1e30 * tracer.grad(f)(V[:3]), linalg.spsolve(CONSTANT.T, np.ones(3)), rtol=1e-8)


def test_a_callback_is_called_as_by_scipy():
    seen = []

    def f(v):
        m = linalg.LinearOperator((3, 3), linalg.spilu(regular(v).T.tocsc()).solve)
        return linalg.gmres(regular(v), v[:3], M=m, rtol=1e-12, callback=seen.append, callback_type="x")[0].sum()

    expected = f(V), seen.copy()
    for transformed in (tracer.value_and_grad(f), *[tracer.function(tracer.value_and_grad(f))] * 2):
        seen.clear()
        assert_same((transformed(V)[0], seen), expected)


def test_outer_matrices_and_factors_may_change_between_calls():
    held = types.SimpleNamespace(a=CONSTANT.copy(), lu=OUTER_FACTORS)

    def f(x):
        return held.a.T @ held.lu.solve(x) + (2 * held.a).diagonal()

    changes = [
        lambda: held.a.data.__imul__(2),
        lambda: held.a.indices.__setitem__(2, 2),
        lambda: setattr(held, "a", coo(V)),
        lambda: setattr(held, "lu", linalg.splu(regular(V))),
    ]
    traced = tracer.function(f)
    for change in changes:
        traced(V[:3])
        change()
        assert_same(traced(V[:3]), f(V[:3]))


@pytest.mark.parametrize("transform", [tracer.grad, lambda f: tracer.function(tracer.grad(f))], ids=["grad", "replay"])
def test_the_users_objects_are_left_with_real_matrices(transform):
    model = types.SimpleNamespace(outer=CONSTANT.copy())

    def f(v):
        model.k, model.draft = regular(v), sparse.lil_array((2, 2))
        model.draft[0, 1], model.solve = v[0], linalg.factorized(model.k)
        model.outer.setdiag(v[:3])
        model.lu = linalg.splu(model.k)
        return (model.outer @ model.solve(v[:3])).sum()

    transformed = transform(f)
    for v in (V, V + 1, V + 2, V + 3):
        transformed(v)
        assert type(model.k.data) is type(model.outer.data) is np.ndarray
        assert type(model.lu) is linalg.SuperLU
        assert_same(model.draft.toarray(), np.array([[0, v[0]], [0, 0]]))
        assert_same([model.outer.diagonal(), regular(v) @ model.solve(V[:3])], [v[:3], V[:3]])


def test_a_matrix_and_its_indices_may_be_arguments():
    def f(v, a, rows):
        return linalg.spsolve(a + sparse.csr_array((v, (rows, COLUMNS)), shape=a.shape), v[:3])

    traced = tracer.function(f)
    for args in [
        (V, CONSTANT, ROWS),
        (V, 2 * CONSTANT, ROWS),
        (V, CONSTANT, ROWS[::-1]),
        (V, CONSTANT.T.tocsr(), ROWS),
    ]:
        assert_same(traced(*args), f(*args))


def test_a_saved_graph_solves(tmp_path):
    def f(v):
        return linalg.spsolve(regular(v), linalg.gmres(Shifted(v[0]), OUTER_FACTORS.solve(v[:3]), rtol=1e-12)[0]).sum()

    tracer.trace(tracer.grad(f), V).save(path := tmp_path / "solve.graph")
    assert_same(tracer.load_graph(path)(V + 1), tracer.grad(f)(V + 1))


def test_indices_outside_the_matrix_never_reach_superlu():
    with pytest.raises(ValueError, match="exceeds"):
        sparse_solve(np.ones(2), np.array([0, 2]), np.array([0, 1]), np.ones(2))


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda v: coo(v) + 1, NotImplementedError, "nonzero scalar"),
        (lambda v: coo(v) @ v, ValueError, "dimension mismatch"),
        (lambda v: coo(v).tocsr()[3, 0], IndexError, "out of range"),
        (lambda v: linalg.spsolve(coo(v).tocsr()[:2], v[:2]), ValueError, "square"),
        (lambda v: linalg.spsolve_triangular(0 * regular(v), v[:3]), np.linalg.LinAlgError, "singular"),
        (lambda v: linalg.spilu(regular(v)).solve(v[:3]), tracer.TracerError, "preconditioner"),
        (lambda v: linalg.splu(regular(v)).U, tracer.TracerError, "SuperLU.U"),
        (lambda v: coo(v).tolil().data[0], tracer.TracerError, "tocsr"),
        (lambda v: linalg.eigsh(regular(v), 1)[0], tracer.TracerError, "eigsh"),
        (lambda v: coo(v) / coo(v), tracer.TracerError, "dense"),
    ],
)
def test_errors_and_refusals(f, error, message):
    with pytest.raises(error, match=message):
        tracer.grad(lambda v: f(v).sum())(V)
