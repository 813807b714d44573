import numpy as np

from tests.ops.table import booleans, complexes, integers, normal, positive, sample, uniform

x, y, z, w = normal(2, 3), normal(3, seed=1), complexes(3), complexes(3, seed=1)
i, j = integers(-9, 9, 2, 3), integers(1, 5, 3)


def each(names, *args, **options):
    """One row for several ufuncs, whose results are each checked."""
    ufuncs = [getattr(np, name) for name in names.split()]
    sample(" ".join(f"numpy.{name}" for name in names.split()), lambda *a: [f(*a) for f in ufuncs], *args, **options)


for names in [
    "exp exp2 expm1 square reciprocal",
    "sin cos tan arctan",
    "sinh cosh tanh arcsinh",
    "negative positive absolute sign conjugate",
]:
    each(names, x)
    each(names, z)
each("log log2 log10 log1p sqrt", positive(2, 3))
each("log log2 log10 log1p sqrt", z)
each("arcsin arccos arctanh", uniform(-0.9, 0.9, 3))
each("arcsin arccos arctanh arccosh", z)
each("arccosh", uniform(1.2, 3, 3))
each("cbrt fabs deg2rad rad2deg degrees radians modf frexp", x)
each("floor ceil trunc rint signbit spacing isfinite isinf isnan", 3 * x)
each("isfinite isinf isnan signbit", np.array([np.nan, np.inf, -np.inf, -0.0]), order=0)
each("exp sqrt absolute square sign floor reciprocal negative bitwise_count invert logical_not", j)
each("exp log sqrt tanh reciprocal absolute", 0.7)
each("exp tanh square", x.astype(np.float16))

each("add subtract multiply divide", x, y)
each("add subtract multiply divide power float_power", z, w)
each("add subtract multiply divide power", y, w)
each("add subtract multiply divide power maximum", 0.7, 1.3)
each("add multiply divide maximum", x.astype(np.float32), j.astype(np.int8))
each("power float_power", positive(2, 3), y)
each("remainder fmod floor_divide divmod", 5 * x, y)
each("logaddexp logaddexp2 arctan2 hypot", x, y)
each("maximum minimum fmax fmin", x, y)
each("maximum minimum fmax fmin", np.array([np.nan, 1.0, np.nan]), np.array([1.0, np.nan, np.nan]), order=0)
each("copysign heaviside nextafter", x, y)
each("ldexp", x, j)
each("less less_equal greater greater_equal equal not_equal", i, j * 1.0)
each("logical_and logical_or logical_xor", x * booleans(2, 3), booleans(3))
each("bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm", i, j)
each("add subtract multiply divide power floor_divide remainder fmod", i, j)
each("add multiply maximum bitwise_xor", booleans(2, 3), booleans(3))

sample("numpy.power", lambda x: [x**2, x**3, x**-1, x**0.5, x**0, x**1, 2**x, x**1.7], positive(3))
sample("numpy.power", lambda x, n: x**n, x, j)
sample("numpy.add", lambda a, b: [a + b, a - 2, 3 * b, a / b, -a, abs(b), a // b, a % b, a < b], 2.5, 1.5)
sample("numpy.add", lambda x, y: np.add(x, y, dtype=np.float32), x, y)
sample("numpy.add", lambda x, y: np.add(x, y, out=2 * x, where=y > 0), x, y)
sample("numpy.multiply", lambda x: [x * [1, 2, 3], (1.0, 2.0, 3.0) - x, np.multiply([x[0, 0], 1.0, 2.0], x)], x)
sample("numpy.where", lambda x, y: [np.where(x > 0, x, y), np.where(x > 0, 0, y), np.where(y, 1, 2.0)], x, y)
sample("numpy.clip", lambda x, y: [np.clip(x, -0.5, 0.5), x.clip(y), np.clip(x, None, y), np.clip(x, max=0)], x, y)
sample("numpy.angle numpy.real numpy.imag", lambda z: [np.angle(z), np.angle(z, deg=True), z.real, z.imag], z)
sample("numpy.angle numpy.real numpy.imag", lambda x: [np.angle(x), np.real(x), np.imag(x)], x)
