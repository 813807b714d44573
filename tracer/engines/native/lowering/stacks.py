"""Lowering the stacks of a loop's gradient. A stack is the offset of its last record, which begins with the rest.

All stacks of a kernel take their records from one block of memory, in the order of pushing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tracer.engines.native.ir import (
    CACHE_LINE,
    INT,
    Buffer,
    Const,
    Expr,
    Index,
    Position,
    Status,
    Store,
    computed,
    load,
    real_dtype,
    rounded_up,
)
from tracer.engines.native.lowering.arrays import Elements, Stored, dense_strides
from tracer.engines.native.lowering.ragged import is_ragged
from tracer.engines.native.lowering.scalars import checked
from tracer.engines.native.lowering.scope import Scope, lowers
from tracer.graph import Node, Value
from tracer.spec import Shaped

_WORD, _OFFSET = INT.itemsize, Shaped((), INT)
_LINE = CACHE_LINE // _WORD  # words, to which a long record is aligned


def _words(spec: Shaped) -> int:
    words: int = -(-spec.size * spec.dtype.itemsize // _WORD)
    return rounded_up(words, _LINE) if words >= 4 * _LINE else words


def _at(scope: Scope, word: Expr, spec: Shaped) -> Stored:
    dtype, width = real_dtype(spec.dtype), 1 + (spec.dtype.kind == "c")
    buffer = Buffer(dtype, max(spec.size * width, 1), "stack", home=scope.shared.stack)
    return Stored(
        spec.shape, spec.dtype, buffer, computed(word * (_WORD // dtype.itemsize), 1), dense_strides(spec.shape, width)
    )


def _record(scope: Scope, start: Stored, specs: Sequence[Shaped]) -> list[Stored]:
    """The parts of the record at an offset. The long ones come first, and so are aligned if it is.
    A ragged array lies elsewhere, and its part is its offset."""
    specs, offset, parts = [_OFFSET if is_ragged(spec.shape) else spec for spec in specs], 0, {}
    for position, spec in sorted(enumerate(specs), key=lambda item: -_words(item[1])):
        parts[position] = _at(scope, start.at([]) + offset, spec)
        offset += _words(spec)
    return [parts[position] for position in range(len(specs))]


def _allocated(scope: Scope, words: Expr, is_aligned: bool) -> Stored:
    shared, start = scope.shared, scope.new((), INT)
    first = (load(shared.top) + (_LINE - 1)) & -_LINE if is_aligned else load(shared.top)
    scope.store(start, [], checked(first + words <= load(shared.room), first, Status.OUT_OF_ROOM))
    scope.block.append(Store(shared.top, Index(), start.at([]) + words))
    return start


def _spilled(scope: Scope, value: Value) -> Stored:
    """The offset of a copy of a ragged array, of which only the rows that it has take room."""
    row = math.prod(value.shape[1:]) * value.dtype.itemsize
    start = _allocated(scope, (Position(scope.length(value.shape[0]) * row) + (_WORD - 1)) >> 3, is_aligned=False)
    scope.assign(_at(scope, start.at([]), value), scope[value])
    return start


@lowers("stack.push", ragged=True)
def _push(scope: Scope, node: Node) -> Elements:
    scope.shared.rooms.append(node.attrs["room"])
    arrays = [_spilled(scope, x) if is_ragged(x.shape) else scope[x] for x in node.inputs]
    words = [1 if is_ragged(x.shape) else _words(x) for x in node.inputs]
    start = _allocated(scope, Const(sum(words), INT), max(words) >= 4 * _LINE)
    for part, array in zip(_record(scope, start, node.inputs), arrays, strict=True):
        scope.assign(part, array)
    return start


@lowers("stack.pop", ragged=True)
def _pop(scope: Scope, node: Node) -> list[Stored]:
    parts = _record(scope, scope.copy(scope[node.inputs[0]]), node.outputs)
    pairs = zip(parts, node.outputs, strict=True)
    return [_at(scope, scope.copy(part).at([]), x) if is_ragged(x.shape) else part for part, x in pairs]
