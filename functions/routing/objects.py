"""The special methods and descriptors of the user's classes, which Python would call unrouted."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from tracer.functions.routing.routing import route
from tracer.functions.routing.users_code import class_attribute, users_method
from tracer.functions.state.libraries import is_users_class


def get_attribute(owner: Any, name: str) -> Any:
    """`getattr`, with properties and `__getattr__` routed."""
    if type(owner) is super:
        bases, instance = owner.__self_class__.__mro__, owner.__self__  # type: ignore[attr-defined]
        found = class_attribute(bases[bases.index(owner.__thisclass__) + 1 :], name)  # type: ignore[attr-defined]
        return route(found.fget)(instance) if type(found) is property else getattr(owner, name)
    kind: Any = type(owner)
    found, fallback = class_attribute(kind.__mro__, name), class_attribute(kind.__mro__, "__getattr__")
    if (found is None and fallback is None) or not is_users_class(kind):
        return getattr(owner, name)
    try:
        if type(found) is property and found.fget is not None:
            return route(found.fget)(owner)
        if type(found) is functools.cached_property and name not in vars(owner):
            return vars(owner).setdefault(name, route(found.func)(owner))
        return kind.__getattribute__(owner, name)
    except AttributeError:
        if fallback is None:
            raise
    return (users_method(kind, "__getattr__") or fallback)(owner, name)


def set_attribute(owner: Any, name: str, value: Any, /) -> None:
    """`setattr`, with properties and `__setattr__` routed."""
    kind: Any = type(owner)
    found = class_attribute(kind.__mro__, name)
    if method := users_method(kind, "__setattr__"):
        method(owner, name, value)
    elif type(found) is property and found.fset is not None and kind.__setattr__ is object.__setattr__:
        route(found.fset)(owner, value)
    else:
        setattr(owner, name, value)


class _Attributes:
    """Stands for an object on the left of an assignment to one of its attributes."""

    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "owner", owner)

    def __getattribute__(self, name: str) -> Any:
        return get_attribute(object.__getattribute__(self, "owner"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(object.__getattribute__(self, "owner"), name, value)


def assigned(owner: Any) -> Any:
    return _Attributes(owner) if is_users_class(type(owner)) else owner


_PLAIN_ITERABLES = frozenset({range, list, tuple, dict, zip, enumerate})


def iterated(value: Any) -> Any:
    """What to iterate over in place of `value`."""
    kind = type(value)
    if kind in _PLAIN_ITERABLES or not is_users_class(kind):
        return value
    if method := users_method(kind, "__iter__"):
        iterator = method(value)
        step = users_method(type(iterator), "__next__")
        return iterator if step is None else iter(functools.partial(step, iterator), object())
    if class_attribute(kind.__mro__, "__iter__") is None and (method := users_method(kind, "__getitem__")):
        return _Sequence(functools.partial(method, value))
    return value


class _Sequence:
    """Python iterates over this by counting up until an IndexError."""

    def __init__(self, item: Callable[[int], Any]) -> None:
        self.item = item

    def __getitem__(self, position: int) -> Any:
        return self.item(position)


class _Block:
    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> Any:
        return route(self.manager.__enter__)()

    def __exit__(self, *error: Any) -> Any:
        return route(self.manager.__exit__)(*error)


def entered(manager: Any) -> Any:
    """What a `with` statement is to enter in place of `manager`."""
    return _Block(manager) if is_users_class(type(manager)) and not hasattr(type(manager), "__aexit__") else manager


def special(name: str, native: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """A function that calls the special method `name` of its first argument, as `native` does."""
    native = native or getattr(operator, name)

    def call(*args: Any, **kwargs: Any) -> Any:
        return ((args and users_method(type(args[0]), name)) or native)(*args, **kwargs)

    return call
