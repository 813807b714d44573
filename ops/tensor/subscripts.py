"""`x[index]` and `x[index] = value` on tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.context import dispatch, floor
from tracer.handles.plain import borrow, call_on_values
from tracer.handles.views import assign
from tracer.interop.overrides import any_traced
from tracer.ops.primitives.casts import asarray, cast, known, operand, strong
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.indexing import ARRAY, Index, add_at_op, flatnonzero_op, getitem_op, setitem_op
from tracer.ops.primitives.shapes import reshape
from tracer.ops.primitives.validity import check_fits
from tracer.ops.tensor.views import linked
from tracer.spec import Array, Shape, Shaped, shape_of
from tracer.tensor import Tensor, detach, is_plain
from tracer.values.sizes import Size, unify
from tracer.values.strictness import is_strict, leniently

_STATIC = frozenset({int, type(None), Size})


class Postponed(Shaped):
    """The spec of an array that is costly to make, but has parts that are not."""

    def part(self, array: Tensor, index: Any) -> Array:
        """`None` if it takes the whole array."""
        raise NotImplementedError


def parse(shape: Shape, index: Any) -> tuple[Index, list[Array]]:
    """Split what stood between the brackets into an op's static index and its array operands."""
    if type(index) is int:
        return (index,), []
    given = index if isinstance(index, tuple) else (index,)
    # In a rolled loop, this turns a slice with traced bounds into a window and its start.
    slicer = getattr(floor.get(), "slicer", None)
    parts = [part if slicer and type(part) is slice else _part(part) for part in given]
    static: list[Any] = []
    arrays: list[Array] = []
    for place, part in enumerate(parts):
        if slicer and type(part) is slice:
            axis = _axis_at(shape, parts[:place], parts[place:])
            part, *start = (axis < len(shape) and slicer(part, shape[axis])) or [_part(part)]
            arrays += start
        if not hasattr(part, "dtype"):
            static.append(part)
            continue
        found = [part] if part.dtype != bool else _mask_indices(part, shape, parts[:place], parts[place:])
        arrays += found
        static += [ARRAY] * len(found)
    return tuple(static), arrays


def _part(part: Any) -> Any:
    kind = type(part)
    if kind in _STATIC or part is ...:
        return part
    if kind is slice:
        bounds = (part.start, part.stop, part.step)
        return slice(*[n if type(n) in _STATIC else operator.index(n) for n in bounds])
    if issubclass(kind, np.integer):
        return int(part)
    if kind is Tensor or any_traced([part]):
        array = asarray(part)
    else:
        array = np.asarray(part) if np.size(part) or isinstance(part, np.ndarray) else np.asarray(part, np.intp)
    if array.dtype.kind not in "iub":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    return array if kind is Tensor else asarray(array)


def _axes_taken(parts: Sequence[Any]) -> int:
    return sum(p.ndim if getattr(p, "dtype", None) == np.dtype(bool) else p is not None and p is not ... for p in parts)


def _axis_at(shape: Shape, before: Sequence[Any], rest: Sequence[Any]) -> int:
    return len(shape) - _axes_taken(rest) if any(part is ... for part in before) else _axes_taken(before)


def _mask_indices(mask: Array, shape: Shape, before: Sequence[Any], rest: Sequence[Any]) -> list[Array]:
    first = _axis_at(shape, before, rest)
    covered = shape[first : first + mask.ndim]
    if len(covered) != mask.ndim or not all(map(unify, covered, mask.shape)):
        raise IndexError(f"boolean index of shape {mask.shape} did not match indexed array of shape {shape}")
    return list(nonzero(mask))


def flatnonzero(a: Any) -> Array:
    mask = cast(asarray(a), bool)
    return flatnonzero_op(mask, size=int(np.count_nonzero(mask)))


def nonzero(a: Any) -> tuple[Array, ...]:
    mask = asarray(a)
    if known(mask) is not None or mask.ndim == 0:
        return np.nonzero(np.zeros(()) if mask.ndim == 0 else known(mask))
    flat, indices = flatnonzero(mask), []
    for length in reversed(mask.shape[1:]):
        flat, index = divmod(flat, length)
        indices.append(index)
    return flat, *reversed(indices)


