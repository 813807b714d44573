"""Library calls that put traced values into containers other than numeric arrays, or take them out."""

from __future__ import annotations

import collections
import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.functions.state.leaks import replace_within
from tracer.handles.plain import adopt
from tracer.interop import overrides
from tracer.interop.labelled import Labelled
from tracer.ops.tensor.methods import Flat
from tracer.tensor import Tensor, is_traced

ARRAY_LIKES: dict[type, Callable[[Any], Any]] = {
    collections.deque: list,
    Flat: lambda flat: flat.base.flatten(),
    Labelled: operator.attrgetter("values"),
}
"""What NumPy takes as arrays, but traced forms do not, and how to convert each."""


def holds_traced(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype == object and any(map(is_traced, value.flat))


def convert(function: Callable[..., Any], source: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Call `np.array` or `np.asarray`, also to and from arrays of objects."""
    if dtype is not None and np.dtype(dtype) == object:
        if overrides.any_traced([source]) and not args and not kwargs:
            return _as_objects(source)
    elif dtype is not None and holds_traced(source):
        source = source.tolist()
    return overrides.call(function, (source, dtype, *args), kwargs)


def _as_objects(nested: Any) -> Any:
    def blank(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return list(map(blank, part))
        return np.empty(part.shape) if type(part) is Tensor else part

    objects = np.empty(np.array(blank(nested), object).shape, object)
    for index in np.ndindex(objects.shape):
        objects[index] = functools.reduce(operator.getitem, index, nested)
    return objects


def _deepcopy(x: Any, memo: Any = None) -> Any:
    """The arrays in a copy are fresh, so traced values may be written into them."""
    memo = {} if memo is None else memo
    known = set(memo)
    result = copy.deepcopy(x, memo)
    fresh = {id(value): value for key, value in memo.items() if key not in known}
    return replace_within(result, {key: adopt(value) for key, value in fresh.items() if type(value) is np.ndarray})


def _ndenumerate(arr: Any) -> Any:
    return ((index, arr[index]) for index in np.ndindex(arr.shape)) if type(arr) is Tensor else np.ndenumerate(arr)


ROUTES: dict[Any, Callable[..., Any]] = {copy.deepcopy: _deepcopy, np.ndenumerate: _ndenumerate}
