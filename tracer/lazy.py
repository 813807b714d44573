"""Modules that are slow to import or optional, imported when first used."""

from __future__ import annotations

import importlib
from typing import Any


class LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # introspection must not trigger the import
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


jax = LazyModule("jax")
jnp = LazyModule("jax.numpy")
lax = LazyModule("jax.lax")
