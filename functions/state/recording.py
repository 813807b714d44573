"""One traced run of a `function`: the real call, with its effects, that also leaves a trace if it can."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs, Handle, active
from tracer.engines import Engine
from tracer.errors import GraphTooLarge, TracerError
from tracer.functions.boundary import name_of, origin_of
from tracer.functions.state.arguments import stand_ins
from tracer.functions.state.habits import Habits
from tracer.functions.state.journal import Journal
from tracer.functions.state.log import Log
from tracer.functions.state.pending import PendingContext
from tracer.functions.state.reads import Obstacle
from tracer.functions.state.signatures import Signature
from tracer.functions.state.substitutes import substitutes
from tracer.functions.state.traces import Trace
from tracer.op import Op
from tracer.ops.primitives.assumptions import AssumptionFailed
from tracer.progress import doing
from tracer.spec import Array
from tracer.values.snapshots import compact

CONSTANT_BUDGET = 1 << 25
"""Bytes. Once a trace holds this much, it records the arithmetic on large constants in place of its results."""


class CallContext(PendingContext):
    """A trace that never stops the call. What it cannot replay, its journal notes as an obstacle."""

    needs_values = keeps_values = True
    journal: Journal

    def __init__(self, name: str, engine: Engine) -> None:
        super().__init__(name, engine)
        self.escapes: dict[int, str] = {}
        self.uses_layout = False
        self._constant_bytes = self._told = 0

    def progress(self) -> str:
        told, self._told = self._told, len(self.nodes)
        return f"tracing `{self.name}`, {self._told:,} ops so far" if self._told != told else ""

    def compute(self, op: Op, values: Sequence[Array], attrs: Attrs) -> Any:
        try:
            return super().compute(op, values, attrs)
        except Exception as error:
            if isinstance(error, AssumptionFailed) and self.journal.habits and not self.journal.has_unseen_effects:
                self.abandon(error)
            self.journal.hinder(f"it catches {type(error).__name__}", is_seen=True)
            raise

    def _on_constant(self, array: Array) -> None:
        self._constant_bytes += compact(array).nbytes
        self.journal.remakes_constants = self._constant_bytes > CONSTANT_BUDGET

    def on_escape(self, escape: str) -> None:
        self.escapes[len(self.guards)] = escape

    def on_print(self) -> None:
        if not self.closed:
            self.journal.hinder("code that is not followed turns a traced value into text")

    def on_layout_use(self, has_example: bool = True) -> None:
        self.uses_layout = True
        # What was put off has no layout, and afterwards only that of its ops, which a NumPy function's may differ from.
        is_in_doubt = self.has_caught_up if has_example else self.has_waited
        if is_in_doubt and not self.closed and self.journal.habits and not self.journal.has_unseen_effects:
            self.journal.habits.doubts += 1
            self.abandon(None)

    def before_write(self, tensor: Handle) -> None:
        if not self.closed:
            if any(tensor is kept for kept, _ in self.journal.lent_out):
                raise TracerError("this writes into an array that a library has kept hold of.", "Give it a copy.")
            self.journal.memory.before_write(tensor)


class Recording:
    """Runs the call. Its stores and writes then await `commit` or `undo`.

    With no `habits` nothing is traced: the Python only runs again, and takes its host calls from the log.
    """

    def __init__(self, function: Any, context: CallContext, habits: Habits | None, log: Log) -> None:
        self.origin = origin_of(function)
        self.function, self.context = function, context
        self.journal = context.journal = Journal(context, habits, log)
        self.journal.rolls = habits is not None and context.engine.traces and habits.doubts < 2
        context.may_wait = self.journal.rolls and habits is not None and not habits.doubts and not active.get()
        self.trace: Trace | None = None
        self._result: Any = None

    def run(self, route: Callable[[Any], Any], args: tuple[Any, ...], kwargs: Attrs, signature: Signature) -> None:
        journal, context, settings = self.journal, self.context, np.geterr()
        journal.log.rewind()
        with doing(context.progress), journal, context:
            positional, named = stand_ins(journal, self.function, args, kwargs, signature)
            journal.anchor(self.function, name_of(self.function))
            if substitutes.are_used:
                journal.require_first(substitutes.state, substitutes.state(), "tracer.substitute")
            if inspect.isfunction(self.function):
                journal.read_attribute(self.function, "__code__")
            self._result = route(self.function)(*positional, **named)
            if context.abandoned is not None:  # the user's code has swallowed it
                raise context.abandoned
            if journal.reads_error_settings:
                journal.require_first(np.geterr, settings, "np.geterr()")
                if np.geterr() != settings:
                    journal.hinder("it leaves NumPy's error settings changed", self.origin)
            outputs, expression = journal.conclude(self._result, lambda: context.uses_layout, self.origin)
            if context.captures or journal.meets_traced or journal.is_stale:
                context.catch_up()
            graph = context.build(outputs)
        if journal.obstacle is None and not (context.captures or journal.meets_traced or journal.is_stale):
            self.trace = Trace(
                graph,
                journal.script.load(expression),
                [(node.source, _expected_by(node)) for node in context.guards],
                context.escapes,
                journal.tells_floats_apart,
                has_host_calls=journal.host is not None,
                is_functional=journal.host is None and not (journal.changed or journal.has_views),
                loops=journal.loops,
            )

    @property
    def obstacle(self) -> Obstacle | None:
        return self.journal.obstacle

    def may_run_again(self, error: Exception) -> bool:
        """Whether the Python should be given its own try at the call that ended with this error."""
        if self.journal.has_unseen_effects or isinstance(error, GraphTooLarge):
            return False
        return self.obstacle is None or isinstance(error, TracerError)

    def commit(self) -> Any:
        """Leave plain values in the user's objects. Returns the call's result."""
        self._note_constants()
        return self.journal.settle(self._result)

    def undo(self) -> None:
        self._note_constants()
        self.journal.undo()

    def _note_constants(self) -> None:
        if self.journal.habits is not None:
            self.journal.habits.latest |= self.journal.constants
        del self.context.journal  # tensors that are left over keep the context alive


def _expected_by(guard: Any) -> bytes:
    return np.asarray(guard.inputs[1].data).tobytes()
