"""Elementwise functions that are not one ufunc, interpolation and convolution."""

from __future__ import annotations

import builtins
import operator
from typing import Any

import numpy as np

from tracer.handles.plain import adopt
from tracer.interop.overrides import implements, write
from tracer.ops.numpy.rearranging import from_parts
from tracer.ops.primitives.casts import asarray, cast, copy_op, imag_op, known, operand, promoted, real_op, strong
from tracer.ops.primitives.elementwise import on_segment, round_op, select
from tracer.ops.primitives.shapes import broadcast, reshape
from tracer.ops.primitives.signals import convolve_op, flipped_last
from tracer.ops.primitives.special import numpy_i0_op, sinc_op
from tracer.ops.primitives.validity import insist
from tracer.ops.tensor.subscripts import getitem
from tracer.spec import Array, Shape, is_weak, result_type
from tracer.tensor import Tensor, is_scalar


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
        result = from_parts(*(_finite(part, nan, posinf, neginf) for part in (array.real, array.imag)))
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


def _where_checks_range() -> bool:
    """Recent releases of NumPy refuse a Python int that the other branch's dtype cannot hold. Earlier ones wrap it."""
    try:
        np.where(True, -1, np.uint8(0))
    except OverflowError:
        return True
    return False


@implements("numpy.where")
def _where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    x, y = operand(x), operand(y)
    if is_weak(x) != is_weak(y) and (dtype := result_type(x, y)).kind in "iu" and _where_checks_range():
        x, y = (dtype.type(0) + branch if is_weak(branch) else branch for branch in (x, y))  # addition checks it too
    return select(cast(operand(condition), bool), x, y)


@implements("numpy.clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Array:
    result, limits = strong(operand(a)), []
    for bound, limit in ((np.maximum, a_min if min is None else min), (np.minimum, a_max if max is None else max)):
        if type(limit) is int and result.dtype.kind in "iu":  # a bound that excludes nothing need not fit the dtype
            held = np.iinfo(result.dtype)
            limit = builtins.max(limit, held.min) if bound is np.maximum else builtins.min(limit, held.max)
        if limit is not None:
            limits.append(operand(limit))
            result = bound(result, limits[-1])
    if len(limits) < 2 or result.dtype.kind != "f":
        return result
    # Between equal bounds the result is the bound, and `a` has no share in it even where it ties with both.
    closed = limits[0] == limits[1]
    if known(closed) is not None and not np.count_nonzero(known(closed)):
        return result
    return select(closed & (result == limits[1]), limits[1], result)[()]


@implements("numpy.angle")
def _angle(z: Any, deg: bool = False) -> Array:
    z = strong(operand(z))
    angle = np.arctan2(imag_op(z), real_op(z)) if z.dtype.kind == "c" else np.arctan2(0, z)
    return angle * (180 / np.pi) if deg else angle


def _real(a: Any) -> Array:
    x = asarray(a)
    if x.dtype.kind == "c":
        raise TypeError(f"Cannot cast array data from {x.dtype!r} to dtype('float64') according to the rule 'safe'")
    return cast(x, float)


def _one_period(xp: Array, fp: Array, period: Array) -> tuple[Array, Array]:
    """The knots in order within one period, and one more at each end."""
    xp = xp % period
    order = np.argsort(xp)
    xp, fp = getitem(xp, order), getitem(fp, order)
    return np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])


@implements("numpy.interp")
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Array:
    x, xp, fp = _real(x), _real(xp), asarray(fp)
    fp = cast(fp, complex if fp.dtype.kind == "c" else float)
    if xp.ndim != 1 or fp.ndim != 1:
        raise ValueError("Data points must be 1-D sequences")
    if xp.size != fp.size:
        raise ValueError("fp and xp are not of the same length.")
    if xp.size == 0:
        raise ValueError("array of sample points is empty")
    if period is not None:
        period = abs(operand(period))
        insist(period != 0, "period must be a non-zero value")
        x, (xp, fp), left, right = x % period, _one_period(xp, fp, period), None, None
    if xp.size == 1:
        y = broadcast(fp[0], x.shape)
    else:
        start = np.searchsorted(xp[1:-1], x, side="right")
        y = on_segment(x, *(getitem(knots, i) for knots in (xp, fp) for i in (start, start + 1)))
    y = select(x < xp[0], fp[0] if left is None else cast(operand(left), fp.dtype), y)
    y = select(x > xp[-1], fp[-1] if right is None else cast(operand(right), fp.dtype), y)
    return y if y.shape else y[()]


implements("numpy.sinc")(lambda x: sinc_op(asarray(x)))
implements("numpy.i0")(lambda x: numpy_i0_op(asarray(x)))

_MODES = {0: "valid", 1: "same", 2: "full"}


def cropped(x: Array, starts: Any, shape: Shape) -> Array:
    return x[tuple(slice(start, start + n) for start, n in zip(starts, shape, strict=True))]


def checked_mode(mode: Any) -> str:
    if mode not in _MODES.values():
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    return str(mode)


def _vectors(a: Any, v: Any) -> list[Array]:
    vectors = promoted([asarray(a), asarray(v)])
    for name, x in zip("av", vectors, strict=True):
        if x.ndim != 1:
            raise ValueError(f"{name} must be one-dimensional, but has shape {x.shape}")
        if x.size == 0:
            raise ValueError(f"{name} cannot be empty")
    return vectors


def _convolve_vectors(x: Array, y: Array, mode: Any, late: bool) -> Array:
    """A "same" result may have two centres, of which `late` picks the second."""
    mode = checked_mode(_MODES.get(mode, mode))
    if mode == "full":
        return convolve_op(x, y, rank=1, mode=mode)
    if y.size > x.size:
        x, y = y, x
    if mode == "valid":
        return convolve_op(x, y, rank=1, mode=mode)
    return cropped(convolve_op(x, y, rank=1, mode="full"), [(y.size - 1 + late) // 2], x.shape)


@implements("numpy.convolve")
def _convolve(a: Any, v: Any, mode: Any = "full") -> Array:
    x, y = _vectors(*(reshape(part, part.shape or (1,)) for part in map(asarray, (a, v))))
    return _convolve_vectors(x, y, mode, late=False)


def mirrored(x: Array) -> Array:
    return flipped_last(np.conjugate(x) if x.dtype.kind == "c" else x, x.ndim)


@implements("numpy.correlate")
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Array:
    x, y = _vectors(a, v)
    return _convolve_vectors(x, mirrored(y), mode, late=y.size > x.size)
