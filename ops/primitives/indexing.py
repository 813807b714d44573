"""The ops that read, replace and add to the part of an array that an index selects."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from tracer.graph import Constant
from tracer.handles.layouts import repeats
from tracer.interop.lazy import jnp, lax
from tracer.op import Checked, Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.families import batch_by_loop
from tracer.ops.primitives.shapes import (
    Batched,
    all_batched,
    broadcast,
    concatenate_op,
    filled,
    move_axis,
    reshape,
    with_rank,
)
from tracer.spec import Array, Shape, Shaped, Spec, broadcast_shapes, shape_of
from tracer.tensor import Tensor
from tracer.tracing import innermost_trace
from tracer.values.indices import is_window
from tracer.values.sizes import Size, at_most, is_symbolic

ARRAY = "array"
"""In an index, the place of the op's next operand."""

Index = tuple[Any, ...]


def window(length: Any, step: int) -> slice:
    """The part of an index that selects `length` elements, from a start that is the op's next operand."""
    return slice(ARRAY, length, step)


def on_axis(axis: int, part: Any) -> Index:
    """The index that applies `part` to a non-negative axis."""
    return (*(slice(None),) * axis, part)


def filled_in(shape: Shape, index: Index, arrays: Sequence[Array]) -> Index:
    """The index as NumPy takes it, for an array of this shape."""
    remaining, parts = iter(arrays), []
    for place, part in enumerate(index):
        if type(part) is str:
            part = next(remaining)
        elif is_window(part):
            part = _as_slice(int(next(remaining)), part.stop, part.step, shape[axis_of(index, place, len(shape))])
        parts.append(part)
    return tuple(parts)


def axis_of(index: Sequence[Any], place: int, rank: int) -> int:
    if any(part is ... for part in index[:place]):
        return rank - sum(part is not None for part in index[place:])
    return sum(part is not None for part in index[:place])


def _as_slice(start: int, count: int, step: int, length: int) -> slice:
    if not count:
        return slice(0)
    if not (0 <= start < length and 0 <= start + (count - 1) * step < length):
        raise IndexError(f"{count} elements from {start} on do not lie in an axis of size {length}")
    return slice(start, stop if (stop := start + count * step) >= 0 else None, step)


class Selection(NamedTuple):
    """The result has the axes `kept`, with the index arrays' common shape put in at `position`."""

    kept: Shape
    gathered: Shape
    position: int
    bounds: Shape
    """The length of the axis that each index array reads, or `None` for the start of a window."""

    @property
    def shape(self) -> Shape:
        return (*self.kept[: self.position], *self.gathered, *self.kept[self.position :])


def selection(shape: Shape, index: Index, array_shapes: Sequence[Shape]) -> Selection:
    consumed = sum(part is not None and part is not ... for part in index)
    if consumed > len(shape):
        raise IndexError(f"too many indices for array: array is {len(shape)}-dimensional, but {consumed} were indexed")
    if sum(part is ... for part in index) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    kept: list[Any] = []
    bounds: list[Any] = []
    picks: list[int] = []  # beside an array, an int counts as one too
    axis = position = 0
    for place, part in enumerate(index):
        if part is None:
            kept.append(1)
            continue
        if part is ...:
            kept += shape[axis : (axis := axis + len(shape) - consumed)]
            continue
        length = shape[axis]
        if is_window(part):
            kept.append(part.stop)
            bounds.append(None)
        elif type(part) is slice:
            kept.append(_slice_length(part, length))
        else:
            position = position if picks else len(kept)
            picks.append(place)
            if type(part) is str:
                bounds.append(length)
            elif not is_symbolic((part, length)) and not -length <= part < length:
                raise IndexError(f"index {part} is out of bounds for axis {axis} with size {length}")
        axis += 1
    try:
        gathered = broadcast_shapes(*array_shapes)
    except ValueError as error:
        raise IndexError(f"shape mismatch: indexing arrays: {error}") from None
    adjacent = not picks or picks[-1] - picks[0] == len(picks) - 1
    return Selection((*kept, *shape[axis:]), gathered, position if adjacent else 0, tuple(bounds))


