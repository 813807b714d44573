"""Medians, quantiles and percentiles, with and without the NaN entries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.numpy.statistics import aligned_weights
from tracer.ops.primitives.casts import as_inexact, asarray, cast, operand
from tracer.ops.primitives.elementwise import keep_op, select
from tracer.ops.primitives.families import probe
from tracer.ops.primitives.scans import merged_last
from tracer.ops.primitives.shapes import all_axes, broadcast, filled, flattened, move_axis, reduced_shape, reshape
from tracer.ops.primitives.sorting import picked, stable_order
from tracer.ops.primitives.validity import insist
from tracer.spec import Array, is_weak, shaped


def _plotting_position(alpha: float, beta: float) -> Callable[[Array, Array], Array]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


# Where quantile `q` lies among `n` sorted values. Each product is rounded before anything is added to
# it, because a fused multiply-add could land on the other side of a step.
_STEPPED: dict[str, Callable[[Array, Array], Array]] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q) - 1,
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
}
_INTERPOLATED: dict[str, Callable[[Array, Array], Array]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (np.floor(n * q) + np.ceil(n * q) - 1) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


class _Sorted:
    """Each lane of a reduction in ascending order along the last axis, with its NaN entries at the end."""

    def __init__(self, rows: Array, skip_nan: bool) -> None:
        self.count, self.undefined = operand(rows.shape[-1]), None
        if rows.dtype.kind in "fc":
            missing = np.isnan(rows)
            self.undefined = (np.all if skip_nan else np.any)(missing, -1, keepdims=True)
            if skip_nan:
                rows, self.count = select(missing, np.nan, rows), np.sum(~missing, -1, keepdims=True)
        self.values = np.sort(rows)

    def at(self, position: Array) -> Array:
        index = cast(np.maximum(np.minimum(position, self.count - 1), 0), np.intp)
        return picked(self.values, reshape(index, index.shape or (1,)), self.values.ndim - 1)

    def or_nan(self, result: Array) -> Array:
        """NaN in the lanes that have no answer. It is a product, so that their gradient is NaN too."""
        return result if self.undefined is None else result * select(self.undefined, np.nan, result.dtype.type(1))


def _median_form(skip_nan: bool) -> Callable[..., Array]:
    def form(a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: Any = False) -> Array:
        x = as_inexact(a)
        axes = all_axes(axis, x.ndim)
        shape = reduced_shape(x.shape, axes, keepdims)
        if x.size == 0:
            return np.copy(filled(shape, np.nan, x.dtype))[()]
        rows = _Sorted(merged_last(x, axes), skip_nan)
        low, high = rows.at((rows.count - 1) // 2), rows.at(rows.count // 2)
        middle = select(rows.count % 2 == 1, low, np.mean(np.stack([low, high]), 0))
        return reshape(rows.or_nan(middle), shape)[()]

    return form


def _unweighted(rows: _Sorted, q: Array, method: str) -> Array:
    count = rows.count if is_weak(rows.count) or q.dtype.kind != "f" else cast(rows.count, q.dtype)
    if method in _STEPPED or (method == "linear" and q.dtype.kind != "f"):
        return rows.at((_STEPPED | _INTERPOLATED)[method](count, q))
    position = _INTERPOLATED[method](count, q)
    whole = np.floor(position)
    low, high, fraction = rows.at(whole), rows.at(whole + 1), position - whole
    if method == "averaged_inverted_cdf":  # off a step it goes all the way to the higher value
        whole = np.floor(count * q) - 1
        low, high, fraction = rows.at(whole), rows.at(whole + 1), select(fraction == 0, 1, fraction)
    # Measuring from the nearer end makes the result exact at both.
    return select(fraction >= 0.5, high - (high - low) * (1 - fraction), low + (high - low) * fraction)


def _weighted(rows: Array, weights: Array, q: Array, skip_nan: bool) -> Array:
    last = rows.ndim - 1
    insist(~(weights < 0), "Weights must be non-negative.")
    ascending = _Sorted(rows, skip_nan)
    if skip_nan:
        weights = keep_op(weights, ~np.isnan(rows))
    totals = np.cumsum(picked(weights, stable_order(rows, last), last), last, float)
    total = totals[..., -1:]
    usable = (np.isfinite(total) & (total > 0)) | (ascending.count == 0)
    insist(usable, "Weights included NaN, inf or were all zero.")
    shares = cast(totals / select(total > 0, total, 1), q.dtype if q.dtype.kind == "f" else float)[..., None, :]
    return ascending.or_nan(ascending.at(np.sum((shares < q[:, None]) | (shares == 0), -1)))


def _quantile_form(name: str) -> Callable[..., Array]:
    skip_nan, percent = name.startswith("nan"), name.endswith("percentile")

    def form(
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: Any = False,
        weights: Any = None,
    ) -> Array:
        x, q = asarray(a), operand(q)
        options = {"method": method, "weights": None if weights is None else np.ones(1)}
        dtype = probe(getattr(np, name), (shaped(x), shaped(q)), options, rank=1).dtype  # and NumPy's own errors
        q = asarray(q) / 100 if percent else asarray(q)
        bounds = "Percentiles must be in the range [0, 100]" if percent else "Quantiles must be in the range [0, 1]"
        insist((q >= 0) & (q <= 1), bounds)
        axes = all_axes(axis, x.ndim)
        if skip_nan and x.size == 0:
            return np.nanmean(x, axis, keepdims=keepdims)
        rows, levels = merged_last(x, axes), flattened(q)
        if weights is None:
            ascending = _Sorted(rows, skip_nan)
            result = ascending.or_nan(_unweighted(ascending, levels, method))
        else:
            weights = broadcast(aligned_weights(weights, x, axis), x.shape)
            result = _weighted(rows, merged_last(weights, axes), levels, skip_nan)
        return reshape(move_axis(cast(result, dtype), -1, 0), (*q.shape, *reduced_shape(x.shape, axes, keepdims)))[()]

    return form


implements("numpy.median")(_median_form(skip_nan=False))
implements("numpy.nanmedian")(_median_form(skip_nan=True))
for _name in ("quantile", "percentile", "nanquantile", "nanpercentile"):
    implements(f"numpy.{_name}")(_quantile_form(_name))
