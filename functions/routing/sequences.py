"""What a `for` loop goes over, described as a count and a way to get the item at a traced position."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.functions.loops.policy import Items
from tracer.functions.loops.ranges import is_integer
from tracer.functions.routing.containers import item, iterated
from tracer.functions.routing.operators import length
from tracer.functions.routing.routing import route
from tracer.functions.state.accesses import MISSING
from tracer.functions.state.atoms import is_numeric_array
from tracer.functions.state.scope import scopes
from tracer.ops.primitives.casts import item_op, strong
from tracer.ops.primitives.control.loops import COUNTER
from tracer.ops.primitives.subgraphs import cast_like
from tracer.tensor import Tensor, is_traced
from tracer.values.sizes import Size


def as_items(value: Any) -> Items | None:
    kind = type(value)
    if kind is Items:
        return value  # type: ignore[no-any-return]
    if kind is range:
        return _range(value.start, value.stop, value.step) if max(abs(value.start), abs(value.stop)) < 2**61 else None
    is_array = (kind is Tensor or is_numeric_array(value)) and bool(value.shape)
    if not (is_array or kind is list or kind is tuple):
        return None
    is_rolling = bool(getattr(scopes.get().watcher, "open", None))
    if type(count := length(value) if is_array or is_rolling else len(value)) is Size:
        return None
    return Items(count, functools.partial(item, value), lambda: iterated(value), is_array, (value,))


def unknown_items(iterable: Any) -> Items:
    """Those of any other iterable, which can only be taken one by one."""
    iterator = iter(iterated(iterable))
    return Items(None, lambda _: next(iterator, MISSING), lambda: iterator, False)


def real(value: Any) -> Any:
    return value.real() if type(value) is Items else value


def _range(*bounds: Any) -> Items | None:
    if not 0 < len(bounds) < 4 or not all(map(is_integer, bounds)):
        return None
    given = [cast_like(x, COUNTER) if is_traced(x) else operator.index(x) for x in bounds]
    start, stop, step = [0, *given, 1] if len(given) == 1 else [*given, 1][:3]
    if type(step) is Tensor:
        sign = item_op(np.sign(strong(step)))
        count = (stop - start + step - sign) // step
    elif not step:
        return None
    elif Tensor not in map(type, given):
        count = len(range(start, stop, step))
    else:
        span = (stop if _is(start, 0) else stop - start) if step > 0 else start - stop
        count = span if abs(step) == 1 else (span + (abs(step) - 1)) // abs(step)

    def at(number: Any) -> Any:
        number = number if _is(step, 1) else number * step
        return number if _is(start, 0) else number + start

    return Items(count, at, lambda: range(*bounds))


def _is(value: Any, number: int) -> bool:
    return type(value) is int and value == number


def _together(parts: list[Items], count: Any, at: Callable[[Any], Any], function: Any, **named: Any) -> Items:
    sources = tuple(source for part in parts for source in part.sources)
    return Items(
        count, at, lambda: route(function)(*map(real, parts), **named), all(x.is_regular for x in parts), sources
    )


def _enumerate(iterable: Any, start: Any = 0) -> Items | None:
    if (items := as_items(iterable)) is None or type(start) is not int:
        return None
    return _together([items], items.count, lambda k: (k + start if start else k, items.at(k)), enumerate, start=start)


def _zip(*iterables: Any, strict: bool = False) -> Items | None:
    parts = list(filter(None, map(as_items, iterables)))
    counts = [part.count for part in parts]
    if not parts or len(parts) < len(iterables) or (strict and (Tensor in map(type, counts) or len(set(counts)) > 1)):
        return None
    count = (
        min(counts) if Tensor not in map(type, counts) else item_op(functools.reduce(np.minimum, map(strong, counts)))
    )
    return _together(parts, count, lambda k: tuple(part.at(k) for part in parts), zip, strict=strict)


def _reversed(sequence: Any, /) -> Items | None:
    if (items := as_items(sequence)) is None or (type(sequence) is Items and sequence.sources):
        return None
    last = items.count - 1
    return items._replace(at=lambda k: items.at(last - k), real=lambda: route(reversed)(real(sequence)))


def _as_it_is_now(values: Any) -> Any:
    """`product` goes through its arguments beforehand, so a later write into one does not show."""
    if type(values) is list:
        return list(iterated(values))
    return scopes.get().memory.live_array(values).copy() if getattr(values, "ndim", 0) == 1 else values


def _product(*iterables: Any, repeat: int = 1) -> Items | None:
    parts = list(filter(None, map(as_items, iterables)))
    if (
        not parts
        or len(parts) < len(iterables)
        or type(repeat) is not int
        or any(type(x.count) is not int for x in parts)
    ):
        return None
    if any(type(x) is Items and x.sources for x in iterables):
        return None
    frozen = [as_items(_as_it_is_now(x)) for x in iterables]
    counts = [part.count for part in parts] * repeat

    def at(number: Any) -> tuple[Any, ...]:
        return tuple(x.at(number // math.prod(counts[i + 1 :]) % counts[i]) for i, x in enumerate(frozen * repeat))  # type: ignore[union-attr]

    return _together(frozen, math.prod(counts), at, itertools.product, repeat=repeat)  # type: ignore[arg-type]


def _ndindex(*shape: Any) -> Items | None:
    shape = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    return _product(*map(range, shape)) if all(type(n) is int and n >= 0 for n in shape) else None


_KEYWORDS: dict[Any, str] = {enumerate: "start", zip: "strict", itertools.product: "repeat"}
_DESCRIPTIONS: dict[Any, Callable[..., Items | None]] = {
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    itertools.product: _product,
    np.ndindex: _ndindex,
}


def describing(function: Any) -> Any:
    """What to call in place of a function that gives a loop its items."""
    if not scopes.get().rolls:
        return route(function)

    def call(*args: Any, **kwargs: Any) -> Any:
        describe = _DESCRIPTIONS.get(function) if type(function) is type else None
        is_bare = kwargs.keys() <= {describe and _KEYWORDS.get(function)}
        found = (
            describe(*args, **kwargs)
            if describe and is_bare and (args and (len(args) < 3 or function not in (enumerate, reversed)))
            else None
        )
        return found or route(function)(*map(real, args), **kwargs)

    return call
