"""Whether one trip of a loop can touch what another does. `outer` is always the counters of the loops around it."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple, TypeAlias

from tracer.engines.native.ir import Access, Buffer, For, Index, Var

Outer: TypeAlias = frozenset[Var]


class Footprint(NamedTuple):
    """An index as `fixed + stride * var + inner`. Only `inner` changes within a trip."""

    fixed: Index
    stride: int
    inner: Index


def footprint(index: Index, var: Var, outer: Outer) -> Footprint:
    fixed, inner = [], []
    for term, stride in index.terms:
        if term in outer if isinstance(term, Var) else term.varies_with <= outer:
            fixed.append((term, stride))
        elif term != var:
            inner.append((term, stride))
    return Footprint(Index(0, tuple(fixed)), index.stride(var), Index(index.offset, tuple(inner)))


class Reach(NamedTuple):
    """The elements that an index may touch, beyond its fixed part: in the first trip, and in any."""

    fixed: Index
    stride: int
    first: tuple[int, int]
    whole: tuple[int, int]

    def crosses(self, other: Reach) -> bool:
        """Whether two indices into one buffer might meet in different trips."""
        if self.fixed.terms != other.fixed.terms:
            return True
        if self.whole[0] > other.whole[1] or other.whole[0] > self.whole[1]:
            return False
        span = max(self.first[1], other.first[1]) - min(self.first[0], other.first[0])
        return self.stride != other.stride or span >= abs(self.stride)


def reach(index: Index, var: Var, outer: Outer) -> Reach:
    fixed, stride, inner = footprint(index, var, outer)
    (low, high), travel = inner.bounds, stride * (var.size - 1)
    return Reach(fixed, stride, (low, high), (low + min(travel, 0), high + max(travel, 0)))


def by_buffer(loop: For) -> dict[Buffer, list[Access]]:
    grouped = defaultdict(list)
    for access in loop.accesses:
        grouped[access.buffer].append(access)
    return grouped


def totals(loop: For, outer: Outer) -> set[Buffer] | None:
    """The buffers that all trips fold into. `None` if the trips depend on each other in any other way."""
    found = set()
    for buffer, accesses in by_buffer(loop).items():
        modes = {access.mode for access in accesses}
        reaches = {access: reach(access.index, loop.var, outer) for access in accesses if modes != {"read"}}
        if any(a.crosses(b) for access, a in reaches.items() if access.mode != "read" for b in reaches.values()):
            if len(modes) > 1 or "write" in modes or any(a.index.stride(loop.var) for a in accesses):
                return None
            found.add(buffer)
    return found
