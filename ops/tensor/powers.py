"""`**` on Python scalars, where the type of the result depends on the values.

A graph fixes its types, so each such case is decided under a guard, and then spelled with operands whose
types tell the result's. Where there is no value to decide by, as for a `Spec`, the usual type is assumed.
"""

from __future__ import annotations

import numpy as np

from tracer.context import active, floor
from tracer.op import Op
from tracer.ops.primitives.assumptions import assume_op
from tracer.ops.primitives.elementwise import equal, is_complex_power, less, power
from tracer.spec import Array, is_weak, shaped
from tracer.tensor import Tensor, is_traced, peek, reveal


def scalar_power(base: Array, exponent: Array) -> Array:
    """`base ** exponent`, where the exponent is a Python scalar."""
    kinds = shaped(base).dtype.kind + shaped(exponent).dtype.kind
    if not is_weak(base):
        # NumPy takes an array to the power 2 by `np.square`, which makes booleans int8.
        if kinds == "bi" and is_traced(exponent) and _holds(equal, exponent, 2):
            exponent = 2
    elif kinds in ("bi", "ii"):
        if _holds(less, exponent, 0):
            base = base * 1.0
    elif kinds in ("if", "ff") and _may_be_complex(base, exponent) and _holds(is_complex_power, base, exponent):
        base = base + 0j
    return power(base, exponent)


def _may_be_complex(base: Array, exponent: Array) -> bool:
    """False if a constant rules it out, so that `0.9**k` and `x**2.0` need no guard."""
    return (type(base) is Tensor or base < 0) and (type(exponent) is Tensor or not exponent.is_integer())


def _holds(test: Op, *args: Array) -> bool:
    if any(peek(x) is None for x in args):
        if any(context.keeps_values for context in active.get()):
            assume_op(np.logical_not(test(*args)), reason="a power has an unusual type")
        return False
    token = floor.set(None)  # inside a body, the test would have no value
    try:
        return bool(reveal(test(*args)))
    finally:
        floor.reset(token)
