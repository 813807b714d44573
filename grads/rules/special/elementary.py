"""Gradients of the error and gamma functions, of those that mend an elementary formula, and of the activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.grads.cotangents import only
from tracer.grads.families import FLAT, Additive, Rule
from tracer.grads.registry import define
from tracer.grads.rules.special.tables import define_all
from tracer.ops.primitives import special as sp
from tracer.ops.primitives.elementwise import abs_slope, if_defined, select
from tracer.ops.primitives.special import sigmoid_op
from tracer.ops.primitives.special_lowerings import ERFCX_TAIL
from tracer.spec import Array

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_ROOT_TAU = math.sqrt(math.tau)

_EXPREL_SLOPE = tuple((k + 1) / math.factorial(k + 2) for k in range(22))
_SINC_SLOPE = tuple((-1) ** k * 2 * k * math.pi ** (2 * k) / math.factorial(2 * k + 1) for k in range(1, 15))


def _power_series(g: Array, _out: Array, x: Array, *, coefficients: tuple[float, ...]) -> Array:
    return g * sp.power_series(x, coefficients=tuple(k * c for k, c in enumerate(coefficients))[1:])


def _erfcx(g: Array, out: Array, x: Array) -> Array:
    tail = sp.power_series(np.divide(0.5, x * x), coefficients=(0.0, *ERFCX_TAIL[1:]))
    return g * select(np.real(x) > 12, _ERF_SLOPE * tail, 2 * x * out - _ERF_SLOPE)


def _log_ndtr(g: Array, out: Array, x: Array) -> Array:
    left = (2 / _ROOT_TAU) / sp.erfcx(x * -math.sqrt(0.5))
    return g * select(np.real(x) < 0, left, np.exp(-0.5 * x * x - out) / _ROOT_TAU)


def _rgamma(g: Array, out: Array, x: Array) -> Array:
    # The reflection formula is finite at the poles of gamma, where its reciprocal is smooth.
    reflected = sp.gamma(1 - x) * (np.cos(np.pi * x) - sp.digamma(1 - x) * np.sin(np.pi * x) / np.pi)
    return g * select(np.real(x) < 0.5, reflected, select(x == np.inf, 0, -out * sp.digamma(x)))


def digamma_step(a: Array, b: Array) -> Array:
    """`digamma(a + b) - digamma(a)`, which cancels when `a` is large."""
    step = b / a / (a + b)
    asymptotic = np.log1p(b / a) + step * (0.5 + (1 / a + 1 / (a + b)) / 12)
    return select((a > 1e3) & (a + b > 1e3), asymptotic, sp.digamma(a + b) - sp.digamma(a))


def _at_pole(slope: Array, n: Array, argument: Array, sign: int) -> Array:
    """The slope of `binom`, mended where it is zero because a gamma in its denominator has a pole at `argument`."""
    pole = (argument <= 0) & (np.floor(argument) == argument) & np.isnan(slope)
    size = np.exp(sp.betaln(n + 1.0, 1.0 - argument))
    # `abs_slope` is zero at a pole. It makes second derivatives NaN, since this formula holds only there.
    limit = sign * np.cos(np.pi * argument) * size + abs_slope(argument - np.floor(argument))
    return select(pole & (n > -1), limit, slope)


def _binom_top(g: Array, out: Array, n: Array, k: Array) -> Array:
    return g * _at_pole(out * digamma_step(n - k + 1, k), n, n - k + 1, 1)


def _binom_bottom(g: Array, out: Array, n: Array, k: Array) -> Array:
    slope = out * (sp.digamma(n - k + 1) - sp.digamma(k + 1.0))
    return g * _at_pole(_at_pole(slope, n, n - k + 1, -1), n, k + 1, 1)


def _quotient(x: Array, y: Array) -> Array:
    """The slope of `x * log(y)` in `y`, which is zero all along `x == 0`."""
    return x / select((x == 0) & (y == 0), 1, y)


def _within_domain(slope: Array, x: Array, y: Array) -> Array:
    return select((x < 0) | (y < 0), np.nan, slope)


def exprel_slope(out: Array, x: Array) -> Array:
    return select(abs(x) < 1, sp.power_series(x, coefficients=_EXPREL_SLOPE), (np.exp(x) - out) / x)


def _poch_in_base(g: Array, out: Array, z: Array, m: Array) -> Array:
    # Where gamma has a pole at `z`, either the result is zero or the one at `z + m` cancels it.
    at_zero = sp.gamma(z + m) * _rgamma(1, sp.rgamma(z), z) + out * sp.digamma(z + m)
    at_pole = select(out == 0, at_zero, out * digamma_step(1 - z, -m))
    return g * select((z <= 0) & (np.floor(z) == z), at_pole, out * digamma_step(z, m))


def _sinc(g: Array, out: Array, x: Array) -> Array:
    series = x * sp.power_series(x * x, coefficients=_SINC_SLOPE)
    return g * select(abs(x) < 0.5, series, (np.cos(np.pi * x) - out) / x)


def _pseudo_huber_in_delta(g: Array, out: Array, delta: Array, r: Array) -> Array:
    return g * (out / delta) ** 2 / np.hypot(delta, r)


_SLOPES: dict[str, Callable[..., Any]] = {
    "erf math.erf": lambda g, _out, x: g * _ERF_SLOPE * np.exp(-x * x),
    "erfc math.erfc": lambda g, _out, x: g * -_ERF_SLOPE * np.exp(-x * x),
    "erfcx": _erfcx,
    "erfinv": lambda g, out, _x: g * np.exp(out * out) / _ERF_SLOPE,
    "erfcinv": lambda g, out, _x: g * np.exp(out * out) / -_ERF_SLOPE,
    "ndtr": lambda g, _out, x: g * np.exp(-0.5 * x * x) / _ROOT_TAU,
    "log_ndtr": _log_ndtr,
    "ndtri": lambda g, out, _x: g * _ROOT_TAU * np.exp(0.5 * out * out),
    "gamma math.gamma": lambda g, out, x: g * out * sp.digamma(x),
    "gammaln math.lgamma": lambda g, _out, x: g * sp.digamma(x),
    "loggamma": lambda g, out, x: if_defined(g * sp.digamma(x), out),
    "rgamma": _rgamma,
    "expit sigmoid": lambda g, out, x: g * out * sigmoid_op(-x),
    "log_expit": lambda g, _out, x: g * sigmoid_op(-x),
    "logit": lambda g, out, x: if_defined(g / (x * (1 - x)), out),
    "entr": lambda g, _out, x: g * (-1 - np.log(x)),
    "exprel": lambda g, out, x: g * exprel_slope(out, x),
    "cosm1": lambda g, _out, x: -g * np.sin(x),
    "sinc": _sinc,
    "power_series": _power_series,
    "exp10": lambda g, out, _x: g * math.log(10) * out,
    "sindg": lambda g, _out, x: g * math.radians(1) * sp.cosdg(x),
    "cosdg": lambda g, _out, x: g * -math.radians(1) * sp.sindg(x),
    "tandg": lambda g, out, _x: g * math.radians(1) * (1 + out * out),
    "cotdg": lambda g, out, _x: g * -math.radians(1) * (1 + out * out),
}

_PARTIALS: dict[str, tuple[Rule, ...]] = {
    "betaln": (lambda g, _out, a, b: -g * digamma_step(a, b), lambda g, _out, a, b: -g * digamma_step(b, a)),
    "beta": (
        lambda g, out, a, b: -g * out * digamma_step(a, b),
        lambda g, out, a, b: -g * out * digamma_step(b, a),
    ),
    "huber": (
        lambda g, _out, delta, r: g * _within_domain(select(abs(r) > delta, abs(r) - delta, 0), delta, delta),
        lambda g, _out, delta, r: g * _within_domain(select(abs(r) > delta, delta * np.sign(r), r), delta, delta),
    ),
    "pseudo_huber": (_pseudo_huber_in_delta, lambda g, _out, delta, r: g * delta * r / np.hypot(delta, r)),
    "poch": (_poch_in_base, lambda g, out, z, m: g * out * sp.digamma(z + m)),
    "powm1": (lambda g, _out, x, y: g * y * x ** (y - 1), lambda g, _out, x, y: g * sp.xlogy(x**y, x)),
    "binom": (_binom_top, _binom_bottom),
    "xlogy": (lambda g, _out, _x, y: g * np.log(y), lambda g, out, x, y: if_defined(g * _quotient(x, y), out)),
    "xlog1py": (lambda g, _out, _x, y: g * np.log1p(y), lambda g, out, x, y: if_defined(g * _quotient(x, 1 + y), out)),
    "rel_entr": (
        lambda g, _out, x, y: g * _within_domain(np.log(np.divide(x, y)) + 1, x, y),
        lambda g, _out, x, y: g * _within_domain(-_quotient(x, y), x, y),
    ),
    "kl_div": (
        lambda g, _out, x, y: g * _within_domain(np.log(np.divide(x, y)), x, y),
        lambda g, _out, x, y: g * _within_domain(1 - _quotient(x, y), x, y),
    ),
}
define_all(_SLOPES | _PARTIALS)
define("gammasgn", FLAT)
define("relu", Additive(lambda g, out, _x: only(g, out != 0)))
