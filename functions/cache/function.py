"""`function`: trace once, replay while the trace holds, and otherwise run the Python."""

from __future__ import annotations

import collections
import functools
import itertools
import threading
import warnings
from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import numpy as np

from tracer.context import Attrs, active, floor
from tracer.engines import Engine, current_engine, engine_named, executable
from tracer.errors import FallbackWarning, describe
from tracer.functions.boundary import name_of
from tracer.functions.cache.explaining import Explanation, History, what_differs
from tracer.functions.cache.recording import record
from tracer.functions.cache.shortcuts import MISS, make_shortcut
from tracer.functions.cache.signatures import Fixed, Signature, floats_made_numpy
from tracer.functions.cache.traces import Trace
from tracer.functions.debugging.tracebacks import hide_own_frames
from tracer.functions.foreign import call_with_foreign, has_foreign
from tracer.functions.graphs import leaf_names
from tracer.functions.routing.routing import route
from tracer.functions.running import run_graph
from tracer.functions.state.effects import Obstacle
from tracer.functions.wrappers import Wrapper, call_checked
from tracer.interop.guard import GuardFailed
from tracer.ops.primitives.subgraphs import is_being_traced, replacements
from tracer.settings import config
from tracer.values import trees

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

_ATTEMPTS = 2  # a first run may only fill a cache, so an effect gets a second look
_REPLAYS_PER_TRACE, _MISSES_PER_TRACE = 2, 64  # how tracing earns back its allowance
_HITS_FOR_SHORTCUT = 8
_clock = itertools.count()


class _Entry:
    """The traces for one signature, most recently used first."""

    __slots__ = ("failures", "last_used", "seen", "traces")

    def __init__(self) -> None:
        self.traces: tuple[Trace, ...] = ()
        self.failures = self.seen = 0
        self.last_used = next(_clock)


class _Miss:
    """Why no trace could answer a call."""

    reason: str | None = None
    obstacle: Obstacle | None = None
    raised = False


