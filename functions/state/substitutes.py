"""The replacements that `substitute` has put in force."""

from __future__ import annotations

import types
from contextvars import ContextVar
from typing import Any


class Substitutes:
    def __init__(self) -> None:
        self.pairs: dict[Any, tuple[Any, Any]] = {}
        """The original and its replacement, by `key_of` the original. A change makes a new dict."""
        self.are_used = False
        """Whether there have ever been any. Until then no trace need guard them."""

    def state(self) -> dict[Any, tuple[Any, Any]]:
        return self.pairs

    def replacement_of(self, function: Any) -> Any:
        """What to call in its place, or `None`."""
        pair = self.pairs.get(key := key_of(function))
        return None if pair is None or key in suspended.get() else pair[1]


substitutes = Substitutes()
suspended: ContextVar[tuple[Any, ...]] = ContextVar("suspended", default=())
"""The keys of those whose replacement is running, which may well call the original."""


def key_of(function: Any) -> Any:
    """Each look at a method binds it anew, so it is known by its object and its name."""
    is_bound = type(function) in (types.MethodType, types.BuiltinMethodType)
    return (id(function.__self__), getattr(function, "__name__", None)) if is_bound else id(function)
