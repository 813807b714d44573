"""The methods of the built-in types, bound or not."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.functions.routing.attributes import attribute, look_up, put, set_attribute
from tracer.functions.routing.calls import Callee
from tracer.functions.routing.containers import (
    container_method,
    iterated,
)
from tracer.functions.routing.routing import ADAPTERS, construct
from tracer.functions.state.hosts import Kind
from tracer.functions.state.libraries import CONTAINERS, container_type
from tracer.functions.state.scope import scopes
from tracer.handles.subclassed import SUBCLASS_HOOKS, is_subclassed

_OF_OBJECTS: dict[str, Callable[..., Any]] = {
    "__getattribute__": look_up,
    "__setattr__": put,
    "__delattr__": put,
    "__call__": construct,
}
_ONLY_ALLOCATING = frozenset({"__new__", "__init__", "__init_subclass__", "__subclasshook__", "__class_getitem__"})


def _through_descriptor(access: Any, array: Any, /, *args: Any) -> Any:
    """As in `np.ndarray.shape.__set__(self, shape)`, which passes over a subclass's own property."""
    name, is_read = access.__self__.__name__, access.__name__ == "__get__"
    if is_subclassed(array):
        return (
            SUBCLASS_HOOKS["inherited"](array, name) if is_read else SUBCLASS_HOOKS["set_inherited"](array, name, *args)
        )
    if not isinstance(array, np.ndarray):
        return access(array, *args)
    return attribute(array, name) if is_read else set_attribute(array, name, *args)


def _adapt(function: Any) -> Any:
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    kind = getattr(function, "__objclass__", None)
    is_bound = owner is not None and not isinstance(owner, types.ModuleType)
    if kind in (object, type) and name in _OF_OBJECTS:
        return functools.partial(_OF_OBJECTS[name], owner) if is_bound else _OF_OBJECTS[name]
    if getattr(owner, "__objclass__", None) is np.ndarray and name in ("__get__", "__set__"):
        return functools.partial(_through_descriptor, function)
    if name == "__new__" and isinstance(owner, type):
        return lambda kind, *args, **named: function(kind, *(map(iterated, args) if owner is tuple else args), **named)
    if is_bound and container_type(owner) is not None and hasattr(container_type(owner), name):
        return container_method(owner, name)
    if not is_bound and kind is not None and issubclass(kind, CONTAINERS):
        return lambda owner, *args, **kwargs: container_method(owner, name)(*args, **kwargs)
    if name in _ONLY_ALLOCATING or isinstance(owner, BaseException | property):
        return function
    if name == "fromkeys":
        return lambda keys, *value: function(iterated(keys), *value)
    if name in ("format", "format_map", "__mod__", "__format__", "__repr__", "__str__"):
        return Callee(function, function, Kind.PURE, formats=True)
    if name == "join" and isinstance(owner, str):
        return lambda parts, /: Callee(function, function, Kind.PURE, formats=True)(tuple(iterated(parts)))
    if type(owner) in (types.GeneratorType, types.CoroutineType) and not scopes.get().is_outer(owner):
        return function
    return None


ADAPTERS["builtins"] = _adapt
