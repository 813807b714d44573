"""Shallow records of mutable objects: to tell whether one has changed, and to put it back as it was."""

from __future__ import annotations

import operator
import types
from typing import Any

import numpy as np

from tracer.functions.state import accesses
from tracer.functions.state.accesses import CELL, MISSING, OF_CLASS, STORED
from tracer.functions.state.libraries import container_type, slots_of
from tracer.values.snapshots import same_bytes


def content_of(mutable: Any) -> Any:
    """A shallow record of an array, a container, a cell, or an object's attributes."""
    if isinstance(mutable, np.ndarray):
        return mutable.copy()
    if (base := container_type(mutable)) is not None:
        parts = accesses.contents(mutable)
        return [x for pair in parts for x in pair] if issubclass(base, dict) else parts
    if type(mutable) is types.CellType:
        return [CELL.get(mutable, None)]
    names = list(vars(mutable)) if isinstance(mutable, type) else slots_of(mutable)
    return [x for name in names for x in (name, (OF_CLASS if isinstance(mutable, type) else STORED).get(mutable, name))]


def same_content(a: Any, b: Any) -> bool:
    return same_bytes(a, b) if isinstance(a, np.ndarray) else len(a) == len(b) and all(map(operator.is_, a, b))


def put_back(mutable: Any, content: Any) -> None:
    base = container_type(mutable)
    if isinstance(mutable, np.ndarray):
        mutable[...] = content
    elif base is not None:
        accesses.refill(mutable, zip(content[::2], content[1::2], strict=True) if issubclass(base, dict) else content)
    elif type(mutable) is types.CellType:
        CELL.put(mutable, None, content[0])
    else:
        now, old = (dict(zip(parts[::2], parts[1::2], strict=True)) for parts in (content_of(mutable), content))
        for name in now.keys() | old.keys():
            if now.get(name, MISSING) is not old.get(name, MISSING):
                STORED.put(mutable, name, old.get(name, MISSING))
