"""`route`: swap a callable for its traced form, recurse into the user's code, leave the rest alone."""

from __future__ import annotations

import collections
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.context import active
from tracer.functions.routing import containers
from tracer.functions.routing.adapters import on_real_values, scipy_form
from tracer.functions.routing.builtins import BUILTINS, apparent_type
from tracer.functions.routing.users_code import class_attribute, route_class, route_users, users_method, with_code
from tracer.functions.state.comparing import read_cell
from tracer.functions.state.effects import has_effect, is_silent, makes_generator
from tracer.functions.state.libraries import is_users_class, is_users_function, module_of, package_of
from tracer.functions.state.observing import observers, report_effect
from tracer.handles.plain import borrow, call_on_values
from tracer.interop import overrides
from tracer.ops.numpy.functional import call_vectorized
from tracer.ops.primitives.elementwise import UFUNCS
from tracer.ops.scipy.models import unbound
from tracer.ops.tensor.methods import METHODS, Flat
from tracer.tensor import Tensor

library_routes: dict[Any, Callable[..., Any]] = BUILTINS | containers.ROUTES
"""What to call in place of each long-lived library callable met so far."""

_TAKES_CALLBACKS = frozenset({map, filter, sorted, min, max, functools.reduce})
# Traced values can reach these through a function or an iterator, when no argument is traced.
_RUNS_USERS_CODE = (np.apply_along_axis, np.apply_over_axes, np.piecewise, np.fromiter, np.fromfunction)
_READS_MEMORY = frozenset({memoryview, bytes, bytearray})
_LONG_LIVED = (np.ufunc, type(np.sum), type, types.BuiltinFunctionType, types.FunctionType)


def route(function: Any) -> Any:
    """What to call in place of `function` so that traced values survive."""
    kind = type(function)
    if kind in _LONG_LIVED and (known := library_routes.get(function)) is not None:
        return known
    if kind is types.FunctionType and is_users_function(function):
        return route_users(function)
    if (
        kind is types.MethodType
        and type(function.__func__) is types.FunctionType
        and is_users_function(function.__func__)
    ):
        return types.MethodType(route_users(function.__func__), function.__self__)
    if kind is functools.partial:
        return functools.partial(route(function.func), *function.args, **function.keywords)
    if isinstance(function, type):
        if is_users_class(function):
            return route_class(function, route)
    elif call := users_method(kind, "__call__"):
        return types.MethodType(call, function)
    return _route_library(function) if callable(function) else function


def _route_decorated(wrapper: types.FunctionType) -> Any:
    """A library's wrapper, such as `np.errstate` makes, around the routed form of the user's function."""
    inner = wrapper.__wrapped__  # type: ignore[attr-defined]
    if type(original := inspect.unwrap(inner)) is not types.FunctionType or not is_users_function(original):
        return None
    if dispatcher := getattr(wrapper, "dispatch", None):  # functools.singledispatch
        return lambda first, *args, **kwargs: route(dispatcher(apparent_type(first)))(first, *args, **kwargs)
    if has_effect(wrapper):
        report_effect(f"it calls a decorator from `{module_of(wrapper)}`")
    cells = (
        types.CellType(route(inner)) if read_cell(wrapper, i) is inner else cell
        for i, cell in enumerate(wrapper.__closure__ or ())
    )
    return with_code(wrapper, wrapper.__code__, tuple(cells))


def _route_library(function: Any) -> Any:
    owner = getattr(function, "__self__", None)
    module = module_of(function)
    package = package_of(module)
    if package != "tracer" and type(function) is types.FunctionType and hasattr(function, "__wrapped__"):
        if (decorated := _route_decorated(function)) is not None:
            return decorated
    if package == "logging" and is_silent(function):
        return function
    if has_effect(function):
        report_effect(f"it calls `{overrides.dotted_name(function).removeprefix('builtins.')}`")
        return functools.partial(_call_library, function) if _needs_real_arrays(package) else function
    routed: Any = function
    if isinstance(owner, np.ufunc):
        routed = functools.partial(_call_library, getattr(np.ufunc, function.__name__), owner)
    elif type(owner) is np.ndarray:
        routed = functools.partial(_call_method, function)
    elif function is np.array or function is np.asarray:
        routed = functools.partial(_convert, function)
    elif package == "scipy" and (form := scipy_form(function)) is not None:
        routed = functools.partial(_call_scipy, function, form)
    elif (form := on_real_values(function, module)) is not None:
        routed = form
    elif hasattr(function, "cache_info"):
        routed = functools.partial(_call_cached, function)
    elif active.get() and (of_parameters := unbound(function)) is not None:
        routed = of_parameters
    elif makes_generator(function):
        routed = functools.partial(_make_generator, function)
    elif type(function) is np.ufunc and function in UFUNCS:
        routed = functools.partial(_call_ufunc, function)
    elif type(function) is np.vectorize and function.signature is None:
        routed = functools.partial(_call_vectorized, function)
    elif any(function is known for known in _RUNS_USERS_CODE):
        routed = functools.partial(_call_form, function)
    elif _needs_real_arrays(package) or (
        type(function) in _LONG_LIVED and (function in _READS_MEMORY or overrides.override_for(function))
    ):
        routed = functools.partial(_call_library, function)
    elif package in ("itertools", "optree") or (type(function) in _LONG_LIVED and function in _TAKES_CALLBACKS):
        routed = functools.partial(_call_back, function)
    is_global = isinstance(owner, types.ModuleType | None) and "<" not in getattr(function, "__qualname__", "")
    if type(function) in _LONG_LIVED and is_global and not getattr(function, "__closure__", None):
        library_routes[function] = routed
    return routed


