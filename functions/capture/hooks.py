"""What recompiled code calls in place of a bare variable, attribute, subscript or operator.

Each does just what Python would, except that the user's own methods are routed, fresh arrays
become handles, and a running trace may lend a tensor for a captured number.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer import labelled, overrides
from tracer.exchange import is_pandas
from tracer.functions.capture.libraries import is_users_class
from tracer.functions.capture.observing import observers
from tracer.functions.capture.routing import route, users_method
from tracer.ops.sparse import is_sparse_matrix, sparse_product
from tracer.ops.subscripting import getitem
from tracer.plain import adopt, call_on_values
from tracer.tensor import Tensor, is_traced

__all__ = ["attribute", "route", "subscripted", "variable"]

ACTS_FOR_USER = True
"""Tells a symbolic size that a comparison made here is the user's own."""

_CONTAINERS = frozenset({Tensor, list, tuple, dict, str, range})
_FAMILIAR = _CONTAINERS | {np.ndarray, np.float64, np.float32, np.int64, float, int, bool, complex, types.ModuleType}


def variable(name: str, value: Any) -> Any:
    watching = observers.get()
    return watching[-1].on_read(None, name, value) if watching else value


def attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    getter = None if kind in _FAMILIAR else _users_getter(owner, name)
    value = getattr(owner, name) if getter is None else getter()
    watching = observers.get()
    return watching[-1].on_read(owner, name, value) if watching else value


def _users_getter(owner: Any, name: str) -> Callable[[], Any] | None:
    """The routed getter of a property."""
    bases = type(owner).__mro__
    if type(owner) is super:
        bases = owner.__self_class__.__mro__  # type: ignore[attr-defined]
        bases, owner = bases[bases.index(owner.__thisclass__) + 1 :], owner.__self__  # type: ignore[attr-defined]
    found = next((vars(base)[name] for base in bases if name in vars(base)), None)
    if type(found) is not property or hasattr(type(owner), "__getattr__"):
        return None
    return functools.partial(route(found.fget), owner)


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
        if native is operator.matmul and is_pandas(a) and (type(b) is labelled.Labelled or overrides.any_traced([b])):
            return labelled.call(np.matmul, (a, b), {})  # the one operator of pandas that never gives way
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
    native = getattr(operator, name)

    def hook(a: Any) -> Any:
        return _fresh(native(a)) if type(a) in _FAMILIAR else (users_method(type(a), name) or native)(a)

    return hook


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
