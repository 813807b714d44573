"""`sum`, `any`, `all`, `min`, `max` and `sorted`: as Python computes them, in few ops where the input is long."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.functions.loops.branching import either
from tracer.functions.loops.capture import open_capture
from tracer.functions.loops.policy import LONG
from tracer.functions.routing.containers import (
    iterated,
)
from tracer.functions.routing.flow import Comprehension, condition
from tracer.functions.routing.operators import binary, truth
from tracer.functions.routing.routing import ROUTES, route
from tracer.functions.state.accesses import ATTRIBUTE
from tracer.functions.state.atoms import is_number, is_numeric_array
from tracer.functions.state.scope import scopes
from tracer.handles.views import runs_of_rows
from tracer.ops.primitives.casts import asarray, cast, item_op, strong
from tracer.ops.primitives.scalar_math import compensated_sum_op
from tracer.spec import result_type
from tracer.tensor import Tensor
from tracer.values.sizes import Size

_add = binary(operator.add, ("__add__",), "__radd__")


def _is_python_real(value: Any) -> bool:
    return type(value) in (int, float, bool) or (type(value) is Tensor and value.weak and value.dtype.kind in "bif")


def _as_one_array(values: Any) -> Any:
    """A long list that a rolled loop has filled, as an array."""
    is_long = type(values) is list and len(values) > LONG and scopes.get().rolls and not scopes.get().is_outer(values)
    return asarray(values) if is_long and len(runs_of_rows(values)) < LONG else None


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
    source = inspect.getgeneratorlocals(generator).get(".0") if is_new else None  # Python's name for what it goes over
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


def _sum_of_reals(numbers: list[Any]) -> Any:
    """Up to the first float, Python adds as `+` does."""
    kinds = [type(x) is float or (type(x) is Tensor and x.dtype.kind == "f") for x in numbers]
    first = kinds.index(True) + 1 if any(kinds) else len(numbers)
    numbers = [sum(numbers[1:first], numbers[0]), *numbers[first:]]
    if sys.version_info < (3, 12) or len(numbers) < 3 or Tensor not in map(type, numbers):
        return sum(numbers[1:], numbers[0])
    scopes.get().tells_floats_apart = True
    return item_op(compensated_sum_op(cast(asarray(numbers), float)))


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


_ROUTES: dict[Any, Any] = {
    **{x: _ordering(x) for x in (sorted, min, max)},
    **{x: _testing(x) for x in (any, all)},
    sum: _sum,
}
ROUTES.update(_ROUTES)
