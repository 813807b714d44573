"""The built-ins that go through their arguments, and hand on what they find."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.functions.routing.containers import (
    advance,
    as_dict,
    item,
    iterated,
    operation,
)
from tracer.functions.routing.operators import length, truth
from tracer.functions.routing.routing import ROUTES, as_integer, route, special
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.libraries import container_type

_BY_KEYWORD: dict[str, Callable[[Any], Any]] = {"iterable": iterated, "func": route, "key": route}


def iterating(native: Callable[..., Any], calls: int | None = None) -> Callable[..., Any]:
    """A function that only goes through its arguments, but for the one at position `calls`, which it calls."""

    def call(*args: Any, **kwargs: Any) -> Any:
        given = (route(x) if position == calls else iterated(as_integer(x)) for position, x in enumerate(args))
        return native(*given, **{name: _BY_KEYWORD.get(name, as_integer)(x) for name, x in kwargs.items()})

    return call


def _reversed(value: Any, /) -> Any:
    if custom := special(value, "__reversed__"):
        return custom()
    if special(value, "__getitem__") and container_type(value) is None:
        return (item(value, i) for i in reversed(range(length(value))))
    if container_type(value) or is_atom(value) or isinstance(value, np.ndarray):
        return reversed(iterated(value))
    return operation(reversed, value)


def _iter(source: Any, /, *sentinel: Any) -> Any:
    if sentinel:
        return iter(route(source), *sentinel)
    return source if hasattr(type(source), "__next__") else iter(iterated(source))


def _filter(test: Any, values: Any, /) -> Any:
    test = (lambda x: x) if test is None else route(test)
    return filter(lambda x: truth(test(x)), iterated(values))


_ROUTES: dict[Any, Any] = {
    **{x: iterating(x) for x in (list, tuple, set, frozenset, zip, enumerate)},
    map: iterating(map, calls=0),
    range: lambda *bounds: range(*map(as_integer, bounds)),
    dict: as_dict,
    iter: _iter,
    next: advance,
    reversed: _reversed,
    filter: _filter,
}
ROUTES.update(_ROUTES)
