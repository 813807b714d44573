import numpy as np

from tests.ops.table import complexes, integers, normal, sample

x = normal(3, 5)
ties = integers(0, 4, 2, 40)

sample("numpy.sort numpy.sort_complex", lambda x, z: [np.sort(x, 0), np.sort_complex(z)], x, complexes(4))
sample("numpy.partition numpy.argpartition", lambda x: [np.partition(x, 2), x.argpartition([1, -2], None)], x)
sample(
    "numpy.argsort numpy.lexsort",
    lambda i: [i.argsort(), np.argsort(i, None, stable=True), np.lexsort(i), np.lexsort((i[0] > 1, i[1] * 0.5))],
    ties,
)
sample(
    "numpy.searchsorted numpy.digitize",
    lambda t, x: [t.searchsorted(x), np.searchsorted(t, t[1], "right"), np.digitize(x, t[::-1], True)],
    np.array([-1, 0, 0.3, 1]),
    x,
)
