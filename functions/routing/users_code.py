"""The routed forms of the user's functions, methods and classes.

Nothing is patched. A routed function is a new function object with the original's globals and cells.
"""

from __future__ import annotations

import dataclasses
import importlib
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tracer.functions.routing.recompiling import nested_code, recompile
from tracer.functions.state.libraries import is_generated, is_users_function
from tracer.functions.state.observing import observers

Route = Callable[[Any], Any]

_routed_code: dict[int, types.CodeType | None] = {}
"""By the id of a code object that is still alive: its routed form, or `None` if it has no source."""
_already_routed: set[int] = set()


def class_attribute(bases: Sequence[type], name: str) -> Any:
    for base in bases:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def users_method(kind: type, name: str) -> Any:
    """The routed form of a method, if the user wrote it."""
    method = class_attribute(kind.__mro__, name)
    return route_users(method) if type(method) is types.FunctionType and is_users_function(method) else None


def is_routed(function: types.FunctionType) -> bool:
    return id(function.__code__) in _already_routed


def routed_code(function: types.FunctionType) -> types.CodeType | None:
    code = function.__code__
    if id(code) in _already_routed:
        return code
    if id(code) not in _routed_code:
        routed = recompile(code, function.__globals__, importlib.import_module("tracer.functions.routing.hooks"))
        for part in nested_code(routed) if routed else ():
            _already_routed.add(id(part))
            weakref.finalize(part, _already_routed.discard, id(part))
        _routed_code[id(code)] = routed
        weakref.finalize(code, _routed_code.pop, id(code), None)
    return _routed_code[id(code)]


def route_users(function: types.FunctionType) -> Any:
    code = routed_code(function)
    if code is function.__code__:
        return function
    for observer in observers.get():
        observer.on_call(function, routed=code is not None)
    return function if code is None else with_code(function, code, function.__closure__)


def route_class(kind: Any, route: Route) -> Any:
    """A constructor that calls, through `route`, what Python would call unrouted."""
    initialise = kind.__init__
    if type(kind).__call__ is not type.__call__ or type(initialise) is not types.FunctionType:
        return kind

    def construct(*args: Any, **kwargs: Any) -> Any:
        instance = object.__new__(kind) if kind.__new__ is object.__new__ else kind.__new__(kind, *args, **kwargs)
        if is_generated(initialise):
            _initialise_dataclass(route, instance, *args, **kwargs)
        elif isinstance(instance, kind):
            route(instance.__init__)(*args, **kwargs)
        return instance

    return construct


def _initialise_dataclass(route: Route, instance: Any, /, *args: Any, **kwargs: Any) -> None:
    """A generated `__init__` has no source, and would call factories and `__post_init__` unrouted."""
    initialise = type(instance).__init__
    code, fields = initialise.__code__, getattr(instance, "__dataclass_fields__", {}).values()
    factories = {id(field.default_factory) for field in fields if field.default_factory is not dataclasses.MISSING}
    cells = tuple(
        types.CellType(route(cell.cell_contents)) if id(cell.cell_contents) in factories else cell
        for cell in initialise.__closure__ or ()
    )
    # Have it call something harmless instead, unless there are init-only fields to pass on.
    defers = "__post_init__" in code.co_names and instance.__post_init__.__code__.co_argcount == 1
    if defers:
        code = code.replace(co_names=tuple("__sizeof__" if n == "__post_init__" else n for n in code.co_names))
    with_code(initialise, code, cells)(instance, *args, **kwargs)
    if defers:
        route(instance.__post_init__)()


def with_code(function: types.FunctionType, code: types.CodeType, closure: Any) -> types.FunctionType:
    changed = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    changed.__kwdefaults__ = function.__kwdefaults__
    return changed
