"""NumPy's other functions on instances.

Most convert their arguments and compute on the bare arrays, as their traced forms do. Some call a method or an operator
that the class has redefined, and so mean something else for it: `np.mean` of a masked array, or `np.diff` of one with
units. Which it is, and whether the result keeps the class, NumPy itself says when it is tried on a *probe*.
"""

from __future__ import annotations

import functools
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs, active
from tracer.functions.routing.adapters.subclasses.instances import (
    as_array,
    bare_of,
    bared,
    call_method,
    derived,
    mapped,
)
from tracer.functions.routing.adapters.subclasses.ufuncs import call_ufunc, overriders
from tracer.functions.routing.routing import route
from tracer.functions.routing.users_code import route_function
from tracer.functions.state.libraries import module_of, package_of
from tracer.functions.state.purity import has_form
from tracer.handles.plain import call_on_values
from tracer.handles.subclassed import any_subclassed, class_of, has_own_arithmetic, is_subclassed, overrides_member
from tracer.interop.naming import dotted_name
from tracer.interop.overrides import rebuilt
from tracer.tensor import Tensor, peek
from tracer.values.sizes import Size

_DISPATCHED = type(np.sum)
_NO_BEHAVIOUR = frozenset(
    """
    shape dtype __array_finalize__ __array_function__ __array_priority__ __array_wrap__ __class__ __class_getitem__
    __delattr__ __doc__ __getattribute__ __hash__ __init__ __init_subclass__ __new__ __setattr__ __subclasshook__
    """.split()
)
"""The members that a probe keeps as they are, whatever its class does with them."""


def call(function: Any, args: Sequence[Any], kwargs: Attrs) -> Any:
    """Call a library's function that is given an instance. Gives `NotImplemented` if it is to get a real one."""
    owner = getattr(function, "__self__", None)
    if not active.get():
        return NotImplemented
    if type(function) is np.ufunc:
        return call_ufunc(function, "__call__", args, kwargs)
    if type(owner) is np.ufunc:
        return call_ufunc(owner, function.__name__, args, kwargs)
    if getattr(function, "__objclass__", None) is np.ufunc:
        return call_ufunc(args[0], function.__name__, args[1:], kwargs)
    if package_of(module_of(function)) == "numpy":
        if has_form(function):
            return call_function(function, args, kwargs)
        if type(function) is types.FunctionType and function.__name__.startswith("_"):  # a part of one that is followed
            return route_function(function)(*args, **kwargs)
    elif has_form(function) and not any(has_own_arithmetic(class_of(x)) for x in _instances(args, kwargs)):
        return route(function)(*bared(tuple(args)), **bared(kwargs))
    return NotImplemented


def _instances(args: Sequence[Any], kwargs: Attrs) -> Iterator[Any]:
    leaves: list[Any] = []
    mapped(leaves.append, (tuple(args), kwargs))
    return filter(is_subclassed, leaves)


def call_function(function: Any, args: Sequence[Any], kwargs: Attrs) -> Any:
    instances = list(_instances(args, kwargs))
    asked = overriders(instances, "__array_function__") if type(function) is _DISPATCHED else []
    kinds = tuple(dict.fromkeys(map(class_of, instances)))
    for operand in asked:
        result = call_method(operand, "__array_function__", function, kinds, tuple(args), kwargs)
        if result is not NotImplemented:
            return result
    if asked:
        raise TypeError(f"no implementation found for '{dotted_name(function)}' on types {list(kinds)}")
    return inherited_function(None, function, kinds, args, kwargs)


def inherited_function(owner: Any, function: Any, kinds: Any, args: Sequence[Any], kwargs: Attrs) -> Any:
    """`ndarray.__array_function__`."""
    implementation = getattr(function, "__wrapped__", function)
    source = route_function(implementation) if type(implementation) is types.FunctionType else None
    return as_numpy_would(function, route(function), source, args, kwargs)


