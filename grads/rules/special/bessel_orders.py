"""How the modified Bessel functions change with their order, for a positive argument.

Each is an integral of a positive function with one peak. So the derivative of its logarithm is a mean under that
function, and the trapezoidal rule, on the stretch where it is not negligible, gives that to rounding.
"""

from __future__ import annotations

import numpy as np

from tracer.grads.rules.special.tables import in_double, per_node
from tracer.ops.primitives.casts import stop_gradient_op
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.special import digamma
from tracer.spec import Array

_FALL = 38.0  # the stretch ends where the logarithm of the integrand is this far below its peak
_MIDPOINTS = (np.arange(96) + 0.5) / 96
_LONGEST = 60.0  # beyond this, those points are too far apart for nine digits

_GRADED = np.linspace(-2.6, 2.6, 96)  # their sinh lies closer together about the peak


def _reach(curvature: Array) -> Array:
    """Where `curvature * (cosh(t) - 1)` is `_FALL`."""
    return 2 * np.arcsinh(np.sqrt(0.5 * _FALL / curvature))


@in_double
def log_kv_in_order(v: Array, x: Array) -> Array:
    """`kv(v, x)` is the integral of `cosh(v * t) * exp(-x * cosh(t))` over positive `t`."""
    sign = select(v < 0, -1.0, 1.0)
    order, fixed_x = stop_gradient_op(sign * v), stop_gradient_op(x)
    peak, curvature, linear = np.arcsinh(order / fixed_x), np.hypot(order, fixed_x), _FALL / order
    start = np.maximum(peak - np.minimum(_reach(curvature - order), linear + np.sqrt(2 * linear)), 0)
    length = peak + _reach(curvature) - start
    t, peak, order = per_node(start) + per_node(length) * _MIDPOINTS, per_node(peak), per_node(sign * v)
    rising = np.exp(order * (t - peak) - per_node(2 * x) * np.sinh((t + peak) / 2) * np.sinh((t - peak) / 2))
    falling = rising * np.expm1(-2 * order * t)  # less `rising`
    return -sign * np.sum(t * falling, -1) / np.sum(2 * rising + falling, -1) * select(length > _LONGEST, np.nan, 1)


@in_double
def log_iv_in_order(v: Array, x: Array) -> Array:
    """From Poisson's integral of `(1 - t * t) ** (v - 1 / 2) * exp(x * t)` over `t = tanh(w / 2)`.

    It is taken two orders higher, where its tails are short. The recurrence leads back, and puts a quadratic in `t`
    under the integral.
    """
    power = v + 2.5
    fixed_power, fixed_x = stop_gradient_op(power), stop_gradient_op(x)
    peak, linear = np.arcsinh(fixed_x / fixed_power), _FALL / fixed_power
    w = per_node(peak) + per_node(linear + 2 * np.sqrt(linear)) * (np.sinh(_GRADED) / np.sinh(_GRADED[-1]))

    def parts(w: Array) -> tuple[Array, Array]:
        """`1 - t`, and the logarithm of a quarter of `1 - t * t`."""
        odds = np.exp(-w)
        return 2 * odds / (1 + odds), -w - 2 * np.log1p(odds)

    (gap, logarithm), (gap_at_peak, logarithm_at_peak) = parts(w), parts(peak)
    logarithm, order, z = logarithm - per_node(logarithm_at_peak), per_node(v), per_node(x)
    weights = np.cosh(_GRADED) * np.exp(per_node(power) * logarithm - z * (gap - per_node(gap_at_peak)))
    zt = z * (1 - gap)
    quadratic = zt * (zt + 4 * order + 7) + 4 * (order + 1) * (order + 2)
    mean = np.sum(weights * (quadratic * logarithm + 4 * zt + 8 * order + 12), -1) / np.sum(weights * quadratic, -1)
    return (np.log(2 * x) + logarithm_at_peak - digamma(power) + mean) * select(v <= -1, np.nan, 1)
