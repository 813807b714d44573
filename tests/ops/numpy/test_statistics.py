import dataclasses

import numpy as np
import pytest

import tracer
from tests.ops.sweeps import assert_like_numpy, options, with_nan
from tests.ops.table import SAMPLES, complexes, integers, normal, positive
from tests.ops.test_table import Trial
from tests.support import assert_same, replayed

x = normal(4, 5)
gaps = with_nan(x, (0, 1), (2, 2), (2, 0), (..., 4))
some = np.array([True, False, True, True, True])
ARRAYS = [
    x,
    gaps,
    gaps.astype(np.float32),
    (x + 1).astype(np.float16),
    integers(0, 9, 4, 5).astype(np.int16),
    complexes(4, 5),
]
METHODS = """
    inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull linear
    median_unbiased normal_unbiased lower higher midpoint nearest unheard_of
""".split()

SWEEPS = [
    *[(f, {"axis": [..., 0], "ddof": [..., 1, 4.5], "where": [..., some]}) for f in (np.var, np.nanstd)],
    *[
        (f, {"dtype": [..., complex], "correction": [1], "mean": [..., x[:1]], "keepdims": [True]})
        for f in (np.std, np.nanvar)
    ],
    *[(f, {"axis": [..., 0, (1, 0)], "keepdims": [..., True]}) for f in (np.ptp, np.median, np.nanmedian, np.nanmean)],
    *[
        (f, {"axis": [..., 0], "initial": [..., 2], "where": [..., some]})
        for f in (np.nansum, np.nanprod, np.nanmin, np.nanmax)
    ],
    *[(f, {"axis": [..., 0, 1]}) for f in (np.nanargmin, np.nanargmax, np.nancumsum, np.nancumprod)],
    (np.average, {"axis": [..., 1], "weights": [..., [1, 2, 3, 4, 5], 0 * x], "returned": [True]}),
    (np.average, {"axis": [(1, 0)], "weights": [positive(5, 4)], "keepdims": [True]}),
    (np.cov, {"y": [..., x[0]], "rowvar": [..., False], "bias": [..., True]}),
    (np.cov, {"ddof": [..., 2], "fweights": [..., [1, 2, 0, 1, 3], x[0]], "aweights": [..., positive(5)]}),
    (np.corrcoef, {"y": [..., x], "rowvar": [..., False], "dtype": [..., np.complex64]}),
    *[
        (f, {"q": [1, 0.3, np.array([[0.2, 1]]), 101], "axis": [..., 0], "keepdims": [True]})
        for f in (np.quantile, np.nanpercentile)
    ],
    *[
        (
            f,
            {
                "q": [[0, 0.3, 1]],
                "axis": [1],
                "method": ["inverted_cdf", "linear"],
                "weights": [np.tile([0, 2, 1, 4, 0], (4, 1)), x],
            },
        )
        for f in (np.quantile, np.nanquantile)
    ],
    (np.percentile, {"q": [30], "axis": [0, 1], "method": ["inverted_cdf"], "weights": [[0, 2, 1, 4, 0]]}),
]


@pytest.mark.parametrize(("function", "choices"), SWEEPS)
def test_keywords_and_dtypes(function, choices):
    for keywords in options(**choices):
        for a in ARRAYS:
            assert_like_numpy(function, a, **keywords)


@pytest.mark.parametrize("function", [np.quantile, np.nanquantile])
def test_weights_that_are_all_zero_are_an_error(function):
    """As in later releases of NumPy. In 2.3.0 the answer comes from dividing zero by zero."""
    with pytest.raises(ValueError, match="all zero"):
        tracer.trace(lambda a: function(a, [0, 0.3, 1], axis=1, method="inverted_cdf", weights=0 * x), x)(x)


@pytest.mark.parametrize(
    "function", [np.var, np.median, np.nanmedian, np.nanmean, np.nanmax, np.average, np.cov, np.corrcoef]
)
def test_degenerate_shapes(function):
    for a in [x[0, 0], x[0, :0], x[0, :1], x[0], x[:1], x[:, :1], x[None]]:
        assert_like_numpy(function, a)


@pytest.mark.parametrize("method", METHODS)
def test_quantile_methods_on_and_between_their_steps(method):
    levels = np.arange(41) / 40
    for a in [normal(10), normal(1), integers(0, 5, 11), np.array([1, 2, 4, np.inf])]:
        assert_like_numpy(np.quantile, a, levels, method=method)
    assert_like_numpy(np.nanpercentile, gaps, 100 * levels, axis=0, method=method)


def test_xla_takes_the_same_side_of_each_step():
    every = lambda x, q: [np.quantile(x, q, method=method) for method in METHODS[:-1]]
    assert_like_numpy(every, normal(10), np.arange(101) / 100, engine="xla")


SKIPPING = [
    np.nansum,
    np.nanprod,
    np.nanmean,
    np.nanvar,
    np.nanstd,
    np.nanmin,
    np.nanmax,
    np.nancumsum,
    np.nancumprod,
    np.nanmedian,
    lambda x, axis: np.nanquantile(x, 0.9, axis),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", SKIPPING)
def test_nan_entries_contribute_exactly_zero(function):
    gradient = tracer.grad(lambda w: np.nansum(function(np.sin(w * gaps), axis=0)))(np.ones_like(gaps))
    assert np.all(gradient[np.isnan(gaps)] == 0)
    assert np.all(np.isfinite(gradient))


def test_a_constant_has_a_flat_deviation():
    assert_same(tracer.grad(np.std)(np.ones(3)), np.zeros(3))


def test_the_median_discards_the_other_values():
    assert_same(tracer.grad(lambda x: np.median(np.sqrt(x)))(np.array([9.0, 0, 4])), np.array([0, 0, 0.25]))


def test_a_bad_level_raises_on_a_later_call(compiled):
    quantile = tracer.function(lambda x, q: np.quantile(x, q))
    assert_same(replayed(quantile)(x, 0.5), np.median(x))
    with pytest.raises(ValueError, match="Quantiles must be"):
        quantile(x, 1.5)


FAMILIES = {f"tests.ops.samples.{name}" for name in ("counting", "scans", "statistics", "ufunc_methods")}
LONG_COMPOSITES = [s for s in SAMPLES if s.order == 1 and getattr(s.call, "__module__", None) in FAMILIES]


@pytest.mark.parametrize("sample", LONG_COMPOSITES, ids=lambda sample: sample.id)
def test_second_derivatives_that_are_slow_to_compile(sample):
    trial = Trial(dataclasses.replace(sample, order=2))
    trial.check(replayed(trial.everything, "graph")(sample.args, []))
