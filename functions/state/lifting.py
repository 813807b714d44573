"""Turning captured numbers that keep changing into inputs of the graph.

Routed code reads variables and attributes through hooks, which hand it a tensor for a lifted number,
or a copy of the dict or list that holds one. So a name can be lifted only if no code that mentions
it might run unrouted, or assigns to it.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tracer.functions.state import comparing as by
from tracer.functions.state.watch import Place, Watch, is_number

_CONTAINERS = (dict, list, tuple)


class Lift(NamedTuple):
    """The value of a variable or an attribute, with the inputs of the graph that lie in it."""

    owner: Any
    """The object whose attribute it is, or `None` for a variable."""
    value: Any
    inputs: dict[tuple[Any, ...], int]
    """For each lifted number: the keys that lead to it from `value`, and its position among those lifted."""

    def stand_in(self, tensors: Sequence[Any]) -> Any:
        return _replaced(self.value, {keys: tensors[position] for keys, position in self.inputs.items()})


class Named(NamedTuple):
    """A place that code reads by name."""

    number: int
    name: str
    owner: Any


def lift(
    watch: Watch, values: Sequence[Any], candidates: Sequence[Named], volatile: Collection[str]
) -> dict[tuple[str, int], Lift]:
    """Relax the watch on the volatile candidates. Returns them by what a hook knows: a name and an object."""
    holders = collections.Counter(map(id, values))
    parts = collections.defaultdict(list)
    for number, place in enumerate(watch.places):
        parts[place.parent].append(number)

    def numbers_in(number: int, keys: tuple[Any, ...], names: int) -> Iterator[tuple[tuple[Any, ...], int]]:
        value, place = values[number], watch.places[number]
        if is_number(value):
            if place.label in volatile or (keys and watch.places[place.parent].label in volatile):
                yield keys, number
        elif type(value) in _CONTAINERS and holders[id(value)] == names:  # no other path leads to it
            for part in parts[number]:
                if watch.places[part].read is not by.read_member:
                    yield from numbers_in(part, (*keys, watch.places[part].key), 1)

    groups: dict[tuple[str, int], list[Named]] = {}
    for named in candidates:
        groups.setdefault((named.name, id(values[named.number])), []).append(named)
    lifts: dict[tuple[str, int], Lift] = {}
    for key, group in groups.items():
        if len({_storage(watch.places[named.number], values) for named in group}) > 1:
            continue
        first, inputs = group[0], {}
        for keys, number in numbers_in(first.number, (), len(group)):
            inputs[keys] = len(watch.lifted)
            watch.lift([number] if keys else [named.number for named in group], values[number])
        if inputs:
            lifts[key] = Lift(first.owner, values[first.number], inputs)
    return lifts


def _replaced(value: Any, parts: Mapping[tuple[Any, ...], Any]) -> Any:
    """`value` with these parts, by their keys. Only the containers on the way to them are copied."""
    if () in parts:
        return parts[()]
    copy: Any = dict(value) if type(value) is dict else list(value)
    for key in {keys[0] for keys in parts}:
        copy[key] = _replaced(value[key], {keys[1:]: part for keys, part in parts.items() if keys[0] == key})
    return type(value)(copy)


def _storage(place: Place, values: Sequence[Any]) -> int:
    owner = values[place.parent]
    if place.read is by.read_cell:
        return id(owner.__closure__[place.key])
    return id(owner.__globals__ if place.read is by.read_global else owner)
