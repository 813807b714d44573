"""Guards that the objects which were distinct when a call was traced, and the arrays which lay apart, still are."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tracer.functions.state.memory import overlap
from tracer.functions.state.places import Place
from tracer.functions.state.reads import Reads
from tracer.tensor import Tensor

_FEW = 4
"""Over so few segments, checking all the objects met so far in each is faster than keeping a record of them."""


def guard_identities(journal: Reads) -> None:
    """Two names for one object were guarded when they were read. Two objects must also stay two."""
    script, groups = journal.script, collections.defaultdict(list)
    for place in journal.all_places():
        if type(place.value) in journal.minded and not isinstance(place.value, type):
            groups[type(place.value)].append(place)
    for group in groups.values():
        if len(group) < 2 or not any(script.may_vary(place.variable) for place in group):
            continue
        stretches = _by_segment(group)
        known = script.let("{}", segment=0) if len(stretches) > _FEW else None
        for places in stretches if known else itertools.accumulate(stretches):
            variables = [place.variable for place in places]
            at_once = f"len({{{', '.join(f'id({x})' for x in variables)}}}) == {len(variables)}"
            condition = script.call(are_new, known, *variables) if known else at_once
            journal.require_of(places[-1], condition, "which object it is")


def guard_overlaps(journal: Reads, arrays: Sequence[Place]) -> None:
    """An array that is written must share its memory with no other, unless it did so here."""
    script, regions = journal.script, {place: journal.memory.region(place.value) for place in arrays}
    targets = {place for place, region in regions.items() if region and region.written and not region.is_merged}
    if not targets:
        return
    stretches = _by_segment(place for place, region in regions.items() if not (region and region.is_merged))
    is_at_once = len(stretches) <= _FEW
    check = script.bind(may_be_written) if is_at_once else f"{script.let(script.call(Apart), segment=0)}.admits"
    for places in itertools.accumulate(stretches) if is_at_once else stretches:
        mine, others = (", ".join(x.variable for x in places if (x in targets) is side) for side in (True, False))
        if mine or not is_at_once:
            journal.require_of(places[-1], f"{check}([{mine}], [{others}])", "the memory that it shares")


def _by_segment(places: Iterable[Place]) -> list[list[Place]]:
    groups = collections.defaultdict(list)
    for place in places:
        groups[place.segment].append(place)
    return [groups[segment] for segment in sorted(groups)]


# What a replay calls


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
