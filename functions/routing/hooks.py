"""What recompiled code calls in place of a bare variable, attribute, subscript or operator.

Each does just what Python would, except that the user's own methods are routed, fresh arrays
become handles, and a running trace may lend a tensor for a captured number.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.functions.routing.builtins import BUILTINS, apparent_type, pattern_class
from tracer.functions.routing.objects import assigned, entered, get_attribute, iterated, set_attribute, special
from tracer.functions.routing.routing import library_routes, route
from tracer.functions.routing.users_code import users_method
from tracer.functions.state.libraries import is_users_class
from tracer.functions.state.observing import observers
from tracer.handles.plain import adopt, call_on_values
from tracer.interop import labelled, overrides
from tracer.interop.exchange import is_pandas
from tracer.ops.scipy.sparse import is_sparse_matrix, sparse_product
from tracer.ops.tensor.subscripts import getitem
from tracer.tensor import Tensor, is_traced

__all__ = ["assigned", "attribute", "entered", "iterated", "pattern_class", "route", "subscripted", "variable"]

ACTS_FOR_USER = True
"""Tells a symbolic size that a comparison made here is the user's own."""

_CONTAINERS = frozenset({Tensor, list, tuple, dict, str, range})
_FAMILIAR = _CONTAINERS | {np.ndarray, np.float64, np.float32, np.int64, float, int, bool, complex, types.ModuleType}


def variable(name: str, value: Any) -> Any:
    watching = observers.get()
    return watching[-1].on_read(None, name, value) if watching else value


def attribute(owner: Any, name: str) -> Any:
    if type(owner) not in _FAMILIAR:
        value = get_attribute(owner, name)
    else:
        value = apparent_type(owner) if name == "__class__" else getattr(owner, name)
    watching = observers.get()
    return watching[-1].on_read(owner, name, value) if watching else value


class _ArraySubscripts:
    """A real ndarray, for an index or a value that may be traced."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> Any:
        if type(index) is int:
            return self.array[index]
        if overrides.any_traced([index]) and self.array.dtype.kind in "fciub":
            return getitem(self.array, index)
        return call_on_values(operator.getitem, (self.array, index), {}, "an array of objects")

    def __setitem__(self, index: Any, value: Any) -> None:
        if self.array.dtype == object:
            self.array[index] = value
        else:
            overrides.write(self.array, index, value)


class _RoutedSubscripts:
    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, index: Any) -> Any:
        return (users_method(type(self.owner), "__getitem__") or operator.getitem)(self.owner, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        (users_method(type(self.owner), "__setitem__") or operator.setitem)(self.owner, index, value)

    def __delitem__(self, index: Any) -> None:
        del self.owner[index]


class _IndexTricks(_RoutedSubscripts):
    """`np.r_`, `np.c_` and `np.mgrid`, whose subscripts are calls."""

    def __getitem__(self, index: Any) -> Any:
        override = overrides.override_for(self.owner)
        if override is not None and overrides.any_traced([(index,)]):
            return override.form(index)
        return call_on_values(operator.getitem, (self.owner, index), {}, "an index trick")


def subscripted(owner: Any) -> Any:
    kind = type(owner)
    if kind in _CONTAINERS:
        return owner
    if kind is np.ndarray:
        return _ArraySubscripts(owner)
    if owner is np.r_ or owner is np.c_ or owner is np.mgrid or owner is np.ogrid:
        return _IndexTricks(owner)
    return _RoutedSubscripts(owner) if is_users_class(kind) and not isinstance(owner, type) else owner


def _fresh(result: Any, *operands: Any) -> Any:
    """NumPy's operators give new arrays, except for those that work in place."""
    return result if any(result is operand for operand in operands) else adopt(result)


def _is_sparse_product(name: str, a: Any, b: Any) -> bool:
    sparse, dense = (a, b) if is_traced(b) else (b, a)
    if not (is_traced(dense) and dense.shape and is_sparse_matrix(sparse)):
        return False
    return name == "__matmul__" or (name == "__mul__" and hasattr(sparse, "getrow"))  # the older kind's `*`


