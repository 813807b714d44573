"""The convolutions and correlations of `scipy.signal`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule
from tracer.interop.overrides import Unsupported, implements
from tracer.ops.numpy.mathematical import checked_mode, cropped, mirrored
from tracer.ops.primitives.casts import as_inexact, asarray, cast, promoted
from tracer.ops.primitives.shapes import all_axes
from tracer.ops.primitives.signals import convolve_op, scipy_signal
from tracer.spec import Array

_scipy_fft = LazyModule("scipy.fft")


def _larger_first(x: Array, y: Array, axes: Any) -> tuple[Array, Array]:
    for first, second in ((x, y), (y, x)):
        if all(first.shape[axis] >= second.shape[axis] for axis in axes):
            return first, second
    raise ValueError("For 'valid' mode, one must be at least as large as the other in every dimension")


def _convolve_images(x: Array, y: Array, mode: Any, boundary: Any, fillvalue: Any, late: bool) -> Array:
    if x.ndim != 2 or y.ndim != 2:
        raise ValueError("inputs must both be 2-D arrays")
    if boundary not in ("fill", "wrap", "symm"):
        raise Unsupported(f"boundary={boundary!r} is not traced.", "Use 'fill', 'wrap' or 'symm'.")
    x, y = promoted([x, y])
    if checked_mode(mode) == "valid":
        return convolve_op(*_larger_first(x, y, (0, 1)), rank=2, mode=mode)
    widths = [(n - 1, n - 1) if mode == "full" else ((n - late) // 2, (n - 1 + late) // 2) for n in y.shape]
    if boundary == "fill":
        padded = np.pad(x, widths, constant_values=fillvalue)
    else:
        padded = np.pad(x, widths, "wrap" if boundary == "wrap" else "symmetric")
    return convolve_op(padded, y, rank=2, mode="valid")


@implements("scipy.signal.convolve2d")
def _convolve2d(in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0) -> Array:
    return _convolve_images(asarray(in1), asarray(in2), mode, boundary, fillvalue, late=False)


@implements("scipy.signal.correlate2d")
def _correlate2d(in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0) -> Array:
    x, y = asarray(in1), asarray(in2)
    result = _convolve_images(x, mirrored(y), mode, boundary, fillvalue, late=True)
    # SciPy conjugates the smaller input, whichever it is.
    return np.conjugate(result) if mode == "valid" and y.size > x.size and result.dtype.kind == "c" else result


@implements("scipy.signal.fftconvolve")
def _fftconvolve(in1: Any, in2: Any, mode: Any = "full", axes: Any = None) -> Array:
    x, y = as_inexact(in1), as_inexact(in2)
    if x.ndim != y.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if x.size == 0 or y.size == 0:
        return np.array([])
    # Along an axis of length one, convolving is broadcasting.
    axes = [axis for axis in all_axes(axes, x.ndim) if x.shape[axis] != 1 and y.shape[axis] != 1]
    if checked_mode(mode) == "valid":
        x, y = _larger_first(x, y, axes)
    full = _by_fft(x, y, axes) if axes else x * y
    shape = list(x.shape if mode == "same" else full.shape)
    for axis in axes if mode == "valid" else ():
        shape[axis] = x.shape[axis] - y.shape[axis] + 1
    return cropped(full, [(m - n) // 2 for m, n in zip(full.shape, shape, strict=True)], tuple(shape))


def _by_fft(x: Array, y: Array, axes: list[int]) -> Array:
    is_real = "c" not in (x.dtype.kind, y.dtype.kind)
    forward, inverse = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    lengths = {axis: x.shape[axis] + y.shape[axis] - 1 for axis in axes}
    fast = [_scipy_fft.next_fast_len(n, is_real) for n in lengths.values()]
    padded = inverse(forward(x, fast, axes) * forward(y, fast, axes), fast, axes)
    return padded[tuple(slice(lengths.get(axis)) for axis in range(x.ndim))]


@implements("scipy.signal.convolve")
def _convolve_any_rank(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Array:
    x, y = promoted([asarray(in1), asarray(in2)])
    if x.ndim != y.ndim:
        raise ValueError("volume and kernel should have the same dimensionality")
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    if method == "auto":  # SciPy chooses by the values of integers, and by the shapes of floats
        stand_ins = (np.broadcast_to(0.0, part.shape) for part in (x, y))
        method = scipy_signal.choose_conv_method(*stand_ins, mode) if x.dtype.kind in "fc" else "direct"
    if method == "fft" or not x.ndim:
        result = _fftconvolve(x, y, mode) if x.ndim else x * y
        return cast(result if x.dtype.kind in "fc" else np.rint(result), x.dtype)
    if checked_mode(mode) == "valid":
        return convolve_op(*_larger_first(x, y, range(x.ndim)), rank=x.ndim, mode=mode)
    full = convolve_op(x, y, rank=x.ndim, mode="full")
    return full if mode == "full" else cropped(full, [(n - 1) // 2 for n in y.shape], x.shape)


@implements("scipy.signal.correlate")
def _correlate_any_rank(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Array:
    return _convolve_any_rank(in1, mirrored(asarray(in2)), mode, method)