def _slice_length(part: slice, length: Any) -> Any:
    if not is_symbolic((part.start, part.stop, length)):
        return len(range(*part.indices(length)))
    step = part.step or 1

    def place(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        negative = all(n < 0 for term, n in bound.terms.items() if term) if type(bound) is Size else bound < 0
        return length + bound if negative else bound

    if step > 0:
        distance = place(part.stop, length) - place(part.start, 0)
    else:
        distance = place(part.start, length - 1) - place(part.stop, -1)
    count = (distance + abs(step) - 1) // abs(step)
    return count if type(count) is Size else max(count, 0)


_EVERYTHING = slice(None)

# The operand only ties the op to a trace, since `size` may be symbolic.
iota_op = primitive(
    "iota",
    lambda _, *, size: np.arange(size),
    infer=lambda _, *, size: Spec((size,), np.intp),
    xla=lambda _, *, size: jnp.arange(size),
    fresh=True,
)


def iota(size: Any) -> Array:
    """`np.arange(size)`, for a symbolic size too."""
    return iota_op(size.as_tensor(), size=size) if type(size) is Size else np.arange(size)


def traced_iota(size: int) -> Array:
    """The same as an op of the running trace, so that the large arrays made from it do not become constants."""
    return iota(size) if (trace := innermost_trace()) is None else iota_op(trace.constant(np.int64(size)), size=size)


def _getitem(x: Array, *arrays: Array, index: Index) -> Array:
    return x[filled_in(x.shape, index, arrays) if arrays else index]


def _set(x: Array, value: Array, *arrays: Array, index: Index) -> Array:
    x[filled_in(x.shape, index, arrays) if arrays else index] = value
    return x


def _add(x: Array, value: Array, *arrays: Array, index: Index) -> Array:
    if any(map(shape_of, arrays)):
        np.add.at(x, filled_in(x.shape, index, arrays), value)
    else:
        x[filled_in(x.shape, index, arrays) if arrays else index] += value
    return x


_given_up: ContextVar[Array] = ContextVar("given_up", default=None)


def overwriting(op: Op, x: Array, *rest: Array, index: Index) -> Array:
    """An update of `x`, which no one will look at again. Every context sees the op, but no array is copied."""
    example = x
    while type(example) is Tensor:
        example = example._data
    token = _given_up.set(example)
    try:
        return op(x, *rest, index=index)
    finally:
        _given_up.reset(token)


def _on_a_copy(update: Callable[..., Array]) -> Callable[..., Array]:
    def kernel(x: Array, *rest: Array, index: Index) -> Array:
        if x is _given_up.get():
            return update(x, *rest, index=index)
        # A copy keeps the layout, on which later reshapes depend; a broadcast has none to keep.
        return update(np.array(x, order="C" if repeats(x) else "K"), *rest, index=index)

    return kernel


def _infer_getitem(x: Shaped, *arrays: Shaped, index: Index) -> Spec:
    selected = selection(x.shape, index, [array.shape for array in arrays])
    if any(is_window(p) and (type(p.step) is not int or not p.step or at_most(p.stop) < 0) for p in index):
        raise IndexError("a window needs a length and a step")
    for array, length in zip(arrays, selected.bounds, strict=True):
        if array.dtype.kind not in "iu":
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
        if length is None and array.shape:
            raise IndexError("the start of a window must be a scalar")
        if (
            isinstance(array, Constant)
            and length is not None
            and Size not in (type(length), type(array.data))
            and math.prod(selected.gathered) != 0
        ):
            np.broadcast_to(False, length)[array.data]  # raises NumPy's own error
    return Spec(selected.shape, x.dtype)


def _infer_update(x: Shaped, value: Shaped, *arrays: Shaped, index: Index) -> Spec:
    shape = _infer_getitem(x, *arrays, index=index).shape
    if broadcast_shapes(value.shape, shape) != shape:
        raise ValueError(f"could not broadcast input array from shape {value.shape} into shape {shape}")
    return Spec(x.shape, x.dtype)


def _aligned(shape: Shape, arrays: Sequence[Array], batched: Batched, index: Index) -> tuple[Selection, list[Array]]:
    """What one example selects, and the index arrays with their batch axes ahead of all that they gather."""
    pairs = list(zip(arrays, batched, strict=True))
    selected = selection(shape, index, [shape_of(array)[has:] for array, has in pairs])
    return selected, [with_rank(array, len(selected.gathered)) if has else array for array, has in pairs]


def _with_batch_index(
    x: Array, arrays: Sequence[Array], batched: Batched, index: Index
) -> tuple[list[Array], Index, Any]:
    """Index a batched `x` along its batch axis too. The gathered axes then come right after that axis;
    the third result holds where they are, and where they belong."""
    selected, aligned = _aligned(x.shape[1:], arrays, batched, index)
    rank = len(selected.gathered)
    places = tuple(range(1, 1 + rank)), tuple(range(1 + selected.position, 1 + selected.position + rank))
    return [with_rank(iota(x.shape[0]), rank), *aligned], (ARRAY, *index), places


def _picks_alike(arrays: Sequence[Array], batched: Batched) -> bool:
    """Whether the index arrays are mere positions, and the same for every example."""
    return not any(batched) and not any(map(shape_of, arrays))


def _batch_getitem(op: Op, batched: Batched, x: Array, *arrays: Array, index: Index) -> Array:
    if _picks_alike(arrays, batched[1:]):
        return op(x, *arrays, index=(_EVERYTHING, *index))
    if any(map(is_window, index)):
        return batch_by_loop(op, batched, x, *arrays, index=index)
    if not batched[0]:  # with an axis of its own, the gradient would hold a whole table for each example
        selected, aligned = _aligned(x.shape, arrays, batched[1:], index)
        return move_axis(op(x, *aligned, index=index), selected.position, 0)
    aligned, index, (found, wanted) = _with_batch_index(x, arrays, batched[1:], index)
    return move_axis(op(x, *aligned, index=index), found, wanted)


def _batch_update(op: Op, batched: Batched, x: Array, value: Array, *arrays: Array, index: Index) -> Array:
    if any(map(is_window, index)) and not _picks_alike(arrays, batched[2:]):
        return batch_by_loop(op, batched, x, value, *arrays, index=index)
    x, value, *_ = all_batched(batched, (x, value, *arrays))
    shapes = [shape_of(array)[has:] for array, has in zip(arrays, batched[2:], strict=True)]
    value = with_rank(value, len(selection(x.shape[1:], index, shapes).shape))
    if _picks_alike(arrays, batched[2:]):
        return op(x, value, *arrays, index=(_EVERYTHING, *index))
    aligned, index, (found, wanted) = _with_batch_index(x, arrays, batched[2:], index)
    return op(x, move_axis(value, wanted, found), *aligned, index=index)


def _in_bounds(lowering: Callable[..., Array], operands: int) -> Callable[..., Any]:
    """XLA clamps a read and drops a write that is out of bounds, where NumPy raises."""

    def lower(*args: Array, index: Index) -> Any:
        arrays = [array.astype(np.int64) for array in args[operands:]]
        if any(map(is_window, index)):
            return through_windows(args[0], args[1:operands], arrays, index)
        bounds = selection(args[0].shape, index, [array.shape for array in arrays]).bounds
        if 0 in bounds:
            return NotImplemented
        x = jnp.asarray(args[0])
        at = filled_in(x.shape, index, arrays)
        if operands > 1 and not x.ndim:  # a scatter into a 0-d array crashes XLA's compiler
            return lowering(x[None], args[1], (0, *at))[0]
        result = lowering(x, *args[1:operands], at)
        outside = [((i < -n) | (i >= n)).any() for i, n in zip(arrays, bounds, strict=True)]
        outside = [flag for flag in outside if flag is not np.False_]
        return Checked(result, jnp.stack(outside)) if outside else result

    def through_windows(x: Array, value: Sequence[Array], arrays: Sequence[Array], index: Index) -> Any:
        """Cut out the block that the windows span, and index that."""
        starts, sizes, rest, others, remaining = [np.int64(0)] * x.ndim, list(x.shape), list(index), [], iter(arrays)
        for place, part in enumerate(index):
            if is_window(part):
                axis, reach = axis_of(index, place, x.ndim), (part.stop - 1) * part.step
                starts[axis], sizes[axis], rest[place] = (
                    next(remaining) + min(reach, 0),
                    abs(reach) + 1,
                    slice(None, None, part.step),
                )
                if not part.stop or sizes[axis] > x.shape[axis]:
                    return NotImplemented
            elif type(part) is str:
                others.append(next(remaining))
        if (found := lower(lax.dynamic_slice(x, starts, sizes), *value, *others, index=tuple(rest))) is NotImplemented:
            return found
        part, failed = found if isinstance(found, Checked) else (found, False)
        outside = [(start < 0) | (start > n - size) for start, size, n in zip(starts, sizes, x.shape, strict=True)]
        return Checked(
            lax.dynamic_update_slice(x, part, starts) if value else part, jnp.any(jnp.array(outside)) | jnp.any(failed)
        )

    return lower


def _lower_set(x: Array, value: Array, index: Index) -> Array:
    arrays = [part for part in index if shape_of(part)]
    if arrays and not (all(isinstance(array, np.ndarray) for array in arrays) and _distinct(x.shape, index)):
        # In NumPy the last write to an element wins. XLA keeps no order, so all must write that value.
        shape = x[index].shape
        order = jnp.arange(math.prod(shape)).reshape(shape)
        value = jnp.broadcast_to(value, shape).ravel()[jnp.zeros(x.shape, order.dtype).at[index].max(order)[index]]
    return x.at[index].set(value)


def _distinct(shape: tuple[int, ...], index: Index) -> bool:
    if not all(isinstance(part, np.ndarray) or not hasattr(part, "shape") for part in index):
        return False
    hit = np.zeros(shape, bool)
    hit[index] = True
    return bool(hit.sum() == hit[index].size)


def _lower_add(x: Array, value: Array, index: Index) -> Array:
    if x.dtype == bool:
        return x.at[index].max(value)
    if all(type(part) is slice and part.step in (None, 1) for part in index):
        # Padding fuses with the ops around it, and a scatter does not.
        spans = [range(*part.indices(n)) for part, n in zip(index, x.shape, strict=False)]
        spans += map(range, x.shape[len(index) :])
        widths = [(part.start, n - part.start - len(part)) for part, n in zip(spans, x.shape, strict=True)]
        return x + jnp.pad(jnp.broadcast_to(value, tuple(map(len, spans))), widths)
    return x.at[index].add(value)


def _has_traced_index(*arrays: Shaped) -> bool:
    return not all(isinstance(array, Constant) for array in arrays)


def _gives_a_copy(x: Shaped, *arrays: Shaped, index: Index) -> bool:
    one_element = len(index) == x.ndim and all(type(part) in (int, str) for part in index)
    return one_element or any(array.shape for array in arrays)


def _subscript(x: Shaped, *arrays: Shaped, index: Index) -> str | None:
    if not arrays:
        return "{0}[{index}]"
    return (
        "{0}[" + ", ".join(f"{{{i + 1}}}" for i in range(len(index))) + "]"
        if all(type(x) is str for x in index)
        else None
    )


getitem_op = primitive(
    "getitem",
    _getitem,
    infer=_infer_getitem,
    batch=_batch_getitem,
    xla=_in_bounds(lambda x, index: x[index], 1),
    raises=lambda x, *arrays, index: _has_traced_index(*arrays),
    fresh=_gives_a_copy,
    code=_subscript,
)


def _update(name: str, in_place: Callable[..., Array], lowering: Callable[..., Array]) -> Op:
    """The value has the dtype of `x`, and broadcasts to the selected shape."""
    return primitive(
        name,
        _on_a_copy(in_place),
        infer=_infer_update,
        batch=_batch_update,
        xla=_in_bounds(lowering, 2),
        raises=lambda x, value, *arrays, index: _has_traced_index(*arrays),
        fresh=True,
        in_place=in_place,
    )


setitem_op = _update("setitem", _set, _lower_set)
add_at_op = _update("add_at", _add, _lower_add)


def gathered(x: Array, positions: Array) -> Array:
    """`x[positions]`, where either may be traced."""
    return getitem_op(x, positions, index=(ARRAY,))


def replaced(x: Array, positions: Array, value: Array) -> Array:
    """A copy of `x` with `value` at these positions along its first axis."""
    return setitem_op(x, value, positions, index=(ARRAY,))


def span(x: Array, axis: int, start: Any = None, stop: Any = None, step: int | None = None) -> Array:
    """`x[start:stop:step]` along one axis."""
    return getitem_op(x, index=on_axis(axis, slice(start, stop, step)))


def resized(x: Array, length: Any, axis: int = -1) -> Array:
    """`x`, cut short or followed by zeros along an axis."""
    axis %= x.ndim
    if x.shape[axis] == length:
        return x
    if x.shape[axis] > length:
        return span(x, axis, 0, length)
    padding = filled((*x.shape[:axis], length - x.shape[axis], *x.shape[axis + 1 :]), 0, x.dtype)
    return concatenate_op(x, padding, axis=axis)


def _flatnonzero(mask: Array, *, size: int) -> Array:
    return np.flatnonzero(mask)


# A guard on the count comes first, so `size` is right.
flatnonzero_op = primitive(
    "flatnonzero",
    _flatnonzero,
    infer=lambda mask, *, size: Spec((size,), np.intp),
    xla=lambda mask, *, size: jnp.flatnonzero(mask, size=size),
    fresh=True,
)


def last_writes(x: Shaped, arrays: Sequence[Array], index: Index) -> Array:
    """Which of the elements that an assignment writes are not overwritten by it again."""
    shape = selection(x.shape, index, list(map(shape_of, arrays))).shape
    order = reshape(iota(math.prod(shape)), shape)
    written = setitem_op(broadcast(np.intp(-1), x.shape), order, *arrays, index=index)
    return getitem_op(written, *arrays, index=index) == order
