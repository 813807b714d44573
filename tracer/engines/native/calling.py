"""A kernel as a Python function: one crossing into machine code, and NumPy for whatever that cannot answer."""

from __future__ import annotations

import ctypes
import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.engines.interface import Executable
from tracer.engines.native.ir import BYTE, CACHE_LINE, INT, Callback, For, Status, rounded_up, statements_in
from tracer.engines.native.llvm import jit
from tracer.engines.native.llvm.modules import emit
from tracer.engines.native.llvm.runtime import FLAGS, plan, runtime
from tracer.engines.native.lowering import is_lowered, lower
from tracer.engines.native.lowering.callbacks import interruptions
from tracer.engines.native.scheduling import schedule
from tracer.engines.numpy.generated import Program, keep_freed_memory
from tracer.graph import Graph, Value
from tracer.interop.guard import GuardFailed
from tracer.passes import optimise
from tracer.passes.expansion import Caution, NeedsMasks, OutOfRoom, Setback, expanded
from tracer.settings import config
from tracer.spec import PYTHON_TYPES, Array
from tracer.threads import cached_property

_WORTH_RELEASING_GIL = 100_000  # work; getting it back from a busy thread takes milliseconds
_KEPT_BYTES, _FIRST_STACK = 256 << 20, 32 << 20

_spare_stacks: list[np.ndarray] = []
_spare_arenas: list[np.ndarray] = []
"""A call takes one for as long as it runs, so there are as many as have run at once. All kernels share them."""


_NO_CAUTION = Caution()


