"""The op for a formula of `scipy.stats` that cannot be followed: compiled code, an integral or a search."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule
from tracer.ops.primitives.families import elementwise
from tracer.spec import Array, Shaped, Spec, broadcast_shapes

stats = LazyModule("scipy.stats")

FORMULAS = frozenset("_pdf _logpdf _pmf _logpmf _cdf _logcdf _sf _logsf _ppf _isf _munp _entropy".split())
"""The private methods that take arrays and give one. All but the last take a point or an order, and then shapes."""
MOST_INPUTS = 64


def family_of(family: Any) -> Any:
    """A family is given by its name in `scipy.stats`, or if it is a user's, as the object."""
    found = getattr(stats, family, None) if type(family) is str else family
    if not isinstance(found, stats.rv_continuous | stats.rv_discrete):
        raise ValueError(f"{family!r} is not a family of distributions")
    return found


def shapes_among(args: Sequence[Array], formula: str) -> Sequence[Array]:
    return args if formula.endswith("_entropy") else args[1:]


def _method(family: Any, formula: str) -> Any:
    """The method with a name such as `"rv_continuous._cdf"`, which the family's own class may override."""
    owner, _, name = formula.partition(".")
    for base in type(family).__mro__:
        if base.__name__ == owner and name in FORMULAS and name in vars(base):
            method = functools.partial(vars(base)[name], family)
            return np.vectorize(method, otypes=[float]) if name == "_entropy" else method
    raise ValueError(f"{formula!r} is not a formula of {type(family).__name__}")


def _evaluate(*args: Array, family: Any, formula: str) -> Array:
    method, arrays = _method(family := family_of(family), formula), np.broadcast_arrays(*args)
    result = np.full(np.broadcast_shapes(*map(np.shape, args)), np.nan)
    valid = np.ones(result.shape, bool) & family._argcheck(*shapes_among(arrays, formula))
    valid = functools.reduce(np.logical_and, (~np.isnan(x) for x in arrays), valid != 0)
    if valid.any():
        result[valid] = method(*(x[valid] for x in arrays))
    return result[()]


def _infer(*specs: Shaped, family: Any, formula: str) -> Spec:
    _method(family_of(family), formula)
    if not 0 < len(specs) <= MOST_INPUTS:
        raise TypeError(f"a formula takes from 1 to {MOST_INPUTS} arrays")
    return Spec(broadcast_shapes(*(spec.shape for spec in specs)), float)


distribution_op = elementwise("distribution", _evaluate, infer=_infer)
"""SciPy's own value of a formula at points inside the support, or NaN where the shapes are not valid."""
