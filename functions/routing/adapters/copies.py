"""`copy.copy` and `copy.deepcopy`. Plain objects are copied part by part, so that each part may be a tensor."""

from __future__ import annotations

import copy
import types
from typing import Any

import numpy as np

from tracer.functions.routing.calls import Callee
from tracer.functions.routing.routing import ROUTES, read, special
from tracer.functions.state.atoms import is_atom, is_numeric_array
from tracer.functions.state.handing import attributes_of, blank_like, filled, guard_whole
from tracer.functions.state.hosts import Kind
from tracer.functions.state.leaks import Replacer
from tracer.functions.state.libraries import compiled_base, is_fixed, is_own
from tracer.functions.state.scope import scopes
from tracer.handles.plain import adopt
from tracer.tensor import Tensor
from tracer.values.text import Text

_PROTOCOL = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs__", "__getnewargs_ex__")
_OWN_WAYS = frozenset({*_PROTOCOL, "__copy__", "__deepcopy__", "__getattr__", "__new__"})


class _NotPlain(Exception):
    pass


def _is_plain_instance(value: Any) -> bool:
    kind = type(value)
    if kind is types.SimpleNamespace:
        return True
    is_usual = all(_OWN_WAYS.isdisjoint(vars(base)) for base in kind.__mro__[:-1])
    return is_usual and compiled_base(kind) is object and not is_own(value)


def _by_parts(value: Any, memo: dict[int, Any]) -> Any:
    scope = scopes.get()
    kind = type(value := scope.memory.live_array(value))
    if id(value) in memo:
        return memo[id(value)]
    if is_atom(value) or is_fixed(value) or kind in (Text, types.FunctionType):
        return value
    memo.setdefault(id(memo), []).append(value)  # so that no id is reused
    if kind is Tensor or (kind is np.ndarray and is_numeric_array(value)):
        return memo.setdefault(id(value), adopt(copy.deepcopy(value)) if value.shape else copy.deepcopy(value))
    if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields") and not hasattr(value, "__dict__")):
        return tuple.__new__(kind, [_by_parts(part, memo) for part in scope.contents(value)])
    if kind is list:
        memo[id(value)] = elements = list[Any]()
        elements += (_by_parts(part, memo) for part in scope.contents(value))
        return elements
    if kind is dict:
        memo[id(value)] = items = dict[Any, Any]()
        items.update((_by_parts(key, memo), _by_parts(part, memo)) for key, part in scope.contents(value).items())
        return items
    if kind is types.MethodType:
        return types.MethodType(read(value, "__func__"), _by_parts(read(value, "__self__"), memo))
    if kind in (set, frozenset) and is_atom(tuple(members := scope.contents(value))):
        return memo.setdefault(id(value), kind(members))
    if not _is_plain_instance(value):
        raise _NotPlain
    memo[id(value)] = made = blank_like(value)
    return filled(made, {name: _by_parts(part, memo) for name, part in attributes_of(scope, value).items()})


def _whole(x: Any, memo: Any = None) -> Any:
    """The arrays in a copy are fresh, so traced values may be written into them."""
    if scopes.get().memory.written:
        guard_whole(scopes.get(), [(x, "what is copied")])
    memo = {} if memo is None else memo
    known = set(memo)
    result = copy.deepcopy(x, memo)
    fresh = [value for key, value in memo.items() if key not in known and type(value) is np.ndarray]
    return Replacer(lambda stand_in: stand_in, {id(value): adopt(value) for value in fresh})(result)


def _deepcopy(x: Any, memo: Any = None) -> Any:
    if memo is None:
        try:
            return _by_parts(x, {})
        except _NotPlain:
            pass
    return Callee(copy.deepcopy, _whole, Kind.PURE, takes_tensors=True)(x, memo)


def _copy(x: Any) -> Any:
    if custom := special(x, "__copy__"):
        return custom()
    if not is_fixed(x) and _is_plain_instance(x):
        return filled(blank_like(x), attributes_of(scopes.get(), x))
    return Callee(copy.copy, lambda x: adopt(copy.copy(x)), Kind.PURE, takes_tensors=True)(x)


ROUTES.update({copy.copy: _copy, copy.deepcopy: _deepcopy})
