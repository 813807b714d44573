"""Interpolators."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracer.functions.routing.calls import Callee
from tracer.functions.routing.routing import call_on_real_arrays
from tracer.functions.state.handing import VOUCHERS
from tracer.functions.state.hosts import Kind
from tracer.interop import overrides
from tracer.ops.scipy.interpolate import traced_interpolator


def _of_one_argument(function: Any) -> Callable[[Any], Any] | None:
    curve = traced_interpolator(function)
    return curve and (lambda x: curve(x) if overrides.any_traced([x]) else None)


def _call_object(function: Any, form: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = form(*args) if len(args) == 1 and not kwargs else None
    return call_on_real_arrays(function, *args, **kwargs) if result is None else result


def adapt(function: Any) -> Any:
    if (form := _of_one_argument(function)) is None:
        return None
    return Callee(
        function, functools.partial(_call_object, function, form), Kind.PURE, takes_tensors=True, knows_objects=True
    )


VOUCHERS["scipy.interpolate"] = lambda f: _of_one_argument(f) is not None
