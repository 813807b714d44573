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


def crosses(first: Index, second: Index, var: Var, outer: Outer) -> bool:
    """Whether two indices into one buffer might meet in different trips."""
    a, b = footprint(first, var, outer), footprint(second, var, outer)
    if a.fixed != b.fixed:
        return True
    (a_low, a_high), (b_low, b_high) = a.inner.bounds, b.inner.bounds
    if a.stride == b.stride and max(a_high, b_high) - min(a_low, b_low) < abs(a.stride):
        return False
    (a_low, a_high), (b_low, b_high) = ((x.inner + Index.of(var) * x.stride).bounds for x in (a, b))
    return a_low <= b_high and b_low <= a_high


def by_buffer(loop: For) -> dict[Buffer, list[Access]]:
    grouped = defaultdict(list)
    for access in loop.accesses:
        grouped[access.buffer].append(access)
    return grouped


def totals(loop: For, outer: Outer) -> set[Buffer] | None:
    """The buffers that all trips fold into. `None` if the trips depend on each other in any other way."""
    found = set()
    for buffer, accesses in by_buffer(loop).items():
        changes = [access for access in accesses if access.mode != "read"]
        if any(crosses(a.index, b.index, loop.var, outer) for a in changes for b in accesses):
            modes = {access.mode for access in accesses}
            if len(modes) > 1 or "write" in modes or any(a.index.stride(loop.var) for a in accesses):
                return None
            found.add(buffer)
    return found
