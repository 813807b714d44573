"""Lists within a rolled loop. One that it appends to, or indexes by a traced number, is held as arrays meanwhile.

Afterwards the list has a handle for each element, which becomes a row of those arrays only when it is first used.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tracer.context import floor
from tracer.functions.loops.capture import Capture
from tracer.functions.loops.joining import Joint, Picture, is_inexact_as_float, join, picture
from tracer.functions.loops.obstacles import Again, Mismatch, Unrollable
from tracer.functions.loops.regions import Gains, Slot, Surroundings
from tracer.functions.state.accesses import STORED
from tracer.functions.state.habits import OUTGROWN
from tracer.handles.views import Row, runs_of_rows
from tracer.ops.primitives.casts import asarray, cast, item_op, operand, strong
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.indexing import ARRAY, getitem_op, setitem_op
from tracer.ops.primitives.shapes import filled
from tracer.ops.primitives.subgraphs import cast_like
from tracer.spec import Array, Spec
from tracer.tensor import Tensor, detach, is_traced

_FIRST_ROOM, _FEWEST = 1 << 20, 64  # bytes and elements, for a list whose final length is not known
_MOST_PICTURED, _LARGEST_ELEMENT = 20_000, 1024


class Unheld(Again):
    """A list needs arrays to stand for it, or other ones than it has."""

    def __init__(self, sequence: list[Any], element: Picture | None, whole: bool) -> None:
        super().__init__("it changes a list")
        self.sequence, self.element, self.whole = sequence, element, whole


@contextlib.contextmanager
def _outside() -> Iterator[None]:
    """What is made of older values alone is made where they are, and so only once."""
    token = floor.set(None)
    try:
        yield
    finally:
        floor.reset(token)


def _samples(elements: Sequence[Any]) -> Sequence[Any]:
    """Enough elements to tell the types of all. Numbers and rows, which are many, need not each be looked at."""
    if {float, int, np.float64, np.int64}.issuperset(map(type, elements)):
        samples = {type(x): x for x in elements}
        is_mixed = len(samples) > 1 and any(map(is_inexact_as_float, elements))
        return elements if is_mixed else list(samples.values())
    runs = runs_of_rows(elements)
    if len(runs) > _MOST_PICTURED:
        raise Unrollable(f"it indexes a list of over {_MOST_PICTURED:,} objects")
    return [elements[start] for start, _ in runs]


class Columns:
    """The elements of a list, which all look alike, as an array for each number or array in one."""

    def __init__(self, capture: Capture, elements: Sequence[Any], more: Sequence[Picture] = ()) -> None:
        self.capture, around = capture, capture.open[-1].around if capture.open else Surroundings(capture, {}, elements)
        samples = _samples(elements)
        with _outside():
            self.joint = join([*(_as_element(x, around) for x in samples), *more], "an element of a list")
            self.leaves = self.joint.leaves()
            if any(leaf.spec.size > _LARGEST_ELEMENT for leaf in self.leaves) and len(samples) == len(elements) > 2:  # type: ignore[union-attr]
                raise Unrollable("it indexes a list of large arrays")
            if len(samples) < len(elements):
                self.arrays = [cast(operand(list(elements)), leaf.spec.dtype) for leaf in self.leaves]  # type: ignore[union-attr]
            else:
                sides = range(len(elements))
                self.arrays = [asarray([leaf.value_on(k) for k in sides]) for leaf in self.leaves if elements]
        self.length: Array = len(elements)

    def position(self, key: Array) -> Array:
        if type(key) is Tensor:
            key = cast_like(select(key < 0, key + self.length, key), _INDEX)
        else:
            key = operator.index(key) + self.length if key < 0 else operator.index(key)
        self.capture.assume((key >= 0) & (key < self.length), "it indexes past the end of a list")
        return key

    def read(self, key: Array) -> Any:
        position, arrays = self.position(key), dict(zip(self.leaves, self.arrays, strict=True))

        def element(leaf: Joint) -> Array:
            row = getitem_op(_traced(self.capture, arrays[leaf]), strong(position), index=(ARRAY,))
            if row.shape:
                sources = [arrays[leaf], *(side.root for side in leaf.sides)]
                self.capture.aliases.pair(row, [x for x in sources if type(x) is Tensor], self.capture.site)
            return item_op(row) if leaf.spec and leaf.spec.weak else row

        made = self.joint.make(element)
        originals = [side.thing for joint in self._mutables() for side in joint.sides]
        self.capture.aliases.freeze([*originals, *(joint.made for joint in self._mutables())], self.capture.site)
        self.capture.note_made(self.joint.walk())
        return made

    def _mutables(self) -> list[Joint]:
        return [joint for joint in self.joint.walk() if joint.is_mutable]


_INDEX = Spec((), int, weak=True)


def _walk(pictures: Sequence[Picture]) -> Iterator[Picture]:
    for part in pictures:
        yield part
        yield from _walk(list((part.parts or {}).values()))


def _as_element(value: Any, around: Surroundings) -> Picture:
    element = picture(value, around)
    for part in _walk([element]):
        part.is_old &= part.value is None and part.parts is None  # equal numbers, too, go into an array
    return element


def _traced(capture: Capture, array: Array) -> Tensor:
    return array if is_traced(array) else capture.journal.context.constant(detach(array))


class Shadow(Columns):
    """A list that changes. Unless `whole`, it holds only what is appended."""

    def __init__(self, capture: Capture, sequence: list[Any], seen: list[Picture], whole: bool, gain: float) -> None:
        super().__init__(capture, list(capture.journal.contents(sequence)) if whole else [], seen)
        self.sequence, self.seen, self.whole, self.first = sequence, seen, whole, self.length
        self.appended: list[Picture] = []
        """The arrays that the latest trace of the loop has put into it."""
        self.is_rewritten, starts, self.arrays = False, self.arrays, []
        self.gain = gain if gain < math.inf else self.guessed_gain()
        for k, leaf in enumerate(self.leaves):
            assert leaf.spec is not None
            array = filled((max(self.first + int(self.gain), 1), *leaf.spec.shape), 0, leaf.spec.dtype)
            with _outside():
                array = setitem_op(array, starts[k], index=(slice(self.first),)) if self.first else array
            self.arrays.append(_traced(capture, array))

    def guessed_gain(self) -> int:
        each = sum(leaf.spec.size * leaf.spec.dtype.itemsize for leaf in self.leaves if leaf.spec)
        return max(_FIRST_ROOM // max(each, 1), _FEWEST) * self.capture.journal.habits.room_for(self.capture.site)  # type: ignore[union-attr]

    def write(self, position: Array, value: Any) -> None:
        capture = self.capture
        element = _as_element(value, capture.open[-1].around)
        joint = join([*self.joint.sides, element], "an element of a list")
        if joint.form != self.joint.form:
            raise Unheld(self.sequence, element, self.whole)
        if any(x.is_mutable for x in joint.walk()):
            capture.aliases.freeze(
                [x.thing for x in _walk([element]) if x.parts and not isinstance(x.thing, tuple)], capture.site
            )
        for array, leaf in zip(self.arrays, joint.leaves(), strict=True):
            capture.rebind(array, setitem_op(array, strong(leaf.value_on(-1)), strong(position), index=(ARRAY,)))
            if (root := leaf.sides[-1].root) is not None:
                capture.aliases.pair(array, [capture.traced(root)], capture.site)
                capture.aliases.freeze([array], capture.site)  # two of its rows may be one array
                self.appended.append(leaf.sides[-1])

    def append(self, value: Any) -> None:
        region = self.capture.open[-1]
        room = self.first + max(int(self.gain), 1)
        if type(self.length) is Tensor:
            self.capture.assume(self.length < room, OUTGROWN)
        # Until its length is carried, the loop is only being tried out, to find how much room it needs.
        self.write(self.length if type(self.length) is Tensor else min(self.length, room - 1), value)
        region.note(Slot(self, STORED, "length"))
        region.count_appends({id(self.sequence): (1, True)}, 1, surely=True)
        self.length = self.length + 1

    def finish(self, count: int) -> None:
        journal, arrays = self.capture.journal, dict(zip(self.leaves, self.arrays, strict=True))
        start = 0 if self.is_rewritten else self.first
        if self.joint.spec is not None:
            rows = Row.handles(self.arrays[0], range(start, count), self.joint.spec.weak)
        else:
            columns = {
                x: iter(Row.handles(arrays[x], range(start, count), bool(x.spec and x.spec.weak))) for x in arrays
            }
            rows, mutables = [], self._mutables()
            for _ in range(start, count):
                rows.append(self.joint.make(lambda leaf: next(columns[leaf])))
                self.capture.aliases.freeze([joint.made for joint in mutables], self.capture.site)
                self.capture.aliases.note_copy(rows[-1], self.capture.site)
        if self.is_rewritten:
            journal.rearrange(self.sequence)
            self.sequence[:] = rows
            journal.rearranged(self.sequence)
        elif self.joint.spec is not None:
            journal.extend(self.sequence, rows, _extend_by_rows, self.arrays[0][start:count], self.joint.spec.weak)
        else:
            for row in rows:
                journal.append(self.sequence, row)


def _extend_by_rows(sequence: list[Any], rows: Array, weak: bool) -> None:
    list.extend(sequence, rows.tolist() if weak else [row.copy() for row in rows] if rows.ndim > 1 else rows)


class Lists:
    """The lists that one loop is the outermost to change."""

    def __init__(self, capture: Capture, around: Surroundings) -> None:
        self._capture, self._around = capture, around
        self._own: dict[int, Shadow] = {}

    def learn(self, unheld: Again) -> list[Tensor]:
        """Give a list the arrays that it needs. Returns those that it had."""
        assert isinstance(unheld, Unheld)
        sequence, outer = unheld.sequence, self._capture.open
        if sequence not in self._around:
            raise Mismatch("it changes a list in just one arm of a branch")
        if outer and sequence in outer[-1].around:
            raise unheld
        old = self._own.get(id(sequence))
        seen = [*(old.seen if old else ()), *filter(None, [unheld.element])]
        return self._hold(sequence, seen, unheld.whole or bool(old and old.whole), old.gain if old else 1)

    def _hold(self, sequence: list[Any], seen: list[Picture], whole: bool, gain: float) -> list[Tensor]:
        capture, old = self._capture, self._own.get(id(sequence))
        shadow = old or Shadow.__new__(Shadow)  # the same object, whose length the loop may be carrying already
        arrays = old.arrays if old else []
        Shadow.__init__(shadow, capture, sequence, seen, whole, gain)
        self._own[id(sequence)] = capture.lists[id(sequence)] = shadow
        capture.helpers.update((id(x), x) for x in (shadow, *shadow.arrays))
        self._around.add(shadow, *shadow.arrays)
        return arrays

    def outgrown(self, gains: Gains, most: int | None) -> list[Tensor]:
        """Give each list the room that the loop may need. Returns the arrays that are replaced."""
        replaced: list[Any] = []
        for key, shadow in self._own.items():
            each, is_sure = gains.get(key, (0, True))
            gain = each and each * (math.inf if most is None else most)
            gain = gain if is_sure and gain < math.inf else min(gain, shadow.guessed_gain())
            if max(gain, 1) != max(shadow.gain, 1):
                replaced += self._hold(shadow.sequence, shadow.seen, shadow.whole, gain) or [shadow]
        return replaced

    def start_trace(self) -> None:
        for shadow in self._own.values():
            shadow.appended.clear()

    def check_arrays(self) -> None:
        """A row is a copy, which would not follow an array that outlives the loop."""
        journal = self._capture.journal
        for shadow in self._own.values():
            for array in shadow.appended:
                is_outer = journal.is_outer(shadow.sequence) and journal.memory.region(array.root) is not None
                if is_outer or array.thing in self._around:
                    raise Unrollable("it puts into a list an array that goes by another name too")

    def check(self, gains: Gains, runs_whole: bool) -> None:
        if floor.get() is not None and any(key in gains and not (gains[key][1] and runs_whole) for key in self._own):
            raise Unrollable("a list that is made within it has a length that depends on the data")

    def finish(self, gains: Gains, most: float, runs_whole: bool) -> None:
        self.close()
        if self._capture.open:
            self._capture.open[-1].count_appends(
                {k: x for k, x in gains.items() if k not in self._own}, most, runs_whole
            )
        for key, shadow in self._own.items():
            each, is_sure = gains.get(key, (0, True))
            if key not in self._capture.logs:
                is_known = not each or (is_sure and runs_whole)
                shadow.finish(shadow.first + int(each and each * most) if is_known else operator.index(shadow.length))

    @property
    def shadows(self) -> Mapping[int, Shadow]:
        return self._own

    def close(self) -> None:
        for key, shadow in self._own.items():
            self._capture.lists.pop(key, None)
            for helper in (shadow, *shadow.arrays):
                self._capture.helpers.pop(id(helper), None)


def append_to(capture: Capture, sequence: Any, value: Any) -> None:
    if not capture.drops_effect(sequence):
        _shadow_of(capture, sequence, value, whole=False).append(value)


def put_element(capture: Capture, sequence: Any, key: Array, value: Any) -> None:
    shadow = _shadow_of(capture, sequence, value)
    shadow.write(shadow.position(key), value)
    shadow.is_rewritten = True


def length_of(capture: Capture, sequence: Any) -> Array:
    shadow = capture.lists[id(sequence)]
    return shadow.length if shadow.whole else shadow.length + capture.journal.length(sequence)


def _shadow_of(capture: Capture, sequence: Any, *element: Any, whole: bool = True) -> Shadow:
    """What stands for a list that the open loops change."""
    if type(sequence) is not list:
        raise Unrollable(f"it changes a {type(sequence).__name__}")
    shadow: Shadow | None = capture.lists.get(id(sequence))
    if shadow is None or (whole and not shadow.whole):
        raise Unheld(sequence, next((_as_element(x, capture.open[-1].around) for x in element), None), whole)
    return shadow


def element_of(capture: Capture, sequence: Sequence[Any], key: Array) -> Any:
    if id(sequence) in capture.lists:
        return _shadow_of(capture, sequence).read(key)
    elements = list(capture.journal.contents(sequence))
    known, columns = capture.columns.get(id(sequence), ((), None))
    is_same = columns is not None and len(known) == len(elements) and all(map(operator.is_, known, elements))
    if not is_same or any(leaf.spec.shape for leaf in columns.leaves):
        capture.columns[id(sequence)] = elements, (columns := Columns(capture, elements))
    return columns.read(key)
