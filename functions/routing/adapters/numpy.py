"""The parts of NumPy that no dotted name can register."""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.context import active
from tracer.functions.routing.adapters import subclasses
from tracer.functions.routing.adapters.draws import adapt_numpys
from tracer.functions.routing.calls import Callee, question
from tracer.functions.routing.containers import iterated
from tracer.functions.routing.routing import (
    ADAPTERS,
    ARRAY_LIKES,
    ROUTES,
    read,
    route,
    route_decorated,
    special,
    usual_treatment,
    with_arrays,
    with_routed_callbacks,
)
from tracer.functions.state.atoms import is_numeric_array
from tracer.functions.state.handing import VOUCHERS
from tracer.functions.state.hosts import Handover, Kind
from tracer.functions.state.libraries import module_of
from tracer.functions.state.purity import is_pure
from tracer.functions.state.scope import scopes
from tracer.handles.plain import borrow, call_on_values
from tracer.handles.subclassed import SUBCLASS_HOOKS, is_subclassed, names_a_class
from tracer.interop import overrides
from tracer.interop.labelled import Labelled
from tracer.ops.numpy.functional import call_vectorized
from tracer.ops.numpy.polynomials import SERIES_CLASSES, series_value
from tracer.ops.primitives.casts import strong
from tracer.ops.primitives.elementwise import UFUNCS
from tracer.ops.primitives.validity import check_fits
from tracer.ops.tensor.methods import METHODS, Flat
from tracer.tensor import Tensor, is_traced

# Traced values can reach these through a function or an iterator, when no argument is traced.
_RUN_USERS_CODE = (np.apply_along_axis, np.apply_over_axes, np.piecewise, np.fromiter, np.fromfunction)
_EQUALITIES = (np.array_equal, np.array_equiv, np.allclose, np.isclose, np.equal, np.not_equal, math.isclose)


def _traced(function: Any, run: Callable[..., Any]) -> Callee:
    return Callee(function, run, Kind.PURE, takes_tensors=True)


def _ufunc(ufunc: np.ufunc) -> Callable[..., Any]:
    by_form = usual_treatment(ufunc).run

    def run(*args: Any, **kwargs: Any) -> Any:
        is_bare = not kwargs and len(args) == ufunc.nin
        if is_bare and (tensor := next(filter(is_traced, args), None)) is not None:
            return tensor.__array_ufunc__(ufunc, "__call__", *args)
        return by_form(*args, **kwargs)

    general = Callee(ufunc, run, Kind.PURE, takes_tensors=True, prepare=with_arrays)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not kwargs and len(args) == ufunc.nin:
            if (scope := scopes.get()).remakes_constants and ufunc.signature is None:
                args = scope.recorded(*map(scope.memory.live_array, args))
            if type(args[0]) is Tensor and type(args[-1]) in (Tensor, float, int):
                return args[0].__array_ufunc__(ufunc, "__call__", *args)
        return general(*args, **kwargs)

    return call


