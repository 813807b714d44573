"""Gradients of the zeta functions, and of the polygamma functions, which are multiples of them."""

from __future__ import annotations

import math

import numpy as np

from tracer.grads.rules.special.tables import define_all, in_double, not_provided, per_node, refuse
from tracer.ops.primitives import special as sp
from tracer.ops.primitives.elementwise import if_defined, select
from tracer.spec import Array, shaped

_TERMS = 12
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


@in_double
def _hurwitz_slope(s: Array, q: Array) -> Array:
    """The derivative in `s` of the first terms of the series, and of Euler and Maclaurin's formula for the rest."""
    logs = np.log(per_node(q) + np.arange(float(_TERMS)))
    head, end = np.sum(logs * np.exp(per_node(-s) * logs), -1), q + _TERMS
    # The rest is `end ** -s * series`. Horner's scheme gives the part with Bernoulli's numbers, and its slope.
    series, slope = 0.0, 0.0
    for k, bernoulli in reversed(list(enumerate(_BERNOULLI, 1))):
        factor, factor_slope = (s + (2 * k - 1)) * (s + 2 * k) / (end * end), (2 * s + (4 * k - 1)) / (end * end)
        series, slope = bernoulli / math.factorial(2 * k) + factor * series, factor * slope + factor_slope * series
    series, slope = end / (s - 1) + 0.5 + s * series / end, (series + s * slope) / end - end / (s - 1) ** 2
    return end**-s * (slope - np.log(end) * series) - head


def _riemann_slope(g: Array, out: Array, s: Array) -> Array:
    if shaped(s).dtype.kind == "c":
        refuse("zeta", "a complex argument")
    reflects = s < -0.5
    t = select(reflects, 1 - s, s)
    slope, angle = _hurwitz_slope(t, 1.0), np.pi / 2 * s
    turning = (math.log(math.tau) - sp.digamma(t)) * np.sin(angle) + np.pi / 2 * np.cos(angle)
    size = 2 * np.exp(sp.gammaln(t) - t * math.log(math.tau))
    return g * select(reflects, size * (turning * sp.riemann_zeta(t) - np.sin(angle) * slope), slope)


def _hurwitz_in_s(g: Array, out: Array, s: Array, q: Array) -> Array:
    if shaped(out).dtype.kind == "c":
        refuse("zeta", "a complex argument")
    return g * if_defined(_hurwitz_slope(s, q), out)


def _digamma(g: Array, _out: Array, z: Array) -> Array:
    if shaped(z).dtype.kind != "c":
        return g * sp.zeta(2.0, z)
    reflects = np.real(z) < 0.5
    w = select(reflects, 1 - z, z)
    head, end = np.sum((per_node(w) + np.arange(float(_TERMS))) ** -2, -1), 1 / (w + _TERMS)
    slope = head + end * (end / 2 + sp.power_series(end * end, coefficients=(1.0, *_BERNOULLI)))
    # The square of a sine, written so that it does not overflow far from the real axis.
    angle = select(np.imag(z) < 0, -1j * math.tau, 1j * math.tau) * (z - np.rint(np.real(z)))
    return g * select(reflects, -(math.tau**2) * np.exp(angle) / np.expm1(angle) ** 2 - slope, slope)


define_all(
    {
        "digamma": _digamma,
        "polygamma": (not_provided("polygamma", "its order"), lambda g, _out, n, x: g * sp.polygamma(n + 1, x)),
        "riemann_zeta zetac": _riemann_slope,
        "zeta": (_hurwitz_in_s, lambda g, out, s, q: if_defined(-g * s * sp.zeta(s + 1, np.real(q)), out)),
    }
)
