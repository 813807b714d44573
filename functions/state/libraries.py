"""What kind of thing an object is: code that is followed, a library's, a container, or fixed for good."""

from __future__ import annotations

import collections
import enum
import functools
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.engines.xla.shardings import is_device_array
from tracer.errors import home_of, is_users_file
from tracer.handles.subclassed import NUMPYS_SUBCLASSES, Subclassed
from tracer.tensor import Tensor

# The parts of the standard library that wrap the user's objects and functions.
_FOLLOWED = frozenset({"collections", "collections.abc", "_collections_abc", "configparser", "contextlib", "functools"})
_FOLLOWED |= {"scipy.signal._ltisys"}  # linear systems, whose classes only hold arrays
_FOLLOWED |= NUMPYS_SUBCLASSES
_HOMELESS = {"SuperLU": "scipy.sparse.linalg"}  # compiled types that name no module
_IMMUTABLE_TYPE = 1 << 8  # in `__flags__`

WRAPPED_FUNCTIONS = frozenset({"__wrapped__", "fwd", "bwd"})
"""The attributes in which our transforms hold the user's functions."""
CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque)
NAMESPACES = (object, types.SimpleNamespace, threading.local, types.ModuleType, type, types.FunctionType)
"""The compiled types whose instances have no state but attributes."""


def _once_for_each_class(question: Callable[[type], Any]) -> Callable[[type], Any]:
    return functools.lru_cache(maxsize=1024)(question)


def is_followed(function: Any) -> bool:
    """Whether `function` is Python code whose reads, stores and calls we see, given its source."""
    return type(function) is types.FunctionType and (
        is_users_file(home_of(function.__code__, function.__globals__))
        or function.__globals__.get("__name__") in _FOLLOWED
    )


def package_of(module: Any) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""  # a Cython type's may be a descriptor


def module_of(function: Any) -> str:
    """The module that a library callable comes from, or that of the object it is a method of."""
    owner = function.__self__ if type(function) in (types.BuiltinMethodType, types.MethodWrapperType) else None
    if type(function).__name__ == "fortran":  # f2py's routines name no module, and are not Python's own
        return "f2py"
    if type(function) is types.MethodType:
        return module_of(function.__func__)
    if type(function) is types.FunctionType:  # a wrapper copies `__module__` from what it wraps
        return str(function.__globals__.get("__name__"))
    if owner is not None and not isinstance(owner, types.ModuleType):
        kinds = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
        compiled = (
            kind
            for kind in kinds
            if callable(vars(kind).get(function.__name__)) and not is_followed(vars(kind)[function.__name__])
        )
        kind = next(compiled, kinds[0])
        return _HOMELESS.get(kind.__name__) or str(kind.__module__)
    if isinstance(function, type | types.BuiltinFunctionType | type(np.sum)) or _is_cythons(function):
        return str(function.__module__)
    module = str(getattr(function, "__objclass__", type(function)).__module__)
    if type(call := class_attribute(type(function).__mro__, "__call__")) is types.FunctionType:
        if package_of(inherited := module_of(call)) != package_of(module):  # a subclass of a library's class
            return inherited
    return module


def class_attribute(bases: Sequence[type], name: str, default: Any = None) -> Any:
    for base in bases:
        if name in base.__dict__:
            return base.__dict__[name]
    return default


def is_frozen_class(kind: type) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


@_once_for_each_class
def compiled_base(kind: type) -> type:
    """The type that gives instances of `kind` whatever state they have besides attributes."""
    made = (base for base in kind.__mro__ if type(vars(base).get("__new__")) is types.BuiltinFunctionType)
    return next((base for base in kind.__mro__ if is_frozen_class(base) and base is not object), None) or next(made)


def container_type(value: Any) -> Any:
    """Which of Python's own containers `value` is, if any."""
    return _container_base(type(value))


@_once_for_each_class
def _container_base(kind: type) -> Any:
    return next((base for base in (collections.OrderedDict, *CONTAINERS) if issubclass(kind, base)), None)


@_once_for_each_class
def is_librarys_class(kind: type) -> bool:
    """Whether instances have code that we do not follow, and that may use any of their state."""
    if compiled_base(kind) not in NAMESPACES and not issubclass(kind, (*CONTAINERS, int, float, complex, str)):
        return True
    bases = (base for base in kind.__mro__ if package_of(base.__module__) not in ("typing", "abc", "enum", "argparse"))
    functions = (x for base in bases for x in vars(base).values() if type(x) is types.FunctionType or _is_cythons(x))
    return not all(is_followed(x) or x.__module__ in ("dataclasses", "reprlib", "enum", "abc") for x in functions)


def is_own(value: Any) -> bool:
    return is_own_module(type(value).__module__) and not issubclass(type(value), tuple | Tensor | str | Subclassed)


def is_own_module(module: Any) -> bool:
    """Our storage reads and writes files, so it counts as a library."""
    return package_of(module) == "tracer" and not module.startswith("tracer.storage")


def is_fixed(value: Any) -> bool:
    """Whether an object is known by its identity alone."""
    kind = type(value)
    if kind is types.BuiltinFunctionType:
        return isinstance(value.__self__, types.ModuleType | None)
    if kind is types.FunctionType:
        return not is_followed(value) and "<locals>" not in value.__code__.co_qualname
    is_compiled = _is_cythons(value) or kind.__module__ in _COMPILED_BY_NUMBA
    return issubclass(kind, _FIXED) or kind is object or is_compiled or is_device_array(value)


def _is_cythons(function: Any) -> bool:
    return "cython_function" in type(function).__name__


_COMPILED_BY_NUMBA = ("numba.core.registry", "numba.np.ufunc.dufunc", "numba.np.ufunc.gufunc")
_FIXED = (
    *(type, types.ModuleType, types.CodeType, enum.Enum, np.ufunc, type(np.sum)),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType),
    types.ClassMethodDescriptorType,
)


def slots_of(value: Any) -> list[str]:
    classes = (base for base in type(value).__mro__ if "__slots__" in vars(base) and base is not Subclassed)
    return [name for base in classes for name, slot in vars(base).items() if type(slot) is types.MemberDescriptorType]
