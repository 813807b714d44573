"""The ODE solvers that `solve_with` may call: SciPy's own for values, and two more for derivatives."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule
from tracer.ops.primitives.solvers.calls import SOLVERS
from tracer.ops.primitives.solvers.quadrature import crossing
from tracer.spec import Array

integrate, sparse = LazyModule("scipy.integrate"), LazyModule("scipy.sparse")

EXPLICIT = ("RK23", "RK45", "DOP853")
STALL, MOST_STALLS = 1e-6, 1000
"""A solution that often meets a switch within this share of the span after the last one slides along it, and has no
derivative that we can find."""
CAREFUL = 1e-3
"""The longest step, as a share of the span, for a second attempt."""
DENSE = 150
"""The most unknowns for which LSODA, with its own dense Jacobian, beats a sparse solver in Python."""

Function = Callable[..., Any]


def _padded(rows: Any, room: int, *shape: int) -> np.ndarray:
    rows = np.reshape(rows, (-1, *shape))[:room]
    return np.concatenate([rows, np.zeros((room - len(rows), *shape), rows.dtype)])


def _event(function: Function, **attributes: Any) -> Function:
    """A copy of `function` with `terminal` and `direction` as attributes, where SciPy looks for them."""
    event = functools.partial(function)
    vars(event).update(attributes)
    return event


def _solve_ivp(room: int, events: Sequence[Any] = (), event_room: int = 0, at: Any = None, **arguments: Any) -> Any:
    """The result in arrays of fixed size, each with a count. `at` are times to ask the dense solution for."""
    found = integrate.solve_ivp(events=[_event(**x) for x in events] or None, **arguments)
    size = len(arguments["y0"])
    t, y = np.asarray(found.t, float), np.reshape(found.y, (size, -1)).T
    return {
        **{name: found[name] for name in ("nfev", "njev", "nlu", "status", "message", "sol")},
        "count": len(t),
        "t": _padded(t, room),
        "y": _padded(y, room, size),
        "last_t": _padded(t[-1:], 1),
        "last_y": _padded(y[-1:], 1, size),
        "at": None if at is None else found.sol(at).T,
        "events": [
            {"count": len(t), "t": _padded(t, event_room), "y": _padded(y, event_room, size)}
            for t, y in zip(found.t_events or (), found.y_events or (), strict=True)
        ],
    }


def _whole(jacobian: Function, t: float, y: np.ndarray) -> Any:
    """`jacobian` gives one of the equal blocks on the diagonal, which are enough for Newton's method to converge."""
    found = jacobian(t, y)
    block = (
        sparse.csc_array((found[0], found[1:3]), (found[3],) * 2) if type(found) is tuple else sparse.csc_array(found)
    )
    return sparse.kron(sparse.eye_array(len(y) // block.shape[0]), block, format="csc")


def _stepper(method: str, size: int, jacobian: Function | None) -> tuple[Any, dict[str, Any]]:
    """Any stiff method will do for a derivative, so we take the fastest."""
    if method in EXPLICIT:
        return getattr(integrate, method), {}
    return (integrate.LSODA, {}) if size <= DENSE or jacobian is None else (integrate.BDF, {"jac": jacobian})


def _advances(solver: Any) -> bool:
    """Take a step. At a singularity, LSODA goes on for ever without moving."""
    return solver.step() is None and solver.t != solver.t_old and bool(np.all(np.isfinite(solver.y)))


def has_strayed(states: Array, expected: Array, rtol: Array, atol: Array) -> Array:
    """Whether a solve for a derivative has left the path of the value's, as by stepping over a pulse."""
    size = expected.shape[1]
    return np.any(abs(states[:, :size] - expected) > np.sqrt(rtol) * np.max(abs(expected), 0) + 100 * atol[:size])


def _steps(
    fun: Function, t: float, y: np.ndarray, end: float, stepper: Any, levels: Any, reset: Any, **options: Any
) -> Iterator[tuple[float, Function, bool]]:
    """For each step: its end, what makes its interpolant, and whether it was cut short where `levels` change. The
    state is then `reset`. They stop early if the solver fails."""
    span, stalls = abs(end - t), 0
    while t != end and stalls < MOST_STALLS and np.all(np.isfinite(y)) and np.all(np.isfinite(fun(t, y))):
        solver, start, before, crosses = stepper(fun, t, y, end, **options), t, levels and levels(t, y), False
        while t != end and not crosses:
            if not _advances(solver):
                return
            t, crosses = solver.t, levels is not None and bool(np.any(levels(solver.t, solver.y) != before))
            if crosses:
                path = solver.dense_output()
                t_before, t = crossing(lambda t: levels(t, path(t)), before, solver.t_old, t)  # noqa: B023
                y = path(t) if reset is None else reset(t_before, path(t_before), t, path(t))
            yield t, solver.dense_output, crosses
        stalls += abs(t - start) < STALL * span


def _forwards(
    fun: Function,
    t0: float,
    y0: np.ndarray,
    times: np.ndarray,
    expected: np.ndarray,
    method: str,
    levels: Function | None = None,
    reset: Function | None = None,
    jacobian: Function | None = None,
    keeps: bool = False,
    **options: Any,
) -> tuple[np.ndarray, list[tuple[float, Function, bool]], float]:
    """The state at each time, or NaN from where the solver fails; the steps, if it `keeps` them; and their bound."""
    stepper, more = _stepper(method, len(y0), jacobian and functools.partial(_whole, jacobian))
    ahead, bound = np.sign(times[-1] - t0) * (times - t0), options.pop("max_step")
    for max_step in dict.fromkeys([bound, min(bound, CAREFUL * ahead[-1])]):
        states, kept = np.full((len(times), len(y0)), np.nan), []
        states[times == t0], done = y0, np.searchsorted(ahead, 0, "right")
        steps = _steps(fun, float(t0), y0, times[-1], stepper, levels, reset, max_step=max_step, **options, **more)
        for t, interpolant, crosses in steps:
            if (reached := np.searchsorted(ahead, abs(t - t0), "right")) > done:
                states[done:reached], done = interpolant()(times[done:reached]).T, reached
            kept += [(t, interpolant(), crosses)] if keeps else []
        if not has_strayed(states, expected, options["rtol"], options["atol"]):
            break
        stepper = integrate.BDF if stepper is integrate.LSODA else stepper  # which fails on the faint edge of a pulse
    return states, kept, max_step


def _backwards(
    pullback: Function,
    path: Any,
    seeds: dict[float, Array],
    size: int,
    stepper: Any,
    keeps: bool = False,
    **options: Any,
) -> tuple[np.ndarray, Any]:
    """The first `size` cotangents at the last of the times in `seeds`, or NaN, and their path if it `keeps` that."""
    stops = list(seeds)
    n, total, kept = len(seeds[stops[0]]), np.zeros(size), []

    def rates(t: float, z: np.ndarray) -> Any:
        return -pullback(t, path(t), z[:n])[:size]

    for start, end in itertools.pairwise(stops):
        total[:n] += seeds[start]
        t, interpolant = start, None
        for t, interpolant, _ in _steps(rates, start, total, end, stepper, None, None, **options):
            kept += [(t, interpolant())] if keeps else []
        if t != end or interpolant is None:
            return total + np.nan, None
        total = interpolant()(end)
    total[:n] += seeds[stops[-1]]
    times, pieces = [stops[0], *(t for t, _ in kept)], [piece for _, piece in kept]
    return total, integrate.OdeSolution(times, pieces) if kept else None


def _by_pieces(summed: Function, rows: int, cuts: np.ndarray, path: Any, cotangents: Any, order: int) -> Any:
    """The integral of the rates of all the cotangents, by a Gauss rule from each cut or step to the next."""
    ends = np.unique(np.clip(np.concatenate([cuts, path.ts, cotangents.ts]), cotangents.t_min, cotangents.t_max))
    (nodes, weights), halves = np.polynomial.legendre.leggauss(order), np.diff(ends)[:, None] / 2
    times, weights = (ends[:-1, None] + halves * (1 + nodes)).ravel(), (halves * weights).ravel()
    times, weights = np.pad(times, (0, -times.size % rows), "edge"), np.pad(weights, (0, -times.size % rows))
    batches = zip(times.reshape(-1, rows), weights.reshape(-1, rows) * np.sign(path.ts[-1] - path.ts[0]), strict=True)
    return sum(summed(t, path(t).T, (cotangents(t) * w).T) for t, w in batches)


def _adjoint(
    pullback: Function, seeds: np.ndarray, size: int, summed: Any = None, rows: int = 0, cuts: Any = (), **problem: Any
) -> np.ndarray:
    """The cotangent of the first state and then those of the parameters, `size` numbers in all, or NaN.

    `pullback` gives their rates, from a time, the state there and its cotangent. `summed` gives their sum over so many
    `rows` of those. The parameters' rates jump at the `cuts`, so it is best to integrate them after the solve.
    """
    t0, times, jacobian, rtol = problem["t0"], problem["times"], problem.get("jacobian"), problem["rtol"]
    n, total, scale = seeds.shape[1], np.zeros(size), np.max(np.abs(seeds), initial=0)
    if scale == 0 or times[-1] == t0:
        total[:n] = seeds.sum(0)
        return total
    if not np.isfinite(scale):
        return total + np.nan
    states, steps, max_step = _forwards(**problem, keeps=True)
    if np.isnan(states).any():
        return total + np.nan
    path = integrate.OdeSolution([t0, *(t for t, _, _ in steps)], [interpolant for _, interpolant, _ in steps])
    seeded, atol = times[np.any(seeds, axis=1)], rtol * 1e-3
    switches = (t for t, _, crosses in steps if crosses and abs(t - t0) < abs(seeded[-1] - t0))
    stops = sorted({float(t0), *seeded, *switches}, key=lambda t: -abs(t - t0))
    jumps = {t: seeds[times == t].sum(0) / scale for t in stops}

    def solved(size: int, keeps: bool = False) -> tuple[np.ndarray, Any]:
        def transposed(t: float, _: np.ndarray) -> Any:
            block = _whole(jacobian, t, path(t))  # type: ignore[arg-type]
            return sparse.block_diag([-block.T, sparse.csc_array((size - n, size - n))], format="csc")

        stepper, more = _stepper(problem["method"], size, jacobian and transposed)
        return _backwards(pullback, path, jumps, size, stepper, keeps, rtol=rtol, atol=atol, max_step=max_step, **more)

    first, cotangents = solved(n, keeps=True) if summed else (None, None)
    if cotangents is not None:
        coarse, fine = (_by_pieces(summed, rows, cuts, path, cotangents, order) for order in (4, 6))
        # The solve may have stepped over a pulse in the table, which the pieces cannot.
        sizes = np.max(abs(cotangents(cotangents.ts)), 1)
        missed = abs(fine[:n] + sum(jumps.values()) - first) > np.sqrt(rtol) * sizes + atol
        if np.all((abs(fine - coarse) <= atol + rtol * abs(fine))[n:]) and not missed.any():
            return np.concatenate([first, fine[n:]]) * scale  # type: ignore[no-any-return]
    return solved(size)[0] * scale  # type: ignore[no-any-return]


SOLVERS.update(
    solve_ivp=_solve_ivp,
    odeint=lambda **arguments: integrate.odeint(**arguments),
    flow=lambda **arguments: _forwards(**arguments)[0],
    adjoint=_adjoint,
)
