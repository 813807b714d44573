"""Minima and least squares. The equation is that the gradient vanishes, but for the bounds and the constraints that
hold the solution back."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.errors import TracerError
from tracer.functions.solvers.callbacks import Callback, like
from tracer.functions.solvers.problems import Problem, same_value, solver
from tracer.functions.solvers.roots import (
    COUNT,
    DOUBLE,
    FLAG,
    as_tuple,
    elementwise_search,
    gradient_of,
    result_like,
    several,
)
from tracer.functions.state.handing import attributes_of, with_stand_ins
from tracer.functions.state.scope import scopes
from tracer.grads.rules.solvers.solutions import joined
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import asarray, cast, stop_gradient_op
from tracer.ops.primitives.solvers.calls import with_leaves
from tracer.ops.primitives.solvers.searches import optimize
from tracer.ops.primitives.validity import insist
from tracer.spec import Array, Shaped, shaped

Function = Callable[[Array], Array]

_NEAR = 1e-3
"""Interior methods stop short of a bound. One that is this near, as a share of its size, may hold the solution back."""


class _Range(NamedTuple):
    """`low <= function(x) <= high`."""

    function: Function
    low: Array
    high: Array


def _nearest(value: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
    """Whether the nearer end is the upper one, whether it is near, and whether it is both ends."""
    value, low, high = map(stop_gradient_op, (value, low, high))
    is_upper = high - value < value - low
    is_near = np.where(is_upper, high - value, value - low) <= _NEAR * (1 + abs(value))
    return is_upper, is_near, np.equal(low, high) & is_near


def _minimum(
    problem: Problem,
    objective: Function,
    x: Array,
    success: Array,
    bounds: tuple[Array, Array] | None = None,
    ranges: Sequence[_Range] = (),
) -> Array:
    if bounds is None and not ranges:
        return problem.root(gradient_of(objective), x, success)
    point = cast(x, float).reshape(-1)
    low, high = (np.broadcast_to(cast(asarray(end), float), point.shape) for end in bounds or (-np.inf, np.inf))

    def shaped_like(z: Array) -> Array:
        return z.reshape(shaped(x).shape)[()]

    def values(z: Array) -> Array:
        return joined([np.zeros(0), *(asarray(each.function(shaped_like(z))) for each in ranges)])

    def forces(z: Array, multipliers: Array) -> Array:
        return gradient_of(lambda z: np.sum(objective(shaped_like(z))) - multipliers @ values(z))(z)

    with np.errstate(all="ignore"):
        at_top, near_bound, is_fixed = _nearest(point, low, high)
        multipliers, is_active, targets = _multipliers(point, near_bound, forces, values, ranges)
        # A bound holds the solution back if the objective still falls there.
        on_bounds = stop_gradient_op(np.where(near_bound, np.where(at_top, high, low), point))
        push = stop_gradient_op(forces(on_bounds, multipliers))
        is_held = is_fixed | (near_bound & np.where(at_top, push < 0, push > 0))

    def conditions(unknowns: Array) -> Array:
        z, multipliers = unknowns[: point.size], unknowns[point.size :]
        first = np.where(is_held, z - np.where(at_top, high, low), forces(z, multipliers))
        return joined([first, np.where(is_active, values(z) - targets, multipliers)])

    return same_value(x, problem.root(conditions, joined([point, multipliers]), success)[: point.size])


def _multipliers(
    x: Array, near_bound: Array, forces: Callable[..., Array], values: Function, ranges: Sequence[_Range]
) -> tuple[Array, Array, Array]:
    """For each constraint: its multiplier, whether it holds the solution back, and the end that it is at."""
    if not ranges:
        return np.zeros(0), np.zeros(0, bool), np.zeros(0)
    sizes = [asarray(each.function(x)).size for each in ranges]
    low, high = (
        joined([np.broadcast_to(cast(asarray(each[end]), float), (n,)) for each, n in zip(ranges, sizes, strict=True)])
        for end in (1, 2)
    )
    at_top, is_near, is_equality = _nearest(values(x), low, high)
    gradient = stop_gradient_op(forces(x, np.zeros(low.size)))
    normals = stop_gradient_op(gradient - map_flat(lambda unit: [forces(x, unit)], [np.eye(low.size)], [True])[0])
    found = np.linalg.pinv((normals * is_near[:, None] * ~near_bound).T) @ gradient
    is_active = is_equality | (is_near & np.where(at_top, found < 0, found > 0))
    return np.where(is_active, found, 0.0), is_active, np.where(at_top, high, low)


def _fields(value: Any, *names: str) -> dict[str, Any]:
    held = attributes_of(scopes.get(), value)
    return {name: with_stand_ins(held[name]) for name in names}


def _with_value(problem: Problem, f: Callback, found: Any, x: Any, fun: Any, success: Array, **limits: Any) -> Any:
    """`found`, with the minimiser and the minimum at these two keys."""
    problem.require_graph(f, found[x])
    found = problem.underived(found, (x,), (fun,))
    best = _minimum(problem, f, found[x], success, **limits)
    return with_leaves(found, {(x,): best, (fun,): same_value(found[fun], f(best))})


@solver("scipy.optimize.minimize_scalar")
def _minimize_scalar(problem: Problem, fun: Any, args: Any = (), **options: Any) -> Any:
    f = problem.callback(fun, as_tuple(args), DOUBLE)
    blank = result_like(x=DOUBLE, fun=DOUBLE, success=FLAG, nfev=COUNT, nit=COUNT)
    found = problem.solve({"fun": f, **options}, blank)
    bounds = options.get("bounds")
    return _with_value(
        problem, f, found, "x", "fun", found["success"], bounds=None if bounds is None else tuple(bounds)
    )


@solver(*(f"scipy.optimize.{name}" for name in ("golden", "brent", "fminbound", "fmin")))
def _older_interface(problem: Problem, func: Any, args: Any = (), **options: Any) -> Any:
    x = DOUBLE
    if problem.solver == "fmin":
        options = {"disp": True} | options | {"x0": asarray(options["x0"])}
        x = Shaped((options["x0"].size,), DOUBLE.dtype)
    f = problem.callback(func, args, x)
    arguments = {"func": f, **options}
    bounds = (options["x1"], options["x2"]) if "x1" in options else None
    if options.get("full_output"):
        return _with_value(problem, f, problem.solve(arguments, (x, DOUBLE, COUNT)), 0, 1, True, bounds=bounds)
    found = problem.solve(arguments, x)
    problem.require_graph(f, best := found[0] if options.get("retall") else found)
    best = _minimum(problem, f, best, True, bounds)
    return with_leaves(problem.underived(found, (0,)), {(0,): best}) if options.get("retall") else best


@solver("scipy.optimize.elementwise.find_minimum")
def _find_minimum(problem: Problem, f: Any, init: Any, args: Any = (), **options: Any) -> Any:
    f, found = elementwise_search(problem, f, list(init), args, options)
    problem.require_graph(f, found["x"])
    found["x"] = problem.root(gradient_of(f), found["x"], found["success"], independent=True)
    found["f_x"] = same_value(found["f_x"], f(found["x"]))
    return found


def _ends(bounds: Any) -> tuple[Array, Array]:
    """From a `Bounds`, or from a lower and an upper array."""
    low, high = _fields(bounds, "lb", "ub").values() if isinstance(bounds, optimize.Bounds) else bounds
    return cast(asarray(low), float), cast(asarray(high), float)


def _constraint(problem: Problem, given: Any, x: Shaped) -> tuple[dict[str, Any], Callback | None, _Range]:
    """It as the solver's argument, its callback, and what it says."""
    if isinstance(given, optimize.LinearConstraint):
        fields = _fields(given, "A", "lb", "ub", "keep_feasible")
        return fields | {"type": "linear"}, None, _Range(lambda z: fields["A"] @ z, fields["lb"], fields["ub"])
    if isinstance(given, optimize.NonlinearConstraint):
        fields = _fields(given, "fun", "lb", "ub", "jac", "keep_feasible") | {"type": "nonlinear"}
        if callable(hess := _fields(given, "hess")["hess"]):
            fields["hess"] = hess
        args, ends = (), (fields["lb"], fields["ub"])
    else:
        fields = dict(given)
        args, ends = fields.pop("args", ()), (0.0, 0.0 if fields["type"].lower() == "eq" else np.inf)
    fields |= {name: problem.callback(fields[name], args, x) for name in ("fun", "jac") if name in fields}
    return fields, fields["fun"], _Range(fields["fun"], *ends)


