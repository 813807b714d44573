"""Linear algebra at its edges: keywords, ties, singular matrices and errors."""

import numpy as np
import pytest
from numpy import linalg
from numpy.linalg import LinAlgError

import tracer
from tests.ops.table import Sample, complexes, integers, normal
from tests.ops.test_table import Trial
from tests.support import assert_same, central_difference, numeric_gradient, replayed

singular = np.array([[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [1.0, 0.0, 1.0]])
orders = [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]

VARIANTS = {
    "eigh": (lambda a: [linalg.eigh(a), linalg.eigh(a, "u"), linalg.eigvalsh(a)], (4, 4)),
    "eig": (lambda a: [linalg.eig(a), linalg.eigvals(a)], (2, 4, 4)),
    "svd": (lambda a: [linalg.svd(x, False) for x in (a, a.T, a[:3], a[:2], a[:4].T)], (7, 3)),
    "part of a full svd": (lambda a: linalg.svd(a)[0][:, :2], (5, 2)),
    "hermitian svd": (lambda a: [linalg.svd(a, hermitian=True), linalg.svd(a, True, False, True)], (2, 3, 3)),
    "qr": (lambda a: [linalg.qr(a), linalg.qr(a, "r"), linalg.qr(a.T, "complete")], (4, 2)),
    "complete qr": (lambda a: linalg.qr(a.real, "complete"), (3, 2)),
    "pinv": (lambda a: [linalg.pinv(a), linalg.pinv(a[:3], hermitian=True), linalg.pinv(a @ a.T, 1e-14)[0]], (3, 3)),
    "truncated pinv": (lambda a: [linalg.pinv(a, 0.6), linalg.pinv(a.T, rtol=0.6)], (4, 3)),
    "low-rank pinv": (lambda a: linalg.pinv(a[:, :2] @ a[:2], rtol=None), (5, 4)),
    "lstsq": (lambda a: [linalg.lstsq(a[:, :2], a[:, 2:]), linalg.lstsq(a.T, a[0], 0.5)], (5, 4)),
    "matrix norms": (lambda a: [linalg.norm(a, p, (2, 0), True) for p in orders], (3, 2, 4)),
    "cond": (lambda a: [linalg.cond(a, p) for p in orders], (2, 3, 3)),
    "vector norms": (lambda a: [linalg.vector_norm(a, axis=(0, 2), ord=p) for p in [0.5, 4, *orders[3:]]], (3, 2, 2)),
    "determinants": (lambda a: [linalg.det(a), linalg.slogdet(a), linalg.inv(a)], (2, 3, 3)),
    "cholesky": (lambda a: linalg.cholesky(a + 9 * np.eye(3)), (3, 3)),
    "broadcast solve": (lambda a: [linalg.solve(a, a[0]), linalg.solve(a[0], a)], (2, 3, 3)),
}


@pytest.mark.parametrize("make", [normal, complexes])
@pytest.mark.parametrize("name", VARIANTS)
def test_variants_match_numpy_and_finite_differences(name, make):
    call, shape = VARIANTS[name]
    trial = Trial(Sample([], call, (make(*shape),), 2, False, name))
    trial.check(trial.everything(trial.sample.args, []))


@pytest.mark.parametrize("a", [integers(1, 9, 3, 3), np.zeros((0, 0)), np.zeros((0, 3, 3)), normal(3, 3).astype(">f4")])
def test_unusual_matrices(a, compiled):
    names = "inv det slogdet eigh eigvalsh eig svd svdvals qr pinv matrix_norm".split()

    def everything(a):
        return [getattr(linalg, name)(a) for name in names]

    assert_same(replayed(everything)(a), everything(a))
    # NumPy 2.3.0 fails on a matrix without entries.
    rank = linalg.matrix_rank(a) if a.shape[-1] else np.intp(0)
    assert_same(replayed(lambda a: linalg.matrix_rank(a))(a), rank)


@pytest.mark.parametrize("a", [singular, np.outer([1.0, 2, 3], [1, 0, 1]), np.zeros((2, 2)), normal(4, 4)])
def test_three_derivatives_of_det(a):
    direction = normal(*a.shape, seed=1)

    def curvature(a):
        return tracer.jvp(slope, [a], [direction])[1]

    slope = tracer.grad(linalg.det)
    assert_same(slope(a), numeric_gradient(linalg.det, a), 1e-6, 1e-8)
    assert_same(curvature(a), central_difference(slope, [a], [direction]), 1e-6, 1e-8)
    if linalg.det(a):
        other = normal(*a.shape, seed=2)
        assert_same(tracer.jvp(curvature, [a], [other])[1], central_difference(curvature, [a], [other]), 1e-6, 1e-7)


def test_det_gradient_when_a_later_call_is_singular(compiled):
    gradient = tracer.function(tracer.grad(linalg.det))
    for a in (normal(3, 3), normal(3, 3), singular):
        assert_same(gradient(a), numeric_gradient(linalg.det, a), 1e-6, 1e-8)


@pytest.mark.parametrize(
    "vector",
    [lambda a: linalg.eigh(a)[1][:, 2], lambda a: linalg.svd(a)[2][0], lambda a: linalg.svd(a)[0].T[0]],
)
@pytest.mark.parametrize("repeated", [0.0, 2.0])
def test_a_simple_vector_beside_repeated_values(vector, repeated):
    def f(a):
        return vector(a)[0] * vector(a)[2] + vector(a)[1] * vector(a)[2]

    a, direction = np.diag([repeated, repeated, 7.0]), normal(3, 3)
    assert_same(replayed(tracer.grad(f), "graph")(a), numeric_gradient(f, a), 1e-6, 1e-8)
    assert_same(tracer.jvp(f, [a], [direction])[1], central_difference(f, [a], [direction]), 1e-6, 1e-8)


def test_vectors_of_repeated_values_give_nan_even_for_a_zero_cotangent():
    def logarithm(a):
        values, vectors = linalg.eigh(a)
        return np.sum((vectors * np.log(values)) @ vectors.T)

    assert np.isnan(tracer.grad(logarithm)(np.eye(2))[1, 0])


def test_spare_columns_of_a_full_basis_give_nan_only_if_used():
    a = normal(5, 2)
    assert np.isnan(tracer.grad(lambda a: linalg.svd(a)[0][0, 3])(a)).all()
    first = lambda a: np.sum(linalg.svd(a)[0][:, :2] ** 3)
    assert_same(tracer.grad(first)(a), numeric_gradient(first, a), 1e-6, 1e-8)


def test_functions_of_repeated_values_have_gradients():
    assert_same(tracer.grad(lambda a: np.sum(linalg.eigh(a)[0] ** 2))(np.eye(3)), 2 * np.eye(3))
    assert_same(tracer.grad(lambda a: linalg.norm(a, "nuc"))(np.eye(3)), np.eye(3))
    assert_same(tracer.grad(lambda a: np.sum(linalg.pinv(a)))(np.eye(3)), -np.ones((3, 3)))


@pytest.mark.parametrize(("order", "shape"), [(None, 3), (1, 3), (3, 3), (np.inf, 3), *((p, (2, 2)) for p in orders)])
def test_norms_are_flat_at_the_origin(order, shape):
    assert_same(tracer.grad(lambda x: linalg.norm(x, order))(np.zeros(shape)), np.zeros(shape))


def test_discarded_zero_distances_leave_the_hessian_finite():
    def energy(x):
        return np.sum(linalg.norm(x[:, None] - x, axis=-1)[~np.eye(3, dtype=bool)] ** 3)

    x, direction = normal(3, 2), normal(3, 2, seed=1)
    expected = central_difference(tracer.grad(energy), [x], [direction])
    assert_same(tracer.jvp(tracer.grad(energy), [x], [direction])[1], expected, 1e-6, 1e-7)


@pytest.mark.parametrize(
    ("f", "bad"),
    [
        (linalg.inv, singular),
        (lambda a: linalg.solve(a, np.zeros(3)), singular),
        (linalg.cholesky, -np.eye(3)),
        (linalg.svdvals, np.full((3, 3), np.nan)),
        (linalg.eig, np.full((3, 3), np.inf)),
    ],
)
def test_a_later_call_raises_numpys_error(f, bad, compiled):
    traced = tracer.function(f)
    traced(np.eye(3)), traced(np.eye(3))
    with pytest.raises(LinAlgError):
        traced(bad)


def test_results_whose_type_depends_on_the_data(compiled):
    def f(a):
        return linalg.eigvals(a[:2]), linalg.lstsq(a, np.ones(3))[1], linalg.cond(a[:2], 1)

    traced = tracer.function(f)
    for a in 2 * [np.array([[1.0, 0], [0, 2], [1, 1]]), np.array([[0.0, -1], [1, 0], [1, 1]]), np.ones((3, 2))]:
        assert_same(traced(a), f(a))


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (linalg.inv, LinAlgError),
        (lambda a: linalg.svd(a[0]), LinAlgError),
        (lambda a: linalg.solve(a[:, :2], a[0]), ValueError),
        (lambda a: linalg.det(a[:, :2].astype(np.float16)), TypeError),
        (lambda a: linalg.norm(a, 3), ValueError),
        (lambda a: linalg.norm(a[0], "fro"), ValueError),
        (lambda a: linalg.eigh(a[:, :2], "X"), ValueError),
        (lambda a: linalg.lstsq(a, a[0]), LinAlgError),
    ],
)
def test_mistakes_raise_what_numpy_raises(f, error):
    with pytest.raises(error):
        f(normal(2, 3))
    with pytest.raises(error):
        tracer.trace(f, tracer.Spec((2, 3)))


@pytest.mark.parametrize("order", [1.0, 2.0, 3.5])
def test_gradient_of_a_norm_with_respect_to_its_order(order):
    f = lambda p: linalg.norm(np.array([1.0, 0.0, -2.0]), p)
    assert_same(tracer.grad(f)(order), numeric_gradient(f, order), 1e-6)


def test_lstsq_maps_over_right_hand_sides():
    a, targets = normal(4, 2), normal(3, 4)
    assert_same(tracer.vmap(lambda b: linalg.lstsq(a, b)[0])(targets), linalg.lstsq(a, targets.T)[0].T)
