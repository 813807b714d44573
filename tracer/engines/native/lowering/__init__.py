"""From a graph to the loop IR. Each module lowers one family of ops, and importing it registers them."""

from tracer.engines.native.lowering import (
    banded,
    control,
    elementwise,
    indexing,
    linalg,
    products,
    reductions,
    scipy_ufuncs,
    searching,
    signals,
    stacks,
    views,
)
from tracer.engines.native.lowering.kernels import Kernel, lower
from tracer.engines.native.lowering.scope import is_lowered

__all__ = [
    "Kernel",
    "banded",
    "control",
    "elementwise",
    "indexing",
    "is_lowered",
    "linalg",
    "lower",
    "products",
    "reductions",
    "scipy_ufuncs",
    "searching",
    "signals",
    "stacks",
    "views",
]