class CompiledKernel:
    def __init__(self, graph: Graph, vectorised: frozenset[str], caution: Caution = _NO_CAUTION) -> None:
        self.graph, self._vectorised, self._caution = graph, vectorised, caution
        plain = expanded(graph, caution)
        self._kernel = kernel = lower(graph if plain is graph else optimise(plain, "native"), vectorised)
        self.block = schedule(kernel.block)
        given = [array.buffer for array in (*kernel.arguments, *kernel.outputs)]
        self.called_back = [s.name for s in statements_in(self.block) if isinstance(s, Callback) and s.name]
        self.modules = emit(self.block, [*given, *filter(None, [kernel.stack])])

    def after(self, setback: Setback) -> Executable:
        """What is to run in this kernel's place from now on."""
        caution = self._caution.after(setback)
        if all(map(is_lowered, expanded(self.graph, caution).nodes)):
            return CompiledKernel(self.graph, self._vectorised, caution).load()
        return Program(self.graph).load()

    def load(self) -> Executable:
        kernel, modules = self._kernel, self.modules
        objects = [(_scalar_type(x), _canonical(x.dtype), x.size) for x in self.graph.parameters]
        objects += [(None, _canonical(array.dtype), array.size) for array in kernel.outputs]
        objects += [(None, _canonical(INT), 1)] * bool(kernel.stack)
        stack = _Stack(kernel.room)
        arena_size = 1 << modules.arena_bytes.bit_length() if modules.arena_bytes < _KEPT_BYTES else modules.arena_bytes
        objects += [(None, BYTE, modules.arena_bytes)] * bool(modules.arena_bytes)
        table = plan(objects, sum(statement.work for statement in self.block) >= _WORTH_RELEASING_GIL)
        library = jit.link(modules.texts, {**modules.symbols, **runtime().symbols, "plan": table.ctypes.data}, ["run"])
        if any(isinstance(s, For) and s.kind == "parallel" for s in statements_in(self.block)):
            runtime().start_helpers()
        keep_freed_memory()
        namespace: dict[str, Any] = {
            "enter": ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object)(library["run"]),
            "recover": Recovery(self.graph, stack, self.after),
            "take_stack": stack.take,
            "keep_stack": stack.keep,
            "empty": np.empty,
            "int64": np.int64,
            "bool_": np.bool_,
            "take_arena": functools.partial(_take_arena, modules.arena_bytes, arena_size),
            "spare": _spare_arenas if arena_size <= _KEPT_BYTES else None,
            "alive": (library, table, modules.alive),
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
        objects += [f"r{i}" for i in range(len(kernel.outputs))] + ["stack[:1]"] * bool(kernel.stack)
        results = [
            f"r{output}" if place is None else f"r{output}.item({place})" if value.weak else f"r{output}[{place}]"
            for (output, place), value in zip(kernel.results, self.graph.results, strict=True)
        ]
        has_arena = bool(self.modules.arena_bytes)
        lines = [f"r{i} = empty({tuple(map(int, array.shape))}, dtype{i})" for i, array in enumerate(kernel.outputs)]
        lines += ["arena, room = take_arena()"] * has_arena + ["stack = take_stack()"] * bool(kernel.stack)
        lines += [
            f"try: status = enter(({''.join(name + ', ' for name in objects + ['room'] * has_arena)}))",
            f"except OverflowError: status = {Status.FAILED << len(FLAGS)}",
            *["spare.append(arena)"] * (has_arena and keeps_arena),
            *["stack = keep_stack(stack)"] * bool(kernel.stack),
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


def _take(spare: list[np.ndarray], needed: int, size: int) -> np.ndarray:
    try:
        memory = spare.pop()
    except IndexError:
        memory = None
    if memory is None or len(memory) < needed:
        memory = np.empty(size + 2 * CACHE_LINE, BYTE)
        return memory[-memory.ctypes.data % CACHE_LINE :][: rounded_up(size, CACHE_LINE)]
    return memory


def _take_arena(needed: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    arena = _take(_spare_arenas, needed, size)
    return arena, arena[:needed]


class _Stack:
    """Memory for records. It starts small, and the kernel runs again with more whenever that does not do."""

    def __init__(self, room: int | None) -> None:
        self._room = room or sys.maxsize
        self._bytes = min(_FIRST_STACK, self._room, max(config.loop_memory, CACHE_LINE))

    def take(self) -> np.ndarray:
        stack = _take(_spare_stacks, self._bytes, self._bytes).view(INT)
        stack[0] = min(len(stack), self._room // INT.itemsize)
        return stack

    def keep(self, stack: np.ndarray) -> None:
        if stack.nbytes <= _KEPT_BYTES:
            _spare_stacks.append(stack.view(BYTE))

    def grows(self) -> bool:
        before, self._bytes = self._bytes, min(8 * self._bytes, self._room)
        return self._bytes > before


class Recovery:
    """Deals with a status that is not zero. Gives the kernel's results, or `None` if those it computed will do."""

    def __init__(self, graph: Graph, stack: _Stack, after: Callable[[Setback], Executable]) -> None:
        self._graph, self._stack, self._after = graph, stack, after
        self._warned: tuple[int, list[Any]] = 0, []

    @cached_property
    def on_numpy(self) -> Executable:
        return Program(self._graph).load()

    def __call__(self, status: int, run: Callable[..., Sequence[Array]], *args: Array) -> Sequence[Array] | None:
        reason, flags = divmod(status, 1 << len(FLAGS))
        if reason == Status.INTERRUPTED:
            raise vars(interruptions).pop("error")
        if reason == Status.IRREGULAR:
            return run(*map(_regular, args, self._graph.parameters))
        if reason == Status.OUT_OF_ROOM and self._stack.grows():
            return run(*args)
        if reason in (Status.OUT_OF_ROOM, Status.NEEDS_MASKS):
            successor = self._after(OutOfRoom() if reason == Status.OUT_OF_ROOM else NeedsMasks())
            _divert(run, successor)
            return successor(*args)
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


def _divert(run: Callable[..., Sequence[Array]], successor: Executable) -> None:
    """Callers hold `run` itself. So its entry to the machine code now fails at once, and `successor` recovers."""
    run.__globals__.update(enter=lambda objects: 1, recover=lambda status, run, *args: successor(*args))


def _regular(x: Array, parameter: Value) -> Array:
    if np.shape(x) != parameter.shape:
        raise ValueError(f"expected an array of shape {parameter.shape}, not {np.shape(x)}")
    if parameter.weak:
        return PYTHON_TYPES[parameter.dtype.kind](x)
    return np.require(x, parameter.dtype, ["C", "A", "E"]).view(_canonical(parameter.dtype))
