"""The coefficients that SciPy finds for a spline are only ever a correction to those that carry the derivative."""

from tracer.grads.families import FLAT
from tracer.grads.registry import define
from tracer.ops.primitives.splines import grid_coefficients_op

define(grid_coefficients_op, FLAT)
