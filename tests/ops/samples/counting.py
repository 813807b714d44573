import numpy as np

from tests.ops.table import integers, normal, positive, sample

x, weights, labels = normal(12), positive(12), integers(0, 5, 12)

sample(
    "numpy.histogram numpy.histogram_bin_edges",
    lambda x, w: [np.histogram(x, 3, weights=w, density=True), np.histogram_bin_edges(x, 2, (0, 1))],
    x,
    weights,
    is_large=True,
)
sample(
    "numpy.histogram2d numpy.histogramdd",
    lambda x, w: [np.histogram2d(x, w, [2, [0, 1, 3]], weights=w), np.histogramdd(x[:, None], 2)],
    x,
    weights,
    is_large=True,
)
sample(
    "numpy.bincount numpy.trim_zeros",
    lambda i, w: [np.bincount(i), np.trim_zeros(np.bincount(i + 1, w, 9)), np.histogram(i, "sqrt")],
    labels,
    weights,
    fixed_sizes=False,
)
sample(
    "numpy.unique numpy.unique_all numpy.unique_counts numpy.unique_inverse numpy.unique_values",
    lambda x, i: [
        np.unique(x[i]),
        np.unique(i.reshape(6, 2) // 3, return_counts=True, axis=0),
        [f(i) for f in (np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values)],
    ],
    x,
    labels,
    fixed_sizes=False,
)
sample("numpy.isin", lambda i, j: [np.isin(i, j), np.isin(j, [1.0, 2.5], invert=True)], labels, np.array([[3, 9, 1]]))
sample(
    "numpy.intersect1d numpy.union1d numpy.setdiff1d numpy.setxor1d",
    lambda x: [f(x[:4], x[2:6]) for f in (np.intersect1d, np.union1d, np.setdiff1d, np.setxor1d)],
    x,
    is_large=True,
    fixed_sizes=False,
)
