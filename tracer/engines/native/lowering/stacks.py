"""Lowering the stacks of a loop's gradient. A stack is the offset of its last record, which begins with the rest.

All stacks of a kernel take their records from one block of memory, in the order of pushing.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracer.engines.native.ir import INT, Buffer, Index, Position, Status, Store, computed, load
from tracer.engines.native.lowering.arrays import Elements, Stored, dense_strides
from tracer.engines.native.lowering.scalars import checked, real_dtype
from tracer.engines.native.lowering.scope import Scope, lowers
from tracer.graph import Node
from tracer.spec import Shaped

_WORD = INT.itemsize
_LINE = 8  # words, to which a long record is aligned


def _words(spec: Shaped) -> int:
    words = -(-spec.size * spec.dtype.itemsize // _WORD)
    return words + -words % _LINE * (words >= 4 * _LINE)


def _record(scope: Scope, start: Stored, specs: Sequence[Shaped]) -> list[Stored]:
    """The parts of the record at an offset. The long ones come first, and so are aligned if it is."""
    base, offset, parts = computed(start.at([]), 1), 0, {}
    for position, spec in sorted(enumerate(specs), key=lambda item: -_words(item[1])):
        dtype, width = real_dtype(spec.dtype), 1 + (spec.dtype.kind == "c")
        per_word = _WORD // dtype.itemsize
        buffer = Buffer(dtype, max(spec.size * width, 1), "stack", home=scope.shared.stack)
        place = computed((Position(base) + offset) * per_word, 1)
        parts[position] = Stored(spec.shape, spec.dtype, buffer, place, dense_strides(spec.shape, width))
        offset += _words(spec)
    return [parts[position] for position in range(len(specs))]


@lowers("stack.push")
def _push(scope: Scope, node: Node) -> Elements:
    shared, words, start = scope.shared, list(map(_words, node.inputs)), scope.new((), INT)
    shared.rooms.append(node.attrs["room"])
    first = (load(shared.top) + (_LINE - 1)) & -_LINE if max(words) >= 4 * _LINE else load(shared.top)
    end = first + sum(words)
    scope.block += start.stores([], checked(end <= load(shared.room), first, Status.OUT_OF_ROOM))
    scope.block.append(Store(shared.top, Index(), start.at([]) + sum(words)))
    for part, value in zip(_record(scope, start, node.inputs), node.inputs, strict=True):
        scope.assign(part, scope[value])
    return start


@lowers("stack.pop")
def _pop(scope: Scope, node: Node) -> list[Stored]:
    return _record(scope, scope.copy(scope[node.inputs[0]]), node.outputs)
