"""Integrals of functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.functions.solvers.callbacks import FLOAT, Callback, as_tuple, scalar
from tracer.functions.solvers.equations import as_real, equation, from_real, same_value
from tracer.functions.solvers.forms import solver
from tracer.functions.solvers.problems import Problem
from tracer.functions.state.scope import scopes
from tracer.interop.lazy import LazyModule, scipy_is_before
from tracer.ops.primitives.casts import asarray, cast, operand, stop_gradient_op
from tracer.ops.primitives.solvers.calls import with_leaves
from tracer.ops.primitives.solvers.solutions import integral_op
from tracer.ops.primitives.validity import insist
from tracer.spec import Array, Shaped, shaped
from tracer.tensor import has_derivative, is_traced, reveal

special = LazyModule("scipy.special")


def _limit(value: Any) -> Array:
    return cast(asarray(value), float).reshape(())[()]


def _for_derivative(options: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    """The options that the derivative's own integrals need, as constants."""
    if options.get("wvar") is not None and has_derivative(asarray(options["wvar"])):
        raise TracerError("`quad` has no derivative in `wvar`.", "Make the weight a factor of the integrand.")
    given = ((name, options.get(name)) for name in ("epsabs", "epsrel", "limit", "wvar"))
    kept = [(name, np.asarray(reveal(stop_gradient_op(asarray(x)))).tolist()) for name, x in given if x is not None]
    kept += [("weight", options["weight"])] if options.get("weight") else []
    return tuple((name, tuple(x) if type(x) is list else x) for name, x in kept)


def _tied(problem: Problem, f: Callback, found: Any, a: Array, b: Array, options: dict[str, Any]) -> Any:
    """`found`, whose first element is the integral. An estimate of its error counts as a constant."""
    problem.require_graph(f)
    spec, value = shaped(found[0]), cast(as_real(found[0]), float)
    graph, captures = equation(lambda x: cast(as_real(cast(f(x), spec.dtype)), float).reshape(value.shape)[()], FLOAT)
    if not any(map(is_traced, (a, b, *captures))):
        return found
    points = stop_gradient_op(cast(asarray([] if options.get("points") is None else options["points"]), float))
    attrs = {"integrand": graph, "options": _for_derivative(options), "engine": problem.engine}
    tied = integral_op(value, a, b, points, *captures, **attrs)
    return with_leaves(found, {(0,): same_value(found[0], from_real(tied, spec))})


@solver("scipy.integrate.quad")
def _quad(problem: Problem, func: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    f, a, b = problem.callback(func, as_tuple(args), FLOAT, call=scalar), _limit(a), _limit(b)
    options = {name: x for name, x in options.items() if x is not None and (name != "full_output" or x)}
    number = shaped(0j) if options.get("complex_func") else FLOAT
    found = problem.solve({"func": f, "a": a, "b": b, **options}, (number, number), "full_output" not in options)
    return _tied(problem, f, found, a, b, options)


@solver("scipy.integrate.quad_vec")
def _quad_vec(problem: Problem, f: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    f, a, b = problem.callback(f, as_tuple(args), FLOAT), _limit(a), _limit(b)
    like = f.body and (Shaped(f.graph.results[0].shape, np.result_type(f.graph.results[0].dtype, 1.0)), FLOAT)
    found = problem.solve({"f": f, "a": a, "b": b, **options}, like)
    return _tied(problem, f, found, a, b, {"epsabs": 1e-14, "epsrel": 1e-8} | options | {"limit": None})


@solver("scipy.integrate.fixed_quad")
def _fixed_quad(problem: Problem, func: Any, a: Any, b: Any, args: Any = (), n: int = 5) -> Any:
    """A fixed rule is an ordinary sum, and has the derivative of that."""
    nodes, weights = special.roots_legendre(int(n))
    if not scipy_is_before("1.18.0"):  # since then, the limits decide the precision
        dtype = np.result_type(*map(operand, (a, b)), 0.0)
        nodes, weights, a, b = (
            nodes.astype(dtype).real,
            weights.astype(dtype),
            cast(operand(a), dtype),
            cast(operand(b), dtype),
        )
    insist(~(np.isinf(a) | np.isinf(b)), "Gaussian quadrature is only available for finite limits.")
    half = (b - a) / 2.0
    return half * np.sum(
        weights * asarray(problem.route(func)(half * (nodes + 1) + a, *scopes.get().contents(args))), -1
    ), None


def _nested(problem: Problem, func: Any, ranges: list[Any], args: Any, options: list[Any]) -> Any:
    """The last range is the outermost. Each other is a function of the variables outside it."""
    extra = tuple(scopes.get().contents(args or ()))

    def over(depth: int, *outer: Array) -> Any:
        def integrand(x: Array) -> Any:
            return over(depth - 1, x, *outer)[0] if depth else problem.route(func)(x, *outer, *extra)

        inner = problem if depth == len(ranges) - 1 else Problem(problem.name, problem.route, lambda: True)
        inner.solver = "quad"
        return _quad(inner, integrand, *ranges[depth](*outer), **options[depth](*outer))

    return over(len(ranges) - 1)


def _of_outer(problem: Problem, given: Any, *extra: Any) -> Callable[..., Any]:
    return lambda *outer: problem.route(given)(*outer, *extra) if callable(given) else given


@solver("scipy.integrate.dblquad", "scipy.integrate.tplquad")
def _multiple(problem: Problem, func: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    def between(low: str, high: str) -> Callable[..., Any]:
        ends = [_of_outer(problem, options.pop(name)) for name in (low, high)]
        return lambda *outer: [end(*reversed(outer)) for end in ends]

    ranges = [between(*names) for names in (("qfun", "rfun"), ("gfun", "hfun")) if names[0] in options]
    return _nested(problem, func, [*ranges, lambda: (a, b)], args, [lambda *_: options] * (len(ranges) + 1))


@solver("scipy.integrate.nquad")
def _nquad(
    problem: Problem, func: Any, ranges: Any, args: Any = None, opts: Any = None, full_output: bool = False
) -> Any:
    if full_output:
        problem.require_no_derivative("`full_output`")
    opts = [opts or {}] * len(ranges) if opts is None or isinstance(opts, dict) else opts
    ranges, opts = ([_of_outer(problem, x, *args or ()) for x in each] for each in (ranges, opts))
    return _nested(problem, func, ranges, args, opts)
