"""SciPy, by subpackage. What none of them knows is followed, where it is written in Python."""

from __future__ import annotations

import dataclasses
import functools
import types
from typing import Any

from tracer.functions.routing.adapters.scipy import indices, interpolate, partial_forms, solvers, sparse, stats
from tracer.functions.routing.routing import ADAPTERS, SPECIAL_METHODS, usual_treatment
from tracer.functions.routing.users_code import route_function
from tracer.functions.state.handing import GUARDS
from tracer.functions.state.libraries import module_of
from tracer.functions.state.purity import has_form

_ARRAY_API = ("scipy._lib.array_api", "scipy._lib._array_api", "scipy._external.array_api")
"""Thin wrappers around NumPy. They are always followed, or each use on a constant would be a host call."""


def _adapt(function: Any) -> Any:
    if getattr(function, "__name__", "") in ("get_blas_funcs", "get_lapack_funcs"):  # they look only at dtypes
        return function
    if (routed := indices.adapt(function) or sparse.adapt(function)) is not None or has_form(function):
        return routed or partial_forms.adapt(function)
    for adapt in (stats.adapt, interpolate.adapt, solvers.adapt):
        if (routed := adapt(function)) is not None:
            return routed
    # What `scipy.special.legendre` and its kin return is an object that is called like a function.
    method = function.__call__ if type(function).__name__ == "orthopoly1d" else function
    if type(inner := getattr(method, "__func__", method)) is not types.FunctionType:
        return None
    owner = () if inner is method else (method.__self__,)
    if module_of(function).startswith(_ARRAY_API):
        return lambda *args, **kwargs: route_function(inner)(*owner, *args, **kwargs)
    return dataclasses.replace(
        usual_treatment(function), follow=lambda: functools.partial(route_function(inner), *owner)
    )


ADAPTERS["scipy"], GUARDS["scipy"] = _adapt, stats.guard
SPECIAL_METHODS["scipy"] = sparse.special_method
