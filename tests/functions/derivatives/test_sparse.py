"""Sparse Jacobians and Hessians equal the dense ones, have no more entries than they need, and take few products."""

import numpy as np
import optree
import pytest
import scipy.integrate
import scipy.ndimage
import scipy.optimize
import scipy.sparse

import tracer
from tests import programs
from tests.functions.loops import test_random_loops as random_loops
from tests.ops import samples  # noqa: F401
from tests.ops.table import SAMPLES, normal
from tests.ops.test_table import Trial
from tracer.grads.sparsity import colouring

N = 48
X = normal(N)


def as_vector(tree):
    return np.concatenate([np.ravel(leaf) for leaf in optree.tree_leaves(tree)])


def assert_equals_dense(found, dense):
    assert type(found) is scipy.sparse.csr_array
    assert found.has_canonical_format
    np.testing.assert_allclose(found.toarray(), dense, rtol=1e-7, atol=1e-9 * np.max(np.abs(dense), initial=1))


@pytest.mark.parametrize("sample", [x for x in SAMPLES if x.order], ids=lambda sample: sample.id)
def test_every_op(sample):
    trial = Trial(sample)
    if not trial.order:
        return
    ends = np.cumsum([np.size(x) for x in trial.point])

    def f(x):
        point = [
            np.reshape(part, np.shape(at))[()] + at
            for part, at in zip(np.split(x, ends[:-1]), trial.point, strict=True)
        ]
        return np.real(as_vector(trial.outputs(sample.args, *point)) * (1 + 0.5j))

    def total(x):
        return np.sum(np.cos(np.arange(np.size(y := f(x)))) * y)

    with tracer.use_engine("eager"):
        zeros = np.zeros(ends[-1])
        assert_equals_dense(tracer.jacobian(f, sparse=True)(zeros), tracer.jacobian(f)(zeros))
        if not sample.is_large:
            assert_equals_dense(tracer.hessian(total, sparse=True)(zeros), tracer.hessian(total)(zeros))


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning", "ignore:(?s).*long run of comparisons")
@pytest.mark.parametrize("seed", random_loops.SEEDS[::3])
def test_random_loops(seed):
    module = programs.load(random_loops.source_of(seed))
    sparse = tracer.function(tracer.jacobian(module.program, sparse=True), engine="graph")
    for x in (random_loops.START, random_loops.START + 0.3):
        assert_equals_dense(sparse(x), tracer.jacobian(lambda x: as_vector(module.program(x)))(x))


def stencil(u):
    r = np.empty(N)
    for i in range(N):
        left = u[i - 1] if i > 0 else 0.0
        right = u[i + 1] if i < N - 1 else 1.0
        r[i] = left - np.sin(u[i]) + right**2
    return r


def upwind(u):
    r = np.zeros(N)
    for i in range(1, N - 1):
        if u[i] > 0:
            r[i] = u[i] * (u[i] - u[i - 1])
        else:
            r[i] = u[i] * (u[i + 1] - u[i])
    return r


def appended(u):
    r = []
    for i in range(1, N - 1):
        if u[i] > 0:
            r.append(u[i] - u[i - 1])
        else:
            r.append(u[i + 1] - u[i])
    return np.array(r)


def buffered(u):
    a, b = u.copy(), u.copy()
    for _ in range(3):
        for i in range(1, N):
            b[i] = a[i] * a[i - 1]
        a, b = b, a
    return a


def numbered(u):
    r, k = np.zeros(N), 0
    for i in range(0, N, 12):
        for j in range(12):
            r[k] += u[i + j] ** 3
            k += 1
    return r


def iterated(u):
    r = np.zeros(N)
    for i in range(N):
        w = 1.0
        while abs(w**3 + w - u[i]) > 1e-13:
            w -= (w**3 + w - u[i]) / (3 * w * w + 1)
        r[i] = w
    return r


def assembled(u):
    r, elements = np.zeros(N), np.stack([np.arange(N - 1), np.arange(1, N)], 1)
    for nodes in elements:
        r[nodes] += np.array([[1.0, -1], [-1, 1]]) @ u[nodes] ** 2
    return r


def until_large(u):
    r = np.zeros(N)
    for i in range(N):
        if u[i] > 10:
            break
        r[i] = np.exp(u[i])
    return r


def smoothed(u):
    state, r = 0.0, []
    for value in u:
        state = np.tanh(0.5 * state + value)
        r.append(state)
    return np.array(r)


def with_total(u):
    total = before = 0.0
    for value in u:
        total, before = np.sin(total + 0.1 * before + value), total
    return np.append(u**2, total)


