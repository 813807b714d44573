"""Interpolators that SciPy has made from constant data. At traced points, a surrogate with the same data answers."""

from __future__ import annotations

import functools
import sys
from typing import Any

from tracer.functions.routing.calls import Callee
from tracer.functions.routing.routing import call_on_real_arrays, read
from tracer.functions.state.handing import VOUCHERS, guard_whole
from tracer.functions.state.hosts import Kind
from tracer.functions.state.libraries import package_of
from tracer.functions.state.scope import scopes
from tracer.interop.overrides import any_traced
from tracer.interop.surrogates import unlabelled
from tracer.ops.scipy.curves import Interpolator
from tracer.ops.scipy.fitpack import Bivariate, Univariate
from tracer.ops.scipy.lookups import Grid, Table
from tracer.ops.scipy.piecewise import PiecewisePolynomial
from tracer.ops.scipy.splines import BasisSpline

_SURROGATES: dict[str, type[Interpolator]] = {
    "PPoly": PiecewisePolynomial,
    "BSpline": BasisSpline,
    "interp1d": Table,
    "RegularGridInterpolator": Grid,
    "UnivariateSpline": Univariate,
    "BivariateSpline": Bivariate,
}


def _overrides_helpers(kind: type) -> bool:
    """Whether a subclass has replaced a private method, which SciPy would call and a surrogate would not."""
    theirs = {name for base in kind.__mro__ if package_of(base.__module__) == "scipy" for name in vars(base)}
    added = (name for base in kind.__mro__ if package_of(base.__module__) != "scipy" for name in vars(base))
    return any(name in theirs and name.startswith("_") and not name.startswith("__") for name in added)


def _method_of_surrogate(function: Any) -> tuple[type[Interpolator], Any, str] | None:
    """For an interpolator or a method of one that is traced: the class of its surrogate, itself, and the name."""
    if (module := sys.modules.get("scipy.interpolate")) is None or isinstance(function, type):
        return None
    owner, name = (function.__self__, function.__name__) if hasattr(function, "__func__") else (function, "__call__")
    for base, surrogate in _SURROGATES.items():
        if issubclass(type(owner), getattr(module, base)) and not _overrides_helpers(type(owner)):
            is_traced = name == "__call__" or (not name.startswith("_") and hasattr(surrogate, name))
            return (surrogate, owner, name) if is_traced else None
    return None


def _call(function: Any, surrogate: type[Interpolator], owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := scopes.get()).memory.written and not scope.records:
        guard_whole(scope, [(owner, type(owner).__name__)])
    if any_traced(unlabelled([*args, *kwargs.values()])):
        return getattr(surrogate.of(owner), name)(*args, **kwargs)
    return call_on_real_arrays(function, *args, **kwargs)


def adapt(function: Any) -> Any:
    if (found := _method_of_surrogate(function)) is None:
        return None
    surrogate, owner, name = found
    if (memory := scopes.get().memory).written:  # perhaps into the array of its coefficients
        parts = [getattr(owner, part, None) for part in surrogate.PARTS]
        if any(memory.live_array(part) is not part for part in parts):
            return getattr(surrogate.of(owner, read), name)
    run = functools.partial(_call, function, *found)
    return Callee(function, run, Kind.PURE, takes_tensors=True, knows_objects=True)


VOUCHERS["scipy.interpolate"] = lambda function: _method_of_surrogate(function) is not None
