"""The ops that treat each element alone: NumPy's ufuncs, `where`, and those that gradients need."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.lazy import jnp, lax
from tracer.op import Checked, Op
from tracer.ops.primitives.casts import cast, strong
from tracer.ops.primitives.families import LazyUfunc, elementwise
from tracer.spec import Array, Shaped, is_weak, result_type

UFUNCS: dict[Any, Op] = {}
"""The op of each NumPy ufunc that has one."""

UFUNC_PATHS: dict[str, Op] = {}
"""The same by dotted name, with SciPy's. Each gets its traced form from `ops/numpy/ufuncs.py`."""


def ufunc_op(path: str, kernel: Callable[..., Any] | None = None, **traits: Any) -> Op:
    """The op for the ufunc with this dotted name. It lowers to its namesake in `jax.numpy` by default."""
    module, _, name = path.rpartition(".")
    ufunc = getattr(np, name) if module == "numpy" else LazyUfunc(path)
    traits.setdefault("xla", lambda *args: getattr(jnp, name)(*args))
    op = UFUNC_PATHS[path] = elementwise(name, kernel or ufunc, ufunc=ufunc, **traits)
    if module == "numpy":
        UFUNCS[ufunc] = op
    return op


def call_ufunc(op: Op, args: Any) -> Any:
    """An operator on Python scalars gives a Python scalar, but its ufunc never does."""
    if is_weak(args[0]) and all(map(is_weak, args)):
        if op.code is not None:
            args = [cast(x, result_type(*args)) for x in args]
        elif result_type(*args).kind == "i":  # fails for an int beyond 64 bits, to which NumPy gives another dtype
            args = list(map(strong, args))
    return op(*args)


def _python_may_raise(*specs: Shaped) -> bool:
    return all(spec.weak for spec in specs)


def _python_may_overflow(*specs: Shaped) -> bool:
    """A product of Python ints never fails, but may need more bits than XLA has."""
    return all(spec.weak and spec.dtype.kind == "i" for spec in specs)


def _divisions(name: str) -> Callable[[Array, Array], Any]:
    def lower(x: Array, y: Array) -> Any:
        result = getattr(jnp, name)(x, y)
        if x.dtype.kind in "iu":
            return Checked(result, y == 0)
        if name == "remainder":  # NumPy gives a zero the divisor's sign
            result = jnp.where(result == 0, jnp.copysign(result, y), result)
        if name != "floor_divide":
            return result
        return Checked(jnp.where(result == 0, jnp.copysign(0, x / y), result), (y == 0) | ~jnp.isfinite(result))

    return lower


def _lower_power(x: Array, y: Array) -> Any:
    if isinstance(y, np.ndarray) and y.ndim == 0 and y.dtype.kind != "c":
        if y == 0.5:
            return jnp.sqrt(x)
        if -8 * (y.dtype.kind == "f") <= y <= 8 and y == int(y):
            return lax.integer_pow(x, int(y))
    if x.dtype.kind in "iu":  # JAX reads only the low six bits of an exponent, and NumPy refuses a negative one
        return Checked(jnp.power(x, y), (y < 0) | (y > 63))
    result = jnp.power(x, y)
    return Checked(result, x == 0) if x.dtype.kind == "c" else result


def _for_kinds(name: str, kinds: str) -> Callable[..., Any]:
    return lambda *args: getattr(jnp, name)(*args) if args[0].dtype.kind in kinds else NotImplemented


def _with_branch_cuts(name: str) -> Callable[[Array], Any]:
    """In NumPy a negative zero lies on the far side of a cut. XLA ignores its sign."""

    def lower(z: Array) -> Any:
        result = getattr(jnp, name)(z)
        if z.dtype.kind != "c":
            return result
        across = z.real if name in ("arcsinh", "arctan") else z.imag
        return Checked(result, (across == 0) & jnp.signbit(across))

    return lower


def _operator(name: str, kernel: Callable[..., Any], code: str, **traits: Any) -> Op:
    """The kernel is Python's operator, which keeps Python scalars as they are and is quick on NumPy's."""
    return ufunc_op(f"numpy.{name}", kernel, code=code, **traits)


