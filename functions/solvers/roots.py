"""Roots and fixed points."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.functions.solvers.callbacks import (
    COUNT,
    DOUBLE,
    FLAG,
    FLOAT,
    Callback,
    as_tuple,
    like,
    scalar,
    several,
)
from tracer.functions.solvers.equations import gradient_of, same_value
from tracer.functions.solvers.forms import solver
from tracer.functions.solvers.problems import Problem
from tracer.ops.primitives.casts import as_inexact, asarray, cast
from tracer.ops.primitives.solvers.calls import with_leaves
from tracer.ops.primitives.solvers.searches import optimize
from tracer.spec import Array, Shaped, shaped

_BRACKETING = ("brentq", "brenth", "bisect", "ridder")


def result_like(kind: str = "OptimizeResult", **fields: Any) -> Any:
    result = dict.__new__(getattr(optimize, kind))
    result.update(fields)
    return result


def _report(x: Shaped) -> Any:
    return result_like("RootResults", root=x, iterations=COUNT, function_calls=COUNT, converged=FLAG)


def tied(problem: Problem, f: Callback, x: Array, success: Array = True, independent: bool = False) -> Array:
    """`x` as a root of `f`."""
    problem.require_graph(f, x)
    return problem.root(lambda z: f(asarray(z).reshape(f.specs[0].shape)[()]), x, success, independent)


def _with_report(problem: Problem, f: Callback, arguments: dict[str, Any], x: Shaped) -> Any:
    """For a solver that gives a root, or with `full_output` a root and a report."""
    if not arguments.get("full_output"):
        return tied(problem, f, problem.solve(arguments, x, is_whole=x is FLOAT), arguments.get("disp", True))
    root, report = problem.solve(arguments, (x, _report(x)))
    report["root"] = root = tied(problem, f, root, report["converged"])
    return root, report


@solver(*(f"scipy.optimize.{name}" for name in (*_BRACKETING, "toms748")))
def _bracketing(problem: Problem, f: Any, args: Any = (), **options: Any) -> Any:
    x = DOUBLE if problem.solver == "toms748" else FLOAT
    f = problem.callback(f, as_tuple(args), x, call=scalar)
    return _with_report(problem, f, {"f": f, **options}, x)


def _with_derivatives(problem: Problem, options: dict[str, Any], args: Any, x: Shaped, *names: str) -> dict[str, Any]:
    return options | {name: problem.callback(options[name], args, x) for name in names if name in options}


def _traced_for(problem: Problem, function: Any, args: Any, x: Shaped, **how: Any) -> tuple[Callback, Shaped]:
    """An iteration takes on the type of its function's result, which may be wider or complex."""
    f = problem.callback(function, args, x, **how)
    if f.body is None or (dtype := np.result_type(x.dtype, f.graph.results[0].dtype)) == x.dtype:
        return f, x
    return _traced_for(problem, function, args, Shaped(x.shape, dtype), **how)


