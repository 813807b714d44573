"""Reshaping fused nests, so that their innermost loops are long and their temporaries are small."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import replace

from tracer.engines.native.ir import (
    Apply,
    Block,
    Buffer,
    Callback,
    Extern,
    For,
    If,
    Index,
    Load,
    Position,
    Statement,
    Store,
    Var,
    statements_in,
)
from tracer.engines.native.scheduling.dependence import Outer, by_buffer, footprint, totals
from tracer.engines.native.scheduling.rewriting import Rewrite, repeated, strips

_SHORT = 4  # trips
_LONGEST_UNROLLED = 3000  # expressions
_ROWS = 16
_LOCAL_BYTES = 96 << 10  # of stack, for one loop


def simplify(block: Block, outer: Outer = frozenset(), in_long_loop: bool = False) -> Block:
    """Innermost first: merge loops that walk memory as one, unroll short ones, and regroup work on rows."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Store):
            result.append(statement)
        elif not isinstance(statement, For):
            result.append(replace(statement, body=simplify(statement.body, outer)))
        elif not statement.is_plain or statement.private:
            result.append(replace(statement, body=simplify(statement.body, outer | {statement.var})))
        else:
            result += _simplify_loop(_merged(statement), outer, in_long_loop)
    return result


def _simplify_loop(loop: For, outer: Outer, in_long_loop: bool) -> Block:
    is_free = totals(loop, outer) is not None
    is_long = is_free and (in_long_loop or loop.var.size >= _ROWS)
    loop = replace(loop, body=simplify(loop.body, outer | {loop.var}, is_long))
    if not loop.is_flat:
        return _across_rows(loop) if is_free else [loop]
    is_short = loop.var.size <= _SHORT and loop.var.size * loop.length <= _LONGEST_UNROLLED
    if is_short and (in_long_loop or not _calls_for_vectors(loop, is_free)):
        return [s for trip in range(loop.var.size) for s in Rewrite({loop.var: Index(trip)}).block(loop.body)]
    return [loop]


def _calls_for_vectors(loop: For, is_free: bool) -> bool:
    if is_free and loop.var.size == _SHORT and all(access.index.stride(loop.var) in (0, 1) for access in loop.accesses):
        return True
    parts = (part for store in loop.body if isinstance(store, Store) for part in store.parts)
    return any(isinstance(part, Apply) and isinstance(part.op, Extern) and part.op.vector for part in parts)


def _merged(loop: For) -> For:
    while len(loop.body) == 1 and isinstance(inner := loop.body[0], For) and inner.is_plain and not inner.private:
        indices = []
        for statement in statements_in(inner.body):
            if isinstance(statement, Store):
                indices += [statement.index, *(p.index for p in statement.parts if isinstance(p, Load | Position))]
            elif not (isinstance(statement, For) and statement.is_plain):
                return loop
        if any(index.stride(loop.var) != inner.var.size * index.stride(inner.var) for index in indices):
            inner = _merged(inner)
            return replace(loop, body=[inner])
        var = Var(loop.var.name, loop.var.size * inner.var.size)
        loop = For(Rewrite({loop.var: Index(), inner.var: Index.of(var)}).block(inner.body), var)
    return loop


def _across_rows(loop: For) -> Block:
    """What is done once for each row, such as the logarithm of its sum, can use vectors only across several rows."""
    once = sum(statement.work for statement in loop.body if isinstance(statement, Store))
    if loop.var.size <= _SHORT or once < 24 or once * 24 < loop.trip_work:
        return [loop]

    def regrouped(rows: For) -> list[Statement]:
        return [s for _, run in itertools.groupby(rows.body, type) for s in repeated(list(run), rows.var)]

    strip, rows, rest = strips(loop, loop.var.size if loop.var.size < 2 * _ROWS else _ROWS, "rows")
    return [*repeated(regrouped(rows), strip), *(s for part in rest for s in regrouped(part))]


def contract(block: Block) -> Block:
    """A temporary that each trip fills and uses up needs room for one trip only."""
    return _contract(block, _uses(block), frozenset())


def _uses(block: Block) -> Counter[Buffer]:
    uses: Counter[Buffer] = Counter()
    for statement in statements_in(block):
        if isinstance(statement, Store):
            uses.update(access.buffer for access in statement.accesses)
        elif isinstance(statement, Callback):
            uses.update({access.buffer: math.nan for access in statement.accesses})  # so never all within one loop
        elif isinstance(statement, If):
            uses[statement.condition] += 1
        elif isinstance(statement, For):
            uses.update(access.buffer for access in statement.limit_reads)
    return uses


def _contract(block: Block, uses: Counter[Buffer], outer: Outer) -> Block:
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, For) and not statement.is_flat:
            statement = _with_locals(statement, uses, outer)
            statement = replace(statement, body=_contract(statement.body, uses, outer | {statement.var}))
        elif isinstance(statement, If):
            statement = replace(statement, body=_contract(statement.body, uses, outer))
        result.append(statement)
    return result


def _with_locals(loop: For, uses: Counter[Buffer], outer: Outer) -> For:
    here, room = _uses(loop.body), _LOCAL_BYTES
    moved: dict[Buffer, tuple[Buffer, int]] = {}
    accesses = by_buffer(loop)
    for buffer in here:
        if buffer.kind != "temporary" or buffer.home or here[buffer] != uses[buffer]:
            continue
        prints = [footprint(access.index, loop.var, outer) for access in accesses[buffer]]
        low, high = min(p.inner.bounds[0] for p in prints), max(p.inner.bounds[1] for p in prints)
        local = Buffer(buffer.dtype, high - low + 1, "local")
        is_apart = len({(p.fixed, p.stride) for p in prints}) == 1 and local.size <= abs(prints[0].stride)
        if is_apart and local.nbytes <= room:
            moved[buffer], room = (local, low), room - local.nbytes

    def move(buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if buffer not in moved:
            return buffer, index
        return moved[buffer][0], footprint(index, loop.var, outer).inner + -moved[buffer][1]

    if not moved:
        return loop
    private = loop.private | {local for local, _ in moved.values()}
    return replace(loop, body=Rewrite(move=move).block(loop.body), private=private)
