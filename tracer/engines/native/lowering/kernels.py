"""A whole graph as one block of IR, with the buffers through which it meets its caller."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from tracer.engines.native.ir import INT, Block, Buffer, Const, DType, Index, Store, load
from tracer.engines.native.lowering.arrays import Stored
from tracer.engines.native.lowering.scope import Scope, Shared
from tracer.graph import Graph

_IN_REGISTERS = 16  # elements


@dataclass
class Kernel:
    block: Block
    arguments: list[Stored]
    outputs: list[Stored]
    """The arrays that the caller allocates."""
    results: list[tuple[int, int | None]]
    """For each result its output and, for a scalar, its place in that. The scalars of one dtype share an output."""
    stack: Buffer | None
    room: int | None
    """The bytes past which the stack is not to grow, if there is such a limit."""


def lower(graph: Graph, vectorised: frozenset[str]) -> Kernel:
    scope = Scope(Shared(vectorised))
    arguments = [Stored.new(value.shape, value.dtype, "argument") for value in graph.parameters]
    arrays = scope.run(graph, arguments)
    outputs: list[Stored] = []
    results: dict[int, tuple[int, int | None]] = {}
    scalars: dict[DType, list[int]] = defaultdict(list)
    for position, array in enumerate(arrays):
        if not array.shape:
            scalars[array.dtype].append(position)
            continue
        # A small array stays in registers until the end.
        if (
            array.size <= _IN_REGISTERS
            or not (isinstance(array, Stored) and array.is_whole_buffer and array.buffer.kind == "temporary")
            or array.buffer.slot
        ):
            array = scope.copy(array)
        array.buffer.kind = "result"
        results[position] = len(outputs), None
        outputs.append(array)
    for dtype, positions in scalars.items():
        together = Stored.new((len(positions),), dtype, "result")
        for place, position in enumerate(positions):
            scope.store(together, [Index(place)], arrays[position].at([]))
            results[position] = len(outputs), place
        outputs.append(together)
    shared, placed = scope.shared, [results[position] for position in range(len(arrays))]
    scope.block[:0] = shared.swaps.housed()
    if not shared.rooms:
        return Kernel(scope.block, arguments, outputs, placed, None, None)
    start = [Store(shared.room, Index(), load(shared.stack)), Store(shared.top, Index(), Const(1, INT))]
    room = max(filter(None, shared.rooms), default=None)
    return Kernel([*start, *scope.block], arguments, outputs, placed, shared.stack, room)
