"""Gradients of the exponential and Fresnel integrals, of Faddeeva's function and its kin, and of Lambert's."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tracer.grads.families import Elementwise
from tracer.grads.registry import define
from tracer.grads.rules.special.tables import define_all, define_results, in_double
from tracer.ops.primitives import special as sp
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.elementwise import if_defined, select
from tracer.ops.primitives.special_lowerings import ERFCX_TAIL
from tracer.spec import Array

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_SINH_OVER_X = tuple(1 / math.factorial(2 * k + 1) for k in range(12))
_SPENCE_SLOPE = tuple(-1 / (k + 1) for k in range(22))

# Far from the origin `wofz` is a series with these coefficients, the odd double factorials, and its slope cancels.
_FAR = 12
_TAIL = tuple(map(abs, ERFCX_TAIL))


def _tail(z: Array) -> Array:
    """`2 * z * dawsn(z) - 1`, and likewise for `wofz` above the real axis."""
    return sp.power_series(0.5 / (z * z), coefficients=(0.0, *_TAIL[1:]))


def _wofz(g: Array, out: Array, z: Array) -> Array:
    # The series lacks a Gaussian, which counts on the real axis, where it is the whole real part, and far below.
    x, y = np.real(z), np.imag(z)
    is_far = (y != 0) & (x * x + y * abs(y) > _FAR**2)
    return g * select(is_far, -1j * _ERF_SLOPE * _tail(select(is_far, z, _FAR)), 1j * _ERF_SLOPE - 2 * z * out)


def _dawsn(g: Array, out: Array, z: Array) -> Array:
    is_far = abs(np.real(z)) > _FAR + abs(np.imag(z))
    return g * select(is_far, -_tail(select(is_far, z, _FAR)), 1 - 2 * z * out)


def _voigt_slopes(x: Array, sigma: Array, gamma: Array) -> tuple[Array, Array]:
    """The first two derivatives of the function of `x + 1j * gamma` whose real part is Voigt's profile."""
    z = x + 1j * gamma
    is_far = (x * x + gamma * gamma > 2 * (_FAR * sigma) ** 2) & ((gamma > 0) | (sigma == 0))
    width, inverse = select(is_far, 1, sigma), 1 / select(is_far, z, 1)
    profile = sp.wofz(z / (width * math.sqrt(2))) / (width * math.sqrt(math.tau))
    first = (1j / math.pi - z * profile) / width**2
    ratio, factor = (select(is_far, sigma, 0) * inverse) ** 2, 1j / math.pi * inverse**2
    far_first = -factor * sp.power_series(ratio, coefficients=_TAIL[1:])
    far_second = (
        factor * inverse * sp.power_series(ratio, coefficients=tuple(2 * k * c for k, c in enumerate(_TAIL))[1:])
    )
    return select(is_far, far_first, first), select(is_far, far_second, -(profile + z * first) / width**2)


def _voigt(pick: Callable[[Array, Array, Array], Array]) -> Callable[..., Array]:
    slope = in_double(lambda x, sigma, gamma: pick(*_voigt_slopes(x, sigma, gamma), sigma))
    return lambda g, _out, x, sigma, gamma: g * slope(x, sigma, gamma)


def _over_x(odd: Array, x: Array, sign: int) -> Array:
    """`odd / x`, for `sinh(x)` if `sign` is 1 and for `sin(x)` if it is -1."""
    return select(abs(x) < 1, sp.power_series(sign * x * x, coefficients=_SINH_OVER_X), odd / x)


def _expn(g: Array, out: Array, n: Array, x: Array) -> Array:
    n = cast(n, np.dtype(int))
    return -g * select(n == 0, out * (1 + 1 / x), sp.expn(np.maximum(n - 1, 0), x))


def _spence(g: Array, _out: Array, z: Array) -> Array:
    return g * select(abs(1 - z) < 0.1, sp.power_series(1 - z, coefficients=_SPENCE_SLOPE), np.log(z) / (1 - z))


define_all(
    {
        "wofz": _wofz,
        "dawsn": _dawsn,
        "erfi": lambda g, _out, z: g * _ERF_SLOPE * np.exp(z * z),
        "voigt_profile": (
            _voigt(lambda first, second, sigma: np.real(first)),
            _voigt(lambda first, second, sigma: sigma * np.real(second)),  # the profile obeys the heat equation
            _voigt(lambda first, second, sigma: -np.imag(first)),
        ),
        "exp1": lambda g, out, z: if_defined(-g * np.exp(-z) / z, out),
        "expi": lambda g, _out, z: g * np.exp(z) / z,
        "spence": _spence,
        "wrightomega": lambda g, out, _z: g * select(np.isinf(out), 1, out / (1 + out)),
    }
)
define("expn", Elementwise(None, _expn))
define("lambertw", Elementwise(lambda g, out, _z, _k, _tol: g * np.exp(-out) / (1 + out), None, None))
define_results("fresnel", lambda _out, z: (np.sin(np.pi / 2 * z * z), np.cos(np.pi / 2 * z * z)))
define_results("sici", lambda _out, z: (_over_x(np.sin(z), z, -1), np.cos(z) / z))
define_results("shichi", lambda _out, z: (_over_x(np.sinh(z), z, 1), np.cosh(z) / z))
