"""Gradients of scans. None divides by an input, so all are exact at zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.grads.cotangents import only
from tracer.grads.families import Gradient, MaskAware, Structural
from tracer.grads.registry import define
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.elementwise import keep_op
from tracer.ops.primitives.scans import cumsum_op, delayed, flipped, recurrence_op
from tracer.spec import Array


def _backwards(a: Array, g: Array, axis: int) -> Array:
    """The transpose of the recurrence: `s[i] = g[i] + a[i + 1] * s[i + 1]`."""
    return flipped(recurrence_op(delayed(flipped(a, axis), 0, axis), flipped(g, axis), axis=axis), axis)


def _recurrence(g: Array, out: Array, a: Array, _b: Array, *, axis: int) -> tuple[Array, Array]:
    carried = _backwards(a, g, axis)
    return carried * delayed(out, 0, axis), carried


def _recurrence_tangent(tangents: Sequence[Array], out: Array, a: Array, b: Array, *, axis: int) -> Array:
    da, forcing = tangents
    if da is not None:
        through_a = da * delayed(out, 0, axis)
        forcing = through_a if forcing is None else through_a + forcing
    return recurrence_op(a, forcing, axis=axis)


def _sums_from_end(x: Array, axis: int) -> Array:
    return flipped(cumsum_op(flipped(x, axis), axis=axis), axis)


def _cumprod(g: Array, out: Array, x: Array, *, axis: int, live: Array | None) -> Any:
    if live is None:
        return delayed(out, 1, axis) * _backwards(x, g, axis)
    seen = _sums_from_end(live, axis) > 0
    return only(delayed(out, 1, axis) * _backwards(keep_op(x, seen), g, axis), seen)


def _cumprod_tangent(tangents: Sequence[Array], out: Array, x: Array, *, axis: int) -> Array:
    return recurrence_op(x, delayed(out, 1, axis) * tangents[0], axis=axis)


def _records(out: Array, x: Array, axis: int) -> tuple[Array, Array, Array]:
    """Which elements reach the running extreme, 1 where it stands from the step before, and how many hold it."""
    reaches = (x == out) | np.isnan(out)
    stands = cast(out == delayed(out, np.nan, axis), x.dtype)
    return reaches, stands, recurrence_op(stands, cast(reaches, x.dtype), axis=axis)


def _running_extreme(g: Array, out: Array, x: Array, *, axis: int, live: Array | None) -> Any:
    reaches, stands, holders = _records(out, x, axis)
    if live is not None:
        carries = np.where(np.isnan(out), 1, stands)
        reaches = reaches & (_backwards(carries, cast(live, x.dtype), axis) > 0)
    return only(np.where(np.isnan(out), out, _backwards(stands, g / holders, axis)), reaches)


def _running_extreme_tangent(tangents: Sequence[Array], out: Array, x: Array, *, axis: int) -> Array:
    reaches, stands, holders = _records(out, x, axis)
    return np.where(np.isnan(out), out, recurrence_op(stands, keep_op(tangents[0], reaches), axis=axis) / holders)


define("cumsum", Structural(lambda g, _out, _x, *, axis: _sums_from_end(g, axis)))
define("recurrence", Gradient(joint=_recurrence, jvp=_recurrence_tangent))
define("cumprod", MaskAware(_cumprod, jvp=_cumprod_tangent))
for _name in ("cummax", "cummin"):
    define(_name, MaskAware(_running_extreme, jvp=_running_extreme_tangent))
