"""`np.pad`. Axes are padded in turn, so the corners come from the borders of earlier axes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.handles.plain import adopt
from tracer.interop.overrides import implements
from tracer.ops.numpy.creation import linspace
from tracer.ops.numpy.joining import on_axis
from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.shapes import broadcast
from tracer.ops.tensor.subscripts import getitem
from tracer.spec import Array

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
