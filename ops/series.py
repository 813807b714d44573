"""Evaluating the series of `numpy.polynomial`, whose coefficients run from the lowest degree up."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import OVERRIDES, any_traced, call, implements
from tracer.ops.casts import as_inexact, asarray, operand
from tracer.ops.shapes import reshape
from tracer.spec import Array, shape_of

Recurrence = Callable[[int, Array], tuple[Array, float]]
"""Given `k` and `x`, the `a` and `b` by which the basis continues: `P[k + 1] = a * P[k] - b * P[k - 1]`."""

_BASES: dict[str, Recurrence] = {
    "polynomial.poly": lambda k, x: (x, 0),
    "chebyshev.cheb": lambda k, x: (2 * x if k else x, 1),
    "legendre.leg": lambda k, x: ((2 * k + 1) / (k + 1) * x, k / (k + 1)),
    "laguerre.lag": lambda k, x: ((2 * k + 1 - x) / (k + 1), k / (k + 1)),
    "hermite.herm": lambda k, x: (2 * x, 2 * k),
    "hermite_e.herme": lambda k, x: (x, k),
}


SERIES_CLASSES = dict(zip("Polynomial Chebyshev Legendre Laguerre Hermite HermiteE".split(), _BASES, strict=True))


def series_value(series: Any, arg: Any) -> Array:
    """`series(arg)`, for an instance of one of the classes."""
    if not any_traced([arg, series.coef]):
        return call(series.__call__, (arg,), {})
    offset, scale = series.mapparms()
    form = OVERRIDES[f"numpy.polynomial.{SERIES_CLASSES[type(series).__name__]}val"].form
    return form(offset + scale * asarray(arg), series.coef)


def _register_class(name: str) -> None:
    @implements(f"numpy.polynomial.{name}")
    def construct(coef: Any, domain: Any = None, window: Any = None, symbol: str = "x") -> Any:
        coef = np.atleast_1d(as_inexact(coef)).copy()
        series = getattr(np.polynomial, name)(np.zeros(coef.shape), domain, window, symbol)
        series.coef = coef
        return series


def _clenshaw(recurrence: Recurrence, x: Array, c: Array) -> Array:
    total, carried = c[-1] + x * 0, None
    for k in reversed(range(len(c) - 1)):
        a, b = recurrence(k, x)
        stepped = c[k] + a * total
        total, carried = stepped if carried is None else stepped - carried, b * total if b and k else None
    return total


def _register(prefix: str, recurrence: Recurrence) -> None:
    @implements(f"{prefix}val")
    def value(x: Any, c: Any, tensor: bool = True) -> Array:
        x, c = operand(x), as_inexact(c)
        return _clenshaw(recurrence, x, reshape(c, (c.shape or (1,)) + (1,) * len(shape_of(x)) * bool(tensor)))

    @implements(f"{prefix}val2d")
    def at_points(x: Any, y: Any, c: Any) -> Array:
        x, y = asarray(x), asarray(y)
        if x.shape != y.shape:
            raise ValueError("x, y are incompatible")
        return value(y, value(x, c), tensor=False)

    @implements(f"{prefix}valnd")
    def in_many_variables(pts: Any, c: Any) -> Array:
        first, *others = map(asarray, pts)
        if any(x.shape != first.shape for x in others):
            raise ValueError("the coordinates must all have the same shape")
        return functools.reduce(lambda c, x: value(x, c, tensor=False), others, value(first, c))

    @implements(f"{prefix}grid2d")
    def on_grid(x: Any, y: Any, c: Any) -> Array:
        return value(y, value(x, c))


for _prefix, _recurrence in _BASES.items():
    _register(f"numpy.polynomial.{_prefix}", _recurrence)
for _name in SERIES_CLASSES:
    _register_class(_name)
