"""The ops that rearrange elements (reshape, transpose, broadcast, join), and the arithmetic of axes and shapes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tracer.context import floor
from tracer.interop.lazy import jnp
from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.spec import Array, Shape, Shaped, Spec, broadcast_shapes, shape_of
from tracer.tensor import is_traced
from tracer.tracing import traced_constant
from tracer.values.sizes import Size, is_symbolic, unify


def one_axis(axis: Any, ndim: int) -> int:
    """An axis as a non-negative int. Raises NumPy's `AxisError`."""
    return normalize_axis_index(operator.index(axis), ndim)


def all_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """An `axis` argument (`None`, an int or several) as a tuple of non-negative ints."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return (normalize_axis_index(axis, ndim),)
    return normalize_axis_tuple(axis, ndim)


def as_shape(shape: Any) -> Shape:
    """A `shape` argument as a tuple of ints and symbolic sizes."""
    lengths = shape if isinstance(shape, tuple | list) or getattr(shape, "shape", None) else (shape,)
    return tuple([n if type(n) is int or type(n) is Size else as_length(n) for n in lengths])


def measures_lengths() -> bool:
    """Whether a trip of a rolled loop is being traced, where a traced int can be a length without being guarded."""
    return hasattr(floor.get(), "sizer")


def as_length(n: Any) -> Any:
    """An int, or within a rolled loop the size that a traced one measures."""
    return getattr(floor.get(), "sizer", operator.index)(n)


def reduced_shape(shape: Shape, axis: tuple[int, ...], keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if i in axis else n for i, n in enumerate(shape)])
    return tuple([n for i, n in enumerate(shape) if i not in axis])


Batched = Sequence[bool]


def _infer_reshape(x: Shaped, *, shape: Shape) -> Spec:
    if not unify(x.size, math.prod(shape)):
        raise ValueError(f"cannot reshape array of size {x.size} into shape {shape}")
    return Spec(shape, x.dtype)


reshape_op = primitive(
    "reshape",
    lambda x, *, shape: x.reshape(shape),
    infer=_infer_reshape,
    batch=lambda op, _, x, *, shape: op(x, shape=(x.shape[0], *shape)),
    xla=lambda x, *, shape: jnp.reshape(x, shape),
    code="{0}.reshape({shape})",
)


def _infer_transpose(x: Shaped, *, axes: tuple[int, ...]) -> Spec:
    if sorted(axes) != list(range(x.ndim)):
        raise ValueError("axes don't match array")
    return Spec([x.shape[i] for i in axes], x.dtype)


transpose_op = primitive(
    "transpose",
    lambda x, *, axes: x.transpose(axes),
    infer=_infer_transpose,
    batch=lambda op, _, x, *, axes: op(x, axes=(0, *(i + 1 for i in axes))),
    xla=lambda x, *, axes: jnp.transpose(x, axes),
    code="{0}.transpose({axes})",
)


def _infer_broadcast(x: Shaped, *, shape: Shape) -> Spec:
    if broadcast_shapes(x.shape, shape) != shape:
        raise ValueError(f"cannot broadcast an array of shape {x.shape} to shape {shape}")
    return Spec(shape, x.dtype)


broadcast_op = primitive(
    "broadcast_to",
    lambda x, *, shape: np.broadcast_to(x, shape),
    infer=_infer_broadcast,
    batch=lambda op, _, x, *, shape: op(with_rank(x, len(shape)), shape=(x.shape[0], *shape)),
    xla=lambda x, *, shape: jnp.broadcast_to(x, shape),
)


def _infer_concatenate(*parts: Shaped, axis: int) -> Spec:
    first = parts[0].shape
    for part in parts:
        if part.ndim != len(first):
            raise ValueError("all the input arrays must have same number of dimensions")
        if not all(i == axis or unify(m, n) for i, (m, n) in enumerate(zip(first, part.shape, strict=True))):
            raise ValueError("all the input array dimensions except for the concatenation axis must match exactly")
    length = sum(part.shape[axis] for part in parts)
    return Spec((*first[:axis], length, *first[axis + 1 :]), parts[0].dtype)


def _infer_stack(*parts: Shaped, axis: int) -> Spec:
    first = parts[0].shape
    if not all(part.ndim == len(first) and all(map(unify, first, part.shape)) for part in parts):
        raise ValueError("all input arrays must have the same shape")
    return Spec((*first[:axis], len(parts), *first[axis:]), parts[0].dtype)


def _stack(*parts: Array, axis: int) -> Array:
    return np.stack(parts, axis) if any(map(shape_of, parts)) else np.array(parts)


def batch_leading(op: Op, batched: Batched, *args: Array, **attrs: Any) -> Any:
    """The batching rule of an op that loops over leading axes itself, or counts `axis` from the front."""
    if "axis" in attrs:
        axis = attrs["axis"]
        attrs["axis"] = axis + 1 if isinstance(axis, int) else tuple(i + 1 for i in axis)
    return op(*all_batched(batched, args), **attrs)


# The parts of a join have one dtype.
concatenate_op = primitive(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    infer=_infer_concatenate,
    batch=batch_leading,
    xla=lambda *parts, axis: jnp.concatenate(parts, axis),
    fresh=True,
)
stack_op = primitive(
    "stack",
    _stack,
    infer=_infer_stack,
    batch=batch_leading,
    xla=lambda *parts, axis: jnp.stack(parts, axis),
    fresh=True,
)


def all_batched(batched: Batched, args: Sequence[Array]) -> list[Array]:
    """The args, each with a leading batch axis."""
    size = args[batched.index(True)].shape[0]
    return [x if has else broadcast(x, (size, *shape_of(x))) for x, has in zip(args, batched, strict=True)]


def with_rank(x: Array, rank: int) -> Array:
    """A batched array, with unit axes after the batch axis so that each element has `rank` axes."""
    return reshape(x, (x.shape[0], *(1,) * (rank + 1 - x.ndim), *x.shape[1:]))


def reshape(x: Array, shape: Shape) -> Array:
    return x if x.shape == shape else reshape_op(x, shape=shape)


def flattened(x: Array) -> Array:
    return reshape(x, (x.size,))


def with_trailing_axes(x: Array, count: int) -> Array:
    """`x` followed by unit axes, so that it broadcasts along the first axes of another array."""
    return reshape(x, (*x.shape, *(1,) * count)) if count else x


def transpose(x: Array, axes: Sequence[int]) -> Array:
    return x if list(axes) == list(range(x.ndim)) else transpose_op(x, axes=tuple(axes))


def inverse_permutation(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def moved_axes(ndim: int, source: Any, destination: Any) -> list[int]:
    """The permutation that `np.moveaxis` applies."""
    source, destination = all_axes(source, ndim), all_axes(destination, ndim)
    if len(source) != len(destination):
        raise ValueError("`source` and `destination` arguments must have the same number of elements")
    order = [i for i in range(ndim) if i not in source]
    for to, origin in sorted(zip(destination, source, strict=True)):
        order.insert(to, origin)
    return order


def move_axis(x: Array, source: Any, destination: Any) -> Array:
    return transpose(x, moved_axes(x.ndim, source, destination))


def swap_last(x: Array) -> Array:
    """Each matrix of a stack, transposed."""
    return transpose_op(x, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def broadcast(x: Array, shape: Shape) -> Array:
    if hasattr(x, "shape") and x.shape == shape:
        return x
    return broadcast_op(traced_constant(x) if is_symbolic(shape) and not is_traced(x) else x, shape=shape)


def filled(shape: Shape, value: Any, dtype: Any) -> Array:
    """An array of one value that takes no memory, and so is read-only. The shape may be symbolic."""
    return broadcast(np.dtype(dtype).type(value), shape)


def zeros_for(like: Array) -> Array:
    return filled(like.shape, 0, like.dtype)
