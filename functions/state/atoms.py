"""Immutable values, which a trace can hold as they are."""

from __future__ import annotations

import enum
import fractions
import pathlib
from typing import Any

import numpy as np

_EXACT = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_KINDS = (np.number, np.bool_, np.str_, np.datetime64, np.dtype, enum.Enum, pathlib.PurePath, fractions.Fraction)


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
    return kind, repr(value) if isinstance(value, float | complex | np.inexact | slice | range) else value


def same_atom(value: Any, expected: Any) -> bool:
    return type(value) is type(expected) and is_atom(value) and atom_key(value) == atom_key(expected)
