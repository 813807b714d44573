"""Python's operators and NumPy's two protocols, on tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.context import dispatch
from tracer.handles.plain import call_on_values
from tracer.handles.subclassed import SUBCLASS_HOOKS, Subclassed, any_subclassed
from tracer.handles.views import assign
from tracer.interop import labelled, overrides
from tracer.interop.exchange import is_pandas
from tracer.op import Op
from tracer.ops.primitives import elementwise as ew
from tracer.ops.primitives.casts import is_long_int, operand
from tracer.ops.primitives.matmul import matmul_op
from tracer.ops.tensor.powers import scalar_power
from tracer.ops.tensor.subscripts import getitem, setitem
from tracer.spec import Array, is_weak
from tracer.tensor import TENSOR_MEMBERS, Tensor, is_plain, is_scalar
from tracer.values.sizes import Size

_READY = frozenset({Tensor, float, int, bool, complex, np.float64, np.float32, np.int64})
_NO_ATTRS: dict[str, Any] = {}


def _is_ready(x: Any) -> bool:
    return type(x) in _READY or (type(x) is np.ndarray and x.dtype.isnative and x.dtype.kind in "fciub")


def _is_numeric(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic | list | tuple | range | Size | int | float | complex) or (
        hasattr(x, "__array__") and getattr(x, "__array_ufunc__", True) is not None
    )


def _has_own_arithmetic(x: Any) -> bool:
    """Such as an array with units or named axes, which would give another answer as a bare array."""
    hook = getattr(type(x), "__array_ufunc__", None)
    return hook not in (None, np.ndarray.__array_ufunc__) and type(x) not in (Tensor, Size) and not is_pandas(x)


def _takes_over(x: Any) -> bool:
    """Whether an ndarray would leave the operator to `x`, which is no array, as it does to a sparse matrix."""
    kind = type(x)
    asks = getattr(kind, "__array_ufunc__", True) is None or hasattr(kind, "__array_priority__")
    return asks and not hasattr(kind, "__array__")


def _arithmetic_of(x: Any) -> str:
    return f"the arithmetic of a {type(x).__name__} (take its bare values first)"


def _with_stranger(op: Op, tensor: Tensor, other: Any, reflected: bool) -> Array:
    """An operator whose other operand needs converting, or has arithmetic of its own."""
    if type(other) is Subclassed or _takes_over(other):
        return NotImplemented
    pair = (other, tensor) if reflected else (tensor, other)
    if is_plain(tensor) and not overrides.any_traced([other]):
        return call_on_values(op.kernel, pair, {}, "")
    if isinstance(other, list | tuple | str) and tensor.weak:  # `[0.0] * n` repeats, with a traced int too
        is_comparison = op in (ew.equal, ew.not_equal)
        return NotImplemented if is_comparison else call_on_values(op.kernel, pair, {}, "a sequence")
    if is_pandas(other):
        return labelled.call(op.ufunc or np.matmul, pair, {})
    if _has_own_arithmetic(other):
        return call_on_values(op.kernel, pair, {}, _arithmetic_of(other))
    if not _is_numeric(other):
        return NotImplemented
    return op(operand(other), tensor) if reflected else op(tensor, operand(other))


def _binary(op: Op) -> Callable[[Tensor, Any], Array]:
    def method(self: Tensor, other: Any) -> Array:
        if type(other) in _READY or _is_ready(other):
            return dispatch(op, (self, other), _NO_ATTRS)
        return _with_stranger(op, self, other, reflected=False)

    return method


def _reflected(op: Op) -> Callable[[Tensor, Any], Array]:
    def method(self: Tensor, other: Any) -> Array:
        if type(other) in _READY or _is_ready(other):
            return dispatch(op, (other, self), _NO_ATTRS)
        return _with_stranger(op, self, other, reflected=True)

    return method


def _power(base: Any, exponent: Any) -> Array:
    is_natural = type(exponent) is int and exponent >= 0 and type(base) is Tensor  # so its type is settled
    if not is_natural and is_weak(exponent) and _is_ready(base) and _is_ready(exponent):
        return scalar_power(base, exponent)
    return _plain_power(base, exponent) if type(base) is Tensor else _plain_reflected_power(exponent, base)


_plain_power, _plain_reflected_power = _binary(ew.power), _reflected(ew.power)


def _in_place(op: Op, native: Callable[[Any, Any], Any]) -> Callable[[Tensor, Any], Array]:
    pure = _power if op is ew.power else _binary(op)

    def method(self: Tensor, other: Any) -> Array:
        if is_scalar(self):
            return pure(self, other)
        if is_pandas(other):
            other = other.to_numpy()
        elif type(other) is Subclassed:
            return _array_ufunc(op.ufunc or np.matmul, "__call__", (self, other), {"out": (self,)})
        if is_plain(self) and not overrides.any_traced([other]):
            return call_on_values(native, (self, other), {}, "")
        result = pure(self, other)
        if result is NotImplemented:
            return result
        if result.shape != self.shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {self.shape} "
                f"doesn't match the broadcast shape {result.shape}"
            )
        if result.dtype != self.dtype or not self.shape or type(result) is not Tensor or is_plain(result):
            return overrides.store(result, self)
        assign(self, result)
        return self

    return method


def _unary(op: Op) -> Callable[[Tensor], Array]:
    return lambda self: dispatch(op, (self,), _NO_ATTRS)


def _array_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if method != "__call__":
        return _ufunc_method(ufunc, method, inputs, kwargs)
    op = ew.UFUNCS.get(ufunc)
    if op is None or kwargs or not (len(inputs) == 1 or all(map(_is_ready, inputs))):
        if any_subclassed((*inputs, kwargs.get("out"))):
            return SUBCLASS_HOOKS["ufunc"](ufunc, method, inputs, kwargs)
        if (stranger := next(filter(_has_own_arithmetic, inputs), None)) is not None:
            return call_on_values(ufunc, inputs, kwargs, _arithmetic_of(stranger))
        return overrides.call(ufunc, inputs, kwargs)
    if not is_weak(inputs[0]):
        return dispatch(op, inputs, _NO_ATTRS)
    return overrides.call(ufunc, inputs, kwargs) if any(map(is_long_int, inputs)) else ew.call_ufunc(op, inputs)


def _ufunc_method(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if "out" in kwargs:
        (kwargs["out"],) = kwargs["out"]
    return overrides.call(getattr(np.ufunc, method), (ufunc, *inputs), kwargs)


_ARITHMETIC = {
    "add": ew.add,
    "sub": ew.subtract,
    "mul": ew.multiply,
    "truediv": ew.divide,
    "floordiv": ew.floor_divide,
    "mod": ew.remainder,
    "pow": ew.power,
    "matmul": matmul_op,
    "and": ew.bitwise_and,
    "or": ew.bitwise_or,
    "xor": ew.bitwise_xor,
    "lshift": ew.left_shift,
    "rshift": ew.right_shift,
}
_COMPARISONS = {
    "lt": ew.less,
    "le": ew.less_equal,
    "gt": ew.greater,
    "ge": ew.greater_equal,
    "eq": ew.equal,
    "ne": ew.not_equal,
}
_UNARY = {"neg": ew.negative, "pos": ew.positive, "abs": ew.absolute, "invert": ew.invert}

_SPECIAL_METHODS: dict[str, Any] = {
    **{name: _binary(op) for name, op in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"r{name}": _reflected(op) for name, op in _ARITHMETIC.items()},
    **{f"i{name}": _in_place(op, getattr(operator, f"i{name}")) for name, op in _ARITHMETIC.items()},
    **{name: _unary(op) for name, op in _UNARY.items()},
    "pow": _power,
    "rpow": lambda self, other: _power(other, self),
    "divmod": lambda self, other: (self // other, self % other),
    "rdivmod": lambda self, other: (other // self, other % self),
    "getitem": getitem,
    "setitem": setitem,
    "contains": lambda self, item: bool(np.any(self == item)),
    "array_ufunc": _array_ufunc,
    "array_function": overrides.call,
}
TENSOR_MEMBERS.update({f"__{name}__": method for name, method in _SPECIAL_METHODS.items()})
