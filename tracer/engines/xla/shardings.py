"""Where the device arrays of a call lie, and putting its results there."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tracer.interop.lazy import jax
from tracer.spec import Array


def is_device_array(value: Any) -> bool:
    module = sys.modules.get("jax")
    return isinstance(value, getattr(module, "Array", ()))


def is_long_double(value: Any) -> bool:
    """Whether it has one of the two numeric dtypes that no device holds."""
    return isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype.char in "gG"


def leader(args: Iterable[Any]) -> Array:
    """The argument whose devices a call uses: the first of those on most devices, if any is tied to its own."""
    return max(filter(is_device_array, args), key=lambda x: (x.committed, len(x.sharding.device_set)), default=None)


def placed_like(result: Array, like: Array) -> Array:
    """`result` on the devices of `like`: split as that is if it has the same shape, and else whole on each."""
    if is_long_double(result):
        return result
    result = result if is_device_array(result) else np.asarray(result)
    sharding = like.sharding
    if result.shape != like.shape and isinstance(sharding, jax.NamedSharding):
        sharding = sharding.update(spec=jax.P())
    with jax.enable_x64(True), jax.transfer_guard("allow"):
        if like.committed:
            return jax.device_put(result, sharding)
        with jax.default_device(next(iter(sharding.device_set))):
            return jax.device_put(result)


def is_explicit(sharding: Any) -> bool:
    return isinstance(sharding, jax.NamedSharding) and jax.sharding.AxisType.Explicit in sharding.mesh.axis_types


def gathered(args: Sequence[Array], lead: Array) -> list[Array]:
    """The arguments on the devices of `lead`, with their layout left to XLA.

    Under explicit sharding JAX asks each ambiguous op for a layout, which NumPy code cannot give.
    """

    def gather(x: Array) -> Array:
        if not (is_device_array(x) and x.committed):
            return x
        if _order(x.sharding) != _order(lead.sharding):
            x = placed_like(x, lead)
        if not is_explicit(x.sharding):
            return x
        mesh = x.sharding.mesh
        automatic = mesh.update(axis_types=(jax.sharding.AxisType.Auto,) * len(mesh.axis_names))
        return jax.device_put(x, x.sharding.update(mesh=automatic))

    return list(map(gather, args))


def explicit_again(result: Array, mesh: Any) -> Array:
    """A result on the caller's own mesh, where it can meet the caller's other arrays."""
    sharding = result.sharding
    fits = isinstance(sharding, jax.NamedSharding) and sharding.mesh.shape_tuple == mesh.shape_tuple
    return jax.device_put(result, jax.NamedSharding(mesh, sharding.spec if fits else jax.P()))


def _order(sharding: Any) -> list[Any]:
    return list(sharding.mesh.devices.flat if isinstance(sharding, jax.NamedSharding) else sharding.device_set)