def as_numpy_would(function: Any, on_bare: Any, source: Any, args: Sequence[Any], kwargs: Attrs) -> Any:
    """Call `function`. `on_bare` does that for bare arrays, and `source` is its routed Python, if it has any."""
    given = tuple(args), kwargs
    if not any_subclassed((*args, *kwargs.values())):
        return on_bare(*args, **kwargs)
    try:
        probes, named = mapped(_probe, given)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            pattern = function(*probes, **named)
    except _Redefined:
        if source is not None:
            return source(*args, **kwargs)
        return call_on_values(
            function, args, kwargs, f"`{dotted_name(function)}`, which is given a subclass of ndarray"
        )
    except Exception:  # if the cause is not in the probes, the call itself will raise it
        pattern = None
    positional, named = bared(given)
    return _dressed(on_bare(*positional, **named), pattern)


def _dressed(result: Any, pattern: Any) -> Any:
    """The result of the bare arrays, with the classes that the probes have given theirs."""
    if isinstance(pattern, list | tuple) and isinstance(result, list | tuple):
        return rebuilt(result, map(_dressed, result, pattern))
    if not issubclass(type(pattern), _Probe):
        return result
    if pattern.is_argument:
        return pattern.parent
    if pattern.is_wrapped:
        return call_method(pattern.parent, "__array_wrap__", as_array(result), None, False)
    return derived(pattern.__class__, result, pattern.parent)


class _Redefined(BaseException):
    """NumPy has used a member of a probe that its class redefines. No `except` of NumPy's is to catch this."""


class _Probe(np.ndarray[Any, Any]):
    """Passes for an instance of a class, but runs none of its code."""

    parent: Any = None
    """The instance that it was made from."""
    is_argument = is_wrapped = False

    def __array_finalize__(self, parent: Any) -> None:
        self.parent = parent.parent if issubclass(type(parent), _Probe) else None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        wrapped = np.asarray(array).view(type(self))
        wrapped.parent, wrapped.is_wrapped = self.parent, True
        return wrapped


def _give_up(*args: Any, **kwargs: Any) -> Any:
    raise _Redefined


@functools.lru_cache(maxsize=256)
def _probe_class(kind: Any) -> type:
    redefined = {name for name in dir(np.ndarray) if name not in _NO_BEHAVIOUR and overrides_member(kind, name)}
    if overrides_member(kind, "__array_wrap__"):  # it is told which ufunc has made the result, and from what
        redefined.add("__array_ufunc__")
    members = {name: _give_up if callable(getattr(np.ndarray, name)) else property(_give_up) for name in redefined}
    priority = kind.__array_priority__ if overrides_member(kind, "__array_priority__") else 0.0
    # NumPy asks `isinstance` of its own subclasses, and then uses members that ndarray lacks.
    own = {"__class__": property(lambda _: kind), "__array_priority__": priority, "__getattr__": _missing_from(kind)}
    return type("Probe", (_Probe,), members | own)


def _missing_from(kind: type) -> Callable[[Any, str], Any]:
    return lambda self, name: _give_up() if hasattr(kind, name) else object.__getattribute__(self, name)


def _probe(value: Any) -> Any:
    """What to try NumPy on in place of an argument. It is a copy, since NumPy may write into it."""
    if callable(value) and not isinstance(value, type | np.ndarray):
        return _give_up  # the user's function must not be called twice
    bare = bare_of(value)
    if type(bare) is Tensor and (example := peek(bare)) is None:
        ones = np.ones([1 if type(n) is Size else n for n in bare.shape], bare.dtype)
        bare = ones.item() if bare.weak else ones
    elif type(bare) is Tensor:
        bare = example
    bare = bare.copy("K") if type(bare) is np.ndarray else bare
    if not is_subclassed(value):
        return bare
    probe: Any = np.asarray(bare).view(_probe_class(class_of(value)))
    probe.parent, probe.is_argument = value, True
    return probe
