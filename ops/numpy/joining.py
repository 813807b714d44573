"""Putting arrays together, and taking them apart into views."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracer.handles.plain import adopt
from tracer.interop.overrides import any_traced, implements
from tracer.ops.numpy.creation import converted
from tracer.ops.primitives.casts import asarray, cast, stacked_rows
from tracer.ops.primitives.indexing import iota, on_axis
from tracer.ops.primitives.shapes import broadcast, filled, flattened, move_axis, one_axis, reshape
from tracer.ops.primitives.validity import as_indices, insist
from tracer.ops.tensor.subscripts import getitem, set_at
from tracer.spec import Array, broadcast_shapes
from tracer.tensor import Tensor


def flat_or_along(a: Any, axis: Any) -> tuple[Array, int]:
    """An array and an axis of it, for the calls in which `axis=None` flattens."""
    x = asarray(a)
    if axis is None or not x.ndim:
        x = flattened(x)
    return x, 0 if axis is None else one_axis(axis, x.ndim)


def leading_ones(x: Array, ndim: int) -> Array:
    return x if x.ndim >= ndim else np.reshape(x, (*(1,) * (ndim - x.ndim), *x.shape))


def _viewable(a: Any) -> Array:
    """An argument that may come back as a result. One made from a list or a scalar must accept traced writes."""
    if any_traced([a]):
        return converted(a)
    return asarray(a) if isinstance(a, Tensor | np.ndarray) else adopt(np.array(asarray(a)))


def _at_least(ndim: int, a: Any) -> Array:
    x = _viewable(a)
    if x.ndim >= ndim:
        return x
    return np.expand_dims(leading_ones(x, 2), -1) if ndim == 3 else leading_ones(x, ndim)


def _each_at_least(ndim: int) -> Any:
    return lambda *arys: _at_least(ndim, arys[0]) if len(arys) == 1 else tuple(_at_least(ndim, a) for a in arys)


for _ndim in (1, 2, 3):
    implements(f"numpy.atleast_{_ndim}d", view=True)(_each_at_least(_ndim))


@implements("numpy.broadcast_arrays", view=True)
def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = list(map(_viewable, args))
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return tuple(
        x if x.shape == shape else np.broadcast_to(x, shape) if any_traced([x]) else broadcast(x, shape) for x in arrays
    )


@implements("numpy.hstack")
def _hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    if (rows := stacked_rows(tup)) is not None and rows.ndim == 1:
        return np.stack(tup, dtype=dtype, casting=casting)
    parts = tup if rows is not None else [leading_ones(asarray(part), 1) for part in tup]
    return np.concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@implements("numpy.vstack")
def _vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    if (rows := stacked_rows(tup)) is not None:
        return np.concatenate(
            [np.reshape(rows, (len(rows), -1))] if rows.ndim < 3 else tup, dtype=dtype, casting=casting
        )
    return np.concatenate([leading_ones(asarray(part), 2) for part in tup], dtype=dtype, casting=casting)


@implements("numpy.dstack")
def _dstack(tup: Any) -> Array:
    return np.concatenate([_at_least(3, part) for part in tup], 2)


@implements("numpy.column_stack")
def _column_stack(tup: Any) -> Array:
    if (rows := stacked_rows(tup)) is not None and rows.ndim == 2:
        return rows.T
    return np.concatenate([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in map(asarray, tup)], 1)


def _blocks(nested: Any, depth: int = 0) -> Iterator[tuple[Array, int]]:
    if isinstance(nested, tuple):
        raise TypeError("Only lists can be used to arrange blocks, and np.block does not convert a tuple to an array.")
    if not isinstance(nested, list):
        yield asarray(nested), depth
        return
    if not nested:
        raise ValueError("a list of blocks cannot be empty")
    for part in nested:
        yield from _blocks(part, depth + 1)


@implements("numpy.block")
def _block(arrays: Any) -> Array:
    blocks, depths = zip(*_blocks(arrays), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("List depths are mismatched.")
    ndim, remaining = max(depths[0], *(x.ndim for x in blocks)), iter(blocks)

    def assembled(nested: Any, axis: int) -> Array:
        if axis == 0:
            return leading_ones(next(remaining), ndim)
        return np.concatenate([assembled(part, axis + 1) for part in nested], axis)

    return assembled(arrays, -depths[0])


@implements("numpy.append")
def _append(arr: Any, values: Any, axis: Any = None) -> Array:
    return np.concatenate([asarray(arr), asarray(values)], axis)


def _positions(obj: Any, length: Any) -> Array:
    """What `insert` and `delete` take to say where: a slice, a mask or integers."""
    if isinstance(obj, slice):
        return np.arange(*obj.indices(length))
    positions = asarray(obj)
    if positions.dtype.kind not in "iub" and positions.size != 0:
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    return positions if positions.dtype == bool else as_indices(positions)


@implements("numpy.insert")
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Array:
    x, axis = flat_or_along(arr, axis)
    length, new = x.shape[axis], leading_ones(cast(asarray(values), x.dtype), x.ndim)
    places = _positions(obj, length)
    if places.ndim > 1 or (places.dtype == bool and not places.ndim):
        raise ValueError("index array argument obj to insert must be one dimensional or scalar")
    places = np.flatnonzero(places) if places.dtype == bool else places
    insist((places >= -length) & (places <= length), f"index is out of bounds for axis {axis}", IndexError)
    new = new if places.ndim else move_axis(new, 0, axis)
    count = new.shape[axis] if places.size == 1 else places.size
    new = broadcast(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    if places.size == 1 and not any_traced([places]):
        before, after = _array_split(x, [places.item()], axis)
        return np.concatenate([before, new, after], axis)
    # A stable sort of every element by its place puts each new one before the old one that was there.
    places = broadcast(np.where(places < 0, places + length, places), (count,))
    order = np.argsort(np.concatenate([places, iota(length)]), kind="stable")
    return getitem(np.concatenate([new, x], axis), on_axis(axis, order))


@implements("numpy.delete")
def _delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    x, axis = flat_or_along(arr, axis)
    length = x.shape[axis]
    places = _positions(obj, length)
    if places.dtype == bool:
        if places.shape != (length,):
            raise ValueError(f"boolean array argument obj to delete must match the axis length of {length}")
        return getitem(x, on_axis(axis, ~places))
    if places.size != 1:
        return getitem(x, on_axis(axis, set_at(filled((length,), True, bool), places, False)))
    insist((places >= -length) & (places < length), f"index is out of bounds for axis {axis}", IndexError)
    kept = iota(length - 1)
    return getitem(x, on_axis(axis, kept + (kept >= reshape(places, ()) % length)))


@implements("numpy.array_split", view=True)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    x = asarray(ary)
    axis = one_axis(axis, x.ndim)
    if np.ndim(indices_or_sections):
        cuts = list(indices_or_sections)
    else:
        sections = int(indices_or_sections)
        if sections <= 0:
            raise ValueError("number sections must be larger than 0.")
        size, longer = x.shape[axis] // sections, operator.index(x.shape[axis] % sections)
        cuts = [i * size + min(i, longer) for i in range(1, sections)]
    return [getitem(x, on_axis(axis, slice(*ends))) for ends in itertools.pairwise([None, *cuts, None])]


@implements("numpy.split", view=True)
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if not np.ndim(indices_or_sections) and np.shape(ary)[axis] % int(indices_or_sections):
        raise ValueError("array split does not result in an equal division")
    return _array_split(ary, indices_or_sections, axis)


def _split_along(name: str, axis: int, least: int) -> None:
    @implements(f"numpy.{name}", view=True)
    def form(ary: Any, indices_or_sections: Any) -> list[Array]:
        if np.ndim(ary) < least:
            raise ValueError(f"{name} only works on arrays of {least} or more dimensions")
        return _split(ary, indices_or_sections, min(axis, np.ndim(ary) - 1))


_split_along("hsplit", axis=1, least=1)
_split_along("vsplit", axis=0, least=2)
_split_along("dsplit", axis=2, least=3)


@implements("numpy.unstack", view=True)
def _unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    if x.ndim == 0:
        raise ValueError("Input array must be at least 1-d.")
    return tuple(np.moveaxis(x, axis, 0))
