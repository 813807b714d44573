"""The two loops of a gradient: one that keeps a record of each trip, and one that goes back through the records."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from tracer.context import Attrs
from tracer.grads.rules.control.halves import Style, Wanted, halves, nbytes, pushed, uniform
from tracer.graph import Graph
from tracer.ops.primitives.casts import strong
from tracer.ops.primitives.control.loops import carry_count, loop_like, runs_out
from tracer.ops.primitives.control.rewinding import EMPTY, push_op
from tracer.ops.primitives.indexing import ARRAY, getitem_op, setitem_op
from tracer.ops.primitives.shapes import filled
from tracer.spec import Array


class Trail(NamedTuple):
    """What the forward sweep leaves."""

    records: Any
    """A stack, or an array for each part of a record."""
    trips: Array


class Sweeps:
    def __init__(
        self, attrs: Attrs, active: tuple[int, ...], style: Style, carried: Collection[int] = (), stacks: bool = True
    ) -> None:
        """`active` are the parameters with cotangents, and `carried` the captures that cannot be kept."""
        body, n = attrs["body"], carry_count(attrs["body"])
        self.attrs, self.style, self._stacks, self._n = attrs, style, stacks, n
        self._seeded, self._summed = tuple(i for i in active if i < n), tuple(i for i in active if i > n)
        captures = frozenset(range(n + 1, len(body.parameters)))
        gone = frozenset(range(n)) | captures.intersection(carried)
        self.halves = halves(body, Wanted(active, self._seeded, self._summed, gone, captures), style)

    def bytes_per_trip(self, assumed: int) -> int:
        """`assumed` stands for the counts that are not known."""
        return nbytes(self.halves.record) + 8 + _pushed_bytes(self.halves.forward, assumed)

    def forward(self, inputs: Sequence[Array]) -> tuple[list[Array], Trail]:
        n, counts_trips = self._n, not runs_out(self.attrs["body"])

        def step(state: Any, trip: Array) -> tuple[Any, Array]:
            (*carry, goes_on), record = self.halves.run_forward([*state[0], trip, *inputs[n + 1 :]])
            if self._stacks:
                records = pushed(state[1], record, self.style)
            else:
                pairs = zip(state[1], map(strong, record), strict=True)
                records = [setitem_op(column, x, trip, index=(ARRAY,)) for column, x in pairs]
            return (carry, records, trip + 1 if counts_trips else None), goes_on

        most = self.attrs["most"]
        empty = EMPTY if self._stacks else [filled((most, *x.shape), 0, x.dtype) for x in self.halves.record]
        start = list(inputs[:n]), empty, 0 if counts_trips else None
        results, records, trips = loop_like(self.attrs, step, start, inputs[n], stacks=True)
        return results, Trail(records, trips if counts_trips else inputs[n])

    def backward(
        self, inputs: Sequence[Array], trail: Trail, seeds: dict[int, Any], total_of: Callable[[int], Any]
    ) -> dict[int, Any]:
        """The cotangent of each active input, from those of the results. A capture's is added to `total_of` it."""
        n, parameters = self._n, self.attrs["body"].parameters

        def step(state: Any, back: Array) -> tuple[Any, bool]:
            trip, (stack, cotangents, totals) = trail.trips - 1 - back, state
            if self._stacks:
                stack, record = self.halves.popped(stack)
            else:
                record = [getitem_op(column, trip, index=(ARRAY,)) for column in trail.records]
            pulled = self.halves.run_backward([*inputs[:n], trip, *inputs[n + 1 :]], record, cotangents, totals)
            return (stack, pulled[: len(cotangents)], pulled[len(cotangents) :]), True

        cotangents = [uniform(seeds.get(i), parameters[i], self.style.masks) for i in self._seeded]
        totals = [uniform(total_of(i), parameters[i], self.style.masks) for i in self._summed]
        start = trail.records if self._stacks else None, cotangents, totals
        _, cotangents, totals = loop_like(self.attrs, step, start, trail.trips, again=True, stacks=False)
        return dict(zip((*self._seeded, *self._summed), (*cotangents, *totals), strict=True))


def _pushed_bytes(graph: Graph, assumed: int) -> int:
    total = 0
    for node in graph.nodes:
        inner = max((_pushed_bytes(x, assumed) for x in node.subgraphs), default=0)
        trips = node.attrs.get("most", 1)
        total += nbytes(node.inputs) if node.op is push_op else inner * (assumed if trips is None else trips)
    return total
