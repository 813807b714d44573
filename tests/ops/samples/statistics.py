import numpy as np

from tests.ops.table import complexes, normal, positive, sample

x = normal(3, 5)
some = np.array([True, False, True, True, True])

sample("numpy.var numpy.std numpy.ptp", lambda x: [x.var(), x.std(1, ddof=1, where=some), np.ptp(x, 0)], x)
sample("numpy.var numpy.corrcoef", lambda z: [z.var(0, keepdims=True), np.corrcoef(z)], complexes(2, 4), is_large=True)
sample("numpy.average", lambda x, w: [np.average(x), np.average(x, 1, w, returned=True)], x, positive(5))
sample(
    "numpy.cov",
    lambda x, w: [np.cov(x, aweights=w), np.cov(x[0], w), np.corrcoef(x[0], w)],
    x,
    positive(5),
    is_large=True,
)
sample(
    "numpy.median numpy.quantile numpy.percentile",
    lambda x, q: [np.median(x[:, :4], 1), np.quantile(x, q, 1), np.percentile(x, 40, method="nearest")],
    x,
    np.array([0.1, 0.6]),
    is_large=True,
)


def with_gaps(*functions):
    gaps = np.where(np.eye(3, 5), np.nan, 0)
    return lambda x: [f(x + gaps, axis=1) for f in functions]


for names in ["nansum nanprod nancumsum nancumprod", "nanmean nanvar nanstd", "nanmin nanmax nanargmin nanargmax"]:
    sample(" ".join(f"numpy.{n}" for n in names.split()), with_gaps(*(getattr(np, n) for n in names.split())), x)
sample(
    "numpy.nanmedian numpy.nanquantile numpy.nanpercentile",
    with_gaps(
        np.nanmedian,
        lambda a, axis: np.nanquantile(a, 0.3, axis, method="inverted_cdf", weights=np.abs(x)),
        lambda x, axis: np.nanpercentile(x, [10, 70], axis),
    ),
    x,
    is_large=True,
)
