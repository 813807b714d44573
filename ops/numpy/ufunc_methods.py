"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`, for every ufunc that has a traced form."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.interop.overrides import implements, write
from tracer.ops import reductions, scans
from tracer.ops.axes import all_axes, reduced_shape
from tracer.ops.casts import asarray, cast, known, operand
from tracer.ops.elementwise import select
from tracer.ops.families import probe
from tracer.ops.folds import ASSOCIATIVE, fold, fold_segments, running_folds, step_of
from tracer.ops.indexing import iota
from tracer.ops.shapes import broadcast, filled, move_axis, reshape
from tracer.ops.sorting import insertion_points, stable_order
from tracer.ops.subscripting import add_at, getitem, set_at
from tracer.ops.validity import as_indices, insist
from tracer.spec import Array, shaped
from tracer.tensor import Tensor

_REDUCTIONS = {
    np.add: reductions.sum_op,
    np.multiply: reductions.prod_op,
    np.maximum: reductions.max_op,
    np.minimum: reductions.min_op,
    np.logical_or: reductions.any_op,
    np.logical_and: reductions.all_op,
}
_SCANS = {
    np.add: scans.cumsum_op,
    np.multiply: scans.cumprod_op,
    np.maximum: scans.cummax_op,
    np.minimum: scans.cummin_op,
}


def _in_loop_dtype(method: Any, array: Any, **options: Any) -> Array:
    """The array in the dtype that a ufunc's method would give. NumPy raises here for a use that it refuses."""
    x = asarray(array)
    return cast(x, probe(method, (shaped(x),), options).dtype)


def _lanes(x: Array, axes: tuple[int, ...]) -> Array:
    return move_axis(scans.merged_last(x, axes), -1, 0)


@implements("numpy.ufunc.reduce")
def _reduce(
    ufunc: Any,
    array: Any,
    /,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    x = _in_loop_dtype(ufunc.reduce, array, axis=axis, dtype=dtype)
    if ufunc in _REDUCTIONS:
        return reductions.reduce(_REDUCTIONS[ufunc], ufunc, x, axis, x.dtype, keepdims, initial, where)
    axes = all_axes(axis, x.ndim) if x.ndim else ()
    lanes = _lanes(x, axes)
    identity = None if ufunc.identity is None else np.array(ufunc.identity).astype(x.dtype)
    first = identity if initial is None else cast(operand(initial), x.dtype)
    if first is None and (where is not True or lanes.shape[0] == 0):
        raise ValueError(
            f"reduction operation '{ufunc.__name__}' has no identity, so an empty array or a where mask needs 'initial'"
        )
    mask = None if where is True else _lanes(broadcast(asarray(where), x.shape), axes)
    if mask is not None and ufunc not in ASSOCIATIVE:
        total = broadcast(first, lanes.shape[1:])
        for lane, taken in zip(lanes, mask, strict=True):
            total = select(taken, step_of(ufunc)(total, lane), total)
    else:
        if mask is not None:  # those without an identity, such as fmax, can take `initial` again
            lanes = select(mask, lanes, first if identity is None else identity)
        total = fold(
            ufunc, lanes if first is None else np.concatenate([broadcast(first, (1, *lanes.shape[1:])), lanes])
        )
    return reshape(total, reduced_shape(x.shape, axes, keepdims))[()]


@implements("numpy.ufunc.accumulate")
def _accumulate(ufunc: Any, array: Any, /, axis: Any = 0, dtype: Any = None) -> Array:
    x = _in_loop_dtype(ufunc.accumulate, array, axis=axis, dtype=dtype)
    (axis,) = all_axes(axis, x.ndim)
    if ufunc in _SCANS:
        return cast(_SCANS[ufunc](x, axis=axis), x.dtype)
    return move_axis(running_folds(ufunc, move_axis(x, axis, 0)), 0, axis)


@implements("numpy.ufunc.reduceat")
def _reduceat(ufunc: Any, array: Any, /, indices: Any, axis: Any = 0, dtype: Any = None) -> Array:
    x = _in_loop_dtype(ufunc.reduceat, array, indices=[0], axis=axis, dtype=dtype)
    (axis,) = all_axes(axis, x.ndim)
    x, starts = move_axis(x, axis, 0), as_indices(indices)
    if starts.ndim != 1:
        raise ValueError(f"the indices of reduceat must have one dimension, not {starts.ndim}")
    insist(
        (starts >= 0) & (starts < len(x)), f"index out-of-bounds in {ufunc.__name__}.reduceat [0, {len(x)})", IndexError
    )
    lengths = np.diff(starts, append=len(x))
    if ufunc is np.add and known(lengths) is not None and starts.size and np.all(lengths > 0):
        owners = np.repeat(np.arange(starts.size), lengths)
        totals = add_at(filled((starts.size, *x.shape[1:]), 0, x.dtype), owners, x[int(starts[0]) :])
    else:
        rest = np.maximum(lengths - 1, 0)
        totals = fold_segments(step_of(ufunc), ufunc in ASSOCIATIVE, getitem(x, starts), x, starts + 1, rest)
    return move_axis(totals, 0, axis)


@implements("numpy.ufunc.outer", view=True)
def _outer(ufunc: Any, a: Any, b: Any, /, **options: Any) -> Array:
    if ufunc.nin != 2 or ufunc.signature is not None:
        raise ValueError("outer product only supported for binary elementwise functions")
    a, b = asarray(a), asarray(b)
    return ufunc(reshape(a, (*a.shape, *(1,) * b.ndim)), b, **options)


def _applied_at(ufunc: Any, x: Array, indices: Any, values: Array, associative: bool) -> Array:
    """Group the updates by the element that they reach, and fold each group into it in order."""
    places = getitem(reshape(iota(x.size), x.shape), indices)
    order = stable_order(reshape(places, (places.size,)))
    targets, values = (getitem(reshape(broadcast(v, places.shape), (places.size,)), order) for v in (places, values))
    starts = insertion_points(targets, targets, "left")
    lengths = insertion_points(targets, targets, "right") - starts
    flat = reshape(x, (x.size,))
    totals = fold_segments(step_of(ufunc), associative, getitem(flat, targets), values, starts, lengths)
    return reshape(set_at(flat, targets, totals), x.shape)


@implements("numpy.ufunc.at")
def _at(ufunc: Any, a: Any, indices: Any, b: Any = None, /) -> None:
    if not isinstance(a, Tensor | np.ndarray):
        raise TypeError("first operand must be array")
    operands = [asarray(a)] if b is None else [asarray(a), asarray(b)]
    probe(lambda x, *rest: ufunc.at(x, 0, *(v[0] for v in rest)), tuple(map(shaped, operands)), {}, rank=1)
    # NumPy casts back after every update. Updates can be combined first only if that merely rounds.
    x, dtype = operands[0], probe(ufunc, tuple(map(shaped, operands)), {}, rank=1).dtype
    rounds = dtype.kind == x.dtype.kind
    if rounds and ufunc is np.add:
        updated = add_at(x, indices, operands[1])
    elif rounds and ufunc is np.subtract:
        updated = add_at(x, indices, -cast(operands[1], dtype))
    else:
        associative = ufunc in ASSOCIATIVE and (dtype == x.dtype or (rounds and dtype.kind in "fc"))
        values = cast(operands[1], dtype) if associative else np.False_ if b is None else operands[1]
        updated = _applied_at(ufunc, x, indices, values, associative)
    write(a, ..., updated)
