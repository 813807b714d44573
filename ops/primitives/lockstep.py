"""Replicas on one machine. Each has a thread, and they take turns from one collective to the next.

Only one runs at a time, so results and errors are repeatable, and a debugger stops them all.
"""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tracer.errors import TracerError
from tracer.spec import Array

Combine = Callable[[list[Any]], Any]

_running: contextvars.ContextVar[_Group] = contextvars.ContextVar("replica group")


class _Abandoned(BaseException):
    """Unwinds a replica after another has failed."""


class _Group:
    def __init__(self, count: int) -> None:
        self.turns = [threading.Semaphore(index == 0) for index in range(count)]
        self.offers: list[tuple[Combine, Any]] = []
        self.combined: Any = None
        self.error: BaseException | None = None

    def run(self, index: int, replica: Callable[[int], Any]) -> None:
        _running.set(self)
        try:
            self._wait(index)
            self._offer(index, list, replica(index))
        except _Abandoned:
            pass
        except BaseException as error:
            self.abandon(numbered(error, index))

    def exchange(self, index: int, combine: Combine, value: Array) -> Any:
        self._offer(index, combine, value)
        self._wait(index)
        return self.combined

    def abandon(self, error: BaseException) -> None:
        self.error = self.error or error
        for turn in self.turns:
            turn.release()

    def _offer(self, index: int, combine: Combine, value: Any) -> None:
        if self.offers and self.offers[0][0] is not combine:
            raise TracerError("this replica has not reached the same collective as replica 0.")
        self.offers.append((combine, value))
        if len(self.offers) == len(self.turns):
            self.combined, self.offers = combine([value for _, value in self.offers]), []
        self.turns[(index + 1) % len(self.turns)].release()

    def _wait(self, index: int) -> None:
        self.turns[index].acquire()
        if self.error is not None:
            raise _Abandoned


def exchange(index: int, combine: Combine, value: Array) -> Any:
    """Wait for the value of every replica, and return what `combine` makes of their list."""
    return _running.get().exchange(index, combine, value)


def in_lockstep(replica: Callable[[int], Any], count: int) -> Sequence[Any]:
    """`replica(index)` for each index, where they may `exchange` values."""
    group, started = _Group(count), []
    try:
        for index in range(1, count):
            thread = threading.Thread(
                target=contextvars.copy_context().run, args=(group.run, index, replica), name=f"replica {index}"
            )
            thread.start()
            started.append(thread)
        contextvars.copy_context().run(group.run, 0, replica)
        for thread in started:
            thread.join()
    except BaseException as error:  # an interrupt, or too many threads
        group.abandon(error)
        raise
    if group.error is not None:
        raise group.error
    return group.combined  # type: ignore[no-any-return]


def in_turn(replica: Callable[[int], Any], count: int) -> Sequence[Any]:
    """The same, for replicas that exchange nothing."""
    results = []
    for index in range(count):
        try:
            results.append(replica(index))
        except Exception as error:
            numbered(error, index)
            raise
    return results


def numbered(error: BaseException, index: int) -> BaseException:
    """The same exception, which now says which replica raised it."""
    label = f"replica {index}"
    if isinstance(error, TracerError):
        error.cause = f"{label}: {error.cause}"
    elif len(error.args) == 1 and str(error) == error.args[0]:
        error.args = (f"{label}: {error}",)
    if not str(error).startswith(label):
        error.add_note(f"Raised by {label}.")
    return error
