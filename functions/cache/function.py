"""`function`: trace once, replay while the trace holds, and otherwise run the Python."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import numpy as np

from tracer.context import Attrs, active
from tracer.engines import Engine, current_engine, engine_named
from tracer.errors import FallbackWarning, Source, TracerError, describe
from tracer.functions.boundary import name_of
from tracer.functions.cache.entries import Entries, Entry, Key, clock
from tracer.functions.cache.explaining import Explanation, History, what_differs
from tracer.functions.cache.policy import ATTEMPTS, Allowance, ChangingInts
from tracer.functions.cache.replaying import MISS, Call
from tracer.functions.cache.shortcuts import HITS_FOR_SHORTCUT, Shortcut, make_shortcut
from tracer.functions.calling.callbacks import route_strictly
from tracer.functions.calling.foreign import call_with_foreign, has_foreign
from tracer.functions.calling.nans import call_checked
from tracer.functions.calling.tracebacks import hide_own_frames
from tracer.functions.calling.wrappers import Wrapper
from tracer.functions.loops.obstacles import TooLongToUnroll
from tracer.functions.state.arguments import leaf_names
from tracer.functions.state.habits import Habits
from tracer.functions.state.log import Log, Site
from tracer.functions.state.pending import Abandoned
from tracer.functions.state.reads import Obstacle
from tracer.functions.state.recording import CallContext, Recording
from tracer.functions.state.scope import scopes
from tracer.functions.state.script import Changed
from tracer.functions.state.signatures import Signature
from tracer.interop.guard import GuardFailed
from tracer.ops.primitives.assumptions import AssumptionFailed
from tracer.ops.primitives.subgraphs import is_being_traced, replacements
from tracer.settings import config
from tracer.values import trees
from tracer.values.strictness import lenient

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class Function(Wrapper, Generic[P, R]):
    """A function that is traced once and then run by an engine. Made by `tracer.function`."""

    __wrapped__: Callable[P, R]
    passes_arguments_on = True

    def __init__(self, f: Callable[P, R], engine: str | None = None) -> None:
        super().__init__(f, "function")
        self.engine: str | Engine | None = engine and engine_named(engine).name
        self._entries = Entries()
        self._allowance = Allowance()
        self._ints = ChangingInts()
        self._habits = Habits()
        self._history = History()
        self._shortcut: Shortcut | None = None
        self._last_key: Key | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        engine, log = current_engine(self.engine), None
        if (shortcut := self._shortcut) is not None:
            hot_engine, epoch, answer, needs_log, entry = shortcut
            if hot_engine is engine and epoch == config.epoch and not (active.get() or replacements.get()):
                try:
                    result = answer(log := Log() if needs_log else None, args, kwargs)
                except Exception:  # the general path meets it again, and knows what it means
                    result = MISS
                except BaseException as interruption:
                    (log or Log()).leave_blocks(interruption)
                    raise
                if result is not MISS:
                    self._history.replays += 1
                    return result  # type: ignore[no-any-return]
            self._shortcut, entry.last_used, entry.hits = None, next(clock), 0
        try:
            return self._call(args, kwargs, engine, log or Log())  # type: ignore[no-any-return]
        except Exception as error:
            hide_own_frames(error)
            raise

    @lenient
    def _call(self, args: tuple[Any, ...], kwargs: Attrs, engine: Engine, log: Log) -> Any:
        scope = scopes.get()
        if scope.records and not has_foreign((args, kwargs)):  # it becomes part of the enclosing trace
            return route_strictly(scope.read_attribute(self, "__wrapped__"))(*args, **kwargs)
        if not engine.traces or scope.memory.written:
            self._history.engine = engine
            return self._run_python(args, kwargs)
        leaves, structure = trees.flatten((args, kwargs) if kwargs else args)
        signature = Signature(leaves, self._ints.traced)
        if (signature.has_objects or not signature.ordinary) and has_foreign(leaves, takes_device_arrays=True):
            return call_with_foreign(self, args, kwargs)
        key = Key(signature.key, structure, not kwargs, config.epoch, replacements.get())
        entry, call = self._entries.get(key), Call(args, kwargs, signature, engine, log)
        result = call.replay_any(entry)
        if call.trace is None:
            return self._trace_or_run(entry, key, call)
        self._history.note_replay(engine, call.trace)
        if call.trace is not entry.traces[0]:
            entry.put_first(call.trace)
        elif signature.ordinary and not (active.get() or key.gradients):
            entry.hits += 1
            if entry.hits == HITS_FOR_SHORTCUT:
                self._shortcut = make_shortcut(entry, call)
        return result

    def _trace_or_run(self, entry: Entry, key: Key, call: Call) -> Any:
        entry.misses += 1
        if call.needs_python or entry.failures >= ATTEMPTS or config.check_nans:
            return self._run_instead(entry, call)
        reason = call.reason or self._note_new_signature(key, call)
        keeps_escaping = call.obstacle is not None and len(entry.traces) >= ATTEMPTS
        if keeps_escaping or not self._allowance.grants(entry, self._history.replays):
            self._warn(call.obstacle or Obstacle(f"it keeps needing new traces ({reason})", self._history.origin))
            return self._run_again(call)
        return self._trace(entry, call, reason)

    def _trace(self, entry: Entry, call: Call, reason: str) -> Any:
        recording = Recording(self.__wrapped__, CallContext(name_of(self), call.engine), self._habits, call.log)
        try:
            recording.run(route_strictly, call.args, call.kwargs, call.signature)
        except Abandoned as abandoned:
            recording.undo()
            if abandoned.error is None:
                return self._trace(entry, call, reason)
            call.failure = abandoned.error, recording.journal.loops
            return self._run_instead(entry, call)
        except BaseException as error:
            if not (isinstance(error, Exception) and recording.may_run_again(error)):
                recording.undo() if recording.context.is_waiting else recording.commit()
                call.log.leave_blocks(error)
                raise
            # All that it did was seen, so it can be taken back. Python itself then says if it was tracing's fault.
            recording.undo()
            failure, has_rolled = _as_obstacle(error, recording), bool(_rolled_sites(recording.journal.loops))
            is_in_doubt = (has_rolled or recording.context.has_waited) and not isinstance(error, TooLongToUnroll)
        else:
            return self._keep(entry, call, reason, recording)
        result = self._run_again(call)
        self._history.loops = recording.journal.loops
        if is_in_doubt:
            self._habits.doubts += 1
        else:
            entry.failures += 1
            self._warn(failure)
        return result

    def _run_instead(self, entry: Entry, call: Call) -> Any:
        """Run the Python. If it gets past what a trace with rolled loops did not, the next trace is more careful."""
        result = self._run_again(call)
        if call.failure is not None:
            error, loops = call.failure
            sites = _rolled_sites(loops)
            # A failed assumption starts with the line of its loop. Any other error may be the fault of each.
            site, _, reason = getattr(error, "reason", f"it raises {type(error).__name__}").rpartition(": ")
            for each in [site] if site else sites:
                self._habits.setbacks.setdefault(each, []).append(reason)
            self._habits.doubts += not sites and isinstance(error, AssumptionFailed)
            entry.traces = tuple(trace for trace in entry.traces if trace.loops is not loops or not sites)
        return result

    def _keep(self, entry: Entry, call: Call, reason: str, recording: Recording) -> Any:
        trace = recording.trace
        self._history.note_trace(reason, call.engine, trace, recording.origin)
        entry.failures = 0 if trace is not None or recording.journal.is_stale else entry.failures + 1
        if trace is not None:
            entry.put_first(trace)
            if recording.context.is_waiting:
                recording.undo()
                result = call.replay_any(entry)
                return self._run_instead(entry, call) if result is MISS else result
            is_wanted = call.engine.repeatable or not call.signature.ordinary
            if is_wanted and not is_being_traced(call.signature.inputs) and (trace.is_functional or not active.get()):
                return self._answer_by_engine(call, recording)
        result = recording.commit()
        if recording.obstacle is not None:
            self._warn(recording.obstacle)
        return result

    def _answer_by_engine(self, call: Call, recording: Recording) -> Any:
        """So that the first call agrees with the later ones to the last bit, and leaves its results on the device."""
        assert recording.trace is not None
        recording.undo()
        try:
            # NumPy has given its warnings once already.
            with np.errstate(all=None if recording.journal.reads_error_settings else "ignore"):
                result = call.replay(recording.trace, raises=True)
        except (GuardFailed, Changed):  # the engine rounds differently, right at a decision
            result = MISS
        return self._run_again(call) if result is MISS else result

    def _run_again(self, call: Call) -> Any:
        """Run the Python, without making the host calls that have been made."""
        if not call.log:
            return self._run_python(call.args, call.kwargs)
        self._history.eager_calls += 1
        recording = Recording(self.__wrapped__, CallContext(name_of(self), call.engine), None, call.log)
        try:
            recording.run(route_strictly, call.args, call.kwargs, call.signature)
        finally:
            result = recording.commit()
        return result

    def _run_python(self, args: Any, kwargs: Attrs) -> Any:
        if has_foreign((args, kwargs)):
            return call_with_foreign(lambda *views, **named: self._run_python(views, named), args, kwargs)
        self._history.eager_calls += 1
        if config.check_nans:
            return call_checked(self.__wrapped__, args, kwargs)
        return (route_strictly(self.__wrapped__) if active.get() else self.__wrapped__)(*args, **kwargs)

    def _note_new_signature(self, key: Key, call: Call) -> str:
        last, self._last_key = self._last_key, key
        self._ints.note(last, key)
        return what_differs(last, key, leaf_names(self.__wrapped__, call.args, call.kwargs))

    def _warn(self, obstacle: Obstacle) -> None:
        first, self._history.obstacle = self._history.obstacle is None, obstacle
        if first:
            cause = f"`{name_of(self)}` runs eagerly, because {obstacle.cause}."
            message = describe(cause, obstacle.caller, obstacle.source)
            Site("warn").call(warnings.warn, (message, FallbackWarning), {})

    def explain(self) -> Explanation:
        """Say which engine ran, how often the function was traced, and what changed each time."""
        return self._history.explain(name_of(self))

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Function[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> Function[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return super().__get__(instance, owner)

    def _recipe(self) -> tuple[Any, ...]:
        return Function, (self.__wrapped__, self.engine)  # traces stay behind

    def __repr__(self) -> str:
        return f"<tracer.function {name_of(self)}>"


def _rolled_sites(loops: Mapping[Source, str]) -> list[str]:
    return [str(source) for source, fate in loops.items() if fate.startswith("rolled")]


def _as_obstacle(error: Exception, recording: Recording) -> Obstacle:
    if not isinstance(error, TracerError):
        return Obstacle(f"tracing it raises {type(error).__name__} ({error})", recording.origin)
    error.withdraw()
    return Obstacle(error.cause.removesuffix("."), error.source, error.caller)


@overload
def function(
    f: Callable[P, R], *, engine: str | None = None, device: Any = None, donate_argnums: Any = ()
) -> Function[P, R]: ...
@overload
def function(
    *, engine: str | None = None, device: Any = None, donate_argnums: Any = ()
) -> Callable[[Callable[P, R]], Function[P, R]]: ...
def function(f: Any = None, *, engine: str | None = None, device: Any = None, donate_argnums: Any = ()) -> Any:
    """Trace `f` once for each kind of call, and run the graph on an engine from then on.

    Arrays, NumPy scalars and Python floats are traced. Other arguments, and whatever `f` captures,
    are checked on every call, so the result is always what `f` itself would give. What cannot be
    replayed runs as plain Python, with one `FallbackWarning`.

    Parameters
    ----------
    f : callable
    engine : str, optional
        Overrides `use_engine`, `config.engine` and `TRACER_ENGINE`.
    device : device, int or str, optional
        Where XLA runs it, in place of `config.device`. The `auto` engine then always uses XLA.
    donate_argnums : int or sequence of int
        The arguments whose device arrays the caller gives up, so that results can reuse their memory.
    """
    if f is None:
        return functools.partial(function, engine=engine, device=device, donate_argnums=donate_argnums)
    if device is None and donate_argnums == ():
        return Function(f, engine)
    from tracer.functions.cache.placing import PlacedFunction

    return PlacedFunction(f, engine, device, donate_argnums)
