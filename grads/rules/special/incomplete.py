"""How the incomplete gamma and beta functions change with their shape parameters.

These derivatives have no closed form. Each is the integral, over one tail, of the density times the derivative of its
logarithm. We take the tail that leads away from the mode, where the integrand only falls, and a quadrature with fixed
nodes. So the cost is the same for all parameters, every engine compiles it, and it can be differentiated again.

Towards zero the density falls like `t ** a`, which is slow for a small `a`. There one step of the recurrence in `a`
comes first: it gives a term in closed form, and leaves a tail that falls like `t ** (a + 1)`.

The result is a *drift*: the derivative of the distribution function in the parameter, divided by the density. It is
also the speed at which a quantile moves back, and it does not underflow in the tails.
"""

from __future__ import annotations

import numpy as np

from tracer.grads.rules.special.elementary import digamma_step
from tracer.grads.rules.special.tables import in_double, per_node
from tracer.ops.primitives.casts import stop_gradient_op
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.special import digamma
from tracer.spec import Array

# The trapezoidal rule after the substitution s = exp(t - exp(-t)), for what falls like exp(-s) or exp(-s * s / 2).
_STEP = 0.16
_T = -3.4 + _STEP * np.arange(48)
_NODES = np.exp(_T - np.exp(-_T))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_T))


def _width(slope: Array, curvature: Array) -> Array:
    """About how far a function goes to fall by a factor of e, given the derivatives of its logarithm."""
    return stop_gradient_op(1 / (slope + np.sqrt(abs(curvature))))


@in_double
def gamma_drift(a: Array, x: Array) -> Array:
    """The derivative of `gammainc(a, x)` in `a`, over that in `x`."""
    below = x < a + 1
    width = _width(abs(x - a - 1) + select(below, 0, 2), select(below, x, a - 1))
    s, left = per_node(width) * _NODES, per_node(below)
    # The variable of integration is t = x * exp(-s) in the lower tail, and t = x * (1 + s) in the upper.
    log_ratio, excess = select(left, -s, np.log1p(s)), select(left, np.expm1(-s), s)
    terms = _WEIGHTS * np.exp(per_node(select(below, a + 1, a - 1)) * log_ratio - per_node(x) * excess)
    mass, moment = width * np.sum(terms, -1), width * np.sum(terms * log_ratio, -1)
    score = np.log(x) - digamma(a + 1)
    tail = score * mass + moment
    return select((x == 0) | (x == np.inf), 0, x * select(below, (score + x * tail) / a, -(mass / a + tail)))


@in_double
def beta_drift(a: Array, b: Array, x: Array, y: Array) -> Array:
    """The derivative of `betainc(a, b, x)` in `a`, over that in `logit(x)`. `y` is `1 - x`, with all its digits."""
    below = x * (b + 1) < y * (a + 1)
    # The upper tail is the lower one of the mirror image, in which `a` is the second parameter.
    near, far, odds = select(below, a, b), select(below, b, a), select(below, x, y) / select(below, y, x)
    width = _width(near + 1 - (far - 1) * odds, (far - 1) * odds * (1 + odds))
    s = per_node(width) * _NODES
    log_rest = np.log1p(per_node(-odds) * np.expm1(-s))  # of (1 - t) / (1 - x), at t = x * exp(-s)
    terms = _WEIGHTS * np.exp(per_node(far - 1) * log_rest - per_node(near + 1) * s)
    mass, moment = width * np.sum(terms, -1), width * np.sum(terms * select(per_node(below), -s, log_rest), -1)
    shift = select(below, 1.0, 0.0)
    score = select(x < 0.5, np.log(x), np.log1p(-y)) + digamma_step(a + shift, b - shift)
    drift = (score + odds * (mass + (a + b) * (score * mass + moment))) / select(below, a, -b)
    return select(x == 0, 0, drift)
