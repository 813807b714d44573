"""Python's built-in functions, where they would lose a traced value, tell it from the real thing, or look unseen."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracer.functions.loops.branching import either
from tracer.functions.loops.capture import open_capture
from tracer.functions.loops.policy import LONG
from tracer.functions.routing.attributes import attribute, look_up, put, set_attribute
from tracer.functions.routing.calls import Callee, is_tainted, question
from tracer.functions.routing.containers import (
    advance,
    as_dict,
    container_method,
    item,
    iterated,
    operation,
    set_item,
)
from tracer.functions.routing.flow import Comprehension, condition
from tracer.functions.routing.operators import binary, contains, length, truth, unary
from tracer.functions.routing.routing import ADAPTERS, ROUTES, as_integer, construct, read, route, special
from tracer.functions.state.accesses import ANSWER, ATTRIBUTE, MISSING
from tracer.functions.state.atoms import is_atom, is_number, is_numeric_array
from tracer.functions.state.hosts import Kind
from tracer.functions.state.journal import Journal
from tracer.functions.state.libraries import CONTAINERS, container_type
from tracer.functions.state.scope import scopes
from tracer.handles.plain import call_on_values
from tracer.handles.subclassed import SUBCLASS_HOOKS, class_of, is_subclassed
from tracer.handles.views import runs_of_rows
from tracer.interop.labelled import Labelled, shell_of
from tracer.ops.primitives.casts import asarray, cast, item_op, python_int, stop_gradient_op, strong
from tracer.ops.primitives.scalar_math import compensated_sum_op
from tracer.ops.primitives.shapes import reshape
from tracer.spec import result_type
from tracer.tensor import Tensor, is_traced
from tracer.values.sizes import Size
from tracer.values.text import Text, parsed_back


def apparent_type(value: Any) -> type:
    """The type that `value` would have if nothing were traced."""
    kind = class_of(value)
    return attribute(value, "__class__") if kind is Tensor else int if kind is Size else str if kind is Text else kind


_SIMPLER: dict[str, tuple[type, ...]] = {"b": (bool,), "i": (int,), "f": (int, float), "c": (int, float, complex)}


def _asked_of_type(value: Tensor, question: Callable[[type], Any]) -> None:
    """A rolled loop gives a number one type for all trips, which must not change the answer."""
    if (watcher := scopes.get().watcher) is not None and not value.shape:
        simpler = _SIMPLER.get(value.dtype.kind, ())
        if len({question(kind) for kind in (apparent_type(value), *simpler)}) > 1:
            watcher.before_asking_type(value)


class _IsInstance(NamedTuple):
    kinds: Any

    def __call__(self, value: Any) -> bool:
        return isinstance(value, self.kinds)


def _decides_for_itself(kinds: Any) -> bool:
    """Whether the type of an object may not settle if it is an instance, as for a protocol."""
    return any(map(_decides_for_itself, kinds)) if type(kinds) is tuple else type(kinds) not in (type, types.UnionType)


def _isinstance(value: Any, kinds: Any, /) -> bool:
    if type(value) is Labelled:
        return isinstance(shell_of(value), kinds)
    if type(value) is not Tensor:
        answer, scope = isinstance(1 if type(value) is Size else value, kinds), scopes.get()
        if scope.records and _decides_for_itself(kinds) and scope.is_outer(value) and not scope.has_stores(value):
            scope.read(value, ANSWER, _IsInstance(kinds), answer)
        return answer
    if value.shape and isinstance(value, kinds):
        return True  # `issubclass` refuses a protocol with attributes
    _asked_of_type(value, lambda kind: issubclass(kind, kinds))
    if value.weak and value.dtype == float and issubclass(float, kinds) == issubclass(np.float64, kinds):
        return issubclass(float, kinds)
    # Every tensor can be iterated over as far as `collections.abc` can tell, but a scalar cannot.
    return issubclass(apparent_type(value), kinds) or (issubclass(Tensor, kinds) and not issubclass(np.ndarray, kinds))


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and type(args[0]) is Tensor:
        _asked_of_type(args[0], lambda kind: kind)
    if len(args) == 1 and type(args[0]) is Labelled:
        return type(shell_of(args[0]))
    return apparent_type(args[0]) if len(args) == 1 else type(*args, **kwargs)


def _getattr(owner: Any, name: str, default: Any = MISSING, /) -> Any:
    if default is not MISSING and type(owner) is Tensor and not hasattr(apparent_type(owner), name):
        return default
    try:
        return attribute(owner, name.inspected() if type(name) is Text else name)
    except AttributeError:
        if default is MISSING:
            raise
        return default


def _hasattr(owner: Any, name: str, /) -> bool:
    if type(owner) is Tensor:
        _asked_of_type(owner, lambda kind: hasattr(kind, name))
        return hasattr(apparent_type(owner), name)
    return _getattr(owner, name, absent := object()) is not absent


def _vars(*owner: Any) -> Any:
    if not owner:
        return dict(sys._getframe(1).f_locals)
    return read(owner[0], "__dict__") if hasattr(owner[0], "__dict__") else vars(*owner)


def _globals() -> dict[str, Any]:
    scopes.get().anchor(namespace := sys._getframe(1).f_globals, "globals()")
    return namespace


def _id(value: Any, /) -> int:
    if (watcher := scopes.get().watcher) is not None:
        watcher.before_identifying(value)
    return scopes.get().identity(value)


def _running(native: Callable[..., Any]) -> Callable[..., Any]:
    """`eval` or `exec`."""

    def run(source: Any, *namespaces: Any, **named: Any) -> Any:
        scope, frame = scopes.get(), sys._getframe(1)
        if is_tainted(scope, source):
            raise parsed_back()
        scope.hinder(f"it calls `{native.__name__}`")
        if isinstance(scope, Journal):
            scope.ran_unseen_code = True
        return native(source, *(namespaces or (() if named else (frame.f_globals, frame.f_locals))), **named)

    return run


def _converting(native: type, method: str, traced: Callable[..., Any]) -> Callable[..., Any]:
    """`float`, `int` or `complex`."""
    on_values = Callee(native, native, Kind.PURE)

    def convert(*args: Any, **kwargs: Any) -> Any:
        args = scopes.get().memory.live(args) if scopes.get().memory.written else args
        if any(type(x) is Tensor or type(x) is Size for x in (*args, *kwargs.values())):
            return traced(*args, **kwargs)
        if len(args) == 1 and (custom := special(args[0], method)):
            return custom()
        return native(*args, **kwargs) if is_atom(args) and not scopes.get().has_text else on_values(*args, **kwargs)

    return convert


def _float(value: Any, /) -> Any:
    if type(value) is Size:
        value = value.as_tensor()
    if not is_traced(value):
        return float(value)
    float(np.broadcast_to(value.dtype.type(0), value.shape))  # NumPy's own errors and warnings
    return item_op(reshape(cast(value, float), ()))


def _complex(*args: Any, **kwargs: Any) -> Any:
    if not any(map(is_traced, (*args, *kwargs.values()))):
        return complex(*args, **kwargs)
    parts = {"real": 0.0, "imag": 0.0} | dict(zip(("real", "imag"), args, strict=False)) | kwargs
    return item_op(reshape(cast(parts["real"], complex) + 1j * strong(parts["imag"]), ()))


_add, _power = binary(operator.add, ("__add__",), "__radd__"), binary(operator.pow, ("__pow__",), "__rpow__")


def _is_python_real(value: Any) -> bool:
    return type(value) in (int, float, bool) or (type(value) is Tensor and value.weak and value.dtype.kind in "bif")


def _sum(terms: Any, /, start: Any = 0) -> Any:
    """From 3.12 on, Python adds a run of its own floats with more care than `+` does."""
    if type(terms) is types.GeneratorType and (source := _comprehension_behind(terms)) is not None:
        return _rolled_sum(terms, source, start)
    if (
        type(terms) is Tensor
        and terms.shape
        and (type(terms.shape[0]) is Size or (len(terms) > LONG and scopes.get().rolls))
    ):
        is_numeric = type(start) is Tensor or is_number(start) or is_numeric_array(start)
        # Left to itself, NumPy would widen narrow integers, as `+` does not.
        return _add(start, np.sum(terms, axis=0, dtype=result_type(start, terms) if is_numeric else None))
    if (rows := _as_one_array(terms)) is not None and (sys.version_info < (3, 12) or not _is_python_real(terms[0])):
        rows = np.concatenate([strong(_add(start, terms[0]))[None], rows[1:]])
        total = np.cumsum(rows, axis=0, dtype=rows.dtype)[-1]
        return item_op(total) if _is_python_real(start) and _is_python_real(terms[0]) else total.copy()
    terms, numbers = iter(iterated(terms)), [start]
    if not _is_python_real(start):
        return functools.reduce(_add, terms, sum((), start))  # which refuses a string
    for term in terms:
        if not _is_python_real(term):
            return functools.reduce(_add, terms, _add(_sum_of_reals(numbers), term))
        numbers.append(term)
    return _sum_of_reals(numbers)


def _comprehension_behind(generator: Any) -> Comprehension | None:
    is_new = scopes.get().rolls and inspect.getgeneratorstate(generator) == inspect.GEN_CREATED
    source = inspect.getgeneratorlocals(generator).get(".0") if is_new else None
    return source if type(source) is Comprehension else None


def _rolled_sum(terms: Any, source: Comprehension, start: Any) -> Any:
    """The terms that Python itself has made are added as usual, and then a rolled loop goes on from their total."""
    made: list[Any] = []
    running = source.holder = types.SimpleNamespace(total=start)

    def add(term: Any) -> None:
        scopes.get().store(running, ATTRIBUTE, "total", _add(running.total, term))

    source.emit, unrolled = add, sum((), start) if type(start) is str else start
    for term in terms:
        made.append(term)
        add(term)
        unrolled = running.total
    return _sum(made, start) if sys.version_info >= (3, 12) and running.total is unrolled else running.total


def _as_one_array(values: Any) -> Any:
    """A long list that a rolled loop has filled, as an array."""
    is_long = type(values) is list and len(values) > LONG and scopes.get().rolls and not scopes.get().is_outer(values)
    return asarray(values) if is_long and len(runs_of_rows(values)) < LONG else None


def _sum_of_reals(numbers: list[Any]) -> Any:
    """Up to the first float, Python adds as `+` does."""
    kinds = [type(x) is float or (type(x) is Tensor and x.dtype.kind == "f") for x in numbers]
    first = kinds.index(True) + 1 if any(kinds) else len(numbers)
    numbers = [sum(numbers[1:first], numbers[0]), *numbers[first:]]
    if sys.version_info < (3, 12) or len(numbers) < 3 or Tensor not in map(type, numbers):
        return sum(numbers[1:], numbers[0])
    scopes.get().tells_floats_apart = True
    return item_op(compensated_sum_op(cast(asarray(numbers), float)))


def _round(number: Any, ndigits: Any = None) -> Any:
    """Python rounds the exact decimal expansion of its own floats, which no op does. The slope is zero."""
    if ndigits is not None and type(number) is Tensor and number.weak:
        return Callee(round, round, Kind.PURE)(stop_gradient_op(number), ndigits)
    given = () if ndigits is None else (ndigits,)
    return custom(*given) if (custom := special(number, "__round__")) else operation(round, number, *given)


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return _power(base, exp)
    return Callee(pow, lambda *args: call_on_values(pow, args, {}, "`pow`"), Kind.PURE)(base, exp, mod)


_BY_KEYWORD: dict[str, Callable[[Any], Any]] = {"iterable": iterated, "func": route, "key": route}


def iterating(native: Callable[..., Any], calls: int | None = None) -> Callable[..., Any]:
    """A function that only goes through its arguments, but for the one at position `calls`, which it calls."""

    def call(*args: Any, **kwargs: Any) -> Any:
        given = (route(x) if position == calls else iterated(as_integer(x)) for position, x in enumerate(args))
        return native(*given, **{name: _BY_KEYWORD.get(name, as_integer)(x) for name, x in kwargs.items()})

    return call


def _testing(native: Callable[..., Any]) -> Callable[..., Any]:
    def test(values: Any, /) -> Any:
        if open_capture() is None:
            return native(map(truth, iterated(values)))
        values = iter(iterated(values))
        for holds in map(condition, values):
            if type(holds) is Tensor:  # the rest is looked at whatever this turns out to be
                return item_op((np.all if native is all else np.any)(asarray([holds, *map(condition, values)])))
            if holds != (native is all):
                return holds
        return native is all

    return test


def _ordering(native: Callable[..., Any]) -> Callable[..., Any]:
    """`sorted`, `min` or `max`, whose comparisons are then routed."""
    less = binary(operator.lt, ("__lt__",), "__gt__")
    greater = binary(operator.gt, ("__gt__",), "__lt__")

    class Key:
        def __init__(self, value: Any) -> None:
            self.value = value

        def __lt__(self, other: Key) -> bool:
            return truth(less(self.value, other.value))

        def __gt__(self, other: Key) -> bool:
            return truth(greater(self.value, other.value))

    def call(*args: Any, key: Any = None, **kwargs: Any) -> Any:
        if native is not sorted and key is None and len(args) == 1:
            if (rows := _as_one_array(args[0])) is not None and rows.ndim == 1:
                return _extreme_of_rows(native, rows, args[0][0])
        values = args if len(args) != 1 else (list(iterated(args[0])),)
        compared = values[0] if len(args) == 1 else values
        if native is not sorted and key is None and open_capture() is not None and compared:
            return functools.reduce(functools.partial(_better, less if native is min else greater), compared)
        if key is None and all(type(x) in (Tensor, float, int, np.float64) for x in compared):
            return native(*values, **kwargs)
        measure = (lambda x: x) if key is None else route(key)
        return native(*values, key=lambda x: Key(measure(x)), **kwargs)

    return call


def _better(beats: Callable[[Any, Any], Any], best: Any, value: Any) -> Any:
    return either(condition(beats(value, best)), lambda: value, lambda: best)


def _extreme_of_rows(native: Callable[..., Any], rows: Any, first: Any) -> Any:
    """Python keeps the first of equals. It keeps a NaN only if that comes first."""
    spare = np.where(np.isnan(rows) & ~np.isnan(rows[0]), rows[0], rows)
    found = rows[np.argmin(spare) if native is min else np.argmax(spare)]
    return item_op(found) if _is_python_real(first) else found


def _bool(value: Any = False, /) -> Any:
    holds = condition(value)
    return item_op(holds) if type(holds) is Tensor else holds


def _reversed(value: Any, /) -> Any:
    if custom := special(value, "__reversed__"):
        return custom()
    if special(value, "__getitem__") and container_type(value) is None:
        return (item(value, i) for i in reversed(range(length(value))))
    if container_type(value) or is_atom(value) or isinstance(value, np.ndarray):
        return reversed(iterated(value))
    return operation(reversed, value)


def _iter(source: Any, /, *sentinel: Any) -> Any:
    if sentinel:
        return iter(route(source), *sentinel)
    return source if hasattr(type(source), "__next__") else iter(iterated(source))


def _filter(test: Any, values: Any, /) -> Any:
    test = (lambda x: x) if test is None else route(test)
    return filter(lambda x: truth(test(x)), iterated(values))


_OF_OBJECTS: dict[str, Callable[..., Any]] = {
    "__getattribute__": look_up,
    "__setattr__": put,
    "__delattr__": put,
    "__call__": construct,
}
_ONLY_ALLOCATING = frozenset({"__new__", "__init__", "__init_subclass__", "__subclasshook__", "__class_getitem__"})


def _through_descriptor(access: Any, array: Any, /, *args: Any) -> Any:
    """As in `np.ndarray.shape.__set__(self, shape)`, which passes over a subclass's own property."""
    name, is_read = access.__self__.__name__, access.__name__ == "__get__"
    if is_subclassed(array):
        return (
            SUBCLASS_HOOKS["inherited"](array, name) if is_read else SUBCLASS_HOOKS["set_inherited"](array, name, *args)
        )
    if not isinstance(array, np.ndarray):
        return access(array, *args)
    return attribute(array, name) if is_read else set_attribute(array, name, *args)


