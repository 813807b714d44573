"""What SciPy says about a spline is a constant, to which the traced forms add terms that carry the derivative."""

from tracer.grads.families import FLAT
from tracer.grads.registry import define
from tracer.ops.primitives.splines import grid_coefficients_op, spline_roots_op

define(grid_coefficients_op, FLAT)
define(spline_roots_op, FLAT)
