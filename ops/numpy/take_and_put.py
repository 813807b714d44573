"""Reading and writing elements by position or by condition."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracer.interop.overrides import implements, write
from tracer.ops.numpy.creation import along
from tracer.ops.numpy.joining import flat_or_along
from tracer.ops.primitives.casts import asarray, cast, operand, promoted
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.indexing import iota, on_axis
from tracer.ops.primitives.shapes import as_shape, broadcast, one_axis, reshape
from tracer.ops.primitives.validity import as_indices, check_cast, insist
from tracer.ops.tensor.subscripts import flatnonzero, getitem, nonzero, set_at
from tracer.spec import Array, broadcast_shapes, is_weak, result_type


def in_range(indices: Array, length: Any, mode: Any) -> Array:
    """Indices after NumPy's `mode`. With `"raise"` they are left for the caller to check."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    if mode == "raise" or length == 0:
        return indices
    return indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)


@implements("numpy.take")
def _take(a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Array:
    x, axis = flat_or_along(a, axis)
    return getitem(x, on_axis(axis, in_range(as_indices(indices), x.shape[axis], mode)))


def _along_axis(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return tuple(indices if i == axis else along(iota(n), i, x.ndim) for i, n in enumerate(x.shape))


@implements("numpy.take_along_axis")
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    x, axis = flat_or_along(arr, axis)
    return getitem(x, _along_axis(x, asarray(indices), axis))


@implements("numpy.choose")
def _choose(a: Any, choices: Any, *, mode: Any = "raise") -> Array:
    options = promoted([operand(choice) for choice in choices])
    picks = in_range(as_indices(a), len(options), mode)
    if mode == "raise":
        insist((picks >= 0) & (picks < len(options)), "invalid entry in choice array")
    shape = broadcast_shapes(picks.shape, *(option.shape for option in options))
    stacked = np.stack([broadcast(option, shape) for option in options])
    return _take_along_axis(stacked, broadcast(picks, (1, *shape)), 0)[0]


@implements("numpy.select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    if len(condlist) == 0:
        raise ValueError("select with an empty condition list is not possible")
    result, *choices = promoted([operand(choice) for choice in (default, *choicelist)])
    for i, condition in reversed(list(enumerate(map(asarray, condlist)))):
        if condition.dtype != bool:
            raise TypeError(f"invalid entry {i} in condlist: should be boolean ndarray")
        result = select(condition, choices[i], result)
    return result


@implements("numpy.compress", reorders=True)
def _compress(condition: Any, a: Any, axis: Any = None) -> Array:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return _take(a, np.flatnonzero(asarray(condition)), axis)


@implements("numpy.extract")
def _extract(condition: Any, arr: Any) -> Array:
    return _take(arr, np.flatnonzero(asarray(condition)))


@implements("numpy.argwhere", reorders=True)
def _argwhere(a: Any) -> Array:
    x = asarray(a)
    return np.stack(np.nonzero(x), axis=1) if x.ndim else _argwhere(reshape(x, (1,)))[:, :0]


def _writable(target: Any) -> Array:
    if isinstance(target, list | tuple) or is_weak(target):
        raise TypeError(f"the array to write into must be an ndarray, not {type(target).__name__}")
    return target


def _write_flat(target: Array, index: Any, values: Any) -> None:
    write(target, ..., reshape(set_at(np.ravel(target), index, values), target.shape))


@implements("numpy.put")
def _put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    indices = in_range(np.ravel(as_indices(ind)), _writable(a).size, mode)
    if np.size(v) != 0:
        _write_flat(a, indices, np.resize(asarray(v), indices.shape))


@implements("numpy.put_along_axis")
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        _write_flat(_writable(arr), _along_axis(np.ravel(arr), asarray(indices), 0), values)
    else:
        write(arr, _along_axis(_writable(arr), asarray(indices), one_axis(axis, arr.ndim)), values)


def _mask_and_values(target: Array, mask: Any, values: Any) -> tuple[Array, Array]:
    """The arguments of `putmask` and `place`: a mask in the target's shape, and a row of values in its dtype."""
    mask = cast(asarray(mask), bool)
    if mask.size != _writable(target).size:
        raise ValueError("mask and data must be the same size")
    if getattr(values, "ndim", 0):
        check_cast(values.dtype, target.dtype, "safe")
    return reshape(mask, target.shape), np.ravel(cast(asarray(values), target.dtype))


@implements("numpy.putmask")
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    mask, values = _mask_and_values(a, mask, values)
    if values.size != 0:
        write(a, ..., select(mask, np.resize(values, a.shape), a))


@implements("numpy.place")
def _place(arr: Any, mask: Any, vals: Any) -> None:
    mask, values = _mask_and_values(arr, mask, vals)
    if values.size == 0:
        insist(~mask, "Cannot insert from an empty array!")
    else:
        turns = reshape(np.cumsum(mask) - 1, arr.shape)
        write(arr, ..., select(mask, _take(values, turns, mode="wrap"), arr))


@implements("numpy.copyto")
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source = operand(src)
    check_cast(result_type(source, _writable(dst)) if is_weak(source) else source.dtype, _writable(dst).dtype, casting)
    if where is not True:
        check_cast(asarray(where).dtype, bool, "safe")
        source = select(broadcast(asarray(where), dst.shape), cast(source, dst.dtype), dst)
    write(dst, ..., source)


implements("numpy.flatnonzero")(flatnonzero)
implements("numpy.nonzero", reorders=True)(nonzero)


def _slowest_first(order: str) -> slice:
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    return slice(None, None, 1 if order == "C" else -1)


@implements("numpy.ravel_multi_index")
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    shape = as_shape(dims)
    if len(multi_index) != len(shape):
        raise ValueError(f"parameter multi_index must be a sequence of length {len(shape)}")
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    flat: Array = np.intp(0)
    for index, length, rule in list(zip(multi_index, shape, modes, strict=True))[_slowest_first(order)]:
        digit = in_range(as_indices(index), length, rule)
        insist((digit >= 0) & (digit < length), "invalid entry in coordinates array")
        flat = flat * length + digit
    return flat


@implements("numpy.unravel_index", reorders=True)
def _unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Array, ...]:
    flat, shape, digits = as_indices(indices), as_shape(shape), []
    insist((flat >= 0) & (flat < math.prod(shape)), f"index is out of bounds for array with size {math.prod(shape)}")
    for length in reversed(shape[_slowest_first(order)]):
        flat, digit = flat // length, flat % length
        digits.append(digit)
    return tuple(digits[::-1][_slowest_first(order)])
