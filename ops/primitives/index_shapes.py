"""The shape that an index selects.

In an op, an index is a static tuple of ints, slices, `None`, `...` and `ARRAY`, which stands for
the next of the op's integer array operands.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tracer.spec import Array, Shape, broadcast_shapes
from tracer.values.sizes import Size, is_symbolic

ARRAY = "array"

Index = tuple[Any, ...]


def filled_in(index: Index, arrays: Sequence[Array]) -> Index:
    """The index as NumPy takes it."""
    remaining = iter(arrays)
    return tuple([next(remaining) if type(part) is str else part for part in index])


class Selection(NamedTuple):
    """The result has the axes `kept`, with the index arrays' common shape put in at `position`."""

    kept: Shape
    gathered: Shape
    position: int
    bounds: Shape
    """The length of the axis that each index array reads."""

    @property
    def shape(self) -> Shape:
        return (*self.kept[: self.position], *self.gathered, *self.kept[self.position :])


def selection(shape: Shape, index: Index, array_shapes: Sequence[Shape]) -> Selection:
    consumed = sum(part is not None and part is not ... for part in index)
    if consumed > len(shape):
        raise IndexError(f"too many indices for array: array is {len(shape)}-dimensional, but {consumed} were indexed")
    if sum(part is ... for part in index) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    kept: list[Any] = []
    bounds = []
    picks: list[int] = []  # beside an array, an int counts as one too
    axis = position = 0
    for place, part in enumerate(index):
        if part is None:
            kept.append(1)
            continue
        if part is ...:
            kept += shape[axis : (axis := axis + len(shape) - consumed)]
            continue
        length = shape[axis]
        if type(part) is slice:
            kept.append(_slice_length(part, length))
        else:
            position = position if picks else len(kept)
            picks.append(place)
            if type(part) is str:
                bounds.append(length)
            elif not is_symbolic((part, length)) and not -length <= part < length:
                raise IndexError(f"index {part} is out of bounds for axis {axis} with size {length}")
        axis += 1
    try:
        gathered = broadcast_shapes(*array_shapes)
    except ValueError as error:
        raise IndexError(f"shape mismatch: indexing arrays: {error}") from None
    adjacent = not picks or picks[-1] - picks[0] == len(picks) - 1
    return Selection((*kept, *shape[axis:]), gathered, position if adjacent else 0, tuple(bounds))


def _slice_length(part: slice, length: Any) -> Any:
    if not is_symbolic((part.start, part.stop, length)):
        return len(range(*part.indices(length)))
    step = part.step or 1

    def place(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        negative = all(n < 0 for term, n in bound.terms.items() if term) if type(bound) is Size else bound < 0
        return length + bound if negative else bound

    if step > 0:
        span = place(part.stop, length) - place(part.start, 0)
    else:
        span = place(part.start, length - 1) - place(part.stop, -1)
    count = (span + abs(step) - 1) // abs(step)
    return count if type(count) is Size else max(count, 0)
