"""Arrays of one value, and conversions. Results of a known size are real arrays behind handles."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.handles.layouts import consulted, layout_of, with_layout
from tracer.handles.plain import adopt
from tracer.interop.overrides import OVERRIDES, Unsupported, any_traced, implements
from tracer.ops.axes import as_shape
from tracer.ops.casts import asarray, cast, copy_op
from tracer.ops.shapes import broadcast, reshape
from tracer.ops.validity import insist
from tracer.spec import Array
from tracer.values.sizes import is_symbolic


@implements("numpy.full", view=True)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, like: Any = None) -> Array:
    shape = as_shape(shape)
    if not any_traced([shape, fill_value]):
        return adopt(np.full(shape, fill_value, dtype, order))
    value = asarray(fill_value)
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
