"""The zeros that SciPy would have dropped, and that a static structure keeps because they may have a derivative.

Arithmetic cannot tell the difference. Code that looks at the structure can, so the matrices concerned are noted here.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from tracer.tensor import peek


class Kept(enum.IntEnum):
    NONE = enum.auto()
    POSSIBLY = enum.auto()
    """It comes from an operation that drops zeros, but none was seen."""
    SOME = enum.auto()
    ALL = enum.auto()
    """It comes from a dense array, and has a place for each element."""


_noted: dict[Kept, weakref.WeakValueDictionary[int, Any]] = {x: weakref.WeakValueDictionary() for x in list(Kept)[1:]}


def kept_by(matrices: Iterable[Any]) -> Kept:
    return max((kept for x in matrices for kept, noted in _noted.items() if id(x) in noted), default=Kept.NONE)


def note(matrix: Any, kept: Kept) -> None:
    if kept is not Kept.NONE:
        _noted[kept][id(matrix)] = matrix


def left_in(data: Any) -> Kept:
    """For the entries that come from an operation which drops zeros."""
    return Kept.POSSIBLY if (values := peek(data)) is None or np.all(values) else Kept.SOME


def dropped(matrix: Any) -> Any:
    """A real matrix without them."""
    pruned = matrix.tocoo(copy=True)
    pruned.eliminate_zeros()
    return pruned.asformat(matrix.format)
