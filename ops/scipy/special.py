"""The functions of `scipy.special` that are not one op."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.activations import log_softmax, logsumexp, softmax
from tracer.ops.numpy.ufuncs import implements_ufunc
from tracer.ops.primitives.casts import asarray, cast, operand
from tracer.ops.primitives.elementwise import call_ufunc, select
from tracer.ops.primitives.shapes import reshape
from tracer.ops.primitives.special import (
    SPHERICAL,
    digamma,
    eval_legendre,
    gamma,
    gammaln,
    lambertw,
    polygamma,
    riemann_zeta,
    special,
    sph_harm_y,
    zeta,
)
from tracer.ops.primitives.validity import insist
from tracer.spec import Array, shape_of, shaped

implements_ufunc("scipy.special.psi")(digamma)
implements("scipy.special.polygamma")(lambda n, x: polygamma(asarray(n), asarray(x)))


@implements("scipy.special.zeta")
def _zeta(x: Any, q: Any = None) -> Array:
    return call_ufunc(riemann_zeta, [operand(x)]) if q is None else call_ufunc(zeta, [operand(x), operand(q)])


@implements("scipy.special.lambertw")
def _lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Array:
    return lambertw(operand(z), cast(asarray(k), np.long), operand(tol))


@implements("scipy.special.sph_harm_y")
def _sph_harm_y(n: Any, m: Any, theta: Any, phi: Any) -> Array:
    return sph_harm_y(*map(operand, (n, m, theta, phi)))


@implements("scipy.special.legendre_p")
def _legendre_p(n: Any, z: Any) -> Array:
    """The first axis is that of the derivatives, of which only the value is asked for."""
    degree, z = asarray(n), asarray(z)
    dtype = special.legendre_p(np.zeros(1, degree.dtype), np.zeros(1, z.dtype)).dtype
    return cast(eval_legendre(degree, z), dtype)[None]


def _spherical(kind: str) -> Callable[..., Array]:
    def form(n: Any, z: Any, derivative: bool = False) -> Array:
        function, order, z = SPHERICAL[kind][bool(derivative)], cast(asarray(n), np.long), asarray(z)
        if z.dtype.kind == "c":
            return function(order, z)
        # SciPy's loops for real numbers need them positive.
        is_negative = z < 0
        value = function(order, select(is_negative, -z, z))
        if kind == "k":
            mirrored = np.real(function(order, select(is_negative, z, 1) + 0j))
        else:
            mirrored = select((order + bool(derivative) + (kind == "y")) % 2 == 0, value, -value)
        dtype = getattr(special, f"spherical_{kind}n")(0, np.ones(1, z.dtype)).dtype
        return cast(select(is_negative, mirrored, value), dtype)[()]

    return form


for _kind in SPHERICAL:
    implements(f"scipy.special.spherical_{_kind}n")(_spherical(_kind))


def _as_in_numpy(name: str) -> Callable[[Array], Array]:
    return lambda x: getattr(np, name)(cast(x, getattr(special, name).resolve_dtypes((shaped(x).dtype, None))[0]))


for _name in ("log1p", "expm1", "exp2", "cbrt"):
    implements_ufunc(f"scipy.special.{_name}")(_as_in_numpy(_name))


@implements("scipy.special.factorial")
def _factorial(n: Any) -> Array:
    x = asarray(n)
    x = cast(x, special.factorial(np.ones(x.ndim * (1,), x.dtype)).dtype)
    return select(x < 0, 0, gamma(np.maximum(x, -0.5) + 1))[()]


@implements("scipy.special.multigammaln")
def _multigammaln(a: Any, d: Any) -> Array:
    x = asarray(a)
    if shape_of(d) or d != math.floor(d):
        raise ValueError("d should be a positive integer (dimension)")
    insist(~(x <= 0.5 * (d - 1)), f"condition a > 0.5 * (d-1) ({0.5 * (d - 1)}) not met")
    shifted = x[..., None] - cast(np.arange(d) / 2, np.result_type(x.dtype, 1.0))
    return d * (d - 1) * 0.25 * np.log(np.pi) + np.sum(gammaln(shifted), axis=-1)


@implements("scipy.special.logsumexp")
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    a = operand(a)
    if keepdims and not np.ndim(a):  # SciPy makes a vector of a scalar
        a = reshape(asarray(a), (1,))
    return logsumexp(a, axis, b, keepdims, return_sign)


def _as_exponent(x: Any) -> Array:
    x = asarray(x)
    return cast(x, np.promote_types(x.dtype, np.float16))


implements("scipy.special.softmax")(lambda x, axis=None: softmax(_as_exponent(x), axis))
implements("scipy.special.log_softmax")(lambda x, axis=None: log_softmax(_as_exponent(x), axis))
