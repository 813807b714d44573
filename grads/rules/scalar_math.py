"""Gradients of the ops behind Python's `math`."""

import numpy as np

from tracer.grads.families import Elementwise, Linear
from tracer.grads.registry import define
from tracer.ops.primitives.shapes import broadcast

for _name in ("fsum", "compensated_sum"):
    define(_name, Linear(lambda g, _out, _x: broadcast(g[..., None], _x.shape)))
define("math.ldexp", Elementwise(lambda g, _out, _x, *, exponent: np.ldexp(g, exponent)))
