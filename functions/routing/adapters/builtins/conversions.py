"""The built-ins that make one of Python's numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.functions.routing.calls import Callee
from tracer.functions.routing.containers import (
    operation,
)
from tracer.functions.routing.flow import condition
from tracer.functions.routing.operators import binary
from tracer.functions.routing.routing import ROUTES, special
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.hosts import Kind
from tracer.functions.state.scope import scopes
from tracer.handles.plain import call_on_values
from tracer.ops.numpy.rearranging import from_parts
from tracer.ops.primitives.casts import cast, item_op, python_int, stop_gradient_op, strong
from tracer.ops.primitives.shapes import reshape
from tracer.tensor import Tensor, is_traced
from tracer.values.sizes import Size

_power = binary(operator.pow, ("__pow__",), "__rpow__")


def _converting(native: type, method: str, traced: Callable[..., Any]) -> Callable[..., Any]:
    """`float`, `int` or `complex`."""
    on_values = Callee(native, native, Kind.PURE)

    def convert(*args: Any, **kwargs: Any) -> Any:
        args = scopes.get().memory.live(args) if scopes.get().memory.written else args
        if any(type(x) is Tensor or type(x) is Size for x in (*args, *kwargs.values())):
            return traced(*args, **kwargs)
        if len(args) == 1 and (custom := special(args[0], method)):
            return custom()
        return native(*args, **kwargs) if is_atom(args) and not scopes.get().has_text else on_values(*args, **kwargs)

    return convert


def _float(value: Any, /) -> Any:
    if type(value) is Size:
        value = value.as_tensor()
    if not is_traced(value):
        return float(value)
    float(np.broadcast_to(value.dtype.type(0), value.shape))  # NumPy's own errors and warnings
    return item_op(reshape(cast(value, float), ()))


def _complex(*args: Any, **kwargs: Any) -> Any:
    if not any(map(is_traced, (*args, *kwargs.values()))):
        return complex(*args, **kwargs)
    parts = {"real": 0.0, "imag": 0.0} | dict(zip(("real", "imag"), args, strict=False)) | kwargs
    real, imag = cast(parts["real"], complex), strong(parts["imag"])
    return item_op(reshape(real + 1j * imag if imag.dtype.kind == "c" else from_parts(real, cast(imag, float)), ()))


def _int(value: Any, *base: Any, **named: Any) -> Any:
    return int(value, *base, **named) if base or named else python_int(value)


def _bool(value: Any = False, /) -> Any:
    holds = condition(value)
    return item_op(holds) if type(holds) is Tensor else holds


def _round(number: Any, ndigits: Any = None) -> Any:
    """Python rounds the exact decimal expansion of its own floats, which no op does. The slope is zero."""
    if ndigits is not None and type(number) is Tensor and number.weak:
        return Callee(round, round, Kind.PURE)(stop_gradient_op(number), ndigits)
    given = () if ndigits is None else (ndigits,)
    return custom(*given) if (custom := special(number, "__round__")) else operation(round, number, *given)


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return _power(base, exp)
    return Callee(pow, lambda *args: call_on_values(pow, args, {}, "`pow`"), Kind.PURE)(base, exp, mod)


ROUTES.update(
    {
        float: _converting(float, "__float__", _float),
        complex: _converting(complex, "__complex__", _complex),
        int: _converting(int, "__int__", _int),
        bool: _bool,
        pow: _pow,
        round: _round,
    }
)