def _holds_traced(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype == object and any(map(is_traced, value.flat))


def _converting(function: Any) -> Callable[..., Any]:
    """`np.array` or `np.asarray`, also of the user's array-likes, and to and from arrays of objects."""
    callee = _traced(function, functools.partial(_convert, function))

    def call(*args: Any, **kwargs: Any) -> Any:
        if args and (kind := type(args[0])) is not Tensor and kind is not list and not is_subclassed(args[0]):
            if custom := special(args[0], "__array__"):
                args = custom(), *args[1:]
            elif kind in ARRAY_LIKES:
                args = ARRAY_LIKES[kind](iterated(args[0])), *args[1:]
        return callee(*args, **kwargs)

    return call


def _convert(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not active.get():
        return function(*args, **kwargs)
    dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
    if dtype is not None and np.dtype(dtype) == object:
        if overrides.any_traced(args[:1]) and len(args) + len(kwargs) == 2:
            return _as_objects(args[0])
    elif dtype is not None and args and _holds_traced(args[0]):
        args = args[0].tolist(), *args[1:]
    return overrides.call(function, args, kwargs)


def _as_objects(nested: Any) -> Any:
    def blank(part: Any) -> Any:
        if type(part) in (list, tuple):
            return list(map(blank, part))
        return np.empty(part.shape) if type(part) is Tensor else part

    objects = np.empty(np.array(blank(nested), object).shape, object)
    for index in np.ndindex(objects.shape):
        objects[index] = functools.reduce(operator.getitem, index, nested)
    return objects


def _call_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method of a real ndarray, such as `plain.dot(traced)`."""
    array = scopes.get().memory.live_array(method.__self__)
    if method.__name__ == "view" and names_a_class(args, kwargs):
        return SUBCLASS_HOOKS["view"](array, *args, **kwargs)
    if method.__name__ == "astype" and _holds_traced(array):
        return _convert(np.array, array, *args, **kwargs)
    if type(array) is Tensor:
        return getattr(array, method.__name__)(*args, **kwargs)
    if method.__name__ in METHODS and overrides.any_traced([*args, *kwargs.values()]):
        return METHODS[method.__name__](borrow(array), *args, **kwargs)
    if type(method) is types.MethodWrapperType and is_numeric_array(array) and overrides.any_traced(args):
        return getattr(borrow(array), method.__name__)(*args)
    return call_on_values(method, args, kwargs, f"`ndarray.{method.__name__}`")


def _running_users_code(function: Any) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        override = overrides.override_for(function)
        if override is None or not active.get():
            return function(*args, **kwargs)
        args = tuple(with_routed_callbacks(tuple(arg), {})[0] if type(arg) is list else arg for arg in args)
        return overrides.call_form(override, function, *with_routed_callbacks(args, kwargs))

    return _traced(function, run)


def _call_vectorized(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not active.get():
        return function(*args, **kwargs)
    for name in ("otypes", "excluded"):
        if isinstance(setting := read(function, name), set | list):
            scopes.get().contents(setting)
    if scopes.get().records or Handover(scopes.get(), function, args, kwargs).tensors:
        if all(np.asarray(x).dtype.kind in "fciub" for x in (*args, *kwargs.values()) if not overrides.any_traced([x])):
            return call_vectorized(function, route(read(function, "pyfunc")), *scopes.get().memory.live(args), **kwargs)
    return usual_treatment(function)(*args, **kwargs)


def _scalar_type(kind: type) -> Callee:
    """`np.float64(x)` and the like."""

    def convert(*args: Any) -> Any:
        if len(args) != 1 or not is_traced(args[0]):
            return kind(*args)
        check_fits(args[0], kind, is_element=False)
        return np.astype(strong(args[0]), kind)

    return _traced(kind, convert)


def _testing_equality(function: Any, routed: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if (recollections := scopes.get().recollections).numbers and len(args) > 1:
            recollections.on_equality(*args[:2])
        return routed(*args, **kwargs)

    return call


def _with_error_settings(function: Any) -> Callable[..., Any]:
    """Each op records how the settings differ from the caller's, so those are then part of what was read."""

    def call(*args: Any, **kwargs: Any) -> Any:
        scopes.get().reads_error_settings = True
        return function(*args, **kwargs)

    return call


def _ndenumerate(arr: Any) -> Any:
    arr = scopes.get().memory.live_array(arr)
    return ((index, arr[index]) for index in np.ndindex(arr.shape)) if type(arr) is Tensor else np.ndenumerate(arr)


def _nditer(*args: Any, **kwargs: Any) -> Any:
    """Over an array of objects it only hands them on, whatever they hold."""
    is_of_objects = args and type(args[0]) is np.ndarray and args[0].dtype == object
    only_reads = len(args) <= 2 and kwargs.keys() <= {"flags", "order"}
    return (np.nditer if is_of_objects and only_reads else usual_treatment(np.nditer))(*args, **kwargs)


def _is_series(function: Any) -> bool:
    return module_of(function).startswith("numpy.polynomial.") and type(function).__name__ in SERIES_CLASSES


def _adapt(function: Any) -> Any:
    owner, module, name = getattr(function, "__self__", None), module_of(function), getattr(function, "__name__", "")
    if isinstance(owner, np.ufunc) and is_pure(owner):
        method = getattr(np.ufunc, name)
        return _traced(function, lambda *args, **kwargs: overrides.call(method, (owner, *args), kwargs))
    if type(owner) is np.ndarray and is_pure(function):
        return _traced(function, functools.partial(_call_method, function))
    if type(owner) is np.errstate or (module.endswith("_ufunc_config") and hasattr(function, "__wrapped__")):
        return _with_error_settings(route_decorated(function))
    if type(function) is np.vectorize and function.signature is None:
        return functools.partial(_call_vectorized, function)
    if _is_series(function):
        return Callee(function, functools.partial(series_value, function), Kind.PURE, True, knows_objects=True)
    if module.startswith("numpy.testing"):  # no derivative flows into an assertion
        return Callee(function, function, Kind.DISPLAY)
    if module.startswith("numpy.random"):
        return adapt_numpys(function)
    return subclasses.adapt(function)


ARRAY_LIKES.update({Flat: lambda flat: flat.base.flatten(), Labelled: operator.attrgetter("values")})
ADAPTERS["numpy"] = _adapt
VOUCHERS["numpy"] = _is_series
ROUTES.update(
    {
        **{ufunc: _ufunc(ufunc) for ufunc in UFUNCS},
        **{function: _converting(function) for function in (np.array, np.asarray)},
        **{function: _running_users_code(function) for function in _RUN_USERS_CODE},
        **{np.dtype(code).type: _scalar_type(np.dtype(code).type) for code in "?bhilqBHILQefdFD"},
        **{function: _with_error_settings(function) for function in (np.seterr, np.geterr, np.errstate)},
        **{x: Callee(x, x, Kind.PURE, formats=True) for x in (np.array2string, np.array_str, np.array_repr)},
        np.isscalar: np.isscalar,
        np.iterable: lambda y: bool(y.shape) if type(y) is Tensor else np.iterable(y),
        np.vectorize: np.vectorize,
        np.nditer: _nditer,
        np.ndenumerate: _ndenumerate,
        np.get_printoptions: question(np.get_printoptions),
    }
)
ROUTES.update({x: _testing_equality(x, ROUTES.get(x) or usual_treatment(x)) for x in _EQUALITIES})
