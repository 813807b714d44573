"""Python's operators, truth tests, formatting and `with`, as routed code performs them."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.functions.loops.capture import with_traced_lengths
from tracer.functions.routing.calls import Callee
from tracer.functions.routing.containers import (
    container_length,
    container_method,
    has_any,
    inspected,
    iterated,
    operation,
)
from tracer.functions.routing.routing import as_array, as_integer, route, special
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.hosts import Kind
from tracer.functions.state.journal import Journal
from tracer.functions.state.libraries import (
    class_attribute,
    container_type,
    is_fixed,
    is_frozen_class,
    is_librarys_class,
    is_own,
)
from tracer.functions.state.pending import Abandoned
from tracer.functions.state.scope import scopes
from tracer.handles.plain import adopt
from tracer.handles.subclassed import SUBCLASS_HOOKS, class_of, is_subclassed
from tracer.spec import is_weak
from tracer.tensor import Tensor, peek
from tracer.values.text import Text

Binary = Callable[[Any, Any], Any]

OPERATORS: list[Callable[[Binary, Any, Any], Any]] = []
"""Adapters add what traces an operator on their library's objects, and gives `NotImplemented` for any other."""

_NUMBERS = frozenset({Tensor, float, int, bool, complex, np.float64, np.float32, np.int64, np.bool_})
_NUMERIC = _NUMBERS | {np.ndarray, np.memmap}
_SIMPLE = _NUMBERS | {str, type(None)}


def _fresh(result: Any, *operands: Any) -> Any:
    """NumPy's operators give new arrays, except for those that work in place."""
    return result if any(result is operand for operand in operands) else adopt(result)


def binary(native: Binary, names: tuple[str, ...], reflected: str) -> Binary:
    """The hook for an operator that tries these methods of its left operand, and then one of its right."""
    is_elementwise = len(names) == 1 and native is not operator.matmul

    def traced(a: Any, b: Any) -> Any:
        for adapter in OPERATORS:
            if (result := adapter(native, a, b)) is not NotImplemented:
                return result
        return _fresh(native(a, b), a, b)

    def hook(a: Any, b: Any) -> Any:
        scope = scopes.get()
        if type(a) in _NUMBERS and type(b) in _NUMBERS and not scope.remakes_constants:
            return native(a, b)
        if scope.memory.written:
            a, b = scope.memory.live_array(a), scope.memory.live_array(b)
        if type(a) in _NUMERIC and type(b) in _NUMERIC:
            if len(names) > 1 and type(a) is np.ndarray and scope.watcher is not None:
                scope.watcher.before_real_use([a])
            if scope.remakes_constants and is_elementwise:
                a, b = scope.recorded(a, b)
            result = native(a, b)
            return _fresh(result, a) if type(result) is np.ndarray else result
        if names[-1] == "__mod__" and type(a) in (str, Text):
            return Callee(native, native, Kind.PURE, formats=True)(a, b)
        if (type(a) in _SIMPLE and type(b) in _SIMPLE) or is_own(a) or is_own(b):
            return traced(a, b)
        if type(a) in _NUMERIC and is_subclassed(b):
            return _with_subclass(a, b, names, reflected)
        name = next((name for name in names if class_attribute(class_of(a).__mro__, name) is not None), names[-1])
        if (left := special(a, name)) or special(b, reflected):
            return _by_methods(a, b, names if left else (name,), reflected)
        if container_type(a) is not None and name.startswith("__i"):
            return container_method(a, name)(b)
        if not any(is_librarys_class(type(x)) and not is_atom(x) for x in (a, b)) and Text not in (type(a), type(b)):
            return _on_pythons_objects(traced, name, a, b)
        changes = name != names[-1] and not isinstance(a, np.ndarray)
        if name != names[-1] and isinstance(a, np.ndarray):
            if scope.watcher is not None:
                scope.watcher.before_real_use([a])
            return traced(a, inspected(b))
        return operation(native, a, b, changes=changes, run=traced)

    return hook


def _with_subclass(a: Any, b: Any, names: tuple[str, ...], reflected: str) -> Any:
    """A subclass of ndarray goes before a number or an array, unless that is to be changed in place."""
    is_in_place = len(names) > 1 and isinstance(a, np.ndarray)
    if not is_in_place and (result := special(b, reflected)(a)) is not NotImplemented:
        return result
    return SUBCLASS_HOOKS["operate"](a, names[0] if is_in_place else names[-1], b)


