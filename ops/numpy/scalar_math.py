"""Python's `math` and `cmath`: double precision in, a Python scalar out, and an error where NumPy gives NaN."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.lazy import jnp, lax
from tracer.interop.overrides import any_traced, implements
from tracer.op import Checked, Op, primitive
from tracer.ops.casts import asarray, cast, item_op, operand
from tracer.ops.elementwise import frexp_op, select
from tracer.ops.families import batch_elementwise, elementwise, stacked
from tracer.ops.shapes import reshape
from tracer.ops.special import erf, erfc, gamma, gammaln
from tracer.ops.validity import insist
from tracer.spec import Array, is_weak, shape_of

_MODULES = {"math": math, "cmath": cmath}
_NUMPY_NAMES = {"pow": "float_power", "atan2": "arctan2"} | {
    f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
}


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


def _try_in_python(*args: Array, module: str, function: str) -> tuple[()]:
    call = getattr(_MODULES[module], function)
    for row in np.broadcast(*args) if any(map(shape_of, args)) else [args]:
        call(*row)
    return ()


def _lower_domain_check(*args: Array, module: str, function: str) -> Checked:
    return Checked((), ~jnp.isfinite(getattr(jnp, _NUMPY_NAMES.get(function, function))(*args)))


_domain_check = primitive(
    "domain_check",
    _try_in_python,
    infer=lambda *_, **__: (),
    batch=batch_elementwise,
    xla=_lower_domain_check,
    multiple=True,
    raises=True,
)
"""Raises what the function raises for these arguments. It comes first, so that NumPy has nothing to warn of."""


def _by_ufunc(module: str, function: str, may_raise: bool = True) -> Callable[..., Array]:
    ufunc = getattr(np, _NUMPY_NAMES.get(function, function))

    def form(*args: Any) -> Array:
        if len(args) != ufunc.nin:
            raise TypeError(f"{module}.{function} expected {ufunc.nin} argument(s), got {len(args)}")
        values = [_scalar(x, module) for x in args]
        if may_raise:
            _domain_check(*values, module=module, function=function)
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
        return traced(x) if any_traced([x]) else _MODULES[module].log(x)

    return lambda x, base=None, /: natural(x) if base is None else natural(x) / natural(base)


def _by_element(function: Callable[[float], float], like: Op) -> Op:
    """The op for a function that NumPy lacks. Python computes it, so that SciPy is not needed."""
    each = np.vectorize(function, otypes=[float])

    def lower(x: Array) -> Any:
        result = like.xla(x) if like.xla else NotImplemented
        if result is NotImplemented:
            return result
        value, failed = result if isinstance(result, Checked) else (result, False)
        return Checked(value, failed | jnp.isinf(value))

    name = f"math.{function.__name__}"
    op = elementwise(name, lambda x: each(x) if shape_of(x) else np.float64(function(x)), xla=lower, raises=True)
    implements(name)(lambda x, /: item_op(op(_scalar(x))))
    return op


for _module in _MODULES:
    implements(f"{_module}.log")(_logarithm(_module))
for _function, _like in ((math.erf, erf), (math.erfc, erfc), (math.gamma, gamma), (math.lgamma, gammaln)):
    _by_element(_function, _like)

# XLA has no exact sum, so it calls this back.
fsum_op = stacked(
    "fsum", lambda x: np.vectorize(math.fsum, [float], signature="(n)->()")(x)[()], "(n)->()", raises=True
)


@implements("math.fsum")
def _fsum(seq: Any, /) -> Array:
    is_vector = len(shape_of(seq)) == 1 and seq.dtype.kind != "c"
    return item_op(fsum_op(cast(seq, float) if is_vector else asarray([_scalar(x) for x in seq])))


def _rounded_off(xp: Any, total: Array, x: Array, rounded: Array) -> Array:
    return xp.where(abs(total) >= abs(x), (total - rounded) + x, (x - rounded) + total)


def _compensated_sum(terms: Array) -> Array:
    with np.errstate(all="ignore"):
        totals = np.cumsum(terms, axis=-1)
        before, x, rounded = totals[..., :-1], terms[..., 1:], totals[..., 1:]
        lost = np.cumsum(_rounded_off(np, before, x, rounded), axis=-1)[..., -1]
        return np.where(np.isfinite(lost), totals[..., -1] + lost, totals[..., -1])[()]


def _lower_compensated_sum(terms: Array) -> Array:
    def add(state: tuple[Array, Array], x: Array) -> Any:
        total, lost = state
        return (total + x, lost + _rounded_off(jnp, total, x, total + x)), None

    (total, lost), _ = lax.scan(add, (jnp.zeros(terms.shape[:-1]),) * 2, jnp.moveaxis(terms, -1, 0))
    return jnp.where(jnp.isfinite(lost), total + lost, total)


compensated_sum_op = stacked("compensated_sum", _compensated_sum, "(n)->()", xla=_lower_compensated_sum)
"""The sum that keeps what each addition rounds off (Neumaier's), as Python's `sum` of floats does from 3.12 on."""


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
    _domain_check(x, y, module="math", function="fmod")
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


ldexp_op = elementwise(
    "math.ldexp", lambda x, *, exponent: np.vectorize(math.ldexp, [float])(x, exponent)[()], raises=True
)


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


for _module in _MODULES:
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
    _domain_check(angle, module="math", function="cos")
    return item_op(radius * np.exp(1j * angle))
