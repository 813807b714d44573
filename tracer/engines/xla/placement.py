"""Devices: which there are, what they are called, and putting arrays on them."""

from __future__ import annotations

import re
from typing import Any, TypeAlias

import numpy as np

from tracer.engines.xla.shardings import is_long_double
from tracer.errors import TracerTypeError, TracerValueError
from tracer.interop.lazy import jax
from tracer.settings import config, validators
from tracer.tracing import as_operand
from tracer.values import trees

Device: TypeAlias = Any
"""A `jax.Device`. Users may also give a position in `devices()`, or a name such as `"gpu:1"`."""


def devices(kind: str | None = None, *, local: bool = False) -> list[Device]:
    """The devices that XLA can run on, in every process of the job.

    Parameters
    ----------
    kind : {"cpu", "gpu", "tpu"}, optional
        By default the accelerators if there are any, and else the CPU.
    local : bool
        List only those of this process.
    """
    try:
        return list(jax.local_devices(backend=kind) if local else jax.devices(kind))
    except RuntimeError:
        if kind is None:
            raise
        raise _no_such(f"of kind {kind!r}") from None


def device_name(device: Device) -> str:
    return f"{device.platform}:{devices(device.platform).index(device)}"


def find_device(device: Device) -> Device:
    if isinstance(device, jax.Device):
        return device
    if isinstance(device, int | np.integer) and not isinstance(device, bool):
        choices, position = devices(), int(device)
    elif isinstance(device, str) and (parts := re.fullmatch(r"(\w+)(?::(\d+))?", device)):
        choices, position = devices(parts[1], local=parts[2] is None), int(parts[2] or 0)
    else:
        raise _no_such(repr(device))
    if not 0 <= position < len(choices):
        raise _no_such(repr(device))
    return choices[position]


def local_device(device: Device) -> Device:
    found = find_device(device)
    if found.process_index != jax.process_index():
        raise TracerValueError(
            f"the device {device_name(found)} belongs to process {found.process_index}.",
            f"Those of this process are: {listed(devices(local=True))}.",
        )
    return found


def listed(chosen: list[Device]) -> str:
    return ", ".join(map(device_name, chosen))


def _no_such(what: str) -> TracerValueError:
    every = list(dict.fromkeys([*devices(), *devices("cpu")]))
    return TracerValueError(f"there is no device {what}.", f"The devices are: {listed(every)}.")


def to_device(tree: Any, device: Device = None) -> Any:
    """Copy the arrays of a pytree to a device, keeping their dtypes. Its other leaves are left alone.

    A function that is given such an array leaves its results on the device. `np.asarray` brings one back.

    Parameters
    ----------
    tree : pytree
    device : device, int or str, optional
        By default `config.device`. If that is not set, the arrays go to the first device, and
        are free to move to wherever they are used.
    """
    chosen = config.device if device is None else local_device(device)
    # Given a bare device, JAX leaves an array's explicit sharding in its type.
    target = None if chosen is None else jax.sharding.make_single_device_sharding(chosen)

    def put(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray | np.generic):
            if is_long_double(leaf):
                raise TracerTypeError(
                    f"no device holds long doubles ({leaf.dtype}).", "Convert them to float64, or leave them in NumPy."
                )
            leaf = np.array(as_operand(leaf))  # the CPU device may share its memory with the source
        return jax.device_put(leaf, target) if isinstance(leaf, np.ndarray | jax.Array) else leaf

    with jax.enable_x64(True), jax.transfer_guard("allow"):
        return trees.map_leaves(put, tree)


def to_host(array: Any, weak: bool = False) -> Any:
    """A device array as a writable ndarray, a NumPy scalar or, if it stands for one, a Python scalar."""
    return np.asarray(array).item() if weak else np.array(array)[()]


validators["device"] = lambda device: None if device is None else local_device(device)
