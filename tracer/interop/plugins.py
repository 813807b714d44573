"""Engines and passes that other packages offer through entry points."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from tracer.threads import process_lock

INTERFACE_VERSION = 1

_loaded: set[str] = set()
_lock = process_lock()


def check_version(what: str, version: Any) -> None:
    if version != INTERFACE_VERSION:
        raise TypeError(f"{what} is written for interface version {version}, but this is version {INTERFACE_VERSION}")


def load(group: str, register: Callable[[str, Any], None]) -> None:
    """Register what a group's entry points offer, once. A broken one is skipped with a warning."""
    with _lock:
        if group in _loaded:
            return
        _loaded.add(group)
        from importlib.metadata import entry_points

        for entry in entry_points(group=group):
            try:
                register(entry.name, entry.load())
            except Exception as error:
                warnings.warn(f"the plug-in {entry.name!r} ({entry.value}) is skipped: {error!r}", stacklevel=2)
