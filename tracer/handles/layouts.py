"""How an array lies in memory, which decides whether NumPy reshapes it into a view or a copy.

Graphs have no layouts. Only the example beneath a tensor has one, and it is kept as NumPy's would be.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.context import Attrs
from tracer.spec import Array, shape_of
from tracer.tensor import Tensor, contexts_of, peek
from tracer.values import trees


class Axis(NamedTuple):
    number: int
    spaced: bool
    """Whether there is a gap between its steps."""
    reversed: bool


Layout = tuple[Axis, ...]
"""The axes that are longer than one, from the fastest to the slowest."""


def repeats(array: np.ndarray[Any, Any]) -> bool:
    """Whether it is a broadcast. A new axis of length one has a stride of zero too, but repeats nothing."""
    return 0 in array.strides and any(
        n > 1 and not stride for n, stride in zip(array.shape, array.strides, strict=True)
    )


def layout_of(array: np.ndarray[Any, Any]) -> Layout:
    axes, extent, strides, has_order = [], array.itemsize, array.strides, not repeats(array)
    for number in sorted(range(array.ndim - 1, -1, -1), key=lambda number: has_order and abs(strides[number])):
        stride, length = strides[number], array.shape[number]
        if length > 1:
            axes.append(Axis(number, abs(stride) != extent, stride < 0))
            extent = abs(stride) * length
    return tuple(axes)


def copy_in(layout: Layout, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A copy of `array` with this layout. Its gaps are as small as can be."""
    strides, offset, extent = [array.itemsize] * array.ndim, 0, array.itemsize
    for number, spaced, backwards in layout:
        step = extent + spaced * array.itemsize
        strides[number], extent = -step if backwards else step, step * array.shape[number]
        offset += backwards * (extent - step)
    copy = np.ndarray(array.shape, array.dtype, np.empty(extent, np.uint8), offset * bool(array.size), strides)
    copy[...] = array
    return copy


def faithful_copy(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A copy that is contiguous in just the ways that `array` is."""
    return array.copy("K") if array.flags.forc or repeats(array) else copy_in(layout_of(array), array)


def with_layout(value: Array, layout: Layout | None) -> Array:
    """The same value of the same contexts, whose example has this layout."""
    example = peek(value)
    if layout is None or type(example) is not np.ndarray or not example.size or layout_of(example) == layout:
        return value

    def rewrapped(layer: Array) -> Array:
        if type(layer) is not Tensor:
            return copy_in(layout, layer)
        return Tensor(layer._context, rewrapped(layer._data), layer._spec)

    laid = rewrapped(value)
    if type(value) is Tensor:
        laid._view = value._view
    return laid


def order_of(x: Array) -> Layout | None:
    """The layout of a new array in the image of `x`, if that is known."""
    return None if (example := peek(x)) is None else layout_of(np.empty_like(example, bool))


def consulted(x: Array) -> Any:
    """The example beneath `x`, or `None`, for code whose result depends on its layout."""
    example = peek(x)
    for context in contexts_of(x):
        context.on_layout_use(has_example=example is not None)
    return example


_answers: dict[Any, list[Layout | None]] = {}
_SAMPLE = 4  # elements along an axis; a layout seldom depends on the lengths


def layouts_given(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Attrs, results: Sequence[Array]
) -> list[Layout | None]:
    """The layouts that a library's function gives these results, found by calling it, on a corner if that will do."""
    leaves, structure = trees.flatten((args, kwargs))
    values = list(map(peek, leaves))
    unknown: list[Layout | None] = [None] * len(results)
    if any(callable(x) and not isinstance(x, np.ufunc | type) for x in values):  # the user's must run only once
        return unknown
    key = function, structure, *map(_features, (*values, *map(peek, results)))
    if key not in _answers:
        if len(_answers) > 1024:
            _answers.clear()
        _answers[key] = unknown
        long_axes = [{i for i, n in enumerate(shape_of(result)) if n > 1} for result in results]
        for part in (slice(_SAMPLE), slice(None)):
            samples = (
                copy_in(layout_of(x), x[(part,) * x.ndim]) if type(x) is np.ndarray and x.ndim else x for x in values
            )
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                call: Any = structure.unflatten(samples)
                found = function(*call[0], **call[1])
                layouts = list(map(layout_of, map(np.asarray, found if isinstance(found, list | tuple) else [found])))
                if [{axis.number for axis in layout} for layout in layouts] == long_axes:
                    _answers[key] = list(layouts)
                    break
    return _answers.get(key, unknown)


def _features(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, value.strides
    return value if isinstance(value, str | int | None) else type(value)
