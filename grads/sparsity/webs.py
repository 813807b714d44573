"""The *web* of a function: which elements depend on which.

Its nodes are numbers: 0 for what depends on nothing, then one for each element of the arguments, and then *joints*,
each of which depends on the nodes that its edges lead to. The *shadow* of an array is an array of nodes. An op that
only moves elements is applied to the shadow as it is, and one that mixes them makes joints.

All this is written in NumPy calls, so the shadow of a loop is a loop, and is compiled like any other.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.indexing import setitem_op, window
from tracer.ops.primitives.shapes import broadcast, filled, reshape
from tracer.spec import Array, Shape, shape_of

_MOST_PARTS = 8


class Shadow(NamedTuple):
    shape: Shape
    parts: tuple[Array, ...] = ()
    """Each element depends on its nodes in all of these. Keeping a few apart saves most joints."""
    value: Array = None
    """The array itself, if it is the same whatever the differentiated data. Otherwise it is *hidden*."""


class Web:
    def __init__(self, used: Array, is_second_order: bool) -> None:
        self.used = used
        """How many nodes there are."""
        self.is_second_order = is_second_order
        self.edges: list[Array] = []
        """Rows of a joint and a node that it depends on. A negated node in place of the joint says that the two
        *interact*: some op is not linear in both together."""
        self.jumps: Array | None = None
        """Within an equation that is integrated, the joint for all that it compares or rounds. Where such a value
        moves a jump, the integral has a derivative in it, although no op has."""

    def _add(self, edges: Array) -> None:
        self.edges.append(edges)

    def joints(self, shape: Shape) -> Array:
        size, first = math.prod(shape), self.used
        self.used = first + size
        return reshape(first + np.arange(size), shape)[()]

    def link(self, joints: Array, parts: Iterable[Array]) -> None:
        for part in parts:
            shape = np.broadcast_shapes(shape_of(joints), shape_of(part))
            if size := math.prod(shape):
                self._add(np.stack([reshape(broadcast(x, shape), (size,)) for x in (joints, part)], 1))

    def merged(self, shape: Shape, parts: Sequence[Array]) -> Array:
        """Joints of this shape, each for all the nodes that it broadcasts to."""
        if not parts:
            return filled(shape, 0, int)
        if len(parts) == 1 and shape_of(parts[0]) == shape:
            return parts[0]
        self.link(joints := self.joints(shape), parts)
        return joints

    def whole(self, shadow: Shadow) -> Array:
        return self.merged(shadow.shape, shadow.parts)

    def hub(self, shadows: Iterable[Shadow]) -> Shadow:
        """One node for all their elements."""
        parts = [part for shadow in shadows for part in shadow.parts]
        return Shadow((), (self.merged((), parts),) if parts else ())

    def union(self, shape: Shape, shadows: Iterable[Shadow]) -> Shadow:
        distinct = {id(part): part for shadow in shadows for part in shadow.parts}
        parts = [part if shape_of(part) == shape else broadcast(part, shape) for part in distinct.values()]
        return Shadow(shape, tuple(parts) if len(parts) <= _MOST_PARTS else (self.merged(shape, parts),))

    def interact(self, a: Shadow, b: Shadow) -> None:
        """Note that their elements meet, pair by pair, in a second derivative."""
        if self.is_second_order and a.parts and b.parts:
            first = self.whole(a)
            self.link(-first, [first if b is a else self.whole(b)])


class TracedWeb(Web):
    """That of a loop. Its edges go into one table, and are counted even when that is full."""

    def __init__(self, used: Array, is_second_order: bool, room: int) -> None:
        super().__init__(used, is_second_order)
        self.table, self.count = filled((room, 2), 0, int), np.int64(0)

    def _add(self, edges: Array) -> None:
        if (spare := self.table.shape[0] - edges.shape[0]) >= 0:
            start = cast(np.minimum(self.count, spare), int)
            self.table = setitem_op(self.table, edges, start, index=(window(edges.shape[0], 1),))
        self.count = self.count + edges.shape[0]

    @property
    def state(self) -> tuple[Array, Array, Array]:
        return self.used, self.table, self.count

    @state.setter
    def state(self, state: Sequence[Array]) -> None:
        self.used, self.table, self.count = state
