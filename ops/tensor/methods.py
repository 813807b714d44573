"""The methods and attributes of ndarray, on tensors. Most are the NumPy function of the same name."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.errors import TracerError, library_caller
from tracer.handles.layouts import consulted
from tracer.handles.plain import call_on_values
from tracer.handles.subclassed import SUBCLASS_HOOKS, names_a_class
from tracer.handles.views import rebind
from tracer.interop import overrides
from tracer.ops.primitives.casts import copy_op, item_op, python_int, strong
from tracer.ops.primitives.shapes import reshape
from tracer.ops.primitives.validity import check_cast
from tracer.ops.tensor.views import reshaped_view, whole_view
from tracer.spec import Array, shaped
from tracer.tensor import TENSOR_MEMBERS, Tensor, detach, is_plain, is_scalar, is_traced, reveal
from tracer.values.strictness import lenient

METHODS: dict[str, Callable[..., Any]] = {}
"""The traced form of each ndarray method."""


def method(form: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    """Make `form` a method of tensors. NumPy's own method still serves where nothing is traced."""
    name = name or form.__name__.lstrip("_")
    METHODS[name] = lenient(form)

    def bound(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        if is_traced(self) or overrides.any_traced((*args, *kwargs.values())):
            return form(self, *args, **kwargs)
        return call_on_values(lambda x, *a, **k: getattr(x, name)(*a, **k), (self, *args), kwargs, "")

    TENSOR_MEMBERS[name] = bound
    return form


def _as_function(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return overrides.call(function, args, kwargs)


for _name in """
    all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min nonzero prod put
    ravel repeat round searchsorted squeeze std sum swapaxes take trace var
    """.split():
    method(functools.partial(_as_function, getattr(np, _name)), _name)


@method
def _conjugate(x: Array, out: Any = None, /) -> Array:
    if out is None and x.dtype.kind != "c":  # unlike the ufunc, the method returns a real array itself
        return x
    return item_op(np.conjugate(x)) if x.weak else np.conjugate(x, out=out)


method(_conjugate, "conj")


@method
def _reshape(x: Array, *shape: Any, **kwargs: Any) -> Array:
    return _as_function(np.reshape, x, shape[0] if len(shape) == 1 else shape, **kwargs)


@method
def _transpose(x: Array, *axes: Any) -> Array:
    return np.transpose(x, axes[0] if len(axes) == 1 else axes or None)


@method
def _copy(x: Array, order: str = "C") -> Array:
    return detach(x) if is_scalar(x) else copy_op(x, order=order)


@method
def _flatten(x: Array, order: Any = "C") -> Array:
    return copy_op(np.ravel(x, order), order="C")


@method
def _astype(
    x: Array, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Array:
    check_cast(x.dtype, dtype := np.dtype(dtype), casting)
    if order == "K" or is_scalar(x):
        return _as_function(np.astype, x, dtype, copy=copy)
    return _as_function(np.array, x, dtype, copy=copy or None, order=order)


@method
def _clip(x: Array, min: Any = None, max: Any = None, out: Any = None) -> Array:
    return _as_function(np.clip, x, min, max, out=out)


@method
def _compress(x: Array, condition: Any, *args: Any, **kwargs: Any) -> Array:
    return _as_function(np.compress, condition, x, *args, **kwargs)


@method
def _fill(x: Array, value: Any) -> None:
    overrides.write(x, ..., value)


@method
def _sort(x: Array, *args: Any, **kwargs: Any) -> None:
    overrides.write(x, ..., np.sort(x, *args, **kwargs))


@method
def _partition(x: Array, *args: Any, **kwargs: Any) -> None:
    overrides.write(x, ..., np.partition(x, *args, **kwargs))


@method
def _view(x: Array, *args: Any, **kwargs: Any) -> Array:
    if any(np.dtype(dtype) != x.dtype for dtype in (*args, *kwargs.values())):
        return call_on_values(np.ndarray.view, (x, *args), kwargs, "a view with another dtype")
    return x[...]


def _view_of_any_class(self: Tensor, *args: Any, _as_ndarray: Any = TENSOR_MEMBERS["view"], **kwargs: Any) -> Any:
    return (SUBCLASS_HOOKS["view"] if names_a_class(args, kwargs) else _as_ndarray)(self, *args, **kwargs)


@method
def _item(x: Array, *index: Any) -> Array:
    if index:
        x = x[index] if len(index) > 1 else x[index[0]] if isinstance(index[0], tuple) else np.ravel(x)[index[0]]
    if x.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    return item_op(reshape(strong(x), ()))


@method
def _tolist(x: Array) -> Any:
    return [_tolist(row) for row in x] if x.shape else _item(x)


def _rounding(ufunc: np.ufunc) -> Callable[[Tensor], Array]:
    return lambda self: python_int(ufunc(self))


def _round(self: Tensor, ndigits: int | None = None) -> Array:
    if ndigits is None:
        return python_int(np.rint(self))
    # Python rounds the exact decimal expansion, which NumPy does not.
    return call_on_values(round, (self, ndigits), {}, "`round`") if self.weak else np.round(self, ndigits)


class Flat:
    """`x.flat`."""

    def __init__(self, base: Tensor) -> None:
        self.base = base

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Any:
        return (self.base[index] for index in np.ndindex(self.base.shape))

    def __getitem__(self, index: Any) -> Array:
        return self.base.flatten()[index]

    @lenient
    def __setitem__(self, index: Any, value: Any) -> None:
        flat = self.base.flatten()
        shape = np.shape(flat[index])
        flat[index] = np.resize(value, shape) if np.ndim(value) and np.shape(value) != shape else value
        overrides.write(self.base, ..., flat.reshape(self.base.shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.base, dtype).ravel()


def _part(function: Callable[..., Array]) -> property:
    return property(
        lambda self: item_op(function(strong(self))) if self.weak else function(self),
        lambda self, value: overrides.write(function(self), ..., value),
    )


def _other_attribute(self: Tensor, name: str) -> Any:
    """What is left of ndarray and of Python's numbers is about a value or its memory, so needs the value."""
    if name == "_mask":  # numpy.ma asks for this, and takes `_data` for the values
        reveal(self, "`numpy.ma`")
    owner = float if self.weak else np.ndarray
    if name.startswith("_") or not hasattr(owner, name):
        raise AttributeError(f"'{owner.__name__}' object has no attribute {name!r}")
    if is_plain(self):
        return getattr(self._data, name)
    if name in ("flags", "strides") and (example := consulted(self)) is not None:
        return getattr(example.view(), name)
    return call_on_values(getattr, (self, name), {}, library_caller() or f"`.{name}`")


def _set_shape(self: Tensor, shape: Any) -> None:
    if is_plain(self) and self._view is None:
        self._data.shape = shape
        self._spec = shaped(self._data)
    elif (shape := np.reshape(np.broadcast_to(0, self.shape), shape).shape) != self.shape:
        if self._view is None:  # its views would have to be told
            raise TracerError(
                "the shape of a traced array cannot be changed in place.", "Write `x = x.reshape(shape)`."
            )
        reshaped = reshaped_view(whole_view(self), shape)
        if reshaped._view is None:
            raise AttributeError("Incompatible shape for in-place modification. Use `.reshape()` to make a copy.")
        rebind(self, reshaped)
        self._view = reshaped._view


_ATTRIBUTES: dict[str, Any] = {
    "shape": property(fset=_set_shape),
    "T": property(np.transpose),
    "mT": property(np.matrix_transpose),
    "real": _part(np.real),
    "imag": _part(np.imag),
    "flat": property(Flat, lambda self, value: Flat(self).__setitem__(slice(None), value)),
    "itemsize": property(lambda self: self.dtype.itemsize),
    "nbytes": property(lambda self: self.dtype.itemsize * self.size),
    "view": _view_of_any_class,
    "__copy__": lambda self: self.copy("K"),
    "__deepcopy__": lambda self, memo: self.copy("K"),
    "__round__": _round,
    "__floor__": _rounding(np.floor),
    "__ceil__": _rounding(np.ceil),
    "__trunc__": _rounding(np.trunc),
    "__getattr__": _other_attribute,
}
TENSOR_MEMBERS.update(_ATTRIBUTES)
