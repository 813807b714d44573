"""Python's `math` and `cmath`: double precision in, a Python scalar out, and an error where NumPy gives NaN."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import any_traced, implements
from tracer.op import Op
from tracer.ops.primitives.casts import asarray, cast, item_op, operand
from tracer.ops.primitives.elementwise import frexp_op, select
from tracer.ops.primitives.scalar_math import MODULES, NUMPY_NAMES, domain_check_op, fsum_op, ldexp_op
from tracer.ops.primitives.shapes import reshape
from tracer.ops.primitives.special import MATH_SPECIALS
from tracer.ops.primitives.validity import insist
from tracer.spec import Array, is_weak, shape_of


def _scalar(x: Any, module: str = "math") -> Array:
    """An argument in double precision, or the error that the module gives for its type."""
    convert: Callable[[Any], Any] = (lambda v: math.ldexp(v, 0)) if module == "math" else _as_complex
    if isinstance(x, list | tuple) or not any_traced([x]):
        return convert(x)
    x, dtype = operand(x), np.dtype(float if module == "math" else complex)
    if is_weak(x) and x.dtype == dtype:
        return x
    convert(x.dtype.type(0).item() if is_weak(x) else np.zeros(x.shape, x.dtype)[()])
    return reshape(cast(x, dtype), ())


def _as_complex(x: Any) -> complex:
    cmath.isnan(x)  # unlike `complex`, it refuses a string
    return complex(x)


def _by_ufunc(module: str, function: str, may_raise: bool = True) -> Callable[..., Array]:
    ufunc = getattr(np, NUMPY_NAMES.get(function, function))

    def form(*args: Any) -> Array:
        if len(args) != ufunc.nin:
            raise TypeError(f"{module}.{function} expected {ufunc.nin} argument(s), got {len(args)}")
        values = [_scalar(x, module) for x in args]
        if may_raise:
            domain_check_op(*values, module=module, function=function)
        return item_op(ufunc(*values))

    return form


for _name in "exp exp2 expm1 log2 log10 log1p sqrt pow fmod sin cos tan asin acos sinh cosh acosh atanh".split():
    implements(f"math.{_name}")(_by_ufunc("math", _name))
for _name in "atan atan2 tanh asinh cbrt fabs copysign nextafter degrees radians isnan isinf isfinite".split():
    implements(f"math.{_name}")(_by_ufunc("math", _name, may_raise=False))
for _name in "exp log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split():
    implements(f"cmath.{_name}")(_by_ufunc("cmath", _name))
for _name in ("isnan", "isinf", "isfinite"):
    implements(f"cmath.{_name}")(_by_ufunc("cmath", _name, may_raise=False))


def _logarithm(module: str) -> Callable[..., Array]:
    traced = _by_ufunc(module, "log")

    def natural(x: Any) -> Array:
        return traced(x) if any_traced([x]) else MODULES[module].log(x)

    return lambda x, base=None, /: natural(x) if base is None else natural(x) / natural(base)


def _by_op(op: Op) -> Callable[[Any], Array]:
    return lambda x, /: item_op(op(_scalar(x)))


for _module in MODULES:
    implements(f"{_module}.log")(_logarithm(_module))
for _op in MATH_SPECIALS:
    implements(_op.name)(_by_op(_op))


@implements("math.fsum")
def _fsum(seq: Any, /) -> Array:
    is_vector = len(shape_of(seq)) == 1 and seq.dtype.kind != "c"
    return item_op(fsum_op(cast(seq, float) if is_vector else asarray([_scalar(x) for x in seq])))


@implements("math.hypot")
def _hypot(*coordinates: Any) -> Array:
    values = [_scalar(x) for x in coordinates]
    return item_op(functools.reduce(np.hypot, values) if len(values) > 1 else np.fabs(*values))


@implements("math.dist")
def _dist(p: Any, q: Any, /) -> Array:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return _hypot(*(_scalar(a) - _scalar(b) for a, b in zip(p, q, strict=True))) if len(p) else 0.0


@implements("math.remainder")
def _remainder(x: Any, y: Any, /) -> Array:
    x, y = _scalar(x), _scalar(y)
    domain_check_op(x, y, module="math", function="fmod")
    # Each step is exact. Within two periods, the quotient is known to be even or odd, which settles ties.
    period = np.fabs(y)
    rest = np.fmod(x, 2 * period)
    turns = cast(2 * abs(rest) > period, float) + (2 * (abs(rest) - period) >= period)
    return item_op(rest - np.sign(rest) * turns * select(turns == 0, 0.0, period))


@implements("math.modf")
def _modf(x: Any, /) -> tuple[Array, ...]:
    return tuple(map(item_op, np.modf(_scalar(x))))


@implements("math.frexp")
def _frexp(x: Any, /) -> tuple[Array, ...]:
    return tuple(map(item_op, frexp_op(_scalar(x))))


@implements("math.ldexp")
def _ldexp(x: Any, i: Any, /) -> Array:
    return item_op(ldexp_op(_scalar(x), exponent=operator.index(i)))


def _closeness(module: str) -> Callable[..., Array]:
    def form(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Array:
        a, b, relative, absolute = _scalar(a, module), _scalar(b, module), _scalar(rel_tol), _scalar(abs_tol)
        insist(np.logical_not((relative < 0) | (absolute < 0)), "tolerances must be non-negative")
        with np.errstate(all="ignore"):
            allowed = np.maximum(relative * np.maximum(abs(a), abs(b)), absolute)
            return item_op(np.equal(a, b) | ((abs(a - b) <= allowed) & ~np.isinf(a) & ~np.isinf(b)))

    return form


for _module in MODULES:
    implements(f"{_module}.isclose")(_closeness(_module))


@implements("cmath.phase")
def _phase(z: Any, /) -> Array:
    return item_op(np.angle(_scalar(z, "cmath")))


@implements("cmath.polar")
def _polar(z: Any, /) -> tuple[Array, Array]:
    return item_op(np.abs(_scalar(z, "cmath"))), _phase(z)


@implements("cmath.rect")
def _rect(r: Any, phi: Any, /) -> Array:
    radius, angle = _scalar(r), _scalar(phi)
    domain_check_op(angle, module="math", function="cos")
    return item_op(radius * np.exp(1j * angle))
