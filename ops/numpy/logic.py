"""Questions about values and about types. Those about types read no value, and so leave no guard."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.handles.plain import call_on_values
from tracer.interop.overrides import Unsupported, any_traced, implements
from tracer.ops.primitives.casts import asarray, cast, item_op, operand, stop_gradient_op
from tracer.ops.primitives.elementwise import isclose_op
from tracer.spec import PYTHON_TYPES, Array, broadcast_shapes, is_weak, result_type, shaped
from tracer.values.sizes import is_symbolic, unify


@implements("numpy.isclose")
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    x, y, *tolerances = map(operand, (a, b, rtol, atol))
    dtype = result_type(x, y, 1.0)
    tolerances = [cast(t, np.finfo(dtype).dtype) if is_weak(t) else t for t in tolerances]
    return isclose_op(cast(x, dtype), cast(y, dtype), *tolerances, equal_nan=bool(equal_nan))


def _everywhere(truths: Array) -> Array:
    """A Python bool, as NumPy gives, though still a traced one."""
    return item_op(np.all(truths))


@implements("numpy.allclose")
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    return _everywhere(_isclose(a, b, rtol, atol, equal_nan))


def _comparable(a1: Any, a2: Any) -> tuple[Array, Array]:
    if any(not any_traced([a]) and np.asarray(a).dtype.kind not in "fciub" for a in (a1, a2)):
        raise Unsupported("a traced array can be compared only with numbers.")
    return asarray(a1), asarray(a2)


@implements("numpy.array_equal")
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Array:
    x, y = _comparable(a1, a2)
    if x.ndim != y.ndim or not all(unify(m, n) or int(m) == int(n) for m, n in zip(x.shape, y.shape, strict=True)):
        return False
    return _everywhere((x == y) | (np.isnan(x) & np.isnan(y)) if equal_nan else x == y)


@implements("numpy.array_equiv")
def _array_equiv(a1: Any, a2: Any) -> Array:
    x, y = _comparable(a1, a2)
    try:
        broadcast_shapes(x.shape, y.shape)
    except ValueError:
        if is_symbolic((*x.shape, *y.shape)):
            raise
        return False
    return _everywhere(x == y)


def _equals_infinity(x: Any, infinity: float) -> Array:
    x = asarray(x)
    if x.dtype.kind == "c":
        raise TypeError(f"This operation is not supported for {x.dtype} values because it would be ambiguous.")
    return x == infinity


implements("numpy.isposinf")(lambda x: _equals_infinity(x, np.inf))
implements("numpy.isneginf")(lambda x: _equals_infinity(x, -np.inf))
implements("numpy.isreal")(lambda x: np.imag(asarray(x)) == 0)
implements("numpy.iscomplex")(lambda x: np.imag(asarray(x)) != 0)


def _stand_in(value: Any) -> Any:
    """Something real that has the type of a traced value."""
    if not any_traced([value]):
        return value
    spec = shaped(operand(value))
    return PYTHON_TYPES[spec.dtype.kind](0) if spec.weak else np.zeros((1,) * spec.ndim, spec.dtype)


def _about_types(function: Any) -> None:
    @implements(f"numpy.{function.__name__}")
    def form(*args: Any, **kwargs: Any) -> Any:
        return function(*map(_stand_in, args), **{key: _stand_in(value) for key, value in kwargs.items()})


for _function in (np.iscomplexobj, np.isrealobj, np.result_type, np.can_cast, np.common_type):
    _about_types(_function)


@implements("numpy.min_scalar_type")
def _min_scalar_type(a: Any, /) -> Any:
    """The exception: that of a scalar depends on its value. A dtype has no derivative, so none is lost."""
    x = asarray(a)
    if x.ndim:
        return x.dtype
    return call_on_values(np.min_scalar_type, (stop_gradient_op(x),), {}, "`numpy.min_scalar_type`")
