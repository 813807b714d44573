"""Process-wide settings, reached as `tracer.config`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def _machine_memory() -> int:
    """Or that of the container, if it is less. Where the system does not say, that of a small laptop."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 8 << 30
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as limit:
        return min(total, int(limit.read()))
    return total


MACHINE_MEMORY = _machine_memory()


@dataclass(eq=False, repr=False, slots=True)
class Config:
    """Settings for the whole process. Assigning to an unknown one is an `AttributeError`.

    Attributes
    ----------
    engine : str
        The engine for functions that name none, outside any `use_engine` block.
        Starts as `TRACER_ENGINE`, if that is set.
    device : device, int, str or None
        Where XLA runs the functions that name no device. Arrays that are already on a device stay there.
    threads : int or None
        How many threads native code may use, if not one for each core. Results do not depend on it.
    disabled_passes : frozenset of str
        Names of optimisation passes to skip.
    loop_memory : int
        How many bytes the gradient of a loop may keep before it turns to checkpoints, and computes the rest again.
        Starts as an eighth of the machine's memory.
    max_graph_nodes : int
        Tracing stops with an error past this many ops.
    cache_size : int
        How many argument signatures each function keeps traces for.
    max_retraces : int
        How many traces in a row may go unused before a function gives up and runs eagerly.
    check_nans : bool
        Run op by op, and raise `NonFiniteError` for the first op that makes a NaN or an infinity.
    full_tracebacks : bool
        Show tracer's own frames in tracebacks.
    """

    epoch: int = 0  # first, because setting the others advances it
    engine: str = os.environ.get("TRACER_ENGINE") or "auto"
    device: Any = None
    threads: int | None = None
    disabled_passes: frozenset[str] = frozenset()
    loop_memory: int = MACHINE_MEMORY // 8
    max_graph_nodes: int = 1_000_000
    cache_size: int = 64
    max_retraces: int = 16
    check_nans: bool = False
    full_tracebacks: bool = False

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, validators[name](value) if name in validators else value)
        if name not in ("engine", "epoch", "full_tracebacks"):
            self.invalidate()

    def invalidate(self) -> None:
        """Outdate every cached trace and executable."""
        self.epoch += 1

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in sorted(self.__slots__) if name != "epoch")
        return f"Config({', '.join(shown)})"


def _positive(value: Any) -> int:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"expected a positive integer, not {value!r}")
    return value


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"expected True or False, not {value!r}")
    return value


validators: dict[str, Callable[[Any], Any]] = dict.fromkeys(
    ("loop_memory", "max_graph_nodes", "cache_size", "max_retraces"), _positive
)
"""For each setting, what checks a new value and returns the one to store."""
validators.update(check_nans=_flag, full_tracebacks=_flag, threads=lambda n: n if n is None else _positive(n))

config = Config()
