"""The solvers. The derivative of a search or of adaptive steps is not that of their answer."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
from typing import Any

from tracer.functions.routing.routing import route, usual_treatment
from tracer.functions.state.libraries import module_of
from tracer.handles.plain import arrays_in
from tracer.interop.naming import dotted_name
from tracer.tensor import has_derivative, reveal


def _call_solver(solver: Any, run: Any, /, *args: Any, **kwargs: Any) -> Any:
    def watched(callback: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = route(callback)(*args, **kwargs)
            for value in filter(has_derivative, arrays_in(result)):
                reveal(value, f"`{dotted_name(solver)}`")
            return result

        return functools.wraps(callback)(call) if callable(callback) and not isinstance(callback, type) else callback

    is_first = bool(args)
    return run(*map(watched, args[:1]), *args[1:], **{k: v if is_first else watched(v) for k, v in kwargs.items()})


def adapt(function: Any) -> Any:
    if not module_of(inspect.unwrap(function)).startswith(("scipy.optimize", "scipy.integrate")):
        return None
    if getattr(function, "__name__", "").startswith("rosen"):  # formulas, kept there for trying solvers out
        return None
    from tracer.functions.solvers import FORMS, call_form  # few programs need them

    usual = usual_treatment(function)
    usual = dataclasses.replace(usual, run=functools.partial(_call_solver, function, usual.run))
    for name in FORMS:
        module, _, attribute = name.rpartition(".")
        if getattr(sys.modules.get(module), attribute, None) is function:
            return functools.partial(call_form, name, function, usual, route)
    return usual
