"""The explicit Runge-Kutta methods of `solve_ivp`, with its tableaux and its control of the step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.control.branching import branch
from tracer.ops.primitives.control.loops import ENDLESS, count_if, loop, repeat
from tracer.ops.primitives.elementwise import divide_or_zero, select
from tracer.ops.primitives.indexing import gathered, replaced, setitem_op
from tracer.ops.primitives.shapes import filled
from tracer.ops.primitives.solvers.odes import CAREFUL, EXPLICIT, MOST_STALLS, STALL, has_strayed, integrate
from tracer.ops.primitives.solvers.quadrature import HALVINGS
from tracer.spec import Array, shaped

Function = Callable[..., Array]

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0
_FINEST = 100 * np.finfo(float).eps
_TRIAL_WORK = 200_000
"""For the derivative of what may not be stiff at all: the unknowns times the steps that an explicit method may try."""


class _Tableau(NamedTuple):
    """The stages are those of a step, then the rates at its end, then any that only interpolation needs."""

    weights: np.ndarray
    nodes: np.ndarray
    stages: int
    errors: np.ndarray
    order: int
    shape: np.ndarray
    """From the stages to the coefficients of the interpolant, whose terms gain the factors `x` or `1 - x` in turn."""
    turns: np.ndarray


@functools.cache
def _tableau(name: str) -> _Tableau:
    method = getattr(integrate, name)
    stages, extra = method.n_stages + 1, getattr(method, "C_EXTRA", ())
    weights = np.zeros((stages + len(extra),) * 2)
    weights[: stages - 1, : method.A.shape[1]], weights[stages - 1, : stages - 1] = method.A, method.B
    nodes, order = np.concatenate([method.C, [1], extra]), method.error_estimator_order + 1
    if name != "DOP853":
        return _Tableau(weights, nodes, stages, method.E[None], order, method.P.T, np.zeros(method.P.shape[1], bool))
    weights[stages:] = method.A_EXTRA
    change, (first, last) = weights[stages - 1], np.eye(len(weights))[[0, stages - 1]]
    shape = np.vstack([change, first - change, 2 * change - first - last, method.D])
    errors = np.pad([method.E5, method.E3], [(0, 0), (0, len(extra))])
    return _Tableau(weights, nodes, stages, errors, order, shape, np.arange(len(shape)) % 2 == 1)


def _norm(x: Array) -> Array:
    return np.sqrt(np.sum(x * x) / x.size)


class _State(NamedTuple):
    t: Array
    y: Array
    rates: Array
    step: Array
    was_rejected: Array
    outputs: Array
    done: Array
    """How many of the outputs."""
    calls: Array
    steps: Array
    stalls: Array
    crossed: Array
    """When it last met a switch."""


class _Integration(NamedTuple):
    fun: Function
    tableau: _Tableau
    end: Array
    span: Array
    direction: Array
    times: Array
    rtol: Array
    atol: Array
    max_step: Array
    is_dense: bool
    """Whether SciPy would make an interpolant for every step, which may count as calls."""
    levels: Function | None
    reset: Function | None

    def first_step(self, t: Array, y: Array, rates: Array) -> Array:
        scale, span = self.atol + abs(y) * self.rtol, self.span
        size, speed = _norm(y / scale), _norm(rates / scale)
        trial = np.minimum(select((size < 1e-5) | (speed < 1e-5), 1e-6, divide_or_zero(0.01 * size, speed)), span)
        ahead = self.fun(t + trial * self.direction, y + trial * self.direction * rates)
        pace = np.maximum(speed, divide_or_zero(_norm((ahead - rates) / scale), trial))
        safe = divide_or_zero(np.float64(0.01), pace) ** (1 / self.tableau.order)
        step = select(pace <= 1e-15, np.maximum(1e-6, trial * 1e-3), safe)
        return np.minimum(np.minimum(100 * trial, step), np.minimum(span, self.max_step))

    def _with_stages(self, old: _State, h: Array, stages: Array, first: int, stop: int) -> tuple[Array, Array]:
        """The stages with these filled in, and the state at which the last was taken."""

        def stage(state: Any, number: Array) -> tuple[Any, bool]:
            weights, node = (gathered(x, number + first) for x in self.tableau[:2])
            y = old.y + (weights @ state[0]) * h
            return (replaced(state[0], number + first, self.fun(old.t + node * h, y)), y), True

        return loop(stage, (stages, old.y), stop - first, stop - first) if stop > first else (stages, old.y)

    def _error(self, stages: Array, h: Array, scale: Array) -> Array:
        main, *other = (_norm((row @ stages) / scale) for row in self.tableau.errors)
        return abs(h) * (divide_or_zero(main * main, np.hypot(main, 0.1 * other[0])) if other else main)

    def _is_due(self, done: Array, t: Array) -> Array:
        if not self.times.size:
            return np.False_
        following = gathered(self.times, np.minimum(done, self.times.size - 1))
        return (done < self.times.size) & (self.direction * (following - t) <= 0)

    def _interpolated(self, old: _State, new: _State, stages: Array, crosses: Array) -> _State:
        """The accepted step with its outputs, cut short at any switch."""
        tableau, h = self.tableau, new.t - old.t
        stages = self._with_stages(old, h, stages, tableau.stages, len(tableau.nodes))[0]
        coefficients = (tableau.shape @ stages) * h

        def path(t: Array) -> Array:
            x, total = (t - old.t) / h, 0.0
            for k in reversed(range(len(tableau.turns))):
                total = (total + coefficients[k]) * (1 - x if tableau.turns[k] else x)
            return old.y + total

        def restarted() -> _State:
            def halved(ends: Any, _: Array) -> tuple[Any, bool]:
                middle = (ends[0] + ends[1]) / 2
                is_past = np.any(self.levels(middle, path(middle)) != self.levels(old.t, old.y))  # type: ignore[misc]
                return (select(is_past, ends[0], middle), select(is_past, middle, ends[1])), True

            before, t = loop(halved, (old.t, new.t), HALVINGS, HALVINGS)
            y = self.reset(before, path(before), t, path(t))  # type: ignore[misc]
            stalls = new.stalls + (abs(t - new.crossed) < STALL * self.span)
            return new._replace(t=t, y=y, rates=self.fun(t, y), stalls=stalls, crossed=t)

        new = branch(crosses, restarted, lambda: new) if self.levels else new

        def written(state: Any) -> Any:
            return replaced(state[0], state[1], path(gathered(self.times, state[1]))), state[1] + 1

        if self.times.size:
            outputs, done = repeat(lambda state: self._is_due(state[1], new.t), written, (new.outputs, new.done))
            new = new._replace(outputs=outputs, done=done)
        return new._replace(calls=new.calls + len(tableau.nodes) - tableau.stages)

    def attempt(self, old: _State, _: Array) -> tuple[_State, Array]:
        tableau, t = self.tableau, old.t + old.step * self.direction
        t = select(self.direction * (t - self.end) > 0, self.end, t)
        h, stages = t - old.t, setitem_op(filled((len(tableau.nodes), old.y.size), 0, float), old.rates, index=(0,))
        stages, y = self._with_stages(old, h, stages, 1, tableau.stages)
        error = self._error(stages, h, self.atol + np.maximum(abs(old.y), abs(y)) * self.rtol)
        factor = _SAFETY * np.maximum(error, 1e-100) ** (-1 / tableau.order)
        old = old._replace(calls=old.calls + tableau.stages - 1)

        def accepted() -> _State:
            step = np.minimum(abs(h) * np.minimum(factor, select(old.was_rejected, 1.0, _MOST_FACTOR)), self.max_step)
            new = _State(t, y, stages[tableau.stages - 1], step, np.False_, *old[5:])._replace(steps=old.steps + 1)
            crosses = np.any(self.levels(t, y) != self.levels(old.t, old.y)) if self.levels else np.False_
            is_needed = self._is_due(old.done, t) | crosses | self.is_dense
            return branch(is_needed, lambda: self._interpolated(old, new, stages, crosses), lambda: new)  # type: ignore[no-any-return]

        def rejected() -> _State:
            return old._replace(step=abs(h) * np.fmax(factor, _LEAST_FACTOR), was_rejected=np.True_)

        new = branch(error < 1, accepted, rejected)
        return new, self.may_go_on(new)

    def may_go_on(self, state: _State) -> Array:
        """A step near the spacing of floats is SciPy's to deal with."""
        is_sound = (state.step > _FINEST * abs(state.t) + 1e-300) & (state.stalls < MOST_STALLS)
        return is_sound & (state.t != self.end)


