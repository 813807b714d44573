"""At a tie, the kinks of a value take the side that its comparisons take.

`w >= 0` treats zero as a positive number. If `abs(w)` does so too, every op is differentiated on one
side of the tie, which gives the derivative of the whole wherever that exists.
A side is an array of -1, 0 or 1: for each element, the way in which it is taken to leave the tie.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tracer.grads.families import Elementwise, Kinked, Slot
from tracer.grads.records import Record, Step, may_hold, steps_of
from tracer.grads.refinements.origins import Origin, Origins
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.reductions import any_op, reduce_to
from tracer.ops.primitives.shapes import broadcast
from tracer.spec import Array, broadcast_shapes, shape_of, shaped

# The side of `first - second` that each one takes at a tie.
ORDERINGS = {"greater_equal": 1, "less": 1, "greater": -1, "less_equal": -1}
COMPARISONS = frozenset({*ORDERINGS, "signbit", "copysign", "heaviside", "take_side"})
KINKS = frozenset({"absolute", "fabs", "copysign", "maximum", "minimum", "fmax", "fmin"})

_INHERITING = frozenset({"getitem", "reshape", "transpose", "broadcast_to", "where", "multiply", "divide"})
_DEPTH = 3  # through how many of those ops a side is inherited
LONGEST_PATH = 16  # ops, from a value to a function of it that is followed element by element


class Comparison(NamedTuple):
    """A use of one of the `COMPARISONS`. An input that is not on the tape has `None` for its slot."""

    name: str
    slots: Sequence[Slot | None]
    values: Sequence[Array]

    def compared(self) -> tuple[Slot | None, Slot | None]:
        if self.name in ORDERINGS:
            return self.slots[0], self.slots[1]
        return self.slots[self.name == "copysign"], None

    def tie(self) -> Array:
        if self.name in ORDERINGS:
            return self.values[0] == self.values[1]
        if self.name == "take_side":
            return self.values[1] != 0
        return self.values[self.name == "copysign"] == 0

    def side(self) -> Array:
        if self.name in ORDERINGS:
            return np.int8(ORDERINGS[self.name])
        if self.name == "take_side":
            return self.values[1]
        if self.name == "heaviside":
            return cast(self.values[1] == 1, np.int8) - cast(self.values[1] == 0, np.int8)
        return 1 - 2 * cast(np.signbit(self.values[-1]), np.int8)


class Sides:
    """The side that each value of a tape takes, or `None` if no comparison can have chosen one."""

    def __init__(self, records: Sequence[Record], comparisons: Sequence[Comparison]) -> None:
        self.origins = Origins(records)
        self.votes: defaultdict[Hashable, list[tuple[Origin, Comparison, Array]]] = defaultdict(list)
        self.conflicts: dict[Hashable, Array] = {}
        """For the origins that `of` has settled, where their comparisons conflict, if they can."""
        self._chosen: dict[Hashable, Array] = {}
        for comparison in comparisons:
            if may_hold(tie := comparison.tie()) and all(shaped(x).dtype.kind != "c" for x in comparison.values):
                origin = self.origins.of_difference(*comparison.compared())
                self.votes[origin.key].append((origin, comparison, tie))

    def of(self, origin: Origin, depth: int = _DEPTH) -> Array | None:
        side = self._voted(origin) if origin.key in self.votes else None
        if depth and (inherited := self._inherited(origin, depth)) is not None:
            side = inherited if side is None else np.sign(side + inherited)
        return None if side is None else origin.oriented(side)

    def _voted(self, origin: Origin) -> Array:
        if origin.key not in self._chosen:
            ups: list[Array] = []
            downs: list[Array] = []
            for voter, comparison, tie in self.votes[origin.key]:
                side = voter.oriented(comparison.side())
                for ballots, wanted in ((ups, side > 0), (downs, side < 0)):
                    if may_hold(wanted):
                        ballots.append(_anywhere(tie if wanted is np.True_ else tie & wanted, origin))
            sides = [functools.reduce(np.logical_or, x) * np.int8(way) for x, way in ((ups, 1), (downs, -1)) if x]
            if ups and downs:
                self.conflicts[origin.key] = -(sides[0] * sides[1])
            self._chosen[origin.key] = functools.reduce(np.add, sides) if sides else np.int8(0)
        return self._chosen[origin.key]

    def _inherited(self, origin: Origin, depth: int) -> Array | None:
        step = self.origins.producer(origin.slot)
        if step is None or step.name not in _INHERITING or step.slot.dtype.kind == "c":
            return None
        sides = {i: (self.of(self.origins.of(parent), depth - 1), parent) for i, parent in step.parents}
        moves = {i: broadcast(cast(side, x.dtype), x.shape) for i, (side, x) in sides.items() if side is not None}
        return _sign(step.slope(moves)) if moves else None

    def slope(self, slot: Slot, root: Origin, known: dict[Slot, Array], depth: int = LONGEST_PATH) -> Array | None:
        """The slope of each element of `slot` in the matching element of `root`, on the side that is taken."""
        if slot not in known:
            origin, step = self.origins.of(slot), self.origins.producer(slot)
            known[slot] = None
            if origin.key == root.key and origin.slot is slot:
                known[slot] = slot.dtype.type(origin.sign)
            elif depth and step is not None and is_real_elementwise(step):
                slopes = {i: self.slope(parent, root, known, depth - 1) for i, parent in step.parents}
                if any(slope is not None for slope in slopes.values()):
                    known[slot] = step._replace(gradient=self.leaning(step, depth - 1)).slope(slopes)
        return known[slot]

    def leaning(self, step: Step, depth: int = LONGEST_PATH) -> Elementwise:
        """The gradient of a step, with its kink, if it has one, on the side that is taken."""
        if not isinstance(step.gradient, Kinked) or any(parent.dtype.kind == "c" for _, parent in step.parents):
            return step.gradient  # type: ignore[no-any-return]
        first, second = step.parent(0), step.parent(1)
        side = self.of(self.origins.of_difference(first, second))
        inner = self.origins.producer(first)
        if side is None and step.name == "minimum" and inner and inner.name == "maximum" and inner.parent(0):
            side = self.of(self.origins.of_difference(inner.parent(0), second))  # the upper bound of a `clip`
        if side is None and first is not None and second is not None:
            side = self._of_rivals(first, second, depth)
        if side is None and step.name == "copysign" and first is not None:
            side = self._of_function(first, depth)
        return step.gradient if side is None else step.gradient.leaning(side)

    def _of_rivals(self, first: Slot, second: Slot, depth: int) -> Array | None:
        """The side of `first - second` where both follow one value, as in `maximum(w, -w)`."""
        origin = self.origins.of(first)
        if origin.key != self.origins.of(second).key or origin.key not in self.votes:
            return None
        mine, other = (self.slope(slot, origin, {}, depth) for slot in (first, second))
        return None if mine is None or other is None else _sign(mine - other) * self._voted(origin)

    def _of_function(self, slot: Slot, depth: int) -> Array | None:
        """The side of the magnitude in `copysign(f(w), w)`, which follows from that of `w`."""
        for origin, comparison, _ in (vote for votes in self.votes.values() for vote in votes):
            if comparison.name == "copysign" and comparison.slots[0] is slot:
                slope = self.slope(slot, origin, {}, depth)
                return None if slope is None else _sign(slope) * self._voted(origin)
        return None


def is_real_elementwise(step: Step) -> bool:
    slots = (step.slot, *(parent for _, parent in step.parents))
    return isinstance(step.gradient, Elementwise) and all(slot.dtype.kind == "f" for slot in slots)


def _sign(move: Array) -> Array:
    return cast(move > 0, np.int8) - cast(move < 0, np.int8)


def _anywhere(mask: Array, origin: Origin) -> Array:
    """For each element of the origin, whether `mask` is true at any element that it was broadcast to."""
    return reduce_to(broadcast(cast(mask, bool), broadcast_shapes(shape_of(mask), origin.shape)), origin.shape, any_op)


def take_sides(records: list[Record], sides: Sides) -> None:
    if sides.votes:
        for i, step in steps_of(records, KINKS):
            records[i] = step._replace(gradient=sides.leaning(step))
