"""Functions and keywords that only the newer releases of NumPy have."""

import numpy as np
import pytest

from tests.ops.sweeps import assert_like_numpy, options, with_nan
from tests.ops.table import booleans, complexes, integers, normal

arrays = pytest.mark.parametrize(
    "x", [with_nan(normal(3, 40), (1, 2)), integers(0, 4, 3, 40), complexes(3, 40), booleans(3, 40), np.ones((3, 0))]
)


@arrays
def test_descending_order(x):
    for keywords in options(descending=[True, False, None], stable=[..., True], kind=[..., "stable"]):
        assert_like_numpy(np.sort, x, **keywords)
        assert_like_numpy(np.argsort, x, **keywords)
    assert_like_numpy(np.partition, x, kth=2, descending=True)
    assert_like_numpy(np.argpartition, x, kth=2, descending=True)


@arrays
@pytest.mark.skipif(not hasattr(np, "top_k"), reason="this NumPy has no top_k")
def test_top_k(x):
    for k in (-1, 0, 2, 30):
        for keywords in options(axis=[..., 0, None], mode=[..., "smallest", "middle"], sorted=[..., False]):
            assert_like_numpy(lambda x, k=k, keywords=keywords: np.top_k(x, k, **keywords), x)


@arrays
@pytest.mark.skipif(not hasattr(np, "minmax"), reason="this NumPy has no minmax")
def test_minmax(x):
    mask = booleans(*x.shape)
    for keywords in options(axis=[..., 1, (0, 1)], keepdims=[..., True], initial=[..., 1, (0, 1)], where=[..., mask]):
        assert_like_numpy(np.minmax, x, **keywords)