add = _operator("add", operator.add, "{0} + {1}")
subtract = _operator("subtract", operator.sub, "{0} - {1}")
multiply = _operator("multiply", operator.mul, "{0} * {1}", raises=_python_may_overflow)
divide = _operator("divide", operator.truediv, "{0} / {1}", raises=_python_may_raise)
floor_divide = _operator(
    "floor_divide", operator.floordiv, "{0} // {1}", raises=_python_may_raise, xla=_divisions("floor_divide")
)
remainder = _operator("remainder", operator.mod, "{0} % {1}", raises=_python_may_raise, xla=_divisions("remainder"))
power = _operator(
    "power",
    operator.pow,
    "{0} ** {1}",
    raises=lambda x, y: _python_may_raise(x, y) or result_type(x, y).kind == "i",
    xla=_lower_power,
)
negative = _operator("negative", operator.neg, "-{0}")
positive = _operator("positive", operator.pos, "+{0}")
absolute = _operator("absolute", operator.abs, "abs({0})")
invert = _operator("invert", operator.invert, "~{0}")
bitwise_and = _operator("bitwise_and", operator.and_, "{0} & {1}")
bitwise_or = _operator("bitwise_or", operator.or_, "{0} | {1}")
bitwise_xor = _operator("bitwise_xor", operator.xor, "{0} ^ {1}")
left_shift = _operator("left_shift", operator.lshift, "{0} << {1}", raises=_python_may_raise)
right_shift = _operator("right_shift", operator.rshift, "{0} >> {1}", raises=_python_may_raise)
less = _operator("less", operator.lt, "{0} < {1}")
less_equal = _operator("less_equal", operator.le, "{0} <= {1}")
greater = _operator("greater", operator.gt, "{0} > {1}")
greater_equal = _operator("greater_equal", operator.ge, "{0} >= {1}")
equal = _operator("equal", operator.eq, "{0} == {1}")
not_equal = _operator("not_equal", operator.ne, "{0} != {1}")

for _name in """
    exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 cbrt square
    sin cos tan arctan2 hypot cosh tanh
    deg2rad rad2deg degrees radians floor ceil trunc rint signbit copysign heaviside nextafter
    fabs conjugate isfinite isinf isnan
    logical_and logical_or logical_xor logical_not bitwise_count
    """.split():
    ufunc_op(f"numpy.{_name}")
for _name in "sqrt arcsin arccos arctan arcsinh arccosh arctanh".split():
    ufunc_op(f"numpy.{_name}", xla=_with_branch_cuts(_name))
for _name in "maximum minimum fmax fmin sinh".split():  # on complex numbers XLA drops NaN, and its sinh cancels
    ufunc_op(f"numpy.{_name}", xla=_for_kinds(_name, "biuf"))
ufunc_op("numpy.sign", xla=lambda x: jnp.where(x == 0, 0, jnp.sign(x)))
ufunc_op("numpy.reciprocal", xla=_for_kinds("reciprocal", "fc"))
ufunc_op("numpy.float_power", xla=_lower_power)
ufunc_op("numpy.fmod", xla=_divisions("fmod"))
ufunc_op("numpy.spacing", xla=None)  # its results are often subnormal
for _name in ("gcd", "lcm"):  # JAX's loop never ends on the most negative integer
    ufunc_op(f"numpy.{_name}", xla=None)
ufunc_op("numpy.ldexp", xla=None)
frexp_op = elementwise("frexp", np.frexp, multiple=True)


def _is_complex_power(x: Array, y: Array) -> Array:
    if is_weak(x) and is_weak(y):
        return np.bool_(-np.inf < x < 0 and y % 1 > 0)
    return np.zeros(np.broadcast_shapes(np.shape(x), np.shape(y)), bool)[()]


# A lowering cannot tell Python's floats from NumPy's, so it leaves the rare case to the kernel.
is_complex_power = elementwise(
    "is_complex_power",
    _is_complex_power,
    xla=lambda x, y: Checked(jnp.zeros(jnp.shape(x + y), bool), (x < 0) & (y != jnp.floor(y))),
)
"""Whether `x ** y` is complex for real scalars: with Python's it can be, where NumPy's give NaN."""

