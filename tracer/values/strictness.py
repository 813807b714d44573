"""Who is comparing a symbolic size.

To a shape rule or a cache key, "not provably equal" is an answer. To a user's `if n == 3` it would be a guess. So
sizes are *strict* while a symbolic trace runs the user's code, and each way into our own code makes them *lenient*.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

strict_sizes: ContextVar[bool | None] = ContextVar("strict_sizes", default=None)
"""`None` outside a symbolic trace, where nothing ever sets it."""

is_strict = strict_sizes.get


def _call_with(strict: bool, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = strict_sizes.set(strict)
    try:
        return function(*args, **kwargs)
    finally:
        strict_sizes.reset(token)


leniently = functools.partial(_call_with, False)
"""`(function, *args, **kwargs)`. Hot paths ask `is_strict` and call this, which saves them the frame of `lenient`."""


def lenient(function: F) -> F:
    """Mark a function of ours that compares sizes, and that the user's code may call directly."""

    @functools.wraps(function)
    def enter(*args: Any, **kwargs: Any) -> Any:
        return leniently(function, *args, **kwargs) if is_strict() else function(*args, **kwargs)

    return enter  # type: ignore[return-value]


def strict(function: F) -> F:
    """A function of the user's, for our code to call."""
    return function if is_strict() is None else functools.partial(_call_with, True, function)  # type: ignore[return-value]
