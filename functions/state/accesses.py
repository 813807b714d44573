"""The ways to get from one object to another, and to change what is there.

Each is written once, as an expression in the owner `o` and the key `k`. Tracing evaluates it, and a replay has it
in line. None raises where the thing is gone: it gives `MISSING`, and so fails its guard.
"""

from __future__ import annotations

import collections
import itertools
import operator
import threading
import types
from collections.abc import Callable
from typing import Any

from tracer.functions.state.libraries import class_attribute, container_type

MISSING: Any = object()
_SET = vars(object)["__setattr__"]


def _cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _stored(owner: Any, name: str) -> Any:
    base: Any = type if isinstance(owner, type) else threading.local if isinstance(owner, threading.local) else object
    try:
        return base.__getattribute__(owner, name)
    except AttributeError:
        return MISSING


def members(container: Any) -> list[Any]:
    """The elements or keys, whatever a subclass would say."""
    return list(container_type(container).__iter__(container))


def _element(sequence: Any, position: int) -> Any:
    try:
        return container_type(sequence).__getitem__(sequence, position)
    except IndexError:
        return MISSING


def _answer(question: Callable[..., Any], *args: Any) -> Any:
    try:
        return question(*args)
    except Exception:
        return MISSING


NAMESPACE = {
    "MISSING": MISSING,
    "answer": _answer,
    "cell_contents": _cell_contents,
    "class_attribute": class_attribute,
    "container_type": container_type,
    "element": _element,
    "islice": itertools.islice,
    "members": members,
    "stored": _stored,
}


class Access:
    def __init__(self, code: str, label: str, put: Any = None) -> None:
        """`put(owner, key, value)` stores there, or deletes for `MISSING`. Some accesses have none."""
        self.code, self.label, self.put = code, label, put
        self.get: Callable[[Any, Any], Any] = eval(
            compile(f"lambda o, k: {code.format(o='o', k='k')}", "<tracer access>", "eval"), NAMESPACE
        )


def _put_attribute(owner: Any, name: str, value: Any) -> None:
    special = isinstance(owner, type) or class_attribute(type(owner).__mro__, "__setattr__") is not _SET
    base: Any = next(b for b in type(owner).__mro__ if _is_compiled_setter(b)) if special else object
    if value is MISSING:
        base.__delattr__(owner, name)
    else:
        base.__setattr__(owner, name, value)


def _is_compiled_setter(kind: type) -> bool:
    setter = vars(kind).get("__setattr__")
    return type(setter) is types.WrapperDescriptorType and setter.__name__ == "__setattr__"


def _put_item(container: Any, key: Any, value: Any) -> None:
    base = container_type(container)
    if value is MISSING:
        base.__delitem__(container, key)
    else:
        base.__setitem__(container, key, value)


def _put_in_cell(cell: types.CellType, _: Any, value: Any) -> None:
    if value is MISSING:
        del cell.cell_contents
    else:
        cell.cell_contents = value


def contents(container: Any) -> list[Any]:
    """What `refill` takes."""
    base = container_type(container)
    return list(base.items(container)) if issubclass(base, dict) else members(container)


def refill(container: Any, items: Any) -> None:
    base = container_type(container)
    base.clear(container)
    if issubclass(base, dict):
        for key, value in items:
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, items)


def shallow_copy(container: Any) -> Any:
    base = container_type(container)
    if type(container) is collections.defaultdict:
        return collections.defaultdict(container.default_factory, container)
    return base(contents(container), *([container.maxlen] if base is collections.deque else []))


def values_in(container: Any) -> list[Any]:
    """The elements, or a dict's values."""
    base = container_type(container)
    return list(base.values(container)) if issubclass(base, dict) else members(container)


def with_values(container: Any, values: list[Any]) -> Any:
    """A copy of `container` that holds these in place of its `values_in`, or itself if they are the same."""
    if all(map(operator.is_, values, values_in(container))):
        return container
    if (base := container_type(container)) in (tuple, frozenset):
        return base.__new__(type(container), values)
    copy = shallow_copy(container)
    refill(copy, zip(members(container), values, strict=True) if issubclass(base, dict) else values)
    return copy


ATTRIBUTE = Access("getattr({o}, {k}, MISSING)", "{o}.{k}", _put_attribute)
STORED = Access("stored({o}, {k})", "{o}.{k}", _put_attribute)
"""An attribute, without the class's own `__getattr__` or `__getattribute__`."""
OF_CLASS = Access(
    "({o}.__dict__[{k}] if {k} in {o}.__dict__ else class_attribute({o}.__mro__, {k}, MISSING))",
    "{o}.{k}",
    _put_attribute,
)
VARIABLE = Access("{o}.get({k}, MISSING)", "{k}", _put_item)
CELL = Access("cell_contents({o})", "{o}", _put_in_cell)
ITEM = Access("dict.get({o}, {k}, MISSING)", "{o}[{k!r}]", _put_item)
ELEMENT = Access("element({o}, {k})", "{o}[{k!r}]", _put_item)
MEMBER = Access("next(islice(container_type({o}).__iter__({o}), {k}, None), MISSING)", "{o}[...]")
MEMBERS = Access("tuple(members({o}))", "{o}")
"""For the keys of a dict, or the elements of another container, when all are atoms."""
LENGTH = Access("container_type({o}).__len__({o})", "len({o})")
HAS_ANY = Access("(container_type({o}).__len__({o}) > 0)", "bool({o})")
CONTAINS = Access("container_type({o}).__contains__({o}, {k})", "{k!r} in {o}")
NAMES = Access("tuple({o}.__dict__)", "vars({o})")
ANSWER = Access("answer({k}, {o})", "{o}")
"""What a function says of an object, where asking has no effect."""
