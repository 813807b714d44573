"""What keeps a `fork` safe while other threads work. They do not exist in the child, but the locks they held do."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_PATIENCE = 5.0  # seconds
_unforkable: list[int] = []


def at_fork(**handlers: Callable[[], Any]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(**handlers)


def process_lock() -> threading.RLock:
    """A lock that is free in a forked child. It is never collected."""
    lock = threading.RLock()
    at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock


@contextlib.contextmanager
def delaying_forks() -> Iterator[None]:
    """For an import, which a child could neither finish nor start again."""
    _unforkable.append(thread := threading.get_ident())
    try:
        yield
    finally:
        _unforkable.remove(thread)


fork_lock = process_lock()
"""A fork waits for it, so no child finds the work done under it half finished."""


def _wait_for_others() -> None:
    fork_lock.acquire()
    end = time.monotonic() + _PATIENCE
    while set(_unforkable) - {threading.get_ident()} and time.monotonic() < end:
        time.sleep(0.002)


at_fork(before=_wait_for_others, after_in_parent=fork_lock.release)


class cached_property(Generic[T]):
    """Like that of `functools`, which in Python 3.11 has one lock for all instances."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.compute.__name__, self.compute(instance))  # type: ignore[no-any-return]
