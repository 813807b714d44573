"""Calls that repeat, shift, mirror or pad the elements of an array."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.handles.plain import adopt
from tracer.interop.overrides import Unsupported, any_traced, implements
from tracer.ops.numpy.creation import linspace
from tracer.ops.numpy.joining import flat_or_along, leading_ones
from tracer.ops.primitives.casts import asarray, cast, copy_op
from tracer.ops.primitives.indexing import ARRAY, getitem_op, iota, on_axis
from tracer.ops.primitives.shapes import all_axes, as_shape, broadcast, filled, flattened, move_axis, one_axis, reshape
from tracer.ops.primitives.validity import as_indices, insist
from tracer.ops.tensor.subscripts import getitem
from tracer.ops.tensor.views import ReadOnly, linked
from tracer.spec import Array, Shape
from tracer.values.sizes import is_symbolic


def _counts(counts: Any) -> Shape:
    shape = as_shape(counts)
    if any(type(n) is int and n < 0 for n in shape):
        raise ValueError("negative dimensions are not allowed")
    return shape


def _stretched(x: Array, spread: Shape, stretched: Shape, shape: Shape) -> Array:
    """Repetition as a broadcast, whose gradient is a plain sum."""
    result = reshape(broadcast(reshape(x, spread), stretched), shape)
    # Where the last reshape has nothing to merge it leaves the broadcast's strides, which later views would see.
    return copy_op(result, order="C") if 1 in x.shape or not x.shape else result


@implements("numpy.tile")
def _tile(A: Any, reps: Any) -> Array:
    counts = _counts(reps)
    x = leading_ones(asarray(A), len(counts))
    pairs = list(zip((*(1,) * (x.ndim - len(counts)), *counts), x.shape, strict=True))
    spread = tuple(n for _, length in pairs for n in (1, length))
    return _stretched(x, spread, tuple(n for pair in pairs for n in pair), tuple(m * n for m, n in pairs))


@implements("numpy.repeat")
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    x, axis = flat_or_along(a, axis)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if np.shape(repeats) in ((), (1,)):
        (n,) = _counts(repeats)
        return _stretched(x, (*before, length, 1, *after), (*before, length, n, *after), (*before, length * n, *after))
    counts = broadcast(as_indices(repeats), (length,))
    insist(counts >= 0, "repeats may not contain negative values.")
    sources = np.searchsorted(np.cumsum(counts), np.arange(int(np.sum(counts))), side="right")
    return getitem(x, on_axis(axis, sources))


@implements("numpy.resize")
def _resize(a: Any, new_shape: Any) -> Array:
    x, shape = np.ravel(asarray(a)), _counts(new_shape)
    size = math.prod(shape)
    if x.size == 0 or size == 0:
        return filled(shape, 0, x.dtype)
    return reshape(x if size == x.size else _tile(x, (size + x.size - 1) // x.size)[:size], shape)


def _rolled(x: Array, shift: Any, axis: int) -> Array:
    length = x.shape[axis]
    if length == 0:
        return x
    if any_traced([shift, length]):
        return getitem(x, on_axis(axis, (iota(length) - shift) % length))
    head, tail = np.split(x, [-int(shift) % length], axis)
    return np.concatenate([tail, head], axis)


@implements("numpy.roll")
def _roll(a: Any, shift: Any, axis: Any = None) -> Array:
    x = asarray(a)
    if axis is None:
        return reshape(_roll(flattened(x), shift, 0), x.shape)
    shifts, axes = np.broadcast_arrays(leading_ones(cast(asarray(shift), np.intp), 1), np.asarray(axis))
    if shifts.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    for steps, along in zip(shifts, axes, strict=True):
        x = _rolled(x, steps, one_axis(along, x.ndim))
    return x


@implements("numpy.rollaxis", view=True)
def _rollaxis(a: Any, axis: int, start: int = 0) -> Array:
    axis = one_axis(axis, a.ndim)
    if not -a.ndim <= start <= a.ndim:
        raise np.exceptions.AxisError(f"'start' arg requires {-a.ndim} <= start < {a.ndim + 1}, but got {start}")
    start += a.ndim * (start < 0)
    return np.moveaxis(a, axis, start - (axis < start))


@implements("numpy.flip", view=True)
def _flip(m: Any, axis: Any = None) -> Array:
    x = asarray(m)
    axes = all_axes(axis, x.ndim)
    return getitem(x, tuple(slice(None, None, -1 if i in axes else None) for i in range(x.ndim)))


implements("numpy.flipud", view=True)(lambda m: _flip(m, 0))
implements("numpy.fliplr", view=True)(lambda m: _flip(m, 1))


@implements("numpy.rot90", view=True)
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Array:
    x, turns = asarray(m), operator.index(k) % 4
    if len(axes) != 2:
        raise ValueError("len(axes) must be 2.")
    first, second = all_axes(axes, x.ndim)
    flipped = _flip(x, [(), (second,), (first, second), (first,)][turns])
    return np.swapaxes(flipped, first, second) if turns % 2 else flipped


def _windows(x: Array, window: tuple[int, int]) -> Array:
    axis, width = window
    length = x.shape[axis]
    if not is_symbolic((length, width)) and length < width:
        raise ValueError("window shape cannot be larger than input array shape")
    positions = iota(length - width + 1)[:, None] + iota(width)
    return move_axis(getitem_op(x, positions, index=on_axis(axis, ARRAY)), axis + 1, -1)


@implements("numpy.lib.stride_tricks.sliding_window_view", view=True)
def _sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    if writeable:
        raise Unsupported("overlapping windows of a traced array cannot be written to.", "Write to the array itself.")
    x, widths = asarray(x), _counts(window_shape)
    axes = range(x.ndim) if axis is None else [one_axis(i, x.ndim) for i in np.atleast_1d(axis)]
    if len(axes) != len(widths):
        raise ValueError(f"Must provide matching length window_shape and axis; got {len(widths)} and {len(axes)}.")
    read = functools.partial(functools.reduce, _windows, list(zip(axes, widths, strict=True)))
    return linked(read(x), x, ReadOnly(read))


_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
_KEYWORDS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "linear_ramp": {"end_values": 0},
    **{mode: {"stat_length": None} for mode in _STATISTICS},
    **{mode: {"reflect_type": "even"} for mode in ("reflect", "symmetric")},
    **{mode: {} for mode in ("edge", "wrap", "empty")},
}
"""Each mode's one keyword, with its default."""


