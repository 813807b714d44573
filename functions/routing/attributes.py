"""Getting and setting attributes as Python does, with descriptors routed, and each read and store reported."""

from __future__ import annotations

import functools
import types
from typing import Any

import numpy as np

from tracer.context import active
from tracer.functions.loops.capture import with_traced_lengths
from tracer.functions.routing.calls import Callee, question
from tracer.functions.routing.routing import is_users_method, read, route, special
from tracer.functions.state.accesses import ATTRIBUTE, MISSING, OF_CLASS, STORED, VARIABLE
from tracer.functions.state.atoms import is_numeric_array
from tracer.functions.state.libraries import CONTAINERS, class_attribute, is_followed, is_own
from tracer.functions.state.scope import scopes
from tracer.handles.plain import borrow
from tracer.handles.subclassed import SUBCLASS_HOOKS, Subclassed, class_of, is_subclassed
from tracer.interop import overrides
from tracer.tensor import Tensor
from tracer.values.text import Text

_UNCHANGING = frozenset({*CONTAINERS, str, Text, bytes, float, int, bool, complex, range, np.float64, np.ufunc})
"""The types whose attributes are only methods, or follow from the value."""
_OF_MEMMAPS = frozenset({"flush", "filename", "offset", "mode"})
_INTERCEPTORS = ("__getattr__", "__getattribute__")
_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_COMPILED = (types.GetSetDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType)
_INERT = (*_METHODS, types.MemberDescriptorType)
"""The descriptors that compute nothing."""


def attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind is Tensor:
        if name == "__class__":
            scopes.get().tells_floats_apart |= owner.weak
        elif name in _OF_MEMMAPS and scopes.get().memory.is_outer(owner):
            owner = scopes.get().memory.real_array(owner)
        elif name in ("shape", "size", "nbytes"):
            return with_traced_lengths(getattr(owner, name))
        elif name == "__array_priority__":
            owner = np.empty(0) if isinstance(owner, np.ndarray) else owner.__class__()
        elif name in ("_data", "_mask"):  # by which `numpy.ma` knows its own arrays
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        return getattr(owner, name)
    if kind is types.ModuleType:
        return _of_module(owner, name)
    if kind is np.ndarray:
        if name == "flat" and active.get() and is_numeric_array(owner):  # NumPy's own would write unseen
            return borrow(owner).flat
        return read(owner, name) if name in ("base", "flags") else getattr(scopes.get().memory.live_array(owner), name)
    if kind in _UNCHANGING:
        return getattr(owner, name)
    if kind is super:
        return _of_base(owner, name)
    try:
        custom = special(owner, "__getattribute__")
        return custom(name) if custom else look_up(owner, name)
    except AttributeError:
        if (fallback := special(owner, "__getattr__")) is None:
            raise
    return fallback(name)


def _of_module(module: types.ModuleType, name: str) -> Any:
    scope = scopes.get()
    if not scope.records:
        value = getattr(module, name)
        return scope.memory.live_array(value) if scope.memory.written else value
    value, namespace = getattr(module, name, MISSING), vars(module)
    if name in namespace:  # the module's own functions reach it as a global
        scope.anchor(namespace, "")
        return scope.read(namespace, VARIABLE, name, value)
    value = scope.read(module, ATTRIBUTE, name, value)
    return getattr(module, name) if value is MISSING else value


def _is_data_descriptor(found: Any) -> bool:
    return hasattr(type(found), "__set__") or hasattr(type(found), "__delete__")


def _runs_followed_code(descriptor: Any) -> bool:
    getter = descriptor.fget if isinstance(descriptor, property) else getattr(type(descriptor), "__get__", None)
    return is_followed(getter)


def look_up(owner: Any, name: str) -> Any:
    """`object.__getattribute__`, and a library's `__getattr__`."""
    scope, kind, is_array = scopes.get(), class_of(owner), is_subclassed(owner)
    found = class_attribute(kind.__mro__, name, MISSING)
    if issubclass(kind, type) and not _is_data_descriptor(found):
        if (own := class_attribute(owner.__mro__, name, MISSING)) is not MISSING:
            return _bound(scope.read(owner, OF_CLASS, name, own), None, owner)
    namespace = STORED.get(owner, "__dict__")
    is_shadowed = namespace is not MISSING and name in namespace
    is_the_class_s = found is not MISSING and (_is_data_descriptor(found) or not is_shadowed)
    if is_the_class_s and (is_array or _runs_followed_code(found) or not scope.is_outer(owner)) and not is_own(owner):
        if not _is_data_descriptor(found) and namespace is not MISSING:
            scope.read(read(owner, "__dict__"), VARIABLE, name, MISSING)
        return _bound(scope.read(kind, OF_CLASS, name, found), owner, kind)
    is_computed = is_the_class_s and hasattr(type(found), "__get__") and not isinstance(found, _INERT)
    if is_computed and name != "__dict__" and scope.has_stores(owner):
        return question(getattr)(owner, name)
    is_intercepted = any(is_users_method(class_attribute(kind.__mro__, x), x) for x in _INTERCEPTORS)
    is_intercepted |= type(owner) is Subclassed
    access = STORED if is_intercepted else ATTRIBUTE
    if not scope.is_outer(owner) and not is_intercepted:
        return scope.read(owner, access, name, getattr(owner, name))
    if (value := scope.read(owner, access, name, access.get(owner, name))) is MISSING:
        return object.__getattribute__(owner, name) if is_intercepted else getattr(owner, name)  # which raises
    return value


