"""The objects from outside a call, as a replay finds them again, and what must hold of each."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tracer.functions.state.accesses import Access
from tracer.functions.state.atoms import same_atom
from tracer.tensor import Tensor, peek
from tracer.values.snapshots import same_bytes


class Store(NamedTuple):
    """A change that a replay makes by `function(owner, *args)`."""

    function: Callable[..., Any]
    args: tuple[Any, ...]


@dataclass(eq=False)
class Place:
    variable: str
    """The script's expression for it."""
    value: Any
    label: str
    segment: int
    stand_in: Any
    """What routed code gets: the value, a tensor that is an input of the graph, or a copy that holds such tensors."""
    lifts: bool = False
    """Whether the floats and arrays in it are taken to change on every call."""
    complete: bool = False
    """Whether all that is in it is accounted for, so that reading it needs no guard."""
    has_run: bool = False
    """For a function, whether its cells have their places."""
    snapshot: Any = None
    """For an array that the trace holds as a constant, its content."""
    seen: dict[tuple[Access, Any], tuple[Any, Any]] = field(default_factory=dict)
    """What each read found, and what routed code got for it."""
    lent: Any = None
    """Once a container has been read whole: itself, or a copy with stand-ins that is kept up with its stores."""
    is_read_whole: bool = False
    """Whether it has been since the latest host call that could reach it."""
    loose_keys: list[Tensor] = field(default_factory=list)
    """The traced keys that were stored to, and that nothing has depended on so far."""
    stores: list[Store] = field(default_factory=list)
    stored: dict[Any, int] = field(default_factory=dict)
    """For each key that was stored to, the position of the latest store."""
    initial: Any = None
    """A container's content before its first store, or an object's old attributes."""
    appended: int = 0
    refilled: bool = False
    """Whether a replay replaces its whole content, in place of making `stores`."""

    @property
    def is_changed(self) -> bool:
        return bool(self.stores) or self.refilled


def same_array(value: Any, snapshot: Any, strides: Any) -> bool:
    if not isinstance(value, np.ndarray) or (strides is not None and value.strides != strides):
        return False
    return same_bytes(np.asarray(value), snapshot)


def same_members(value: Any, expected: tuple[Any, ...]) -> bool:
    return (
        type(value) is tuple
        and len(value) == len(expected)
        and (all(map(operator.is_, value, expected)) or all(map(same_atom, value, expected)))
    )


def strides_of(value: Any) -> Any:
    return getattr(peek(value), "strides", None)
