"""A kernel as a Python function: one crossing into machine code, and NumPy for whatever that cannot answer."""

from __future__ import annotations

import ctypes
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.engines.interface import Executable
from tracer.engines.native.ir import For, statements_in
from tracer.engines.native.llvm import jit
from tracer.engines.native.llvm.modules import emit
from tracer.engines.native.llvm.runtime import FLAGS, Status, plan, runtime
from tracer.engines.native.lowering import lower
from tracer.engines.native.scheduling import schedule
from tracer.engines.numpy.generated import Program, keep_freed_memory
from tracer.graph import Graph, Value
from tracer.interop.guard import GuardFailed
from tracer.spec import PYTHON_TYPES, Array

_WORTH_RELEASING_GIL = 100_000  # work; getting it back from a busy thread takes milliseconds
_BYTE = np.dtype(np.uint8)
_KEPT_BYTES = 256 << 20

_spare_arenas: list[np.ndarray] = []
"""A call takes one for as long as it runs, so there are as many as have run at once. All kernels share them."""


class CompiledKernel:
    def __init__(self, graph: Graph, vectorised: frozenset[str]) -> None:
        self.graph, self._kernel = graph, lower(graph, vectorised)
        self.block = schedule(self._kernel.block)
        given = [*self._kernel.arguments, *self._kernel.outputs]
        self.modules = emit(self.block, [array.buffer for array in given])

    def load(self) -> Executable:
        kernel, modules = self._kernel, self.modules
        objects = [(_scalar_type(x), _canonical(x.dtype), x.size) for x in self.graph.parameters]
        objects += [(None, _canonical(array.dtype), array.size) for array in kernel.outputs]
        arena_size = 1 << modules.arena_bytes.bit_length() if modules.arena_bytes < _KEPT_BYTES else modules.arena_bytes
        objects += [(None, _BYTE, modules.arena_bytes)] * bool(modules.arena_bytes)
        table = plan(objects, sum(statement.work for statement in self.block) >= _WORTH_RELEASING_GIL)
        library = jit.link(modules.texts, {**modules.symbols, **runtime().symbols, "plan": table.ctypes.data}, ["run"])
        if any(isinstance(s, For) and s.kind == "parallel" for s in statements_in(self.block)):
            runtime().start_helpers()
        keep_freed_memory()
        namespace: dict[str, Any] = {
            "enter": ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object)(library["run"]),
            "recover": Recovery(self.graph),
            "empty": np.empty,
            "int64": np.int64,
            "bool_": np.bool_,
            "take_arena": functools.partial(_take_arena, modules.arena_bytes, arena_size),
            "spare": _spare_arenas if arena_size <= _KEPT_BYTES else None,
            "alive": (library, table, modules.constants),
            **{f"dtype{i}": _canonical(array.dtype) for i, array in enumerate(kernel.outputs)},
        }
        exec(compile(self._source(namespace["spare"] is not None), "<tracer kernel>", "exec"), namespace)
        return namespace["run"]  # type: ignore[no-any-return]

    def _source(self, keeps_arena: bool) -> str:
        """Only names made here, and numbers, enter it."""
        kernel, parameters = self._kernel, self.graph.parameters
        names = "".join(f"x{i}, " for i in range(len(parameters)))
        boxes = {"i": "int64({})", "b": "bool_({})"}
        objects = [boxes.get(x.dtype.kind * x.weak, "{}").format(f"x{i}") for i, x in enumerate(parameters)]
        objects += [f"r{i}" for i in range(len(kernel.outputs))]
        results = [
            f"r{output}" if place is None else f"r{output}.item({place})" if value.weak else f"r{output}[{place}]"
            for (output, place), value in zip(kernel.results, self.graph.results, strict=True)
        ]
        has_arena = bool(self.modules.arena_bytes)
        lines = [f"r{i} = empty({tuple(map(int, array.shape))}, dtype{i})" for i, array in enumerate(kernel.outputs)]
        lines += ["arena, room = take_arena()"] * has_arena
        lines += [
            f"try: status = enter(({''.join(name + ', ' for name in objects + ['room'] * has_arena)}))",
            f"except OverflowError: status = {Status.FAILED << len(FLAGS)}",
            *["spare.append(arena)"] * (has_arena and keeps_arena),
            f"if status and (answer := recover(status, run, {names})) is not None: return answer",
            f"return ({''.join(result + ', ' for result in results)})",
        ]
        return "\n    ".join([f"def run({names}):", *lines])


def _canonical(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The one object that NumPy keeps for this dtype, and gives to nearly all arrays."""
    return np.dtype(dtype.char)


def _scalar_type(value: Value) -> type | None:
    """The class whose instances hold this value right after their header."""
    if value.shape:
        return None
    return PYTHON_TYPES[value.dtype.kind] if value.weak and value.dtype.kind in "fc" else value.dtype.type


def _take_arena(needed: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        arena = _spare_arenas.pop()
    except IndexError:
        arena = None
    if arena is None or len(arena) < needed:
        arena = np.empty(size, _BYTE)
    return arena, arena[:needed]


class Recovery:
    """Deals with a status that is not zero. Gives the kernel's results, or `None` if those it computed will do."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._warned: tuple[int, list[Any]] = 0, []

    @functools.cached_property
    def on_numpy(self) -> Executable:
        return Program(self._graph).load()

    def __call__(self, status: int, run: Callable[..., Sequence[Array]], *args: Array) -> Sequence[Array] | None:
        reason, flags = divmod(status, 1 << len(FLAGS))
        if reason == Status.IRREGULAR:
            return run(*map(_regular, args, self._graph.parameters))
        raised = {mode for name, mode in np.geterr().items() if flags & FLAGS[name]}
        if reason == Status.FAILED or raised - {"ignore", "warn"}:
            return self.on_numpy(*args)
        if reason >= Status.GUARD:
            raise GuardFailed(reason - Status.GUARD)
        if "warn" in raised:
            self._warn(flags, args)
        return None

    def _warn(self, flags: int, args: Sequence[Array]) -> None:
        """Only NumPy knows which op a flag came from, if any did. It warns once, or again if the filters change."""
        seen = self._warned[0] if self._warned[1] == warnings.filters else 0
        if flags & ~seen:
            self.on_numpy(*args)
            self._warned = seen | flags, list(warnings.filters)


def _regular(x: Array, parameter: Value) -> Array:
    if np.shape(x) != parameter.shape:
        raise ValueError(f"expected an array of shape {parameter.shape}, not {np.shape(x)}")
    if parameter.weak:
        return PYTHON_TYPES[parameter.dtype.kind](x)
    return np.require(x, parameter.dtype, ["C", "A", "E"]).view(_canonical(parameter.dtype))