# Both branches have one dtype.
where_op = elementwise("where", np.where, xla=lambda condition, x, y: jnp.where(condition, x, y))


def select(condition: Array, x: Array, y: Array) -> Array:
    """`np.where`, for operands."""
    dtype = result_type(x, y)
    return where_op(strong(condition), cast(x, dtype), cast(y, dtype))


def _keep(x: Array, live: Array) -> Array:
    if getattr(live, "size", 1) > 512 and live.dtype == bool and x.dtype.kind == "f" and x.itemsize <= 8:
        return (np.asarray(x).view(f"i{x.itemsize}") * live).view(x.dtype)  # on the bits, which needs no branch
    return np.where(live, x, x.dtype.type(0))[()]


keep_op = elementwise("keep", _keep, xla=lambda x, live: jnp.where(live, x, np.zeros((), x.dtype)))
"""`x` where `live`, and exactly zero elsewhere, even if `x` is infinite or NaN there."""


def _divide_or_zero(x: Array, y: Array) -> Array:
    if np.count_nonzero(y) == np.size(y):
        return np.divide(x, y)
    return _keep(np.divide(x, np.where(y == 0, 1, y)), y != 0)


divide_or_zero = elementwise("divide_or_zero", _divide_or_zero, xla=lambda x, y: jnp.where(y == 0, 0, x / y))
"""The slope of a norm, `x / norm`, which is zero at the origin. Its own derivative there is not finite."""

abs_slope = elementwise("abs_slope", np.sign, xla=lambda x: jnp.sign(x), ufunc=np.sign)
"""`sign`, as the slope of `abs`: its own derivative at zero is NaN."""


def _sided_slope(x: Array, side: Array) -> Array:
    if type(x) is np.float64 and type(side) is np.int8 and x:
        return np.sign(x)
    return np.sign(x) + np.equal(x, 0) * side


sided_abs_slope = elementwise("sided_abs_slope", _sided_slope, xla=lambda x, side: jnp.sign(x) + (x == 0) * side)
"""`abs_slope`, but at zero it is `side`, an int8."""

take_side_op = elementwise("take_side", lambda x, side: np.equal(x, x) & (side != 0))
"""A comparison whose only use is to tell a tape which side of a tie each element of `x` takes."""


def _gap(x: Array, y: Array) -> Array:
    if not np.isinf(y).any():
        return np.subtract(x, y)
    with np.errstate(invalid="ignore"):
        return _keep(np.subtract(x, y), np.not_equal(x, y))


gap_op = elementwise("gap", _gap, xla=lambda x, y: jnp.where(x == y, 0, x - y))
"""`x - y`, where equal infinities are a tie."""


def _if_defined(slope: Array, value: Array) -> Array:
    undefined = np.isnan(value)
    if np.shape(slope) == undefined.shape and not undefined.any():
        return slope
    return np.where(undefined, np.nan, slope)[()]


if_defined = elementwise(
    "if_defined", _if_defined, xla=lambda slope, value: jnp.where(jnp.isnan(value), np.nan, slope), fresh=False
)
"""A slope, or NaN where the function's value is: `1 / (1 + x)` goes on beyond the domain of `log1p`."""


def _zero_wins(product: Array, factor: Array) -> Array:
    if type(product) is type(factor) is np.float64 and product == product:
        return product
    undefined = np.isnan(product)
    if np.shape(factor) in (undefined.shape, ()) and not np.count_nonzero(undefined):
        return product
    return _keep(product, ~(undefined & (factor == 0)))


zero_wins = elementwise(
    "zero_wins",
    _zero_wins,
    xla=lambda product, factor: jnp.where(jnp.isnan(product) & (factor == 0), 0, product),
    fresh=False,
)
"""A product of `factor` and something else, with zero in place of the NaN that zero times infinity gives."""


def _tie_share(g: Array, mine: Array, other: Array, share: Array) -> Array:
    if type(g) is type(mine) is np.float64 and type(share) is np.float32 and isinstance(other, float | int):
        return g * share if mine == other else g if mine < other or mine > other else g * np.nan
    tie = np.equal(mine, other)
    if np.count_nonzero(tie) or np.shape(g) != tie.shape or np.shape(share):
        g = g * (1 - tie * np.asarray(1 - share, g.dtype))
    for x in (mine, other):
        if np.count_nonzero(undefined := np.isnan(x)):
            g = np.where(undefined, np.nan, g)[()]
    return g


