"""The ops that ask SciPy about a spline. They have no derivative: their callers add it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule
from tracer.ops.primitives import primitive
from tracer.spec import Array, Spec

scipy_interpolate = LazyModule("scipy.interpolate")


def _grid_coefficients(values: Array, *grid: Array, method: str) -> Array:
    spline = scipy_interpolate.RegularGridInterpolator(grid, values, method)._spline
    return spline.c.reshape(values.shape).astype(np.promote_types(values.dtype, float))


grid_coefficients_op = primitive(
    "grid_coefficients",
    _grid_coefficients,
    infer=lambda values, *_, method: Spec(values.shape, np.promote_types(values.dtype, float)),
    raises=True,
    fresh=True,
)
"""As SciPy's iterative solver leaves them."""


def _most_roots(c: Any) -> Any:
    return (c.shape[0] + 1) * c.shape[1]


def _roots(c: Array, x: Array, y: Array, *, discontinuity: bool, extrapolate: bool) -> tuple[Array, Array]:
    roots = scipy_interpolate.PPoly(c, x).solve(float(y), discontinuity, extrapolate)
    return np.pad(roots, (0, _most_roots(c) - len(roots))), np.intp(len(roots))


spline_roots_op = primitive(
    "spline_roots",
    _roots,
    infer=lambda c, x, y, **_: (Spec((_most_roots(c),), float), Spec((), np.intp)),
    multiple=True,
    raises=True,
    fresh=True,
)
"""Where a `PPoly` equals `y`, followed by zeros, and how many such places there are."""