def _by_methods(a: Any, b: Any, names: tuple[str, ...], reflected: str) -> Any:
    attempts = [(a, name, b) for name in names]
    is_comparison = not reflected.startswith("__r")
    if class_of(a) is not class_of(b) or is_comparison:
        goes_first = class_of(a) is not class_of(b) and issubclass(class_of(b), class_of(a))
        attempts.insert(0 if goes_first else len(attempts), (b, reflected, a))
    for owner, name, other in attempts:
        if (method := class_attribute(class_of(owner).__mro__, name)) is not None:
            if name == "__ne__" and method is object.__ne__ and (equal := special(owner, "__eq__")):
                result = result if (result := equal(other)) is NotImplemented else not truth(result)
            elif isinstance(owner, np.ndarray | np.generic) and type(owner) in _NUMERIC:
                result = method(owner, as_array(other))
            elif type(owner) in _NUMERIC or method in (object.__eq__, object.__ne__):
                result = method(owner, other)
            else:
                result = (special(owner, name) or route(getattr(owner, name)))(other)
            if result is not NotImplemented:
                return result if special(owner, name) else _fresh(result, a, b)
    if reflected in ("__eq__", "__ne__"):
        return is_same(a, b, reflected == "__eq__")
    return getattr(operator, names[0])(_namesake(a), _namesake(b))


def is_same(a: Any, b: Any, wanted: bool = True) -> Any:
    """`a is b`, or else `a is not b`. Python has just two bools, so for them it is a matter of value."""
    scope = scopes.get()
    if {type(a), type(b)} == {Tensor, np.bool_} and isinstance(a, np.bool_) and isinstance(b, np.bool_):  # so has NumPy
        return bool(a == b) == wanted
    flags = [x for x in (a, b) if type(x) is bool or (type(x) is Tensor and x.dtype == bool and not x.shape)]
    if len(flags) == 2 and Tensor in (type(a), type(b)):
        for flag in flags if scope.watcher is not None else ():
            if type(flag) is Tensor:
                scope.watcher.before_asking_type(flag)
        if all(map(is_weak, flags)):
            return a == b if wanted else a != b
    if scope.watcher is not None and a is not b and bool not in (type(a), type(b)):
        if type(a) is type(b) or {type(a), type(b)} <= _NUMERIC:
            scope.watcher.before_identifying(a)
            scope.watcher.before_identifying(b)
    return scope.is_same(a, b) == wanted


def _namesake(value: Any, **methods: Any) -> Any:
    """An object with only these methods and the class name of `value`, for Python to word its own error about."""
    kind = value.__class__
    name = f"numpy.{kind.__name__}" if kind.__module__ == "numpy" else kind.__name__
    return type(name, (), {"__module__": kind.__module__, "__qualname__": kind.__qualname__, **methods})()


def _on_pythons_objects(traced: Binary, name: str, a: Any, b: Any) -> Any:
    scope = scopes.get()
    if name in ("__eq__", "__ne__") and not any(container_type(x) or is_atom(x) or type(x) is Tensor for x in (a, b)):
        if name == "__ne__" and (special(a, "__eq__") or special(b, "__eq__")):
            return _by_methods(a, b, (name,), name)
        return is_same(a, b, name == "__eq__") if not isinstance(a, int | float | str) else traced(a, b)
    if name in ("__eq__", "__ne__") and {container_type(a), container_type(b)} in ({list}, {tuple}):
        if not all(filled := (has_any(a), has_any(b))):  # so no members are compared
            return any(filled) == (name == "__ne__")
    if name in ("__add__", "__mul__", "__or__") and not {type(a), type(b)} & {np.ndarray, np.float64}:
        if Tensor not in (type(a), type(b)):  # these only rearrange what a container holds
            return traced(*(scope.contents(x) if container_type(x) else x for x in (a, b)))
    if any(type(x) is Tensor for x in (a, b)) and any(is_atom(x) and type(x) not in _SIMPLE | {tuple} for x in (a, b)):
        return operation(getattr(operator, name), a, b, run=traced)
    return traced(inspected(a), inspected(b))


def unary(name: str) -> Callable[[Any], Any]:
    native = getattr(operator, name)

    def hook(a: Any, /) -> Any:
        if type(a) in _NUMERIC:
            return _fresh(native(scopes.get().memory.live_array(a)))
        return custom() if (custom := special(a, name)) else _fresh(operation(native, a))

    return hook


