"""How routed code reports to the traces that are running."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any


class Observer:
    def on_effect(self, cause: str) -> None:
        """The code is about to do something that a graph would not repeat."""

    def on_float_test(self) -> None:
        """The code does something that tells a Python float from an `np.float64`."""

    def on_call(self, function: Any, routed: bool) -> None:
        """One of the user's functions is about to run."""

    def on_state(self, value: Any, label: str) -> None:
        """The code has got hold of an object that outlives the call."""

    def on_assumption(self, question: Callable[[Any], Any], argument: Any, label: str) -> None:
        """What the code does depends on `question(argument)`."""

    def on_read(self, owner: Any, name: str, value: Any) -> Any:
        """What to use for `value`, an attribute of `owner` or, if that is `None`, a variable."""
        return value


observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


@contextlib.contextmanager
def observed_by(observer: Observer) -> Iterator[None]:
    token = observers.set((*observers.get(), observer))
    try:
        yield
    finally:
        observers.reset(token)


def report_effect(cause: str) -> None:
    for observer in observers.get():
        observer.on_effect(cause)
