"""How a transform calls the function that it was given."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from tracer.errors import is_own_file
from tracer.functions.routing.routing import route
from tracer.functions.state.handing import with_stand_ins
from tracer.values.strictness import is_strict, strict


def route_strictly(function: Any) -> Any:
    """`route(function)`, in which symbolic sizes refuse to guess, unless it is one transform's helper for another."""
    if is_strict() is None or (type(function) is FunctionType and is_own_file(function.__code__.co_filename)):
        return route(function)
    return strict(route(function))


def route_body(function: Any) -> Any:
    """The same, for a function whose result a transform will take apart, which may be an outer pytree."""
    routed = route_strictly(function)
    return lambda *args, **kwargs: with_stand_ins(routed(*args, **kwargs))
