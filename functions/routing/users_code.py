"""The routed forms of Python functions.

Nothing is patched. A routed function is a new function object with the original's globals and cells.
"""

from __future__ import annotations

import functools
import importlib
import types
import weakref
from typing import Any

from tracer.functions.loops.capture import open_capture
from tracer.functions.loops.obstacles import Unrollable
from tracer.functions.loops.regions import cells_of
from tracer.functions.routing.forwarding import forwards_to
from tracer.functions.routing.recompiling import recompile, staged_function, staged_loop, texts
from tracer.functions.state.accesses import VARIABLE
from tracer.functions.state.handing import call_unseen
from tracer.functions.state.scope import scopes

_routed_code: dict[int, types.CodeType | None] = {}
"""By the id of a code object that is still alive: its routed form, or `None` if it has no source."""
_staged_code: dict[int, dict[Any, Any]] = {}
"""The same for routed code: the staged form of the whole, or of the loop at a position."""


def _hooks() -> types.ModuleType:
    return importlib.import_module("tracer.functions.routing.hooks")


def routed_code(function: types.FunctionType) -> types.CodeType | None:
    code = function.__code__
    if id(code) in texts:
        return code
    if id(code) not in _routed_code:
        _routed_code[id(code)] = recompile(code, function.__globals__, _hooks())
        weakref.finalize(code, _routed_code.pop, id(code), None)
    return _routed_code[id(code)]


def staged(function: types.FunctionType, position: tuple[int, int, str] | None = None) -> types.FunctionType:
    """The staged form of a routed function, or of the loop whose variables it is a closure over."""
    code = function.__code__
    if id(code) not in _staged_code:
        _staged_code[id(code)] = {}
        weakref.finalize(code, _staged_code.pop, id(code), None)
    if position not in (known := _staged_code[id(code)]):
        try:
            found = staged_loop(code, *position, _hooks()) if position else staged_function(code, _hooks())
        except SyntaxError as error:
            raise Unrollable(error.msg) from None
        known[position] = None if found is code else found
    if known[position] is None:
        return function
    cells = cells_of(function)
    closure = tuple(cells[name] for name in known[position].co_freevars)
    made = types.FunctionType(known[position], function.__globals__, None, function.__defaults__, closure)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def _route_without_source(function: types.FunctionType) -> Any:
    name, scope, namespace = forwards_to(function.__code__), scopes.get(), function.__globals__
    if name is None or name not in namespace:
        return functools.partial(call_unseen, function)
    positional, named = scope.enter(function, is_local=False)
    scope.anchor(namespace, "")
    target = _hooks().route(scope.read(namespace, VARIABLE, name, namespace[name]))
    routed = types.FunctionType(function.__code__, {name: target}, None, positional)
    routed.__kwdefaults__ = named
    return routed


def route_function(function: types.FunctionType) -> Any:
    code = routed_code(function)
    if code is None:
        return _route_without_source(function)
    positional, named = scopes.get().enter(function, is_local=code is function.__code__)
    routed = function
    if code is not function.__code__ or positional is not function.__defaults__ or named is not function.__kwdefaults__:
        routed = types.FunctionType(code, function.__globals__, None, positional, function.__closure__)
        routed.__kwdefaults__ = named
    return routed if open_capture() is None else staged(routed)
