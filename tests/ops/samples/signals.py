import numpy as np
import scipy.fft
from numpy import polynomial
from scipy import signal, stats

from tests.ops.table import complexes, normal, positive, recent_sample, sample, uniform

x, z, long, short = normal(3, 4), complexes(3, 4), normal(7), normal(4, seed=1)


def transforms(names, arg, *rest, **keywords):
    """One row for several transforms, each in NumPy's spelling and in SciPy's."""
    functions = [getattr(module, name) for name in names.split() for module in (np.fft, scipy.fft)]
    dotted = " ".join(f"{library}.fft.{name}" for name in names.split() for library in ("numpy", "scipy"))
    sample(dotted, lambda a: [f(a, *rest, **keywords) for f in functions], arg)


transforms("fft ifft irfft hfft", z, 5, 0, "forward")
transforms("rfft ihfft fft irfft", x)
transforms("fft2 ifft2 irfft2 fftn ifftn irfftn fftshift ifftshift", z)
transforms("rfft2 rfftn", x, s=(5, 3), axes=(1, 0), norm="ortho")
sample(
    "numpy.fft.fftfreq numpy.fft.rfftfreq scipy.fft.fftfreq scipy.fft.rfftfreq",
    lambda d: [np.fft.fftfreq(5, d), np.fft.rfftfreq(6, d=d), scipy.fft.fftfreq(4, d), scipy.fft.rfftfreq(3, d)],
    0.3,
)

sample("numpy.convolve", lambda a, v: [np.convolve(a, v), np.convolve(v, a, "valid")], long, short)
sample("numpy.correlate", lambda a, v: np.correlate(a, v, "same"), short, complexes(5))
sample(
    "scipy.signal.convolve2d scipy.signal.correlate2d scipy.signal.fftconvolve",
    lambda a, v: [signal.convolve2d(a, v), signal.correlate2d(a, v, "same", "wrap"), signal.fftconvolve(a, v, "valid")],
    x,
    normal(2, 3),
)

sample(
    "scipy.signal.convolve scipy.signal.correlate",
    lambda a, v: [signal.convolve(a, v, "same"), signal.correlate(a, v, method="fft")],
    long,
    short,
    is_large=True,
)

knots = np.array([-1.0, -0.3, 0.4, 1.1])
sample("numpy.interp", lambda a, xp, fp, left: np.interp(a, xp, fp, left), x, knots, short, 0.5)
sample("numpy.interp", lambda a, xp, fp: np.interp(a, xp, fp, period=2.5), long, knots, complexes(4), is_large=True)

sample(
    "numpy.polyval numpy.polyadd numpy.polysub numpy.polyder numpy.polyint numpy.poly",
    lambda p, a: [
        np.polyval(p, a),
        np.polyadd(p, a),
        np.polysub(a, p),
        np.polyder(a, 2),
        np.polyint(p, 2, a),
        np.poly(p),
    ],
    short,
    long,
    is_large=True,
)
sample(
    "numpy.polymul numpy.polydiv",
    lambda u, v: [np.polymul(u, v), np.polydiv(u, v)],
    normal(5),
    short,
    is_large=True,
    fixed_sizes=False,
)
sample("numpy.roots", lambda p: np.roots(p), short, fixed_sizes=False)
sample(
    "numpy.polyfit",
    lambda a, y, w: np.polyfit(a, y, 2, w=w, cov=True),
    long,
    normal(7, seed=1),
    positive(7),
    is_large=True,
    fixed_sizes=False,
)

BASES = {
    "polynomial": "poly",
    "chebyshev": "cheb",
    "legendre": "leg",
    "laguerre": "lag",
    "hermite": "herm",
    "hermite_e": "herme",
}


def series(suffix, *args, **options):
    functions = [getattr(getattr(polynomial, module), prefix + suffix) for module, prefix in BASES.items()]
    dotted = " ".join(f"numpy.polynomial.{module}.{prefix}{suffix}" for module, prefix in BASES.items())
    sample(dotted, lambda *a: [f(*a) for f in functions], *args, **options)


def in_three_variables(module, prefix):
    f = getattr(getattr(polynomial, module), f"{prefix}valnd", None)
    dotted = f"numpy.polynomial.{module}.{prefix}valnd"
    recent_sample(dotted, lambda x, c: f((x[0], x[1], x[2]), c), normal(3, 2), normal(2, 2, 2), is_large=True)


series("val", normal(2), short, is_large=True)
series("val2d", normal(2), normal(2, seed=1), normal(2, 2), is_large=True)
for module, prefix in BASES.items():
    in_three_variables(module, prefix)
series("grid2d", normal(2), normal(3), normal(2, 2), is_large=True)


sample(
    "scipy.stats.entropy scipy.stats.pearsonr",
    lambda p, q: [stats.entropy(p), stats.entropy(p, q, base=2), *stats.pearsonr(p, q)],
    uniform(0.1, 1, 5),
    uniform(0.2, 2, 5),
    is_large=True,
)
CLASSES = "Polynomial Chebyshev Legendre Laguerre Hermite HermiteE".split()
sample(
    " ".join(f"numpy.polynomial.{name}" for name in CLASSES),
    lambda c, x: [getattr(polynomial, name)(c, domain=[0, 3])(x) for name in CLASSES],
    normal(3),
    normal(2),
    is_large=True,
)
