"""The standard library."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import heapq
import inspect
import math
import operator
import sys
import types
import typing
import warnings
from typing import Any

from tracer.functions.routing.adapters.builtins.iteration import iterating
from tracer.functions.routing.attributes import attribute
from tracer.functions.routing.calls import Callee, question
from tracer.functions.routing.containers import as_dict, item, iterated
from tracer.functions.routing.routing import ADAPTERS, ARRAY_LIKES, ROUTES, route, usual_treatment
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.hosts import Kind
from tracer.functions.state.scope import scopes
from tracer.handles.plain import call_on_values
from tracer.interop import overrides
from tracer.interop.naming import dotted_name
from tracer.tensor import Tensor

_CALLED_BY_ITERTOOLS = {"dropwhile": 0, "takewhile": 0, "filterfalse": 0, "accumulate": 1, "groupby": 1}
_LOG_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40, "exception": 40, "critical": 50}


def _fsum(terms: Any, /) -> Any:
    """An iterator hides whether its terms are traced."""
    terms = iterated(terms)
    return overrides.call(math.fsum, (terms if type(terms) is Tensor else list(terms),), {})


def _replace(obj: Any, /, **changes: Any) -> Any:
    kept = {field.name: attribute(obj, field.name) for field in dataclasses.fields(obj) if field.init}
    return route(type(obj))(**kept | changes)


def _as_plain_data(make: Any, obj: Any) -> Any:
    """`dataclasses.asdict` or `astuple`."""
    if dataclasses.is_dataclass(obj):
        return make([(x.name, _as_plain_data(make, attribute(obj, x.name))) for x in dataclasses.fields(obj)])
    if type(obj) in (list, tuple):
        return type(obj)(_as_plain_data(make, part) for part in iterated(obj))
    if type(obj) is dict:
        return {key: _as_plain_data(make, part) for key, part in iterated(obj).items()}
    return route(copy.deepcopy)(obj)


def _warn(message: Any, category: Any = None, stacklevel: int = 1, **options: Any) -> None:
    Callee(warnings.warn, warnings.warn, Kind.DISPLAY, callers_up=stacklevel - 1)(message, category, **options)


def _catch_warnings(**options: Any) -> Any:
    if options.get("record"):
        scopes.get().hinder("it records warnings", is_seen=True)
    return usual_treatment(warnings.catch_warnings)(**options)


def _adapt_logging(function: Any) -> Any:
    name, logger = _by_name(function), getattr(function, "__self__", sys.modules["logging"].root)
    if name in ("getLogger", "isEnabledFor", "getEffectiveLevel"):
        return question(function)
    if name not in (*_LOG_LEVELS, "log") or not hasattr(logger, "isEnabledFor"):
        return None

    def log(*args: Any, **kwargs: Any) -> None:
        level = _LOG_LEVELS.get(name) or (args[0] if args else kwargs.get("level"))
        # Logging at a disabled level leaves a trace pure.
        if not logger.hasHandlers() or question(logger.isEnabledFor)(level):
            Callee(function, function, Kind.DISPLAY)(*args, **kwargs)

    return log


def _calling_method(make: Any, args: tuple[Any, ...]) -> Any:
    """From how a `methodcaller` is pickled: with keywords, `make` is a partial that holds them and the name."""
    name, named = (make.args[0], make.keywords) if type(make) is functools.partial else (args[0], {})
    args = args if named else args[1:]
    if not is_atom((*args, *named.values())):
        return None
    return lambda owner, /: route(attribute(owner, name))(*args, **named)


def _adapt_operator(function: Any) -> Any:
    if type(function) is operator.methodcaller:
        return _calling_method(*scopes.get().pin(function).__reduce__()[:2])
    if type(function) not in (operator.attrgetter, operator.itemgetter):
        return None
    keys = scopes.get().pin(function).__reduce__()[1]

    def get(owner: Any, key: Any) -> Any:
        is_item = type(function) is operator.itemgetter
        return item(owner, key) if is_item else functools.reduce(attribute, key.split("."), owner)

    return lambda owner, /: get(owner, keys[0]) if len(keys) == 1 else tuple(get(owner, key) for key in keys)


def _adapt_itertools(function: Any) -> Any:
    name = _by_name(function)
    if name == "from_iterable":
        return lambda iterables, /: function(map(iterated, iterated(iterables)))
    if name == "starmap":
        return lambda f, rows, /: function(route(f), map(iterated, iterated(rows)))
    return function if name == "repeat" else iterating(function, _CALLED_BY_ITERTOOLS.get(name))


def _adapt_typing(function: Any) -> Any:
    """`Box[float](...)`."""
    origin = typing.get_origin(function)
    return route(origin) if isinstance(origin, type) and issubclass(origin, typing.cast(type, typing.Generic)) else None


def _on_values(function: Any) -> Callee:
    name = f"`{dotted_name(function)}`"
    return dataclasses.replace(usual_treatment(function), run=lambda *a, **k: call_on_values(function, a, k, name))


def _displaying(*names: str) -> Any:
    def adapt(function: Any) -> Any:
        return Callee(function, function, Kind.DISPLAY) if _by_name(function) in names else None

    return adapt


def _inspecting(inspector: Any) -> Callee:
    """It must see a function as it is, and not its routed form."""
    return dataclasses.replace(usual_treatment(inspector), run=inspector)


def _of_parameters(inspector: Any) -> Any:
    """A method's parameters do not depend on its object, which may hold traced values."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is types.MethodType:
            args = types.MethodType(attribute(args[0], "__func__"), object), *args[1:]
        return _inspecting(inspector)(*args, **kwargs)

    return call


