"""Spreading independent trips over the lanes of vectors and over threads.

Each lane, and each piece of a loop, folds into totals of its own, which are then folded in a fixed order. Pieces depend
on the loop alone, so the number of threads never shows in a result. Summing in stages also keeps sums accurate.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from tracer.engines.native.host import host
from tracer.engines.native.ir import (
    CACHE_LINE,
    Block,
    Buffer,
    Computed,
    For,
    Index,
    Position,
    Statement,
    Store,
    Var,
    computed,
    identity,
    load,
    rounded_up,
    statements_in,
)
from tracer.engines.native.scheduling.dependence import Outer, footprint, totals
from tracer.engines.native.scheduling.rewriting import repeated, strips

WORTH_THREADS = 400_000
"""The work that takes about ten microseconds."""

_PIECES = 32
_RUN = 32  # additions in a row into one total


def spread(block: Block, outer: Outer = frozenset(), threads: bool = True) -> Block:
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Store):
            result.append(statement)
        elif isinstance(statement, For) and statement.kind == "lanes":
            result += _in_registers(statement)
        elif not isinstance(statement, For):
            result.append(replace(statement, body=spread(statement.body, outer, threads)))
        elif statement.is_plain and (folds := totals(statement, outer)) is not None:
            result += _spread_loop(statement, folds, outer, threads)
        elif statement.is_ragged and (folds := totals(statement, outer)) is not None and _lanes_for(statement, folds):
            result += _in_lanes(statement, min(_per_register(statement), statement.var.size), folds)
        else:
            result.append(_spread_within(statement, outer, threads))
    return result


def _spread_within(loop: For, outer: Outer, threads: bool) -> For:
    """Threads do not nest, and cannot reach the private buffers of a loop around them."""
    threads = threads and loop.kind == "for" and not loop.private
    return replace(loop, body=spread(loop.body, outer | {loop.var}, threads))


def _spread_loop(loop: For, folds: set[Buffer], outer: Outer, threads: bool) -> Block:
    is_parallel = threads and WORTH_THREADS <= loop.work < math.inf
    is_parallel &= not any(isinstance(s, For) and s.kind == "parallel" for s in statements_in(loop.body))
    sums = any(buffer.dtype.kind == "f" for buffer in folds)
    if lanes := _lanes_for(loop, folds):
        if loop.var.size < 2 * _RUN * lanes or not (sums or is_parallel):
            return _in_lanes(loop, lanes, folds)
        strip, run, rest = strips(loop, _RUN * lanes, "run")
        return spread([For([run], strip), *rest], outer, threads)
    if is_parallel and loop.var.size < _PIECES // 4 and loop.trip_work > 4 * WORTH_THREADS and not loop.private:
        inside = spread(loop.body, outer | {loop.var})  # few trips divide badly, so look for threads further in
        if any(isinstance(s, For) and s.kind == "parallel" for s in inside):
            return [replace(loop, body=inside)]
    if is_parallel or (sums and loop.var.size > 2 * _RUN):
        if (pieces := _in_pieces(loop, folds, outer, is_parallel)) is not None:
            return pieces
    return [_spread_within(loop, outer, threads)]


def _lanes_for(loop: For, folds: set[Buffer]) -> int:
    """How many trips to take at once, or 0 if vectors would not pay."""
    if not loop.is_flat or loop.private:
        return 0
    scattered = 0
    for buffer, index, mode in loop.accesses:
        gathers = any(isinstance(term, Computed) and loop.var in term.varies_with for term, _ in index.terms)
        if gathers and buffer in folds:
            return 0
        scattered += gathers or abs(index.stride(loop.var)) > (4 if mode == "read" else 1)
    if 5 * scattered > loop.trip_work:
        return 0
    return _per_register(loop) * (1 if scattered or loop.length > 300 else 2)


def _per_register(loop: For) -> int:
    return host().vector_bytes // max(4, *(access.buffer.dtype.itemsize for access in loop.accesses))


def _in_registers(loop: For) -> Block:
    """LLVM takes a vector apart if it is longer than a register and its length is not a power of two."""
    size = loop.var.size
    if size <= _per_register(loop) or size.bit_count() == 1:
        return [loop]
    _, head, (rest,) = strips(loop, 1 << size.bit_length() - 1, "head")
    return [head, *_in_registers(rest)]


def _redirected(block: Block, folds: set[Buffer], redirect: Callable[[Store], Store]) -> Block:
    return [
        (redirect(s) if s.buffer in folds else s)
        if isinstance(s, Store)
        else replace(s, body=_redirected(s.body, folds, redirect))
        for s in block
    ]


def _in_lanes(loop: For, lanes: int, folds: set[Buffer]) -> Block:
    whole, loop = loop, replace(loop, kind="lanes", stop=None)
    longest_whole = 4 * lanes if loop.length < 24 else 2 * lanes - 1  # trips in one vector, with totals in registers
    if whole.stop is None and loop.var.size <= longest_whole:
        return _in_registers(loop)
    strip, vector, rest = strips(loop, lanes, "vec")
    lane, before, after = Index.of(vector.var), [], []

    def redirect(store: Store) -> Store:
        assert store.fold
        total = Buffer(store.buffer.dtype, lanes, "local")
        before.append(Store(total, lane, identity(store.fold, total.dtype)))
        after.append(replace(store, value=load(total, lane)))
        return Store(total, lane, store.value, store.fold)

    main = For([replace(vector, body=_redirected(vector.body, folds, redirect))], strip)
    rest = [s for part in rest for s in _in_registers(part)]  # type: ignore[misc]
    if whole.stop is not None:  # whole vectors as far as they fit, and then single trips
        filled = computed(Position(whole.stop) / lanes, strip.size + 1)
        main, rest = replace(main, stop=filled), [replace(whole, start=filled * lanes)]
    if folds:
        body = [replace(vector, body=before), main, replace(vector, body=after)]
        main = For(body, Var(f"{loop.var.name}_once", 1), private=frozenset(store.buffer for store in before))
    return [main, *rest]


def _in_pieces(loop: For, folds: set[Buffer], outer: Outer, is_parallel: bool) -> Block | None:
    """`None` if the totals of the pieces would cost more than they save."""
    spans = (footprint(a.index, loop.var, outer).inner.bounds for a in loop.accesses if a.buffer in folds)
    trips, elements = loop.var.size, sum(high - low + 1 for low, high in spans)
    wanted = max(math.isqrt(trips // 4), 2)
    if is_parallel:
        wanted = max(wanted, min(_PIECES, int(loop.work) // (WORTH_THREADS // 8)))
        wanted = min(wanted, int(loop.work) // max(1, 48 * elements))
    if wanted < 2 or (elements > _RUN and not is_parallel):  # NumPy too sums many columns row by row
        return None
    length = -(-trips // wanted)
    piece = Var(f"{loop.var.name}_piece", -(-trips // length))
    before: list[Statement] = []
    after: list[Statement] = []
    own_totals: list[Buffer] = []

    def redirect(store: Store) -> Store:
        assert store.fold
        fixed, _, inner = footprint(store.index, loop.var, outer)
        (low, high), dtype = inner.bounds, store.buffer.dtype
        element = Var(f"{loop.var.name}_total", high - low + 1)
        if is_parallel:
            room = rounded_up(element.size, CACHE_LINE // dtype.itemsize)
            total, own = Buffer(dtype, piece.size * room), Index.of(piece) * room
        else:
            total, own = Buffer(dtype, element.size, "local"), Index()
            own_totals.append(total)
        each = own + Index.of(element)
        before.extend(repeated([Store(total, each, identity(store.fold, dtype))], element))
        merge = Store(store.buffer, fixed + low + Index.of(element), load(total, each), store.fold)
        after.extend(repeated([merge], element))
        return Store(total, own + inner + -low, store.value, store.fold)

    body, start = _redirected(loop.body, folds, redirect), Index.of(piece) * length
    one = [*before, replace(loop, body=body, start=start, stop=start + length)]
    if not is_parallel:
        return [For(spread([*one, *after], outer | {piece}, False), piece, private=frozenset(own_totals))]
    merging = spread([For(after, piece)], outer, False) if after else []
    return [For(spread(one, outer | {piece}, False), piece, "parallel"), *merging]