@solver("scipy.optimize.newton")
def _newton(problem: Problem, func: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    x0 = asarray(x0)
    f, x = _traced_for(problem, func, args, like(cast(x0, np.result_type(x0.dtype, float)) if x0.size > 1 else x0))
    arguments = {"func": f, "x0": x0, **_with_derivatives(problem, options, args, x, "fprime", "fprime2")}
    if x0.size <= 1:
        return _with_report(problem, f, arguments, x)
    if not options.get("full_output"):
        return tied(problem, f, problem.solve(arguments, x), independent=True)
    flags = Shaped(x.shape, FLAG.dtype)
    found = problem.solve(arguments, (x, flags, flags))
    return with_leaves(found, {(0,): tied(problem, f, found[0], found[1], independent=True)})


@solver("scipy.optimize.root_scalar")
def _root_scalar(problem: Problem, f: Any, args: Any = (), **options: Any) -> Any:
    is_bracketed = options.get("method") in (None, *_BRACKETING) and options.get("bracket") is not None
    x = FLOAT if is_bracketed else like(asarray(options.get("x0") if options.get("x0") is not None else 0.0))
    gives_slopes = any(options.get(name) is True for name in ("fprime", "fprime2"))
    f = problem.callback(f, as_tuple(args), x, call=several if gives_slopes else scalar)
    found = problem.solve(
        {"f": f, **_with_derivatives(problem, options, as_tuple(args), x, "fprime", "fprime2")}, _report(x)
    )
    found["root"] = tied(problem, f, found["root"], found["converged"])
    return found


@solver("scipy.optimize.fsolve")
def _fsolve(problem: Problem, func: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    x = Shaped((asarray(x0).size,), DOUBLE.dtype)
    f = problem.callback(func, as_tuple(args), x)
    arguments = {
        "func": f,
        "x0": cast(asarray(x0), float),
        **_with_derivatives(problem, options, as_tuple(args), x, "fprime"),
    }
    if not options.get("full_output"):
        return tied(problem, f, problem.solve(arguments, x, is_whole=True), success=False)
    found = problem.solve(arguments, (x, {"nfev": COUNT, "fvec": x}, COUNT, None))
    found = problem.underived(found, (0,), (1, "fvec"))
    root = tied(problem, f, found[0], found[2] == 1)
    return with_leaves(found, {(0,): root, (1, "fvec"): same_value(found[1]["fvec"], f(root))})


@solver("scipy.optimize.root")
def _root(problem: Problem, fun: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    x0, method = as_inexact(x0), str(options.get("method", "hybr")).lower()
    x = Shaped((x0.size,), DOUBLE.dtype) if method in ("hybr", "lm") else like(x0)
    f = problem.callback(fun, as_tuple(args), x, call=several if options.get("jac") is True else None)
    arguments = {"fun": f, "x0": x0, **_with_derivatives(problem, options, as_tuple(args), x, "jac")}
    found = problem.underived(problem.solve(arguments, result_like(x=x, fun=x, success=FLAG)), ("x",), ("fun",))
    if shaped(found["fun"]).size > x.size:  # Levenberg-Marquardt then finds the least squares
        problem.require_graph(f, found["x"])
        found["x"] = problem.root(gradient_of(lambda z: np.sum(f(z) ** 2)), found["x"], found["success"])
    else:
        found["x"] = tied(problem, f, found["x"], found["success"])
    found["fun"] = same_value(found["fun"], f(found["x"]))
    return found


@solver("scipy.optimize.fixed_point")
def _fixed_point(problem: Problem, func: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    f, x = _traced_for(problem, func, args, like(x0 := as_inexact(x0)))
    if f.body is not None and (shape := np.broadcast_shapes(x.shape, f.graph.results[0].shape)) != x.shape:
        return _fixed_point(problem, func, np.broadcast_to(x0, shape), args, **options)
    found = problem.solve({"func": f, "x0": x0, **options}, x)
    problem.require_graph(f, found)
    return problem.root(lambda z: f(z) - z, found, success=True)


def elementwise_search(
    problem: Problem, f: Any, start: Any, args: Any, options: dict[str, Any]
) -> tuple[Callback, Any]:
    """`start` is the bracket, or its first end. It broadcasts with the other arrays, as in SciPy."""
    args = tuple(map(asarray, args if np.iterable(args) else (args,)))
    ends = [asarray(x) for x in (start if isinstance(start, list) else [start])]
    others = [asarray(x) for name, x in options.items() if name.startswith(("x", "factor")) and x is not None]
    shape = np.broadcast_shapes(*(x.shape for x in (*ends, *args, *others)))
    dtype = np.result_type(*(x.dtype for x in (*ends, *args)), 1.0)
    x, flags = Shaped(shape, dtype), Shaped(shape, FLAG.dtype)
    f = problem.callback(f, [np.broadcast_to(cast(arg, dtype), shape) for arg in args], x)
    ends = [np.broadcast_to(cast(end, dtype), shape) for end in ends]
    arguments = {"f": f, "start": ends if isinstance(start, list) else ends[0], "middle": ends[len(ends) // 2]}
    known = {"x": x, "f_x": x} if isinstance(start, list) else {"bracket": (x,) * (2 + ("minimum" in problem.solver))}
    found = problem.solve(arguments | options, result_like(success=flags, **known))
    return f, problem.underived(found, ("x",), ("f_x",))


@solver("scipy.optimize.elementwise.find_root")
def _find_root(problem: Problem, f: Any, init: Any, args: Any = (), **options: Any) -> Any:
    f, found = elementwise_search(problem, f, list(init), args, options)
    found["x"] = tied(problem, f, found["x"], found["success"], independent=True)
    found["f_x"] = same_value(found["f_x"], f(found["x"]))
    return found


@solver("scipy.optimize.elementwise.bracket_root", "scipy.optimize.elementwise.bracket_minimum")
def _bracket(problem: Problem, f: Any, xl0: Any = None, xm0: Any = None, args: Any = (), **options: Any) -> Any:
    start, options = (xl0, options) if xm0 is None else (xm0, options | {"xl0": xl0})
    return elementwise_search(problem, f, asarray(start), args, options)[1]