@solver("scipy.optimize.minimize")
def _minimize(
    problem: Problem, fun: Any, x0: Any, args: Any = (), bounds: Any = None, constraints: Any = (), **options: Any
) -> Any:
    x0, args = np.atleast_1d(asarray(x0)), as_tuple(args)
    x = Shaped(x0.shape, DOUBLE.dtype)
    f = problem.callback(fun, args, x, call=several if options.get("jac") is True else None)
    for name, specs in (("jac", [x]), ("hess", [x]), ("hessp", [x, x])):
        options |= {name: problem.callback(options[name], args, *specs)} if name in options else {}
    if bounds is not None:
        more = _fields(bounds, "keep_feasible") if isinstance(bounds, optimize.Bounds) else {}
        if not more:
            ends = enumerate((-np.inf, np.inf))
            bounds = [[none if pair[k] is None else pair[k] for pair in bounds] for k, none in ends]
        bounds = _ends(bounds)
        options["bounds"] = {"lb": bounds[0], "ub": bounds[1], **more}
    listed = [] if constraints is None else constraints if isinstance(constraints, list | tuple) else [constraints]
    parts = [_constraint(problem, each, x) for each in listed]
    arguments = {"fun": f, "x0": x0, "constraints": [part[0] for part in parts], **options}
    found = problem.solve(arguments, result_like(x=x, fun=DOUBLE, success=FLAG, nfev=COUNT))
    for callback in filter(None, (part[1] for part in parts)):
        problem.require_graph(callback, found["x"])
    return _with_value(problem, f, found, "x", "fun", found["success"], bounds=bounds, ranges=[x[2] for x in parts])