def _by_name(function: Any) -> str:
    return getattr(function, "__name__", "")


ARRAY_LIKES[collections.deque] = list
ADAPTERS.update(
    logging=_adapt_logging,
    inspect=_inspecting,
    operator=_adapt_operator,
    typing=_adapt_typing,
    statistics=_on_values,
    itertools=_adapt_itertools,
    json=lambda f: Callee(f, f, Kind.PURE, formats=True) if _by_name(f) == "dumps" else _displaying("dump")(f),
    pprint=lambda f: (
        Callee(f, f, Kind.PURE, formats=True) if _by_name(f) == "pformat" else _displaying("pprint", "pp")(f)
    ),
    os=lambda function: question(function) if _by_name(function) == "getenv" else None,
    _csv=_displaying("writerow", "writerows"),
    tqdm=_displaying("write", "set_postfix", "set_description"),
)
_ROUTES: dict[Any, Any] = {
    **{x: x for x in (functools.partial, types.MethodType, types.SimpleNamespace, typing.cast, sys.exc_info)},
    collections.deque: iterating(collections.deque),
    collections.OrderedDict: lambda *args, **named: collections.OrderedDict(as_dict(*args, **named)),
    collections.defaultdict: lambda make=None, /, *a, **k: collections.defaultdict(make, as_dict(*a, **k)),
    functools.reduce: lambda f, values, *first: functools.reduce(route(f), iterated(values), *first),
    **{x: _of_parameters(x) for x in (inspect.signature, inspect.getfullargspec)},
    math.fsum: _fsum,
    math.prod: iterating(math.prod),
    heapq.nlargest: lambda n, iterable, key=None: route(sorted)(iterable, key=key, reverse=True)[: max(n, 0)],
    heapq.nsmallest: lambda n, iterable, key=None: route(sorted)(iterable, key=key)[: max(n, 0)],
    dataclasses.replace: _replace,
    dataclasses.fields: dataclasses.fields,
    dataclasses.is_dataclass: dataclasses.is_dataclass,
    dataclasses.asdict: lambda obj, *, dict_factory=dict: _as_plain_data(route(dict_factory), obj),
    dataclasses.astuple: lambda obj, *, tuple_factory=tuple: _as_plain_data(
        lambda pairs: route(tuple_factory)([value for _, value in pairs]), obj
    ),
    warnings.warn: _warn,
    warnings.catch_warnings: _catch_warnings,
}
ROUTES.update(_ROUTES)
