"""Counting into bins. Weights, and edges taken from the data, are differentiated; counts are flat."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.primitives.casts import asarray, cast, operand
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.reductions import bin_count_op
from tracer.ops.primitives.shapes import filled, reshape, with_trailing_axes
from tracer.ops.primitives.sorting import insertion_points
from tracer.ops.primitives.validity import insist
from tracer.ops.tensor.subscripts import add_at
from tracer.spec import Array, result_type


@implements("numpy.bincount")
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    x = asarray(x)
    if x.ndim != 1:
        raise ValueError(f"bincount takes an array of one dimension, not {x.ndim}")
    if x.dtype.kind not in "iub":
        raise TypeError(f"Cannot cast array data from {x.dtype!r} to dtype('int64') according to the rule 'safe'")
    if operator.index(minlength) < 0:
        raise ValueError("'minlength' must not be negative")
    x = cast(x, np.intp)
    insist(x >= 0, "'list' argument must have no negative elements")
    length = int(np.maximum(np.max(x, initial=-1) + 1, operator.index(minlength)))
    if weights is None or x.size == 0:  # NumPy does not look at the weights of nothing
        return add_at(filled((length,), 0, np.intp), x, 1)
    weights = asarray(weights)
    if weights.shape != x.shape:
        raise ValueError("The weights and list don't have the same length.")
    return add_at(filled((length,), 0, float), x, weights.astype(float, casting="safe"))


def _limits(x: Array, range: Any) -> tuple[Array, Array]:
    if range is not None:
        low, high = map(operand, range)
        insist(~np.greater(low, high), "max must be larger than min in range parameter.")
    else:
        low, high = (0, 1) if x.size == 0 else (np.min(x), np.max(x))
    insist(np.isfinite(low) & np.isfinite(high), "the range of the histogram is not finite")
    return low, high


def _even_edges(low: Array, high: Array, count: int) -> Array:
    """`np.linspace` to the last bit, since data often lies right on an edge. An empty range is widened."""
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    dtype = result_type(low, high, 1.0)
    margin = select(low == high, dtype.type(0.5), 0)
    low, high = cast(low, dtype) - margin, cast(high, dtype) + margin
    # The `maximum` changes nothing, but keeps XLA from fusing the product into the sum.
    offsets = np.maximum(np.arange(count, dtype=dtype) * ((high - low) / count), 0)
    return np.concatenate([offsets + low, high[None]])


def _given_edges(bins: Any) -> Array:
    edges = asarray(bins)
    if edges.ndim != 1:
        raise ValueError("`bins` must be 1d, when an array")
    insist(~(edges[:-1] > edges[1:]), "`bins` must increase monotonically, when an array")
    return edges


def _flat_samples(a: Any, weights: Any) -> tuple[Array, Array]:
    x = asarray(a)
    if weights is not None:
        if asarray(weights).shape != x.shape:
            raise ValueError("weights should have the same shape as a.")
        weights = reshape(asarray(weights), (x.size,))
    return reshape(cast(x, np.uint8) if x.dtype == bool else x, (x.size,)), weights


@implements("numpy.histogram_bin_edges")
def _bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    x, weights = _flat_samples(a, weights)
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError("Automated estimation of the number of bins is not supported for weighted data")
        bins = bin_count_op(x, *(() if range is None else map(operand, range)), estimator=bins)
    if np.ndim(bins):
        return _given_edges(bins)
    low, high = _limits(x, range)
    dtype = result_type(low, high, x)
    edges = cast(_even_edges(low, high, operator.index(bins)), dtype if dtype.kind in "fc" else float)
    insist(edges[:-1] < edges[1:], f"Too many bins for data range. Cannot create {edges.size - 1} finite-sized bins.")
    return edges


def _tally(columns: Sequence[Array], edges: Sequence[Array], weights: Array) -> Array:
    """The weight in each cell of a grid. Outliers go to a border of cells that is then cut off."""
    cells = tuple(insertion_points(e, x, "right") - (x == e[-1]) for x, e in zip(columns, edges, strict=True))
    totals = add_at(filled(tuple(e.size + 1 for e in edges), 0, weights.dtype), cells, weights)
    return totals[(slice(1, -1),) * len(edges)]


@implements("numpy.histogram")
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    x, weights = _flat_samples(a, weights)
    edges = _bin_edges(x, bins, range, weights)
    counts = _tally([x], [edges], np.intp(1) if weights is None else weights)
    return (counts / cast(np.diff(edges), float) / np.sum(counts) if density else counts), edges


@implements("numpy.histogramdd")
def _histogramdd(sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    table = asarray(sample)
    if table.ndim > 2:
        raise ValueError(f"sample must have at most 2 dimensions, not {table.ndim}")
    columns = [np.ravel(table)] if table.ndim < 2 else list(table if isinstance(sample, list | tuple) else table.T)
    if not (isinstance(bins, list | tuple) or np.ndim(bins)):
        bins = [bins] * len(columns)
    if len(bins) != len(columns):
        raise ValueError("The dimension of bins must be equal to the dimension of the sample x.")
    if range is not None and len(range) != len(columns):
        raise ValueError("range argument must have one entry per dimension")
    edges = [
        _given_edges(b) if np.ndim(b) else _even_edges(*_limits(x, limits), operator.index(b))
        for x, b, limits in zip(columns, bins, [None] * len(columns) if range is None else range, strict=True)
    ]
    weights = np.float64(1) if weights is None else asarray(weights).astype(float, casting="safe")
    if weights.ndim and weights.shape != columns[0].shape:
        raise ValueError("The weights and list don't have the same length.")
    counts = _tally(columns, edges, weights)
    if density:
        widths = [with_trailing_axes(np.diff(e), i) for i, e in enumerate(reversed(edges))]
        counts = counts / math.prod(widths, start=np.sum(counts))
    return counts, edges


@implements("numpy.histogram2d")
def _histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if asarray(x).shape != asarray(y).shape:
        raise ValueError("x and y must have the same length.")
    if (isinstance(bins, list | tuple) or np.ndim(bins)) and len(bins) not in (1, 2):
        bins = [bins, bins]
    counts, edges = _histogramdd([x, y], bins, range, density, weights)
    return counts, *edges
