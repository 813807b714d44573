"""A list of places in a function's state, and what each held when the function was traced."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.errors import Source
from tracer.functions.state.comparing import always, number_kind, same_number_kind
from tracer.spec import Array

START, ROOTS, OBJECTS = -1, 0, 1


class Place(NamedTuple):
    """`read(values[parent], key)` should be `expected`, or at least `same(it, expected)`."""

    parent: int
    read: Callable[[Any, Any], Any]
    key: Any
    same: Callable[[Any, Any], bool]
    expected: Any
    label: str


def is_number(value: Any) -> bool:
    """Whether a captured value could be a hidden input of the graph."""
    if type(value) is np.ndarray or issubclass(type(value), np.generic):
        return bool(value.dtype.kind in "fciub" and value.dtype.isnative)
    return type(value) in (float, complex) or (type(value) is int and abs(value) < 2**62)


def is_short_list(value: Any) -> bool:
    """Whether a captured value is a few numbers, each of which could be a hidden input."""
    return type(value) in (list, tuple) and len(value) <= 64 and all(map(is_number, value))


class Watch:
    """Places are paths, not objects: each is read from the value of an earlier one. The first two
    hold the list of fixed roots and the list of the call's object arguments."""

    def __init__(self, origin: Source | None) -> None:
        self.origin = origin
        self.roots: list[Any] = []
        self.places = [Place(START, operator.getitem, i, always, None, "") for i in (ROOTS, OBJECTS)]
        self.lifted: list[int] = []
        """The places whose values are inputs of the graph."""
        self.aliases: list[tuple[int, int]] = []
        """The pairs of places that hold one object."""
        self.distinct: list[int] = []
        """The places that hold different objects, which code could tell with `is`."""

    def check(self, objects: Sequence[Any]) -> Any:
        """The list of lifted values if nothing has changed; otherwise the first place that has."""
        values = [self.roots, objects]
        for parent, read, key, same, expected, _ in self.places[2:]:
            value = read(values[parent], key)
            if value is not expected and not same(value, expected):
                return self.places[len(values)]
            values.append(value)
        for first, again in self.aliases:
            if values[first] is not values[again]:
                return self.places[again]
        if len(self.distinct) > 1 and len({id(values[i]) for i in self.distinct}) < len(self.distinct):
            return self.places[self.distinct[-1]]
        return [values[i] for i in self.lifted] if self.lifted else []

    def lift(self, numbers: Sequence[int], value: Any) -> None:
        """Let these places, which all hold `value`, hold any one number of its kind."""
        self.lifted.append(numbers[0])
        self.aliases += [(numbers[0], number) for number in numbers[1:]]
        for number in numbers:
            self.places[number] = self.places[number]._replace(same=same_number_kind, expected=number_kind(value))

    def read_all(self, objects: Sequence[Any], places: Sequence[Place] = ()) -> Iterator[tuple[Place, Any, Any, bool]]:
        """Each place that can still be reached, with its owner, its value, and whether that is as expected."""
        values: dict[int, Any] = {START: (self.roots, objects)}
        for number, place in enumerate(places or self.places):
            if place.parent in values:
                value = place.read(values[place.parent], place.key)
                holds = value is place.expected or place.same(value, place.expected)
                if holds:
                    values[number] = value
                yield place, values[place.parent], value, holds

    def changed_numbers(self, objects: Sequence[Any]) -> list[str]:
        """The labels of the numbers, arrays and short lists that have changed, and so may be worth lifting."""
        changed = ((place, value) for place, _, value, holds in self.read_all(objects) if not holds)
        return [place.label for place, value in changed if is_number(value) or is_short_list(value)]

    def arrays(self, objects: Sequence[Any]) -> list[Array]:
        """The captured arrays that the graph holds as constants."""
        return [value for place, _, value, _ in self.read_all(objects) if type(place.expected) is np.ndarray]
