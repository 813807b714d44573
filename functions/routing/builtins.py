"""Python's own functions, where they would lose a traced value or tell it from the real thing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.functions.state.observing import observers
from tracer.interop import overrides
from tracer.ops.primitives.casts import cast, item_op, strong
from tracer.ops.primitives.shapes import reshape
from tracer.spec import PYTHON_TYPES
from tracer.tensor import Tensor, is_scalar, is_traced
from tracer.values.sizes import Size

_APPARENT_TYPES = (np.ndarray, np.float64, np.float32, np.complex128, np.int64, int)


def apparent_type(value: Any) -> type:
    """The type that `value` would have if nothing were traced."""
    if type(value) is Size:
        return int
    if type(value) is not Tensor:
        return type(value)
    if value.weak:
        for observer in observers.get():
            observer.on_float_test()
        return PYTHON_TYPES[value.dtype.kind]
    return value.dtype.type if is_scalar(value) else np.ndarray


def _isinstance(value: Any, kinds: Any, /) -> bool:
    if (
        type(value) is Tensor
        and value.weak
        and value.dtype == float
        and issubclass(float, kinds) == issubclass(np.float64, kinds)
    ):
        return issubclass(float, kinds)
    if type(value) is not Tensor and type(value) is not Size:
        return isinstance(value, kinds)
    if type(value) is Tensor and value.shape and isinstance(value, kinds):
        return True  # `issubclass` refuses a protocol with attributes
    # Every tensor can be iterated over as far as `collections.abc` can tell, but a scalar cannot.
    return issubclass(apparent_type(value), kinds) or (isinstance(value, kinds) and not issubclass(np.ndarray, kinds))


def pattern_class(kind: Any) -> Any:
    """What to use for `kind` in a class pattern, so that tensors match as the real things would."""
    if kind is bool or not any(isinstance(kind, type) and issubclass(x, kind) for x in _APPARENT_TYPES):
        return kind
    check = {"__instancecheck__": lambda _, value: _isinstance(value, kind)}
    return type("Pattern", (type(kind),), check)(kind.__name__, (kind,), {})


def _type(*args: Any, **kwargs: Any) -> Any:
    return apparent_type(args[0]) if len(args) == 1 else type(*args, **kwargs)


def _float(value: Any = 0.0, /) -> Any:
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
    return item_op(reshape(cast(parts["real"], complex) + 1j * strong(parts["imag"]), ()))


def _len(value: Any, /) -> Any:
    return value.shape[0] if type(value) is Tensor and value.shape else len(value)


def _hasattr(value: Any, name: str, /) -> bool:
    return hasattr(apparent_type(value) if type(value) is Tensor else value, name)


def _isscalar(element: Any) -> bool:
    return is_scalar(element) if type(element) is Tensor else np.isscalar(element)


def _fsum(terms: Any, /) -> Any:
    """An iterator hides whether its terms are traced."""
    return overrides.call(math.fsum, (terms if type(terms) is Tensor else list(terms),), {})


def _scalar_type(kind: type) -> Callable[..., Any]:
    """`np.float64(x)` and the like."""
    return lambda *args: np.astype(strong(args[0]), kind) if len(args) == 1 and is_traced(args[0]) else kind(*args)


BUILTINS: dict[Any, Callable[..., Any]] = {
    isinstance: _isinstance,
    type: _type,
    float: _float,
    complex: _complex,
    len: _len,
    hasattr: _hasattr,
    math.fsum: _fsum,
    np.isscalar: _isscalar,
    **{np.dtype(code).type: _scalar_type(np.dtype(code).type) for code in "?bhilqBHILQefdFD"},
}
