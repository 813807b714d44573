"""The names by which users know libraries' callables."""

from __future__ import annotations

import sys
from typing import Any

from tracer.errors import public_name

_HOMES = ("numpy", "scipy.special", "scipy.linalg.lapack", "scipy.linalg.blas")
"""Where to look for ufuncs and Fortran routines, which do not say where they are from."""


def dotted_name(function: Any) -> str:
    """An expression for it, such as `scipy.sparse.csr_matrix` or `scipy.stats.gamma.logsf`."""
    name, owner = getattr(function, "__name__", None), getattr(function, "__self__", None)
    if name is None:
        return f"{public_name(type(function).__module__, type(function).__qualname__)}.__call__"
    name = name.removeprefix("function ")  # as f2py calls its routines
    if owner is not None and not isinstance(owner, type(sys)):
        kind = owner if isinstance(owner, type) else type(owner)
        return public_name(kind.__module__, f"{kind.__qualname__}.{name}", owner)
    module = getattr(function, "__module__", None) or getattr(getattr(function, "__objclass__", None), "__module__", "")
    homes = (home for home in _HOMES if vars(sys.modules.get(home, sys)).get(name) is function)
    return public_name(str(module or next(homes, "")), getattr(function, "__qualname__", name))
