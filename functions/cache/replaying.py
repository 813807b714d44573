"""Answering a call from the traces that are kept for its signature."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from tracer.context import Attrs, active, floor
from tracer.engines import Engine, executable
from tracer.errors import Source
from tracer.functions.cache.entries import Entry
from tracer.functions.running import run_graph
from tracer.functions.state.log import Log
from tracer.functions.state.reads import Obstacle
from tracer.functions.state.script import Changed
from tracer.functions.state.signatures import Signature
from tracer.functions.state.traces import Trace
from tracer.interop.guard import GuardFailed

MISS: Any = object()


class Call:
    """One call of a `function`, and what has been learnt from the traces that could not answer it."""

    __slots__ = (
        "args",
        "engine",
        "failure",
        "kwargs",
        "log",
        "needs_python",
        "obstacle",
        "reason",
        "signature",
        "trace",
    )

    def __init__(self, args: tuple[Any, ...], kwargs: Attrs, signature: Signature, engine: Engine, log: Log) -> None:
        self.args, self.kwargs, self.signature, self.engine, self.log = args, kwargs, signature, engine, log
        self.reason: str | None = None
        self.obstacle: Obstacle | None = None
        self.needs_python = False
        """Whether a new trace would not help: a kernel raised, and the Python must catch that or raise it."""
        self.failure: tuple[Exception, Mapping[Source, str]] | None = None
        """What was raised then, and the loops of that trace."""
        self.trace: Trace | None = None

    def replay_any(self, entry: Entry) -> Any:
        ruled_out: list[list[Any]] = []
        for trace in entry.traces:
            if ruled_out and not trace.has_host_calls and any(trace.path[: len(path)] == path for path in ruled_out):
                continue
            try:
                if (result := self.replay(trace)) is not MISS:
                    self.trace = trace
                    return result
                break
            except Changed as change:
                self.reason = self.reason or f"`{change.args[0]}` changed"
            except GuardFailed as failure:
                number = failure.number or 0
                ruled_out.append(trace.path[: number + 1])
                source = trace.path[number][0]
                self.reason = f"the data took another path at {source}"
                if number in trace.escapes:
                    self.obstacle = Obstacle(f"a value that keeps changing leaves for {trace.escapes[number]}", source)
        return MISS

    def replay(self, trace: Trace, raises: bool = False) -> Any:
        """The result, or `MISS` if the Python must run. Raises `Changed` or `GuardFailed` if another trace may do."""
        if self.signature.ordinary and not active.get():
            run: Any = executable(trace.graph, self.engine)
        elif (active.get() and not trace.is_functional) or (trace.path and floor.get()):
            self.needs_python = True  # and in a body, its guards would not be checked in time
            return MISS
        else:
            run = functools.partial(_run_on_anything, trace, self.engine)
        self.log.rewind()
        try:
            return trace.replay(run, self.log, self.args, self.kwargs, *self.signature.inputs)
        except (Changed, GuardFailed):
            raise
        except Exception as error:
            if raises:
                raise
            self.needs_python, self.failure = True, (error, trace.loops)
            return MISS
        except BaseException as interruption:
            self.log.leave_blocks(interruption)
            raise


def _run_on_anything(trace: Trace, engine: Engine, *inputs: Any) -> Any:
    return run_graph(trace.graph, inputs, engine)
