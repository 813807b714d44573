"""The namespace of the array API standard, so that libraries written for it can be traced.

NumPy's own namespace follows the standard. This one reaches the same traced forms without call
routing, and returns only tensors, because libraries refuse arrays from two namespaces.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.handles.plain import PlainContext, borrow
from tracer.interop import overrides
from tracer.op import Op
from tracer.spec import Array, Shaped
from tracer.tensor import TENSOR_MEMBERS, Tensor, is_traced

_CONSTANTS = """
    __array_api_version__ __array_namespace_info__ e inf nan newaxis pi isdtype
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128
"""
_FUNCTIONS = """
    arange asarray empty empty_like eye from_dlpack full full_like linspace meshgrid ones ones_like tril triu
    zeros zeros_like astype can_cast result_type
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_or
    bitwise_right_shift bitwise_xor ceil clip conj copysign cos cosh divide equal exp expm1 floor floor_divide
    greater greater_equal hypot imag isfinite isinf isnan less less_equal log log10 log1p log2 logaddexp
    logical_and logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal positive
    pow real reciprocal remainder round sign signbit sin sinh sqrt square subtract tan tanh trunc
    take take_along_axis matmul matrix_transpose tensordot vecdot
    broadcast_arrays broadcast_to concat expand_dims flip moveaxis permute_dims repeat reshape roll squeeze stack
    tile unstack argmax argmin count_nonzero nonzero searchsorted where
    unique_all unique_counts unique_inverse unique_values
    cumulative_prod cumulative_sum max mean min prod std sum var all any diff
"""
_EXTENSIONS = {
    "linalg": """
        cholesky cross det diagonal eigh eigvalsh inv matmul matrix_norm matrix_power matrix_rank matrix_transpose
        outer pinv qr slogdet solve svd svdvals tensordot trace vecdot vector_norm
    """,
    "fft": "fft ifft fftn ifftn rfft irfft rfftn irfftn hfft ihfft fftfreq rfftfreq fftshift ifftshift",
}


class _Scalars(PlainContext):
    """Holds plain 0-d arrays, whose operators would otherwise give NumPy's scalars."""

    def process(self, op: Op, args: Sequence[Array], attrs: Attrs) -> Any:
        return _as_tensors(super().process(op, args, attrs))


_SCALARS = _Scalars(owner=True)


def _as_tensors(result: Any) -> Any:
    if isinstance(result, list | tuple):
        parts = map(_as_tensors, result)
        return type(result)(*parts) if hasattr(result, "_fields") else type(result)(parts)
    if isinstance(result, np.generic | np.ndarray | Tensor) and not result.shape and not is_traced(result):
        return Tensor(_SCALARS, np.array(result), Shaped((), result.dtype))
    return borrow(result) if type(result) is np.ndarray and result.dtype.kind in "fciub" else result


def _check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'the only device is "cpu", not {device!r}: the engine decides where a graph runs.')


def _standard(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, device: Any = None, **kwargs: Any) -> Any:
        _check_device(device)
        return _as_tensors(overrides.call(function, args, kwargs))

    call.__name__ = function.__name__
    return call


def _sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    result = np.sort(x, axis, stable=stable)
    return _as_tensors(np.flip(result, axis) if descending else result)


def _argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    if not descending:
        return _as_tensors(np.argsort(x, axis, stable=stable))
    # Flipping before as well as after keeps ties in their first order.
    return _as_tensors(x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=stable), axis))


def _module(name: str, source: ModuleType, functions: str) -> ModuleType:
    module = ModuleType(name)
    vars(module).update({function: _standard(getattr(source, function)) for function in functions.split()})
    return module


@functools.cache
def _namespace() -> ModuleType:
    xp = _module(__name__, np, _FUNCTIONS)
    vars(xp).update(
        {name: getattr(np, name) for name in _CONSTANTS.split()},
        **{
            name: _module(f"{__name__}.{name}", importlib.import_module(f"numpy.{name}"), functions)
            for name, functions in _EXTENSIONS.items()
        },
        sort=_sort,
        argsort=_argsort,
        finfo=lambda type, /: np.finfo(type.dtype if isinstance(type, Tensor | np.ndarray) else type),
        iinfo=lambda type, /: np.iinfo(type.dtype if isinstance(type, Tensor | np.ndarray) else type),
    )
    return xp


def _array_namespace(self: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]  # rejects unknown versions
    return _namespace()


def _stay_on_cpu(self: Tensor, device: Any, /, *, stream: None = None) -> Tensor:
    _check_device(device)
    return self


TENSOR_MEMBERS.update(__array_namespace__=_array_namespace, to_device=_stay_on_cpu)
