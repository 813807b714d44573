"""Axis arguments, and the shape arithmetic that rules share."""

from __future__ import annotations

import operator
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tracer.spec import Shape
from tracer.values.sizes import Size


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
    return tuple([n if type(n) is int or type(n) is Size else operator.index(n) for n in lengths])


def reduced_shape(shape: Shape, axis: tuple[int, ...], keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if i in axis else n for i, n in enumerate(shape)])
    return tuple([n for i, n in enumerate(shape) if i not in axis])
