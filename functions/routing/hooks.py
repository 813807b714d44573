"""What recompiled code calls in place of a bare variable, attribute, subscript or operator.

Each does just what Python would, except that Python code behind it is routed, fresh arrays become handles,
and the running transform's scope hears of each read and store.
"""

# Recompiled code finds each hook by its name here.
# ruff: noqa: F401

from __future__ import annotations

import importlib
import importlib.util
import operator
import sys
from collections.abc import Callable
from typing import Any

from tracer.functions.loops.branching import branch, either, then
from tracer.functions.loops.policy import Staged
from tracer.functions.routing import adapters
from tracer.functions.routing.attributes import attribute, set_attribute
from tracer.functions.routing.containers import each_unpacked, inspected, item, iterated, mapping, set_item, unpacked
from tracer.functions.routing.flow import (
    AndTests,
    AndValues,
    OrTests,
    OrValues,
    caught,
    chained,
    collected,
    condition,
    entering,
    has_failed,
    jumpBreak,
    jumpContinue,
    jumpReturn,
    looped,
    negated,
    nested_loop,
    ran_out,
    result,
    returned,
    returns,
    unrolls,
)
from tracer.functions.routing.operators import (
    Binary,
    Tested,
    binary,
    contains,
    entered,
    formatted,
    is_same,
    joined,
    truth,
    unary,
    untested,
)
from tracer.functions.routing.routing import ROUTES, route
from tracer.functions.routing.sequences import describing
from tracer.functions.state.accesses import CELL, MISSING, VARIABLE
from tracer.functions.state.libraries import is_followed
from tracer.functions.state.scope import IDLE, scopes

AssertionError = AssertionError


def readGlobal(name: str, value: Any) -> Any:
    scope = scopes.get()
    if scope.records:
        return _variable(sys._getframe(1), name)
    return scope.memory.live_array(value) if scope.memory.written else value


def _variable(frame: Any, name: str) -> Any:
    scope = scopes.get()
    for namespace in (frame.f_globals, frame.f_builtins):
        scope.anchor(namespace, "")
        if (value := scope.read(namespace, VARIABLE, name, namespace.get(name, MISSING))) is not MISSING:
            return value
    raise NameError(f"name {name!r} is not defined", name=name)


def readNonlocal(getter: Any, value: Any) -> Any:
    """`getter` is a closure over the variable alone."""
    scope = scopes.get()
    return scope.read(getter.__closure__[0], CELL, None, value) if scope.records or scope.memory.written else value


def imported(name: str, level: int) -> Any:
    """The module that an import statement has just loaded."""
    name = importlib.util.resolve_name("." * level + name, sys._getframe(1).f_globals.get("__package__"))
    scopes.get().anchor(sys.modules, "")
    return scopes.get().read(sys.modules, VARIABLE, name, sys.modules[name])


def subclassed(base: Any) -> Any:
    """A base in a `class` statement, for which Python itself calls these."""
    on_subclass = getattr(getattr(base, "__init_subclass__", None), "__func__", None)
    if any(map(is_followed, (on_subclass, type(base).__new__, type(base).__init__))):
        scopes.get().hinder(f"it makes a subclass of `{base.__name__}`, which runs code of its own for that")
    return base


def recalled(label: str, value: Any) -> Any:
    """A variable or an attribute that the code also assigns to."""
    if (scope := scopes.get()) is not IDLE and type(value) not in (int, str, bool, type(None)):
        scope.recollections.recall(label, value)
    return value


class _Target:
    """What is assigned to, as the attribute `value` of this."""

    __slots__ = ("key", "owner")
    get: Callable[[Any, Any], Any]
    put: Callable[..., None]

    def __init__(self, owner: Any, key: Any) -> None:
        self.owner, self.key = owner, key

    value = property(
        lambda self: self.get(self.owner, self.key),
        lambda self, value: self.put(self.owner, self.key, value),
        lambda self: self.put(self.owner, self.key, MISSING),
    )


