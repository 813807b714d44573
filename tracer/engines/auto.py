"""The `auto` engine: answer from `graph` at once, and move to a second engine when that has paid and is faster.

Only an engine with NumPy's arithmetic may be the second. XLA's is not, so it gets just what is on a device.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Sequence

import numpy as np

from tracer.engines.interface import Engine, Executable, executable
from tracer.engines.xla.placement import devices
from tracer.engines.xla.shardings import is_device_array
from tracer.graph import Graph
from tracer.settings import config
from tracer.spec import Array

COMPILE_COST, COST_PER_OP = 0.1, 0.0004
"""What trying the second engine is expected to cost, in seconds."""

_TRIAL_CALLS = 5


class AutoEngine(Engine):
    name = "auto"
    repeatable = False
    takes_device_arrays = places_with_xla = runs_effects = True

    def __init__(self, second: Engine | None = None) -> None:
        self.second = second

    def compile(self, graph: Graph) -> Executable:
        return AutoProgram(graph, self.second) if config.device is None else executable(graph, "xla")

    def delegate_for_replicas(self, count: int, placed: bool) -> str:
        return "xla" if count <= len(devices(local=True)) or placed else "graph"


class AutoProgram:
    """Goes through its stages by rebinding `on_host`: warming, compiling, on trial, and settled."""

    def __init__(self, graph: Graph, second: Engine | None) -> None:
        self.graph = graph
        self._first = executable(graph, "graph")
        self.on_host: Executable = self._first
        self.status = "on graph"
        self.best: dict[str, float] = {}
        if second is not None:
            self._engine, self.on_host = second, self._warming
            self.status = f"on graph, which has not yet run long enough to pay for trying {second.name}"
            self._cost = COMPILE_COST + COST_PER_OP * sum(1 for _ in graph.walk())
            self._spent, self._calls, self._starting = 0.0, 0, threading.Lock()

    def __call__(self, *args: Array) -> Sequence[Array]:
        for arg in args:
            if type(arg) is not np.ndarray and is_device_array(arg):
                return executable(self.graph, "xla")(*args)
        return self.on_host(*args)

    def explain(self) -> str:
        timings = [f"{name} {1e3 * seconds:.3g} ms" for name, seconds in self.best.items()]
        return f"auto: {self.status}" + (f" (best call: {', '.join(timings)})" if timings else "")

    def _timed(self, name: str, run: Executable, args: Sequence[Array]) -> Sequence[Array]:
        start = time.perf_counter()
        results = run(*args)
        seconds = time.perf_counter() - start
        self._spent, self._calls = self._spent + seconds, self._calls + 1
        self.best[name] = min(seconds, self.best.get(name, math.inf))
        return results

    def _stay(self, reason: str) -> None:
        self.on_host, self.status = self._first, f"stays on graph, because {reason}"

    def _warming(self, *args: Array) -> Sequence[Array]:
        results = self._timed("graph", self._first, args)
        if self._spent > self._cost and self._starting.acquire(False):
            self.on_host, self.status = self._first, f"on graph, while {self._engine.name} compiles"
            threading.Thread(target=self._prepare, name="tracer-compile", daemon=True).start()
        return results

    def _prepare(self) -> None:
        try:
            self._second = executable(self.graph, self._engine)
        except Exception as error:
            self._stay(f"{self._engine.name} failed ({type(error).__name__}: {str(error).partition(chr(10))[0]})")
        else:
            self._calls, self.on_host, self.status = 0, self._on_trial, f"timing {self._engine.name}"

    def _on_trial(self, *args: Array) -> Sequence[Array]:
        name = self._engine.name
        results = self._timed(name, self._second, args)
        if self._calls >= _TRIAL_CALLS:
            if self.best[name] < self.best["graph"]:
                self.on_host, self.status = self._second, f"switched to {name}"
            else:
                self._stay(f"{name} is no faster")
        return results
