"""`solve_ivp` and `odeint`."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.functions.solvers.callbacks import COUNT, DOUBLE, FLOAT, Callback, scalar
from tracer.functions.solvers.equations import as_real, equation, from_real, same_value
from tracer.functions.solvers.forms import solver
from tracer.functions.solvers.lengths import deferred
from tracer.functions.solvers.problems import Problem, Unsuited, decided
from tracer.ops.primitives.casts import asarray, cast, stop_gradient_op
from tracer.ops.primitives.solvers.calls import with_leaves
from tracer.ops.primitives.solvers.solutions import trajectory_op
from tracer.spec import Array, Shaped, shaped
from tracer.tensor import detach, is_traced, reveal

_EVENT_ROOM = 8  # occurrences of each event, beyond which the solve is repeated with more


def _kept(value: Any) -> Array:
    """An argument for later solves, which the user may overwrite meanwhile."""
    return np.array(value) if type(value := detach(asarray(value))) is np.ndarray else value


def _rates(function: Callable[..., Any], t: Array, y: Array) -> Array:
    return np.broadcast_to(cast(asarray(function(t, y)), y.dtype).reshape(-1), y.shape)


@dataclasses.dataclass
class _System:
    """An initial value problem, in real numbers."""

    t0: Array
    y0: Array
    rtol: Array
    atol: Array
    captures: list[Array]
    attrs: Attrs

    @staticmethod
    def of(
        problem: Problem, f: Callable[..., Array], t0: Array, y0: Array, rtol: Any, atol: Any, **attrs: Any
    ) -> _System:
        first = as_real(y0)

        def rates(t: Array, z: Array) -> Array:
            return as_real(f(t, from_real(z.reshape(first.shape), y0))).reshape(-1)

        graph, captures = equation(rates, DOUBLE, shaped(first.reshape(-1)))
        rtol, atol = (stop_gradient_op(cast(asarray(x), float)) for x in (rtol, atol))
        atol = np.broadcast_to(atol.reshape(-1, *(1,) * (first.ndim - 1)), first.shape).reshape(-1)
        attrs["max_step"] = float(reveal(stop_gradient_op(asarray(attrs["max_step"]))))
        attrs |= {"rates": graph, "engine": problem.engine}
        return _System(cast(asarray(t0), float), first.reshape(-1), np.min(rtol), atol, captures, attrs)

    def through(self, states: Array, times: Array) -> Array:
        """`states`, one row to each of these times, with their derivative."""
        inputs = self.t0, self.y0, cast(times, float), self.rtol, self.atol, *self.captures
        if not (states.size and any(map(is_traced, inputs))):
            return states
        rows = as_real(stop_gradient_op(states))
        tied = trajectory_op(rows.reshape(len(rows), -1), *inputs, **self.attrs)
        return from_real(tied.reshape(rows.shape), states)


@solver("scipy.integrate.odeint")
def _odeint(problem: Problem, func: Any, y0: Any, t: Any, args: Any = (), **options: Any) -> Any:
    y0, t = np.atleast_1d(cast(asarray(y0), float)), np.atleast_1d(cast(asarray(t), float))
    is_time_first = options.pop("tfirst", False)

    def ordered(function: Any, t: Array, y: Array) -> Array:
        return function(t, y) if is_time_first else function(y, t)

    specs = FLOAT, shaped(y0)
    f = problem.callback(func, args, *specs, call=lambda g, t, y: asarray(ordered(g, t, y)).reshape(y.shape))
    options["Dfun"] = problem.callback(options.get("Dfun"), args, *specs, call=ordered)
    states, has_report = Shaped((t.size, y0.size), y0.dtype), options.get("full_output")
    arguments = {"func": f, "y0": y0, "t": t, "tfirst": True, **options}
    found = problem.solve(arguments, (states, {}) if has_report else states, is_whole=not has_report)
    problem.require_graph(f)
    rtol, atol = (1.49012e-8 if options.get(name) is None else options[name] for name in ("rtol", "atol"))
    rates = functools.partial(_rates, f)
    system = _System.of(problem, rates, t[0], y0, rtol, atol, method="LSODA", max_step=options.get("hmax") or np.inf)
    return with_leaves(found, {(0,): system.through(found[0], t)}) if has_report else system.through(found, t)


@dataclasses.dataclass
class _Solution:
    """What a call of `solve_ivp` can be asked. More is found by solving again, which takes the very same steps."""

    problem: Problem
    arguments: Attrs
    system: _System | None = None

    def solve(self, room: int, event_room: int = _EVENT_ROOM, at: Array = None) -> Any:
        y0, events = self.arguments["y0"], self.arguments.get("events", ())

        def table(rows: int) -> Attrs:
            return {"count": COUNT, "t": Shaped((rows,), DOUBLE.dtype), "y": Shaped((rows, y0.size), y0.dtype)}

        like = table(room) | dict.fromkeys(("nfev", "njev", "nlu", "status"), COUNT)
        like |= {"last_t": table(1)["t"], "last_y": table(1)["y"], "events": [table(event_room) for _ in events]}
        more = {"room": room} | ({"event_room": event_room} if events else {})
        if not room:
            del like["t"], like["y"]
        if at is not None:
            like, more = {"at": table(at.size)["y"]}, more | {"at": at}
        return self.problem.solve(self.arguments | more, like, is_whole=True)

    def at(self, times: Any) -> Array:
        """The dense solution, by element and then by time."""
        assert self.system is not None
        times, (t0, end) = cast(asarray(times), float), self.arguments["t_span"]
        order: Any = np.argsort(np.sign(end - t0) * times) if times.ndim else None
        ordered = times[order] if times.ndim else times[None]
        states = self.system.through(self.solve(len(self.arguments.get("t_eval", ())), at=ordered)["at"], ordered)
        return states[np.argsort(order)].T if times.ndim else states[0]

    def event(self, function: Callback, t: Array, y: Array) -> tuple[Array, Array]:
        """The time and the state of an event. The time is a root, which moves the state along."""
        system: Any = self.system
        self.problem.require_graph(function)

        def state(time: Array) -> Array:
            return system.through(y[None], time[None])[0]

        # The state is known only at `t`, where alone the rule of a root may rely on it.
        time = self.problem.root(lambda time: function(time, state(time)), t, success=True)
        return time, state(time)


class _DenseSolution:
    """What stands for `OdeSolution`."""

    def __init__(self, solution: _Solution, first: Array, last: Array) -> None:
        self._solution, self._ends = solution, (first, last)
        self.t_min, self.t_max = np.minimum(first, last), np.maximum(first, last)

    def __call__(self, t: Any) -> Array:
        return self._solution.at(t)

    @property
    def ts(self) -> Array:
        steps = dataclasses.replace(self._solution, arguments=self._solution.arguments.copy())
        steps.arguments.pop("t_eval", None)
        return _steps(steps, steps.solve(0), *self._ends)[0]


def _events(problem: Problem, events: Any, args: Any, y: Shaped) -> list[Attrs]:
    found = []
    for event in [events] if callable(events) else events or ():
        names = [name for name in ("terminal", "direction") if problem.route(hasattr)(event, name)]
        found.append({name: problem.route(getattr)(event, name) for name in names})
        found[-1]["function"] = problem.callback(event, args, DOUBLE, y, call=scalar)
    return found


@solver("scipy.integrate.solve_ivp")
def _solve_ivp(
    problem: Problem,
    fun: Any,
    t_span: Any,
    y0: Any,
    t_eval: Any = None,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    if options.get("dense_output") and not problem.carries_derivative():
        raise Unsuited  # SciPy's own object is the better one to be left with
    ivp = importlib.import_module("scipy.integrate._ivp.ivp")
    y0, args, (t0, end) = asarray(y0), () if args is None else args, (cast(asarray(x), float) for x in t_span)
    y0 = _kept(cast(y0, complex if y0.dtype.kind == "c" else float))
    options = {name: _kept(x) if isinstance(x, np.ndarray | list) else x for name, x in options.items()}
    call = (lambda g, t, y: _rates(lambda t, y: g(t, y[:, None]), t, y)) if vectorized else _rates
    f = problem.callback(fun, args, DOUBLE, shaped(y0), call=call)
    method = next((name for name, kind in ivp.METHODS.items() if kind is options.get("method")), options.get("method"))
    arguments: Attrs = options | {"fun": f, "t_span": [t0, end], "y0": y0, "method": method or "RK45"}
    arguments |= {"jac": problem.callback(options["jac"], args, DOUBLE, shaped(y0))} if "jac" in options else {}
    arguments |= {"t_eval": _kept(t_eval)} if t_eval is not None else {}
    arguments |= {"events": listed} if (listed := _events(problem, events, args, shaped(y0))) else {}
    solution, room = _Solution(problem, arguments), 0 if t_eval is None else arguments["t_eval"].size
    found = solution.solve(room)
    status = decided(found["status"], int(any(x.get("terminal") for x in listed)), "an ODE's solver ends otherwise")
    problem.require_graph(f)
    tolerances = options.get("rtol", 1e-3), options.get("atol", 1e-6)
    how = {"method": method if type(method) is str else "LSODA" if method else "RK45"}
    system = solution.system = _System.of(
        problem, f, t0, y0, *tolerances, **how, max_step=options.get("max_step", np.inf)
    )
    t_events, y_events = _occurrences(solution, found, room) if events is not None else (None, None)
    last = end if status == 0 else found["last_t"][0]
    if status == 1:  # the terminal event is the latest
        times = np.concatenate(t_events or ())
        last = np.sign(end - t0) * np.max(np.sign(end - t0) * times)
    if t_eval is not None:
        count = decided(found["count"], room, "an ODE's solver stops early")
        t = same_value(found["t"], arguments["t_eval"])[:count] if room else np.zeros(0)
        y = system.through(found["y"][:count], t).T if count else []
    else:
        t, y = _steps(solution, found, t0, last)
    dense = _DenseSolution(solution, t0, last) if options.get("dense_output") else None
    problem.stands_for(dense, ("sol",)) if dense else None
    counts = {name: found[name] for name in ("nfev", "njev", "nlu")}
    message = ivp.MESSAGES.get(status) or problem.solve(arguments | {"room": room}, {"message": None})["message"]
    return ivp.OdeResult(
        t=t,
        y=y,
        sol=dense,
        t_events=t_events,
        y_events=y_events,
        **counts,
        status=status,
        message=message,
        success=status >= 0,
    )


def _occurrences(solution: _Solution, found: Any, room: int) -> tuple[list[Array], list[Array]]:
    events = solution.arguments.get("events", ())
    counts = [
        decided(each["count"], int(event.get("terminal") or 0), "an event does not occur as usual")
        for event, each in zip(events, found["events"], strict=True)
    ]
    if max(counts, default=0) > _EVENT_ROOM:
        found = solution.solve(room, max(counts))
    pairs = [
        [solution.event(event["function"], each["t"][k], each["y"][k]) for k in range(count)]
        for event, each, count in zip(events, found["events"], counts, strict=True)
    ]
    return tuple([asarray([pair[k] for pair in each]) for each in pairs] for k in (0, 1))  # type: ignore[return-value]


def _steps(solution: _Solution, found: Any, t0: Array, last: Array) -> tuple[Array, Array]:
    """The times and the states of the solver's own steps. Only the first and the last of those times move."""
    system: Any = solution.system
    last = same_value(found["last_t"][0], last)

    @functools.cache
    def whole() -> tuple[Array, Array]:
        every = solution.solve(int(reveal(found["count"])))
        times = np.concatenate([t0[None], every["t"][1:-1], last[None]])[-len(every["t"]) :]
        return times, system.through(every["y"], times).T

    if not is_traced(found["count"]):
        return whole()
    return (
        deferred(lambda: whole()[0], last),
        deferred(lambda: whole()[1], system.through(found["last_y"], last[None])[0]),
    )
