"""The traces that a function keeps, by signature."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from tracer.functions.state.signatures import floats_made_numpy
from tracer.functions.state.traces import Trace
from tracer.settings import config
from tracer.threads import process_lock
from tracer.values import trees

clock = itertools.count()


class Key(NamedTuple):
    leaves: tuple[Any, ...]
    structure: trees.Structure
    is_positional: bool
    epoch: int
    gradients: Any
    """Those that enclosing blocks have replaced."""


class Entry:
    """The traces for one signature, most recently used first."""

    __slots__ = ("failures", "hits", "last_used", "misses", "traces")

    def __init__(self) -> None:
        self.traces: tuple[Trace, ...] = ()
        self.failures = 0
        """How many runs in a row have met an obstacle."""
        self.misses = 0
        self.hits = 0
        """How many calls in a row the first trace has answered."""
        self.last_used = next(clock)

    def put_first(self, trace: Trace) -> None:
        self.traces = (trace, *(other for other in self.traces if other is not trace))[: config.max_retraces]
        self.hits = 0


_adding = process_lock()


class Entries:
    """Past `config.cache_size`, the least recently used goes."""

    def __init__(self) -> None:
        self._entries: dict[Key, Entry] = {}

    def get(self, key: Key) -> Entry:
        entry = self._entries.get(key) or self._add(key)
        entry.last_used = next(clock)
        return entry

    def _add(self, key: Key) -> Entry:
        entry = Entry()
        for other, relative in list(self._entries.items()) if np.float64 in key.leaves else ():
            if other[1:] == key[1:] and (positions := floats_made_numpy(other.leaves, key.leaves)):
                entry.traces += tuple(filter(None, (trace.for_numpy_floats(positions) for trace in relative.traces)))
                break
        with _adding:
            while len(self._entries) >= config.cache_size:
                del self._entries[min(self._entries.items(), key=lambda item: item[1].last_used)[0]]
            return self._entries.setdefault(key, entry)
