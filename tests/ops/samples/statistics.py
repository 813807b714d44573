import numpy as np

from tests.ops.table import complexes, normal, positive, sample

x = normal(3, 5)
some = np.array([True, False, True, True, True])

sample("numpy.var numpy.std numpy.ptp", lambda x: [x.var(), x.std(1, ddof=1, where=some), np.ptp(x, 0)], x)
sample("numpy.var numpy.corrcoef", lambda z: [z.var(0, keepdims=True), np.corrcoef(z)], complexes(2, 4))
sample("numpy.average", lambda x, w: [np.average(x), np.average(x, 1, w, returned=True)], x, positive(5))
sample("numpy.cov", lambda x, w: [np.cov(x, aweights=w), np.cov(x[0], w), np.corrcoef(x[0], w)], x, positive(5))
