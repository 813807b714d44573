"""Calls whose arguments hold other libraries' arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.context import Attrs, active
from tracer.engines.xla.shardings import is_device_array, leader, placed_like
from tracer.functions.boundary import name_of
from tracer.functions.calling.wrappers import F, entry_point
from tracer.functions.state.leaks import passing_on_changes
from tracer.interop.exchange import from_dlpack, has_dlpack
from tracer.interop.lazy import jax
from tracer.tensor import Tensor
from tracer.values import trees

_FAMILIAR = frozenset({np.ndarray, Tensor, float, int, bool, str, np.float64, np.float32})
_familiar_on_device: set[type] = set(_FAMILIAR)
"""With the types of device array met so far, which are slow to recognise."""


def accepts_foreign(*, after: int = 0, takes_device_arrays: bool = False) -> Callable[[F], F]:
    """Hand a function NumPy views of other libraries' arrays. Its first `after` arguments are not searched."""

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def enter(*args: Any, **kwargs: Any) -> Any:
            if not has_foreign((args[after:], kwargs), takes_device_arrays=takes_device_arrays):
                return function(*args, **kwargs)
            again = functools.wraps(enter)(functools.partial(entry_point(enter), *args[:after]))
            return call_with_foreign(again, args[after:], kwargs)

        return enter

    return decorate


def has_foreign(arguments: Any, *, takes_device_arrays: bool = False) -> bool:
    """Whether a call with this pytree of arguments has to go through `call_with_foreign`."""
    leaves = trees.leaves(arguments)
    if (_familiar_on_device if takes_device_arrays else _FAMILIAR).issuperset(map(type, leaves)):
        return False
    _familiar_on_device.update(map(type, filter(_is_jax_value, leaves)))
    return any(has_dlpack(x) or _is_jax_tracer(x) or (_is_jax_value(x) and not takes_device_arrays) for x in leaves)


def _is_jax_tracer(leaf: Any) -> bool:
    return is_device_array(leaf) and isinstance(leaf, jax.core.Tracer)


def _is_jax_value(leaf: Any) -> bool:
    """An array that NumPy can stand in for, as it cannot for a random key."""
    return is_device_array(leaf) and isinstance(leaf.dtype, np.dtype) and not isinstance(leaf, jax.core.Tracer)


def call_with_foreign(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Attrs) -> Any:
    """Call `function` on read-only NumPy views of the foreign arrays. If one was JAX's, so are the results."""
    leaves, structure = trees.flatten((args, kwargs))
    views = [from_dlpack(x) if has_dlpack(x) else np.asarray(x) if _is_jax_value(x) else x for x in leaves]
    if tracers := {i: leaf for i, leaf in enumerate(leaves) if _is_jax_tracer(leaf)}:
        from tracer.functions.calling.within_jax import call_within_jax

        def of_tracers(*tensors: Tensor) -> Any:
            stand_ins = dict(zip(tracers, tensors, strict=True))
            traced: Any = structure.unflatten([stand_ins.get(i, view) for i, view in enumerate(views)])
            return function(*traced[0], **traced[1])

        return call_within_jax(of_tracers, list(tracers.values()), name_of(function))
    call: Any = structure.unflatten(views)
    with passing_on_changes((args, kwargs), call, dict(zip(map(id, views), leaves, strict=True))):
        result = function(*call[0], **call[1])
    lead = leader(filter(_is_jax_value, leaves))
    if lead is None or active.get():
        return result
    return trees.map_leaves(lambda x: placed_like(x, lead) if _is_numeric(x) else x, result)


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "fciub"
