"""`scipy.stats`: the summaries that losses use."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tracer.interop.lazy import scipy_is_before
from tracer.interop.overrides import implements
from tracer.ops.primitives import special as sp
from tracer.ops.primitives.casts import as_inexact, cast, promoted
from tracer.ops.primitives.elementwise import select
from tracer.spec import Array


class PearsonRResult(NamedTuple):
    statistic: Array
    pvalue: Array

    @property
    def correlation(self) -> Array:
        return self.statistic


def _together(*samples: Any) -> tuple[Array, ...]:
    return np.broadcast_arrays(*promoted([np.atleast_1d(as_inexact(sample)) for sample in samples]))


@implements("scipy.stats.entropy")
def _entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0) -> Array:
    if base is not None and base <= 0:
        raise ValueError("`base` must be a positive number or `None`.")
    with np.errstate(invalid="ignore"):
        shares = [p / np.sum(p, axis, keepdims=True) for p in _together(*([pk] if qk is None else [pk, qk]))]
    total = np.sum(sp.entr(*shares) if qk is None else sp.rel_entr(*shares), axis)
    return total if base is None else total / np.log(promoted([total, base])[1])


def _direction(x: Array, axis: Any) -> Array:
    """The unit vector along the offsets from the mean. A constant sample has none."""
    offsets = x - np.mean(x, axis, keepdims=True)
    varies = np.ptp(x, axis, keepdims=True) > 0
    scaled = offsets / select(varies, np.max(np.abs(offsets), axis, keepdims=True), np.nan)  # squares may overflow
    return scaled / np.linalg.vector_norm(scaled, axis=axis, keepdims=True)


@implements("scipy.stats.pearsonr")
def _pearsonr(x: Any, y: Any, *, axis: Any = 0) -> PearsonRResult:
    x, y = as_inexact(x), as_inexact(y)
    if x.dtype.kind == "c" or y.dtype.kind == "c":
        raise ValueError("This function does not support complex data")
    x, y = (np.ravel(x), np.ravel(y)) if axis is None else (x, y)
    axis, rank = axis or 0, max(x.ndim, y.ndim)
    n, other = (((1,) * (rank - sample.ndim) + sample.shape)[axis] for sample in (x, y))
    if n != other or n < 2:
        raise ValueError("`x` and `y` must have the same length along `axis`, of at least 2.")
    x, y = _together(x, y)
    r = np.clip(np.sum(_direction(x, axis) * _direction(y, axis), axis), -1, 1)
    if n == 2:
        return PearsonRResult(np.rint(r), np.abs(np.rint(r)))
    pvalue = 2 * sp.betainc(n / 2 - 1, n / 2 - 1, (1 - np.abs(r)) / 2)
    return PearsonRResult(r, cast(pvalue, float) if scipy_is_before("1.17.0") else pvalue)
