"""Python's built-in functions, where they would lose a traced value, tell it from the real thing, or look unseen."""

import operator
import sys

from tracer.functions.routing.adapters.builtins import (  # noqa: F401
    conversions,
    iteration,
    methods,
    reductions,
    reflection,
)
from tracer.functions.routing.calls import Callee
from tracer.functions.routing.containers import item, set_item
from tracer.functions.routing.operators import contains, length, truth, unary
from tracer.functions.routing.routing import ROUTES, route
from tracer.functions.state.hosts import Kind
from tracer.handles.plain import call_on_values

_LEFT_ALONE = (super, locals, sys._getframe, callable, issubclass, object, property, staticmethod, classmethod, slice)
ROUTES.update(
    {
        **{x: x for x in _LEFT_ALONE},
        **{x: Callee(x, x, Kind.PURE, formats=True) for x in (str, repr, ascii, format)},
        print: Callee(print, print, Kind.DISPLAY),
        abs: unary("__abs__"),
        len: length,
        memoryview: Callee(memoryview, lambda x: call_on_values(memoryview, (x,), {}, "a memoryview"), Kind.PURE),
        operator.getitem: item,
        operator.setitem: set_item,
        operator.contains: lambda whole, part: contains(part, whole),
        operator.truth: truth,
        operator.not_: lambda value: not truth(value),
        operator.call: lambda function, /, *args, **kwargs: route(function)(*args, **kwargs),
        **{getattr(operator, name): unary(name) for name in ("__neg__", "__pos__", "__abs__", "__invert__")},
    }
)
