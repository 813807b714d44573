"""The `xla` engine: the optimised graph, lowered and compiled by `jax.jit`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.engines.interface import Engine, Executable, executable
from tracer.engines.lowering import failure_code, lower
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
_WORTH_SHARING = 1 << 16  # bytes; a smaller result is quicker to copy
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
    """A graph compiled by XLA. Where XLA flags a failure, NumPy runs the graph and has the last word."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._for_host: Any = None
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

    def compile_for_host(self, between_steps: Callable[[], None] = lambda: None) -> None:
        """Compile for NumPy arguments. A compiled program, unlike `jit`, is quick to call in any JAX configuration."""
        shapes = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in self.graph.parameters]
        with numpy_semantics():
            between_steps()
            lowered = self.jitted.lower(self._placed, *shapes)
            between_steps()
            self._for_host = lowered.compile()

    def on_host(self, *args: Array) -> Sequence[Array]:
        try:
            with jax.enable_x64(True):
                return self._from_host(args)
        except GuardFailed:
            raise
        except Exception:  # the user's debug_nans, disable_jit or transfer_guard, which are slow to set aside
            with numpy_semantics():
                return self._from_host(args)

    def _from_host(self, args: Sequence[Array]) -> Sequence[Array]:
        results, code = self._for_host(self._placed, *args)
        if code is not None and _has_failed(code):
            return executable(self.graph, "graph")(*args)
        return list(map(_to_numpy, results, self.graph.results))

    def __call__(self, *args: Array) -> Sequence[Array]:
        for arg in args:
            if type(arg) is not np.ndarray and is_device_array(arg):
                return self._on_device(args)
        if self._for_host is None:
            self.compile_for_host()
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
    failure = np.asarray(code).item()
    if failure > 0:
        raise GuardFailed(failure - 1)
    return bool(failure)


def _is_large_constant(value: Value) -> bool:
    return isinstance(value, Constant) and value.size > _EMBEDDED and compact(value.data) is value.data


class _Writable:
    """The memory of a result that no one else refers to, offered to NumPy without a copy."""

    def __init__(self, view: Array) -> None:
        self._view = view
        self.__array_interface__ = view.__array_interface__ | {"data": (view.ctypes.data, False)}


def _to_numpy(array: Array, value: Value) -> Array:
    view = np.asarray(array)
    if not value.shape:
        return view.item() if value.weak else view[()]
    return view.copy() if view.nbytes < _WORTH_SHARING else np.asarray(_Writable(view))
