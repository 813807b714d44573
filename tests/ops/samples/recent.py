import numpy as np

from tests.ops.table import normal, recent_sample

x = normal(3, 5)

recent_sample("numpy.minmax", lambda x: [np.minmax(x), np.minmax(x, 1, keepdims=True, initial=0.5)], x)
recent_sample(
    "numpy.top_k",
    lambda x: [
        *(np.top_k(x, 2), np.top_k(x, 2, axis=0, mode="smallest", sorted=False)),
        *(np.sort(x, descending=True), np.partition(x, 1, descending=True)),  # as recent as `top_k`
    ],
    x,
)
