"""Copies of statements with other indices or other buffers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tracer.engines.native.ir import (
    Apply,
    Block,
    Buffer,
    Computed,
    Expr,
    For,
    Index,
    Load,
    Position,
    Statement,
    Store,
    Term,
    Var,
)


@dataclass
class Rewrite:
    counters: Mapping[Var, Index] = field(default_factory=dict)
    move: Callable[[Buffer, Index], tuple[Buffer, Index]] = lambda buffer, index: (buffer, index)
    _done: dict[Any, Any] = field(default_factory=dict)

    def block(self, block: Block) -> list[Statement]:
        return list(map(self._statement, block))

    def _statement(self, statement: Statement) -> Statement:
        if isinstance(statement, Store):
            place = self.move(statement.buffer, self._index(statement.index))
            return Store(*place, self._expression(statement.value), statement.fold)
        body = self.block(statement.body)
        if isinstance(statement, For):
            start, stop = (limit and self._index(limit) for limit in (statement.start, statement.stop))
            return replace(statement, body=body, start=start, stop=stop)
        return replace(statement, body=body)

    def _index(self, index: Index) -> Index:
        if index.terms and index not in self._done:
            terms, strides = zip(*index.terms, strict=True)
            self._done[index] = Index(index.offset).plus(map(self._term, terms), strides)
        return self._done.get(index, index)  # type: ignore[no-any-return]

    def _term(self, term: Term) -> Index:
        if isinstance(term, Var):
            return self.counters.get(term) or Index.of(term)
        if term not in self._done:
            varies_with = frozenset().union(*(self._term(var).varies_with for var in term.varies_with))
            self._done[term] = Index.of(Computed(self._expression(term.value), term.size, varies_with))
        return self._done[term]  # type: ignore[no-any-return]

    def _expression(self, expr: Expr) -> Expr:
        if type(expr) is Load:
            return Load(*self.move(expr.buffer, self._index(expr.index)), expr.dtype)
        if type(expr) is Position:
            return Position(self._index(expr.index))
        if type(expr) is Apply and expr not in self._done:
            self._done[expr] = Apply(expr.op, tuple(map(self._expression, expr.operands)), expr.dtype)
        return self._done.get(expr, expr)  # type: ignore[no-any-return]


def strips(loop: For, width: int, label: str) -> tuple[Var, For, list[For]]:
    """A loop cut into strips: their counter, the loop over one strip, and one over what is left, if anything is."""
    count, rest = divmod(loop.var.size, width)
    strip = Var(f"{loop.var.name}_{label}", count)

    def part(start: Index, size: int) -> For:
        var = Var(loop.var.name, size)
        return replace(loop, var=var, body=Rewrite({loop.var: start + Index.of(var)}).block(loop.body))

    return strip, part(Index.of(strip) * width, width), [part(Index(count * width), rest)] if rest else []


def repeated(body: Block, var: Var) -> Block:
    return [For(body, var)] if var.size > 1 else body
