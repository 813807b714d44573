"""Gradients of the elliptic integrals and functions. Carlson's forms keep them clear of `0 / 0` at `m = 0`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tracer.grads.families import Rule
from tracer.grads.rules.special.tables import define_all, define_results, in_double, per_node, refuse
from tracer.ops.primitives import special as sp
from tracer.ops.primitives.casts import stop_gradient_op
from tracer.ops.primitives.elementwise import select, zero_wins
from tracer.spec import Array, shaped

_K_SERIES = [math.pi / 2 * (math.comb(2 * n, n) / 4**n) ** 2 for n in range(22)]
_K_SLOPE = tuple(n * c for n, c in enumerate(_K_SERIES))[1:]
_E_SLOPE = tuple(n * c / (1 - 2 * n) for n, c in enumerate(_K_SERIES))[1:]

_GRID = np.linspace(0, 1, 176)
_LONGEST = 150.0  # beyond this, those points are too far apart for six digits


def _k_slope(k: Array, e: Array, m: Array, complement: Array) -> Array:
    closed = select(complement == 0, np.inf, (e / complement - k) / (2 * m))
    return select(abs(m) < 0.1, sp.power_series(m, coefficients=_K_SLOPE), closed)


def _e_slope(e: Array, m: Array) -> Array:
    return select(abs(m) < 0.1, sp.power_series(m, coefficients=_E_SLOPE), (e - sp.ellipk(m)) / (2 * m))


def _delta_squared(phi: Array, m: Array) -> Array:
    square = np.sin(phi) ** 2
    return select(m < 0.5, 1 - m * square, np.cos(phi) ** 2 + (1 - m) * square)


def _incomplete_in_m(phi: Array, m: Array, is_first_kind: bool) -> Array:
    """Carlson's form holds within a quarter turn of zero. Each half turn adds twice the complete integral."""
    turns = np.rint(phi / np.pi)
    phi = phi - np.pi * turns
    x, delta = np.cos(phi) ** 2, _delta_squared(phi, m)
    if is_first_kind:
        complete, rest = _k_slope(sp.ellipk(m), sp.ellipe(m), m, 1 - m), sp.elliprd(x, 1.0, delta)
    else:
        complete, rest = _e_slope(sp.ellipe(m), m), -sp.elliprd(x, delta, 1.0)
    return np.sin(phi) ** 3 * rest / 6 + select(turns == 0, 0, 2 * turns * complete)


def _ellipj_in_m(out: Sequence[Array], _u: Array, m: Array) -> tuple[Array, ...]:
    sn, cn, dn, phi = out
    turning = -dn * _incomplete_in_m(phi, m, True)
    return cn * turning, -sn * turning, -sn * (sn / 2 + m * cn * turning) / dn, turning


@in_double
def _carlson_slope(pole: Array, x: Array, y: Array, z: Array, p: Array) -> Array:
    """The integral that defines `elliprj`, with one more factor of `-1 / (t + pole)`.

    The closed forms divide by differences of the arguments, which are often equal. This is the trapezoidal rule in
    `log(t)`, with steps that lengthen below the least argument and above the greatest.
    """
    logs = np.log(stop_gradient_op(np.stack(np.broadcast_arrays(x, y, z, p), -1)))
    high = np.max(logs, -1, keepdims=True) + 2
    low = np.min(select(logs == -np.inf, high, logs), -1, keepdims=True) - 2
    length = high - low + 7.5
    u = low - 4.5 + length * _GRID
    below, above = np.exp(low - u), np.exp(u - high)
    t = np.exp(u - below + above)
    root = np.sqrt(t + per_node(x)) * np.sqrt(t + per_node(y)) * np.sqrt(t + per_node(z))
    terms = t / (t + per_node(pole)) / (t + per_node(p)) / root * (1 + below + above)
    step = select(length > _LONGEST, np.nan, length * _GRID[1])[..., 0]
    return select(pole == 0, -np.inf, -1.5 * step * np.sum(terms, -1))


def _third_kind(name: str, position: int, power: float) -> Rule:
    """For the argument at `position`, which stands in the denominator to this power. `elliprd` has `p = z`."""

    def rule(g: Array, out: Array, *args: Array) -> Array:
        if shaped(out).dtype.kind == "c":
            refuse(name, "complex arguments")
        return g * power * _carlson_slope(args[position], *args[:3], args[-1])

    return rule


def _in_turn(slope: Rule) -> tuple[Rule, ...]:
    """The rules of a symmetric function, from its slope in the last of its three arguments."""
    return (
        lambda g, _out, x, y, z: g * slope(y, z, x),
        lambda g, _out, x, y, z: g * slope(z, x, y),
        lambda g, _out, x, y, z: g * slope(x, y, z),
    )


def _elliprc_in_x(g: Array, out: Array, x: Array, y: Array) -> Array:
    """Where `y` is negative the value is a principal value, which `elliprd` does not give."""
    return g * select(np.real(y) < 0, (out - 1 / np.sqrt(x)) / (2 * (y - x)), sp.elliprd(y, y, x) / -6)


def _elliprc_in_y(g: Array, out: Array, x: Array, y: Array) -> Array:
    return g * select(np.real(y) < 0, (np.sqrt(x) / y - out) / (2 * (y - x)), sp.elliprd(x, y, y) / -3)


def _agm_slope(out: Array, mine: Array, other: Array) -> Array:
    return 2 / (3 * np.pi) * mine / out * sp.elliprd(0.0, (other / out) ** 2, (mine / out) ** 2)


define_all(
    {
        "ellipk": lambda g, out, m: g * _k_slope(out, sp.ellipe(m), m, 1 - m),
        "ellipkm1": lambda g, out, p: -g * _k_slope(out, 2 * sp.elliprg(0.0, p, 1.0), 1 - p, p),
        "ellipe": lambda g, out, m: g * _e_slope(out, m),
        "ellipkinc": (
            lambda g, _out, phi, m: g / np.sqrt(_delta_squared(phi, m)),
            lambda g, _out, phi, m: g * _incomplete_in_m(phi, m, True),
        ),
        "ellipeinc": (
            lambda g, _out, phi, m: g * np.sqrt(_delta_squared(phi, m)),
            lambda g, _out, phi, m: g * _incomplete_in_m(phi, m, False),
        ),
        "elliprc": (_elliprc_in_x, _elliprc_in_y),
        "elliprf": _in_turn(lambda x, y, z: sp.elliprd(x, y, z) / -6),
        "elliprg": _in_turn(lambda x, y, z: (sp.elliprf(x, y, z) - zero_wins(z * sp.elliprd(x, y, z), z) / 3) / 4),
        "elliprd": tuple(_third_kind("elliprd", *each) for each in enumerate((0.5, 0.5, 1.5))),
        "elliprj": tuple(_third_kind("elliprj", *each) for each in enumerate((0.5, 0.5, 0.5, 1.0))),
        "agm": (lambda g, out, a, b: g * _agm_slope(out, a, b), lambda g, out, a, b: g * _agm_slope(out, b, a)),
    }
)
define_results(
    "ellipj", lambda out, _u, m: (out[1] * out[2], -out[0] * out[2], -m * out[0] * out[1], out[2]), _ellipj_in_m
)
