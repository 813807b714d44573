import numpy as np
import pytest

import tracer
from tests.ops.sweeps import assert_like_numpy, options
from tests.ops.table import booleans, integers, positive
from tests.support import assert_same

BINARY = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and (f.nin, f.nout, f.signature) == (2, 1, None)}, key=str
)
ARRAYS = [positive(2, 5), integers(1, 4, 2, 5).astype(np.int32), booleans(2, 5)]
every_ufunc = pytest.mark.parametrize("ufunc", BINARY, ids=lambda f: f.__name__)


def updated(a, *args, ufunc):
    a = a.copy()
    ufunc.at(a, *args)
    return a


def reduced_rows(ufunc, a):
    """With AVX-512, NumPy's `power`, `arctan2` and `ldexp` skip terms when they reduce along the innermost axis."""
    return ufunc.reduce(np.ascontiguousarray(a.T), axis=0)


@every_ufunc
def test_methods_follow_numpy(ufunc):
    def rows(a):
        return reduced_rows(ufunc, a)

    def segments(a, _):
        return np.stack([rows(a[:, part]) for part in np.s_[0:3, 3:4, 3:4, 1:]], axis=1)

    for a in ARRAYS:
        assert_like_numpy(ufunc.reduce, a, axis=1, reference=rows)
        for keywords in [{"axis": None, "keepdims": True}, {"initial": 1, "where": booleans(5)}]:
            assert_like_numpy(ufunc.reduce, a, **keywords)
        assert_like_numpy(ufunc.reduce, a[:0])
        assert_like_numpy(ufunc.accumulate, a, axis=-1)
        assert_like_numpy(ufunc.outer, a, a[0])
        assert_like_numpy(ufunc.reduceat, a, np.array([0, 3, 3, 1]), axis=1, reference=segments)
        assert_like_numpy(updated, a[0], np.array([4, 0, -1, 4, 1]), a[1], ufunc=ufunc)


@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.multiply, np.maximum])
def test_at_with_every_kind_of_index_and_value(ufunc):
    indices = [1, (0, 2), [1, 1], ([0, 0, 1], [2, 2, 4]), (slice(None), [3, 3]), booleans(2, 5), [], [7]]
    for a in ARRAYS:
        for index in indices:
            for value in [2, np.float32(1.5), positive(5)]:
                assert_like_numpy(lambda a, v, i=index: updated(a, i, v, ufunc=ufunc), a, value)


def test_at_with_a_unary_ufunc():
    assert_like_numpy(updated, positive(3), np.array([0, 2, 0]), ufunc=np.sqrt)


def test_at_writes_through_a_view_into_a_new_array(engine):
    def loss(x):
        totals = np.zeros((2, 2))
        np.add.at(totals[1], [0, 1, 0], x)
        return np.sum(totals**2)

    assert_same(tracer.function(tracer.grad(loss))(np.array([1.0, 2, 3])), np.array([8.0, 4, 8]))


def test_reduceat_with_constant_indices():
    for keywords in options(indices=[[1, 3], [3, 1], [], [5], [-1]], axis=[1], dtype=[..., np.float32]):
        for a in ARRAYS:
            assert_like_numpy(np.add.reduceat, a, **keywords)


def test_impossible_terms_of_a_log_sum_get_zero():
    assert_same(tracer.grad(lambda x: np.logaddexp.reduce(x))(np.array([-np.inf, -np.inf, 1])), np.array([0.0, 0, 1]))


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum, np.logaddexp, np.logical_xor])
def test_graphs_grow_at_most_with_the_logarithm(ufunc):
    def methods(x, i):
        return ufunc.reduce(x), ufunc.accumulate(x), ufunc.reduceat(x, i), updated(x, i, x, ufunc=ufunc)

    def nodes(n):
        return len(
            tracer.trace(methods, tracer.Spec(n, bool if ufunc is np.logical_xor else float), tracer.Spec(n, int)).nodes
        )

    assert nodes(64**2) <= 2 * nodes(64)
