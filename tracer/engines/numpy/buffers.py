"""Who holds which memory while generated code runs, and so what may be overwritten or given away."""

from __future__ import annotations

from collections.abc import Sequence

from tracer.graph import Node, Value


class Buffers:
    """Follows a graph node by node. A buffer is named by the value that it was allocated for."""

    def __init__(self, donated: Sequence[Value]) -> None:
        self._held = {value: frozenset([value]) for value in donated}  # the buffers that each live value may share
        self._holders = dict.fromkeys(donated, 1)
        self._given_away: set[Value] = set()

    def define(self, node: Node) -> None:
        """Note the results of a node. One that is not fresh may be a view of any input."""
        for value in node.outputs:
            if node.asked(node.op.fresh):
                held = frozenset([value])
            else:
                held = frozenset().union(*(self._held.get(x, ()) for x in node.inputs))
            self._held[value] = held
            for buffer in held:
                self._holders[buffer] = self._holders.get(buffer, 0) + 1

    def drop(self, value: Value) -> None:
        for buffer in self._held.pop(value, ()):
            self._holders[buffer] -= 1

    def is_exclusive(self, value: Value) -> bool:
        """Whether `value` was allocated by this graph and no view of it is alive."""
        return self._holders.get(value) == 1 and value in self._held

    def give_away(self, value: Value) -> bool:
        """Whether the caller can have `value` without a copy. True at most once for each."""
        if value not in self._holders or value in self._given_away:
            return False
        self._given_away.add(value)
        return True