_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _cost(residuals: Function, loss: Any = "linear", f_scale: Any = 1.0, **_: Any) -> Function:
    if callable(loss):
        raise TracerError("a fit with a `loss` of your own has no derivative.", "Minimise its sum with `minimize`.")
    return lambda x: f_scale**2 * np.sum(_LOSSES[loss]((residuals(x) / f_scale) ** 2)) / 2


def _bounds_in(options: dict[str, Any]) -> tuple[Array, Array] | None:
    if "bounds" not in options:
        return None
    options["bounds"] = list(bounds := _ends(options["bounds"]))
    return bounds


@solver("scipy.optimize.least_squares")
def _least_squares(problem: Problem, fun: Any, x0: Any, args: Any = (), kwargs: Any = None, **options: Any) -> Any:
    x0, bounds = np.atleast_1d(cast(asarray(x0), float)), _bounds_in(options)
    named = scopes.get().contents(kwargs or {})
    f, jac = (problem.callback(x, args, like(x0), named=named) for x in (fun, options.get("jac", "2-point")))
    blank = result_like(x=like(x0), cost=DOUBLE, success=FLAG, status=COUNT, nfev=COUNT)
    blank.update({"fun": Shaped((f.graph.results[0].size,), DOUBLE.dtype)} if f.body else {})
    found = problem.underived(
        problem.solve(options | {"fun": f, "x0": x0, "jac": jac}, blank), ("x",), ("fun",), ("cost",)
    )
    problem.require_graph(f, found["x"])
    found["x"] = x = _minimum(problem, cost := _cost(f, **options), found["x"], found["success"], bounds)
    found.update(fun=same_value(found["fun"], f(x)), cost=same_value(found["cost"], cost(x)))
    return found


@solver("scipy.optimize.leastsq")
def _leastsq(problem: Problem, func: Any, x0: Any, args: Any = (), Dfun: Any = None, **options: Any) -> Any:
    x0 = cast(asarray(x0), float).reshape(-1)
    f, jac = (problem.callback(x, as_tuple(args), like(x0)) for x in (func, Dfun))
    found = problem.solve(
        {"func": f, "x0": x0, "Dfun": jac, **options}, None if options.get("full_output") else (like(x0), COUNT)
    )
    problem.require_graph(f, found[0])
    best = _minimum(problem, _cost(f), found[0], found[-1] <= 4)
    return with_leaves(problem.underived(found, (0,)), {(0,): best})


def _whitened(residuals: Array, sigma: Array) -> Array:
    if sigma is None:
        return residuals
    return (
        np.linalg.solve(np.linalg.cholesky(sigma), residuals)
        if sigma.ndim == 2 and sigma.size > 1
        else residuals / sigma
    )


@solver("scipy.optimize.curve_fit")
def _curve_fit(problem: Problem, f: Any, xdata: Any, ydata: Any, **options: Any) -> Any:
    is_array = isinstance(xdata, list | tuple | np.ndarray)
    xdata, ydata = cast(asarray(xdata), float) if is_array else xdata, cast(asarray(ydata), float)
    sigma = None if options.get("sigma") is None else asarray(options["sigma"])
    if options.get("nan_policy") == "omit":
        kept = ~(np.isnan(xdata).reshape(-1, ydata.size).any(0) | np.isnan(ydata))
        xdata, ydata = xdata[..., kept], ydata[kept]
        sigma = sigma if sigma is None or not sigma.ndim else sigma[kept] if sigma.ndim == 1 else sigma[kept][:, kept]
    elif is_array and options.get("check_finite") is not False:
        insist(np.isfinite(xdata), "array must not contain infs or NaNs")
    if options.get("p0") is None:
        names = inspect.signature(f).parameters.values()
        count = sum(x.kind <= x.POSITIONAL_OR_KEYWORD for x in names) - 1
    else:
        options["p0"] = np.atleast_1d(asarray(options["p0"]))
        count = options["p0"].size
    x, bounds = Shaped((max(count, 0),), DOUBLE.dtype), _bounds_in(options)
    model, jac = (problem.callback(g, (), x, call=lambda g, p: g(xdata, *p)) for g in (f, options.pop("jac", None)))
    arguments = options | {"f": model, "jac": jac, "ydata": ydata, "sigma": sigma, "count": count, "nan_policy": None}
    found = problem.solve(arguments, None if options.get("full_output") else (x, Shaped((count, count), x.dtype)))
    problem.require_graph(model, found[0])
    best = _minimum(problem, _cost(lambda p: _whitened(model(p) - ydata, sigma), **options), found[0], True, bounds)
    return with_leaves(problem.underived(found, (0,)), {(0,): best})
