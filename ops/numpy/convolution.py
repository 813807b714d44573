"""Convolution and correlation, in one dimension and in two."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule, jax, jnp, lax
from tracer.interop.overrides import Unsupported, implements
from tracer.op import Checked, primitive
from tracer.ops.axes import all_axes
from tracer.ops.casts import as_inexact, asarray, cast, promoted
from tracer.ops.shapes import batch_leading, reshape
from tracer.spec import Array, Shape, Shaped, Spec

_signal = LazyModule("scipy.signal")
_scipy_fft = LazyModule("scipy.fft")
_MODES = {0: "valid", 1: "same", 2: "full"}


def _convolve_each(x: Array, y: Array, *, rank: int, mode: str) -> Array:
    convolve: Any = np.convolve if rank == 1 else _signal.convolve2d
    if x.ndim == rank:
        return convolve(x, y, mode)
    result = np.empty(_infer(x, y, rank=rank, mode=mode).shape, x.dtype)
    for i in np.ndindex(x.shape[:-rank]):
        result[i] = convolve(x[i], y[i], mode)
    return result


def _infer(x: Shaped, y: Shaped, *, rank: int, mode: str) -> Spec:
    pairs = zip(x.shape[-rank:], y.shape[-rank:], strict=True)
    return Spec((*x.shape[:-rank], *(m + n - 1 if mode == "full" else m - n + 1 for m, n in pairs)), x.dtype)


def _lower(x: Array, y: Array, *, rank: int, mode: str) -> Any:
    if x.dtype.kind not in "fc" or not x.size:
        return NotImplemented
    if y.size > x.size:
        x, y = y, x
    padding = [(n - 1, n - 1) if mode == "full" else (0, 0) for n in y.shape[-rank:]]

    def convolve(signal: Array, window: Array) -> Array:
        operands = signal[None, None], jnp.flip(window)[None, None]
        return lax.conv_general_dilated(*operands, (1,) * rank, padding, precision=lax.Precision.HIGHEST)[0, 0]

    result = functools.reduce(lambda f, _: jax.vmap(f), x.shape[:-rank], convolve)(x, y)
    return Checked(result, ~jnp.isfinite(y))  # XLA would multiply it by the padding


convolve_op = primitive("convolve", _convolve_each, infer=_infer, batch=batch_leading, xla=_lower, fresh=True)
"""Over the last `rank` axes of operands that share their dtype and leading axes.
The mode is "full" or "valid"; in the latter, `x` is at least as long as `y`."""


def flipped(x: Array, rank: int) -> Array:
    return x[(..., *(slice(None, None, -1),) * rank)]


def _window(x: Array, starts: Any, shape: Shape) -> Array:
    return x[tuple(slice(start, start + n) for start, n in zip(starts, shape, strict=True))]


def _checked_mode(mode: Any) -> str:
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
    mode = _checked_mode(_MODES.get(mode, mode))
    if mode == "full":
        return convolve_op(x, y, rank=1, mode=mode)
    if y.size > x.size:
        x, y = y, x
    if mode == "valid":
        return convolve_op(x, y, rank=1, mode=mode)
    return _window(convolve_op(x, y, rank=1, mode="full"), [(y.size - 1 + late) // 2], x.shape)


@implements("numpy.convolve")
def _convolve(a: Any, v: Any, mode: Any = "full") -> Array:
    x, y = _vectors(*(reshape(part, part.shape or (1,)) for part in map(asarray, (a, v))))
    return _convolve_vectors(x, y, mode, late=False)


def _mirrored(x: Array) -> Array:
    return flipped(np.conjugate(x) if x.dtype.kind == "c" else x, x.ndim)


@implements("numpy.correlate")
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Array:
    x, y = _vectors(a, v)
    return _convolve_vectors(x, _mirrored(y), mode, late=y.size > x.size)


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
    if _checked_mode(mode) == "valid":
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
    result = _convolve_images(x, _mirrored(y), mode, boundary, fillvalue, late=True)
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
    if _checked_mode(mode) == "valid":
        x, y = _larger_first(x, y, axes)
    full = _by_fft(x, y, axes) if axes else x * y
    shape = list(x.shape if mode == "same" else full.shape)
    for axis in axes if mode == "valid" else ():
        shape[axis] = x.shape[axis] - y.shape[axis] + 1
    return _window(full, [(m - n) // 2 for m, n in zip(full.shape, shape, strict=True)], tuple(shape))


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
        method = _signal.choose_conv_method(*stand_ins, mode) if x.dtype.kind in "fc" else "direct"
    if method == "fft" or not x.ndim:
        result = _fftconvolve(x, y, mode) if x.ndim else x * y
        return cast(result if x.dtype.kind in "fc" else np.rint(result), x.dtype)
    if x.ndim > 2:
        raise Unsupported("direct convolution is traced in one or two dimensions.", "Pass method='fft'.")
    if _checked_mode(mode) == "valid":
        return convolve_op(*_larger_first(x, y, range(x.ndim)), rank=x.ndim, mode=mode)
    full = convolve_op(x, y, rank=x.ndim, mode="full")
    return full if mode == "full" else _window(full, [(n - 1) // 2 for n in y.shape], x.shape)


@implements("scipy.signal.correlate")
def _correlate_any_rank(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Array:
    return _convolve_any_rank(in1, _mirrored(asarray(in2)), mode, method)
