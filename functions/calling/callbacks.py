"""How a transform calls the function that it was given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tracer.errors import TracerTypeError, is_own_file
from tracer.functions.boundary import differentiable, exported_tree
from tracer.functions.routing.adapters.subclasses.instances import bare_of, in_place_of
from tracer.functions.routing.routing import route
from tracer.functions.state.handing import with_stand_ins
from tracer.handles.subclassed import class_of, is_subclassed
from tracer.ops.primitives.casts import number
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


def primal_of(leaf: Any, what: str) -> Any:
    """The values with respect to which a leaf is differentiated."""
    return differentiable(bare_of(leaf), what)


def in_class_of(leaf: Any, tensor: Any) -> Any:
    """What the function gets for a leaf whose values `tensor` stands for: a subclass of ndarray keeps its class."""
    return in_place_of(leaf, tensor) if is_subclassed(leaf) else tensor


def output_of(leaf: Any) -> Any:
    """The values of a leaf of a result that is differentiated. Those beneath a mask mean nothing, and are refused."""
    is_bare_enough = is_subclassed(leaf) and not hasattr(class_of(leaf), "mask")
    return number(bare_of(leaf) if is_bare_enough else leaf, "the function's result")


def returned_as(leaf: Any, value: Any) -> Any:
    """What the caller gets for a leaf of the result that has this value."""
    return exported_tree(in_place_of(leaf, value)) if is_subclassed(leaf) else value


def with_arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], argnums: int | Sequence[int]
) -> tuple[Callable[[Any], Any], Any]:
    """`function` as a function of the chosen arguments alone, and their present value."""
    several = isinstance(argnums, tuple | list | range)
    positions: Any = argnums if several else (argnums,)
    if not all(isinstance(i, int | np.integer) and -len(args) <= i < len(args) for i in positions):
        raise TracerTypeError(
            f"argnums={argnums} does not fit a call with {len(args)} positional arguments.",
            "Pass by position the arguments to differentiate.",
        )
    if several and len({i % len(args) for i in positions}) < len(positions):
        raise TracerTypeError(f"argnums={argnums} names an argument twice.")

    def partial(chosen: Any) -> Any:
        complete = list(args)
        for i, value in zip(positions, chosen if several else (chosen,), strict=True):
            complete[i] = value
        return function(*complete, **kwargs)

    return partial, with_stand_ins(tuple(args[i] for i in positions) if several else args[positions[0]])
