"""Process-wide settings, reached as `tracer.config`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any


class Config:
    """Settings for the whole process. Assigning to an unknown one is an `AttributeError`.

    Attributes
    ----------
    engine : str
        The engine for functions that name none, outside any `use_engine` block.
        Starts as `TRACER_ENGINE`, if that is set.
    disabled_passes : frozenset of str
        Names of optimisation passes to skip.
    max_graph_nodes : int
        Tracing stops with an error past this many ops.
    cache_size : int
        How many argument signatures each function keeps traces for.
    max_retraces : int
        How many traces in a row may go unused before a function gives up and runs eagerly.
    """

    __slots__ = ("cache_size", "disabled_passes", "engine", "epoch", "max_graph_nodes", "max_retraces")

    engine: str
    disabled_passes: frozenset[str]
    max_graph_nodes: int
    cache_size: int
    max_retraces: int
    epoch: int

    def __init__(self) -> None:
        defaults = {
            "engine": os.environ.get("TRACER_ENGINE") or "auto",
            "disabled_passes": frozenset(),
            "max_graph_nodes": 1_000_000,
            "cache_size": 64,
            "max_retraces": 16,
            "epoch": 0,
        }
        for name, value in defaults.items():
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, validators[name](value) if name in validators else value)
        if name not in ("engine", "epoch"):
            self.invalidate()

    def invalidate(self) -> None:
        """Outdate every cached trace and executable."""
        self.epoch += 1

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in self.__slots__ if name != "epoch")
        return f"Config({', '.join(shown)})"


def _positive(value: Any) -> int:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"expected a positive integer, not {value!r}")
    return value


validators: dict[str, Callable[[Any], Any]] = dict.fromkeys(
    ("max_graph_nodes", "cache_size", "max_retraces"), _positive
)
"""For each setting, what checks a new value and returns the one to store."""

config = Config()
