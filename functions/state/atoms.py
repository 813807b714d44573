"""Immutable values, which a trace can hold as they are."""

from __future__ import annotations

import pathlib
import re
import types
from typing import Any

import numpy as np

NUMBERS = frozenset({int, float, bool, complex, np.float64, str, type(None)})
"""The commonest atoms, by which a long container is passed over quickly."""
_EXACT = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented)}
    | {re.Pattern, types.UnionType, types.GenericAlias}
)
_KINDS = (np.number, np.bool_, np.character, np.datetime64, np.dtype, pathlib.PurePath)
_SHOWN_APART = (float, complex, np.inexact, slice, range, np.datetime64, np.timedelta64)
"""Those that can be equal and yet differ: in the sign of a zero, in their bounds, or in their unit."""


def is_atom(value: Any) -> bool:
    kind = type(value)
    if kind in _EXACT or issubclass(kind, _KINDS):
        return True
    if kind is slice:
        return is_atom((value.start, value.stop, value.step))
    return (kind is tuple or kind is frozenset) and all(map(is_atom, value))


def atom_key(value: Any) -> tuple[type, Any]:
    """Equal only for atoms that no code can tell apart, unlike `1 == 1.0` or `0.0 == -0.0`."""
    kind = type(value)
    if kind is tuple or kind is frozenset:
        return kind, kind(map(atom_key, value))
    return kind, repr(value) if issubclass(kind, _SHOWN_APART) else value


def same_atom(value: Any, expected: Any) -> bool:
    kind = type(expected)
    if type(value) is not kind:
        return False
    if kind is str or kind is int or (kind is float and value and value == value):
        return bool(value == expected)
    return is_atom(value) and atom_key(value) == atom_key(expected)


def is_numeric_array(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "fciub" and value.dtype.isnative


def is_number(value: Any) -> bool:
    """Whether a scalar could be an input of a graph."""
    kind = type(value)
    if issubclass(kind, np.number):
        return bool(value.dtype.kind in "fciu")
    return kind is float or kind is complex or (kind is int and abs(value) < 2**62)
