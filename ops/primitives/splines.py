"""The op that asks SciPy for the coefficients of a spline."""

from __future__ import annotations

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
"""As SciPy's iterative solver leaves them. It has no derivative."""