def _adapt(function: Any) -> Any:
    """The methods of the built-in types, bound or not."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    kind = getattr(function, "__objclass__", None)
    is_bound = owner is not None and not isinstance(owner, types.ModuleType)
    if kind in (object, type) and name in _OF_OBJECTS:
        return functools.partial(_OF_OBJECTS[name], owner) if is_bound else _OF_OBJECTS[name]
    if getattr(owner, "__objclass__", None) is np.ndarray and name in ("__get__", "__set__"):
        return functools.partial(_through_descriptor, function)
    if name == "__new__" and isinstance(owner, type):
        return lambda kind, *args, **named: function(kind, *(map(iterated, args) if owner is tuple else args), **named)
    if is_bound and container_type(owner) is not None and hasattr(container_type(owner), name):
        return container_method(owner, name)
    if not is_bound and kind is not None and issubclass(kind, CONTAINERS):
        return lambda owner, *args, **kwargs: container_method(owner, name)(*args, **kwargs)
    if name in _ONLY_ALLOCATING or isinstance(owner, BaseException | property):
        return function
    if name == "fromkeys":
        return lambda keys, *value: function(iterated(keys), *value)
    if name in ("format", "format_map", "__mod__", "__format__", "__repr__", "__str__"):
        return Callee(function, function, Kind.PURE, formats=True)
    if name == "join" and isinstance(owner, str):
        return lambda parts, /: Callee(function, function, Kind.PURE, formats=True)(tuple(iterated(parts)))
    if type(owner) in (types.GeneratorType, types.CoroutineType) and not scopes.get().is_outer(owner):
        return function
    return None


_LEFT_ALONE = (super, locals, sys._getframe, callable, issubclass, object, property, staticmethod, classmethod, slice)
ADAPTERS["builtins"] = _adapt
ROUTES.update(
    {
        **{x: x for x in _LEFT_ALONE},
        **{x: iterating(x) for x in (list, tuple, set, frozenset, zip, enumerate)},
        map: iterating(map, calls=0),
        range: lambda *bounds: range(*map(as_integer, bounds)),
        **{x: _ordering(x) for x in (sorted, min, max)},
        **{x: _testing(x) for x in (any, all)},
        **{x: _running(x) for x in (eval, exec)},
        **{x: Callee(x, x, Kind.PURE, formats=True) for x in (str, repr, ascii, format)},
        print: Callee(print, print, Kind.DISPLAY),
        dir: question(dir),
        isinstance: _isinstance,
        type: _type,
        getattr: _getattr,
        hasattr: _hasattr,
        setattr: set_attribute,
        delattr: set_attribute,
        vars: _vars,
        globals: _globals,
        id: _id,
        float: _converting(float, "__float__", _float),
        complex: _converting(complex, "__complex__", _complex),
        int: _converting(
            int, "__int__", lambda x, *base, **named: int(x, *base, **named) if base or named else python_int(x)
        ),
        bool: _bool,
        abs: unary("__abs__"),
        pow: _pow,
        round: _round,
        len: length,
        sum: _sum,
        dict: as_dict,
        iter: _iter,
        next: advance,
        reversed: _reversed,
        filter: _filter,
        memoryview: Callee(memoryview, lambda x: call_on_values(memoryview, (x,), {}, "a memoryview"), Kind.PURE),
        operator.getitem: item,
        operator.setitem: set_item,
        operator.contains: lambda whole, part: contains(part, whole),
        operator.truth: truth,
        operator.not_: lambda value: not truth(value),
        operator.call: lambda function, /, *args, **kwargs: route(function)(*args, **kwargs),
        **{getattr(operator, name): unary(name) for name in ("__neg__", "__pos__", "__abs__", "__invert__")},
    }
)
