"""The objects from outside a call, as a replay finds them again, and what must hold of each."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tracer.functions.state.accesses import Access
from tracer.functions.state.atoms import same_atom
from tracer.handles.views import root_of
from tracer.tensor import Tensor, detach, is_traced, peek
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


OUTGROWN = "a list outgrows the room that it was given"


@dataclass
class Habits:
    """What a function's calls have shown: which outer numbers change, and so are inputs, and which loops hold."""

    volatile: set[str] = field(default_factory=set)
    growing: set[str] = field(default_factory=set)
    """The strings that it adds to."""
    latest: dict[str, Any] = field(default_factory=dict)
    setbacks: dict[str, list[str]] = field(default_factory=dict)
    """For the line of a loop, each reason for which it has not held once it was rolled."""
    doubts: int = 0
    """How many traces with loops have failed where Python did not. After one, values are computed at once, and after
    two no loop is rolled."""

    def caution_for(self, site: str) -> tuple[int, str | None]:
        """0 to roll a loop at once, 1 to let it settle first, 2 to unroll it. With the latest reason for that."""
        reasons = [reason for reason in self.setbacks.get(site, ()) if reason != OUTGROWN]
        return len(reasons), next(reversed(reasons), None)

    def rule_out(self, site: str, reason: str) -> None:
        """Have a loop unrolled from now on, as after two setbacks."""
        self.setbacks.setdefault(site, []).extend([reason] * 2)

    def room_for(self, site: str) -> int:
        """A factor on the room for lists whose lengths are not known."""
        return int(16 ** self.setbacks.get(site, []).count(OUTGROWN))

    def has_changed(self, label: str, value: Any) -> bool:
        if label not in self.volatile and label in self.latest:
            old = self.latest[label]
            if not (same_array(value, old, None) if isinstance(old, np.ndarray) else same_atom(value, old)):
                self.volatile.add(label)
        return label in self.volatile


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


def may_be_written(targets: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether each of the targets is writable, and shares memory with no other array."""
    arrays = (*targets, *others)
    for x in arrays:
        if type(x) is not np.ndarray or x.base is not None:
            break
    else:
        return len(set(map(id, arrays))) == len(arrays) and all(x.flags.writeable for x in targets)
    if not all(type(x) is Tensor or (isinstance(x, np.ndarray) and x.flags.writeable) for x in targets):
        return False
    return not any(overlap(a, b) for i, a in enumerate(targets) for b in arrays[i + 1 :])


class Apart:
    """`may_be_written`, for arrays that a replay meets a few at a time."""

    def __init__(self) -> None:
        self._owners: dict[int, tuple[Any, bool]] = {}  # of their own memory, which two of them cannot share
        self._views: list[tuple[Any, bool]] = []

    def admits(self, targets: Sequence[Any], others: Sequence[Any]) -> bool:
        for array, is_target in (*((x, True) for x in targets), *((x, False) for x in others)):
            is_owner = type(array) is np.ndarray and array.base is None
            same = [self._owners[id(array)]] if id(array) in self._owners else []
            rivals = (*self._views, *(same if is_owner else self._owners.values()))
            if is_target and not may_be_written([array], []):
                return False
            if any((is_target or is_written) and overlap(array, x) for x, is_written in rivals):
                return False
            if is_owner:
                self._owners[id(array)] = array, is_target
            else:
                self._views.append((array, is_target))
        return True


def are_new(known: dict[int, Any], *objects: Any) -> bool:
    """Whether the objects differ from each other and from those known, which they join."""
    expected = len(known) + len(objects)
    known.update({id(x): x for x in objects})
    return len(known) == expected


def overlap(a: Any, b: Any) -> bool:
    if is_traced(a) or is_traced(b):
        return type(a) is type(b) and root_of(a) is root_of(b)
    a, b = detach(a), detach(b)
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return False
    try:
        return bool(np.shares_memory(a, b, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
