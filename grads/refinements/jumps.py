"""`sign` at zero, as a factor of a function of the same value: `sign(w) * log1p(abs(w))`.

Its value there is 0, which it has on neither side, and so the product rule loses a term: the jump of `sign`
times the slope of the other factor. That term is added for `w` alone. For every other input the factor is
really 0. Where no side is taken the term is the mean of both sides', as the slopes of `abs` and `maximum` are.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.grads.cotangents import added, only
from tracer.grads.families import Elementwise, Gradient, Kinked, Parents, Slot
from tracer.grads.records import Record, Step, may_hold, steps_of
from tracer.grads.refinements.origins import Origin
from tracer.grads.refinements.ties import LONGEST_PATH, Sides, is_real_elementwise
from tracer.op import Op
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.elementwise import abs_slope, keep_op
from tracer.spec import Array

_AFFINE = frozenset({"add", "subtract", "negative", "positive", "astype", "item", "copy", "multiply", "divide"})
_REACH = 5  # through how many of those ops a jump is followed

# A maximum is half the sum plus half the absolute difference.
_SHARE_OF_ABS = {"absolute": 1.0, "fabs": 1.0, "maximum": 0.5, "fmax": 0.5, "minimum": -0.5, "fmin": -0.5}


class _WithTerm(Gradient):
    """A gradient for one more input, which comes last and has `slope` where `tie` is true."""

    fragile = passes_masks = True

    def __init__(self, own: Gradient, slope: Array, tie: Array) -> None:
        super().__init__()
        self.own, self.term = own, Elementwise(lambda g, _out: only(g * slope, tie))

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        own = self.own.pull(g, slot, out, inputs[:-1], attrs, parents[:-1])
        return own + self.term.pull(g, slot, out, (), {}, [(0, parents[-1][1])])

    def carry(self, op: Op, tangents: Sequence[Any], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        terms = [] if tangents[-1] is None else [self.term.carry(op, tangents[-1:], out, (), {})]
        if any(tangent is not None for tangent in tangents[:-1]):
            terms.append(self.own.carry(op, tangents[:-1], out, inputs[:-1], attrs))
        return functools.reduce(added, terms)


class _Jump:
    """How the values near one use of `sign` change as its input leaves zero."""

    def __init__(self, sign: Step, tie: Array, sides: Sides) -> None:
        self.sides, self.sign, self.tie = sides, sign, tie
        self.origin: Origin = sides.origins.of(sign.parents[0][1])
        self.reached: dict[Slot, Step] = {sign.slot: sign}
        self._rises: dict[Slot, Array] = {}

    def size(self, slot: Slot) -> Array:
        """How far a value that was reached jumps as the origin rises."""
        if slot is self.sign.slot:
            # `abs_slope` is zero here. It makes second derivatives NaN, which would miss terms of their own.
            return cast(self.origin.oriented(np.int8(1)), slot.dtype) - abs_slope(self.sign.values[0])
        step = self.reached[slot]
        return step.slope({i: self.size(parent) for i, parent in step.parents if self.enters(step, i)})

    def enters(self, step: Step, position: int) -> bool:
        return step.parent(position) in self.reached and (step.name, position) != ("divide", 1)

    def rise(self, slot: Slot, depth: int = LONGEST_PATH) -> Array | None:
        """How fast a value grows as the origin leaves the tie by its side, or on average by either side."""
        if slot not in self._rises:
            self._rises[slot] = self._rise(slot, depth)
        return self._rises[slot]

    def _rise(self, slot: Slot, depth: int) -> Array | None:
        origin, step = self.sides.origins.of(slot), self.sides.origins.producer(slot)
        if origin.key == self.origin.key and origin.slot is slot:
            side = self.sides.of(origin)
            return None if side is None else cast(side, slot.dtype)
        if not depth or step is None or not is_real_elementwise(step):
            return None
        rises = {i: self.rise(parent, depth - 1) for i, parent in step.parents}
        terms = [step.slope(rises)] if any(rise is not None for rise in rises.values()) else []
        if isinstance(step.gradient, Kinked) and step.name in _SHARE_OF_ABS:
            terms += self._bend(step)
        return functools.reduce(np.add, terms) if terms else None

    def _bend(self, kink: Step) -> list[Array]:
        """What the mean slope of a kink in the same value leaves out."""
        if len(kink.parents) > 1 or self.sides.origins.of(kink.parents[0][1]).key != self.origin.key:
            return []
        slope = self.sides.slope(kink.parents[0][1], self.origin, {})
        tie = np.equal(kink.values[0], kink.values[1] if len(kink.values) > 1 else 0)
        return [] if slope is None else [keep_op(_SHARE_OF_ABS[kink.name] * abs(slope), tie)]

    def lost_terms(self, product: Step) -> list[Array]:
        terms = []
        for i, parent in product.parents:
            if self.enters(product, i) and (other := product.parent(1 - i)) and (rise := self.rise(other)) is not None:
                term = self.size(parent) * rise
                terms.append(term if product.name == "multiply" else -term / np.square(product.values[1]))
        return terms


def add_jumps(records: list[Record], sides: Sides) -> None:
    signs = [step for _, step in steps_of(records, frozenset({"sign"})) if _is_built_in_and_real(step)]
    tied = [(sign, tie) for sign in signs if may_hold(tie := np.equal(sign.values[0], 0))]
    if not tied:
        return
    users: defaultdict[Slot, list[tuple[int, Step]]] = defaultdict(list)
    for i, step in steps_of(records, _AFFINE):
        for _, parent in step.parents if is_real_elementwise(step) else ():
            users[parent].append((i, step))
    for sign, tie in tied:
        jump = _Jump(sign, tie, sides)
        root = jump.origin.slot
        assert root is not None
        for i, product in _products_reached(jump, users).items():
            if terms := jump.lost_terms(product):
                step = Step(*records[i])
                slope = functools.reduce(np.add, terms) * sides.origins.of(root).sign
                records[i] = step._replace(
                    gradient=_WithTerm(step.gradient, slope, tie),
                    values=[*step.values, root],
                    parents=[*step.parents, (len(step.values), root)],
                )


def _is_built_in_and_real(sign: Step) -> bool:
    return type(sign.gradient) is Gradient and sign.slot.dtype.kind == "f"


def _products_reached(jump: _Jump, users: dict[Slot, list[tuple[int, Step]]]) -> dict[int, Step]:
    products, frontier = {}, [jump.sign.slot]
    for _ in range(_REACH):
        found = {i: step for slot in frontier for i, step in users[slot] if step.slot not in jump.reached}
        found = {i: step for i, step in found.items() if any(jump.enters(step, k) for k, _ in step.parents)}
        jump.reached.update((step.slot, step) for step in found.values())
        products.update({i: step for i, step in found.items() if step.name in ("multiply", "divide")})
        frontier = [step.slot for step in found.values()]
    return products