def _needs_real_arrays(package: str) -> bool:
    """Python's own functions mostly pass objects along, and must not strip a handle."""
    return package == "copy" or (package not in sys.stdlib_module_names and package not in ("tracer", "optree"))


def _with_routed_callbacks(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    def routed(value: Any) -> Any:
        is_callback = isinstance(
            value, types.FunctionType | types.MethodType | types.BuiltinFunctionType | functools.partial
        )
        if not is_callback and callable(value) and is_users_class(type(value)):
            _report_unrouted(class_attribute(type(value).__mro__, "__call__"))  # the library may need the object itself
        return route(value) if is_callback else value

    return list(map(routed, args)), {key: routed(value) for key, value in kwargs.items()}


def _report_unrouted(function: Any) -> None:
    for observer in observers.get() if type(function) is types.FunctionType else ():
        observer.on_call(function, routed=False)


def _call_back(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function is map and args:
        return map(route(args[0]), *args[1:], **kwargs)
    positional, named = _with_routed_callbacks(args, kwargs)
    return function(*positional, **named)


def _call_form(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    override = overrides.override_for(function)
    if override is None or not active.get():
        return function(*args, **kwargs)
    args = tuple(_with_routed_callbacks(tuple(arg), {})[0] if type(arg) is list else arg for arg in args)
    return overrides.call_form(override, function, *_with_routed_callbacks(args, kwargs))


def _as_array_like(value: Any) -> Any:
    kind = type(value)
    if kind is Tensor or kind is np.ndarray:
        return value
    convert = containers.ARRAY_LIKES.get(kind) or users_method(kind, "__array__")
    return value if convert is None else convert(value)


def _convert(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not args or not active.get():
        return _call_library(function, *args, **kwargs)
    return containers.convert(function, _as_array_like(args[0]), *args[1:], **kwargs)


def _call_scipy(function: Any, form: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = form(*args) if len(args) == 1 and not kwargs else None
    return _call_library(function, *args, **kwargs) if result is None else result


def _call_cached(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What a cache hands out is shared with everyone who asked before."""
    result = function(*args, **kwargs)
    for observer in observers.get():
        observer.on_state(result, f"{getattr(function, '__name__', 'a cache')}()")
    return result


def _call_vectorized(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if overrides.any_traced([*args, *kwargs.values()]):
        return call_vectorized(function, route(function.pyfunc), *args, **kwargs)
    return _call_library(function, *args, **kwargs)


def _call_ufunc(ufunc: np.ufunc, /, *args: Any, **kwargs: Any) -> Any:
    if args and type(args[0]) is Tensor and not kwargs and len(args) == ufunc.nin:
        return args[0].__array_ufunc__(ufunc, "__call__", *args)
    return _call_library(ufunc, *args, **kwargs)


def _call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not active.get():
        return function(*args, **kwargs)
    if type(function).__hash__ is not None and overrides.override_for(function):
        if args and type(args[0]) in (collections.deque, Flat):
            args = _as_array_like(args[0]), *args[1:]
        return overrides.call(function, args, kwargs)
    positional, named = _with_routed_callbacks(args, kwargs)
    compiled = isinstance(function, np.ufunc | types.BuiltinFunctionType | types.MethodDescriptorType | type(np.sum))
    if not compiled and overrides.any_traced([*positional, *named.values()]):
        return function(*positional, **named)  # its own NumPy calls may well be traceable
    return call_on_values(function, positional, named, f"`{overrides.dotted_name(function)}`")


def _call_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method of a real ndarray, such as `plain.dot(traced)`."""
    if method.__name__ == "astype" and containers.holds_traced(method.__self__):
        return containers.convert(np.array, method.__self__, *args, **kwargs)
    if method.__name__ in METHODS and overrides.any_traced([*args, *kwargs.values()]):
        return METHODS[method.__name__](borrow(method.__self__), *args, **kwargs)
    return call_on_values(method, args, kwargs, f"`ndarray.{method.__name__}`")


def _make_generator(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if all(seed is None for seed in (*args, *kwargs.values())):
        report_effect("it makes a random generator without a seed")
    return call_on_values(function, args, kwargs, "a random generator")
