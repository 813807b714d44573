"""The `xla` engine: the optimised graph, lowered and compiled by `jax.jit`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.engines.interface import Engine, Executable, executable
from tracer.engines.lowering import failure_code, lower
from tracer.engines.packing import Packing
from tracer.engines.staging import staged
from tracer.graph import Constant, Graph, Value
from tracer.guard import GuardFailed
from tracer.lazy import jax
from tracer.passes import optimise
from tracer.settings import config
from tracer.snapshots import compact
from tracer.spec import Array

# XLA's algebraic simplifier changes values (`log(exp(x))`, `x / c`), and its fused reductions drop NaN.
COMPILER_OPTIONS = {
    "xla_disable_hlo_passes": "algsimp",
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_DOT",
}
_EMBEDDED = 1024  # elements; larger constants are arguments that stay on the device


class XlaEngine(Engine):
    name = "xla"
    takes_device_arrays = True

    def compile(self, graph: Graph) -> Executable:
        return XlaProgram(graph)


def is_device_array(value: Any) -> bool:
    module = sys.modules.get("jax")
    return isinstance(value, getattr(module, "Array", ()))


def to_device(results: Sequence[Array], like: Array) -> list[Array]:
    with jax.enable_x64(True):
        return [jax.device_put(np.asarray(result), next(iter(like.devices()))) for result in results]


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
        contextlib.nullcontext() if config.device is None else jax.default_device(config.device),
    ):
        yield


class XlaProgram:
    """A graph compiled by XLA. Where XLA flags a failure, NumPy runs the graph and has the last word.
    With `only_finite`, a result that is not finite counts as a failure."""

    def __init__(self, graph: Graph, only_finite: bool = False) -> None:
        self.graph = graph
        self._for_host: Any = None
        self.on_host: Executable = self._compile_and_run
        self.optimised = optimise(graph, XlaEngine.name)
        self._packing = Packing(self.optimised, only_finite)
        used = (value for node in self.optimised.nodes for value in node.inputs)
        self._large: list[Any] = list(dict.fromkeys(value for value in used if _is_large_constant(value)))
        with numpy_semantics():
            self._placed = [jax.device_put(constant.data) for constant in self._large]
            self.jitted = jax.jit(self._lowered, compiler_options=COMPILER_OPTIONS)

    def _lowered(self, placed: Sequence[Array], *args: Array) -> tuple[list[Array], Array]:
        args = tuple(jax.numpy.asarray(x, p.dtype) for x, p in zip(args, self.optimised.parameters, strict=True))
        results, failures = lower(self.optimised, args, dict(zip(self._large, placed, strict=True)))
        return results, failure_code(failures) if failures else None

    def _lowered_for_host(self, *args: Array) -> list[Array]:
        results, code = self._lowered(args[: len(self._placed)], *args[len(self._placed) :])
        return self._packing.pack(results, code)

    def compile_for_host(self, before_step: Callable[[str], None] = lambda _: None) -> None:
        """Compile for NumPy arguments. A compiled program, unlike `jit`, is quick to call in any JAX configuration."""
        shapes = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in self.graph.parameters]
        with numpy_semantics():
            before_step("trace")
            lowered = jax.jit(self._lowered_for_host, compiler_options=COMPILER_OPTIONS).lower(*self._placed, *shapes)
            before_step("compile")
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
        with numpy_semantics():
            results, code = self.jitted(self._placed, *args)
            if code is not None and _has_failed(code):
                on_host = (np.asarray(x) if is_device_array(x) else x for x in args)
                results = jax.device_put(executable(self.graph, "graph")(*on_host))
            # XLA may still be reading a NumPy argument, which its owner is free to overwrite.
            return jax.block_until_ready(results) if np.ndarray in map(type, args) else results  # type: ignore[no-any-return]


def _has_failed(code: Array) -> bool:
    failure = int(np.asarray(code))
    if failure > 0:
        raise GuardFailed(failure - 1)
    return bool(failure)


def _is_large_constant(value: Value) -> bool:
    return isinstance(value, Constant) and value.size > _EMBEDDED and compact(value.data) is value.data
