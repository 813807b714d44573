"""Where the replicas of one call run."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.distributed import process_count
from tracer.engines.xla.placement import Device, device_name, devices, find_device, listed
from tracer.errors import TracerValueError
from tracer.interop.lazy import jax
from tracer.ops.primitives.collectives import AXIS

Names = tuple[str, ...]


def named(chosen: Sequence[Device]) -> Names:
    """The devices that a user listed, as plain data for a graph."""
    if not isinstance(chosen, list | tuple | range | np.ndarray) or not len(chosen):
        raise TracerValueError(f"`devices` must be a list of one or more devices, not {chosen!r}.")
    names = tuple(device_name(find_device(device)) for device in chosen)
    if len(set(names)) < len(names):
        raise TracerValueError(f"`devices` names a device twice: {', '.join(names)}.")
    return names


def fitted(length: int, names: Names | None) -> tuple[Names | None, int]:
    """For a mapped axis of this length in each process: the devices if they are settled, and the processes."""
    if names is None and process_count() == 1:
        return None, 1
    if names is None:
        shares = (jax.local_devices(process) for process in range(process_count()))
        return named([device for share in shares for device in _first(length, share)]), process_count()
    chosen = list(map(find_device, names))
    owners = [device.process_index for device in chosen]
    shares_of = collections.Counter(owners)
    if set(owners) != {jax.process_index()} and owners != sorted([*range(process_count())] * shares_of[0]):
        raise TracerValueError(
            "`devices` must be this process's own, or equally many from every process, in order.",
            f"These belong to the processes {owners}.",
        )
    if length * len(shares_of) != len(chosen):
        own = [device for device in chosen if device.process_index == jax.process_index()]
        raise _misfit(length, own, "it was given")
    return names, len(shares_of)


def _first(length: int, available: list[Device]) -> list[Device]:
    if length > len(available):
        raise _misfit(length, available, "this process has")
    return available[:length]


def _misfit(length: int, available: list[Device], whose: str) -> TracerValueError:
    count = len(available)
    return TracerValueError(
        f"parallel puts one slice on each device, but the mapped axis has length {length} and "
        f"{whose} {count} device{'s' * (count != 1)} ({listed(available)}).",
        f"Reshape it to ({count}, -1, ...) and use vmap inside. "
        "On one machine the eager and graph engines run any number of replicas, if `devices` is not given.",
    )


@functools.lru_cache(maxsize=64)
def mesh_of(replicas: int, names: Names | None) -> Any:
    chosen = _first(replicas, devices(local=True)) if names is None else list(map(find_device, names))
    return jax.sharding.Mesh(np.array(chosen), (AXIS,))
