"""The shadows of an op's results, by its family. An op in none has results that depend on all of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.context import Attrs
from tracer.grads.families import Additive, Gradient, Linear
from tracer.grads.sparsity.webs import Shadow, Web
from tracer.op import Op
from tracer.ops.primitives.families import CORES, batch_elementwise
from tracer.ops.primitives.indexing import ARRAY, Index, axis_of, getitem_op, setitem_op
from tracer.ops.primitives.shapes import broadcast, filled, reshape
from tracer.spec import Array, Shape, Shaped
from tracer.values.indices import is_window

_MOST_TAPS = 1024


class Use(NamedTuple):
    """One use of an op."""

    op: Op
    gradient: Gradient | None
    inputs: Sequence[Shadow]
    """Those in which it has no derivative have no parts."""
    attrs: Attrs
    results: Sequence[Shaped]
    is_sure: bool
    """Whether it surely runs. If not, a write adds to what was there, and indices may be wild."""

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    @property
    def is_linear(self) -> bool:
        return isinstance(self.gradient, Linear | Additive) or self.op.name in _PICKING


Rule = Callable[[Web, Use], Any]
"""Gives the shadow of each result, or one that broadcasts to all."""

_PICKING = frozenset("max min cummax cummin sort partition same_value".split())


def _mixed(web: Web, use: Use, result: Shadow) -> Shadow:
    if not use.is_linear:
        web.interact(result, result)
    return result


def dense(web: Web, use: Use) -> Shadow:
    return _mixed(web, use, web.hub(use.inputs))


def _elementwise(web: Web, use: Use) -> Shadow:
    result = web.union(use.shape, use.inputs)
    if use.op.name not in ("multiply", "divide") or not (use.gradient and use.gradient.is_built_in):
        return _mixed(web, use, result)
    web.interact(*use.inputs)
    if use.op.name == "divide":
        web.interact(use.inputs[1], use.inputs[1])
    return result


def _moved(web: Web, use: Use) -> Shadow:
    depth = max(len(x.parts) for x in use.inputs)
    padded = [(*x.parts, *[filled(x.shape, 0, int)] * (depth - len(x.parts))) for x in use.inputs]
    return Shadow(use.shape, tuple(use.op(*parts, **use.attrs) for parts in zip(*padded, strict=True)))


def tamed(shape: Shape, index: Index, arrays: Sequence[Array]) -> list[Array]:
    """Index arrays within their bounds."""
    found, remaining = [], iter(arrays)
    for place, part in enumerate(index):
        if type(part) is str or is_window(part):
            length = shape[axis_of(index, place, len(shape))]
            reach = (part.stop - 1) * part.step if is_window(part) else 0
            low = max(-reach, 0) if is_window(part) else -length
            found.append(np.clip(next(remaining), low, length - 1 - max(reach, 0)))
    return found


def _indices(use: Use, first: int) -> list[Array] | None:
    arrays = [x.value for x in use.inputs[first:]]
    if any(x is None for x in arrays):
        return None
    return arrays if use.is_sure else tamed(use.inputs[0].shape, use.attrs["index"], arrays)


def _read(web: Web, use: Use) -> Shadow:
    if (arrays := _indices(use, 1)) is None:
        return dense(web, use)
    return Shadow(use.shape, tuple(getitem_op(part, *arrays, **use.attrs) for part in use.inputs[0].parts))


def _added(web: Web, base: Array, parts: Sequence[Array], arrays: Sequence[Array], index: Index) -> Array:
    """Where an index repeats, one new joint wins the place, and gets the edges of all."""
    old = getitem_op(base, *arrays, index=index)
    new = setitem_op(base, web.joints(old.shape), *arrays, index=index)
    web.link(getitem_op(new, *arrays, index=index), [old, *parts])
    return new


def _written(web: Web, use: Use) -> Shadow:
    base, value = use.inputs[:2]
    if (arrays := _indices(use, 2)) is None:
        return web.union(use.shape, [base, web.hub([value])])
    if use.op.name == "setitem" and use.is_sure:
        return Shadow(use.shape, (setitem_op(web.whole(base), web.whole(value), *arrays, **use.attrs),))
    return Shadow(use.shape, (_added(web, web.whole(base), value.parts, arrays, **use.attrs),)) if value.parts else base


def _along(web: Web, shadows: Sequence[Shadow], axes: Sequence[int]) -> Shadow:
    """Joints for whole lanes, with the axes kept."""
    lanes = np.broadcast_shapes(*(tuple(1 if i in axes else n for i, n in enumerate(x.shape)) for x in shadows))
    parts = [part for x in shadows for part in x.parts]
    return Shadow(lanes, (web.merged(lanes, parts),) if parts else ())


def _reshaped(shadow: Shadow, shape: Shape) -> Shadow:
    return Shadow(shape, tuple(reshape(part, shape) for part in shadow.parts))


def _reduced(web: Web, use: Use) -> Shadow:
    """Any other operand is reduced already, and has no derivative."""
    return _reshaped(_mixed(web, use, _along(web, use.inputs[:1], use.attrs["axis"])), use.shape)


def _by_lane(web: Web, use: Use) -> Shadow:
    return _mixed(web, use, _along(web, use.inputs, [use.attrs["axis"]]))


def _scanned(web: Web, use: Use) -> Shadow:
    joints, lead = web.joints(use.shape), (slice(None),) * use.attrs["axis"]
    web.link(joints, [part for x in use.inputs for part in x.parts])
    web.link(joints[(*lead, slice(1, None))], [joints[(*lead, slice(-1))]])
    if not use.is_linear:
        last = _along(web, [Shadow(use.shape, (joints,))], [use.attrs["axis"]])
        web.interact(last, last)
    return Shadow(use.shape, (joints,))


def _stacked(web: Web, use: Use) -> list[Shadow]:
    """Each matrix of a stack is on its own."""
    inputs, outputs = CORES[use.op](use.attrs)
    leads = [x.shape[: len(x.shape) - len(core)] for x, core in zip(use.inputs, inputs, strict=True)]
    each = [
        _reshaped(_along(web, [x], range(len(lead), len(x.shape))), lead)
        for x, lead in zip(use.inputs, leads, strict=True)
    ]
    found = _mixed(web, use, web.union(np.broadcast_shapes(*leads), each))
    return [_reshaped(found, (*found.shape, *(1,) * len(core))) for core in outputs]


def _sparse_product(web: Web, entries: Shadow, rows: Array, columns: Array, x: Shadow, length: int) -> Shadow:
    terms = Shadow((*entries.shape, *x.shape[1:]), tuple(getitem_op(z, columns, index=(ARRAY,)) for z in x.parts))
    entries = _reshaped(entries, (*entries.shape, *(1,) * (len(x.shape) - 1)))
    web.interact(entries, terms)
    joints = web.joints((length, *x.shape[1:]))
    web.link(getitem_op(joints, rows, index=(ARRAY,)), [*entries.parts, *terms.parts])
    return Shadow(joints.shape, (joints,))


def _sparse_matmul(web: Web, use: Use) -> Shadow:
    entries, x, rows, columns = use.inputs
    if rows.value is None or columns.value is None:
        return dense(web, use)
    return _sparse_product(web, entries, rows.value, columns.value, x, use.attrs["length"])


def _transposed(x: Shadow) -> Shadow:
    return Shadow(x.shape[::-1], tuple(part.T for part in x.parts), None if x.value is None else x.value.T)


def _matmul(web: Web, use: Use) -> Shadow:
    """The zeros of a constant matrix are structure too."""
    x, y = use.inputs
    for matrix, other, is_left in ((x, y, True), (y, x, False)):
        if type(matrix.value) is np.ndarray and matrix.value.ndim == 2 >= len(other.shape) and not matrix.value.all():
            matrix, other = (matrix, other) if is_left else (_transposed(matrix), _transposed(other))
            rows, columns = np.nonzero(matrix.value)
            found = _sparse_product(web, Shadow(rows.shape), rows, columns, other, matrix.shape[0])
            return found if is_left else _transposed(found)
    x = _reshaped(x, (1, *x.shape)) if len(x.shape) == 1 else x
    y = _reshaped(y, (*y.shape, 1)) if len(y.shape) == 1 else y
    if web.is_second_order and x.parts and y.parts:
        of_y = _along(web, [y], [len(y.shape) - 1])
        web.interact(_along(web, [x], [len(x.shape) - 2]), _reshaped(of_y, (*y.shape[:-2], 1, y.shape[-2])))
    lanes = _along(web, [x], [len(x.shape) - 1]), _along(web, [y], [len(y.shape) - 2])
    return _reshaped(web.union(np.broadcast_shapes(*(z.shape for z in lanes)), lanes), use.shape)


def _convolve(web: Web, use: Use) -> Shadow:
    rank = use.attrs["rank"]
    signal, taps = sorted(use.inputs, key=lambda x: -math.prod(x.shape[-rank:]))
    if math.prod(taps.shape[-rank:]) > _MOST_TAPS:
        return dense(web, use)
    window, joints = _along(web, [taps], range(len(taps.shape) - rank, len(taps.shape))), web.joints(use.shape)
    web.interact(signal, window)
    web.link(joints, window.parts)
    nodes, is_full = web.whole(signal), use.attrs["mode"] == "full"
    for corner in np.ndindex(taps.shape[-rank:]) if signal.parts else ():
        lengths = (signal.shape if is_full else use.shape)[-rank:]
        block = (..., *(slice(i, i + n) for i, n in zip(corner, lengths, strict=True)))
        web.link(*((joints[block], [nodes]) if is_full else (joints, [nodes[block]])))
    return Shadow(use.shape, (joints,))


RULES: dict[str, Rule] = {
    **dict.fromkeys("reshape transpose broadcast_to concatenate stack".split(), _moved),
    **dict.fromkeys("copy item same_value".split(), _elementwise),
    **dict.fromkeys("setitem add_at".split(), _written),
    **dict.fromkeys("sum prod max min euclidean_norm rescaled_norm".split(), _reduced),
    **dict.fromkeys("cumsum cumprod cummax cummin recurrence".split(), _scanned),
    **dict.fromkeys("fft ifft rfft irfft sort partition".split(), _by_lane),
    "getitem": _read,
    "matmul": _matmul,
    "sparse_matmul": _sparse_matmul,
    "convolve": _convolve,
}
INDICES = {"getitem": 1, "setitem": 2, "add_at": 2, "sparse_matmul": 2}
"""From which operand on an op takes indices."""


def shadows_of(web: Web, use: Use) -> list[Shadow]:
    if use.op.batch is batch_elementwise:
        rule: Rule = _elementwise
    elif use.gradient is None or not use.gradient.is_built_in:  # a user's rule may lead anywhere
        rule = dense
    else:
        rule = RULES.get(use.op.name, _stacked if use.op in CORES else dense)
    found = rule(web, use)
    found = [found] * len(use.results) if type(found) is Shadow else found
    return [
        x if x.shape == like.shape else Shadow(like.shape, tuple(broadcast(part, like.shape) for part in x.parts))
        for x, like in zip(found, use.results, strict=True)
    ]
