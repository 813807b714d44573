"""The members that an instance inherits from ndarray."""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracer.errors import TracerError
from tracer.functions.loops.capture import open_capture
from tracer.functions.loops.obstacles import Unrollable
from tracer.functions.routing.adapters.subclasses import ufuncs
from tracer.functions.routing.adapters.subclasses.functions import as_numpy_would, inherited_function
from tracer.functions.routing.adapters.subclasses.instances import bare_of, bared, derived, is_array, viewed
from tracer.functions.routing.attributes import attribute, set_attribute
from tracer.functions.routing.calls import Callee
from tracer.functions.routing.containers import item, set_item
from tracer.functions.routing.routing import route, usual_treatment
from tracer.functions.routing.users_code import route_function
from tracer.functions.state.hosts import Kind
from tracer.functions.state.memory import owner_of
from tracer.functions.state.scope import scopes
from tracer.handles.subclassed import ARITHMETIC, Subclassed, class_of
from tracer.tensor import peek

_OPERATORS = frozenset(
    f"__{name}__" for name in (*ufuncs.UFUNCS, "rdivmod", *(form + name for name in ARITHMETIC for form in "ri"))
)
_VIEWS = frozenset({"T", "mT", "real", "imag"})
_WRITTEN_IN_PYTHON = {name: f"_{name}" for name in "sum prod any all mean var std".split()}
_WRITTEN_IN_PYTHON |= {"max": "_amax", "min": "_amin"}
"""The methods that NumPy hands on to a function of `numpy._core._methods`, which calls ufuncs."""


class _Address(NamedTuple):
    """Tells whether two arrays share their memory. A traced array has no address, so this is no number."""

    owner: int


def inherited(owner: Any, name: str) -> Any:
    """An attribute or a bound method of ndarray."""
    if name == "__class__":
        return class_of(owner)
    if name == "__dict__":
        return scopes.get().read_attribute(owner, name)
    if callable(getattr(np.ndarray, name)):
        return functools.partial(call_method, owner, name)
    bare = bare_of(owner)
    if name == "__array_priority__":
        return 0.0
    if name == "__array_interface__":  # by which a masked array knows a view from a copy
        return {"shape": bare.shape, "typestr": bare.dtype.str, "data": (_Address(id(owner_of(bare))), False)}
    if name == "flags" and peek(bare) is None:
        return np.empty((1,) * bare.ndim).flags
    if name == "real" and bare.dtype.kind != "c":
        return owner
    value = attribute(bare, name)
    return derived(class_of(owner), value, owner) if name in _VIEWS else value


def set_inherited(owner: Any, name: str, value: Any) -> None:
    bare = bare_of(owner)
    if name not in ("__class__", "shape", "dtype"):
        set_attribute(bare, name, bared(value))
    elif type(owner) is not Subclassed or owner._outer_ is not None:
        scopes.get().hinder(f"it sets `{name}` of an array that it has not made")
        if type(owner) is Subclassed:
            raise TracerError(f"`{name}` of a traced array cannot be changed in place.", "Change that of a view.")
        vars(np.ndarray).get(name, vars(object)["__class__"]).__set__(owner, value)
    elif (capture := open_capture()) is not None and owner in capture.open[-1].around:
        raise Unrollable(f"it sets `{name}` of an array")
    elif name == "__class__":
        object.__setattr__(owner, "_kind_", value)
    else:
        changed = viewed(bare, value) if name == "dtype" else route(np.reshape)(bare, value)
        object.__setattr__(owner, "_bare_", changed)


def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A method of ndarray itself, whatever the class has under that name."""
    if name in _OPERATORS:
        return ufuncs.operate(owner, name, *args[:1])
    if name in _METHODS:
        return _METHODS[name](owner, *args, **kwargs)
    method = getattr(np.ndarray, name)
    if name in ("__repr__", "__str__", "__format__"):
        return Callee(method, method, Kind.PURE, formats=True)(owner, *args)
    if name.startswith("__") or name in ("tofile", "dump", "dumps", "setflags", "resize"):
        return usual_treatment(method)(owner, *args, **kwargs)
    return as_numpy_would(method, route(method), _source_of(name), (owner, *args), kwargs)


vars(call_method)["passes_arguments_on"] = True  # so that `route` hands it the user's own containers, and no copies


def _source_of(name: str) -> Callable[..., Any] | None:
    """A method in terms of the ufuncs that it calls."""
    if name in _WRITTEN_IN_PYTHON:
        return route_function(getattr(importlib.import_module("numpy._core._methods"), _WRITTEN_IN_PYTHON[name]))  # type: ignore[no-any-return]
    if name == "clip":
        return _clipped
    if name in ("cumsum", "cumprod"):
        return functools.partial(_accumulated, np.add if name == "cumsum" else np.multiply)
    return route(np.conjugate) if name in ("conj", "conjugate") else None


def _accumulated(ufunc: np.ufunc, owner: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    owner = call_method(owner, "ravel") if axis is None else owner
    return ufuncs.call_ufunc(ufunc, "accumulate", (owner, axis or 0, dtype, out), {})


def _clipped(owner: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    for ufunc, bound in ((np.maximum, min), (np.minimum, max)):
        owner = owner if bound is None else route(ufunc)(owner, bound, out=out)
    return owner


def _element(owner: Any, key: Any) -> Any:
    value = item(bare_of(owner), bared(key))
    return derived(class_of(owner), value, owner) if is_array(value) and owner.dtype != object else value


def _elements(owner: Any) -> Any:
    if not (shape := bare_of(owner).shape):
        raise TypeError("iteration over a 0-d array")
    return (item(owner, position) for position in range(shape[0]))


def _wrapped(owner: Any, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
    return array if class_of(array) is class_of(owner) else derived(class_of(owner), bare_of(array), owner)


def _on_bare(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: route(function)(*bared(args), **kwargs)


_METHODS: dict[str, Callable[..., Any]] = {
    **{f"__{x.__name__}__": _on_bare(x) for x in (len, bool, int, float, complex, operator.index, operator.contains)},
    "view": viewed,
    "_set_dtype": lambda owner, dtype: set_inherited(owner, "dtype", dtype),
    "_set_shape": lambda owner, shape: set_inherited(owner, "shape", shape),
    "__array__": lambda owner, dtype=None, *, copy=None: route(np.asarray)(bare_of(owner), dtype, copy=copy),
    "__array_finalize__": lambda owner, parent: None,
    "__array_function__": inherited_function,
    "__array_ufunc__": ufuncs.inherited_ufunc,
    "__array_wrap__": _wrapped,
    "__copy__": lambda owner: call_method(owner, "copy", "K"),
    "__deepcopy__": lambda owner, memo: call_method(owner, "copy", "K"),
    "__getitem__": _element,
    "__iter__": _elements,
    "__setitem__": lambda owner, key, value: set_item(bare_of(owner), bared(key), bared(value)),
}
