"""Modules that are slow to import or optional, imported when first used."""

from __future__ import annotations

import importlib
import sys
import threading
from typing import Any

import numpy as np

from tracer.threads import delaying_forks, process_lock

_importing_jax = process_lock()


def import_jax() -> None:
    """Import JAX without disturbing NumPy's global random stream, from which it draws on import.

    Saving and restoring the state would not do: the user's thread may be drawing meanwhile.
    """
    with _importing_jax:
        if "jax" in sys.modules:
            return
        importer, rand = threading.current_thread(), np.random.rand

        def rand_for_jax(*shape: int) -> Any:
            return (np.random.RandomState().rand if threading.current_thread() is importer else rand)(*shape)

        np.random.rand = rand_for_jax
        try:
            importlib.import_module("jax")
        finally:
            np.random.rand = rand


def scipy_is_before(release: str) -> bool:
    """For a traced form whose function has changed its answer between the supported releases."""
    return np.lib.NumpyVersion(importlib.import_module("scipy").__version__) < release


class LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # introspection must not trigger the import
            raise AttributeError(attribute)
        with delaying_forks():
            if self._name.startswith("jax"):
                import_jax()
            value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


jax = LazyModule("jax")
jnp = LazyModule("jax.numpy")
lax = LazyModule("jax.lax")