TRIDIAGONAL, LAPLACIAN = 3 * N - 2, np.eye(N, k=1) - 2 * np.eye(N) + np.eye(N, k=-1)
JACOBIANS = {
    # The function, its entries, and its products.
    "slices": (lambda u: np.diff(u, 2, prepend=0, append=0) * u, TRIDIAGONAL, 3),
    "where": (lambda u: np.where(u > 0, u, np.roll(u, 1)), 2 * N, 2),
    "a constant matrix": (lambda u: LAPLACIAN @ u + np.sin(u) @ LAPLACIAN, TRIDIAGONAL, 3),
    "a sparse matrix": (lambda u: scipy.sparse.csr_array(LAPLACIAN) @ u**2, TRIDIAGONAL, 3),
    "convolution": (lambda u: np.convolve(u, [1, 2, 3], "same") + scipy.ndimage.laplace(u), TRIDIAGONAL, 3),
    "blocks": (lambda u: np.linalg.inv(u.reshape(-1, 2, 2)), 4 * N, 4),
    "forces from lengths": (tracer.grad(lambda u: np.sum(np.linalg.norm(u.reshape(-1, 3) + 2, axis=1))), 3 * N, 3),
    "a dense row": (lambda u: np.append(u**2, np.sum(u**3)), 2 * N, 2),
    "a dense column": (lambda u: u * u[0], 2 * N - 1, 2),
    "an arrow": (lambda u: np.append(u @ u, u[1:] * u[0]), 3 * N - 2, 3),
    "wide": (lambda u: u.reshape(2, -1).prod(1), N, 1),
    "a loop": (stencil, TRIDIAGONAL, 3),
    "both arms": (upwind, 3 * N - 6, 3),
    "an append in both arms": (appended, 3 * N - 6, 3),
    "two buffers": (buffered, 4 * N - 6, 4),
    "a batch of branches": (lambda u: tracer.vmap(lambda a: tracer.cond(a > 0, np.sin, np.exp, a))(u), N, 1),
    "a batch of loops": (tracer.vmap(lambda a: tracer.while_loop(lambda w: w < 9, lambda w: 2 * w, a * a + 1)), N, 1),
    "a running index": (numbered, N, 1),
    "an inner iteration": (iterated, N, 1),
    "assembly": (assembled, TRIDIAGONAL, 3),
    "a break": (until_large, N, 1),
    "a recurrence": (smoothed, N * (N + 1) // 2, N),
    "a recurrence to one number": (with_total, 2 * N, 2),
    "roots": (lambda u: np.array([scipy.optimize.brentq(lambda w: w**3 + w - u[i], -5, 5) for i in range(N)]), N, 1),  # noqa: B023
    "a constant": (lambda u: np.ones(3), 0, 0),
}
HESSIANS = {
    "rosenbrock": (lambda u: np.sum(100 * (u[1:] - u[:-1] ** 2) ** 2 + (1 - u[:-1]) ** 2), TRIDIAGONAL, 3),
    "an arrow": (lambda u: np.sum((u[1:] - u[0]) ** 4), TRIDIAGONAL, 2),
    "bilinear": (lambda u: u[::2] @ u[1::2] + np.max(u), N, 1),
    "a loop": (lambda u: np.sum(upwind(u)), TRIDIAGONAL - 2, 3),
    "a sum in a loop": (lambda u: sum(np.cos(u[i] - u[i - 1]) for i in range(1, N)), TRIDIAGONAL, 3),
}
CASES = {
    f"{name}, {transform.__name__}": (transform, *case)
    for transform, cases in ((tracer.jacobian, JACOBIANS), (tracer.hessian, HESSIANS))
    for name, case in cases.items()
}


@pytest.mark.parametrize("name", CASES)
def test_entries_and_products(name, monkeypatch):
    (transform, f, entries, products), plans = CASES[name], []
    monkeypatch.setattr(colouring, "_products", lambda *a, f=colouring._products: plans.append(a[1].max() + 1) or f(*a))
    sparse = tracer.function(transform(f, sparse=True), engine="graph")
    for x in (X, -X, 0 * X + np.tile([1.0, 0, 0, 1], N // 4)):
        found = sparse(x)
        assert_equals_dense(found, transform(f)(x).reshape(-1, N))
        assert found.nnz == entries
    assert (sum(plans), sparse.explain().traces) == (products, 1)


def pulse(t, p):
    return p[1] if t < p[0] else 0.0


def steps(t, p):
    return tracer.fori_loop(0, 2, lambda i, total: total + np.floor(t + p[i]), np.float64(0))


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda p: scipy.integrate.quad(pulse, 0, 1, args=(p,))[0], [0.7, 0.4, 0]),
        (lambda p: scipy.integrate.quad(steps, 0, 1, args=(p,))[0], [1, 1, 0]),
        (lambda p: scipy.integrate.odeint(lambda y, t: pulse(t, p), 0.0, [0, 1])[1], [0.7, 0.4, 0]),
    ],
)
def test_what_only_moves_a_jump_has_an_entry(f, expected):
    found = tracer.jacobian(f, sparse=True)(np.array([0.4, 0.7, 0.2]))
    np.testing.assert_allclose(found.toarray(), [expected], rtol=1e-5)
    assert found.nnz == 2


def test_on_every_engine(engine):
    sparse = tracer.jacobian(lambda u, v: (stencil(u) * v["scale"], np.sum(u)), (0, 1), has_aux=True, sparse=True)
    for scale in (2.0, 3.0):
        found, total = sparse(X, {"scale": scale})
        assert_equals_dense(found, np.c_[scale * tracer.jacobian(stencil)(X), stencil(X)])
        assert total == pytest.approx(X.sum())
        found.indices[:] = 0  # it is the caller's