def _binary(native: Callable[[Any, Any], Any], names: tuple[str, ...], reflected: str) -> Callable[[Any, Any], Any]:
    def hook(a: Any, b: Any) -> Any:
        if type(a) in _FAMILIAR and type(b) in _FAMILIAR:
            result = native(a, b)
            return _fresh(result, a) if type(result) is np.ndarray else result
        if _is_sparse_product(names[-1], a, b):
            return sparse_product(a, b)
        if is_pandas(a) and (type(b) is labelled.Labelled or overrides.any_traced([b])):
            # These operators of pandas never give way.
            if native is operator.matmul:
                return labelled.call(np.matmul, (a, b), {})
            if len(names) > 1 and type(a) is not labelled.Labelled:
                return labelled.call(native, (a, b), {})
        # Python lets a subclass on the right go first; that rare case is left to it.
        if type(a) is type(b) or not isinstance(b, type(a)):
            name = next((name for name in names if hasattr(type(a), name)), names[0])
            if (method := users_method(type(a), name)) and (result := method(a, b)) is not NotImplemented:
                return result
            if type(a) in (float, int) and (method := users_method(type(b), reflected)):
                if (result := method(b, a)) is not NotImplemented:
                    return result
        result = native(a, b)
        return result if is_users_class(type(a)) or is_users_class(type(b)) else _fresh(result, a)

    return hook


def _unary(name: str) -> Callable[[Any], Any]:
    native, routed = getattr(operator, name), special(name)
    return lambda a: _fresh(native(a)) if type(a) in _FAMILIAR else routed(a)


# The hooks for operators are named after the classes of their syntax nodes.
_ARITHMETIC = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "MatMult": "matmul", "Div": "truediv", "FloorDiv": "floordiv",
    "Mod": "mod", "Pow": "pow", "LShift": "lshift", "RShift": "rshift", "BitOr": "or", "BitXor": "xor", "BitAnd": "and",
}  # fmt: skip
_COMPARISONS = {"Eq": "eq eq", "NotEq": "ne ne", "Lt": "lt gt", "LtE": "le ge", "Gt": "gt lt", "GtE": "ge le"}

for _node, _name in _ARITHMETIC.items():
    _plain, _in_place, _reflected = f"__{_name}__", f"__i{_name}__", f"__r{_name}__"
    globals()[_node] = _binary(getattr(operator, _plain), (_plain,), _reflected)
    globals()[f"InPlace{_node}"] = _binary(getattr(operator, _in_place), (_in_place, _plain), _reflected)
for _node, _pair in _COMPARISONS.items():
    _plain, _reflected = (f"__{name}__" for name in _pair.split())
    globals()[_node] = _binary(getattr(operator, _plain), (_plain,), _reflected)
UAdd, USub, Invert = _unary("__pos__"), _unary("__neg__"), _unary("__invert__")


def _sum(terms: Any, /, start: Any = 0) -> Any:
    terms = iter(iterated(terms))
    numbers: list[Any] = []
    for term in terms:
        if type(term) not in (int, float, bool):
            return functools.reduce(globals()["Add"], itertools.chain([term], terms), sum(numbers, start))
        numbers.append(term)  # Python adds these with more care than `+` does
    return sum(numbers, start)


def _getattr(owner: Any, name: str, /, *default: Any) -> Any:
    if default and type(owner) is Tensor and not hasattr(apparent_type(owner), name):
        return default[0]
    try:
        return attribute(owner, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _replace(obj: Any, /, **changes: Any) -> Any:
    kept = {field.name: getattr(obj, field.name) for field in dataclasses.fields(obj) if field.init}
    return route(type(obj))(**kept | changes)


def _iterating(native: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: native(*map(iterated, args), **kwargs)


_BUILTINS: dict[Any, Callable[..., Any]] = {
    abs: _unary("__abs__"),
    float: special("__float__", BUILTINS[float]),
    next: special("__next__", next),
    sum: _sum,
    getattr: _getattr,
    setattr: set_attribute,
    dataclasses.replace: _replace,
    **{native: _iterating(native) for native in (list, tuple, zip, enumerate)},
}
library_routes.update(_BUILTINS)