class Function(Wrapper, Generic[P, R]):
    """A function that is traced once and then run by an engine. Made by `tracer.function`."""

    __wrapped__: Callable[P, R]

    def __init__(self, f: Callable[P, R], engine: str | None = None) -> None:
        super().__init__(f, "function")
        self._entries: dict[Any, _Entry] = {}
        self.engine: str | Engine | None = engine and engine_named(engine).name
        self._lock = threading.Lock()
        self._allowance = float(config.max_retraces)
        self._int_changes: collections.Counter[int] = collections.Counter()
        self._traced_ints: set[int] = set()
        self._volatile: set[str] = set()
        self._last_key: Any = None
        self._history = History()
        self._shortcut: Any = None
        """The engine and the settings' epoch that the latest shortcut is for, the shortcut, and its entry."""
        self._replays_credited = 0

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        engine, hot = current_engine(self.engine), self._shortcut
        if hot is not None:
            if hot[0] is engine and hot[1] == config.epoch and not (active.get() or replacements.get()):
                try:
                    result = hot[2](args, kwargs)
                except Exception:  # the general path meets it again, and knows what it means
                    result = MISS
                if result is not MISS:
                    self._history.replays += 1
                    return result  # type: ignore[no-any-return]
            self._shortcut, hot[3].last_used = None, next(_clock)
        try:
            if not engine.traces:
                self._history.engine = engine
                return self._run_python(args, kwargs)  # type: ignore[no-any-return]
            leaves, structure = trees.flatten((args, kwargs) if kwargs else args)
            signature = Signature(leaves, self._traced_ints)
            if (signature.objects or not signature.ordinary) and has_foreign(leaves, takes_device_arrays=True):
                return call_with_foreign(self, args, kwargs)  # type: ignore[no-any-return]
            key = (signature.key, structure, not kwargs, config.epoch, replacements.get())
            entry = self._entries.get(key) or self._new_entry(key)
            entry.last_used, miss = next(_clock), _Miss()
            result = self._replay(entry, signature, engine, miss)
            if result is MISS:
                result = self._trace_or_run(entry, key, signature, engine, miss, args, kwargs)
            elif miss.reason is None and signature.ordinary and not (active.get() or key[-1]):
                self._take_shortcut(entry, signature, engine, args, kwargs)
            return result  # type: ignore[no-any-return]
        except Exception as error:
            hide_own_frames(error)
            raise

    def _replay(self, entry: _Entry, signature: Signature, engine: Engine, miss: _Miss) -> Any:
        ruled_out: list[list[Any]] = []
        for trace in entry.traces:
            if ruled_out and any(trace.path[: len(path)] == path for path in ruled_out):
                continue
            lifted = trace.watch.check(signature.objects)
            if type(lifted) is not list:
                if miss.reason is None:
                    miss.reason = f"`{lifted.label}` changed"
                    self._volatile.update(trace.watch.changed_numbers(signature.objects))
                continue
            inputs = signature.inputs + lifted if lifted else signature.inputs
            if (trace.written or trace.layouts) and not trace.fits(inputs, signature.objects):
                miss.reason = "the layout of an argument in memory changed"
                miss.raised = trace.layouts is None
                continue
            try:
                if signature.ordinary and not active.get():
                    compiled = trace.run
                    if compiled is None or compiled[0] is not engine:
                        compiled = trace.run = engine, executable(trace.graph, engine)
                    results = self._guarded(compiled[1], inputs)
                elif trace.path and floor.get():  # in a body, its guards would not be checked in time
                    results = None
                else:
                    results = self._guarded(lambda *xs: run_graph(trace.graph, xs, engine), inputs)  # noqa: B023
            except GuardFailed as failure:
                number = failure.number or 0
                ruled_out.append(trace.path[: number + 1])
                source = trace.path[number][0]
                miss.reason = f"the data took another path at {source}"
                if number in trace.escapes:
                    miss.obstacle = Obstacle(f"a value that keeps changing leaves for {trace.escapes[number]}", source)
                continue
            if results is None:
                miss.raised = True
                break
            if trace is not entry.traces[0]:
                entry.traces = (trace, *(other for other in entry.traces if other is not trace))
            history = self._history
            history.replays += 1
            history.engine, history.trace = engine, trace
            return trace.deliver(results, inputs)
        return MISS

    def _take_shortcut(self, entry: _Entry, signature: Signature, engine: Engine, args: Any, kwargs: Attrs) -> None:
        """Once a trace has answered several calls at the first try, try it first of all."""
        trace = entry.traces[0]
        trace.hits += 1
        if trace.hits >= _HITS_FOR_SHORTCUT and (compiled := trace.run) is not None and compiled[0] is engine:
            if trace.shortcut is None or trace.shortcut[0] is not engine:
                trace.shortcut = (
                    engine,
                    config.epoch,
                    make_shortcut(trace, compiled[1], args, kwargs, signature.key),
                    entry,
                )
            if trace.shortcut[2] is not None:
                self._shortcut, trace.hits = trace.shortcut, 0

    @staticmethod
    def _guarded(run: Callable[..., Any], inputs: list[Any]) -> Any:
        """`None` if a kernel raised. The Python then runs, to catch the error or raise it at the user's line."""
        try:
            return run(*inputs)
        except GuardFailed:
            raise
        except Exception:
            return None

    def _trace_or_run(
        self, entry: _Entry, key: Any, signature: Signature, engine: Engine, miss: _Miss, args: Any, kwargs: Attrs
    ) -> Any:
        entry.seen += 1
        if miss.raised or entry.failures >= _ATTEMPTS or config.check_nans:
            return self._run_python(args, kwargs)
        reason = miss.reason or self._note_new_signature(key, args, kwargs)
        earned, self._replays_credited = self._history.replays - self._replays_credited, self._history.replays
        self._allowance = min(self._allowance + earned / _REPLAYS_PER_TRACE, config.max_retraces)
        returning = entry.seen == 2 and not entry.traces
        if (self._allowance < 1 and not returning) or (miss.obstacle and len(entry.traces) >= _ATTEMPTS):
            self._allowance += 1 / _MISSES_PER_TRACE
            self._warn(miss.obstacle or Obstacle(f"it keeps needing new traces ({reason})", self._history.origin))
            return self._run_python(args, kwargs)
        self._allowance = max(self._allowance - 1, 0)
        outcome = record(self.__wrapped__, args, kwargs, signature, self._volatile, engine)
        self._history.note_trace(reason, engine, outcome)
        trace = outcome.trace
        if trace is None:
            entry.failures += 1
            outcome.commit()
            if outcome.obstacle is not None:
                self._warn(outcome.obstacle)
            return outcome.result
        entry.failures = 0
        entry.traces = (trace, *entry.traces[: config.max_retraces - 1])
        if (engine.repeatable or not signature.ordinary) and not is_being_traced(outcome.inputs):
            try:
                # NumPy has given its warnings once already.
                with np.errstate(all="ignore"):
                    return trace.deliver(run_graph(trace.graph, outcome.inputs, engine), outcome.inputs)
            except GuardFailed:  # the engine rounds differently, right at a decision
                pass
        outcome.commit()
        return outcome.result

    def _run_python(self, args: Any, kwargs: Attrs) -> Any:
        if has_foreign((args, kwargs)):
            return call_with_foreign(lambda *views, **named: self._run_python(views, named), args, kwargs)
        self._history.eager_calls += 1
        if config.check_nans:
            return call_checked(self.__wrapped__, args, kwargs)
        return (route(self.__wrapped__) if active.get() else self.__wrapped__)(*args, **kwargs)

    def _new_entry(self, key: Any) -> _Entry:
        entry = _Entry()
        for other, relative in list(self._entries.items()) if np.float64 in key[0] else ():
            if other[1:] == key[1:] and (positions := floats_made_numpy(other[0], key[0])):
                entry.traces += tuple(filter(None, (trace.for_numpy_floats(positions) for trace in relative.traces)))
                break
        with self._lock:
            while len(self._entries) >= config.cache_size:
                del self._entries[min(self._entries.items(), key=lambda item: item[1].last_used)[0]]
            return self._entries.setdefault(key, entry)

    def _note_new_signature(self, key: Any, args: Any, kwargs: Attrs) -> str:
        """Say what is new about a signature, and start tracing the ints that keep changing."""
        last, self._last_key = self._last_key, key
        if last is not None and last[1] == key[1]:
            for position, (old, new) in enumerate(zip(last[0], key[0], strict=True)):
                if type(old) is type(new) is Fixed and old[0] is new[0] is int and old != new:
                    self._int_changes[position] += 1
                    if self._int_changes[position] >= 2:
                        self._traced_ints.add(position)
        return what_differs(last, key, leaf_names(self.__wrapped__, args, kwargs))

    def _warn(self, obstacle: Obstacle) -> None:
        first, self._history.obstacle = self._history.obstacle is None, obstacle
        if first:
            cause = f"`{name_of(self)}` runs eagerly, because {obstacle.cause}."
            warnings.warn(describe(cause, obstacle.source), FallbackWarning, stacklevel=4)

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
