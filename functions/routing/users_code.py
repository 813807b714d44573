"""The routed forms of Python functions.

Nothing is patched. A routed function is a new function object with the original's globals and cells.
"""

from __future__ import annotations

import functools
import importlib
import types
import weakref
from typing import Any

from tracer.functions.routing.recompiling import recompile
from tracer.functions.state.handing import call_unseen
from tracer.functions.state.names import nested_code
from tracer.functions.state.scope import scopes

_routed_code: dict[int, types.CodeType | None] = {}
"""By the id of a code object that is still alive: its routed form, or `None` if it has no source."""
_already_routed: set[int] = set()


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


def route_function(function: types.FunctionType) -> Any:
    code = routed_code(function)
    if code is None:
        return functools.partial(call_unseen, function)
    positional, named = scopes.get().enter(function, is_local=code is function.__code__)
    if code is function.__code__ and positional is function.__defaults__ and named is function.__kwdefaults__:
        return function
    routed = types.FunctionType(code, function.__globals__, None, positional, function.__closure__)
    routed.__kwdefaults__ = named
    return routed
