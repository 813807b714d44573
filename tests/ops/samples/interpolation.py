import numpy as np
from scipy import interpolate

from tests.ops.table import normal, sample

knots, heights, points = np.array([0.0, 0.7, 1.3, 2.2, 3.0]), normal(5), np.array([0.3, 1.9])
other = np.array([0.0, 1.0, 2.5])


def row(names, call, *args):
    sample(" ".join(f"scipy.interpolate.{name}" for name in names.split()), call, *args)


def local_cubics(y):
    curves = interpolate.PchipInterpolator(other[:2], y[:2]), interpolate.CubicHermiteSpline(other[:2], y[:2], y[1:])
    akima = interpolate.Akima1DInterpolator(other, y)
    return interpolate.pchip_interpolate(other[:2], y[:2], 0.5) + akima(0.3) + sum(curve(0.3) for curve in curves)


def fitpack(y):
    tck = interpolate.splrep(knots, y, k=1)
    curves = interpolate.UnivariateSpline(knots, y, s=0, k=1), interpolate.InterpolatedUnivariateSpline(knots, y, k=1)
    return interpolate.splev(points, tck) + interpolate.splint(0.1, 2.0, tck) + sum(curve(points) for curve in curves)


def surfaces(z):
    surface = interpolate.RectBivariateSpline(knots, other, z, kx=1, ky=1)
    return interpolate.interpn([knots, other], z, points) + surface(points, other)


row("CubicSpline", lambda y, x: interpolate.CubicSpline(knots, y)(x), heights, points)
row(
    "PPoly PPoly.construct_fast",
    lambda c, x: interpolate.PPoly.construct_fast(interpolate.PPoly(c, other).c, other)(x),
    normal(3, 2),
    points,
)
row("PchipInterpolator pchip_interpolate Akima1DInterpolator CubicHermiteSpline", local_cubics, normal(3))
row("make_interp_spline", lambda y: interpolate.make_interp_spline(knots, y)(points), heights)
row(
    "BSpline BSpline.construct_fast",
    lambda t, c, x: interpolate.BSpline.construct_fast(*interpolate.BSpline(t, c, 1).tck)(x),
    knots,
    normal(3),
    points,
)
row("interp1d", lambda y, x: interpolate.interp1d(knots, y)(x), normal(2, 5), points)
row("splrep splev splint UnivariateSpline InterpolatedUnivariateSpline", fitpack, heights)
row(
    "RegularGridInterpolator",
    lambda z, x: interpolate.RegularGridInterpolator((knots, other), z)(x),
    normal(5, 3),
    points,
)
row("interpn RectBivariateSpline", surfaces, normal(5, 3))
