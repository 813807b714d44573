"""Placing temporaries in one block of memory, where those that are not alive together take turns."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection

from tracer.engines.native.ir import (
    CACHE_LINE,
    Block,
    Buffer,
    Callback,
    For,
    If,
    Statement,
    Store,
    rounded_up,
    statements_in,
)


def _lifetimes(block: Block, wanted: Collection[Buffer]) -> dict[Buffer, list[int]]:
    """The first and last moment of each. One that crosses the edge of a loop lives through all of that loop."""
    spans: dict[Buffer, list[int]] = {}
    loops: list[tuple[int, int, list[Buffer]]] = []
    clock = itertools.count()

    def visit(block: Block) -> list[Buffer]:
        seen: list[Buffer] = []
        for statement in block:
            now = next(clock)
            at_once = isinstance(statement, For) and statement.kind != "for"  # threads may be anywhere in the body
            parts = statements_in([statement]) if at_once else [statement]
            touched = [home for part in parts for buffer in _buffers(part) if (home := buffer.home or buffer) in wanted]
            for buffer in touched:
                spans.setdefault(buffer, [now, now])[1] = now
            seen += touched
            if not (at_once or isinstance(statement, Store)):
                inside = visit(statement.body)
                loops.append((now, next(clock), inside + touched))
                seen += inside
        return seen

    visit(block)
    for start, end, buffers in loops:
        for span in map(spans.__getitem__, buffers):
            if span[0] <= start or span[1] > end:
                span[:] = min(span[0], start), max(span[1], end)
    return spans


def _buffers(statement: Statement) -> list[Buffer]:
    """Those that the statement touches itself, not in its body."""
    if isinstance(statement, Store | Callback):
        return [access.buffer for access in statement.accesses]
    if isinstance(statement, For):
        return [access.buffer for access in statement.limit_reads]
    return [statement.condition] if isinstance(statement, If) else []


def _rounded(nbytes: int) -> int:
    """Few sizes, so that a freed place often fits. One more cache line keeps large buffers out of each other's sets."""
    if nbytes < CACHE_LINE:
        return 1 << (max(nbytes, 8) - 1).bit_length()
    step = max(CACHE_LINE, 1 << nbytes.bit_length() - 3)
    return rounded_up(nbytes, step) + CACHE_LINE * (nbytes >= 4096)


def place(block: Block, buffers: Collection[Buffer]) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer, and the size of the whole."""
    spans = _lifetimes(block, buffers)
    events = [(moment, ends, buffer) for buffer, span in spans.items() for ends, moment in enumerate(span)]
    offsets: dict[Buffer, int] = {}
    free: dict[int, list[int]] = defaultdict(list)
    top = 0
    for _, ends, buffer in sorted(events, key=lambda event: event[:2]):
        size = _rounded(buffer.nbytes)
        if ends:
            free[size].append(offsets[buffer])
        elif free[size]:
            offsets[buffer] = free[size].pop()
        else:
            offsets[buffer] = rounded_up(top, min(size, CACHE_LINE))
            top = offsets[buffer] + size
    return offsets, top
