"""Replacing the VJP of each loop by plain loops, which an engine does last, and again after a setback.

The first attempt is the fastest that is likely to do. It checks what it took for granted, and raises if that was wrong.
"""

from __future__ import annotations

import atexit
import functools
from collections.abc import Callable
from typing import NamedTuple

from tracer.graph import Graph
from tracer.threads import process_lock

NO_MASKS = "no masks"
"""The reason that an `assume` gives, if it raises `NeedsMasks`."""


class Setback(Exception):
    """An expansion was too bold for these arguments."""


class OutOfRoom(Setback):
    """Loops of unknown length have kept more than `config.loop_memory`."""


class NeedsMasks(Setback):
    """A cotangent is NaN, perhaps only because a discarded element has an infinite slope."""


class Caution(NamedTuple):
    masks: bool = False
    """Whether the masks of discarded elements go through loops."""
    overflows: int = 0
    """How often the stack has run out of room."""
    stacks: bool = True
    """Whether the engine has stacks. Without them, records go into arrays of fixed size."""

    def after(self, setback: Setback) -> Caution:
        if isinstance(setback, OutOfRoom):
            return self._replace(overflows=self.overflows + 1)
        return self._replace(masks=True)


EXPANSIONS: dict[str, Callable[[Graph, Caution], Graph]] = {}
"""By the name of an op, what replaces it throughout a graph. It needs a tape, so `tracer.grads` fills it."""


tracing_lock = process_lock()
"""Held while a compiler traces, perhaps in the background: a thread that the exit ends within optree aborts."""
atexit.register(tracing_lock.acquire)


def expanded(graph: Graph, caution: Caution) -> Graph:
    for name in EXPANSIONS.keys() & {node.op.name for node in graph.walk()}:
        with tracing_lock:
            graph = graph.derived((name, caution), functools.partial(EXPANSIONS[name], graph, caution))
    return graph
