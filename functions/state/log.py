"""The log of one call's host calls. Whatever runs that call again reads it, so each effect happens once."""

from __future__ import annotations

import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.errors import is_own_file
from tracer.functions.state.contents import content_of, put_back, same_content

_WORTH_DRAWING_AGAIN = 1 << 16  # bytes; of a larger draw, only the generator's state is kept


class Raised(NamedTuple):
    """The outcome of a call that raised."""

    error: Exception


class Site:
    """Where a host call is made. It is made again from a frame of that name and line, as loggers and warnings look."""

    def __init__(self, name: str, callers_up: int = 0) -> None:
        frame: Any = sys._getframe(1)
        while frame.f_back is not None and (
            is_own_file(frame.f_code.co_filename) or (callers_up := callers_up - 1) >= 0
        ):
            frame = frame.f_back
        file, line = frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno
        self.name, self.key = name, (file, line, name)
        code = _CALL.__code__.replace(co_filename=file, co_name=frame.f_code.co_name, co_firstlineno=line)
        self.call = types.FunctionType(code, frame.f_globals)

    def outcome(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            return self.call(function, args, kwargs)
        except Exception as error:
            return Raised(error)


_CALL = lambda function, args, kwargs: function(*args, **kwargs)
"""All on one line, so that a copy of its code is at whatever line it is said to start."""


class _Entry(NamedTuple):
    outcome: Any
    written: dict[int, Any] | None = None
    """What the call left in those of its arguments that it changed."""
    state: Any = None
    """For a draw that is not kept, its generator's state before."""
    kept: dict[int, Any] | None = None
    """Those of its arguments that the call has kept hold of."""


class Log:
    __slots__ = ("_ahead", "_entered", "_entries", "_read", "kept")

    def __init__(self) -> None:
        self._entries: dict[Any, list[_Entry]] = {}
        self._read: dict[Any, int] = {}
        self._entered: list[Any] = []
        self._ahead: dict[int, tuple[Any, Any]] = {}  # the generators that a loop has drawn from, as they were before
        self.kept: dict[int, Any] | None = None
        """By their positions, the mutables that the latest `call` kept hold of, in the run that really made it."""

    def __bool__(self) -> bool:
        return bool(self._entries or self._ahead)

    def rewind(self) -> None:
        self._read = {}
        while self._ahead:
            _restore(*self._ahead.popitem()[1])

    def draw_ahead(self, site: Site, function: Any, generators: Any, kwargs: Any) -> Any:
        """Another run may make these draws one by one. So they, and any after them, are taken back and not logged."""
        for generator in generators:
            if id(generator) not in self._ahead:
                self._ahead[id(generator)] = generator, state_of(generator)
        return site.outcome(function, generators, kwargs)

    def _next(self, site: Site) -> _Entry | None:
        position = self._read.get(site.key, 0)
        self._read[site.key] = position + 1
        entries = self._entries.setdefault(site.key, [])
        return entries[position] if position < len(entries) else None

    def call(self, site: Site, function: Any, args: Any, kwargs: Any, mutables: Sequence[Any]) -> tuple[Any, Any]:
        """The outcome, and the positions of those `mutables`, which lie in the arguments, that the call changed."""
        if (entry := self._next(site)) is None:
            entry = _observed(site, function, args, kwargs, mutables)
            if id(getattr(function, "__self__", None)) not in self._ahead:
                self._entries[site.key].append(entry)
            self._follow_blocks(site.name, function, entry.outcome)
        else:
            for position, content in (entry.written or {}).items():
                put_back(mutables[position], content)
        self.kept = entry.kept
        return entry.outcome, list(entry.written or ())

    def draw(self, site: Site, method: Any, args: Any, kwargs: Any, may_be_large: bool = True) -> Any:
        if id(method.__self__) in self._ahead:
            return site.outcome(method, args, kwargs)
        entry = self._next(site)
        if entry is not None and entry.state is None:
            return entry.outcome.copy() if type(entry.outcome) is np.ndarray else entry.outcome
        state = state_of(method.__self__) if may_be_large or entry is not None else None
        if entry is not None:
            _restore(method.__self__, entry.state)
        outcome = site.outcome(method, args, kwargs)
        if entry is not None:
            _restore(method.__self__, state)
        elif state is not None and is_large(outcome):
            self._entries[site.key].append(_Entry(None, None, state))
        else:
            self._entries[site.key].append(_Entry(outcome))
        return outcome

    def _follow_blocks(self, name: str, function: Any, outcome: Any) -> None:
        if name.endswith(".__enter__") and type(outcome) is not Raised:
            self._entered.append(function.__self__)
        elif name.endswith(".__exit__"):
            self.note_left(function.__self__)

    def note_left(self, manager: Any) -> None:
        latest = [position for position, entered in enumerate(self._entered) if entered is manager][-1:]
        for position in latest:
            del self._entered[position]

    def leave_blocks(self, error: BaseException) -> None:
        """End the `with` blocks that the call was in when it was interrupted."""
        while self._entered:
            self._entered.pop().__exit__(type(error), error, error.__traceback__)


def _observed(site: Site, function: Any, args: Any, kwargs: Any, mutables: Sequence[Any]) -> _Entry:
    """Make a call, and see what it does with its mutables. One that it keeps has more references than before."""
    if not mutables:
        return _Entry(site.outcome(function, args, kwargs))
    before = list(map(content_of, mutables))
    references = list(map(sys.getrefcount, mutables))
    outcome = site.outcome(function, args, kwargs)
    written = {i: now for i, now in enumerate(map(content_of, mutables)) if not same_content(now, before[i])}
    gained = list(map(operator.gt, map(sys.getrefcount, mutables), references))
    return _Entry(outcome, written, kept={i: x for i, x in enumerate(mutables) if gained[i]})


def is_large(outcome: Any) -> bool:
    return type(outcome) is np.ndarray and outcome.nbytes > _WORTH_DRAWING_AGAIN


def state_of(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        return generator.getstate()
    return generator.get_state(legacy=False) if hasattr(generator, "get_state") else generator.bit_generator.state


def _restore(generator: Any, state: Any) -> None:
    if hasattr(generator, "setstate"):
        generator.setstate(state)
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