def _is_of_ndarray(found: Any, instance: Any) -> bool:
    """Whether it is a compiled member, which would look for the values of a subclass of ndarray in its memory."""
    is_compiled = type(found) in _COMPILED and (found.__objclass__ is not object or found.__name__ == "__class__")
    return is_compiled and is_subclassed(instance)


def _bound(found: Any, instance: Any, kind: type) -> Any:
    """What an attribute of a class gives for an instance, or for the class itself."""
    scope = scopes.get()
    if isinstance(found, property) and instance is not None and is_followed(found.fget):
        return route(read(found, "fget"))(instance)
    if type(found) is functools.cached_property and instance is not None:
        scope.store(instance, ATTRIBUTE, found.attrname, value := route(read(found, "func"))(instance))
        return value
    if _is_of_ndarray(found, instance):
        return SUBCLASS_HOOKS["inherited"](instance, found.__name__)
    if getter := special(found, "__get__"):
        return getter(instance, kind)
    if type(found) in (classmethod, staticmethod):
        read(found, "__func__")
    elif not hasattr(type(found), "__get__"):
        return found
    elif scope.is_outer(instance) and type(found) not in _METHODS and not is_own(found):
        return question(type(found).__get__)(found, instance, kind)
    return scope.memory.live_array(found.__get__(instance, kind))


def _of_base(proxy: Any, name: str) -> Any:
    instance, kind = proxy.__self__, proxy.__self_class__
    for base in kind.__mro__[kind.__mro__.index(proxy.__thisclass__) + 1 :]:
        if name in vars(base) and name != "__class__":
            found = scopes.get().read(base, OF_CLASS, name, vars(base)[name])
            return _bound(found, None if instance is kind else instance, kind)
    return getattr(proxy, name)


def set_attribute(owner: Any, name: str, value: Any = MISSING, /) -> None:
    """`setattr`, or with no value `delattr`."""
    given = () if value is MISSING else (value,)
    method, native = ("__setattr__", setattr) if given else ("__delattr__", delattr)
    if custom := special(owner, method):
        custom(name, *given)
    elif type(class_attribute(class_of(owner).__mro__, method)) is types.WrapperDescriptorType:
        put(owner, name, value)
    else:
        _leave_to(native, owner, name, *given)


def put(owner: Any, name: str, value: Any = MISSING, /) -> None:
    """`object.__setattr__`, or with no value `object.__delattr__`."""
    scope, kind, given = scopes.get(), class_of(owner), () if value is MISSING else (value,)
    found = class_attribute(kind.__mro__, name)
    if _is_data_descriptor(found) and type(found) is not types.MemberDescriptorType:
        found, setter = scope.read(kind, OF_CLASS, name, found), "fset" if given else "fdel"
        if isinstance(found, property) and is_followed(getattr(found, setter)):
            route(read(found, setter))(owner, *given)
        elif custom := special(found, "__set__" if given else "__delete__"):
            custom(owner, *given)
        elif given and _is_of_ndarray(found, owner):
            SUBCLASS_HOOKS["set_inherited"](owner, name, value)
        else:
            _leave_to(setattr if given else delattr, owner, name, *given)
    elif kind is not types.ModuleType:
        scope.store(owner, ATTRIBUTE, name, value)
    else:
        scope.anchor(vars(owner), "")
        scope.ambient.add(id(vars(owner)))
        scope.store(vars(owner), VARIABLE, name, value)


def _leave_to(native: Any, owner: Any, *args: Any) -> None:
    scope = scopes.get()
    if scope.is_outer(owner) and not isinstance(owner, np.ndarray):
        Callee(native, native)(owner, *args)
    else:
        scope.forget_recipe(owner)
        is_written = is_numeric_array(owner) and overrides.any_traced(args)  # as in `a.real = x`
        native(borrow(owner) if is_written else scope.memory.live_array(owner), *args)
