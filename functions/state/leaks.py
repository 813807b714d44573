"""Putting real values where traced code left tensors."""

from __future__ import annotations

import collections
import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any

from tracer.functions.state import accesses
from tracer.functions.state.accesses import ATTRIBUTE, CELL, ELEMENT, ITEM, MISSING, Access
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.contents import content_of, same_content
from tracer.functions.state.libraries import (
    container_type,
    is_fixed,
    is_librarys_class,
    is_own,
    slots_of,
)
from tracer.handles.subclassed import Subclassed, assembled
from tracer.interop.labelled import Labelled
from tracer.interop.surrogates import Surrogate
from tracer.tensor import Tensor
from tracer.values.text import Text

STAND_INS = (Tensor, Labelled, Text)


def parts_of(value: Any) -> Iterator[tuple[Any, Access, Any, Any]]:
    """Where an object may hold a tensor: the owner, the access, the key, and what is there."""
    kind, base = type(value), container_type(value)
    if base is not None and issubclass(base, dict):
        yield from ((value, ITEM, key, part) for key, part in accesses.contents(value))
    elif base is not None and not issubclass(base, set | frozenset):
        yield from ((value, ELEMENT, i, part) for i, part in enumerate(accesses.members(value)))
    if kind is types.FunctionType and not is_fixed(value):
        yield from ((cell, CELL, None, CELL.get(cell, None)) for cell in value.__closure__ or ())
    elif kind is not base and not (is_fixed(value) or is_librarys_class(kind) or is_own(value)):
        for name in (*getattr(value, "__dict__", ()), *slots_of(value)):
            yield value, ATTRIBUTE, name, accesses.STORED.get(value, name)


class Replacer:
    """Replaces objects throughout Python's containers and the user's own objects, in place where it can.

    `convert` gives the replacement of a stand-in. `is_off_limits` keeps it out of objects that can hold none.
    """

    def __init__(
        self,
        convert: Callable[[Any], Any],
        known: dict[int, Any] | None = None,
        is_off_limits: Callable[[Any], bool] = lambda _: False,
    ) -> None:
        self._convert, self._done, self._is_off_limits = convert, known or {}, is_off_limits
        self._kept: list[Any] = []  # so that no id is reused
        self._changes: list[tuple[Any, Access, Any, Any, Any]] = []

    def __call__(self, value: Any) -> Any:
        pending: list[Any] = []
        result = self._replaced(value, pending)
        while pending:  # not recursive, as linked objects go deep
            self._replace_keys(holder := pending.pop(), pending)
            for owner, access, key, part in list(parts_of(holder)):
                self._replace(owner, access, key, part, pending)
        return result

    def at(self, owner: Any, access: Access, key: Any) -> None:
        part = (accesses.STORED if access is ATTRIBUTE else access).get(owner, key)
        if part is not MISSING and (new := self(part)) is not part:
            self._put(owner, access, key, part, new)

    def _replace_keys(self, holder: Any, pending: list[Any]) -> None:
        if container_type(holder) in (dict, collections.OrderedDict, set):
            keys = accesses.members(holder)
            if not any(type(key) in STAND_INS or (type(key) is tuple and not is_atom(key)) for key in keys):
                return
            new = [self._replaced(key, pending) if type(key) in (tuple, *STAND_INS) else key for key in keys]
            if any(a is not b for a, b in zip(new, keys, strict=True)):  # a key's value is guarded, so this can stay
                is_set = isinstance(holder, set)
                accesses.refill(holder, new if is_set else list(zip(new, accesses.values_in(holder), strict=True)))

    def within(self, container: Any) -> None:
        self._replace_keys(container, [])
        for owner, access, key, _ in list(parts_of(container)):
            self.at(owner, access, key)

    def _replace(self, owner: Any, access: Access, key: Any, part: Any, pending: list[Any]) -> None:
        if (new := self._replaced(part, pending)) is not part:
            self._put(owner, access, key, part, new)

    def _put(self, owner: Any, access: Access, key: Any, old: Any, new: Any) -> None:
        access.put(owner, key, new)
        self._changes.append((owner, access, key, old, new))

    def _replaced(self, value: Any, pending: list[Any]) -> Any:
        if id(value) in self._done:
            return self._done[id(value)]
        if value is MISSING or is_atom(value):
            return value
        self._kept.append(value)
        kind, new = type(value), value
        if kind in STAND_INS:
            new = self._convert(value)
        elif issubclass(kind, Surrogate):
            make, *given = value.recipe()
            new = make(*(self._replaced(part, pending) for part in given))
        elif kind is Subclassed and value._outer_ is not None:
            new = value._outer_
        elif kind is Subclassed:
            self._done[id(value)] = value  # an attribute may lead back to it
            attributes = {name: self._replaced(part, pending) for name, part in vars(value).items()}
            new = assembled(value._kind_, self._replaced(value._bare_, pending), attributes)
        elif issubclass(kind, tuple | frozenset):
            new = accesses.with_values(value, [self._replaced(part, pending) for part in accesses.members(value)])
        elif not self._is_off_limits(value):
            pending.append(value)
        self._done[id(value)] = new
        return new

    def undo(self) -> None:
        """Put back what was replaced, except in an owner where someone else has changed it since."""
        changed = {id(owner) for owner, access, key, _, new in self._changes if access.get(owner, key) is not new}
        for owner, access, key, old, _ in reversed(self._changes):
            if id(owner) not in changed:
                access.put(owner, key, old)


@contextlib.contextmanager
def passing_on_changes(given: Any, copy: Any, originals: dict[int, Any]) -> Iterator[None]:
    """What the block does to the containers in `copy` is then done to those of the pytree that it is a copy of.
    `originals` has, by the id of each leaf that differs, the one that it stands for."""
    pairs, pending = [], [(given, copy)]
    for a, b in pending:
        if a is not b and container_type(a) is not None:
            pairs.append((a, b, content_of(b)))
            pending += ((x[-1], y[-1]) for x, y in zip(parts_of(a), parts_of(b), strict=True))
    try:
        yield
    finally:
        replace = Replacer(lambda stand_in: stand_in, originals | {id(b): a for a, b, _ in pairs})
        for a, b, before in pairs:
            if not same_content(content_of(b), before):
                accesses.refill(a, replace(accesses.contents(b)))
