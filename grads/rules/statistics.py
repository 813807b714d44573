"""The gradient of a standard deviation. The other statistics are composites."""

from __future__ import annotations

from tracer.grads.families import Elementwise
from tracer.grads.registry import define
from tracer.ops.elementwise import divide_or_zero

define("deviation", Elementwise(lambda g, out, _x: divide_or_zero(0.5 * g, out)))
