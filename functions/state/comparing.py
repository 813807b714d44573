"""How to read each kind of place in a function's state, and how to tell that it is unchanged."""

from __future__ import annotations

import collections
import itertools
import operator
import pickle
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from tracer.functions.state.atoms import same_atom
from tracer.tensor import detach
from tracer.values.snapshots import same_bytes

MISSING = object()
SIZED = (list, tuple, dict, set, frozenset, types.MappingProxyType, collections.deque)
# Python adds these to a class when first asked.
_CLASS_CACHES = {"__slotnames__", "__annotations__", "__annotations_cache__", "__annotate_func__"}


def read_global(function: types.FunctionType, name: str) -> Any:
    return function.__globals__.get(name, MISSING)


def read_cell(function: types.FunctionType, index: int) -> Any:
    try:
        return function.__closure__[index].cell_contents  # type: ignore[index]
    except ValueError:
        return MISSING


def read_stored(owner: Any, name: str) -> Any:
    """An attribute as it is stored, without running a property."""
    return owner.__dict__.get(name, MISSING)


def read_attribute(owner: Any, name: str) -> Any:
    return getattr(owner, name, MISSING)


def read_item(mapping: Any, key: Any) -> Any:
    return dict.get(mapping, key, MISSING) if isinstance(mapping, dict) else mapping.get(key, MISSING)


def read_member(container: Any, position: int) -> Any:
    return next(itertools.islice(container, position, None))


def read_type(value: Any, _: None) -> type:
    return type(value)


def never(value: Any, expected: Any) -> bool:
    """For what must stay the very same object."""
    return False


def always(value: Any, expected: Any) -> bool:
    return True


def same_code(value: Any, code: types.CodeType) -> bool:
    return type(value) is types.FunctionType and value.__code__ is code


def same_array(value: Any, copy: Any) -> bool:
    value = detach(value)
    return type(value) in (np.ndarray, np.memmap) and same_bytes(value, copy)


def same_subclassed_array(value: Any, expected: tuple[Any, ...]) -> bool:
    return same_outline(value, expected[0]) and same_bytes(np.asarray(value), expected[1])


def outline(value: Any) -> tuple[Any, ...]:
    """What must stay the same about a container or an object for its parts to be read again."""
    size = (
        len(value) if isinstance(value, SIZED) else getattr(value, "shape", None) if type(value) is np.ndarray else None
    )
    return type(value), size, *getattr(value, "__dict__", ())


def same_outline(value: Any, expected: tuple[Any, ...]) -> bool:
    return type(value) is expected[0] and outline(value) == expected


def same_class(value: Any, expected: tuple[type, int]) -> bool:
    return value is expected[0] and len(vars(value).keys() - _CLASS_CACHES) == expected[1]


def class_outline(kind: type) -> tuple[type, int]:
    return kind, len(vars(kind).keys() - _CLASS_CACHES)


def same_members(value: Any, expected: tuple[Any, list[Any]]) -> bool:
    """For a container of atoms, or the keys of a dict."""
    kind, members = expected
    if type(value) is not kind or len(value) != len(members):
        return False
    return all(map(operator.is_, value, members)) or all(
        a is b or same_atom(a, b) for a, b in zip(value, members, strict=True)
    )


def number_kind(value: Any) -> tuple[Any, ...]:
    return (
        type(value),
        getattr(value, "shape", ()),
        getattr(value, "dtype", None),
        type(value) is int and abs(value) < 2**62,
    )


def same_number_kind(value: Any, expected: tuple[Any, ...]) -> bool:
    return type(value) is expected[0] and number_kind(value) == expected


def fingerprint(value: Any) -> bytes | None:
    """The content of a library's object, such as a random generator or a data frame. Never loaded."""
    try:
        return pickle.dumps(dict(value) if isinstance(value, Mapping) else value, pickle.HIGHEST_PROTOCOL)
    except Exception:
        return None


def same_fingerprint(value: Any, expected: tuple[type, bytes]) -> bool:
    return type(value) is expected[0] and fingerprint(value) == expected[1]
