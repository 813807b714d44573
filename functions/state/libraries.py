"""Whose code is whose. The user's is routed and watched; a library's is trusted to be what it is."""

from __future__ import annotations

import functools
import sys
import sysconfig
import types
from typing import Any

from tracer.errors import is_own_file

# Any other installed package is taken to be the user's own.
_LIBRARIES = frozenset(
    """
    numpy scipy pandas sklearn xarray sympy mpmath numba h5py matplotlib PIL optree jax jaxlib torch tensorflow
    tqdm rich loguru wandb fsspec IPython ipykernel pytest _pytest hypothesis pydantic attr attrs
    """.split()
)


@functools.lru_cache(maxsize=4096)
def _is_users(package: str, file: str | None) -> bool:
    if file is None:
        return package not in sys.stdlib_module_names and package not in _LIBRARIES and package != "tracer"
    if package in _LIBRARIES or is_own_file(file):
        return False
    # A user's module may share its name with one of the standard library's.
    return package not in sys.stdlib_module_names or not file.startswith((sysconfig.get_path("stdlib"), "<"))


def package_of(module: str | None) -> str:
    # The `__module__` of a type that Cython made can be a descriptor.
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_users_function(function: types.FunctionType) -> bool:
    return _is_users(package_of(function.__globals__.get("__name__")), function.__code__.co_filename)


def is_users_module(name: str | None) -> bool:
    file = getattr(sys.modules.get(name or ""), "__dict__", {}).get("__file__")
    return _is_users(package_of(name), file)


def is_users_class(kind: type) -> bool:
    return is_users_module(kind.__module__)


def is_generated(function: Any) -> bool:
    """Whether a method was written by `dataclasses` or the like, and so has no source."""
    return getattr(getattr(function, "__code__", None), "co_filename", "") == "<string>"


def module_of(function: Any) -> str:
    """The module that a library callable comes from, or that of the object it is a method of."""
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        if isinstance(function, types.MethodType):
            return module_of(function.__func__)
        kinds = (owner if isinstance(owner, type) else type(owner)).__mro__
        return next((kind for kind in kinds if function.__name__ in vars(kind)), kinds[0]).__module__
    # A wrapper copies `__module__` from what it wraps, so that is trusted last.
    if isinstance(function, types.FunctionType):
        return str(function.__globals__.get("__name__"))
    if package_of(type(function).__module__) in ("tracer", "functools") or not getattr(function, "__module__", None):
        return str(getattr(function, "__objclass__", type(function)).__module__)
    return str(function.__module__)