def test_the_pattern_follows_indices_and_guards():
    order = np.arange(N)

    def f(u, neighbours):
        r = np.zeros(N)
        for i in range(N):
            r[i] = u[neighbours[i]] * u[order[i]]
        return r + (u[::-1] if u[0] > 0 else np.take(u, np.argsort(u)))

    sparse = tracer.jacobian(f, sparse=True)
    for x, shift, order[0] in ((X, 1, 0), (X, 2, 0), (X, 2, 5), (-X, 2, 5), (-X * normal(N, seed=1) ** 2, 2, 5)):
        neighbours = np.roll(np.arange(N), shift)
        assert_equals_dense(sparse(x, neighbours), tracer.jacobian(f)(x, neighbours))


def test_a_loop_that_would_not_end_in_an_arm_that_is_not_taken():
    strides = (X > 0).astype(int)

    def f(u):
        r = np.zeros(N)
        for i in range(N):
            j = i
            while u[i] > 0 and j < N:
                r[i], j = r[i] + u[j], j + strides[i]
            if u[i] > 0:
                j = i
                while j < N:
                    r[i], j = r[i] + u[j], j + strides[i]
        return r

    assert_equals_dense(tracer.jacobian(f, sparse=True)(X), 2 * np.triu(np.outer(strides, np.ones(N))))


@pytest.mark.parametrize(("f", "x"), [(lambda z: abs(z) ** 2, X + 2j), (lambda u: np.exp(1j * u), X)])
def test_complex_numbers(f, x):
    assert_equals_dense(tracer.jacobian(f, sparse=True)(x), tracer.jacobian(f)(x))


def test_a_fit_that_uses_it_can_be_differentiated():
    def total(p):
        def f(u):
            return u**3 + u - p * X

        return scipy.optimize.least_squares(f, np.zeros(N), tracer.jacobian(f, sparse=True)).x.sum()

    assert tracer.grad(total)(2.0) == pytest.approx((total(2.001) - total(1.999)) / 0.002, rel=1e-4)


def test_a_large_dense_jacobian_is_made_in_blocks():
    u = normal(1500)
    for f, size in ((lambda u: np.cumsum(u) ** 2, 1500), (lambda u: np.cumsum(u)[:-1] ** 2, 1499)):
        np.testing.assert_allclose(tracer.jacobian(f)(u), (2 * np.cumsum(u)[:, None] * np.tri(1500))[:size])


def test_an_op_with_no_rule_is_dense():
    @tracer.custom_vjp
    def shifted(u):
        return np.roll(u, 1)

    shifted.defvjp(lambda u: (np.roll(u, 1), None), lambda _, g: (np.roll(g, -1),))
    found = tracer.jacobian(lambda u: np.append(shifted(u[:5]), u[5:]), sparse=True)(X)
    assert found.nnz == 25 + N - 5
    assert_equals_dense(found, scipy.sparse.block_diag([np.roll(np.eye(5), 1, 0), np.eye(N - 5)]).toarray())


def test_it_can_be_used_and_differentiated_within_a_function():
    def newton_step(u):
        return np.sum(scipy.sparse.linalg.spsolve(tracer.jacobian(stencil, sparse=True)(u), stencil(u)))

    expected = tracer.grad(lambda u: np.sum(np.linalg.solve(tracer.jacobian(stencil)(u), stencil(u))))(X)
    np.testing.assert_allclose(tracer.function(tracer.grad(newton_step), engine="graph")(X), expected, rtol=1e-6)


@pytest.mark.parametrize("transform", [tracer.jacobian, tracer.hessian])
def test_what_cannot_fit_is_refused(transform):
    f = (lambda u: np.sum(u) * u) if transform is tracer.jacobian else lambda u: np.sum(u) ** 3
    with pytest.raises(tracer.TracerError, match="sparse=True"):
        transform(f)(np.ones(10**6))
    with pytest.raises(tracer.TracerError, match="is not sparse"):
        transform(f, sparse=True)(np.ones(10**6))


def test_the_products_of_a_long_loop_run_side_by_side():
    def rates(u):
        field, r = u.reshape(2, -1), np.zeros((2, 1500))
        for i in range(1500):
            for k in range(2):
                if field[k, i] > 0:
                    r[k, i] = field[k, i - 1] * field[1 - k, i]
                r[k, i] += np.sin(field[k, i])
        return r.ravel()

    def vectorised(u):
        field = u.reshape(2, -1)
        return (np.where(field > 0, np.roll(field, 1, 1) * field[::-1], 0) + np.sin(field)).ravel()

    looped, u = tracer.function(tracer.jacobian(rates, sparse=True), engine="native"), normal(3000)
    assert abs(looped(u) - tracer.jacobian(vectorised, sparse=True)(u)).max() < 1e-14
    stages = looped.explain().graph.stages("native")
    assert any(node.op.name == "transpose" for node in stages["batches_in_lanes"].nodes)
