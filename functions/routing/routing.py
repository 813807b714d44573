"""`route`: swap a callable for its traced form, follow Python code, and see to the calls of libraries."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.context import active
from tracer.errors import TracerError, library_caller
from tracer.functions.routing.calls import Callee, question
from tracer.functions.routing.users_code import route_function
from tracer.functions.state.accesses import CELL, MISSING, OF_CLASS, STORED
from tracer.functions.state.contents import content_of, same_content
from tracer.functions.state.handing import guard_whole, with_stand_ins
from tracer.functions.state.hosts import Kind
from tracer.functions.state.libraries import (
    WRAPPED_FUNCTIONS,
    class_attribute,
    compiled_base,
    container_type,
    is_followed,
    is_frozen_class,
    is_librarys_class,
    is_own_module,
    module_of,
    package_of,
)
from tracer.functions.state.purity import has_form, is_pure, passes_tensors
from tracer.functions.state.scope import scopes
from tracer.functions.state.substitutes import key_of, substitutes, suspended
from tracer.handles.plain import call_on_values
from tracer.handles.subclassed import SUBCLASS_HOOKS, class_of, is_subclassed
from tracer.interop import overrides
from tracer.interop.labelled import Labelled
from tracer.interop.naming import dotted_name
from tracer.tensor import Tensor

ROUTES: dict[Any, Callable[..., Any]] = {}
"""What to call in place of each long-lived library callable. Adapters fill it, and so does `route`."""
ADAPTERS: dict[str, Callable[[Any], Any]] = {}
"""By package: what gives the routed form of one of its callables, or `None` for the usual treatment."""
SPECIAL_METHODS: dict[str, Callable[[Any, str], Any]] = {}
"""By package: what gives the routed form of an object's special method, bound, or `None` for the usual treatment.
A name such as `numpy.sum` asks for the method that NumPy's function hands the object to."""
ARRAY_LIKES: dict[type, Callable[[Any], Any]] = {}
"""What NumPy takes as arrays, but traced forms do not, and how to convert each."""

_LONG_LIVED = (np.ufunc, type(np.sum), type, types.BuiltinFunctionType, types.FunctionType)
_COMPILED_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_NUMPYS_PROTOCOLS = ("__array_ufunc__", "__array_function__", "__array_wrap__", "__array_priority__")
_CALLBACKS = (types.FunctionType, types.MethodType, types.BuiltinFunctionType, functools.partial)


def route(function: Any) -> Any:
    """What to call in place of `function` so that traced values survive, and all that it does is seen."""
    if substitutes.pairs and (replaced := _substituted(function)) is not None:
        return replaced
    kind = type(function)
    if kind in _LONG_LIVED and (known := ROUTES.get(function)) is not None:
        return known
    if is_followed(function):
        name = function.__code__.co_qualname
        if name == "singledispatch.<locals>.dispatch":  # which only keeps weak caches
            return question(function)
        if name == "__create_fn__.<locals>.__init__":
            return functools.partial(_initialise_dataclass, function)
        return route_function(function)
    if kind is types.MethodType:
        if type(function.__self__) is Tensor:
            return Callee(function, function, Kind.PURE, takes_tensors=True)
        inner, owner = read(function, "__func__"), read(function, "__self__")
        if _is_followed_within(inner) or (type(inner) is not types.FunctionType and hasattr(inner, "__wrapped__")):
            return types.MethodType(route(inner), owner)
    elif kind is types.BuiltinMethodType or kind is types.MethodWrapperType:
        owner = read(function, "__self__")
        if function.__name__ == "__call__" and type(owner) in _LONG_LIVED and type(owner) is not type:
            return route(owner)
    elif kind is functools.partial:
        named = scopes.get().contents(read(function, "keywords"))
        return functools.partial(route(read(function, "func")), *read(function, "args"), **named)
    elif call := special(function, "__call__"):
        return call
    elif typing.is_typeddict(function):
        return route(dict)
    elif issubclass(kind, type) and _is_constructed_here(function):
        return functools.partial(construct, function)
    return _route_library(function) if callable(function) else function


def _substituted(function: Any) -> Any:
    """The routed form of its replacement, if it has one. A method's may have been given for its whole class."""
    original, is_bound = function, type(function) in (types.MethodType, types.BuiltinMethodType)
    if is_bound and substitutes.replacement_of(function) is None:
        original = getattr(function, "__func__", None) or getattr(type(function.__self__), function.__name__, None)
    if (replacement := substitutes.replacement_of(original)) is None:
        return None
    scopes.get().anchor(replacement, "a replacement")
    owner = () if original is function else (read(function, "__self__"),)
    return functools.partial(_call_replacement, key_of(original), replacement, *owner)


