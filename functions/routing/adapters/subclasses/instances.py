"""Taking instances apart, and making new ones as NumPy does."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.context import active
from tracer.functions.routing.attributes import attribute
from tracer.functions.routing.routing import route, special, usual_treatment
from tracer.functions.state.handing import attributes_of
from tracer.functions.state.scope import scopes
from tracer.handles.subclassed import Subclassed, class_of, is_followed_subclass, is_subclassed, names_a_class
from tracer.ops.primitives.casts import copy_op
from tracer.ops.tensor.views import whole_view
from tracer.spec import Array
from tracer.tensor import Tensor, is_scalar


def mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    """The arguments of a call, with `convert` applied to all that is not a list, a tuple or a dict."""
    if type(value) is dict:
        return {key: mapped(convert, part) for key, part in scopes.get().contents(value).items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(convert, part) for part in scopes.get().contents(value))
    return convert(value)


def bare_of(value: Any) -> Any:
    """The values of an instance, as an ndarray or a tensor. Anything else is left as it is."""
    if not is_subclassed(value):
        return value
    memory = scopes.get().memory
    return memory.live_array(value._bare_ if type(value) is Subclassed else memory.bare(value))


def bared(value: Any) -> Any:
    return mapped(bare_of, value)


def is_array(value: Any) -> bool:
    return not is_scalar(value) if type(value) is Tensor else type(value) is np.ndarray


def as_array(value: Any) -> Array:
    """A scalar as an array without axes."""
    return value if is_array(value) else copy_op(value, order="K") if type(value) is Tensor else np.asarray(value)


def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A method as Python finds a special one: on the class."""
    return (special(owner, name) or route(attribute(owner, name)))(*args, **kwargs)


def derived(kind: type, bare: Any, parent: Any) -> Any:
    """A new instance around `bare`, which its class has had the chance to fill in from `parent`."""
    made = Subclassed(kind, as_array(bare))
    call_method(made, "__array_finalize__", parent)
    return made


def viewed(owner: Any, dtype: Any = None, type: Any = None) -> Any:
    """`ndarray.view`."""
    if type is None and names_a_class([dtype], {}):
        dtype, type = None, dtype
    kind, bare = type or (class_of(owner) if is_subclassed(owner) else np.ndarray), bare_of(owner)
    if not is_array(bare):  # a scalar's view is a scalar again
        return bare if dtype is None else route(attribute(bare, "view"))(dtype)
    if not (kind is np.ndarray or is_followed_subclass(kind)) or not active.get():
        return usual_treatment(np.ndarray.view)(owner, *(x for x in (dtype, kind) if x is not None))
    if dtype is None or np.dtype(dtype) == bare.dtype:
        bare = whole_view(bare)
    else:
        bare = route(attribute(bare, "view"))(dtype)
    return bare if kind is np.ndarray else derived(kind, bare, owner)


def in_place_of(instance: Any, bare: Array) -> Any:
    """An instance with other values, and with attributes of its own that are equal to those of `instance`."""
    made: Any = Subclassed(class_of(instance), as_array(bare))
    for name, part in attributes_of(scopes.get(), instance).items():
        vars(made)[name] = route(copy.copy)(part) if is_array(part) else part
    return made


def allocated(
    kind: type,
    shape: Any,
    dtype: Any = float,
    buffer: Any = None,
    offset: int = 0,
    strides: Any = None,
    order: Any = None,
) -> Any:
    """`ndarray.__new__`."""
    if is_followed_subclass(kind) and active.get():
        if buffer is None and strides is None:
            return derived(kind, route(np.empty)(shape, dtype, order or "C"), None)
        bare, shape = bare_of(buffer), tuple(shape) if np.iterable(shape) else (shape,)
        is_whole = is_array(bare) and bare.dtype == dtype and bare.size == math.prod(shape)
        if is_whole and not offset and strides is None:
            elements = route(attribute(bare, "ravel"))("A")
            return derived(kind, route(np.reshape)(elements, shape, order=order or "C"), None)
    return usual_treatment(np.ndarray.__new__)(kind, shape, dtype, buffer, offset, strides, order)
