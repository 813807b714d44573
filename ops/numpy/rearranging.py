"""The basic NumPy calls that reshape, transpose, join and convert arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.handles.layouts import consulted, order_of, repeats, with_layout
from tracer.handles.plain import adopt
from tracer.interop.overrides import Unsupported, implements
from tracer.ops.primitives import shapes
from tracer.ops.primitives.casts import asarray, cast, copy_op, imag_op, known, operand, promoted, real_op, stacked_rows
from tracer.ops.primitives.elementwise import keep_op, select
from tracer.ops.primitives.validity import check_cast, check_fits
from tracer.ops.tensor.views import broadcast_view, in_order, linked, reshaped_view, transposed_view
from tracer.spec import Array, Shape, is_weak, shape_of
from tracer.tensor import Tensor, detach, is_scalar, peek


def _resolved(shape: Shape, size: Any) -> Shape:
    """`shape` with its -1 worked out."""
    unknown = [i for i, n in enumerate(shape) if type(n) is int and n < 0]
    if not unknown:
        return shape
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    rest = math.prod(n for i, n in enumerate(shape) if i != unknown[0])
    if rest == 0 or (type(size) is type(rest) is int and size % rest):
        raise ValueError(f"cannot reshape array of size {size} into shape {shape}")
    return (*shape[: unknown[0]], size // rest, *shape[unknown[0] + 1 :])


def _axes_in(order: Any, x: Array) -> Sequence[int]:
    """The axes of `x`, from the slowest to the fastest, as `order` reads them."""
    order, axes = str(order or "C").upper(), range(x.ndim)
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if order in "CF" or x.ndim < 2:
        return axes[::-1] if order == "F" else axes
    example = consulted(x)
    if example is None or (order == "K" and repeats(example)):
        raise Unsupported(f"order={order!r} depends on a layout in memory that is not known here.", "Use 'C' or 'F'.")
    if order == "A":
        return axes[::-1] if example.flags.fnc else axes
    return sorted(axes, key=lambda axis: -abs(example.strides[axis]))


@implements("numpy.reshape", view=True)
def _reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    x = asarray(a)
    shape = _resolved(shapes.as_shape(shape), x.size)
    if order in ("K", "k"):
        raise ValueError("order 'K' is not permitted for reshaping")
    if order in ("F", "f") or _axes_in(order, x) != range(x.ndim):
        result = _transpose(reshaped_view(_transpose(x), shape[::-1]))
    else:
        result = reshaped_view(x, shape)
    if copy is False and (example := consulted(x)) is not None:
        np.reshape(example, shape, order, copy=False)  # raises NumPy's own error
    return _copy(result, order if order in ("F", "f") else "C") if copy else result


@implements("numpy.ravel", view=True)
def _ravel(a: Any, order: Any = "C") -> Array:
    x = asarray(a)
    axes = _axes_in(order, x)
    return reshaped_view(x if list(axes) == list(range(x.ndim)) else _transpose(x, axes), (x.size,), contiguous=True)


@implements("numpy.transpose", view=True)
def _transpose(a: Any, axes: Any = None) -> Array:
    x = asarray(a)
    return transposed_view(x, range(x.ndim)[::-1] if axes is None else shapes.all_axes(axes, x.ndim))


@implements("numpy.swapaxes", view=True)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    x = asarray(a)
    order, i, j = list(range(x.ndim)), shapes.one_axis(axis1, x.ndim), shapes.one_axis(axis2, x.ndim)
    order[i], order[j] = j, i
    return transposed_view(x, order)


@implements("numpy.matrix_transpose", "numpy.linalg.matrix_transpose", view=True)
def _matrix_transpose(x: Any, /) -> Array:
    if asarray(x).ndim < 2:
        raise ValueError("Input array must be at least 2-dimensional")
    return _swapaxes(x, -1, -2)


@implements("numpy.moveaxis", view=True)
def _moveaxis(a: Any, source: Any, destination: Any) -> Array:
    x = asarray(a)
    return transposed_view(x, shapes.moved_axes(x.ndim, source, destination))


@implements("numpy.expand_dims", view=True)
def _expand_dims(a: Any, axis: Any) -> Array:
    x = asarray(a)
    ndim = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    added, lengths = shapes.all_axes(axis, ndim), iter(x.shape)
    return reshaped_view(x, tuple(1 if i in added else next(lengths) for i in range(ndim)))


@implements("numpy.squeeze", view=True)
def _squeeze(a: Any, axis: Any = None) -> Array:
    x = asarray(a)
    removed = [i for i, n in enumerate(x.shape) if int(n) == 1] if axis is None else shapes.all_axes(axis, x.ndim)
    if any(x.shape[i] != 1 for i in removed):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return reshaped_view(x, tuple(n for i, n in enumerate(x.shape) if i not in removed))


@implements("numpy.broadcast_to", view=True)
def _broadcast_to(array: Any, shape: Any) -> Array:
    x, shape = asarray(array), shapes.as_shape(shape)
    return broadcast_view(x, shape) if known(x) is None else shapes.broadcast(x, shape)


def _joined(arrays: Any, dtype: Any, casting: Any) -> list[Array]:
    parts = [asarray(part) for part in arrays]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    if dtype is None:
        return promoted(parts)
    for part in parts:
        check_cast(part.dtype, dtype, casting)
    return [cast(part, dtype) for part in parts]


@implements("numpy.concatenate")
def _concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    if (rows := stacked_rows(arrays)) is not None and axis is not None and rows.ndim > 1:
        rows = shapes.move_axis(_joined([rows], dtype, casting)[0], 0, axis := shapes.one_axis(axis, rows.ndim - 1))
        return shapes.reshape(
            rows, (*rows.shape[:axis], math.prod(rows.shape[axis : axis + 2]), *rows.shape[axis + 2 :])
        )
    parts = _joined(arrays, dtype, casting)
    if axis is None:
        return shapes.concatenate_op(*(shapes.flattened(part) for part in parts), axis=0)
    if not parts[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    return shapes.concatenate_op(*parts, axis=shapes.one_axis(axis, parts[0].ndim))


@implements("numpy.stack")
def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    if (rows := stacked_rows(arrays)) is not None:
        return shapes.move_axis(_joined([rows], dtype, casting)[0], 0, axis)
    parts = _joined(arrays, dtype, casting)
    return shapes.stack_op(*parts, axis=shapes.one_axis(axis, parts[0].ndim + 1))


@implements("numpy.copy")
def _copy(a: Any, order: Any = "K", subok: bool = False) -> Array:
    return copy_op(asarray(a), order=order)


@implements("numpy.array", view=True)
def _array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: bool = False, ndmin: int = 0
) -> Array:
    x = asarray(object)
    if dtype is not None:
        check_fits(object, dtype, is_element=False)
    converted = x if dtype is None else cast(x, dtype)
    order, copy = str(order or "K").upper(), None if copy is np._CopyMode.IF_NEEDED else copy and bool(copy)
    if (copy and converted is object) or (type(x) is Tensor and is_scalar(converted)):
        converted = copy_op(converted, order=order)
    elif order in "CF" and converted.ndim:
        converted = in_order(converted, order)
    if copy is False and converted is not object and peek(converted) is not None:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return reshaped_view(converted, (*(1,) * (ndmin - x.ndim), *x.shape)) if ndmin > x.ndim else converted


@implements("numpy.asarray", "numpy.asanyarray", view=True)
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Array:
    return _array(a, dtype, copy=copy, order=order)


@implements("numpy.ascontiguousarray", view=True)
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@implements("numpy.asfortranarray", view=True)
def _asfortranarray(a: Any, dtype: Any = None) -> Array:
    return _array(a, dtype, copy=None, order="F", ndmin=1)


@implements("numpy.astype", view=True)
def _astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Array:
    result = cast(asarray(x), dtype)
    if type(result) is Tensor and result is x and is_scalar(x):  # a copy would be a 0-d array
        return detach(x)
    return copy_op(x, order="K") if copy and result is x else adopt(result)


def from_parts(real: Array, imag: Array) -> Array:
    """`real + 1j * imag`, but for an `imag` that is not finite, whose product with `1j` has NaN for its real part."""
    turned = 1j * keep_op(imag, np.isfinite(imag))
    for found, value in ((np.isnan(imag), np.nan), (imag == np.inf, np.inf), (imag == -np.inf, -np.inf)):
        turned = select(found, complex(0, value), turned)
    return real + turned


class _Part:
    """The real or the imaginary part, as a view."""

    def __init__(self, imaginary: bool) -> None:
        self.imaginary = imaginary

    def read(self, base: Array) -> Array:
        return imag_op(base) if self.imaginary else real_op(base)

    def write(self, base: Array, value: Array) -> Array:
        return from_parts(real_op(base), value) if self.imaginary else from_parts(value, imag_op(base))


def _with_parts(val: Any) -> Array:
    """The parts of a Python bool are ints."""
    x = operand(val)
    return +x if is_weak(x) and x.dtype.kind == "b" else x


@implements("numpy.real", view=True)
def _real(val: Any) -> Array:
    x = _with_parts(val)
    return linked(real_op(x), x, _Part(imaginary=False)) if x.dtype.kind == "c" else x


@implements("numpy.imag", view=True)
def _imag(val: Any) -> Array:
    x = _with_parts(val)
    return (
        linked(imag_op(x), x, _Part(imaginary=True))
        if x.dtype.kind == "c"
        else with_layout(shapes.zeros_for(x), order_of(x))
    )


@implements("numpy.shape")
def _shape(a: Any) -> Sequence[Any]:
    return shape_of(operand(a))


@implements("numpy.ndim")
def _ndim(a: Any) -> int:
    return len(_shape(a))


@implements("numpy.size")
def _size(a: Any, axis: Any = None) -> Any:
    shape = _shape(a)
    return math.prod(shape[i] for i in shapes.all_axes(axis, len(shape)))
