"""Turning captured numbers that keep changing into inputs of the graph.

Routed code reads variables and attributes through hooks, which hand it a tensor for a lifted one.
So a name can be lifted only if no code that mentions it might run unrouted, or assigns to it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from tracer.functions.capture import comparing as by
from tracer.functions.capture.watch import Place, Watch, is_number


class Lift(NamedTuple):
    position: int
    owner: Any
    """The object whose attribute it is, or `None` for a variable."""
    value: Any


class Named(NamedTuple):
    """A place that code reads by name."""

    number: int
    name: str
    owner: Any


def lift(
    watch: Watch, values: Sequence[Any], candidates: Sequence[Named], volatile: Collection[str]
) -> dict[tuple[str, int], Lift]:
    """Relax the watch on the volatile candidates. Returns them by what a hook knows: a name and an object."""
    groups: dict[tuple[str, int], list[Named]] = {}
    for named in candidates:
        groups.setdefault((named.name, id(values[named.number])), []).append(named)
    lifts: dict[tuple[str, int], Lift] = {}
    for key, group in groups.items():
        first, value = group[0], values[group[0].number]
        unambiguous = len({_storage(watch.places[named.number], values) for named in group}) == 1
        if unambiguous and is_number(value) and watch.places[first.number].label in volatile:
            lifts[key] = Lift(len(lifts), first.owner, value)
            watch.lifted.append(first.number)
            for number, _, _ in group:
                relaxed = watch.places[number]._replace(same=by.same_number_kind, expected=by.number_kind(value))
                watch.places[number] = relaxed
                watch.aliases.append((first.number, number))
    return lifts


def _storage(place: Place, values: Sequence[Any]) -> int:
    owner = values[place.parent]
    if place.read is by.read_cell:
        return id(owner.__closure__[place.key])
    return id(owner.__globals__ if place.read is by.read_global else owner)