class _Indexed:
    """A view through a basic index."""

    def __init__(self, index: Index, arrays: list[Array], key: Any) -> None:
        self.index, self.arrays = index, arrays
        self.key = key if arrays else None
        """What stood between the brackets, if that was traced."""

    def read(self, base: Array) -> Array:
        return getitem_op(base, *self.arrays, index=self.index)

    def write(self, base: Array, value: Array) -> Array:
        return setitem_op(base, value, *self.arrays, index=self.index)


def _is_mask(index: Any) -> bool:
    return type(index) is bool or (isinstance(index, Tensor | np.ndarray | np.bool_) and index.dtype == bool)


def getitem(x: Array, index: Any) -> Array:
    """`x[index]`, where either may be traced."""
    if is_strict():
        return leniently(getitem, x, index)
    if type(x) is not Tensor:
        x = borrow(asarray(x))
    elif x._context.closed and not is_plain(x) and isinstance(x._spec, Postponed):  # that also refreshes a view
        if (part := x._spec.part(x, index)) is not None:
            return part
    if is_plain(x) and not any_traced([index]) and not _is_basic(index):
        return call_on_values(operator.getitem, (x, index), {}, "")
    x = strong(x)
    if _is_mask(index) and not shape_of(index):
        x, index = x[None], reshape(asarray(index), (1,))
    static, arrays = parse(x.shape, index)
    result = dispatch(getitem_op, (x, *arrays), {"index": static})
    if type(result) is not Tensor or any(map(shape_of, arrays)) or not (result.shape or ... in static):
        return result
    result._view = None
    return linked(result, x, _Indexed(static, list(map(detach, arrays)), index))


def _is_basic(index: Any) -> bool:
    parts = index if type(index) is tuple else (index,)
    return all(type(part) in (int, slice) or part is None or part is ... for part in parts)


def _has_arrays(index: Any) -> bool:
    parts = index if type(index) is tuple else (index,)
    return any(_is_mask(part) or isinstance(part, list | tuple) or getattr(part, "shape", ()) for part in parts)


def setitem(x: Tensor, index: Any, value: Any) -> None:
    """`x[index] = value`: rebind `x`, and whatever aliases it, to the updated array."""
    if is_plain(x) and not any_traced([index, value]):
        call_on_values(operator.setitem, (x, index, value), {}, "")
        return
    if x.dtype.kind in "iu" and any_traced([value]):
        check_fits(value, x.dtype, is_element=not _has_arrays(index))
    value = _assignable(value, x)
    if _is_mask(index) and value.size == 1 and x.shape[: np.ndim(index)] == np.shape(index):
        # One value for a whole mask needs no count, and so no guard.
        mask = reshape(asarray(index), (*np.shape(index), *(1,) * (x.ndim - np.ndim(index))))
        assign(x, select(mask, reshape(value, ()), x))
        return
    if _is_mask(index) and not np.ndim(index):  # all of it, or nothing
        if index:
            setitem(x, None, value)
        return
    static, arrays = parse(x.shape, index)
    if _is_view_at(value, x, static, index if arrays else None):  # the second half of `x[i] += y`
        return
    assign(x, setitem_op(x, _without_leading_ones(value), *arrays, index=static))


def add_at(x: Array, index: Any, value: Any) -> Array:
    """A copy of `x` with `value` added at `index`. Repeated indices add up."""
    static, arrays = parse(x.shape, index)
    return add_at_op(x, _assignable(value, x), *arrays, index=static)


def set_at(x: Array, index: Any, value: Any) -> Array:
    """A copy of `x` with `value` at `index`."""
    static, arrays = parse(x.shape, index)
    return setitem_op(x, _without_leading_ones(_assignable(value, x)), *arrays, index=static)


def _assignable(value: Any, x: Array) -> Array:
    if type(value) is not Tensor and not any_traced([value]):
        return np.asarray(value, x.dtype)
    return cast(operand(value), x.dtype)


def _without_leading_ones(value: Array) -> Array:
    """NumPy lets a value have more axes than its place, if the extra ones are of length one."""
    extra = next((i for i, n in enumerate(value.shape) if n != 1), value.ndim)
    return reshape(value, value.shape[extra:])


def _is_view_at(value: Array, base: Tensor, index: Index, key: Any) -> bool:
    view = value._view if type(value) is Tensor else None
    if view is None or not isinstance(view.step, _Indexed) or view.step.key is not key or view.step.index != index:
        return False
    return view.parent is base._view and (base._view is not None or view.root is base)
