"""What routed code reports to while any transform runs.

A `Scope` only sees to it that the user's objects end up with plain values. Under `function` it is a `Journal`,
which also notes all that a replay must check and do.
"""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from tracer.errors import Source
from tracer.functions.state.accesses import ATTRIBUTE, ELEMENT, LENGTH, Access
from tracer.functions.state.keepers import Keepers
from tracer.functions.state.leaks import Replacer
from tracer.functions.state.libraries import container_type
from tracer.functions.state.memory import Memory
from tracer.functions.state.remembering import Recollections
from tracer.handles.plain import outer_memory
from tracer.handles.subclassed import Subclassed
from tracer.handles.views import steps_of
from tracer.interop.labelled import Labelled
from tracer.ops.primitives.casts import exported
from tracer.tensor import Tensor, contexts_of, current, detach, peek
from tracer.values.text import Text


class Scope:
    records = False
    tells_floats_apart = reads_error_settings = remakes_constants = False
    rolls = False
    """Whether Python's loops may become ops."""
    watcher: Any = None
    """What must hear of each change beforehand, once a loop has been met."""
    parent: Scope

    def __init__(self, memory: Memory | None = None) -> None:
        self.memory = memory or Memory()
        self.keepers = Keepers()
        self.recollections = Recollections()
        self.has_text = False
        """Whether a value with a derivative has been turned into text."""
        self.tainted: dict[Any, Any] = {}
        """The streams that such text went into, by id, and the names of their files."""
        self._touched: dict[int, tuple[Any, dict[tuple[Any, Any], None]]] = {}  # the owners, and where in each
        self.ambient: set[int] = set()
        """The ids of the namespaces of modules that were stored to. A library reads them without being given them."""
        self._limit = 1024

    def __enter__(self) -> Self:
        self.parent = scopes.get()
        self._tokens = scopes.set(self), outer_memory.set(self.memory)
        return self

    def __exit__(self, *error: object) -> None:
        scopes.reset(self._tokens[0])
        outer_memory.reset(self._tokens[1])

    def read(self, owner: Any, access: Access, key: Any, value: Any) -> Any:
        """What routed code is to use for `value`, which it has found there."""
        return self.memory.live_array(value) if self.memory.written else value

    def enter(self, function: types.FunctionType, is_local: bool) -> tuple[Any, Any]:
        """Learn that a function is about to run. Returns its defaults, by position and by keyword."""
        return function.__defaults__, function.__kwdefaults__

    def read_attribute(self, owner: Any, name: str) -> Any:
        """An attribute that no code of the user's stands behind."""
        return self.read(owner, ATTRIBUTE, name, getattr(owner, name))

    def anchor(self, value: Any, label: str) -> Any:
        """Learn of an outer object that needs no path, since it is known by identity."""

    def is_outer(self, value: Any) -> bool:
        """Whether a replay would have to see to what is done with this object."""
        return False

    def has_stores(self, owner: Any) -> bool:
        """Whether a replay would find an outer object with other attributes than it has now."""
        return False

    def has_changed(self, container: Any) -> bool:
        return False

    def has_stored(self, owner: Any, access: Access, key: Any) -> bool:
        return False

    def is_growing(self, sequence: Any) -> bool:
        """Whether an outer sequence has been appended to, and nothing else."""
        return False

    def is_untouched(self, container: Any) -> bool:
        """Whether an outer container has been neither read nor changed."""
        return False

    def forget_recipe(self, value: Any) -> None:
        """Learn that a library's object is no longer as the call that made it left it."""

    def pin(self, value: Any) -> Any:
        """The real value, for code that is about to depend on it exactly."""
        return value

    def length(self, container: Any) -> Any:
        return LENGTH.get(container, None)

    def identity(self, value: Any) -> int:
        return id(self.original(value))

    def is_same(self, a: Any, b: Any) -> bool:
        return self.original(a) is self.original(b)

    def contents(self, container: Any) -> Any:
        """`container`, or a copy with stand-ins, for code that is about to go through all of it."""
        return container

    def store(self, owner: Any, access: Access, key: Any, value: Any) -> None:
        access.put(owner, key, value)
        self.touch(owner, access, key, value)

    def store_at_traced_key(self, owner: Any, key: Tensor, value: Any) -> bool:
        """Store into a dict without depending on the key's value, if that is of any use. Returns whether it was."""
        return False

    def recorded(self, *operands: Any) -> tuple[Any, ...]:
        """The operands of an elementwise op, in a form that puts the op into the graph if its result is large."""
        return operands

    def append(self, sequence: Any, value: Any) -> None:
        base = container_type(sequence)
        base.append(sequence, value)
        self.touch(sequence, ELEMENT if base is list else None, base.__len__(sequence) - 1, value)

    def rearrange(self, container: Any) -> None:
        """Learn that a container is about to change in some other way."""
        self.touch(container, None, None, None)

    def rearranged(self, container: Any) -> None:
        """Learn that it has."""

    def touch(self, owner: Any, access: Access | None, key: Any, value: Any) -> None:
        """Note a place that may be left holding a tensor. With no access, that is anywhere in the owner."""
        if type(value) in (float, np.float64, np.ndarray):
            self.recollections.fresh[id(value)] = value
        elif type(value) is not int:
            if type(value) is Tensor:
                self.recollections.fresh_tensors[id(value)] = value
            self._touched.setdefault(id(owner), (owner, {}))[1][access, access and key] = None
            if len(self._touched) > self._limit:
                self._forget_garbage()

    def _forget_garbage(self) -> None:
        """Most owners are the function's own, and would keep all their values alive."""
        # Two references are the entry's own, and the argument of `getrefcount`.
        self._touched = {key: entry for key, entry in self._touched.items() if sys.getrefcount(entry[0]) > 2}
        self._limit = 2 * len(self._touched) + 1024

    def hinder(self, cause: str, source: Source | None = None, is_seen: bool = False) -> None:
        """The code does something that a replay would not. If all its effects are seen, they can be taken back."""

    def original(self, value: Any) -> Any:
        """The outer object that `value` stands in for, or `value`."""
        if type(value) is Subclassed and value._outer_ is not None:
            return value._outer_
        region = self.memory.region(value)
        return value if region is None else region.array

    def stand_in(self, value: Any) -> Any:
        """What routed code has been given for an outer object."""
        return self.memory.live_array(value)

    def settled(self, stand_in: Any) -> Any:
        """What the user's objects are to hold in place of a stand-in, now that the transform is over."""
        if type(stand_in) is Text:
            return stand_in if stand_in.lost_derivative and self.parent is not IDLE else str.__str__(stand_in)
        if type(stand_in) is Labelled:
            return stand_in._labels.around(self.settled(stand_in.values))
        if (original := self.original(stand_in)) is not stand_in:
            return original
        if self.memory.is_outer(stand_in):
            return self.memory.real_array(stand_in)
        if any(c.closed and not c.keeps_values for c in contexts_of(stand_in)) or peek(stand_in) is None:
            return stand_in  # it has no value, and using it is an error that says so
        if stand_in._view is not None and type(detach(root := stand_in._view.root)) is np.ndarray:
            array = self._replacer(root)
            for step in steps_of(stand_in._view) if type(array) is np.ndarray else ():
                array = detach(step.read(array))
            if type(array) is np.ndarray:
                return array
        value = current(stand_in)
        is_plain = type(value) is Tensor and value._context.level == 0
        return exported([value], [] if is_plain else [detach(value)])[0]

    def settle(self, result: Any = None) -> Any:
        """Leave plain values in the user's objects and arrays, and return `result` with the same."""
        self._replacer = replace = Replacer(self.settled, self._originals(), self._holds_no_stand_ins)
        self.replace_stored(replace)
        for owner, access, key in self._stored_places() if self.parent is not IDLE else ():
            self.parent.touch(owner, access, key, None)
        self._settle_stores(replace)
        result = replace(result)
        self.memory.commit()
        del self._replacer
        return result

    def _stored_places(self, owners: Iterable[int] | None = None) -> list[tuple[Any, Access | None, Any]]:
        entries = self._touched.values() if owners is None else filter(None, map(self._touched.get, owners))
        return [(owner, access, key) for owner, spots in entries for access, key in spots]

    def replace_stored(self, replace: Replacer, owners: Iterable[int] | None = None) -> None:
        """Replace what was stored into the objects with these ids, or into any."""
        for owner, access, key in self._stored_places(owners):
            if access is None:
                replace.within(owner)
            else:
                replace.at(owner, access, key)

    def stored_values(self) -> list[Any]:
        return [owner if access is None else access.get(owner, key) for owner, access, key in self._stored_places()]

    def _originals(self) -> dict[int, Any]:
        return {}

    def _holds_no_stand_ins(self, value: Any) -> bool:
        return False

    def _settle_stores(self, replace: Callable[[Any], Any]) -> None:
        pass


class _Idle(Scope):
    """Where routed code runs outside any transform, as a closure that one made may."""

    def touch(self, owner: Any, access: Access | None, key: Any, value: Any) -> None:
        pass


IDLE = _Idle()
scopes: ContextVar[Scope] = ContextVar("scope", default=IDLE)


class _Outermost(Scope):
    def __exit__(self, *error: object) -> None:
        super().__exit__()
        if self._touched or self.memory.written:
            self.settle()


_SHARED = contextlib.nullcontext()


def scoped() -> contextlib.AbstractContextManager[Any]:
    """The scope of a transform. It is entered before the transform's context, and shared by those within."""
    return _Outermost() if scopes.get() is IDLE else _SHARED
