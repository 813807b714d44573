"""The `auto` engine: answer at once, and move to a faster engine when the time spent has paid for compiling.

It goes from `eager`'s interpreter to `graph` to `native`. XLA's arithmetic is not NumPy's, so it gets just what is on
a device.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Sequence

import numpy as np

from tracer.engines.interface import LOOPS, Engine, Executable, executable
from tracer.engines.xla.placement import devices
from tracer.engines.xla.shardings import is_device_array
from tracer.graph import Graph
from tracer.op import Op
from tracer.passes.pipeline import load_plugins
from tracer.settings import config
from tracer.spec import Array
from tracer.values.sizes import at_most

COMPILE_SECONDS = {"graph": (0.0, 3e-5), "native": (0.1, 1.5e-4)}
"""What compiling for each engine is expected to take: once, and for each op."""

_SHARE = 0.3  # of that time, after which compiling starts; much of it happens on another core
_UNNOTICED = 0.005  # seconds
_NUMPY_CALL = 5e-7  # seconds, on scalars
_TRIAL_CALLS = 5
_UNKNOWN_TRIPS = 100


class AutoEngine(Engine):
    name = "auto"
    repeatable = False
    takes_device_arrays = places_with_xla = runs_effects = True

    def compile(self, graph: Graph) -> Executable:
        return AutoProgram(graph) if config.device is None else executable(graph, "xla")

    def prefers_to_run(self, op: Op) -> bool:
        return op.name in LOOPS

    def delegate_for_replicas(self, count: int, placed: bool) -> str:
        return "xla" if count <= len(devices(local=True)) or placed else "graph"


def _size_of(graph: Graph) -> tuple[int, float, float]:
    """How many ops it holds, how many NumPy calls it makes, and how many elements those give."""
    ops, calls, elements = len(graph.nodes), float(len(graph.nodes)), 0.0
    for node in graph.nodes:
        elements += sum([at_most(value.size) for value in node.outputs])
        for inner in node.subgraphs:
            (held, made, given), trips = _size_of(inner), node.attrs.get("most", 1)
            trips = _UNKNOWN_TRIPS if trips is None else trips
            ops, calls, elements = ops + held, calls + trips * made, elements + trips * given
    return ops, calls, elements


class AutoProgram:
    """Goes through its stages by rebinding `on_host`: warming and compiling for each engine, on trial, and settled."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.best: dict[str, float] = {}
        load_plugins()  # here, because reading files is slow beside a busy thread
        ops, calls, elements = _size_of(graph)
        self._costs = {name: once + ops * each for name, (once, each) in COMPILE_SECONDS.items()}
        self._spent, self._calls = 0.0, 0
        if calls > ops and _NUMPY_CALL * calls > _SHARE * self._costs["native"]:
            self._start_on_native()
        else:
            is_worth_waiting = self._costs["graph"] < max(_UNNOTICED, 1e-9 * elements)
            self._warm_on("graph" if is_worth_waiting else "eager")

    def __call__(self, *args: Array) -> Sequence[Array]:
        for arg in args:
            if type(arg) is not np.ndarray and is_device_array(arg):
                return executable(self.graph, "xla")(*args)
        return self.on_host(*args)

    def explain(self) -> str:
        timings = [f"{name} {1e3 * seconds:.3g} ms" for name, seconds in self.best.items()]
        text = f"auto: {self.status}" + (f" (best call: {', '.join(timings)})" if timings else "")
        return f"{text}; {self._run.explain()}" if hasattr(self._run, "explain") else text

    def _timed(self, name: str, run: Executable, args: Sequence[Array]) -> Sequence[Array]:
        start = time.perf_counter()
        results = run(*args)
        seconds = time.perf_counter() - start
        self._spent, self._calls = self._spent + seconds, self._calls + 1
        self.best[name] = min(seconds, self.best.get(name, math.inf))
        return results

    def _settle(self, run: Executable, status: str) -> None:
        self.on_host: Executable = getattr(run, "on_host", run)
        self._run, self.status = run, status

    def _stay(self, current: str, following: str, error: Exception) -> None:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        self._settle(executable(self.graph, current), f"stays on {current}, because {following} failed ({cause})")

    def _start_on_native(self) -> None:
        try:
            self._settle(executable(self.graph, "native"), "on native from the start, for its long loops")
        except Exception as error:
            self._stay("graph", "native", error)

    def _warm_on(self, name: str) -> None:
        run, following = executable(self.graph, name), "native" if name == "graph" else "graph"
        compiler = threading.Thread(target=self._prepare, args=(name, following), name="tracer-compile", daemon=True)
        starting, process, due = threading.Lock(), 0, 0.0

        def warming(*args: Array) -> Sequence[Array]:
            nonlocal process
            results = self._timed(name, run, args)
            if self._spent > _SHARE * self._costs[following] and starting.acquire(False):
                process = os.getpid()
                self.on_host, self.status = waiting, f"on {name}, while {following} compiles"
                compiler.start()
            return results

        def waiting(*args: Array) -> Sequence[Array]:
            nonlocal due
            if time.perf_counter() > due:
                # The compiler often lets go of the GIL, and would wait 5 ms each time to get it back. Once the calls
                # have shown that they go on, it is quicker to stand back half of the time.
                pause = _UNNOTICED if self._spent > 2 * _SHARE * self._costs[following] else 0
                time.sleep(pause)
                due = time.perf_counter() + max(pause, 0.001)
                if os.getpid() != process:  # a fork left the compiler behind
                    self._warm_on(name)
            return self._timed(name, run, args)

        self._run, self.on_host = run, warming
        self.status = f"on {name}, which has not yet run long enough to pay for compiling for {following}"

    def _prepare(self, current: str, following: str) -> None:
        try:
            self._candidate = executable(self.graph, following)
        except Exception as error:
            self._stay(current, following, error)
            return
        if following == "graph":
            self._warm_on(following)
        else:
            self._calls, self.on_host, self.status = 0, self._on_trial, "timing native"

    def _on_trial(self, *args: Array) -> Sequence[Array]:
        results = self._timed("native", self._candidate, args)
        if self.best["native"] < self.best["graph"]:
            self._settle(self._candidate, "switched to native")
        elif self._calls >= _TRIAL_CALLS:
            self._settle(self._run, "stays on graph, because native is no faster")
        return results
