"""Gradients of distribution functions, their complements and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tracer.grads.families import Rule
from tracer.grads.rules.special.elementary import exprel_slope
from tracer.grads.rules.special.incomplete import beta_drift, gamma_drift
from tracer.grads.rules.special.tables import define_all, in_double
from tracer.ops.primitives import special as sp
from tracer.ops.primitives.elementwise import if_defined, select, zero_wins
from tracer.spec import Array

Formula = Callable[..., Array]


class Family(NamedTuple):
    """The derivatives of an increasing function `F(*parameters, x)`, in formulas with the same arguments."""

    density: Formula
    drifts: tuple[Formula | None, ...]
    """For each parameter, the derivative of `F` in it over the density. `None` for a count, which has none."""

    def rules(self, sign: int) -> tuple[Rule | None, ...]:
        """Those of `F` if `sign` is 1, and of its complement if it is -1."""

        def in_parameter(drift: Formula) -> Rule:
            def rule(g: Array, out: Array, *args: Array) -> Array:
                speed = drift(*args)
                return g * if_defined(sign * zero_wins(self.density(*args) * speed, speed), out)

            return rule

        in_parameters = (drift and in_parameter(drift) for drift in self.drifts)
        return *in_parameters, lambda g, out, *args: g * if_defined(sign * self.density(*args), out)

    def inverse_rules(self, sign: int) -> tuple[Rule | None, ...]:
        def in_parameter(drift: Formula) -> Rule:
            return lambda g, out, *args: -g * drift(*args[:-1], out)

        in_parameters = (drift and in_parameter(drift) for drift in self.drifts)
        return *in_parameters, lambda g, out, *args: sign * g / self.density(*args[:-1], out)


@in_double
def _gamma_density(a: Array, x: Array) -> Array:
    logarithm, factor = sp.split_power(x, a - 1.0)
    return select(x == np.inf, 0, np.exp(logarithm - x - sp.gammaln(a)) * factor)


@in_double
def _beta_density(a: Array, b: Array, x: Array) -> Array:
    (left, at_zero), (right, at_one) = sp.split_power(x, a - 1.0), sp.split_power(-x, b - 1.0, plus_one=True)
    return np.exp(left + right - sp.betaln(a, b)) * at_zero * at_one


@in_double
def _f_density(m: Array, n: Array, x: Array) -> Array:
    logarithm, factor = sp.split_power(x, m / 2 - 1)
    logarithm = logarithm + m / 2 * np.log(m / n) - (m + n) / 2 * np.log1p(m * x / n) - sp.betaln(m / 2, n / 2)
    return select(x == np.inf, 0, np.exp(logarithm) * factor)


@in_double
def _t_density(df: Array, t: Array) -> Array:
    df = select(df == np.inf, 1e30, df)
    logarithm = -(df + 1) / 2 * np.log1p(t * t / df) - sp.betaln(df / 2, 0.5)
    return select(np.isinf(t), 0, np.exp(logarithm) / np.sqrt(df))


def _ratio_drift(m: Array, n: Array, top: Array, bottom: Array) -> Array:
    """The drift in `m` of the logarithm of an F variable, at `top / bottom`."""
    total = m * top + n * bottom
    return 0.5 * beta_drift(m / 2, n / 2, m * top / total, n * bottom / total) + 1 / m


def _times(x: Array, drift: Array) -> Array:
    """The drift of `x` from that of its logarithm. An infinite point does not move."""
    return select(np.isinf(x), 0, x * drift)


def _binomial_density(k: Array, n: Array, p: Array) -> Array:
    k, n = np.floor(k), np.trunc(n)
    return select((k < 0) | (k >= n), 0, _beta_density(k + 1, n - k, p))


_FAMILIES = {
    # The function, its complement, and the inverse of each. A dash stands for one that SciPy lacks.
    "gammainc gammaincc gammaincinv gammainccinv": Family(_gamma_density, (gamma_drift,)),
    "betainc betaincc betaincinv betainccinv": Family(
        _beta_density,
        (
            lambda a, b, x: x * (1 - x) * beta_drift(a, b, x, 1 - x),
            lambda a, b, x: x * (x - 1) * beta_drift(b, a, 1 - x, x),
        ),
    ),
    "chdtr chdtrc - chdtri": Family(
        lambda df, x: _gamma_density(df / 2, x / 2) / 2, (lambda df, x: gamma_drift(df / 2, x / 2),)
    ),
    "gdtr gdtrc gdtrix -": Family(
        lambda rate, a, x: rate * _gamma_density(a, rate * x),
        (lambda rate, a, x: _times(x, 1 / rate), lambda rate, a, x: gamma_drift(a, rate * x) / rate),
    ),
    "fdtr fdtrc fdtri -": Family(
        _f_density,
        (lambda m, n, x: _times(x, _ratio_drift(m, n, x, 1)), lambda m, n, x: _times(x, -_ratio_drift(n, m, 1, x))),
    ),
    "stdtr - stdtrit -": Family(_t_density, (lambda df, t: _times(t, -0.5 * _ratio_drift(df, 1.0, 1, t * t)),)),
    "pdtrc pdtr - pdtri": Family(lambda k, mean: _gamma_density(np.floor(k) + 1, mean), (None,)),
    "bdtrc bdtr - bdtri": Family(_binomial_density, (None, None)),
    "nbdtr nbdtrc nbdtri -": Family(lambda k, n, p: _beta_density(np.trunc(n), np.trunc(k) + 1, p), (None, None)),
}
for _names, _family in _FAMILIES.items():
    _rules = _family.rules(1), _family.rules(-1), _family.inverse_rules(1), _family.inverse_rules(-1)
    define_all({name: rules for name, rules in zip(_names.split(), _rules, strict=True) if name != "-"})


def _boxcox_in_power(log_x: Array, power: Array) -> Array:
    scaled = power * log_x
    return select(scaled == -np.inf, 1 / (power * power), log_x * log_x * exprel_slope(sp.exprel(scaled), scaled))


def _unboxcox(x: Array, log_x: Array, power: Array) -> Array:
    """The slope of the inverse of `boxcox` in its power, where its value is `x`."""
    return -(x ** (1 - power)) * _boxcox_in_power(log_x, power)


def _owens_t_in_a(g: Array, _out: Array, h: Array, a: Array) -> Array:
    return g * select(np.isinf(a), 0, np.exp(-0.5 * h * h * (1 + a * a)) / (math.tau * (1 + a * a)))


def _owens_t_in_h(g: Array, _out: Array, h: Array, a: Array) -> Array:
    return g * np.exp(-0.5 * h * h) * sp.erf(zero_wins(a * h, a) * math.sqrt(0.5)) / (-2 * math.sqrt(math.tau))


define_all(
    {
        "boxcox": (
            lambda g, out, x, power: g * if_defined(x ** (power - 1), out),
            lambda g, _out, x, power: g * _boxcox_in_power(np.log(x), power),
        ),
        "boxcox1p": (
            lambda g, out, x, power: g * if_defined((1 + x) ** (power - 1), out),
            lambda g, _out, x, power: g * _boxcox_in_power(np.log1p(x), power),
        ),
        "inv_boxcox": (
            lambda g, out, _y, power: g * out ** (1 - power),
            lambda g, out, _y, power: g * _unboxcox(out, np.log(out), power),
        ),
        "inv_boxcox1p": (
            lambda g, out, _y, power: g * (1 + out) ** (1 - power),
            lambda g, out, _y, power: g * _unboxcox(1 + out, np.log1p(out), power),
        ),
        "ndtri_exp": lambda g, out, _y: g * math.sqrt(math.pi / 2) * sp.erfcx(out * -math.sqrt(0.5)),
        "owens_t": (_owens_t_in_h, _owens_t_in_a),
    }
)
