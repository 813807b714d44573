"""What each elementwise op computes, for operands that already have the dtypes of NumPy's loop.

A formula takes `m`, the C library's functions, then the operands, then the op's attributes. It may compute a branch
that it does not use: a floating-point flag only makes NumPy check.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracer.engines.native.host import vector_function
from tracer.engines.native.ir import BOOL, Apply, Const, Expr, Extern
from tracer.engines.native.lowering.scalars import (
    Complex,
    Scalar,
    applied,
    bits,
    checked,
    constant,
    converted,
    finite,
    is_finite,
    is_nan,
    libm,
    parts,
    select,
)

Rule = Callable[..., Scalar]
FORMULAS: dict[tuple[str, str], Rule] = {}
"""By the name of the op, and the kind of dtype in which it computes."""


@dataclass
class Libm:
    """`m.exp(x)` calls the C function, or its vector variant if `takes_vectors("exp")`."""

    takes_vectors: Callable[[str], bool]

    def __getattr__(self, name: str) -> Callable[..., Expr]:
        def call(*operands: Expr) -> Expr:
            dtype = operands[0].dtype
            variant = self.takes_vectors(name) and vector_function(name, len(operands), dtype)
            return Apply(Extern(name, bool(variant)), operands, dtype)

        return call


def _define(kinds: str, **rules: Rule) -> None:
    FORMULAS.update({(name.replace("__", "."), kind): rule for name, rule in rules.items() for kind in kinds})


def _plain(function: Callable[..., Scalar], *first: Any) -> Rule:
    return lambda m, *operands: function(*first, *operands)


def _from_libm(name: str) -> Rule:
    return lambda m, *operands: getattr(m, name)(*operands)


def _same(m: Libm, x: Scalar, **_: Any) -> Scalar:
    return x


def _sign(m: Libm, x: Expr) -> Scalar:
    return select(is_nan(x), x, (x > 0).to(x.dtype) - (x < 0).to(x.dtype))


def _truth(x: Scalar) -> Scalar:
    return converted(x, BOOL)


def _isclose(m: Libm, x: Scalar, y: Scalar, rtol: Scalar, atol: Scalar, equal_nan: bool) -> Scalar:
    close = ((abs(x - y) <= parts(atol)[0] + parts(rtol)[0] * abs(y)) & is_finite(y)) | x.eq(y)
    return close | (is_nan(x) & is_nan(y)) if equal_nan else close


_define(
    "biufc",
    equal=lambda m, x, y: x.eq(y),
    not_equal=lambda m, x, y: x.ne(y),
    logical_and=lambda m, x, y: _truth(x) & _truth(y),
    logical_or=lambda m, x, y: _truth(x) | _truth(y),
    logical_xor=lambda m, x, y: _truth(x) ^ _truth(y),
    logical_not=lambda m, x: ~_truth(x),
    isnan=_plain(is_nan),
    isfinite=_plain(is_finite),
    isinf=lambda m, x: functools.reduce(operator.or_, (~is_finite(part) & part.eq(part) for part in parts(x))),
    absolute=_plain(abs),
    positive=_same,
    astype=lambda m, x, dtype: converted(x, dtype),
    real=lambda m, x: parts(x)[0],
    imag=lambda m, x: x.imag if isinstance(x, Complex) else Const(0, x.dtype),
    conjugate=lambda m, x: Complex(x.real, -x.imag) if isinstance(x, Complex) else x,
    where=lambda m, condition, x, y: select(_truth(condition), x, y),
    keep=lambda m, x, live: select(_truth(live), x, 0),
    insist=lambda m, valid, **_: checked(_truth(valid), valid),
    take_side=lambda m, x, side: x.eq(x) & side.ne(0),
)
_define(
    "iufc",
    add=_plain(operator.add),
    subtract=_plain(operator.sub),
    multiply=_plain(operator.mul),
    negative=_plain(operator.neg),
    square=lambda m, x: x * x,
)
_define("b", add=_plain(operator.or_), multiply=_plain(operator.and_))
_define(
    "biuf",
    less=_plain(operator.lt),
    less_equal=_plain(operator.le),
    greater=_plain(operator.gt),
    greater_equal=_plain(operator.ge),
    maximum=lambda m, x, y: x.max(y),
    minimum=lambda m, x, y: x.min(y),
    fmax=lambda m, x, y: select((x > y) | is_nan(y), x, y),
    fmin=lambda m, x, y: select((x < y) | is_nan(y), x, y),
    relu=lambda m, x: x.max(0),
)
_define("iuf", sign=_sign, abs_slope=_sign)


# Integers


def _safe_divisor(x: Expr, y: Expr) -> Scalar:
    overflows = x.eq(np.iinfo(x.dtype).min) & y.eq(-1) if x.dtype.kind == "i" else Const(False, BOOL)
    return checked(y.ne(0) & ~overflows, y)


def _rounds_down(rest: Expr, y: Expr) -> Scalar:
    return rest.ne(0) & (rest < 0).ne(y < 0)


def _integer_remainder(m: Libm, x: Expr, y: Expr) -> Scalar:
    rest = x % _safe_divisor(x, y)
    return select(_rounds_down(rest, y), rest + y, rest)


def _integer_floor_divide(m: Libm, x: Expr, y: Expr) -> Scalar:
    y = _safe_divisor(x, y)
    return x / y - _rounds_down(x % y, y).to(x.dtype)


def _integer_power(m: Libm, x: Expr, y: Expr) -> Scalar:
    y, result = checked((y >= 0) & (y < 64), y), Const(1, x.dtype)
    for bit in range(6):
        result, x = select((y & (1 << bit)).ne(0), result * x, result), x * x
    return result


def _within_width(y: Expr) -> Scalar:
    return (y >= 0) & (y < 8 * y.dtype.itemsize)


_define(
    "biu",
    bitwise_and=_plain(operator.and_),
    bitwise_or=_plain(operator.or_),
    bitwise_xor=_plain(operator.xor),
    invert=_plain(operator.invert),
    **dict.fromkeys(("floor", "ceil", "trunc"), _same),
)
_define(
    "iu",
    remainder=_integer_remainder,
    floor_divide=_integer_floor_divide,
    fmod=lambda m, x, y: x % _safe_divisor(x, y),
    power=_integer_power,
    left_shift=lambda m, x, y: select(_within_width(y), x << y, 0),
    right_shift=lambda m, x, y: select(_within_width(y), x >> y, -(x < 0).to(x.dtype)),
    bitwise_count=lambda m, x: applied("ctpop", abs(x)).to(np.dtype(np.uint8)),
)


# Floats


def _remainder(m: Libm, x: Expr, y: Expr) -> Scalar:
    rest = m.fmod(x, y)
    return select(_rounds_down(rest, y), rest + y, select(rest.eq(0), applied("copysign", rest, y), rest))


def _floor_divide(m: Libm, x: Expr, y: Expr) -> Scalar:
    rest = m.fmod(x, y)
    quotient = (x - rest) / y - _rounds_down(rest, y).to(x.dtype)
    floor = applied("floor", quotient)
    nearest = select(quotient - floor > 0.5, floor + 1, floor)
    return select(y.eq(0), x / y, select(quotient.eq(0), applied("copysign", quotient, x / y), nearest))


def _power(m: Libm, x: Expr, y: Expr) -> Scalar:
    exponent = y.value if isinstance(y, Const) else None
    if exponent == 2 or (exponent in (1, -1, -2, 3, 4, 0.5) and m.takes_vectors("pow")):
        if exponent == 0.5:
            return applied("sqrt", x)
        return functools.reduce(operator.mul, [x if exponent > 0 else 1 / x] * int(abs(exponent)))
    return m.pow(x, y)


def _logaddexp(m: Libm, x: Expr, y: Expr) -> Scalar:
    gap = -abs(select(x.eq(y), 0, x) - select(x.eq(y), 0, y))
    return x.max(y) + select(x.eq(y), math.log(2), m.log1p(m.exp(gap)))


def _round(m: Libm, x: Expr, decimals: int) -> Scalar:
    scale = float(10 ** min(abs(decimals), 22))
    x = checked(Const(abs(decimals) <= 22, BOOL), x)  # beyond that, powers of ten are inexact
    return applied("roundeven", x * scale) / scale if decimals >= 0 else applied("roundeven", x / scale) * scale


def _tanh_slope(m: Libm, x: Expr, _: Expr) -> Scalar:
    decay = m.exp(abs(x) * -2)
    return 4 * decay / ((1 + decay) * (1 + decay))


def _sigmoid(m: Libm, x: Expr) -> Scalar:
    decay = m.exp(-abs(x))
    return select(x < 0, decay, 1) / (1 + decay)


def _on_segment(m: Libm, x: Expr, x0: Expr, x1: Expr, y0: Expr, y1: Expr) -> Scalar:
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    y = select(is_nan(y), slope * (x - x1) + y1, y)
    y = select(is_nan(y) & y0.eq(y1) & x.eq(x), y0, y)
    return select(x.eq(x1), y1, select(x.eq(x0), y0, y))


def _cbrt(m: Libm, x: Expr) -> Scalar:
    """A step of Newton's method makes the roots of whole cubes exact, as NumPy's are."""
    root = m.cbrt(x)
    is_plain = is_finite(x) & x.ne(0)
    y = select(is_plain, root, 1)
    return select(is_plain, y - (y - x / (y * y)) / 3, root)


def _sinc(m: Libm, x: Expr) -> Scalar:
    angle = select(x.eq(0), 1, x * math.pi)
    return select(x.eq(0), 1, m.sin(angle) / angle)


def _times_log(log: str) -> Rule:
    def rule(m: Libm, x: Expr, y: Expr) -> Scalar:
        vanishes = x.eq(0) & y.eq(y)
        return select(vanishes, 0, x * getattr(m, log)(select(vanishes, 1, y)))

    return rule


def _tie_share(m: Libm, g: Expr, mine: Expr, other: Expr, share: Expr) -> Scalar:
    return select(mine.eq(other), g * share.to(g.dtype), select(is_nan(mine) | is_nan(other), np.nan, g))


def _degrees(m: Libm, x: Expr) -> Scalar:
    return x * (x.dtype.type(180) / x.dtype.type(np.pi))


def _radians(m: Libm, x: Expr) -> Scalar:
    return x * (x.dtype.type(np.pi) / x.dtype.type(180))


C_NAMES = {
    **{name: name for name in "exp exp2 expm1 log log2 log10 log1p cbrt hypot fmod nextafter erf erfc".split()},
    **{name: name for name in "sin cos tan sinh cosh tanh".split()},
    **{f"arc{name}": f"a{name}" for name in "sin cos tan sinh cosh tanh tan2".split()},
}
_define("f", **{name: _from_libm(c_name) for name, c_name in C_NAMES.items()})
_define("f", **{name: _plain(applied, name) for name in ("floor", "ceil", "trunc", "copysign")})
_define("f", **dict.fromkeys(("sqrt", "deviation", "square_root"), _plain(applied, "sqrt")))
_define(
    "f",
    rint=_plain(applied, "roundeven"),
    fabs=_plain(abs),
    signbit=lambda m, x: bits(x) < 0,
    remainder=_remainder,
    floor_divide=_floor_divide,
    power=_power,
    float_power=_plain(libm, "pow"),  # the very function that NumPy and `math.pow` call
    root=lambda m, x, degree: m.pow(x, 1 / degree),
    logaddexp=_logaddexp,
    heaviside=lambda m, x, y: select(x.eq(0), y, select(is_nan(x), x, (x > 0).to(x.dtype))),
    degrees=_degrees,
    rad2deg=_degrees,
    radians=_radians,
    deg2rad=_radians,
    round=_round,
    cbrt=_cbrt,
    sinc=_sinc,
    sigmoid=_sigmoid,
    expit=_sigmoid,
    log_expit=lambda m, x: x.min(0) - m.log1p(m.exp(-abs(x))),
    xlogy=_times_log("log"),
    xlog1py=_times_log("log1p"),
    tanh_slope=_tanh_slope,
    on_segment=_on_segment,
    tie_share=_tie_share,
    sided_abs_slope=lambda m, x, side: _sign(m, x) + select(x.eq(0), side, 0),
    is_complex_power=lambda m, x, y: checked(~((x < 0) & y.ne(applied("floor", y))), Const(False, BOOL)),
    math__erf=lambda m, x: m.erf(x),
    math__erfc=lambda m, x: m.erfc(x),
    math__gamma=lambda m, x: finite(m.tgamma(x)),
)
_define(
    "fc",
    divide=_plain(operator.truediv),
    reciprocal=lambda m, x: constant(1, x.dtype) / x,
    isclose=_isclose,
    divide_or_zero=lambda m, x, y: select(y.eq(0), 0, x / select(y.eq(0), 1, y)),
    gap=lambda m, x, y: select(x.eq(y), 0, x) - select(x.eq(y), 0, y),
    if_defined=lambda m, slope, value: select(is_nan(value), np.nan, slope),
    zero_wins=lambda m, product, factor: select(is_nan(product) & factor.eq(0), 0, product),
    power_series=lambda m, x, coefficients: functools.reduce(
        lambda total, c: total * x + constant(c, x.dtype), reversed(coefficients), constant(0, x.dtype) * x
    ),
)


# Complex numbers. Infinities, zeros and the ends of the range are left to NumPy.


def _moderate(z: Complex) -> Scalar:
    size, limit = abs(z.real).max(abs(z.imag)), float(np.finfo(z.real.dtype).max) ** 0.4
    return checked((size < limit) & (size > 1 / limit), z)


def _complex_exp(m: Libm, z: Complex) -> Scalar:
    size = m.exp(z.real)
    return finite(Complex(size * m.cos(z.imag), size * m.sin(z.imag)))


def _complex_sqrt(m: Libm, z: Complex) -> Scalar:
    large = applied("sqrt", (abs(_moderate(z)) + abs(z.real)) * 0.5)
    small, is_right = abs(z.imag) / (large * 2), z.real >= 0
    return Complex(select(is_right, large, small), applied("copysign", select(is_right, small, large), z.imag))


def _complex_log(m: Libm, z: Complex) -> Scalar:
    x, y, size = abs(z.real).max(abs(z.imag)), abs(z.real).min(abs(z.imag)), abs(_moderate(z))
    near_one = m.log1p(select((size > 0.7) & (size < 1.8), (x - 1) * (x + 1) + y * y, 0)) * 0.5
    return Complex(select((size > 0.7) & (size < 1.8), near_one, m.log(size)), m.atan2(z.imag, z.real))


def _complex_power(m: Libm, z: Complex, w: Complex) -> Scalar:
    if isinstance(w.real, Const) and isinstance(w.imag, Const) and w.imag.value == 0 and w.real.value in range(-8, 9):
        power = functools.reduce(operator.mul, [z] * int(abs(w.real.value)) or [constant(1, z.dtype)])
        return finite(power if w.real.value >= 0 else constant(1, z.dtype) / power)
    return _complex_exp(m, w * _complex_log(m, z))


_define(
    "c",
    exp=_complex_exp,
    sqrt=_complex_sqrt,
    log=_complex_log,
    power=_complex_power,
    sin=lambda m, z: finite(Complex(m.sin(z.real) * m.cosh(z.imag), m.cos(z.real) * m.sinh(z.imag))),
    cos=lambda m, z: finite(Complex(m.cos(z.real) * m.cosh(z.imag), -(m.sin(z.real) * m.sinh(z.imag)))),
    sinh=lambda m, z: finite(Complex(m.sinh(z.real) * m.cos(z.imag), m.cosh(z.real) * m.sin(z.imag))),
    cosh=lambda m, z: finite(Complex(m.cosh(z.real) * m.cos(z.imag), m.sinh(z.real) * m.sin(z.imag))),
    sign=lambda m, z: Complex(z.real / abs(_moderate(z)), z.imag / abs(z)),
)
