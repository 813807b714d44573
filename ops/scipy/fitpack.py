"""The splines of FITPACK. Any can be evaluated at traced points, and those that interpolate can have traced data."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.interop.overrides import Unsupported, implements
from tracer.interop.surrogates import public
from tracer.ops.primitives.casts import asarray
from tracer.ops.primitives.elementwise import keep_op
from tracer.ops.primitives.indexing import resized
from tracer.ops.primitives.shapes import broadcast, reshape
from tracer.ops.primitives.splines import scipy_interpolate
from tracer.ops.primitives.validity import insist
from tracer.ops.scipy.bases import spline_stencil, weighted
from tracer.ops.scipy.curves import Interpolator, clamped, flat_points, held, laid_out
from tracer.ops.scipy.splines import BasisSpline, bspline_of, interpolating_spline
from tracer.spec import Array, broadcast_shapes

_BEYOND = ("extrapolate", "zeros", "raise", "const")


def _extension(ext: Any) -> int:
    if ext not in (*_BEYOND, *range(4)):
        raise ValueError(f"Unknown extrapolation mode {ext}.")
    return _BEYOND.index(ext) if isinstance(ext, str) else int(ext)


def _is_bspline(tck: Any) -> bool:
    return isinstance(tck, scipy_interpolate.BSpline)


def _spline(tck: Any) -> BasisSpline:
    t, c, k = tck.tck if _is_bspline(tck) else tck
    return bspline_of(held(t, float), held(c), int(k))


@implements("scipy.interpolate.splev")
def _splev(x: Any, tck: Any, der: Any = 0, ext: Any = 0) -> Any:
    spline = _spline(tck)
    if _is_bspline(tck) and (ext or spline.c.ndim > 1):
        raise ValueError("Calling splev() with BSpline objects needs ext=0 and c.ndim == 1.")
    if spline.c.ndim > 1:  # a curve, with a row for each coordinate
        return [_splev(x, (spline.t, row, spline.k), der, ext) for row in spline.c]
    if not 0 <= der <= spline.k or ext not in range(4):
        raise ValueError(f"0<=der={der}<=k={spline.k} must hold, and ext = {ext} must be in (0, 1, 2, 3)")
    (x, shape), (first, last) = flat_points(x), spline.ends()
    inside = ~((x < first) | (x > last))
    if ext == 2:
        insist(inside, "Found x value not in the domain")
    y = spline.extended(clamped(x, first, last) if ext == 3 and not der else x, der)
    return laid_out(keep_op(y, inside) if ext == 1 else y, shape)


@implements("scipy.interpolate.splint")
def _splint(a: Any, b: Any, tck: Any) -> Array:
    if (spline := _spline(tck)).c.ndim > 1:
        raise Unsupported(
            "`scipy.interpolate.splint` is traced for one row of coefficients.", "Integrate each in turn."
        )
    return spline.integrate(a, b, False)[()]


def _insist_on_interpolation(name: str, s: Any, bbox: Any) -> None:
    if s != 0 or any(end is not None for end in bbox):
        raise Unsupported(
            f"`scipy.interpolate.{name}` is traced in its data only for `s=0`, on the interval of the data.",
            "Pass `s=0`, or fit the coefficients of a `BSpline` with fixed knots.",
        )


def _through(x: Any, y: Any, k: int, axis: int = 0, bc_type: Any = None) -> BasisSpline:
    if not 1 <= k <= 5:
        raise ValueError("k should be 1 <= k <= 5")
    return interpolating_spline(x, held(y, float), k, None, bc_type, axis, check_finite=False)


@implements("scipy.interpolate.splrep")
def _splrep(x: Any, y: Any, w: Any = None, *, k: Any = 3, s: Any = None) -> tuple[Array, Array, int]:
    _insist_on_interpolation("splrep", 0 if s is None and w is None else s, ())
    t, c, _ = _through(x, y, k).tck
    return t, resized(c, len(t), 0), k  # FITPACK keeps as many coefficients as knots


class Univariate(Interpolator):
    PARTS = ("_eval_args", "ext")
    _eval_args: tuple[Array, Array, int]
    ext: int

    @staticmethod
    def real(kind: Any, *parts: Any) -> Any:
        return kind._from_tck(*parts)

    @public
    def __call__(self, x: Any, nu: Any = 0, ext: Any = None) -> Array:
        return _splev(x, self._eval_args, nu, self.ext if ext is None else _extension(ext))

    @public
    def integral(self, a: Any, b: Any) -> Array:
        return _splint(a, b, self._eval_args)

    @public
    def derivative(self, n: Any = 1) -> Univariate:
        tck = _spline(self._eval_args).derivative(n).tck
        return Univariate(scipy_interpolate.UnivariateSpline, tck, 1 if self.ext == 3 else self.ext)

    @public
    def antiderivative(self, n: Any = 1) -> Univariate:
        return Univariate(scipy_interpolate.UnivariateSpline, _spline(self._eval_args).derivative(-n).tck, self.ext)

    def get_knots(self) -> Array:
        t, _, k = self._eval_args
        return t[k : len(t) - k]

    def get_coeffs(self) -> Array:
        t, c, k = self._eval_args
        return c[: len(t) - k - 1]


@implements("scipy.interpolate.UnivariateSpline")
def _univariate(
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (),
    k: Any = 3,
    s: Any = None,
    ext: Any = 0,
    check_finite: Any = False,
) -> Univariate:
    _insist_on_interpolation("UnivariateSpline", s, bbox)
    for data in (x, y) if check_finite else ():
        insist(np.isfinite(asarray(data)), "x and y array must not contain NaNs or infs.")
    tck = _splrep(np.ravel(asarray(x)), np.ravel(asarray(y)), k=k)
    return Univariate(scipy_interpolate.InterpolatedUnivariateSpline, tck, _extension(ext))


@implements("scipy.interpolate.InterpolatedUnivariateSpline")
def _interpolated_univariate(
    x: Any, y: Any, w: Any = None, bbox: Any = (), k: Any = 3, ext: Any = 0, check_finite: Any = False
) -> Univariate:
    return _univariate(x, y, w, bbox, k, 0, ext, check_finite)


class Bivariate(Interpolator):
    PARTS = ("tck", "degrees")
    tck: tuple[Array, Array, Array]
    degrees: tuple[int, int]

    @staticmethod
    def real(kind: Any, *parts: Any) -> Any:
        return kind._from_tck((*parts[0], *parts[1]))

    @public
    def __call__(self, x: Any, y: Any, dx: Any = 0, dy: Any = 0, grid: Any = True) -> Array:
        points, stencils = [asarray(x), asarray(y)], []
        shape = (points[0].size, points[1].size) if grid else broadcast_shapes(*(part.shape for part in points))
        for name, t, k, given, nu in zip("xy", self.tck, self.degrees, points, (dx, dy), strict=False):
            if nu and not 0 < nu < k:
                raise ValueError("order of derivative must be less than degree of spline")
            line, _ = flat_points(given if grid else broadcast(given, shape))
            if grid:
                insist(line[1:] >= line[:-1], f"{name} must be strictly increasing when `grid` is True")
            stencils.append(spline_stencil(t, k, clamped(line, t[k], t[-k - 1]), nu))
        c = reshape(self.tck[2], tuple(len(t) - k - 1 for t, k in zip(self.tck, self.degrees, strict=False)))
        z = weighted(weighted(c.T, stencils[1:]).T, stencils[:1]) if grid else weighted(c, stencils)
        return laid_out(z.ravel(), shape)

    def ev(self, xi: Any, yi: Any, dx: Any = 0, dy: Any = 0) -> Array:
        return self(xi, yi, dx, dy, False)

    def get_knots(self) -> tuple[Array, Array]:
        return self.tck[:2]

    def get_coeffs(self) -> Array:
        return self.tck[2]


@implements("scipy.interpolate.RectBivariateSpline")
def _rect_bivariate(
    x: Any, y: Any, z: Any, bbox: Any = (), kx: Any = 3, ky: Any = 3, s: Any = 0, maxit: Any = 20
) -> Bivariate:
    _insist_on_interpolation("RectBivariateSpline", s, bbox)
    along_y = _through(np.ravel(asarray(y)), z, ky, axis=1)
    along_x = _through(np.ravel(asarray(x)), along_y.c, kx, axis=1)
    return Bivariate(scipy_interpolate.RectBivariateSpline, (along_x.t, along_y.t, along_x.c.ravel()), (kx, ky))
