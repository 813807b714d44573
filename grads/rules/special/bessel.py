"""Gradients of the Bessel functions and their kin."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.grads.families import Elementwise, Rule
from tracer.grads.registry import define
from tracer.grads.rules.special.bessel_orders import log_iv_in_order, log_kv_in_order
from tracer.grads.rules.special.tables import define_all, define_results, not_provided, refuse
from tracer.op import Op, op_named
from tracer.ops.primitives import special as sp
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.elementwise import abs_slope, select
from tracer.spec import Array, shaped

_I1_OVER_X = tuple(0.5 / (4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(12))
_INT = np.dtype(int)


def _over_x(out: Array, x: Array, sign: int, scale: Array = 1) -> Array:
    """`out / x` for a Bessel function of order one: `i1` if `sign` is 1, and `j1` if it is -1."""
    return select(abs(x) < 1, scale * sp.power_series(sign * x * x, coefficients=_I1_OVER_X), out / x)


def _kelvin_over_x(out: Array, x: Array, part: Callable[[Array], Array]) -> Array:
    """`berp(x) / x` or `beip(x) / x`. They are the parts of the slope of `i0` along the diagonal."""
    return select(abs(x) < 1, part(1j * sp.power_series(1j * x * x, coefficients=_I1_OVER_X)), out / x)


def _recurrence(name: str, below: float, above: float, own: complex = 0) -> Rule:
    """The rule in `z` of a function whose slope is a sum of itself at the next orders, and at its own."""

    def rule(g: Array, out: Array, v: Array, z: Array) -> Array:
        function = op_named(name)
        v = cast(v, _INT) if name in ("yn", "kn") else v + 0.0
        if name.startswith(("k", "y", "hankel")):  # these have a pole at zero anyway, so one call is saved
            slope = 2 * below * function(v - 1, z) - v * out / z
        else:
            slope = below * function(v - 1, z) + above * function(v + 1, z)
        return g * (slope + own * out if own else slope)

    return rule


def _in_order(name: str, slope_of_log: Callable[[Array, Array], Array]) -> Rule:
    def rule(g: Array, out: Array, v: Array, x: Array) -> Array:
        if shaped(out).dtype.kind == "c":
            refuse(name, "its order at a complex argument")
        return g * select(out == 0, 0, out * slope_of_log(v, x))

    return rule


class _Scaled(Elementwise):
    """A function times `exp(-abs(real(axis * z)))`. It is not holomorphic, so the two modes differ."""

    def __init__(self, in_order: Rule, unscaled: Rule, axis: complex) -> None:
        def rule_with(scaling: Callable[[Array, Array], Array]) -> Rule:
            def rule(g: Array, out: Array, v: Array, z: Array) -> Array:
                if axis != 1 and shaped(z).dtype.kind != "c":
                    return unscaled(g, out, v, z)
                return unscaled(g, out, v, z) - abs_slope(np.real(axis * z)) * scaling(g, out)

            return rule

        super().__init__(in_order, rule_with(lambda g, out: axis * np.real(g * out)))
        self._forward = Elementwise(in_order, rule_with(lambda tangent, out: out * np.real(axis * tangent)))

    def carry(self, op: Op, tangents: Sequence[Any], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        return self._forward.carry(op, tangents, out, inputs, attrs)


def _spherical(name: str, below: int, above: int) -> tuple[None, Rule]:
    """The derivatives of these functions obey the same recurrence."""

    def rule(g: Array, _out: Array, n: Array, z: Array) -> Array:
        function = op_named(name)
        return g * (below * n * function(np.maximum(n - 1, 0), z) + above * (n + 1) * function(n + 1, z)) / (2 * n + 1)

    return None, rule


def _struve(name: str, above: float) -> tuple[Rule, Rule]:
    def rule(g: Array, out: Array, v: Array, x: Array) -> Array:
        rest = (x / 2) ** v * sp.rgamma(v + 1.5) / (2 * math.sqrt(math.pi))
        return _recurrence(name, 0.5, above)(g, out, v, x) + g * rest

    return not_provided(name, "its order"), rule


def _airye(out: Sequence[Array], x: Array) -> tuple[Array, ...]:
    if shaped(x).dtype.kind == "c":
        refuse("airye", "a complex argument")
    (ai, aip, bi, bip), rate = out, select(x > 0, np.sqrt(x), 0)
    return aip + rate * ai, x * ai + rate * aip, bip - rate * bi, x * bi - rate * bip


for _name, _own in {"jv": 0, "yv": 0, "hankel1": 0, "hankel2": 0, "hankel1e": -1j, "hankel2e": 1j}.items():
    define(_name, Elementwise(not_provided(_name, "its order"), _recurrence(_name, 0.5, -0.5, _own)))
for _name in ("jve", "yve"):
    define(_name, _Scaled(not_provided(_name, "its order"), _recurrence(_name, 0.5, -0.5), -1j))
define("iv", Elementwise(_in_order("iv", log_iv_in_order), _recurrence("iv", 0.5, 0.5)))
define("ive", _Scaled(_in_order("ive", log_iv_in_order), _recurrence("ive", 0.5, 0.5), 1))
define("kv", Elementwise(_in_order("kv", log_kv_in_order), _recurrence("kv", -0.5, -0.5)))
define("kve", Elementwise(_in_order("kve", log_kv_in_order), _recurrence("kve", -0.5, -0.5, 1)))
define("yn", Elementwise(None, _recurrence("yn", 0.5, -0.5)))
define("kn", Elementwise(None, _recurrence("kn", -0.5, -0.5)))
for _kind, _signs in {"j": (1, -1), "y": (1, -1), "i": (1, 1), "k": (-1, -1)}.items():
    for _name in (f"spherical_{_kind}n", f"spherical_{_kind}n_d"):
        define(_name, Elementwise(*_spherical(_name, *_signs)))

define_all(
    {
        "i0 numpy.i0": lambda g, _out, x: g * sp.i1(x),
        "i1": lambda g, out, x: g * (sp.i0(x) - _over_x(out, x, 1)),
        "i0e": lambda g, out, x: g * (sp.i1e(x) - abs_slope(x) * out),
        "i1e": lambda g, out, x: g * (sp.i0e(x) - abs_slope(x) * out - _over_x(out, x, 1, np.exp(-abs(x)))),
        "j0": lambda g, _out, x: -g * sp.j1(x),
        "j1": lambda g, out, x: g * (sp.j0(x) - _over_x(out, x, -1)),
        "y0": lambda g, _out, x: -g * sp.y1(x),
        "y1": lambda g, out, x: g * (sp.y0(x) - out / x),
        "k0": lambda g, _out, x: -g * sp.k1(x),
        "k1": lambda g, out, x: -g * (sp.k0(x) + out / x),
        "k0e": lambda g, out, x: g * (out - sp.k1e(x)),
        "k1e": lambda g, out, x: g * (out - sp.k0e(x) - out / x),
        "struve": _struve("struve", -0.5),
        "modstruve": _struve("modstruve", 0.5),
        "ber": lambda g, _out, x: g * sp.berp(x),
        "bei": lambda g, _out, x: g * sp.beip(x),
        "ker": lambda g, _out, x: g * sp.kerp(x),
        "kei": lambda g, _out, x: g * sp.keip(x),
        "berp": lambda g, out, x: -g * (sp.bei(x) + _kelvin_over_x(out, x, np.real)),
        "beip": lambda g, out, x: g * (sp.ber(x) - _kelvin_over_x(out, x, np.imag)),
        "kerp": lambda g, out, x: -g * (sp.kei(x) + out / x),
        "keip": lambda g, out, x: g * (sp.ker(x) - out / x),
    }
)
define_results("airy", lambda out, z: (out[1], z * out[0], out[3], z * out[2]))
define_results("airye", _airye)
