"""Who holds which memory while generated code runs, and so what may be overwritten or given away."""

from __future__ import annotations

from collections.abc import Sequence

from tracer.graph import Node, Value
from tracer.values.sizes import at_most


class Buffers:
    """Follows a graph node by node. A buffer is named by the value that it was allocated for."""

    def __init__(self, donated: Sequence[Value]) -> None:
        self._held = {value: frozenset([value]) for value in donated}  # the buffers that each live value may share
        self._holders = {value: {value: None} for value in donated}
        self._given_away: set[Value] = set()

    def define(self, node: Node) -> None:
        """Note the results of a node. One that is not fresh may be a view of any input."""
        for value in node.outputs:
            if node.asked(node.op.fresh):
                held = frozenset([value])
            else:
                held = frozenset().union(*(self._held.get(x, ()) for x in node.inputs))
            self._hold(value, held)

    def _hold(self, value: Value, buffers: frozenset[Value]) -> None:
        self._held[value] = buffers
        for buffer in buffers:
            self._holders.setdefault(buffer, {})[value] = None

    def drop(self, value: Value) -> None:
        for buffer in self._held.pop(value, ()):
            del self._holders[buffer][value]

    def renew(self, value: Value) -> None:
        """Note that `value` has been copied into memory of its own."""
        self.drop(value)
        self._hold(value, frozenset([value]))

    def is_exclusive(self, value: Value) -> bool:
        """Whether `value` was allocated by this graph and no view of it is alive."""
        return len(self._holders.get(value, ())) == 1 and value in self._holders[value]

    def small_views(self, value: Value) -> list[Value]:
        """The live views of an array that was allocated here, if copying them all costs less than copying it."""
        views = [view for view in self._holders.get(value, ()) if view is not value]
        return views if sum(at_most(view.size) for view in views) < at_most(value.size) else []

    def give_away(self, value: Value) -> bool:
        """Whether the caller can have `value` without a copy. True at most once for each."""
        if value not in self._holders or value in self._given_away:
            return False
        self._given_away.add(value)
        return True
