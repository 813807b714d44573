"""The kinds of object that a function's state is made of, and how each is compared."""

from __future__ import annotations

import array
import enum
import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tracer.engines.xla.shardings import is_device_array
from tracer.functions.state import comparing as by
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.effects import is_pure_module
from tracer.functions.state.libraries import is_users_class, package_of
from tracer.functions.wrappers import Transformed
from tracer.tensor import Tensor, detach

Comparison = tuple[Callable[[Any, Any], bool], Any]

WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__name__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    Transformed: ("_run",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    memoryview: ("obj", "shape", "strides", "format"),
    type({}.keys()): ("mapping",),
    type({}.values()): ("mapping",),
    type({}.items()): ("mapping",),
}
"""The attributes that hold all there is to each of these."""


def comparison(value: Any) -> Comparison:
    """How to tell later that `value` is unchanged, apart from the parts that are watched separately."""
    kind = type(value)
    if kind in (np.ndarray, np.memmap, Tensor) and value.dtype != object:
        return by.same_array, np.array(detach(value))
    if isinstance(value, np.ndarray) and value.dtype != object:
        return by.same_subclassed_array, (by.outline(value), np.array(value))
    if kind is types.FunctionType:
        return by.same_code, value.__code__
    if isinstance(value, type) and is_users_class(value):
        return by.same_class, by.class_outline(value)
    if is_fixed(value) or isinstance(value, enum.Enum | int | float | complex | str | bytes):
        return by.never, value
    if isinstance(value, by.SIZED) and (isinstance(value, Mapping | set | frozenset) or all(map(is_atom, value))):
        return by.same_members, (kind, list(value))
    if isinstance(value, by.SIZED) or kind in WRAPPERS or kind is np.ndarray or _is_all_attributes(value):
        return by.same_outline, by.outline(value)
    content = by.fingerprint(value)
    return (by.never, value) if content is None else (by.same_fingerprint, (kind, content))


def is_numpys_function(value: Any) -> bool:
    return isinstance(value, np.ufunc | type(np.sum))


def is_own(value: Any) -> bool:
    return package_of(type(value).__module__) == "tracer" and not isinstance(value, tuple | Tensor | Transformed)


def is_fixed(value: Any) -> bool:
    """Whether an object is known by its identity alone."""
    kind = type(value)
    if kind is types.BuiltinFunctionType:
        return isinstance(value.__self__, types.ModuleType | np.ufunc | type | None)
    namespace_or_code = isinstance(value, type | types.ModuleType | types.CodeType | types.MemberDescriptorType)
    compiled = is_numpys_function(value) or "cython_function" in kind.__name__ or hasattr(kind, "cache_info")
    return namespace_or_code or compiled or kind is object or is_own(value) or is_device_array(value)


def _is_all_attributes(value: Any) -> bool:
    """Whether an object has no state besides its attributes, as one that extends a C type has."""
    return is_transparent(value) and not isinstance(value, array.array | bytearray | np.ndarray)


def is_transparent(value: Any) -> bool:
    """Whether an object has attributes that can be watched one by one."""
    kind = type(value)
    if isinstance(value, np.ndarray | Tensor):
        return hasattr(value, "__dict__") and kind is not np.memmap
    opaque = hasattr(kind, "__array__") or isinstance(value, Mapping | Iterator) or "random" in str(kind.__module__)
    return is_users_class(kind) or (hasattr(value, "__dict__") and not opaque)


def has_librarys_methods(value: Any) -> bool:
    """Whether code that we do not read can use any attribute of an instance."""
    plain = ("builtins", "types", "typing", "abc", "collections.abc", "contextlib")
    modules = (base.__module__ for base in type(value).__mro__ if not is_users_class(base))
    return any(is_pure_module(module) and module not in plain for module in modules)


def slots_of(value: Any) -> list[str]:
    classes = (base for base in type(value).__mro__ if "__slots__" in vars(base))
    return [name for base in classes for name, slot in vars(base).items() if type(slot) is types.MemberDescriptorType]