class AttributeTarget(_Target):
    __slots__ = ()
    get, put = staticmethod(attribute), staticmethod(set_attribute)


class ItemTarget(_Target):
    __slots__ = ()
    get, put = staticmethod(item), staticmethod(set_item)


class GlobalTarget(_Target):
    __slots__ = ()
    get = staticmethod(_variable)

    def __init__(self, name: str) -> None:
        super().__init__(sys._getframe(1), name)

    @staticmethod
    def put(frame: Any, name: str, value: Any) -> None:
        scopes.get().anchor(frame.f_globals, "")
        if value is MISSING and name not in frame.f_globals:
            raise NameError(f"name {name!r} is not defined", name=name)
        scopes.get().store(frame.f_globals, VARIABLE, name, value)


class NonlocalTarget(_Target):
    __slots__ = ()
    get = staticmethod(lambda getter, _: readNonlocal(getter, getter()))
    put = staticmethod(lambda getter, _, value: scopes.get().store(getter.__closure__[0], CELL, None, value))

    def __init__(self, getter: Any) -> None:
        super().__init__(getter, None)


def loaded(target: _Target) -> tuple[_Target, Any]:
    return target, target.value


def update(old: tuple[_Target, Any], operation: Binary, operand: Any) -> None:
    """`target += operand` and the like. The old value is loaded before the operand is evaluated."""
    old[0].value = operation(old[1], operand)


# The hooks for operators are named after the classes of their syntax nodes.
_ARITHMETIC = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "MatMult": "matmul", "Div": "truediv", "FloorDiv": "floordiv",
    "Mod": "mod", "Pow": "pow", "LShift": "lshift", "RShift": "rshift", "BitOr": "or", "BitXor": "xor", "BitAnd": "and",
}  # fmt: skip
_COMPARISONS = {"Eq": "eq eq", "NotEq": "ne ne", "Lt": "lt gt", "LtE": "le ge", "Gt": "gt lt", "GtE": "ge le"}


def _telling(event: str, hook: Binary) -> Binary:
    """`hook`, for an operator by which a model may find that it has seen its input before."""

    def telling(a: Any, b: Any) -> Any:
        if (recollections := scopes.get().recollections).numbers:
            getattr(recollections, event)(a, b)
        return hook(a, b)

    return telling


def _by_hook(name: str) -> Any:
    return lambda self, other: globals()[name](self.value, other.value)


class Compared:
    """An operand in a chain of comparisons."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_by_hook, _COMPARISONS)

    def __contains__(self, other: Compared) -> Any:
        return contains(other.value, self.value)


_hooks = globals()
for _node, _name in _ARITHMETIC.items():
    _plain, _in_place, _reflected = f"__{_name}__", f"__i{_name}__", f"__r{_name}__"
    _hooks[_node] = binary(getattr(operator, _plain), (_plain,), _reflected)
    _hooks[f"InPlace{_node}"] = binary(getattr(operator, _in_place), (_in_place, _plain), _reflected)
for _node, _pair in _COMPARISONS.items():
    _plain, _reflected = (f"__{name}__" for name in _pair.split())
    _compare = binary(getattr(operator, _plain), (_plain,), _reflected)
    _hooks[_node], _hooks[f"{_node}OfVariables"] = _telling("on_ordering", _compare), _telling("on_equality", _compare)
SubOfVariables = _telling("on_subtraction", _hooks["Sub"])
UAdd, USub, Invert = unary("__pos__"), unary("__neg__"), unary("__invert__")
In, NotIn = contains, lambda part, whole: not contains(part, whole)
Is, IsNot = is_same, lambda a, b: is_same(a, b, False)

for _node, _name in (_ARITHMETIC | {node: pair[:2] for node, pair in _COMPARISONS.items()}).items():
    ROUTES[getattr(operator, f"__{_name}__")] = _hooks[_node]
    if _node in _ARITHMETIC:
        ROUTES[getattr(operator, f"__i{_name}__")] = _hooks[f"InPlace{_node}"]
