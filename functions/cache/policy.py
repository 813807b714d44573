"""When a function is worth tracing again, and which of its ints are worth tracing."""

from __future__ import annotations

import collections

from tracer.functions.cache.entries import Entry, Key
from tracer.functions.state.signatures import Fixed
from tracer.settings import config

ATTEMPTS = 2  # an obstacle may be met only by a first run, so it gets a second look
_REPLAYS_PER_TRACE, _MISSES_PER_TRACE = 2, 64


class Allowance:
    """How many traces a function may still make. Replays earn them back quickly, and eager calls slowly."""

    def __init__(self) -> None:
        self._left, self._replays = float(config.max_retraces), 0

    def grants(self, entry: Entry, replays: int) -> bool:
        earned, self._replays = (replays - self._replays) / _REPLAYS_PER_TRACE, replays
        self._left = min(self._left + earned, config.max_retraces)
        is_returning = entry.misses == 2 and not entry.traces
        if self._left < 1 and not is_returning:
            self._left += 1 / _MISSES_PER_TRACE
            return False
        self._left = max(self._left - 1, 0)
        return True


class ChangingInts:
    """An int argument is fixed in the trace, until it has changed twice."""

    def __init__(self) -> None:
        self.traced: set[int] = set()
        """Their positions among the leaves."""
        self._changes: collections.Counter[int] = collections.Counter()

    def note(self, old: Key | None, new: Key) -> None:
        if old is not None and old.structure == new.structure:
            for position, (a, b) in enumerate(zip(old.leaves, new.leaves, strict=True)):
                if type(a) is type(b) is Fixed and a[0] is b[0] is int and a != b:
                    self._changes[position] += 1
                    if self._changes[position] >= 2:
                        self.traced.add(position)
