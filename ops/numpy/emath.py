"""`numpy.emath`, whose results become complex where real ones would be NaN. Which it is leaves a guard."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.primitives.casts import asarray, cast
from tracer.spec import Array


def _is_negative(x: Array) -> Array:
    return x < 0


def _is_beyond_one(x: Array) -> Array:
    return abs(x) > 1


def _widened(a: Any, leaves_the_reals: Callable[[Array], Array]) -> Array:
    x = asarray(a)
    if x.dtype.kind == "c" or not np.any(leaves_the_reals(x)):
        return x
    return cast(x, np.complex64 if x.dtype.char in "fbBhH" else complex)


def _extended(ufunc: np.ufunc, leaves_the_reals: Callable[[Array], Array]) -> None:
    implements(f"numpy.lib.scimath.{ufunc.__name__}")(lambda x: ufunc(_widened(x, leaves_the_reals)))


for _ufunc in (np.sqrt, np.log, np.log2, np.log10):
    _extended(_ufunc, _is_negative)
for _inverse in (np.arcsin, np.arccos, np.arctanh):
    _extended(_inverse, _is_beyond_one)


@implements("numpy.lib.scimath.logn")
def _logn(n: Any, x: Any) -> Array:
    return np.log(_widened(x, _is_negative)) / np.log(_widened(n, _is_negative))


@implements("numpy.lib.scimath.power")
def _power(x: Any, p: Any) -> Array:
    exponent = asarray(p)
    if exponent.dtype.kind == "i" and np.any(exponent < 0):
        exponent = cast(exponent, float)
    return np.power(_widened(x, _is_negative), exponent)
