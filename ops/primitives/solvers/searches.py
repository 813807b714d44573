"""The root finders and minimisers that `solve_with` may call. Most are SciPy's own, as they are."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule
from tracer.ops.primitives.solvers.calls import SOLVERS

optimize, elementwise = LazyModule("scipy.optimize"), LazyModule("scipy.optimize.elementwise")


def _as_it_is(name: str, /, **arguments: Any) -> Any:
    return getattr(optimize, name)(**arguments)


for _name in """
    brentq brenth bisect ridder toms748 newton root_scalar fsolve root fixed_point
    minimize_scalar golden brent fminbound fmin least_squares leastsq
    """.split():
    SOLVERS[_name] = functools.partial(_as_it_is, _name)


def _constraint(type: str, **fields: Any) -> Any:
    classes = {"linear": optimize.LinearConstraint, "nonlinear": optimize.NonlinearConstraint}
    return classes[type](**fields) if type in classes else {"type": type, **fields}


def _minimize(bounds: Any = None, constraints: Any = (), **arguments: Any) -> Any:
    limits = bounds and optimize.Bounds(**bounds)
    return optimize.minimize(bounds=limits, constraints=[_constraint(**x) for x in constraints], **arguments)


def _curve_fit(f: Callable[..., Any], count: int, jac: Any = None, **arguments: Any) -> Any:
    """The callbacks take the `count` parameters alone, as one array."""

    def of_data(callback: Any) -> Any:
        def model(_: None, *parameters: float) -> Any:
            return callback(np.array(parameters))

        # Without `p0`, SciPy counts the parameters in the model's signature.
        names = (inspect.Parameter(f"p{k}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for k in range(count + 1))
        model.__signature__ = inspect.Signature(list(names))  # type: ignore[attr-defined]
        return model if callable(callback) else callback

    return optimize.curve_fit(of_data(f), None, jac=of_data(jac), **arguments)


def _elementwise(name: str, /, f: Callable[..., Any], start: Any, middle: Any, **arguments: Any) -> Any:
    """SciPy asks only for the elements that it is still working on, but `f` has one shape. The others keep their
    latest values, starting from `middle`."""
    points = np.array(middle).reshape(-1)

    def of_some(x: Any, places: Any) -> Any:
        x, places = np.broadcast_arrays(x, places)
        flat, wanted = x.reshape(-1), places.reshape(-1).astype(np.intp)
        found, left = np.empty_like(flat), np.arange(flat.size)
        while left.size:  # it may ask for one element at several points
            now = left[np.unique(wanted[left], return_index=True)[1]]
            points[wanted[now]] = flat[now]
            found[now] = np.reshape(f(points.reshape(np.shape(middle))), -1)[wanted[now]]
            left = np.setdiff1d(left, now, assume_unique=True)
        return found.reshape(x.shape)

    places = np.arange(points.size, dtype=points.dtype).reshape(np.shape(middle))
    return getattr(elementwise, name)(of_some, start, args=(places,), **arguments)


SOLVERS.update(minimize=_minimize, curve_fit=_curve_fit)
for _name in ("find_root", "find_minimum", "bracket_root", "bracket_minimum"):
    SOLVERS[_name] = functools.partial(_elementwise, _name)
