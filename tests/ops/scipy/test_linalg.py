"""The keywords and errors of `scipy.linalg` and `scipy.spatial.distance`."""

import numpy as np
import pytest
from scipy import linalg
from scipy.spatial import distance

import tracer
from tests.ops.sweeps import options
from tests.ops.table import Sample, complexes, integers, normal
from tests.ops.test_table import Trial
from tests.support import assert_same
from tracer.interop.lazy import scipy_is_before

STRUCTURES = ["gen", "diagonal", "lower triangular", "upper triangular", "sym", "her", "pos"]
METRICS = "euclidean sqeuclidean cityblock chebyshev cosine correlation canberra braycurtis seuclidean mahalanobis"
SIDES = (False, True)
INVERSES = [{}] if scipy_is_before("1.17.0") else [{}, *options(assume_a=STRUCTURES, lower=SIDES)]

VARIANTS = {
    "solve": lambda a, b: [
        linalg.solve(a, b, lower, assume_a=structure) for structure in [*STRUCTURES, "tridiagonal"] for lower in SIDES
    ],
    "transposed": lambda a, b: [linalg.solve(a.real, b.real, assume_a=s, transposed=True) for s in STRUCTURES],
    "inv": lambda a, b: [linalg.inv(a, **keywords) for keywords in INVERSES],
    "triangular": lambda a, b: [linalg.solve_triangular(a, b, t, lower, t == 1) for t in (0, 1, 2) for lower in SIDES],
    "cholesky": lambda a, b: [(linalg.cholesky(a, s), linalg.cho_solve((a, s), b[:, 0])) for s in SIDES],
    "lu": lambda a, b: [linalg.lu_solve(linalg.lu_factor(a[[2, 0, 3, 1]]), b, trans) for trans in (0, 1, 2)],
    "banded": lambda a, b: [linalg.solve_banded((2, 1), a + 2, b), linalg.solve_banded((0, 1), a[:2] + 2, b[:, 0])],
    "functions": lambda a, b: [
        linalg.expm(np.stack([-a, a / 9])),
        linalg.sqrtm(a),
        linalg.solve_sylvester(a, b[:2], b),
    ],
    "eigh": lambda a, b: [
        *(without_signs(*linalg.eigh(a, metric, lower=lower)) for metric in (None, a[::-1, ::-1]) for lower in SIDES),
        linalg.eigvalsh(a, subset_by_index=(1, 2)),
    ],
    "svd": lambda a, b: [linalg.svd(b, False), linalg.pinv(a, atol=3, return_rank=True), linalg.eigvals(a)],
    "qr": lambda a, b: [linalg.qr(b, mode="economic"), linalg.qr(b, mode="r")],
    "lstsq": lambda a, b: [
        *(linalg.lstsq(b, a), linalg.lstsq(b, a[0]), linalg.lstsq(b.T, b[0]), linalg.lstsq(a, b, cond=0.35)),
        linalg.lstsq(b, a[0], lapack_driver="gelsy")[:3],
    ],
    "norm": lambda a, b: [linalg.norm(a[0]), linalg.norm(a, 1), linalg.norm(a, axis=0)],
    "special": lambda a, b: [linalg.toeplitz(a[0]), linalg.hankel(a[0], b[0]), linalg.block_diag(a[None], [1, 2], b)],
    "distances": lambda a, b: [
        *(distance.cdist(b.real, a.real[:, :2], metric) for metric in METRICS.replace("correlation", "").split()),
        *(distance.pdist(a.real[:, :3], metric) for metric in METRICS.replace("mahalanobis", "").split()),
        distance.pdist(a.real, "minkowski", p=3),
        distance.squareform(distance.cdist(b.real, b.real)),
    ],
}


def without_signs(values, vectors):
    """SciPy's default driver picks signs by rounding noise, which finite differences cannot follow."""
    return values, vectors * vectors[0].real


def operands(make):
    return 0.4 * make(4, 4) + np.diag([2.0, 3.5, 5.0, 7.0]), make(4, 2)


@pytest.mark.parametrize("make", [normal, complexes])
@pytest.mark.parametrize("name", VARIANTS)
def test_variants_match_scipy_and_finite_differences(name, make):
    trial = Trial(Sample([], VARIANTS[name], operands(make), 2, False, name))
    with tracer.use_engine("eager"):
        trial.check(tracer.function(trial.everything)(trial.sample.args, []))


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float32])
def test_dtypes_follow_scipy(dtype):
    def f(a):
        single = [linalg.inv, linalg.det, linalg.cholesky, linalg.expm, linalg.svdvals, linalg.eigvalsh, linalg.pinv]
        single.append(lambda a: linalg.lstsq(a[:, :2], a[0]))
        return [g(a) for g in single], linalg.solve(a, a[0]), linalg.cho_solve((a, True), a), distance.pdist(a)

    a = (integers(0, 2, 3, 3) + 3 * np.eye(3)).astype(dtype)
    assert_same(tracer.trace(f, a)(a), f(a))


@pytest.mark.parametrize(
    ("f", "bad", "error"),
    [
        (lambda a: linalg.solve(a, np.ones(2)), np.diag([1, np.inf]), ValueError),
        (lambda a: linalg.solve(a, np.ones(2), assume_a="pos"), -np.eye(2), linalg.LinAlgError),
        (lambda a: linalg.solve_triangular(a, np.zeros(2)), np.zeros((2, 2)), linalg.LinAlgError),
        (lambda a: distance.squareform(1 - a), np.tri(2), ValueError),
    ],
)
def test_a_graph_raises_scipys_error(f, bad, error, compiled):
    graph = tracer.trace(f, np.eye(2))
    for call in (f, graph):
        with pytest.raises(error):
            call(bad)


def test_expm_gradient_keeps_its_accuracy_for_a_huge_cotangent():
    a, weights = normal(3, 3), 1e30 * normal(3, 3, seed=1)
    found = tracer.grad(lambda a: np.sum(weights * linalg.expm(a)))(a)
    assert_same(found, linalg.expm_frechet(a.T, weights, compute_expm=False))


def test_the_vector_norm_does_not_overflow():
    x = np.array([3e200, 4e200])
    assert_same(tracer.value_and_grad(lambda x: linalg.norm(x))(x), (5e200, np.array([0.6, 0.8])))


def test_an_untraced_metric_is_refused_by_name():
    with pytest.raises(tracer.TracerError, match="jensenshannon"):
        tracer.grad(lambda x: distance.pdist(x, "jensenshannon").sum())(np.ones((2, 2)))
