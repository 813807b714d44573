"""Arrays of one value, evenly spaced values and grids. Results of a known size are real arrays behind handles."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.handles.layouts import consulted, layout_of, with_layout
from tracer.handles.plain import adopt
from tracer.interop.overrides import OVERRIDES, Unsupported, any_traced, implements
from tracer.ops.primitives.casts import asarray, cast, copy_op, operand
from tracer.ops.primitives.indexing import iota
from tracer.ops.primitives.shapes import as_length, as_shape, broadcast, measures_lengths, move_axis, reshape
from tracer.ops.primitives.validity import check_fits, insist
from tracer.ops.tensor.subscripts import set_at
from tracer.spec import Array, broadcast_shapes, is_weak, result_type, shape_of, shaped
from tracer.values.sizes import Size, is_symbolic
from tracer.values.strictness import lenient


@implements("numpy.full", view=True)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, like: Any = None) -> Array:
    shape = as_shape(shape)
    if not any_traced([shape, fill_value]):
        return adopt(np.full(shape, fill_value, dtype, order))
    value = asarray(fill_value)
    if dtype is not None and is_weak(fill_value) and value.dtype.kind == "i":
        check_fits(fill_value, dtype, is_element=False)
    return copy_op(broadcast(value if dtype is None else cast(value, dtype), shape), order=order or "C")


@implements("numpy.zeros", "numpy.empty", view=True)
def _zeros(shape: Any, dtype: Any = None, order: Any = "C", *, like: Any = None) -> Array:
    shape = as_shape(shape)
    return _full(shape, 0, np.dtype(dtype), order) if is_symbolic(shape) else adopt(np.zeros(shape, dtype, order))


@implements("numpy.ones", view=True)
def _ones(shape: Any, dtype: Any = None, order: Any = "C", *, like: Any = None) -> Array:
    return _full(shape, 1, np.dtype(dtype), order)


def _like(make: Callable[..., Array], a: Any, dtype: Any, order: Any, shape: Any) -> Array:
    """What `make(shape, dtype, order)` gives for an array in the image of `a`."""
    x = asarray(a)
    shape, dtype = x.shape if shape is None else as_shape(shape), x.dtype if dtype is None else dtype
    if order in ("C", "F") or x.ndim < 2 or (example := consulted(x)) is None or is_symbolic(shape):
        return make(shape, dtype, "F" if order == "F" else "C")
    return with_layout(make(shape, dtype, "C"), layout_of(np.empty_like(example, bool, order, shape=shape)))


@implements("numpy.zeros_like", view=True)
def _zeros_like(a: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None) -> Array:
    return _like(_zeros, a, dtype, order, shape)


@implements("numpy.empty_like", view=True)
def _empty_like(prototype: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None) -> Array:
    return _like(_zeros, prototype, dtype, order, shape)


@implements("numpy.ones_like", view=True)
def _ones_like(a: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None) -> Array:
    return _like(_ones, a, dtype, order, shape)


@implements("numpy.full_like", view=True)
def _full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
) -> Array:
    return _like(lambda shape, *rest: _full(shape, fill_value, *rest), a, dtype, order, shape)


@implements("numpy.fromiter")
def _fromiter(iter: Any, dtype: Any, count: Any = -1, *, like: Any = None) -> Array:
    count, dtype = operator.index(count), np.dtype(dtype)
    items = list(itertools.islice(iter, count if count >= 0 else None))
    if not any_traced(items):
        return np.fromiter(items, dtype, count)
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but iterator had only {len(items)} items.")
    return reshape(cast(asarray(items), dtype.base), (len(items), *dtype.shape))


def converted(a: Any, dtype: Any = None, order: Any = None) -> Array:
    """`np.asarray` as user code sees it: the argument itself wherever NumPy returns that."""
    return OVERRIDES["numpy.asarray"].form(a, dtype, order)


@implements("numpy.asarray_chkfinite", view=True)
def _asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Array:
    x = converted(a, dtype, order)
    insist(np.isfinite(x), "array must not contain infs or NaNs")
    return x


@implements("numpy.require", view=True)
def _require(a: Any, dtype: Any = None, requirements: Any = None, *, like: Any = None) -> Array:
    np.require(np.zeros(1), None, requirements)  # rejects what NumPy rejects
    flags = {flag[0].upper() for flag in requirements or ()}
    if flags & {"O", "W"}:
        raise Unsupported("whether a traced array owns writable memory is not known.", "Call .copy() instead.")
    return converted(a, dtype, next(iter(flags & {"C", "F"}), None))


def along(x: Array, axis: int, ndim: int) -> Array:
    """The elements of `x` laid along one of `ndim` axes, ready to broadcast over the others."""
    return np.reshape(x, [x.size if i == axis else 1 for i in range(ndim)])


def _count(start: Any, stop: Any, step: Any) -> Any:
    """How many steps fit. Only this is guarded, so the ends of a range may move and carry derivatives."""
    if is_symbolic((start, stop)) and type(step) is int:
        return ((stop - start) * (1 if step > 0 else -1) + abs(step) - 1) // abs(step)
    start, stop, step = (x if type(x) is int else cast(operand(x), float) for x in (start, stop, step))
    if step == 0:
        raise ZeroDivisionError("division by zero")
    return max(math.ceil((stop - start) / step), 0)


@implements("numpy.arange")
def arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None, *, like: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    counts_up = measures_lengths() and type(step) is int and step == 1
    if counts_up and all(shaped(operand(x)).dtype == int for x in (start, stop)):
        return cast(iota(as_length(stop - start)) + start, int if dtype is None else dtype)
    if dtype is None:
        dtype = np.result_type(np.intp, *(asarray(x).dtype for x in (start, stop, step)))
    first, second = cast(operand(start), dtype), cast(operand(start + step), dtype)
    return first + cast(iota(_count(start, stop, step)), dtype) * (second - first)


@implements("numpy.linspace")
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    (num,) = as_shape([num])
    if type(num) is int and num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    working = result_type(operand(start), operand(stop), 1.0)
    start, stop = cast(operand(start), working), cast(operand(stop), working)
    span, intervals = stop - start, num - 1 if endpoint else num
    spaced = type(num) is Size or intervals > 0
    step = span / intervals if spaced else np.nan
    points = along(cast(iota(num), working), 0, span.ndim + 1) * (step if spaced else span) + start
    if endpoint and spaced:
        points = set_at(points, -1, stop)
    points = move_axis(points, 0, axis)
    if dtype is not None:
        points = cast(np.floor(points) if np.dtype(dtype).kind in "iu" else points, dtype)
    return (points, step) if retstep else points


@implements("numpy.logspace")
def _logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Array:
    base = operand(base)
    if shape_of(base):
        shape = broadcast_shapes(base.shape, asarray(start).shape, asarray(stop).shape)
        start, stop, base = (broadcast(asarray(x), shape) for x in (start, stop, base))
        base = np.expand_dims(base, axis)
    points = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return points if dtype is None else cast(points, dtype)


@implements("numpy.geomspace")
def _geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Array:
    start, stop, num = asarray(start), asarray(stop), operator.index(num)
    insist((start != 0) & (stop != 0), "Geometric sequence cannot include zero")
    working = np.result_type(start.dtype, stop.dtype, np.dtype(dtype), 1.0)
    start, stop = cast(start, working), cast(stop, working)
    direction = np.sign(start)
    points = direction * _logspace(np.log10(start / direction), np.log10(stop / direction), num, endpoint)
    if num > 0:
        points = set_at(points, 0, start)
    if num > 1 and endpoint:
        points = set_at(points, -1, stop)
    return cast(move_axis(points, 0, axis), working if dtype is None else dtype)


@implements("numpy.meshgrid", view=True)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids: Any = [along(asarray(x), axis, len(xi)) for x, axis in zip(xi, axes, strict=True)]
    if not sparse:
        grids = np.broadcast_arrays(*grids)
    return tuple(adopt(np.copy(grid, "C")) for grid in grids) if copy else grids


@implements("numpy.indices")
def grid_indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape = as_shape(dimensions)
    grids = tuple(along(cast(iota(n), dtype), axis, len(shape)) for axis, n in enumerate(shape))
    return grids if sparse else np.stack([broadcast(grid, shape) for grid in grids])


@implements("numpy.ix_", view=True)
def _ix(*args: Any) -> tuple[Array, ...]:
    def positions(sequence: Any) -> Array:
        x = asarray(sequence)
        if x.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        if x.dtype == bool:
            return np.flatnonzero(x)
        return cast(x, np.intp) if isinstance(sequence, list | tuple | range) and not sequence else x

    return tuple(along(positions(sequence), axis, len(args)) for axis, sequence in enumerate(args))


def _sliced(part: slice) -> Array:
    """The range that a slice stands for in `np.r_` and `np.mgrid`. An imaginary step is a count."""
    start = 0 if part.start is None else part.start
    if part.step is not None and shaped(part.step).dtype.kind == "c":
        return linspace(start, part.stop, int(abs(part.step)))
    return arange(start, part.stop, part.step)


def _open_grid(key: tuple[slice, ...]) -> tuple[Array, ...]:
    ranges = list(map(_sliced, key))
    return tuple(along(cast(x, result_type(*ranges)), axis, len(key)) for axis, x in enumerate(ranges))


@implements("numpy.ogrid")
def _ogrid(key: Any) -> Any:
    return tuple(adopt(np.copy(x)) for x in _open_grid(key)) if isinstance(key, tuple) else adopt(_sliced(key))


@implements("numpy.mgrid")
@lenient
def _mgrid(key: Any) -> Array:
    return adopt(np.stack(np.broadcast_arrays(*_open_grid(key))) if isinstance(key, tuple) else _sliced(key))


@lenient
def _concatenated(key: Any, axis: int, ndmin: int, position: int) -> Array:
    """`position` says where an item's own axes go among those added to reach `ndmin`."""
    items = list(key) if isinstance(key, tuple) else [key]
    if isinstance(items[0], str):
        if items[0] in ("r", "c"):
            raise TypeError("traced values cannot become an np.matrix: reshape the result instead")
        given = [int(number) for number in items.pop(0).split(",")]
        axis, ndmin, position = given + [axis, ndmin, position][len(given) :]
    if any(isinstance(item, str) for item in items):
        raise ValueError("special directives must be the first entry.")
    parts = [_sliced(item) if isinstance(item, slice) else operand(item) for item in items]
    dtype = result_type(*parts)

    def raised(x: Array) -> Array:
        added = max(ndmin - x.ndim, 0)
        before = min(position % (added + 1) if position < 0 else position, added)
        return reshape(x, (*(1,) * before, *x.shape, *(1,) * (added - before)))

    return adopt(np.concatenate([raised(cast(part, dtype)) for part in parts], axis))


implements("numpy.r_")(lambda key: _concatenated(key, axis=0, ndmin=1, position=-1))
implements("numpy.c_")(lambda key: _concatenated(key, axis=-1, ndmin=2, position=0))


@implements("numpy.vander")
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Array:
    x = asarray(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    (count,) = x.shape if N is None else as_shape([N])
    if type(count) is int and count < 0:
        raise ValueError("negative dimensions are not allowed")
    dtype = np.promote_types(x.dtype, int)
    powers = cast(iota(count), dtype)
    return cast(x, dtype)[:, None] ** (powers if increasing else powers[::-1])
