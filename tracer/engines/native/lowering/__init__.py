"""From a graph to the loop IR. Each module lowers one family of ops, and importing it registers them."""

from tracer.engines.native.lowering import (  # noqa: F401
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

__all__ = ["Kernel", "is_lowered", "lower"]
