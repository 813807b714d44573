"""Subclasses of ndarray: masked arrays, `np.matrix`, arrays with units, and the user's own.

Their Python code is followed. What is here is the part that NumPy has compiled: each member of ndarray and each NumPy
function works on the bare arrays, and then gives the result its class by the hooks that NumPy would call.
"""

from __future__ import annotations

import functools
import types
from typing import Any

import numpy as np

from tracer.functions.routing.adapters.subclasses import functions, instances, members, ufuncs
from tracer.functions.routing.attributes import attribute, set_attribute
from tracer.functions.routing.routing import ROUTES, route
from tracer.handles.subclassed import SUBCLASS_HOOKS, is_subclassed
from tracer.tensor import Tensor


def _call_unbound(method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As in `np.ndarray.sum(self)`, which passes over the subclass's own method."""
    if is_subclassed(owner):
        return members.call_method(owner, method.__name__, *args, **kwargs)
    bound = getattr(owner, method.__name__) if type(owner) is Tensor else method.__get__(owner)
    return route(bound)(*args, **kwargs)


def adapt(function: Any) -> Any:
    """The methods of ndarray, where they are not bound to an array of just that class."""
    if getattr(function, "__objclass__", None) is np.ndarray and not hasattr(function, "__self__"):
        return functools.partial(_call_unbound, function)
    if is_subclassed(owner := getattr(function, "__self__", None)) and type(function) is not types.MethodType:
        return functools.partial(members.call_method, owner, function.__name__)
    return None


ROUTES[np.ndarray.__new__] = instances.allocated
SUBCLASS_HOOKS.update(
    attribute=attribute,
    set_attribute=set_attribute,
    inherited=members.inherited,
    set_inherited=members.set_inherited,
    method=instances.call_method,
    view=instances.viewed,
    bared=instances.bared,
    operate=ufuncs.operate,
    call=functions.call,
    function=functions.call_function,
    ufunc=ufuncs.call_ufunc,
)
