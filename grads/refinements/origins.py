"""Which values on a tape are one value: `w`, `-w`, `2 * w - 1`, or `p[0]` written twice."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tracer.grads.families import Slot
from tracer.grads.records import SLOT, Record, Step
from tracer.ops.primitives.casts import cast, known
from tracer.passes.common_subexpressions import key_of
from tracer.spec import Array, Shape, Shaped, broadcast_shapes, shape_of, shaped
from tracer.tensor import Tensor
from tracer.threads import cached_property

# With its other inputs constant, each of these moves the same way as its input.
_RISING = frozenset(
    """add subtract positive astype copy item maximum minimum fmax fmin
    exp expm1 log log1p sqrt tanh sinh arctan arcsinh""".split()
)
_DEPTH = 4  # how many ops may be written twice in two spellings of one value
_MOST_FACTORS = 8


class Origin(NamedTuple):
    """A value as a monotonic function of the one named by `key`, which has `shape` and may be in `slot`.
    It rises with that one if `sign` times the `factors` is positive."""

    key: Hashable
    shape: Shape
    slot: Slot | None
    sign: int = 1
    factors: tuple[Array, ...] = ()

    def oriented(self, side: Array) -> Array:
        """The way in which either value moves, -1, 0 or 1, when the other moves to `side`."""
        for factor in self.factors:
            side = side * cast(np.sign(cast(factor, float)), np.int8)
        return side if self.sign > 0 else -side


class Origins:
    def __init__(self, records: Sequence[Record]) -> None:
        self._records = list(records)
        self._found: dict[Slot, Origin] = {}
        self._numbers: dict[tuple[Slot, int], int] = {}
        self._spellings: dict[Hashable, int] = {}

    @cached_property
    def _producers(self) -> dict[Slot, Record]:
        return {record[SLOT]: record for record in self._records}

    def producer(self, slot: Slot | None) -> Step | None:
        return Step(*self._producers[slot]) if slot in self._producers else None

    def number(self, slot: Slot, depth: int = _DEPTH) -> int:
        """A number that slots share if they were computed in the same way."""
        if (slot, depth) not in self._numbers:
            spelling = self._spelling(slot, depth) if depth else slot
            self._numbers[slot, depth] = self._spellings.setdefault(spelling, len(self._spellings))
        return self._numbers[slot, depth]

    def _spelling(self, slot: Slot, depth: int) -> Hashable:
        step = self.producer(slot)
        if step is None or not step.name:
            return slot
        inputs = [_identity(value) for value in step.values]
        for i, parent in step.parents:
            inputs[i] = self.number(parent, depth - 1)
        return slot if None in inputs else (step.op, key_of(list(step.attrs.items())), *inputs)

    def of(self, slot: Slot) -> Origin:
        path = []
        while slot not in self._found:
            step = self.producer(slot)
            if step is None or not _is_monotonic(step):
                self._found[slot] = self._root(slot, step)
            else:
                path.append(step)
                slot = step.parents[0][1]
        origin = self._found[slot]
        for step in reversed(path):
            origin = _through(step, origin)
            if len(origin.factors) > _MOST_FACTORS:
                origin = self._root(step.slot, None)
            self._found[step.slot] = origin
        return origin

    def of_difference(self, first: Slot | None, second: Slot | None) -> Origin:
        """The origin of `first - second`, where `None` is a constant."""
        if first is not None:
            return self.of(first) if second is None else self._of_sum((first, 1), (second, -1))
        assert second is not None
        origin = self.of(second)
        return origin._replace(sign=-origin.sign)

    def _root(self, slot: Slot, step: Step | None) -> Origin:
        if step is not None and step.name in ("add", "subtract") and len(step.parents) == 2:
            (_, first), (_, second) = step.parents
            return self._of_sum((first, 1), (second, 1 if step.name == "add" else -1))._replace(slot=slot)
        return Origin(self.number(slot), slot.shape, slot)

    def _of_sum(self, *terms: tuple[Slot, int]) -> Origin:
        numbered = []
        for slot, sign in terms:
            while (step := self.producer(slot)) is not None and step.name == "negative":
                slot, sign = step.parents[0][1], -sign
            numbered.append((self.number(slot), sign))
        (first, sign), (second, other_sign) = sorted(numbered)
        shape = broadcast_shapes(*(slot.shape for slot, _ in terms))
        return Origin((first, second, sign * other_sign), shape, None, sign)


def _identity(value: Array) -> Hashable | None:
    """What tells an input from others, or `None` if the tape did not keep it."""
    if type(value) is Tensor:
        return value._spec  # type: ignore[no-any-return]
    if isinstance(value, np.ndarray) and value.nbytes <= 1024:  # the tape shares the copies of larger ones
        return value.dtype, value.shape, value.tobytes()
    return None if isinstance(value, Shaped) else (key_of(value),)


def _is_monotonic(step: Step) -> bool:
    if len(step.parents) != 1 or "c" in (step.slot.dtype.kind, step.parents[0][1].dtype.kind):
        return False
    name = step.name
    return name in _RISING or name in ("negative", "multiply") or (name == "divide" and step.parents[0][0] == 0)


def _through(step: Step, origin: Origin) -> Origin:
    position = step.parents[0][0]
    flips = step.name == "negative" or (step.name == "subtract" and position == 1)
    if step.name in ("multiply", "divide"):
        factor = step.values[1 - position]
        if shape_of(factor) or known(factor) is None or not known(factor):
            return origin if shaped(factor).dtype == bool else origin._replace(factors=(*origin.factors, factor))
        flips = bool(known(factor) < 0)
    return origin._replace(sign=-origin.sign) if flips else origin