def _pairs(values: Any, ndim: int) -> list[tuple[Any, Any]]:
    """A value for the start and the end of every axis."""
    if values is None or isinstance(values, str):
        return [(values, values)] * ndim
    return [(pair[0], pair[1]) for pair in broadcast(asarray(values), (ndim, 2))]


def _widths(pad_width: Any, ndim: int) -> list[tuple[int, int]]:
    if isinstance(pad_width, dict):
        named, pad_width = pad_width, [(0, 0)] * ndim
        for axis, width in named.items():
            pad_width[axis] = _pairs(width, 1)[0]
    if asarray(pad_width).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    widths = [(operator.index(before), operator.index(after)) for before, after in _pairs(pad_width, ndim)]
    if any(min(pair) < 0 for pair in widths):
        raise ValueError("index can't contain negative values")
    return widths


def _odd_reflection(x: Array, axis: int, width: int, skipped: int) -> Array:
    """What follows `x` when it is mirrored through its last element, again and again."""
    length = x.shape[axis]
    while (missing := length + width - x.shape[axis]) > 0:
        mirrored = np.flip(x, axis)[on_axis(axis, slice(skipped, skipped + missing))]
        x = np.concatenate([x, 2 * x[on_axis(axis, slice(-1, None))] - mirrored], axis)
    return x[on_axis(axis, slice(length, None))]


def _border(x: Array, axis: int, width: int, at_end: bool, mode: str, option: Any) -> Array:
    """The padding on one side of an axis, or something that broadcasts to it."""
    if mode in ("constant", "empty"):
        return asarray(0 if option is None else option)
    length = x.shape[axis]
    if length == 0:
        raise ValueError(f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'")
    if mode in _STATISTICS:
        count = None if option is None else int(np.rint(option))
        if count is not None and count < 0:
            raise ValueError("index can't contain negative values")
        near = slice(None) if count is None else slice(max(length - count, 0), None) if at_end else slice(count)
        statistic = _STATISTICS[mode](x[on_axis(axis, near)], axis, keepdims=True)
        return np.rint(statistic) if x.dtype.kind in "iu" and statistic.dtype.kind == "f" else statistic
    if mode == "linear_ramp":
        edge = x[on_axis(axis, -1 if at_end else 0)]
        ramp = linspace(option, edge, width, endpoint=False, dtype=x.dtype, axis=axis)
        return np.flip(ramp, axis) if at_end else ramp
    if mode == "edge" or length == 1:
        return x[on_axis(axis, slice(-1, None) if at_end else slice(1))]
    if option == "odd":
        outwards = () if at_end else axis
        return np.flip(_odd_reflection(np.flip(x, outwards), axis, width, int(mode == "reflect")), outwards)
    sources = np.pad(np.arange(length), width, mode)  # type: ignore[call-overload]
    return getitem(x, on_axis(axis, sources[-width:] if at_end else sources[:width]))


def _padded_by(function: Callable[..., Any], x: Array, widths: list[tuple[int, int]], kwargs: dict[str, Any]) -> Array:
    padded = adopt(np.copy(_pad(x, widths)))
    for axis, pair in enumerate(widths):
        lines = np.moveaxis(padded, axis, -1)
        for index in np.ndindex(lines.shape[:-1]):
            function(lines[(*index, ...)], pair, axis, kwargs)
    return padded


@implements("numpy.pad")
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    """Axes are padded in turn, so the corners come from the borders of earlier axes."""
    x = asarray(array)
    widths = _widths(pad_width, x.ndim)
    if callable(mode):
        return _padded_by(mode, x, widths, kwargs)
    if mode not in _KEYWORDS:
        raise ValueError(f"mode '{mode}' is not supported")
    if unknown := kwargs.keys() - _KEYWORDS[mode].keys():
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {unknown}")
    options = _pairs(next(iter((_KEYWORDS[mode] | kwargs).values()), None), x.ndim)
    for axis in range(x.ndim):
        parts = [x]
        for at_end, width, option in zip((False, True), widths[axis], options[axis], strict=True):
            if width:
                border = cast(_border(x, axis, width, at_end, mode, option), x.dtype)
                parts.insert(2 * at_end, broadcast(border, (*x.shape[:axis], width, *x.shape[axis + 1 :])))
        x = np.concatenate(parts, axis) if len(parts) > 1 else x
    return x
