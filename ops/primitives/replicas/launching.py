"""Running a replica's graph many times over: on NumPy, or on devices through `shard_map`.

The graph takes the replica's index, then one slice of each `mapped` input and the whole of each other.
Its `stacked` results gain a leading axis. The others are the same in every replica.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.distributed import process_count
from tracer.distributed.job import contact
from tracer.engines.xla import COMPILER_OPTIONS
from tracer.engines.xla.lowering import BodyLowering, refuse_long_doubles
from tracer.engines.xla.placement import Device, device_name, devices, find_device, listed, to_host
from tracer.engines.xla.program import numpy_semantics
from tracer.engines.xla.shardings import is_device_array, placed_like
from tracer.errors import TracerValueError
from tracer.graph import Graph
from tracer.interop.lazy import LazyModule, jax, jnp, lax
from tracer.op import Checked
from tracer.ops.primitives.collectives import AXIS, communicates
from tracer.ops.primitives.control.bodies import stepper
from tracer.ops.primitives.lockstep import in_lockstep, in_turn
from tracer.spec import Array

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


Flags = tuple[bool, ...]

multihost = LazyModule("jax.experimental.multihost_utils")


def on_numpy(args: Sequence[Array], replica: Graph, mapped: Flags, stacked: Flags, eager: bool = False) -> list[Array]:
    step = (lambda *xs: replica.interpret(xs)) if eager else stepper(replica)

    def run(index: int) -> Sequence[Array]:
        return step(np.int64(index), *(x[index] if has else x for x, has in zip(args, mapped, strict=True)))

    rows = (in_lockstep if communicates(replica) else in_turn)(run, len(args[mapped.index(True)]))
    columns = zip(zip(*rows, strict=True), stacked, strict=True)
    return [np.stack(column) if has else _owned(column[0]) for column, has in columns]


def _owned(value: Array) -> Array:
    return value.copy() if type(value) is np.ndarray else value


def _partitions(flags: Flags) -> tuple[Any, ...]:
    return tuple(jax.P(AXIS) if has else jax.P() for has in flags)


def _sharded(replica: Graph, mapped: Flags, stacked: Flags, mesh: Any) -> Callable[..., Any]:
    """A JAX function that gives the results, and whether any replica failed, or `None` if none can."""

    def one(*blocks: Array) -> tuple[tuple[Array, ...], Array]:
        pairs = zip(blocks, mapped, replica.parameters[1:], strict=True)
        args = [jnp.asarray(x[0] if has else x, parameter.dtype) for x, has, parameter in pairs]
        results, failed = BodyLowering().lower(replica, [lax.axis_index(AXIS).astype(np.int64), *args])
        blocks = tuple(x[None] if has else x for x, has in zip(results, stacked, strict=True))
        if isinstance(failed, np.bool_):
            return blocks, None
        # XLA merges sums of one dtype, so in that of the others this one costs no further exchange.
        dtype = next((x.dtype for x in results if x.dtype in (np.float32, np.float64)), np.int32)
        return blocks, lax.psum(failed.astype(dtype), AXIS) > 0

    partitions = {"in_specs": _partitions(mapped), "out_specs": (_partitions(stacked), jax.P())}
    return jax.shard_map(one, mesh=mesh, check_vma=False, **partitions)  # type: ignore[no-any-return]


def lower(*args: Array, replica: Graph, mapped: Flags, stacked: Flags, devices: Names | None, **_: Any) -> Any:
    mesh = mesh_of(args[mapped.index(True)].shape[0], devices)
    results, failed = _sharded(replica, mapped, stacked, mesh)(*args)
    return results if failed is None else Checked(results, failed)


class DeviceProgram:
    """Replicas compiled for their devices. Where XLA flags a failure, NumPy runs them and has the last word."""

    def __init__(self, replica: Graph, mapped: Flags, stacked: Flags, mesh: Any) -> None:
        refuse_long_doubles(replica, 'Use float64, or run the replicas on NumPy, under tracer.use_engine("graph").')
        self.replica, self.mapped, self.stacked, self.mesh = replica, mapped, stacked, mesh
        self.weak = [value.weak and not has for value, has in zip(replica.results, stacked, strict=True)]
        self.shardings = [jax.NamedSharding(mesh, partition) for partition in _partitions(mapped)]
        self.placements: set[tuple[Any, ...]] = set()
        """The shardings of the arguments, in calls that needed none of them moved."""
        shapes = [
            jax.ShapeDtypeStruct((mesh.size,) * has + value.shape, value.dtype, sharding=sharding)
            for value, has, sharding in zip(replica.parameters[1:], mapped, self.shardings, strict=True)
        ]
        with numpy_semantics():
            jitted = jax.jit(_sharded(replica, mapped, stacked, mesh), compiler_options=COMPILER_OPTIONS)
            self.compiled = jitted.lower(*shapes).compile()

    def __call__(self, args: Sequence[Array]) -> Sequence[Array]:
        placement = tuple([getattr(arg, "sharding", None) for arg in args])
        on_device = any(placement)
        results, failed = self.launch(args, placement)
        if failed is not None and _is_set(failed):
            return list(map(placed_like, self.rerun(args), results)) if on_device else self.rerun(args)
        if not on_device:
            with jax.transfer_guard("allow"):
                return list(map(to_host, results, self.weak))
        # The caller is free to overwrite a NumPy argument, which XLA may still be reading.
        return jax.block_until_ready(results) if np.ndarray in map(type, args) else results  # type: ignore[no-any-return]

    def launch(self, args: Sequence[Array], placement: tuple[Any, ...]) -> Any:
        if placement in self.placements:
            # The user's debug_nans, disable_jit and transfer_guard are slow to set aside, and seldom matter.
            with contextlib.suppress(Exception), jax.enable_x64(True):
                return self.compiled(*args)
        with numpy_semantics():
            moved = list(map(_moved, args, self.shardings))
            if all(map(operator.is_, moved, args)):
                self.placements.add(placement)
            return self.compiled(*moved)

    def rerun(self, args: Sequence[Array]) -> list[Array]:
        return on_numpy(list(map(on_host, args)), self.replica, self.mapped, self.stacked)


class HostsProgram(DeviceProgram):
    """The same across processes, each of which gives and gets the slices of its own devices."""

    def launch(self, args: Sequence[Array], placement: tuple[Any, ...]) -> Any:
        with contact("a call of parallel"), numpy_semantics():
            results, failed = jax.block_until_ready(self.compiled(*self._joined(args)))
            return multihost.global_array_to_host_local_array(results, self.mesh, _partitions(self.stacked)), failed

    def rerun(self, args: Sequence[Array]) -> list[Array]:
        """Every process runs every replica, so all raise the same error."""
        with contact("a call of parallel"), numpy_semantics():
            whole = jax.jit(lambda *xs: xs, out_shardings=jax.NamedSharding(self.mesh, jax.P()))(*self._joined(args))
            inputs = list(map(to_host, whole, (value.weak for value in self.replica.parameters[1:])))
        own = [device.process_index == jax.process_index() for device in self.mesh.devices]
        return [x[own] if has else x for x, has in zip(super().rerun(inputs), self.stacked, strict=True)]

    def _joined(self, args: Sequence[Array]) -> Any:
        arrays = tuple(x if is_device_array(x) else np.asarray(x) for x in args)
        return multihost.host_local_array_to_global_array(arrays, self.mesh, _partitions(self.mapped))


def _is_set(flag: Array) -> bool:
    with jax.transfer_guard_device_to_host("allow"):
        return bool(np.asarray(flag.addressable_data(0)))


def _moved(arg: Array, sharding: Any) -> Array:
    """A compiled program splits a NumPy array, but wants a device array to be in place."""
    fits = not is_device_array(arg) or arg.sharding.is_equivalent_to(sharding, arg.ndim)
    return arg if fits else jax.device_put(arg, sharding)


def on_host(value: Array) -> Array:
    return to_host(value) if is_device_array(value) else value


def device_program(replica: Graph, mapped: Flags, stacked: Flags, length: int, names: Names | None) -> DeviceProgram:
    mesh = mesh_of(length, names)
    kind = HostsProgram if mesh.is_multi_process else DeviceProgram
    return replica.derived((mapped, stacked, mesh), functools.partial(kind, replica, mapped, stacked, mesh))
