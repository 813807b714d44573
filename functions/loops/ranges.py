"""What is known of traced integers without their values: which are sums of others, and what range they lie in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.context import Attrs
from tracer.op import Op
from tracer.spec import Array
from tracer.tensor import Tensor


class Linear(NamedTuple):
    """`offset + sum(factor * term)`. A term is the spec of a tensor that is not known to be such a sum."""

    offset: int
    terms: frozenset[tuple[Any, int]] = frozenset()

    def plus(self, other: Linear, factor: int = 1) -> Linear:
        terms = dict(self.terms)
        for term, count in other.terms:
            terms[term] = terms.get(term, 0) + factor * count
        return Linear(self.offset + factor * other.offset, frozenset(item for item in terms.items() if item[1]))


_ZERO = Linear(0)
_LINEAR: dict[str, Callable[[Linear, Linear], Linear]] = {
    "add": Linear.plus,
    "subtract": lambda x, y: x.plus(y, -1),
    "multiply": lambda x, y: _ZERO.plus(x, y.offset) if x.terms else _ZERO.plus(y, x.offset),
    "negative": lambda x, _: _ZERO.plus(x, -1),
    **dict.fromkeys(("astype", "item"), lambda x, _: x),
}


def is_integer(value: Any) -> bool:
    if type(value) is Tensor:
        return not value.shape and value.dtype.kind in "iu"
    return isinstance(value, int | np.integer)


class Ranges:
    def __init__(self) -> None:
        self._sums: dict[Any, Linear] = {}
        self._terms: dict[Any, Any] = {}
        self._firsts: dict[Any, Any] = {}
        self._counters: dict[Any, Linear | None] = {}  # each is at least zero, and less than this

    def linear(self, value: Array) -> Linear:
        if type(value) is not Tensor:
            return Linear(int(value))
        return self._sums.get(value._spec) or Linear(0, frozenset([(value._spec, 1)]))

    def note(self, op: Op, args: Sequence[Array], attrs: Attrs, result: Any) -> None:
        if op.multiple or result.shape or result.dtype not in (int, bool):
            return
        if op.name in _LINEAR and result.dtype == int and all(map(is_integer, args)):
            x, y = self.linear(args[0]), self.linear(args[-1])
            if op.name != "multiply" or not (x.terms and y.terms):
                self._sums[result._spec] = _LINEAR[op.name](x, y)
                return
        if all(type(x) is Tensor or not np.ndim(x) for x in args):  # the same op on the same values is the same term
            operands = (
                self.linear(x) if is_integer(x) else self._same_as(x._spec) if type(x) is Tensor else repr(x)
                for x in args
            )
            self._firsts[result._spec] = term = self._terms.setdefault((op, repr(attrs), *operands), result._spec)
            self._sums[result._spec] = Linear(0, frozenset([(term, 1)]))
            if op.name == "remainder" and type(args[1]) is int and args[1] > 0:
                self._counters.setdefault(term, Linear(args[1]))

    def _same_as(self, spec: Any) -> Any:
        return self._firsts.get(spec, spec)

    def note_counter(self, counter: Tensor, count: Array | None) -> None:
        self._counters[counter._spec] = None if count is None else self.linear(count)

    def greatest(self, form: Linear) -> int | None:
        """A bound from above. Inner counters go first, since their counts may depend on outer ones."""
        for counter, count in reversed(self._counters.items()):
            if factor := dict(form.terms).get(counter):
                if factor > 0 and count is None:
                    return None
                form = form.plus(Linear(0, frozenset([(counter, 1)])), -factor)
                form = form.plus(count.plus(Linear(-1)), factor) if factor > 0 and count is not None else form
        return None if form.terms else form.offset

    def is_at_most(self, a: Linear, b: Linear) -> bool:
        return (gap := self.greatest(a.plus(b, -1))) is not None and gap <= 0
