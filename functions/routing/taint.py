"""Following text that shows a value with a derivative, so that no number is read back from it as a constant."""

from __future__ import annotations

import decimal
import fractions
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracer.functions.state.scope import Scope
from tracer.tensor import peek
from tracer.values.text import Text, parsed_back


def after_text(scope: Scope, function: Any, args: tuple[Any, ...], result: Any) -> Any:
    """Follow text that shows a value with a derivative through a call, and refuse to read a number from it."""
    owner = getattr(function, "__self__", None)
    if not any(is_tainted(scope, x) for x in _flat((owner, args))):
        return result
    parts = list(_flat(result))
    if any(map(_is_inexact, parts)) and not any(map(_is_inexact, _flat(args))):
        raise parsed_back()
    taint(scope, owner)
    if type(result) in (list, tuple):
        return type(result)(Text(x, True) if type(x) is str else x for x in scope.contents(result))
    if type(result) is str:
        return Text(result, True)
    if isinstance(result, bytes | io.IOBase | Iterator) or getattr(result, "dtype", np.dtype(int)).kind in "SU":
        scope.tainted[id(result)] = result
    return result


def is_tainted(scope: Scope, value: Any) -> bool:
    if type(value) is Text:
        return value.lost_derivative
    name = getattr(value, "name", None) if isinstance(value, io.IOBase) else value
    return id(value) in scope.tainted or (
        (hasattr(name, "__fspath__") or type(name) is str) and str(name) in scope.tainted
    )


def taint(scope: Scope, stream: Any) -> None:
    if isinstance(stream, io.IOBase):
        scope.tainted[id(stream)] = scope.tainted[getattr(stream, "name", id(stream))] = stream
    elif hasattr(stream, "__fspath__"):
        scope.tainted[str(stream)] = stream


def _flat(value: Any, depth: int = 8) -> Iterator[Any]:
    if type(value) in (list, tuple, dict) and depth:
        for part in value.values() if type(value) is dict else value:
            yield from _flat(part, depth - 1)
    else:
        yield value


def _is_inexact(value: Any) -> bool:
    value = peek(value)
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "fc"
    return isinstance(value, float | complex | np.inexact | decimal.Decimal | fractions.Fraction)
