"""Distinct values and set operations. Where the data sets a result's size, the count is guarded."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.shapes import all_axes, filled, flattened, move_axis, one_axis, reshape
from tracer.ops.primitives.sorting import insertion_points, picked, ranks, stable_order, unsorted_order_op
from tracer.ops.tensor.subscripts import getitem
from tracer.spec import Array


def _run_starts(ascending: Array, equal_nan: bool) -> Array:
    """Which of the sorted values, or rows, differ from the one before."""
    after, before = ascending[1:], ascending[:-1]
    differs = after != before
    if ascending.ndim == 2:
        differs = np.any(differs, 1)
    elif equal_nan and ascending.dtype.kind in "fc":
        differs = differs & ~np.isnan(before)
    return np.concatenate([np.ones(int(ascending.shape[0] != 0), bool), differs])


@implements("numpy.unique")
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    x = asarray(ar)
    axis = None if axis is None else one_axis(axis, x.ndim)
    if axis is None or x.ndim == 1:
        items = keys = flattened(x)
        order = stable_order(keys)
    else:
        items = move_axis(x, axis, 0)
        keys = reshape(items, (items.shape[0], math.prod(items.shape[1:])))
        order = np.arange(keys.shape[0]) if keys.shape[1] == 0 else np.lexsort(keys.T[::-1])
    is_start = _run_starts(getitem(keys, order), equal_nan)
    starts = np.flatnonzero(is_start)
    firsts = getitem(order, starts)
    values = move_axis(getitem(items, firsts), 0, axis or 0)
    extras = [firsts] if return_index else []
    if return_inverse:
        inverse = getitem(np.cumsum(is_start) - 1, ranks(order, 0))
        extras.append(reshape(inverse, x.shape) if axis is None else inverse)
    if return_counts:
        extras.append(np.diff(starts, append=keys.shape[0]))
    if extras:
        return values, *extras
    if sorted or keys.ndim == 2:
        return values
    return getitem(values, unsorted_order_op(keys, values, equal_nan=bool(equal_nan), axis=axis))


def _named_results(function: Callable[..., Any], **flags: bool) -> Callable[..., Any]:
    return lambda x, /: type(function(0))(*_unique(x, equal_nan=False, **flags))


implements("numpy.unique_all")(
    _named_results(np.unique_all, return_index=True, return_inverse=True, return_counts=True)
)
implements("numpy.unique_counts")(_named_results(np.unique_counts, return_counts=True))
implements("numpy.unique_inverse")(_named_results(np.unique_inverse, return_inverse=True))
implements("numpy.unique_values")(lambda x, /: _unique(x, equal_nan=False, sorted=False))


@implements("numpy.isin")
def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Array:
    """`assume_unique` and `kind` choose among NumPy's algorithms, which all give this answer."""
    x, table = asarray(element), flattened(asarray(test_elements))
    np.isin(np.zeros(1, x.dtype), np.zeros(1, table.dtype), kind=kind)  # raises NumPy's own error
    if table.size == 0:
        return filled(x.shape, invert, bool)
    table = np.sort(table)
    nearest = picked(table, np.minimum(insertion_points(table, x, "left"), table.size - 1), 0)
    return nearest != x if invert else nearest == x


def _distinct(a: Any, assume_unique: bool) -> Array:
    return flattened(asarray(a)) if assume_unique else _unique(a)


@implements("numpy.union1d")
def _union1d(ar1: Any, ar2: Any) -> Array:
    return _unique(np.concatenate([flattened(asarray(ar1)), flattened(asarray(ar2))]))


@implements("numpy.setdiff1d")
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    x = _distinct(ar1, assume_unique)
    return getitem(x, _isin(x, ar2, invert=True))


@implements("numpy.setxor1d")
def _setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    both = np.sort(np.concatenate([_distinct(ar1, assume_unique), _distinct(ar2, assume_unique)]))
    is_start = _run_starts(both, equal_nan=False)
    return getitem(both, is_start & np.concatenate([is_start[1:], is_start[:1]]))


@implements("numpy.intersect1d")
def _intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    (x, x_places), (y, y_places) = (
        (flattened(asarray(a)), np.arange(asarray(a).size)) if assume_unique else _unique(a, return_index=True)
        for a in (ar1, ar2)
    )
    both = np.concatenate([x, y])
    order = stable_order(both)
    ascending = getitem(both, order)
    pairs = np.flatnonzero(ascending[1:] == ascending[:-1])
    common = getitem(ascending, pairs)
    if not return_indices:
        return common
    places = getitem(np.concatenate([x_places, y_places]), order)
    return common, getitem(places, pairs), getitem(places, pairs + 1)


@implements("numpy.trim_zeros", view=True)
def _trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Array:
    x, trim = asarray(filt), trim.lower()
    if trim not in ("fb", "bf", "f", "b"):
        raise ValueError(f"unexpected character(s) in `trim`: {trim!r}")
    nonzero, index = cast(x, bool), [slice(None)] * x.ndim
    for i in all_axes(axis, x.ndim):
        used = np.any(nonzero, tuple(j for j in range(x.ndim) if j != i))
        if not np.any(used):
            index[i] = slice(0)
        else:
            start = int(np.argmax(used)) if "f" in trim else None
            index[i] = slice(start, -int(np.argmax(used[::-1])) or None if "b" in trim else None)
    if not index:
        return filt
    return filt[index[0]] if x.ndim == 1 else x[tuple(index)]
