"""The NumPy calls that run a function of the user's. It is called on just what NumPy would give it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.handles.layouts import order_of, with_layout
from tracer.handles.plain import adopt
from tracer.interop.overrides import implements
from tracer.ops.numpy.creation import grid_indices
from tracer.ops.primitives.casts import asarray, cast, item_op
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.shapes import broadcast, filled, move_axis, one_axis, reshape
from tracer.ops.tensor.subscripts import getitem, set_at
from tracer.spec import Array, broadcast_shapes
from tracer.values.strictness import lenient, strict


@implements("numpy.apply_along_axis")
def _apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Array:
    x = asarray(arr)
    axis = one_axis(axis, x.ndim)
    lines = np.moveaxis(x, axis, -1)
    outer = lines.shape[:-1]
    if 0 in outer:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    # Copied at once, since the function may return the same buffer each time.
    results = [np.copy(asarray(strict(func1d)(lines[(*index, ...)], *args, **kwargs))) for index in np.ndindex(outer)]
    inner, dtype = results[0].shape, results[0].dtype
    stacked = reshape(np.stack([broadcast(cast(result, dtype), inner) for result in results]), (*outer, *inner))
    return move_axis(stacked, range(len(outer), stacked.ndim), range(axis, axis + len(inner)))


@implements("numpy.apply_over_axes")
def _apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Array:
    x = asarray(a)
    for axis in [one_axis(axis, x.ndim) for axis in np.atleast_1d(axes)]:
        result = asarray(strict(func)(x, axis))
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError("function is not returning an array of the correct shape")
        x = result if result.ndim == x.ndim else np.expand_dims(result, axis)
    return x


@implements("numpy.piecewise")
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    x = asarray(x)
    conditions = cast(asarray(condlist), bool)
    if conditions.ndim == 0 or (conditions.ndim == 1 and x.ndim):
        conditions = conditions[None]
    masks = list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(conditions, axis=0))
    elif len(funclist) != len(masks):
        raise ValueError(
            f"with {len(masks)} condition(s), either {len(masks)} or {len(masks) + 1} functions are expected"
        )
    result = filled(x.shape, 0, x.dtype)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece) and np.ndim(piece) == 0 and mask.shape == x.shape:
            result = select(mask, cast(asarray(piece), x.dtype), result)
        elif (inside := getitem(x, mask)).size:
            values = strict(piece)(inside, *args, **kw) if callable(piece) else piece
            result = set_at(result, mask, values) if x.ndim else reshape(cast(asarray(values), x.dtype), ())
    return with_layout(result, order_of(x))


@implements("numpy.fromfunction", view=True)
def _fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    return strict(function)(*map(adopt, map(np.copy, grid_indices(shape, dtype))), **kwargs)


@lenient
def call_vectorized(vectorized: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call an `np.vectorize` without a signature, with `function` in place of the one that it wraps."""
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    arrays = {key: asarray(value) for key, value in given.items() if key not in vectorized.excluded}
    shape = broadcast_shapes(*(x.shape for x in arrays.values()))
    rows = {key: np.ravel(broadcast(x, shape)) for key, x in arrays.items()}

    def results_for(elements: dict[Any, Array]) -> tuple[Any, ...]:
        merged = given | elements
        result = strict(function)(*(merged[i] for i in range(len(args))), **{key: merged[key] for key in kwargs})
        return result if isinstance(result, tuple) else (result,)

    dtypes = vectorized.otypes
    if dtypes is None:
        if 0 in shape:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        # As in NumPy, the first element decides, as a NumPy scalar. After that they are Python's.
        dtypes = [asarray(result).dtype for result in results_for({key: row[0] for key, row in rows.items()})]
    table = [results_for({key: item_op(row[i]) for key, row in rows.items()}) for i in range(math.prod(shape))]
    columns = ([cast(asarray(results[i]), dtype) for results in table] for i, dtype in enumerate(dtypes))
    outputs = tuple(
        adopt(np.copy(reshape(cast(asarray(column), dtype), shape)))
        for column, dtype in zip(columns, dtypes, strict=True)
    )
    return outputs if len(outputs) > 1 else outputs[0]
