import numpy as np
import pytest

import tracer
from tests.ops.sweeps import assert_like_numpy, options, with_nan
from tests.ops.table import booleans, complexes, integers, normal, positive
from tests.support import assert_same

ties = integers(-2, 3, 6, 30)
awkward = with_nan(ties * np.sign(normal(6, 30)), (0, 1), (3, 7), (3, 9))  # with zeros of both signs
ARRAYS = [
    ties,
    awkward,
    awkward.astype(np.float32),
    np.round(complexes(6, 30)),
    booleans(6, 30),
    ties[0],
    ties[:0],
    ties[0, 0],
]

SWEEPS = [
    *[(f, {"axis": [..., 0, None], "kind": [..., "stable", "heapsort", "bogus"]}) for f in (np.sort, np.argsort)],
    *[(f, {"kth": [2, [-1, 3], 99], "axis": [..., None]}) for f in (np.partition, np.argpartition)],
    (np.sort_complex, {}),
    (np.lexsort, {"axis": [..., 1]}),
    (np.unique, {"axis": [..., 0, -1], "equal_nan": [..., False], "sorted": [..., False]}),
    (np.unique, {"axis": [..., 1], "return_index": [True], "return_inverse": [True], "return_counts": [True]}),
    (np.isin, {"test_elements": [[], [[0, 2], [7, 2]], [np.nan, 1.0]], "invert": [..., True], "kind": [..., "table"]}),
    *[(f, {"ar2": [[], [2, 9, 2, 0], [np.nan, 1]]}) for f in (np.union1d, np.setdiff1d, np.setxor1d)],
    (np.intersect1d, {"ar2": [[], [2, 9, 2, 0]], "return_indices": [..., True]}),
]


@pytest.mark.parametrize(("function", "choices"), SWEEPS)
def test_keywords_and_dtypes(function, choices):
    for keywords in options(**choices):
        for a in ARRAYS:
            assert_like_numpy(function, a, **keywords)


def test_ties_and_nan_on_xla():
    def orders(x):
        table = np.sort(x[3])
        found = [np.argsort(x), np.argsort(x, stable=True), np.argpartition(x, 9), np.lexsort(x), np.unique_all(x)]
        return table, found, np.searchsorted(table, x), np.searchsorted(table, x, "right")

    assert_like_numpy(orders, awkward, engine="xla")


def test_searching_a_table_that_is_out_of_order(compiled):
    table, values = normal(20), normal(9)
    assert_same(tracer.function(lambda a, v: a.searchsorted(v))(table, values), table.searchsorted(values))


def test_searching():
    for keywords in options(side=[..., "right", "middle"], sorter=[np.argsort(ties[0])]):
        assert_like_numpy(np.searchsorted, ties[0], awkward, **keywords)
    for bins in [[-1, 0, 0, 2], [2, 1, -1], [1, 1], [0, 2, 1], [], [[1]]]:
        for right in (False, True):
            assert_like_numpy(np.digitize, awkward, np.array(bins), right=right)


def test_searching_for_a_scalar_gives_a_scalar():
    assert type(tracer.trace(lambda a: np.searchsorted(a, 1), ties[0])(ties[0])) is np.intp


def test_sets_known_to_be_distinct():
    for function in (np.intersect1d, np.setdiff1d, np.setxor1d):
        assert_like_numpy(function, np.array([5, 1, 3]), np.array([3.0, 0, 5]), assume_unique=True)


def test_trim_zeros():
    block = np.pad(positive(2, 2), [(1, 0), (2, 1)])
    for keywords in options(trim=[..., "f", "B", "x"], axis=[..., 0, -1]):
        for a in [block, block[0], block[1], 0 * block]:
            assert_like_numpy(np.trim_zeros, a, **keywords)


def test_bincount():
    for labels in [ties[0] + 2, ties[0], ties[0, :0], ties[0] > 0, ties + 2, awkward[0]]:
        for keywords in options(weights=[..., ties[1], ties[1, :3]], minlength=[..., 9, -1]):
            assert_like_numpy(np.bincount, labels, **keywords)


def test_histogram():
    for a in [ties, awkward, normal(6, 30).astype(np.float32), np.ones((6, 30)), ties[:0]]:
        for keywords in options(bins=[..., "auto", [-1, 0, 2], [1, 0], 0], range=[..., (-1, 1.5), (2, 1)]):
            assert_like_numpy(np.histogram, a, **keywords)
        for keywords in options(weights=[ties + 3, positive(6, 30)], density=[..., True]):
            assert_like_numpy(np.histogram, a, **keywords)


def test_histograms_of_several_variables():
    for keywords in options(
        bins=[3, [2, 4], [-2, 0, 1], [[0, 1], 3]], range=[..., [(0, 2), None]], density=[..., True]
    ):
        assert_like_numpy(np.histogram2d, ties[0], normal(30), **keywords)
        assert_like_numpy(np.histogramdd, ties[:2].T, weights=positive(30), **keywords)


def test_values_on_bin_edges_on_xla():
    assert_like_numpy(lambda x: [np.histogram(x, n) for n in (10, 30, 70)], np.linspace(-0.7, 1.4, 211), engine="xla")


def test_a_new_number_of_distinct_values(compiled):
    gradient = tracer.function(tracer.grad(lambda x: np.sum(np.unique(x) ** 2)))
    assert_same(gradient(np.array([3.0, 1, 2])), np.array([6.0, 2, 4]))
    assert_same(gradient(np.array([3.0, 1, 3])), np.array([6.0, 2, 0]))
