"""A `function` that runs on a chosen device, or is given the memory of its arguments."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tracer.context import active
from tracer.engines import current_engine
from tracer.engines.interface import Executable
from tracer.engines.xla import COMPILER_OPTIONS, XlaEngine
from tracer.engines.xla.lowering import needs_numpy
from tracer.engines.xla.placement import Device, device_name, local_device, to_device, to_host
from tracer.engines.xla.program import XlaProgram, numpy_semantics
from tracer.engines.xla.shardings import is_device_array
from tracer.errors import TracerTypeError, TracerValueError
from tracer.functions.cache.function import Function, P, R
from tracer.graph import Graph
from tracer.interop.lazy import jax
from tracer.spec import Array
from tracer.values import trees

_donated: ContextVar[frozenset[int]] = ContextVar("donated", default=frozenset())
"""The ids of the device arrays that the present call may overwrite."""


class PlacedFunction(Function[P, R]):
    """Made by `tracer.function` when it is given `device` or `donate_argnums`."""

    def __init__(self, f: Callable[P, R], engine: str | None, device: Device, donate_argnums: Any) -> None:
        super().__init__(f, engine)
        self.device = None if device is None else local_device(device)
        self.donate_argnums = tuple(donate_argnums) if np.iterable(donate_argnums) else (donate_argnums,)
        if not all(isinstance(i, int | np.integer) for i in self.donate_argnums):
            raise TracerTypeError(f"donate_argnums must be an int or a sequence of ints, not {donate_argnums!r}.")
        self._on_xla = Function(f)
        self._on_xla.engine, self._on_xla._history = _PlacedEngine(self.device), self._history

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        given_up = self._given_up(args, kwargs)
        if self.device is not None and any(map(self._is_stray, trees.leaves((args, kwargs)))):
            args, kwargs = trees.map_leaves(self._moved, (args, kwargs))
        run = self._on_xla if current_engine(self.engine).places_with_xla else super().__call__
        token = _donated.set(frozenset(given_up))
        try:
            result = run(*args, **kwargs)
        finally:
            _donated.reset(token)
        # Whichever engine ran, a donated array is gone, so that using it again fails on all of them.
        for leaf in trees.leaves(result) if given_up else ():
            given_up.pop(id(leaf), None)
        for array in given_up.values():
            array.delete()
        return result

    def _given_up(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[int, Array]:
        if not all(-len(args) <= i < len(args) for i in self.donate_argnums):
            raise TracerTypeError(
                f"donate_argnums={self.donate_argnums} does not fit a call with {len(args)} positional arguments."
            )
        if not self.donate_argnums or active.get():  # a transform may need the arguments again
            return {}
        positions = {i % len(args) for i in self.donate_argnums}
        arrays = {id(x): x for x in trees.leaves([args[i] for i in positions]) if is_device_array(x)}
        kept = trees.leaves([kwargs, *(arg for i, arg in enumerate(args) if i not in positions)])
        if not arrays.keys().isdisjoint(map(id, kept)):
            raise TracerValueError("an array is passed both as a donated argument and as another.", "Pass a copy.")
        return arrays

    def _is_stray(self, leaf: Any) -> bool:
        return is_device_array(leaf) and leaf.devices() != {self.device}

    def _moved(self, leaf: Any) -> Any:
        return to_device(leaf, self.device) if self._is_stray(leaf) else leaf

    def _recipe(self) -> tuple[Any, ...]:
        return PlacedFunction, (
            self.__wrapped__,
            self.engine,
            self.device and device_name(self.device),
            self.donate_argnums,
        )


class _PlacedEngine(XlaEngine):
    def __init__(self, device: Device) -> None:
        self.device = device

    def compile(self, graph: Graph) -> Executable:
        return super().compile(graph) if needs_numpy(graph) else _PlacedProgram(graph, self.device)


class _PlacedProgram:
    def __init__(self, graph: Graph, device: Device) -> None:
        self.graph, self.device = graph, device
        program = XlaProgram(graph)
        if device is not None:
            program._placed = to_device(program._placed, device)
        self._programs: dict[tuple[int, ...], XlaProgram] = {(): program}

    def __call__(self, *args: Array) -> Sequence[Array]:
        donated, identities = _donated.get(), list(map(id, args))
        positions = tuple(i for i, x in enumerate(identities) if x in donated and identities.count(x) == 1)
        program = self._programs.get(positions) or self._programs.setdefault(positions, self._donating(positions))
        if self.device is None:
            return program(*args)
        with jax.enable_x64(True), jax.transfer_guard("allow"):
            target = jax.sharding.make_single_device_sharding(self.device)
            results = jax.device_put(program(*jax.device_put(args, target)), target)
            if not any(map(is_device_array, args)):
                return list(map(to_host, results, (value.weak for value in self.graph.results)))
            return jax.block_until_ready(results) if np.ndarray in map(type, args) else results  # type: ignore[no-any-return]

    def _donating(self, positions: tuple[int, ...]) -> XlaProgram:
        """A program that writes its results over those arguments, unless a failure would need them for the rerun."""
        program = copy.copy(self._programs[()])
        shapes = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in self.graph.parameters]
        with numpy_semantics():
            results, failure = jax.eval_shape(program._lowered, program._placed, *shapes)
        room, usable = [(result.shape, result.dtype) for result in results], []
        for i in positions:
            if failure is None and (kind := (shapes[i].shape, shapes[i].dtype)) in room:
                room.remove(kind)
                usable.append(i + 1)
        program.jitted = jax.jit(
            program._lowered, keep_unused=True, donate_argnums=usable, compiler_options=COMPILER_OPTIONS
        )
        return program
