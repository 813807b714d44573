"""Putting real arrays where a traced call left tensors, and passing on its changes to containers."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tracer.functions.state.kinds import slots_of
from tracer.functions.state.libraries import is_users_class
from tracer.interop.labelled import Labelled
from tracer.ops.primitives.casts import exported
from tracer.tensor import Tensor, detach

_MUTABLE = (list, dict, collections.deque)


def settle(value: Any, originals: Mapping[int, Any]) -> Any:
    """`value` with its tensors replaced, in place where it is mutable.
    `originals` maps the id of a stand-in to the argument that it stood for."""
    return replace_within(value, originals, _exported)


def _exported(item: Any) -> Any:
    if type(item) is Labelled:
        return item.real_form()
    return exported([item], [] if item._context.level == 0 else [detach(item)])[0]


def replace_within(
    value: Any, replacements: Mapping[int, Any], for_stand_in: Callable[[Any], Any] = lambda item: item
) -> Any:
    """Replace objects, by their ids, throughout Python's containers and the user's own objects."""
    done: dict[int, Any] = dict(replacements)

    def visit(item: Any) -> Any:
        if id(item) in done:
            return done[id(item)]
        kept.append(item)  # so that its id is not reused
        if type(item) is Tensor or type(item) is Labelled:
            done[id(item)] = for_stand_in(item)
        elif isinstance(item, tuple):
            parts = list(map(visit, item))
            same = all(a is b for a, b in zip(parts, item, strict=True))
            done[id(item)] = item if same else type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)
        else:
            done[id(item)] = item
            for key, part in _slots(item):
                if (settled := visit(part)) is not part:
                    _store(item, key, settled)
        return done[id(item)]

    kept: list[Any] = []
    if isinstance(value, types.FunctionType | types.ModuleType):
        return _settle_variables(value, visit)
    return visit(value)


def _settle_variables(owner: Any, visit: Any) -> Any:
    variables = owner.__globals__ if isinstance(owner, types.FunctionType) else vars(owner)
    variables.update({name: visit(value) for name, value in variables.items() if type(value) is Tensor})
    for cell in getattr(owner, "__closure__", None) or ():
        if cell != types.CellType() and type(cell.cell_contents) is Tensor:  # an empty cell equals only another
            cell.cell_contents = visit(cell.cell_contents)
    return owner


def _slots(item: Any) -> list[tuple[Any, Any]]:
    if isinstance(item, _MUTABLE):
        return list(item.items() if isinstance(item, dict) else enumerate(item))
    if isinstance(item, types.SimpleNamespace) or (is_users_class(type(item)) and not isinstance(item, type)):
        slots = [(name, getattr(item, name)) for name in slots_of(item) if hasattr(item, name)]
        return [*getattr(item, "__dict__", {}).items(), *slots]
    return []


def _store(item: Any, key: Any, value: Any) -> None:
    if isinstance(item, _MUTABLE):
        item[key] = value
    else:
        object.__setattr__(item, key, value)


class Containers:
    """A traced call gets copies of the lists and dicts that hold its inputs, with stand-ins."""

    def __init__(self, given: Any, copies: Any) -> None:
        self._pairs = [(a, b, _contents(b)) for a, b in _pairs(given, copies) if isinstance(a, _MUTABLE)]

    def originals(self) -> dict[int, Any]:
        return {id(copy): original for original, copy, _ in self._pairs}

    def changed(self) -> list[tuple[Any, Any]]:
        return [
            (original, copy)
            for original, copy, before in self._pairs
            if list(map(id, _contents(copy))) != list(map(id, before))
        ]

    def pass_on_changes(self, originals: Mapping[int, Any]) -> None:
        for original, copy in self.changed():
            contents = settle(dict(copy) if isinstance(copy, dict) else list(copy), originals)
            original.clear()
            (original.update if isinstance(original, dict) else original.extend)(contents)


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _pairs(given: Any, copy: Any) -> Iterator[tuple[Any, Any]]:
    if given is not copy and isinstance(given, (tuple, *_MUTABLE)):
        yield given, copy
        for a, b in zip(_contents(given), _contents(copy), strict=True):
            yield from _pairs(a, b)