def _integrated(
    fun: Function,
    t0: Array,
    end: Array,
    y0: Array,
    times: Array,
    method: str = "RK45",
    rtol: Array = 1e-3,
    atol: Array = 1e-6,
    max_step: Array = np.inf,
    first_step: Array = None,
    dense_output: bool = False,
    levels: Function | None = None,
    reset: Function | None = None,
    most: int = ENDLESS,
) -> tuple[_State, Array]:
    t0, end, y0, times, rtol, atol = (cast(asarray(x), float) for x in (t0, end, y0, times, rtol, atol))
    direction = select(end < t0, -1.0, 1.0)
    run = _Integration(
        fun, _tableau(method), end, abs(end - t0), direction, times, rtol, atol, max_step, dense_output, levels, reset
    )
    holds = (
        np.all(np.isfinite(y0)) & np.all(rtol >= _FINEST) & np.all(atol >= 0) & np.greater(max_step, 0) & (t0 != end)
    )
    holds &= np.all(direction * (times - t0) >= 0) & np.all(direction * (times[1:] - times[:-1]) >= 0)
    rates, zero = cast(fun(t0, y0), float), np.int64(0)
    if first_step is None:
        step, calls = run.first_step(t0, y0, rates), np.int64(2)
    else:
        step, calls = np.minimum(cast(first_step, float), max_step), np.int64(1)
        holds &= np.less_equal(first_step, abs(end - t0))
    start = _State(t0, y0, rates, step, np.False_, filled((times.size, y0.size), 0, float), zero, calls, zero, zero, t0)
    last = loop(run.attempt, start, np.minimum(count_if(holds & run.may_go_on(start)), most), None)
    return last, holds & (last.t == end) & (last.done == times.size)


