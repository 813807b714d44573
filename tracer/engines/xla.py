"""The `xla` engine: the optimised graph, lowered and compiled by `jax.jit`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracer.engines.interface import Engine, Executable, executable
from tracer.engines.lowering import failure_code, lower
from tracer.graph import Constant, Graph, Value
from tracer.guard import GuardFailed
from tracer.lazy import jax
from tracer.passes import optimise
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
    ):
        yield


class XlaProgram:
    """A graph compiled by XLA. Where XLA flags a failure, NumPy runs the graph and has the last word."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.optimised = optimise(graph, XlaEngine.name)
        used = (value for node in self.optimised.nodes for value in node.inputs)
        self._large: list[Any] = list(dict.fromkeys(value for value in used if _is_large_constant(value)))
        with numpy_semantics():
            self._placed = [jax.device_put(constant.data) for constant in self._large]
            self.jitted = jax.jit(self._lowered, compiler_options=COMPILER_OPTIONS)

    def _lowered(self, placed: Sequence[Array], *args: Array) -> tuple[list[Array], Array]:
        args = tuple(jax.numpy.asarray(x, p.dtype) for x, p in zip(args, self.optimised.parameters, strict=True))
        results, failures = lower(self.optimised, args, dict(zip(self._large, placed, strict=True)))
        return results, failure_code(failures) if failures else None

    def __call__(self, *args: Array) -> Sequence[Array]:
        with numpy_semantics():
            results, code = self.jitted(self._placed, *args)
            failure = 0 if code is None else np.asarray(code).item()
            if failure > 0:
                raise GuardFailed(failure - 1)
            on_device = any(map(is_device_array, args))
            if failure:
                results = executable(self.graph, "graph")(*(np.asarray(x) if is_device_array(x) else x for x in args))
                return jax.device_put(results) if on_device else results
            if on_device:
                return jax.block_until_ready(results) if np.ndarray in map(type, args) else results  # type: ignore[no-any-return]
            return list(map(_to_numpy, results, self.graph.results))


def _is_large_constant(value: Value) -> bool:
    return isinstance(value, Constant) and value.size > _EMBEDDED and compact(value.data) is value.data


def _to_numpy(array: Array, value: Value) -> Array:
    if value.shape:
        return np.array(array)
    return np.asarray(array).item() if value.weak else np.asarray(array)[()]
