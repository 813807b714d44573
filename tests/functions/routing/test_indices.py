"""Calls that find indices take values with a derivative, and lose none in what else they give."""

import numpy as np
import pytest
import scipy.optimize
import scipy.signal
import scipy.sparse
from scipy.sparse import csgraph
from scipy.spatial import ConvexHull, Delaunay, KDTree, cKDTree

import tracer
from tests.support import assert_same, numeric_gradient

points = np.random.default_rng(0).random((9, 2))
fixed = KDTree(np.random.default_rng(1).random((5, 2)))


def pairs(x):
    i, j = cKDTree(x).query_pairs(0.5, output_type="ndarray").T
    return np.sum((x[i] - x[j]) ** 2) + sum(x[a, 0] * x[b, 1] for a, b in sorted(KDTree(data=x).query_pairs(0.3)))


def balls(x):
    tree = KDTree(x)
    near, across = tree.query_ball_point(x, r=0.4, return_sorted=True), tree.query_ball_tree(KDTree(x + 0.1), 0.3)
    return sum(np.sum(tree.data[a] ** 2) * x[i, 0] + len(across[i]) for i, a in enumerate(near)) / tree.n


def distances(x):
    others, nearest = cKDTree(x).query(x, k=3)
    bounded, _ = KDTree(x, boxsize=1.0).query(fixed.data, 2, p=1, distance_upper_bound=0.3)
    total = np.sum(others[:, 1:] * x[nearest[:, 1]]) + np.sum(np.where(np.isfinite(bounded), bounded, 0))
    return total + np.sum(fixed.query(x)[0]) + fixed.query(x[0])[0] * fixed.query([x[1, 0], 0.5], k=[2])[0][0]


def triangles(x):
    corners, rim = x[Delaunay(x).simplices], ConvexHull(x).vertices
    return np.sum(np.linalg.det(corners[:, 1:] - corners[:, :1]) ** 2) + np.sum(x[rim] * np.roll(x[rim], 1, 0))


def graphs(x):
    weights = np.where(x @ x.T > 0.6, x @ x.T, 0)
    count, labels = csgraph.connected_components(weights)
    order = csgraph.reverse_cuthill_mckee(scipy.sparse.csr_array(weights))
    return np.sum(x[labels == 0]) * count + x[order, 0] @ np.arange(9)


def assignment(x):
    costs = np.sum((x[:5, None] - fixed.data) ** 2, -1)
    return costs[scipy.optimize.linear_sum_assignment(costs)].sum()


def peaks(x):
    at, found = scipy.signal.find_peaks(x.ravel(), height=0.1, threshold=0, width=0, rel_height=0.4)
    lows = scipy.signal.argrelmin(x[:, 0])[0]
    return np.sum(x.ravel()[at]) + sum(np.sum(value**2.0) for value in found.values()) + np.sum(x[lows])


@pytest.mark.parametrize("f", [pairs, balls, distances, triangles, graphs, assignment, peaks])
def test_value_and_gradient(f):
    step = tracer.value_and_grad(f)
    traced = tracer.function(step)
    for run, x in ((step, points), (traced, points), *((traced, points * x) for x in (0.9999, 0.9998, 0.7))):
        assert_same(run(x), (f(x), numeric_gradient(f, x)), rtol=1e-6, atol=1e-5)
    assert traced.explain().replays >= 1


@pytest.mark.parametrize(
    "f",
    [
        lambda x: ConvexHull(x).volume,
        lambda x: Delaunay(x).transform.sum(),
        lambda x: cKDTree(x).maxes.sum(),
        lambda x: fixed.sparse_distance_matrix(KDTree(x), 1.0).sum(),
        lambda x: csgraph.shortest_path(x @ x.T).sum(),
    ],
)
def test_other_numbers_are_refused_and_the_remedy_works(f):
    with pytest.raises(tracer.TracerError, match=r"tracer\.numerical"):
        tracer.grad(f)(points)
    assert_same(tracer.grad(tracer.numerical(f))(points), numeric_gradient(f, points), rtol=1e-4)


def test_a_tree_that_is_kept_is_scipys_own():
    kept = []
    traced = tracer.function(tracer.grad(lambda x: kept.append(KDTree(x)) or x.sum()))
    for scale in (1.0, 2.0):
        traced(points * scale)
        assert type(kept[-1]) is KDTree
        assert_same(kept[-1].data, points * scale)