_OPTIONS = frozenset({"method", "rtol", "atol", "max_step", "first_step", "dense_output"})
_FINISHED = "The solver successfully reached the end of the integration interval."


def _solve_ivp(
    fun: Any, t_span: Any, y0: Array, room: int, t_eval: Array = None, at: Array = None, **options: Any
) -> Any:
    is_real = shaped(y0).dtype.kind != "c" and shaped(y0).size > 0
    if options.keys() - _OPTIONS or options.get("method", "RK45") not in EXPLICIT or not is_real:
        return None
    if t_eval is None and room:  # every step is wanted
        return None
    times = next((x for x in (at, t_eval) if x is not None), np.zeros(0))
    last, holds = _integrated(fun, t_span[0], t_span[1], y0, times, **options)
    result = {"nfev": last.calls, "njev": 0, "nlu": 0, "status": 0, "message": _FINISHED, "at": last.outputs}
    result |= {"count": last.steps + 1 if t_eval is None else room, "t": times, "y": last.outputs}
    is_sorted = np.all(times[1:] != times[:-1]) | (t_eval is None)
    return result | {"last_t": last.t[None], "last_y": last.y[None]}, holds & is_sorted


def _flow(
    fun: Any, t0: Array, y0: Array, times: Array, expected: Array, method: str, max_step: float, **options: Any
) -> Any:
    if "jacobian" in options or not y0.size or not times.size:
        return None
    if method not in EXPLICIT:
        method, options["most"] = "DOP853", _TRIAL_WORK // _tableau("DOP853").stages // y0.size

    def attempt(_: Any, number: Array) -> tuple[Any, Array]:
        bound = select(np.equal(number, 0), max_step, np.minimum(max_step, CAREFUL * abs(times[-1] - t0)))
        last, holds = _integrated(fun, t0, times[-1], y0, times, method, max_step=bound, **options)
        return (last.outputs, holds), holds & has_strayed(last.outputs, expected, options["rtol"], options["atol"])

    return loop(attempt, (filled((times.size, y0.size), 0, float), np.False_), 2, 2)


AS_LOOPS: dict[str, Any] = {"solve_ivp": _solve_ivp, "flow": _flow}
