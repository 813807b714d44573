"""The ops that give Python's `math` its errors and its exact sums."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from tracer.interop.lazy import jnp, lax
from tracer.op import Checked
from tracer.ops.primitives import primitive
from tracer.ops.primitives.families import batch_elementwise, elementwise, stacked
from tracer.spec import Array, shape_of

MODULES = {"math": math, "cmath": cmath}
NUMPY_NAMES = {"pow": "float_power", "atan2": "arctan2"} | {
    f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
}


def _try_in_python(*args: Array, module: str, function: str) -> tuple[()]:
    call = getattr(MODULES[module], function)
    for row in np.broadcast(*args) if any(map(shape_of, args)) else [args]:
        call(*row)
    return ()


def _lower_domain_check(*args: Array, module: str, function: str) -> Checked:
    return Checked((), ~jnp.isfinite(getattr(jnp, NUMPY_NAMES.get(function, function))(*args)))


domain_check_op = primitive(
    "domain_check",
    _try_in_python,
    infer=lambda *_, **__: (),
    batch=batch_elementwise,
    xla=_lower_domain_check,
    multiple=True,
    raises=True,
)
"""Raises what the function raises for these arguments. It comes first, so that NumPy has nothing to warn of."""

# XLA has no exact sum, so it calls this back.
fsum_op = stacked(
    "fsum", lambda x: np.vectorize(math.fsum, [float], signature="(n)->()")(x)[()], "(n)->()", raises=True
)


def _rounded_off(xp: Any, total: Array, x: Array, rounded: Array) -> Array:
    return xp.where(abs(total) >= abs(x), (total - rounded) + x, (x - rounded) + total)


def _compensated_sum(terms: Array) -> Array:
    with np.errstate(all="ignore"):
        totals = np.cumsum(terms, axis=-1)
        before, x, rounded = totals[..., :-1], terms[..., 1:], totals[..., 1:]
        lost = np.cumsum(_rounded_off(np, before, x, rounded), axis=-1)[..., -1]
        return np.where(np.isfinite(lost), totals[..., -1] + lost, totals[..., -1])[()]


def _lower_compensated_sum(terms: Array) -> Array:
    def add(state: tuple[Array, Array], x: Array) -> Any:
        total, lost = state
        return (total + x, lost + _rounded_off(jnp, total, x, total + x)), None

    (total, lost), _ = lax.scan(add, (jnp.zeros(terms.shape[:-1]),) * 2, jnp.moveaxis(terms, -1, 0))
    return jnp.where(jnp.isfinite(lost), total + lost, total)


compensated_sum_op = stacked("compensated_sum", _compensated_sum, "(n)->()", xla=_lower_compensated_sum)
"""The sum that keeps what each addition rounds off (Neumaier's), as Python's `sum` of floats does from 3.12 on."""


ldexp_op = elementwise(
    "math.ldexp", lambda x, *, exponent: np.vectorize(math.ldexp, [float])(x, exponent)[()], raises=True
)
