"""The ODE solvers that `solve_with` may call: SciPy's own for values, and two more for derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule
from tracer.ops.primitives.solvers.calls import SOLVERS
from tracer.ops.primitives.solvers.quadrature import crossing

integrate, sparse = LazyModule("scipy.integrate"), LazyModule("scipy.sparse")

EXPLICIT = ("RK23", "RK45", "DOP853")
MOST_CROSSINGS = 10_000
"""Past this many, a solution is taken to slide along a switch, where it has no derivative that we can find."""
DENSE = 150
"""The most unknowns for which LSODA, with its own dense Jacobian, beats a sparse solver in Python."""

Function = Callable[..., Any]


def _padded(rows: Any, room: int, *shape: int) -> np.ndarray:
    rows = np.reshape(rows, (-1, *shape))[:room]
    return np.concatenate([rows, np.zeros((room - len(rows), *shape), rows.dtype)])


def _event(function: Function, **attributes: Any) -> Function:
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


def _flow(
    fun: Function,
    t0: float,
    y0: np.ndarray,
    times: np.ndarray,
    method: str,
    levels: Function | None = None,
    reset: Function | None = None,
    jacobian: Function | None = None,
    **options: Any,
) -> np.ndarray:
    """The state at each time, or NaN from where the solver fails. Where `levels` change, it is `reset`."""
    stepper, more = _stepper(method, len(y0), jacobian and functools.partial(_whole, jacobian))
    states, ahead = np.full((len(times), len(y0)), np.nan), np.sign(times[-1] - t0) * (times - t0)
    states[times == t0], done = y0, np.searchsorted(ahead, 0, "right")
    t, y = float(t0), y0
    for _ in range(MOST_CROSSINGS if np.all(np.isfinite(y0)) else 0):
        solver, before, restarts = stepper(fun, t, y, times[-1], **options, **more), levels and levels(t, y), False
        while done < len(times) and not restarts:
            if not _advances(solver):
                return states
            t, restarts = solver.t, levels is not None and bool(np.any(levels(solver.t, solver.y) != before))
            if restarts:
                path = solver.dense_output()
                t_before, t = crossing(lambda t: levels(t, path(t)), before, solver.t_old, t)  # type: ignore[misc]  # noqa: B023
                y = reset(t_before, path(t_before), t, path(t))  # type: ignore[misc]
            if (reached := np.searchsorted(ahead, abs(t - t0), "right")) > done:
                states[done:reached], done = solver.dense_output()(times[done:reached]).T, reached
        if done == len(times) or not np.all(np.isfinite(y)):
            break
    return states


def _adjoint(
    fun: Function,
    pullback: Function,
    t0: float,
    y0: np.ndarray,
    times: np.ndarray,
    seeds: np.ndarray,
    size: int,
    method: str,
    atol: Any,
    jacobian: Function | None = None,
    **options: Any,
) -> np.ndarray:
    """The cotangent of the first state and then those of the parameters, `size` numbers in all, or NaN.

    `pullback` gives their rates, from a time, the state there and its cotangent.
    """
    n, total, scale = len(y0), np.zeros(size), np.max(np.abs(seeds), initial=0)
    if not 0 < scale < np.inf or times[-1] == t0:
        total[:n] = seeds.sum(0)
        return total
    stepper, more = _stepper(method, n, jacobian and functools.partial(_whole, jacobian))
    there = integrate.solve_ivp(fun, (t0, times[-1]), y0, stepper, dense_output=True, atol=atol, **options, **more)
    if not there.success:
        return total + np.nan

    def transposed(t: float, _: np.ndarray) -> Any:
        block = _whole(jacobian, t, there.sol(t))  # type: ignore[arg-type]
        return sparse.block_diag([-block.T, sparse.csc_array((size - n, size - n))], format="csc")

    stepper, more = _stepper(method, size, jacobian and transposed)
    seeded = np.flatnonzero(np.any(seeds, axis=1))[::-1]
    for row, end in zip(seeded, [*times[seeded[1:]], t0], strict=True):
        total[:n] += seeds[row] / scale
        if times[row] != end:
            back = stepper(
                lambda t, z: -pullback(t, there.sol(t), z[:n]),
                *(times[row], total, end),
                atol=options["rtol"] * 1e-3,
                **options,
                **more,
            )
            while back.status == "running":
                if not _advances(back):
                    return total + np.nan
            total = back.y
    return total * scale  # type: ignore[no-any-return]


SOLVERS.update(solve_ivp=_solve_ivp, odeint=lambda **x: integrate.odeint(**x), flow=_flow, adjoint=_adjoint)
