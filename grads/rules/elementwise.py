"""Gradients of NumPy's ufuncs. An input may be a Python scalar, so `g` comes first in a quotient."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.grads.cotangents import conjugated, only
from tracer.grads.families import FLAT, Additive, Elementwise, Gradient, Kinked, widened
from tracer.grads.refinements.magnitudes import HALF_SQUARES
from tracer.grads.registry import define
from tracer.ops.primitives.casts import cast, known, stop_gradient_op
from tracer.ops.primitives.elementwise import (
    abs_slope,
    divide_or_zero,
    gap_op,
    if_defined,
    select,
    sided_abs_slope,
    tanh_slope,
    tie_share,
)
from tracer.ops.primitives.special import sigmoid_op
from tracer.spec import Array, shape_of, shaped
from tracer.tensor import is_traced

_LN2, _LN10 = math.log(2), math.log(10)


def _constant(x: Array) -> Array:
    """`x` for a rule to compare. An outer tape would otherwise take sides by that comparison."""
    return stop_gradient_op(x) if is_traced(x) else x


def _by_squaring(x: Array, n: int) -> Array:
    return x if n == 1 else x * _by_squaring(x, n - 1) if n % 2 else np.square(_by_squaring(x, n // 2))


def _power_base(g: Array, _out: Array, x: Array, y: Array) -> Array:
    exponent = None if shape_of(y) else known(y)
    if exponent is not None and shaped(y).dtype.kind != "c":
        n = float(exponent)
        if n in (0, 1, 2):
            return g * n * x if n == 2 else g if n == 1 else only(g, np.False_)
        if n in range(-7, 0) and shaped(x).dtype == float:  # a few products cost far less than `pow`
            return g * n * _by_squaring(np.divide(1.0, x), int(1 - n))
        return g * n * np.power(x, n - 1)
    y = cast(y, shaped(_out).dtype)
    # x**0 is flat at zero too, where y * x**(y - 1) would be 0 * inf.
    return g * y * np.power(x, select((y == 0) & (x == 0), 1, y - 1))


def _power_exponent(g: Array, out: Array, x: Array, y: Array) -> Array:
    base = select((out == 0) & (np.real(_constant(x)) >= 0), 1, x)  # zero or infinity, to a power that makes it vanish
    return g * out * np.log(cast(base, shaped(out).dtype))


def _abs_slope(x: Array, side: Array | None) -> Array:
    return abs_slope(x) if side is None else sided_abs_slope(x, cast(side, np.int8))


def _absolute(g: Array, out: Array, x: Array, *, side: Array | None = None) -> Array:
    return g * (divide_or_zero(np.conjugate(x), out) if shaped(x).dtype.kind == "c" else _abs_slope(x, side))


def _sign(g: Array, out: Array, x: Array) -> Array:
    """Flat for reals. For complex numbers it is `z / |z|`, which is not holomorphic."""
    if shaped(x).dtype.kind != "c":
        return None
    return 1j * np.imag(g * out) / x


def _sign_tangent(tangents: Any, out: Array, x: Array) -> Array:
    return 1j * out * np.imag(tangents[0] / x) if out.dtype.kind == "c" else None


def _extreme(loses: np.ufunc, skips_nan: bool) -> Kinked:
    """Ties share equally, unless a side is taken."""

    def share(g: Array, mine: Array, other: Array, side: Array | None) -> Any:
        mine, other = _constant(mine), _constant(other)
        lost, weight = loses(mine, other), np.float32(0.5)
        if side is not None:
            weight = 0.5 + 0.5 * cast(side if loses is np.less else -side, np.float32)
            lost = lost | (np.equal(mine, other) & (weight == 0))
        if not skips_nan:
            return only(tie_share(g, mine, other, weight), np.logical_not(lost))
        alone = np.isnan(mine) != np.isnan(other)
        return only(select(alone, g, tie_share(g, mine, other, weight)), ~(lost | (alone & np.isnan(mine))))

    return Kinked(
        lambda g, _out, x, y, *, side=None: share(g, x, y, side),
        lambda g, _out, x, y, *, side=None: share(g, y, x, None if side is None else -side),
    )


def _magnitude(name: str, gradient: Gradient, half_square: Gradient) -> None:
    define(name, gradient)
    HALF_SQUARES[gradient] = half_square


def _log_sum(log_base: float) -> Elementwise:
    def weight(g: Array, lead: Array) -> Array:
        # Not exp(x - out), which cancels when the inputs are large.
        return g * sigmoid_op(lead if log_base == 1 else lead * log_base)

    return Elementwise(
        widened(lambda g, _out, x, y: weight(g, gap_op(x, y))), widened(lambda g, _out, x, y: weight(g, gap_op(y, x)))
    )


def _over_radius(g: Array, top: Array, x: Array, y: Array) -> Array:
    radius = np.hypot(x, y)
    return g * (top / radius) / radius


def _other_leg(x: Array, angle: Array, of_angle: np.ufunc) -> Array:
    """`sqrt(1 - x**2)`. On a branch cut, only the angle knows which side was taken."""
    return of_angle(angle) if shaped(x).dtype.kind == "c" else np.sqrt((1 - x) * (1 + x))


# Those that can overflow keep `out` even if they do not read it, for `grads/refinements/saturation.py` to look at.
_SLOPES: dict[str, Callable[..., Any]] = {
    "exp": lambda g, out, _x: g * out,
    "exp2": lambda g, out, _x: g * out * _LN2,
    "expm1": lambda g, out, x: g * np.exp(x),
    "log": lambda g, out, x: if_defined(g / x, out),
    "log2": lambda g, out, x: if_defined(g / x / _LN2, out),
    "log10": lambda g, out, x: if_defined(g / x / _LN10, out),
    "log1p": lambda g, out, x: if_defined(g / (1 + x), out),
    "sqrt": lambda g, out, _x: g * 0.5 / out,
    "cbrt": lambda g, out, _x: g / (3 * out * out),
    "square": lambda g, _out, x: g * 2 * x,
    "reciprocal": lambda g, out, _x: -g * out * out,
    "sin": lambda g, _out, x: g * np.cos(x),
    "cos": lambda g, _out, x: -g * np.sin(x),
    "tan": lambda g, out, _x: g * (1 + out * out),
    "arcsin": lambda g, out, x: g / _other_leg(x, out, np.cos),
    "arccos": lambda g, out, x: -g / _other_leg(x, out, np.sin),
    "arctan": lambda g, _out, x: g / (1 + x * x),
    "sinh": lambda g, out, x: g * np.cosh(x),
    "cosh": lambda g, out, x: g * np.sinh(x),
    "tanh": lambda g, out, x: g * tanh_slope(x, out),
    "arcsinh": lambda g, out, _x: g / np.cosh(out),
    "arccosh": lambda g, _out, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    "arctanh": lambda g, out, x: if_defined(g / ((1 - x) * (1 + x)), out),
    "abs_slope": lambda g, _out, x: g * select(x == 0, np.nan, 0.0),
}
for _name, _rule in _SLOPES.items():
    define(_name, Elementwise(_rule))

for _name, _factor in {
    "deg2rad": np.pi / 180,
    "radians": np.pi / 180,
    "rad2deg": 180 / np.pi,
    "degrees": 180 / np.pi,
}.items():
    define(_name, Additive(lambda g, _out, _x, *, factor=_factor: g * factor))

for _name in ("floor", "ceil", "trunc", "rint", "floor_divide", "spacing", "round"):
    define(_name, FLAT)
for _name in ("less", "less_equal", "greater", "greater_equal", "signbit", "take_side"):
    define(_name, FLAT)

define("add", Additive(lambda g, *_: g, lambda g, *_: g))
define("subtract", Additive(lambda g, *_: g, lambda g, *_: -g))
define("gap", Additive(lambda g, *_: g, lambda g, *_: -g))
define("if_defined", Elementwise(lambda g, _out, _slope, value: if_defined(g, value), None))
define("negative", Additive(lambda g, *_: -g))
define("conjugate", Additive(lambda g, *_: np.conjugate(g)))
for _name in ("positive", "nextafter"):
    define(_name, Additive(lambda g, *_: g))

define("multiply", Elementwise(lambda g, _out, _x, y: g * y, lambda g, _out, x, _y: g * x))
for _name in ("divide", "divide_or_zero"):
    define(_name, Elementwise(lambda g, _out, _x, y: g / y, lambda g, out, _x, y: -g * out / y))
for _name in ("power", "float_power"):
    define(_name, Elementwise(_power_base, _power_exponent))
define("remainder", Elementwise(lambda g, *_: g, lambda g, _out, x, y: -g * np.floor_divide(x, y)))
define("fmod", Elementwise(lambda g, *_: g, lambda g, out, x, y: -g * np.rint((x - out) / y)))
define("tanh_slope", Elementwise(lambda g, out, _x, y: g * -2 * out * y, None))
define("logaddexp", _log_sum(1))
define("logaddexp2", _log_sum(_LN2))
define(
    "arctan2",
    Elementwise(
        widened(lambda g, _out, y, x: _over_radius(g, x, x, y)),
        widened(lambda g, _out, y, x: _over_radius(g, -y, x, y)),
    ),
)
_magnitude(
    "hypot",
    Elementwise(lambda g, out, x, _y: g * divide_or_zero(x, out), lambda g, out, _x, y: g * divide_or_zero(y, out)),
    Elementwise(lambda g, _out, x, _y: g * x, lambda g, _out, _x, y: g * y),
)
for _name in ("absolute", "fabs"):
    _magnitude(_name, Kinked(_absolute), Elementwise(lambda g, _out, x: g * conjugated(x)))
_magnitude(
    "square_root",
    Elementwise(lambda g, out, _x: g * divide_or_zero(out.dtype.type(0.5), out)),
    Additive(lambda g, *_: 0.5 * g),
)
_magnitude("deviation", Elementwise(lambda g, out, _x: divide_or_zero(0.5 * g, out)), Additive(lambda g, *_: 0.5 * g))
define("copysign", Kinked(lambda g, _out, x, y, *, side=None: g * _abs_slope(x, side) * np.copysign(1, y), None))
define("heaviside", Additive(None, lambda g, _out, x, _y: only(g, x == 0)))
define("ldexp", Elementwise(lambda g, _out, _x, n: np.ldexp(g, n), None))
define("frexp", Gradient(lambda g, out, _x: np.ldexp(g[0], -out[1])))
define("maximum", _extreme(np.less, skips_nan=False))
define("minimum", _extreme(np.greater, skips_nan=False))
define("fmax", _extreme(np.less, skips_nan=True))
define("fmin", _extreme(np.greater, skips_nan=True))
define("sided_abs_slope", Elementwise(lambda g, out, x, _side: _SLOPES["abs_slope"](g, out, x), None))
define("tie_share", Elementwise(lambda g, _out, _g, mine, other, share: tie_share(g, mine, other, share)))
define("zero_wins", Additive(lambda g, _out, product, factor: only(g, ~(np.isnan(product) & (factor == 0)))))
define("where", Additive(None, lambda g, _out, c, *_: only(g, c), lambda g, _out, c, *_: only(g, np.logical_not(c))))
define("keep", Additive(lambda g, _out, _x, live: only(g, live), None))
define("sign", Gradient(_sign, jvp=_sign_tangent))


def _slope(x0: Array, x1: Array, y0: Array, y1: Array) -> Array:
    return (y1 - y0) / (x1 - x0)


def _progress(x: Array, start: Array, end: Array) -> Array:
    return (x - start) / (end - start)


define(
    "on_segment",
    Elementwise(
        lambda g, _out, _x, *ends: g * _slope(*ends),
        lambda g, _out, x, x0, x1, y0, y1: -g * _slope(x0, x1, y0, y1) * _progress(x, x1, x0),
        lambda g, _out, x, x0, x1, y0, y1: -g * _slope(x0, x1, y0, y1) * _progress(x, x0, x1),
        lambda g, _out, x, x0, x1, _y0, _y1: g * _progress(x, x1, x0),
        lambda g, _out, x, x0, x1, _y0, _y1: g * _progress(x, x0, x1),
    ),
)