_equal = binary(operator.eq, ("__eq__",), "__eq__")


def contains(part: Any, whole: Any) -> Any:
    """`part in whole`."""
    if custom := special(whole, "__contains__"):
        return truth(custom(part))
    if container_type(whole) in (list, tuple) and (special(part, "__eq__") or _equals_only_itself(part)):
        return any(is_same(x, part) or truth(_equal(x, part)) for x in iterated(whole))
    if container_type(whole) is not None:
        return container_method(whole, "__contains__")(part)
    if special(whole, "__iter__") or type(whole) is types.GeneratorType:
        return inspected(part) in iterated(whole)
    return part in whole if is_own(whole) or type(whole) is Tensor else operation(operator.contains, whole, part)


def _equals_only_itself(value: Any) -> bool:
    """Whether it is an object of the user's that `==` does not look into, so that little of it needs a guard."""
    kind = type(value)
    is_users = not (is_frozen_class(kind) or is_librarys_class(kind) or is_own(value))
    return is_users and class_attribute(kind.__mro__, "__eq__") is object.__eq__


def length(value: Any, /) -> Any:
    kind = type(value)
    if kind is Tensor or kind is np.ndarray:
        return len(value) if not value.shape else n if type(n := value.shape[0]) is int else with_traced_lengths(n)
    if custom := special(value, "__len__"):
        if type(size := as_integer(custom())) is int and size < 0:
            raise ValueError("__len__() should return >= 0")
        return size if type(size) is Tensor or is_own(size) else operator.index(size)
    if container_type(value) is not None:
        return container_length(value)
    return len(value) if is_atom(value) or is_own(value) else operation(len, value)


def truth(value: Any = False, /) -> bool:
    kind = type(value)
    if kind in _SIMPLE:
        return bool(value)
    if custom := special(value, "__bool__"):
        answer = custom()
        return bool(answer if isinstance(answer, bool) else _namesake(value, __bool__=lambda _: peek(answer)))
    if special(value, "__len__"):
        return bool(length(value))
    if container_type(value) is not None:
        return has_any(value)
    is_always_true = not hasattr(kind, "__bool__") and not hasattr(kind, "__len__")
    if is_always_true or kind is np.ndarray or is_fixed(value) or is_own(value):
        return bool(scopes.get().memory.live_array(value))
    return bool(operation(bool, value))


class Tested:
    """An operand of `and` or `or`, whose truth Python must not find out for itself."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __bool__(self) -> bool:
        return truth(self.value)


def untested(value: Any) -> Any:
    return value.value if type(value) is Tested else value


def formatted(value: Any, conversion: int, spec: str) -> Any:
    """A field of an f-string."""
    if conversion >= 0:
        value = route({"s": str, "r": repr, "a": ascii}[chr(conversion)])(value)
    return value if type(value) in (str, Text) and type(spec) is str and not spec else route(format)(value, spec)


def joined(*parts: str) -> Any:
    if len(parts) == 1 or {str}.issuperset(map(type, parts)):
        return "".join(parts) if len(parts) != 1 else parts[0]
    return Callee(_joined, _joined, Kind.PURE, formats=True)(*parts)


def _joined(*parts: str) -> str:
    return "".join(parts)


class _Block:
    def __init__(self, manager: Any) -> None:
        self._enter, self._exit = (
            special(manager, name) or route(getattr(manager, name)) for name in ("__enter__", "__exit__")
        )

    def __enter__(self) -> Any:
        return self._enter()

    def __exit__(self, *error: Any) -> Any:
        scope = scopes.get()
        if error[0] is None or not isinstance(self._exit, Callee) or scope.is_outer(error[1]):
            return self._exit(*error)
        if isinstance(scope, Journal):
            is_ours = isinstance(error[1], Abandoned) or (isinstance(error[1], TracerError) and error[1].stands)
            if is_ours and scope.habits and not scope.has_unseen_effects:
                return False  # the Python will run again, find the block entered, and leave it
            scope.hinder(f"it leaves a `with` block by {error[0].__name__}")
            scope.log.note_left(self._exit.function.__self__)
        return self._exit.function(*error)


def entered(manager: Any) -> Any:
    """What a `with` statement is to enter in place of `manager`."""
    kind = type(manager)
    return (
        _Block(manager) if hasattr(kind, "__enter__") and hasattr(kind, "__exit__") and not is_own(manager) else manager
    )
