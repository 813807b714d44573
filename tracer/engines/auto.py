"""The `auto` engine: answer from `graph` at once, and move to XLA when that is proved right and faster."""

from __future__ import annotations

import math
import os
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.engines.interface import Engine, Executable, executable
from tracer.engines.xla import XlaProgram, is_device_array
from tracer.graph import Graph
from tracer.lazy import import_jax, importing_jax
from tracer.spec import Array

# What trying XLA is expected to cost, in seconds.
IMPORT_COST, COMPILE_COST, COST_PER_OP = 2.0, 0.1, 0.0004
# A compile cannot be interrupted, so the interpreter must wait for it at exit. This bounds the wait.
MAX_OPS = 8000

_TURN = 0.005  # seconds
_TRIAL_CALLS, _TRIAL_SECONDS = 5, 0.25
_one_at_a_time = threading.Lock()
_xla_is_safe = True


class AutoEngine(Engine):
    name = "auto"
    repeatable = False
    takes_device_arrays = True

    def compile(self, graph: Graph) -> Executable:
        return AutoProgram(graph)


class AutoProgram:
    """Goes through its stages by rebinding `on_host`: warming, compiling, on trial, and settled."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.on_host: Executable = self._warming
        self.status = "on graph, which has not yet run long enough to pay for trying XLA"
        self.best = {"graph": math.inf, "xla": math.inf}
        self._numpy = executable(graph, "graph")
        self._xla: Executable
        self._spent, self._calls, self._rested = 0.0, 0, 0.0
        self._starting = threading.Lock()
        nodes = list(graph.walk())
        self._cost = COMPILE_COST + COST_PER_OP * len(nodes)
        if lacking := next((node.op.name for node in nodes if node.op.xla is None), None):
            self._stay(f"XLA lacks `{lacking}`")
        elif len(nodes) > MAX_OPS:
            self._stay(f"its {len(nodes):,} ops would take XLA too long to compile")

    def __call__(self, *args: Array) -> Sequence[Array]:
        for arg in args:
            if type(arg) is not np.ndarray and is_device_array(arg):
                return executable(self.graph, "xla")(*args)
        return self.on_host(*args)

    def explain(self) -> str:
        timings = [f"{name} {1e3 * seconds:.3g} ms" for name, seconds in self.best.items() if seconds < math.inf]
        return f"auto: {self.status}" + (f" (best call: {', '.join(timings)})" if timings else "")

    def _timed(self, name: str, run: Executable, args: Sequence[Array]) -> Sequence[Array]:
        start = time.perf_counter()
        results = run(*args)
        seconds = time.perf_counter() - start
        self._spent, self._calls = self._spent + seconds, self._calls + 1
        if seconds < self.best[name]:
            self.best[name] = seconds
        return results

    def _stay(self, reason: str) -> None:
        self.on_host, self.status = self._numpy, f"stays on graph, because {reason}"
        self._xla = self._numpy

    def _warming(self, *args: Array) -> Sequence[Array]:
        results = self._timed("graph", self._numpy, args)
        is_hot = self._spent > self._cost and self._spent > self._cost + IMPORT_COST * ("jax" not in sys.modules)
        if is_hot and self._calls > 1 and _xla_is_safe and _all_finite(results) and self._starting.acquire(False):
            self.on_host, self.status = self._making_way, "on graph, while XLA compiles"
            copies = [[np.array(x) if isinstance(x, np.ndarray) else x for x in side] for side in (args, results)]
            # Not a daemon: the process aborts if the interpreter ends under a compile.
            threading.Thread(target=self._prepare, args=copies, name="tracer-compile", daemon=False).start()
        return results

    def _making_way(self, *args: Array) -> Sequence[Array]:
        """Importing and tracing give up the GIL thousands of times, and would wait a whole turn to get
        it back from a busy caller each time. So while they last, the caller rests every other turn."""
        if _xla_is_safe and time.perf_counter() - self._rested > _TURN:
            time.sleep(_TURN)
            self._rested = time.perf_counter()
        return self._numpy(*args)

    def _before_step(self, step: str) -> None:
        if not threading.main_thread().is_alive():
            raise InterruptedError("the program is ending")
        if step == "compile":  # which does without the GIL
            self.on_host = self._numpy

    def _prepare(self, args: Sequence[Array], expected: Sequence[Array]) -> None:
        try:
            with _one_at_a_time, np.errstate(all="ignore"):
                self._before_step("import")
                if "jax" not in sys.modules:
                    # The user never asked for JAX, and a forked child does not use it.
                    warnings.filterwarnings("ignore", r"os\.fork\(\) was called.*JAX", RuntimeWarning)
                    if all(t is threading.main_thread() or t.name == "tracer-compile" for t in threading.enumerate()):
                        # Nor for threads, of which Python warns at a fork since 3.12.
                        warnings.filterwarnings("ignore", r"This process .* is multi-threaded", DeprecationWarning)
                import_jax()
                # XLA flushes subnormals and keeps the sign of zero, which matters most where it ends in inf or NaN.
                program = XlaProgram(self.graph, only_finite=True)
                program.compile_for_host(self._before_step)
                agrees = all(map(_agree, program.on_host(*args), expected))
        except Exception as error:
            self._stay(f"XLA failed ({type(error).__name__}: {str(error).partition(chr(10))[0]})")
            return
        if not agrees:
            self._stay("XLA's result differs by more than rounding")
            return
        self._xla, self._spent, self._calls = program.on_host, 0.0, 0
        self.on_host, self.status = self._on_trial, "timing XLA, whose result agrees"

    def _on_trial(self, *args: Array) -> Sequence[Array]:
        results = self._timed("xla", self._on_xla, args)
        ratio = self.best["xla"] / self.best["graph"]
        # BLAS threads spin for a while after their last job, so XLA's first calls may be slow.
        if self._calls >= _TRIAL_CALLS and (ratio < 0.9 or self._spent > _TRIAL_SECONDS):
            if ratio < 1:
                self.on_host, self.status = self._on_xla, "switched to xla"
            else:
                self._stay("XLA is no faster")
        return results

    def _on_xla(self, *args: Array) -> Sequence[Array]:
        return self._xla(*args) if _xla_is_safe else self._numpy(*args)


def _all_finite(results: Sequence[Array]) -> bool:
    return all(type(result) is int or np.isfinite(result).all() for result in results)


def _agree(found: Any, expected: Any) -> bool:
    found, expected = np.asarray(found), np.asarray(expected)
    if expected.dtype.kind not in "fc":
        return np.array_equal(found, expected)
    rounding = float(np.finfo(expected.dtype).eps) ** 0.6
    return bool(np.all(np.abs(found - expected) <= rounding * np.max(np.abs(expected), initial=0)))


def _after_fork_in_child() -> None:
    """XLA's threads do not survive a fork, so a child of a process that has JAX stays on `graph`."""
    global _xla_is_safe, _one_at_a_time
    _xla_is_safe, _one_at_a_time = "jax" not in sys.modules, threading.Lock()
    importing_jax.release()


if hasattr(os, "register_at_fork"):
    # A child forked during the import would inherit half-made modules.
    os.register_at_fork(
        before=importing_jax.acquire, after_in_parent=importing_jax.release, after_in_child=_after_fork_in_child
    )
