"""Joining loops of one length, so that what one computes the next finds in a register or in cache.

Each statement goes to the earliest level that its buffers allow. It stays on the level of what it depends on only by
joining that very loop, trip by trip. So the groups of one level are independent, and one pass places everything.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from tracer.engines.native.ir import Block, Buffer, For, Index, Statement, Store, Var
from tracer.engines.native.scheduling.dependence import Outer, Reach, reach, totals

_LONGEST = 1500  # expressions in one loop, past which registers run out and compiling slows


@dataclass(eq=False)
class _Group:
    level: int
    key: Hashable
    """What can join: `Store`, or the counter of a loop whose trips are independent."""
    members: list[Statement] = field(default_factory=list)
    length: int = 0

    def has_room(self, key: Hashable) -> bool:
        return key == self.key and (key is Store or self.length < _LONGEST)


@dataclass
class _Latest:
    """Who reads, or changes, a buffer on the highest level that does, and where."""

    level: int = -1
    groups: dict[_Group, set[Reach]] = field(default_factory=dict)

    def note(self, group: _Group, index: Index, outer: Outer) -> None:
        if group.level > self.level:
            self.level, self.groups = group.level, {}
        if group.level == self.level:
            reaches = self.groups.setdefault(group, set())
            if isinstance(group.key, Var):
                reaches.add(reach(index, group.key, outer))


class _Levels:
    def __init__(self, outer: Outer) -> None:
        self._outer = outer
        self.groups: list[_Group] = []
        self._top = -1
        self._open: dict[tuple[int, Hashable], _Group] = {}
        self._reads: dict[Buffer, _Latest] = defaultdict(_Latest)
        self._changes: dict[Buffer, _Latest] = defaultdict(_Latest)

    def place(self, statement: Statement) -> None:
        group = self._group_for(statement)
        group.members.append(statement)
        group.length += statement.length
        for buffer, index, mode in statement.accesses:
            (self._reads if mode == "read" else self._changes)[buffer].note(group, index, self._outer)

    def _group_for(self, statement: Statement) -> _Group:
        key = self._key(statement)
        conflicts = [(self._changes[a.buffer], a.index) for a in statement.accesses]
        conflicts += [(self._reads[a.buffer], a.index) for a in statement.accesses if a.mode != "read"]
        level = max((latest.level for latest, _ in conflicts), default=-1)
        if statement.work == float("inf"):  # it may end only because of the checks before it
            level = self._top
        conflicts = [(latest, index) for latest, index in conflicts if latest.level == level >= 0]
        group, *others = {group for latest, _ in conflicts for group in latest.groups} or [_Group(level, None)]
        if not others and group.has_room(key):
            if not isinstance(key, Var):
                return group
            ours = [(latest, reach(index, key, self._outer)) for latest, index in conflicts]
            if not any(a.crosses(b) for latest, a in ours for b in latest.groups[group]):
                return group
        group = self._open.get((level + 1, key), group)
        if group.level <= level or not group.has_room(key):
            group = self._open[level + 1, key] = _Group(level + 1, key)
            self.groups.append(group)
            self._top = max(self._top, group.level)
        return group

    def _key(self, statement: Statement) -> Hashable:
        if isinstance(statement, For) and (statement.is_plain or statement.is_ragged) and not statement.private:
            folds = totals(statement, self._outer)
            scatters = folds and any(
                a.buffer in folds and statement.var in a.index.varies_with for a in statement.accesses
            )
            if folds is not None and not scatters:
                return statement.var
        return Store if isinstance(statement, Store) else statement


def fuse(block: Block, outer: Outer = frozenset()) -> Block:
    levels = _Levels(outer)
    for statement in block:
        levels.place(statement)
    fused: list[Statement] = []
    for group in sorted(levels.groups, key=lambda group: group.level):
        first = group.members[0]
        if isinstance(first, Store):
            fused += group.members
            continue
        body = [inner for member in group.members if not isinstance(member, Store) for inner in member.body]
        inside = outer | {first.var} if isinstance(first, For) else outer
        fused.append(replace(first, body=body if all(type(s) is Store for s in body) else fuse(body, inside)))
    return fused
