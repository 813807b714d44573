"""Slices with traced bounds. Unless the bounds differ by a constant, the length is a size that one trip measures.

At first a slice is assumed to lie within its axis, so that slices with the same span have the same size. If that turns
out not to hold, its bounds are clipped as Python clips them.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracer.functions.loops.ranges import Linear, Ranges, is_integer
from tracer.ops.primitives.casts import item_op, strong
from tracer.ops.primitives.control.loops import COUNTER
from tracer.ops.primitives.control.measuring import measure_op
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.indexing import window
from tracer.ops.primitives.subgraphs import cast_like
from tracer.spec import Array
from tracer.tensor import Tensor, peek
from tracer.tracing import traced_constant
from tracer.values.sizes import at_most, bound_on, evaluate, measured, names_in

_ZERO = Linear(0)


def _varies(bound: Any) -> bool:
    return type(bound) is Tensor and is_integer(bound) and peek(bound) is None


class Slicer:
    """The sizes that one region has measured. Those of the regions around it hold too."""

    def __init__(self, tracing: Any, outer: Slicer | None, is_trip: bool) -> None:
        self._tracing, self._is_trip = tracing, is_trip
        self._ranges: Ranges = tracing.ranges
        self._known: dict[Any, Any] = dict(outer._known) if outer else {}

    def length(self, size: Any) -> Any:
        """A length, or a shape, with a traced int for each measured size."""
        lengths = {name: self._known[name] for name in names_in(size) if name in self._known}
        return evaluate(size, lengths) if lengths else size

    def size(self, length: Any) -> Any:
        """A length that is to be part of a shape."""
        if not _varies(length) or (most := self._ranges.greatest(self._ranges.linear(length))) is None:
            return operator.index(length)
        self._require(0, length, "a length is negative")
        return self._measure(cast_like(length, COUNTER), 1, most)

    def __call__(self, part: slice, size: Any) -> tuple[slice, Array] | None:
        """A window and its start, or `None` if the slice is static."""
        is_ragged = any(map(bound_on, names_in(size)))
        if not (_varies(part.start) or _varies(part.stop) or (is_ragged and part != slice(None))):
            return None
        if not (step := 1 if part.step is None else operator.index(part.step)):
            raise ValueError("slice step cannot be zero")
        length = self.length(size)
        start, stop = (
            x if x is None else cast_like(x, COUNTER) if _varies(x) else operator.index(x)
            for x in (part.start, part.stop)
        )
        clips = self._tracing.is_careful or self._surely_clips(start, stop, length)
        first, last = (0, length) if step > 0 else (length - 1, -1)
        start = first if start is None else self._placed(start, length, step, clips)
        stop = last if stop is None else self._placed(stop, length, step, clips)
        count = self._measure(stop - start if step > 0 else start - stop, abs(step), at_most(size))
        return window(count, step), strong(start) if type(start) is Tensor else traced_constant(np.int64(start))

    def _surely_clips(self, start: Any, stop: Any, length: Array) -> bool:
        """An arm may be taken only where it does not."""
        ranges = self._ranges
        forms = [ranges.linear(x) for x in (start, stop) if type(x) is Tensor]
        past = (ranges.greatest(form.plus(ranges.linear(length), -1)) or 0 for form in forms)
        wraps = ((ranges.greatest(_ZERO.plus(x, -1)) or 0) > 0 and (ranges.greatest(x) or 0) >= 0 for x in forms)
        return self._is_trip and (any(n > 0 for n in past) or any(wraps))

    def _placed(self, bound: Any, length: Any, step: int, clips: bool) -> Array:
        low, high = (0, length) if step > 0 else (-1, length - 1)
        if type(bound) is int and type(length) is int:
            return min(max(bound + length * (bound < 0), low), high)
        is_negative = self._ranges.is_at_most(self._ranges.linear(bound), Linear(-1))
        placed = bound + length if is_negative else bound
        if clips and not (self._is_known(0, placed) and self._is_known(placed, high)):
            if (key := (self._ranges.linear(bound), self._ranges.linear(length), step > 0)) not in self._known:
                placed = select(np.less(bound, 0), bound + length, bound)
                self._known[key] = item_op(np.minimum(np.maximum(placed, low), high))
            return self._known[key]
        self._require(0, placed, "a slice starts or stops before the start of its axis")
        self._require(placed, high, "a slice reaches past the end of its axis")
        return placed

    def _is_known(self, low: Array, high: Array) -> bool:
        return self._ranges.is_at_most(self._ranges.linear(low), self._ranges.linear(high))

    def _require(self, low: Array, high: Array, otherwise: str) -> None:
        if not self._is_known(low, high):
            self._tracing.assume(low <= high, otherwise)

    def _measure(self, span: Array, step: int, most: int) -> Any:
        form = self._ranges.linear(span)
        if not form.terms:
            return max(-(-form.offset // step), 0)
        if (form, step) not in self._known:
            count = span if self._ranges.is_at_most(_ZERO, form) else item_op(np.maximum(span, 0))
            count = count if step == 1 else (count + (step - 1)) // step
            greatest = self._ranges.greatest(form)
            size = measured(max(-(-(most if greatest is None else min(most, greatest)) // step), 2))
            measure_op(count, size=size)
            self._known[form, step], self._known[str(size.symbol)] = size, count
        return self._known[form, step]
