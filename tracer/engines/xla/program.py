"""The `xla` engine: the optimised graph, lowered and compiled by `jax.jit`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracer.engines.interface import Engine, Executable, compiling, executable
from tracer.engines.xla.lowering import LOWERINGS, failure_code, lower, needs_numpy
from tracer.engines.xla.packing import Packing
from tracer.engines.xla.shardings import explicit_again, gathered, is_explicit, leader, placed_like
from tracer.engines.xla.shardings import is_device_array as is_device_array
from tracer.engines.xla.staging import staged
from tracer.graph import Constant, Graph, Value
from tracer.interop.guard import GuardFailed
from tracer.interop.lazy import jax
from tracer.op import Op
from tracer.passes import optimise
from tracer.settings import config
from tracer.spec import Array
from tracer.values.snapshots import compact

# XLA's algebraic simplifier changes values (`log(exp(x))`, `x / c`), and its fused reductions drop NaN.
# Products are not fused with their neighbours either, which is no faster and crashes jaxlib 0.10.0.
COMPILER_OPTIONS = {
    "xla_disable_hlo_passes": "algsimp",
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
_EMBEDDED = 1024  # elements; larger constants are arguments that stay on the device


class XlaEngine(Engine):
    name = "xla"
    takes_device_arrays = True
    shards_replicas = True
    places_with_xla = True

    def compile(self, graph: Graph) -> Executable:
        return functools.partial(on_numpy, graph) if needs_numpy(graph) else XlaProgram(graph)

    def prefers_to_run(self, op: Op) -> bool:
        return op in LOWERINGS or op.name == "rewind"


def on_numpy(graph: Graph, *args: Array) -> Sequence[Array]:
    """Run a graph on NumPy. If device arrays come in, the results go to their devices."""
    lead = leader(args)
    results = executable(graph, "graph")(*map(_on_host, args))
    return results if lead is None else [placed_like(result, lead) for result in results]


@contextlib.contextmanager
def numpy_semantics() -> Iterator[None]:
    """Set aside the user's JAX configuration, in this thread and for this block only."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
        contextlib.nullcontext() if jax.sharding.get_abstract_mesh().empty else _without_mesh(),
        contextlib.nullcontext() if config.device is None else jax.default_device(config.device),
    ):
        yield


def _without_mesh() -> Any:
    try:
        return jax.set_mesh(None)
    except ValueError:  # inside `jax.jit`, whose mesh is settled
        return contextlib.nullcontext()


class XlaProgram:
    """A graph compiled by XLA. Where XLA flags a failure, NumPy runs the graph and has the last word."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._for_host: Any = None
        self.on_host: Executable = self._compile_and_run
        self.optimised = optimise(graph, XlaEngine.name)
        self._packing = Packing(self.optimised)
        used = (value for node in self.optimised.nodes for value in node.inputs)
        self._large: list[Any] = list(dict.fromkeys(value for value in used if _is_large_constant(value)))
        with numpy_semantics():
            self._placed = [jax.device_put(constant.data) for constant in self._large]
            # An argument that the graph ignores still says where the results go.
            self.jitted = jax.jit(self._lowered, keep_unused=True, compiler_options=COMPILER_OPTIONS)

    def _lowered(self, placed: Sequence[Array], *args: Array) -> tuple[list[Array], Array]:
        args = tuple(jax.numpy.asarray(x, p.dtype) for x, p in zip(args, self.optimised.parameters, strict=True))
        results, failures = lower(self.optimised, args, dict(zip(self._large, placed, strict=True)))
        return results, failure_code(failures) if failures else None

    def _lowered_for_host(self, *args: Array) -> list[Array]:
        results, code = self._lowered(args[: len(self._placed)], *args[len(self._placed) :])
        return self._packing.pack(results, code)

    def compile_for_host(self) -> None:
        """Compile for NumPy arguments. A compiled program, unlike `jit`, is quick to call in any JAX configuration."""
        shapes = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in self.graph.parameters]
        with compiling(self.graph, "xla"), numpy_semantics():
            lowered = jax.jit(self._lowered_for_host, compiler_options=COMPILER_OPTIONS).lower(*self._placed, *shapes)
            self._for_host = lowered.compile()
        on_cpu = all(device.platform == "cpu" for s in self._for_host.output_shardings for device in s.device_set)
        self.on_host = staged(self._on_host, self.graph.parameters) if on_cpu else self._on_host

    def _compile_and_run(self, *args: Array) -> Sequence[Array]:
        self.compile_for_host()
        return self.on_host(*args)

    def _on_host(self, *args: Array) -> Sequence[Array]:
        try:
            with jax.enable_x64(True):
                results, failure = self._packing.unpack(self._for_host(*self._placed, *args))
        except Exception:  # the user's debug_nans, disable_jit or transfer_guard, which are slow to set aside
            with numpy_semantics():
                results, failure = self._packing.unpack(self._for_host(*self._placed, *args))
        return executable(self.graph, "graph")(*args) if failure and _has_failed(failure) else results

    def __call__(self, *args: Array) -> Sequence[Array]:
        for arg in args:
            if type(arg) is not np.ndarray and is_device_array(arg):
                return self._on_device(args)
        return self.on_host(*args)

    def _on_device(self, args: Sequence[Array]) -> Sequence[Array]:
        # Most calls have all their arrays in one place, and nothing to move.
        shardings = {x.sharding for x in args if is_device_array(x)}
        lead = leader(args) if len(shardings) > 1 or any(map(is_explicit, shardings)) else None
        with numpy_semantics():
            results, code = self.jitted(self._placed, *(args if lead is None else gathered(args, lead)))
            if code is not None and _has_failed(code):
                results = list(map(placed_like, executable(self.graph, "graph")(*map(_on_host, args)), results))
            if lead is not None and is_explicit(lead.sharding):
                results = [explicit_again(result, lead.sharding.mesh) for result in results]
            # XLA may still be reading a NumPy argument, which its owner is free to overwrite.
            return jax.block_until_ready(results) if np.ndarray in map(type, args) else results  # type: ignore[no-any-return]


def _on_host(value: Array) -> Array:
    return np.asarray(value) if is_device_array(value) else value


def _has_failed(code: Array) -> bool:
    failure = int(np.asarray(code))
    if failure > 0:
        raise GuardFailed(failure - 1)
    return bool(failure)


def _is_large_constant(value: Value) -> bool:
    return isinstance(value, Constant) and value.size > _EMBEDDED and compact(value.data) is value.data
