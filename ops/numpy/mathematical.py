"""Rounding, and the replacement of values that are not finite or not quite real."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracer.handles.plain import adopt
from tracer.interop.lazy import jnp
from tracer.interop.overrides import implements, write
from tracer.op import Checked
from tracer.ops.casts import asarray, cast, copy_op, operand
from tracer.ops.elementwise import select
from tracer.ops.families import elementwise
from tracer.spec import Array
from tracer.tensor import Tensor, is_scalar


def _lower_round(x: Array, *, decimals: int) -> Any:
    if x.dtype not in (np.float32, np.float64) or abs(decimals) > 22:  # beyond that, powers of ten are inexact
        return NotImplemented
    scale = x.dtype.type(10.0 ** abs(decimals))
    result = jnp.rint(x * scale) / scale if decimals >= 0 else jnp.rint(x / scale) * scale
    return Checked(result, jnp.isinf(result) & ~jnp.isinf(x))


# Some releases of NumPy return an integer array itself.
round_op = elementwise("round", lambda x, *, decimals: np.round(x, decimals), xla=_lower_round, fresh=False)


@implements("numpy.round", "numpy.around")
def _round(a: Any, decimals: Any = 0) -> Array:
    return round_op(asarray(a), decimals=operator.index(decimals))


@implements("numpy.fix")
def _fix(x: Any) -> Array:
    return np.trunc(asarray(x))


def _finite(x: Array, nan: Any, posinf: Any, neginf: Any) -> Array:
    limits, result = np.finfo(x.dtype), x
    for found, value in (
        (np.isnan(x), nan),
        (x == np.inf, limits.max if posinf is None else posinf),
        (x == -np.inf, limits.min if neginf is None else neginf),
    ):
        result = select(found, cast(operand(value), x.dtype), result)
    return result


@implements("numpy.nan_to_num", view=True)
def _nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    array = asarray(x)
    if array.dtype.kind == "c":
        real, imag = (_finite(part, nan, posinf, neginf) for part in (array.real, array.imag))
        result = real + 1j * imag
    else:
        result = _finite(array, nan, posinf, neginf) if array.dtype.kind == "f" else copy_op(array, order="K")
    if not copy and array is x and not (type(x) is Tensor and is_scalar(x)):
        write(x, ..., result)
        result = x
    return adopt(result) if result.shape else result[()]


@implements("numpy.real_if_close", view=True)
def _real_if_close(a: Any, tol: Any = 100) -> Array:
    x = asarray(a)
    if x.dtype.kind != "c":
        return x
    return x.real if np.all(np.abs(x.imag) < (tol * np.finfo(x.dtype).eps if tol > 1 else tol)) else x
