"""What a `function` has done so far, and why."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

from tracer.display.tables import Table
from tracer.engines import Engine
from tracer.errors import Source
from tracer.functions.cache.entries import Key
from tracer.functions.state.reads import Obstacle
from tracer.functions.state.signatures import describe
from tracer.functions.state.traces import Trace
from tracer.graph import Graph
from tracer.values import trees

_REMEMBERED = 20


class Explanation(str):
    """The text of `explain()`, with its facts as attributes.

    Attributes
    ----------
    engine : str or None
        The engine of the latest call.
    traces, replays, eager_calls : int
    reasons : list of str
        Why each of the latest traces was made.
    fallback : str or None
        Why the function last ran eagerly, if it ever had to.
    loops : dict
        For the line of each loop in the latest trace: that it was rolled, or why it was not.
    graph : Graph or None
        The graph of the latest call that had one.
    """

    engine: str | None
    traces: int
    replays: int
    eager_calls: int
    reasons: list[str]
    fallback: str | None
    loops: dict[str, str]
    graph: Graph | None
    _table: Table

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._table.as_html()


class History:
    def __init__(self) -> None:
        self.engine: Engine | None = None
        self.trace: Trace | None = None
        self.obstacle: Obstacle | None = None
        self.origin: Source | None = None
        self.loops: Mapping[Source, str] = {}
        """Those of the latest run that left no trace."""
        self.traces = self.replays = self.eager_calls = 0
        self.reasons: collections.deque[str] = collections.deque(maxlen=_REMEMBERED)

    def note_trace(self, reason: str, engine: Engine, trace: Trace | None, origin: Source | None) -> None:
        self.traces += 1
        self.reasons.append(reason)
        self.engine, self.trace, self.origin = engine, trace, origin

    def note_replay(self, engine: Engine, trace: Trace) -> None:
        self.replays += 1
        self.engine, self.trace = engine, trace

    def explain(self, name: str) -> Explanation:
        engine = self.engine.name if self.engine else None
        fallback = f"{self.obstacle.cause} ({self.obstacle.source})" if self.obstacle else None
        title = f"{name}: " + (f"engine {engine}" if engine else "not called yet")
        counts = f"traces: {self.traces}, replays: {self.replays}, eager calls: {self.eager_calls}"
        rows = [(str(n), reason) for n, reason in enumerate(self.reasons, self.traces - len(self.reasons) + 1)]
        notes = [f"ran eagerly because {fallback}"] if fallback else []
        loops = {str(source): fate for source, fate in sorted((self.trace or self).loops.items())}
        notes += [f"loop at {source}: {fate}" for source, fate in loops.items()]
        if self.trace and self.engine and hasattr(run := self.trace.graph.if_derived(self.engine), "explain"):
            notes.append(run.explain())
        text = Explanation("\n  ".join([title, counts, *(f"trace {n}: {reason}" for n, reason in rows), *notes]))
        text._table = Table(title, {"trace": ">", "why": "<"}, rows, [counts, *notes])
        text.engine, text.fallback, text.reasons = engine, fallback, list(self.reasons)
        text.traces, text.replays, text.eager_calls = self.traces, self.replays, self.eager_calls
        text.loops = loops
        text.graph = self.trace.graph if self.trace else None
        return text


def what_differs(old: Key | None, new: Key, names: Sequence[str]) -> str:
    """How the key of a new signature differs from the one before."""
    if old is None:
        return "first call"
    if old.structure != new.structure:
        return f"the arguments changed from {trees.outline(old.structure)} to {trees.outline(new.structure)}"
    changes = [
        f"`{name}` changed from {describe(a)} to {describe(b)}"
        for name, a, b in zip(names, old.leaves, new.leaves, strict=True)
        if a != b
    ]
    return "; ".join(changes[:3]) or (
        "the last trace could not be kept" if old == new else "a setting or a gradient changed"
    )
