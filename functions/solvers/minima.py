"""Minima and least squares."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.functions.solvers.callbacks import COUNT, DOUBLE, FLAG, Callback, as_tuple, like, several
from tracer.functions.solvers.equations import gradient_of, same_value, slack_for
from tracer.functions.solvers.forms import solver
from tracer.functions.solvers.optima import Function, Optimum, Range
from tracer.functions.solvers.problems import Problem
from tracer.functions.solvers.roots import elementwise_search, result_like
from tracer.functions.state.handing import attributes_of, with_stand_ins
from tracer.functions.state.scope import scopes
from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.solvers.calls import with_leaves
from tracer.ops.primitives.solvers.searches import optimize
from tracer.ops.primitives.validity import insist
from tracer.spec import Array, Shaped


def _fields(value: Any, *names: str) -> dict[str, Any]:
    held = attributes_of(scopes.get(), value)
    return {name: with_stand_ins(held[name]) for name in names}


def _with_value(problem: Problem, f: Callback, found: Any, x: Any, fun: Any, success: Array, **limits: Any) -> Any:
    """`found`, with the minimiser and the minimum at these two keys."""
    problem.require_graph(f, found[x])
    found = problem.underived(found, (x,), (fun,))
    optimum = Optimum(f, found[x], slack_for(success), **limits)
    return with_leaves(found, {(x,): optimum.point, (fun,): optimum.value(found[fun])})


def _minimum(objective: Function, x: Array, success: Array, bounds: tuple[Array, Array] | None = None) -> Array:
    return Optimum(objective, x, slack_for(success), bounds).point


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
    best = _minimum(f, best, True, bounds)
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


def _constraint(problem: Problem, given: Any, x: Shaped) -> tuple[dict[str, Any], Callback | None, Range]:
    """It as the solver's argument, its callback, and what it says."""
    if isinstance(given, optimize.LinearConstraint):
        fields = _fields(given, "A", "lb", "ub", "keep_feasible")
        return fields | {"type": "linear"}, None, Range(lambda z: fields["A"] @ z, fields["lb"], fields["ub"])
    if isinstance(given, optimize.NonlinearConstraint):
        fields = _fields(given, "fun", "lb", "ub", "jac", "keep_feasible") | {"type": "nonlinear"}
        if callable(hess := _fields(given, "hess")["hess"]):
            fields["hess"] = hess
        args, ends = (), (fields["lb"], fields["ub"])
    else:
        fields = dict(given)
        args, ends = fields.pop("args", ()), (0.0, 0.0 if fields["type"].lower() == "eq" else np.inf)
    fields |= {name: problem.callback(fields[name], args, x) for name in ("fun", "jac") if name in fields}
    return fields, fields["fun"], Range(fields["fun"], *ends)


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
    optimum = Optimum(_cost(f, **options), found["x"], slack_for(found["success"]), bounds)
    found.update(x=optimum.point, fun=same_value(found["fun"], f(optimum.point)), cost=optimum.value(found["cost"]))
    return found


@solver("scipy.optimize.leastsq")
def _leastsq(problem: Problem, func: Any, x0: Any, args: Any = (), Dfun: Any = None, **options: Any) -> Any:
    x0 = cast(asarray(x0), float).reshape(-1)
    f, jac = (problem.callback(x, as_tuple(args), like(x0)) for x in (func, Dfun))
    found = problem.solve(
        {"func": f, "x0": x0, "Dfun": jac, **options}, None if options.get("full_output") else (like(x0), COUNT)
    )
    problem.require_graph(f, found[0])
    best = _minimum(_cost(f), found[0], found[-1] <= 4)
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
    is_array = isinstance(xdata, list | tuple | np.ndarray) or type(xdata).__name__ == "Series"
    xdata, ydata = (problem.route(np.asarray)(x) if type(x).__name__ == "Series" else x for x in (xdata, ydata))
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
    best = _minimum(_cost(lambda p: _whitened(model(p) - ydata, sigma), **options), found[0], True, bounds)
    return with_leaves(problem.underived(found, (0,)), {(0,): best})
