import numpy as np

from tests.ops.table import booleans, complexes, integers, normal, sample

x = normal(2, 3, 4)
some = np.array([True, False, True, True])

for name in ["sum", "mean", "max", "min", "amax", "amin"]:
    f = getattr(np, name)
    sample(f"numpy.{name}", lambda x, f=f: [f(x), f(x, -1), f(x, (0, 2), keepdims=True), f(x[0, 0, 0])], x)
sample("numpy.sum", lambda x: [x.sum(1, initial=2.0, where=some), x.mean((0, 2), where=some)], x)
sample("numpy.sum", lambda z: [z.sum(0), z.mean()], complexes(2, 3))
sample(
    "numpy.sum",
    lambda i: [i.sum(), i.sum(0, np.int8), i.mean(1), i.max(), (i > 0).sum()],
    integers(-9, 9, 2, 3).astype(np.int16),
)
sample("numpy.mean", lambda x: [x.mean(), x.sum(0, dtype=np.float32)], x.astype(np.float16))
sample("numpy.max", lambda x: [x.max(1, initial=0.3), x.min(2, initial=9, where=some), x[:0].max(initial=1)], x)
sample("numpy.prod", lambda i: [i.prod(), i.prod(0, keepdims=True), i.prod(initial=2)], integers(-4, 4, 2, 3))
sample(
    "numpy.any numpy.all", lambda b: [b.any(), b.all(0), np.any(b, 1, keepdims=True, where=some[:3])], booleans(2, 3)
)
sample("numpy.count_nonzero", lambda b: [np.count_nonzero(b), np.count_nonzero(b * 2.0, 1)], booleans(2, 3))
sample("numpy.argmax numpy.argmin", lambda x: [x.argmax(), x.argmin(1), np.argmax(x, -1, keepdims=True)], x)
