"""Noticing a model that remembers its last input and answer, and would hand back a constant for a derivative."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.functions.state.leaks import parts_of
from tracer.functions.state.memory import owner_of
from tracer.tensor import Tensor, has_derivative, peek
from tracer.threads import cached_property

_LOOKED_AT = 256  # objects within one remembered value


class Recollections:
    """The floats that the code has read from state which it also assigns to, and so may be from an earlier call."""

    def __init__(self) -> None:
        self.numbers: dict[int, tuple[Any, str]] = {}
        self.fresh: dict[int, Any] = {}
        """What this call has stored, but for tensors."""
        self._holders: dict[int, tuple[Any, list[int]]] = {}
        self._matched: dict[int, str] = {}  # the numbers that a value with a derivative has tested equal to
        self._cancelled: dict[int, str] = {}  # those that one was subtracted from, leaving nothing

    @cached_property
    def fresh_tensors(self) -> weakref.WeakValueDictionary[int, Tensor]:
        return weakref.WeakValueDictionary()

    def recall(self, label: str, value: Any) -> None:
        if self._is_fresh(value):
            return
        if id(value) not in self._holders:
            found = {_identity(x): (x, label) for x in _floats_in(value) if not self._is_fresh(x)}
            self.numbers |= found
            self._holders[id(value)] = value, list(found)
        if self._matched and any(number not in self._matched for number in self._holders[id(value)][1]):
            raise TracerError(
                f"a value that is being differentiated tests equal to `{next(iter(self._matched.values()))}`, and "
                f"`{label}` is then used. An answer remembered from an earlier call has no derivative.",
                "Clear that cache at the start of the function, or make the model anew inside it.",
            )

    def _is_fresh(self, value: Any) -> bool:
        return id(value) in self.fresh or id(value) in self.fresh_tensors or has_derivative(value)

    def on_equality(self, a: Any, b: Any) -> None:
        self._matched |= self._meeting(a, b)
        self.on_ordering(a, b)

    def on_subtraction(self, a: Any, b: Any) -> None:
        self._cancelled |= self._meeting(a, b)

    def on_ordering(self, a: Any, b: Any) -> None:
        """As in `abs(x - last).max() < 1e-12`."""
        if self._cancelled and any(has_derivative(x) and _is_close(x, 0) for x in (a, b)):
            self._matched |= self._cancelled

    def _meeting(self, a: Any, b: Any) -> dict[int, str]:
        pairs = zip(a, b, strict=False) if {type(a), type(b)} <= {list, tuple} else [(a, b)]
        found: dict[int, str] = {}
        for traced, other in ((a, b), (b, a)) if {type(a), type(b)} <= {list, tuple} else ():  # of an array's elements
            if all(map(np.isscalar, (*a, *b))) and any(map(has_derivative, traced)):
                if (values := list(map(peek, other))) == list(map(peek, traced)):
                    same = (key for key, (x, _) in self.numbers.items() if np.ravel(peek(x)).tolist() == values)
                    found |= {key: self.numbers[key][1] for key in same}
        for traced, other in (side for pair in pairs for side in (pair, pair[::-1])):
            parts = other if type(other) in (list, tuple) else [other]
            known = {key: self.numbers[key][1] for key in map(_identity, parts) if key in self.numbers}
            if known and has_derivative(traced) and _is_close(traced, other):
                found |= known
        return found


def _identity(number: Any) -> int:
    number = peek(number)
    return id(owner_of(number) if isinstance(number, np.ndarray) else number)


def _is_close(a: Any, b: Any) -> bool:
    a, b = peek(a), peek(b)
    return a is not None and b is not None and np.shape(b) in (np.shape(a), ()) and np.allclose(a, b, atol=1e-12)


def _floats_in(value: Any) -> Iterator[Any]:
    pending = [value]
    for item in itertools.islice(pending, _LOOKED_AT):
        if type(item) is Tensor or isinstance(item, float | complex | np.inexact | np.ndarray):
            if np.result_type(getattr(item, "dtype", float)).kind in "fc":
                yield item
        else:
            pending += (part for *_, part in itertools.islice(parts_of(item), _LOOKED_AT))