def _lower_tie_share(g: Array, mine: Array, other: Array, share: Array) -> Array:
    return g * jnp.where(mine == other, share, jnp.where(jnp.isnan(mine) | jnp.isnan(other), np.nan, 1))


tie_share = elementwise("tie_share", _tie_share, xla=_lower_tie_share, fresh=False)
"""`g` where `mine` and `other` differ, its `share` where they tie, and NaN where either is."""


_CANCELS = 1 / 64  # below this, `1 - y * y` has lost six bits


def _tanh_slope(x: Array, y: Array) -> Array:
    slope = np.asarray(y * y)
    np.subtract(1, slope, out=slope)
    if slope.dtype.kind == "c" or not slope.size or not slope.min() > _CANCELS:
        tails = np.abs(slope) <= _CANCELS
        with np.errstate(over="ignore"):
            slope[tails] = np.cosh(np.broadcast_to(x, slope.shape)[tails].astype(slope.dtype)) ** -2
    return slope if slope.shape else slope[()]


def _lower_tanh_slope(x: Array, _: Array) -> Array:
    decay = jnp.exp(-2 * jnp.where(x.real < 0, -x, x))
    return 4 * decay / (1 + decay) ** 2


tanh_slope = elementwise("tanh_slope", _tanh_slope, xla=_lower_tanh_slope)
"""`1 - y**2` for `y = tanh(x)`, without the cancellation that makes it zero in the tails."""


def _lower_round(x: Array, *, decimals: int) -> Any:
    if x.dtype not in (np.float32, np.float64) or abs(decimals) > 22:  # beyond that, powers of ten are inexact
        return NotImplemented
    scale = x.dtype.type(10.0 ** abs(decimals))
    result = jnp.rint(x * scale) / scale if decimals >= 0 else jnp.rint(x / scale) * scale
    return Checked(result, jnp.isinf(result) & ~jnp.isinf(x))


# Some releases of NumPy return an integer array itself.
round_op = elementwise("round", lambda x, *, decimals: np.round(x, decimals), xla=_lower_round, fresh=False)


def _lower_isclose(x: Array, y: Array, rtol: Array, atol: Array, *, equal_nan: bool) -> Array:
    close = ((jnp.abs(x - y) <= atol + rtol * jnp.abs(y)) & jnp.isfinite(y)) | (x == y)
    return close | (jnp.isnan(x) & jnp.isnan(y)) if equal_nan else close


isclose_op = elementwise("isclose", np.isclose, xla=_lower_isclose)


def _on_segment(x: Array, x0: Array, x1: Array, y0: Array, y1: Array) -> Array:
    with np.errstate(all="ignore"):
        slope = (y1 - y0) / (x1 - x0)
        y = slope * (x - x0) + y0
        if np.isnan(y).any():  # an infinite end may still give a limit from the other end
            y = np.where(np.isnan(y), slope * (x - x1) + y1, y)
            y = np.where(np.isnan(y) & (y0 == y1) & ~np.isnan(x), y0, y)
    return np.where(x == x1, y1, np.where(x == x0, y0, y))[()]


def _lower_on_segment(x: Array, x0: Array, x1: Array, y0: Array, y1: Array) -> Checked:
    y = jnp.where(x == x1, y1, (y1 - y0) / (x1 - x0) * (x - x0) + y0)
    return Checked(y, jnp.isnan(y) & (x0 <= x) & (x <= x1))


on_segment = elementwise("on_segment", _on_segment, xla=_lower_on_segment)
"""The height at `x` of the line through two points."""


deviation_op = elementwise("deviation", np.sqrt, xla=lambda x: jnp.sqrt(x), ufunc=np.sqrt)
"""The square root of a variance. That is a norm, so its slope at zero is zero."""


square_root_op = elementwise("square_root", np.sqrt, xla=lambda x: jnp.sqrt(x), ufunc=np.sqrt)
"""The last step of a norm. Unlike that of `sqrt`, its slope at zero is zero."""