def _call_replacement(key: Any, replacement: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = suspended.set((*suspended.get(), key))
    try:
        return route(replacement)(*args, **kwargs)
    finally:
        suspended.reset(token)


def read(owner: Any, name: str) -> Any:
    return scopes.get().read_attribute(owner, name)


def special(owner: Any, name: str) -> Any:
    """The routed form of a special method of `owner`, bound, if its code is followed or an adapter has one."""
    kind: Any = class_of(owner)
    if is_frozen_class(kind):
        return None
    if type(method := class_attribute(kind.__mro__, name)) is property and is_followed(method.fget):
        getter = read(scopes.get().read(kind, OF_CLASS, name, method), "fget")  # which hands on another's method
        return lambda *args, **kwargs: route(route(getter)(owner))(*args, **kwargs)
    if not is_users_method(method, name):
        if getattr(method, "__objclass__", None) is np.ndarray and is_subclassed(owner):
            return SUBCLASS_HOOKS["inherited"](owner, name)
        return (adapter := _adapter_of_special_methods(kind)) and adapter(owner, name)
    method = scopes.get().read(kind, OF_CLASS, name, method)
    is_plain = is_followed(method) and not substitutes.pairs
    return types.MethodType(route_function(method) if is_plain else route(method), owner)


@functools.lru_cache(maxsize=1024)
def _adapter_of_special_methods(kind: Any) -> Any:
    return next(filter(None, (SPECIAL_METHODS.get(package_of(base.__module__)) for base in kind.__mro__)), None)


def is_users_method(method: Any, name: str) -> bool:
    """Whether it is followed, or a compiled one under another name, as in `__getattr__ = dict.get`."""
    return method.__name__ != name if type(method) in _COMPILED_METHODS else _is_followed_within(method)


def _is_followed_within(function: Any) -> bool:
    """Whether it is followed, or is so beneath the decorator `np.errstate`."""
    is_decorated = type(function) is types.FunctionType and function.__code__.co_qualname.startswith("errstate.")
    return is_followed(getattr(function, "__wrapped__", None) if is_decorated else function)


def as_integer(value: Any) -> Any:
    """`value`, or what its own `__index__` gives."""
    if type(value) is int or is_subclassed(value):
        return value
    return value if (custom := special(value, "__index__")) is None else custom()


def as_array(value: Any) -> Any:
    """`value`, or what its own `__array__` gives, if that is all that NumPy would ask of it."""
    if is_subclassed(value) or (custom := special(value, "__array__")) is None:
        return value
    return value if any(hasattr(type(value), name) for name in _NUMPYS_PROTOCOLS) else custom()


def with_arrays(function: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of a NumPy call. The functions that are also methods first try the method of their first."""
    kept = module_of(getattr(function, "__wrapped__", function)).endswith(".fromnumeric")
    return (*args[:kept], *map(as_array, args[kept:]))


def with_routed_callbacks(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    def routed(value: Any) -> Any:
        return route(value) if type(value) in _CALLBACKS else value

    return list(map(routed, args)), {key: routed(value) for key, value in kwargs.items()}


# Classes


def _is_constructed_here(kind: type) -> bool:
    if type(kind).__call__ is not type.__call__ or passes_tensors(kind):
        return False
    methods = (class_attribute(kind.__mro__, "__init__"), getattr(kind, "__new__", None))
    return any(map(is_followed, methods)) or not (is_librarys_class(kind) or is_frozen_class(kind))


def construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`type.__call__`, with `__new__` and `__init__` routed."""
    if kind.__new__ is object.__new__:
        is_bare = kind.__init__ is object.__init__
        instance = kind(*args, **kwargs) if is_bare else object.__new__(kind)
    else:
        instance = route(read(kind, "__new__"))(kind, *args, **kwargs)
    made: Any = class_of(instance)
    if isinstance(instance, kind) and (initialise := made.__init__) is not object.__init__:
        initialise = scopes.get().read(made, OF_CLASS, "__init__", initialise)
        if (result := route(initialise.__get__(instance))(*args, **kwargs)) is not None:
            raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    if is_followed(getattr(kind, "__del__", None)):
        scopes.get().hinder(f"it makes an object with `{kind.__name__}.__del__`, which a replay would not run")
    return instance


def _initialise_dataclass(initialise: Any, instance: Any, /, *args: Any, **kwargs: Any) -> None:
    """What the `__init__` that `dataclasses` writes does. It has no source."""
    owner: Any = next(base for base in type(instance).__mro__ if vars(base).get("__init__") is initialise)
    try:
        given = inspect.signature(initialise).bind(instance, *args, **kwargs).arguments
    except TypeError:
        given = None
    if given is None:
        initialise(instance, *args, **kwargs)  # raises Python's own error
        return
    fields, only_for_init = dataclasses.fields(owner), []
    assign = route(object.__setattr__ if owner.__dataclass_params__.frozen else setattr)
    for name, field in owner.__dataclass_fields__.items():
        if field not in fields:
            only_for_init += [given.get(name, field.default)] if name in initialise.__code__.co_varnames else []
        elif name in given:
            assign(instance, name, given[name])
        elif field.default_factory is not dataclasses.MISSING:
            assign(instance, name, route(field.default_factory)())
        elif field.default is not dataclasses.MISSING and (field.init or hasattr(owner, "__slots__")):
            assign(instance, name, scopes.get().read(field, STORED, "default", field.default))
    if "__post_init__" in initialise.__code__.co_names:
        (special(instance, "__post_init__") or instance.__post_init__)(*only_for_init)


# Libraries


def _route_library(function: Any) -> Any:
    package = package_of(module := module_of(function))
    if is_own_module(module):
        return _route_own(function)
    owner = getattr(function, "__self__", None)
    scopes.get().keepers.before_use(function if owner is None else owner)
    base = container_type(owner) or compiled_base(type(owner))
    adapter = ADAPTERS.get("builtins" if owner is not None and base.__module__ == "collections" else package)
    routed = (adapter and adapter(function)) or usual_treatment(function)
    is_global = isinstance(owner, types.ModuleType | None) and "<" not in getattr(function, "__qualname__", "")
    if type(function) in _LONG_LIVED and is_global and not getattr(function, "__closure__", None):
        ROUTES[function] = routed
    return routed


def _route_own(function: Any) -> Any:
    """Our transforms route what they hold when they call it. By then it must have its place."""
    scope = scopes.get()
    if scope.records and type(function) is not types.FunctionType and scope.is_outer(function):
        held = getattr(function, "__dict__", {})
        for name in held.keys() & WRAPPED_FUNCTIONS:
            read(function, name)
        if "_options" in held:
            guard_whole(scope, [(read(function, name), name) for name in ("_options", "_transform")])
        else:
            scope.pin(function)
    is_idle = not scope.records and not scope.memory.written
    return function if is_idle or getattr(function, "passes_arguments_on", False) else _on_stand_ins(function)


def _on_stand_ins(function: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        copies: list[Any] = []
        positional, named = with_stand_ins((args, kwargs), copies)
        before = list(map(content_of, copies))
        result = function(*positional, **named)
        if not all(map(same_content, map(content_of, copies), before)):
            raise TracerError("a transformed function changes a container that it is given.", "Return a new one.")
        return result

    return call


def usual_treatment(function: Any) -> Callee:
    if has_form(function):
        prepare = with_arrays if type(function) is type(np.sum) else None
        return Callee(function, functools.partial(_call_form, function), Kind.PURE, takes_tensors=True, prepare=prepare)
    if passes_tensors(function):
        return Callee(function, functools.partial(call_back, function), Kind.PURE, takes_tensors=True)
    kind = Kind.PURE if is_pure(function) or isinstance(function, enum.EnumType) else Kind.UNKNOWN
    if package_of(module_of(function)) in sys.stdlib_module_names and kind is Kind.UNKNOWN:
        # Python's own functions mostly pass objects along, and must not strip a handle.
        return Callee(function, functools.partial(call_back, route_decorated(function)))
    return Callee(function, functools.partial(call_on_real_arrays, route_decorated(function)), kind)


def route_decorated(wrapper: Any) -> Any:
    """A library's wrapper around the routed form of the user's function, or any other callable as it is."""
    inner = getattr(wrapper, "__wrapped__", None)
    if type(wrapper) is not types.FunctionType or not is_followed(inspect.unwrap(wrapper)):
        return wrapper
    routed = route(read(wrapper, "__wrapped__"))
    cells = tuple(types.CellType(routed) if CELL.get(x, MISSING) is inner else x for x in wrapper.__closure__ or ())
    changed = types.FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, cells)
    changed.__kwdefaults__ = wrapper.__kwdefaults__
    return changed


def call_back(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    positional, named = with_routed_callbacks(args, kwargs)
    return function(*positional, **named)


def _call_form(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not active.get():
        return function(*args, **kwargs)
    if args and type(args[0]) in ARRAY_LIKES and type(args[0]) is not Labelled:
        args = ARRAY_LIKES[type(args[0])](args[0]), *args[1:]
    elif args and type(args[0]) is not Tensor and (adapter := _adapter_of_special_methods(type(args[0]))):  # type: ignore[arg-type]
        if method := adapter(args[0], f"numpy.{getattr(function, '__name__', '')}"):
            return method(*args[1:], **kwargs)
    return overrides.call(function, args, kwargs)


def call_on_real_arrays(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not active.get():
        return function(*args, **kwargs)
    positional, named = with_routed_callbacks(args, kwargs)
    if _is_python(function) and overrides.any_traced([*positional, *named.values()]):
        return function(*positional, **named)  # its own NumPy calls may well be traceable
    return call_on_values(function, positional, named, library_caller() or f"`{dotted_name(function)}`")


def _is_python(function: Any) -> bool:
    entry = function.__init__ if isinstance(function, type) else getattr(function, "__func__", function)  # type: ignore[misc]
    return types.FunctionType in (type(entry), type(class_attribute(type(entry).__mro__, "__call__")))
