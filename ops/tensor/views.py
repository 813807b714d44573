"""The shape ops as views, for the traced forms of NumPy calls whose results alias their argument."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.handles.layouts import consulted
from tracer.handles.views import Step, View
from tracer.ops.primitives.casts import copy_op
from tracer.ops.primitives.shapes import broadcast_op, inverse_permutation, reshape_op, transpose_op
from tracer.spec import Array, Shape
from tracer.tensor import Tensor, contexts_of, detach, is_traced, peek


def linked(result: Array, base: Array, step: Step) -> Array:
    """`result`, made to follow `base` as a view of it."""
    if type(result) is Tensor and type(base) is Tensor and result._view is None and result is not base:
        result._view = View(base, step)
    return result


class _Transposed:
    def __init__(self, axes: tuple[int, ...]) -> None:
        self.axes = axes

    def read(self, base: Array) -> Array:
        return transpose_op(base, axes=self.axes)

    def write(self, base: Array, value: Array) -> Array:
        return transpose_op(value, axes=inverse_permutation(self.axes))


class _Reshaped:
    """Whether NumPy's reshape makes a view depends on the layout in memory, which may not be known."""

    def __init__(self, shape: Shape, is_view: bool | None, contexts: Sequence[Any]) -> None:
        self.shape, self.is_view, self.contexts = shape, is_view, weakref.WeakSet(contexts)

    def read(self, base: Array) -> Array:
        for context in self.contexts:
            context.on_layout_use(has_example=self.is_view is not None)
        if self.is_view is None:
            raise TracerError(
                "this depends on whether a reshape or a conversion made a view or a copy, which cannot be known here.",
                "Call .copy() on the reshaped array, or write before reshaping.",
            )
        return reshape_op(base, shape=self.shape)

    def write(self, base: Array, value: Array) -> Array:
        self.read(base)
        return reshape_op(value, shape=base.shape)


class ReadOnly:
    """A view that follows its base but refuses writes, such as a broadcast or a diagonal."""

    def __init__(self, read: Any) -> None:
        self.read = read

    def write(self, base: Array, value: Array) -> Array:
        raise ValueError("assignment destination is read-only")


class _Whole:
    def read(self, base: Array) -> Array:
        return base if type(base) is Tensor else base[...]

    def write(self, base: Array, value: Array) -> Array:
        return value


def whole_view(x: Array) -> Array:
    """`x[...]` of an array, which for a traced one takes no op."""
    return linked(detach(x), x, _Whole()) if is_traced(x) else x[...]


def transposed_view(x: Array, axes: Sequence[int]) -> Array:
    return linked(transpose_op(x, axes=tuple(axes)), x, _Transposed(tuple(axes)))


def reshaped_view(x: Array, shape: Shape, contiguous: bool = False) -> Array:
    """`x.reshape(shape)`, a view wherever NumPy's is. `contiguous` asks for `ravel`'s stricter rule."""
    result = reshape_op(x, shape=shape)
    if type(x) is not Tensor or not x.shape:
        return result
    if not contiguous and [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
        return linked(result, x, _Reshaped(shape, True, ()))
    example = peek(x)
    if example is None and x.ndim == 1 and x._view is None:
        return linked(result, x, _Reshaped(shape, True, ()))
    if example is None:
        return linked(result, x, _Reshaped(shape, None, list(contexts_of(x))))
    if example.flags.c_contiguous or (not contiguous and np.may_share_memory(example, peek(result))):
        return linked(result, x, _Reshaped(shape, True, list(contexts_of(x))))
    # The example of a copy must be contiguous, also where a reshape would have been a view.
    return copy_op(result, order="C") if np.may_share_memory(consulted(x), peek(result)) else result


def in_order(x: Array, order: str) -> Array:
    """`x` itself if it is contiguous in this order, "C" or "F", and else a copy that is."""
    if type(x) is not Tensor:
        return np.asarray(x, order=order)  # type: ignore[call-overload]
    if (example := consulted(x)) is None:
        return reshaped_view(x, x.shape, contiguous=True)
    return x if example.flags[order] else copy_op(x, order=order)


def broadcast_view(x: Array, shape: Shape) -> Array:
    return linked(broadcast_op(x, shape=shape), x, ReadOnly(lambda base: broadcast_op(base, shape=shape)))
