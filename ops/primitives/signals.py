"""The ops of Fourier transforms and convolution."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule, jax, jnp, lax
from tracer.op import Checked, Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.indexing import iota
from tracer.ops.primitives.shapes import batch_leading
from tracer.spec import Array, Shaped, Spec

OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transform(name: str, length: Callable[[Any], Any], lowering: Callable[..., Array] | None = None) -> Op:
    """`n` is the length of the signal. The operand has exactly the length that this calls for."""

    def kernel(x: Array, *, n: int, axis: int, norm: str) -> Array:
        return getattr(np.fft, name)(x, n, axis, norm)

    def infer(x: Shaped, *, n: Any, axis: int, norm: str) -> Spec:
        dtype = kernel(np.ones(1, x.dtype), n=1, axis=0, norm=norm).dtype
        return Spec((*x.shape[:axis], length(n), *x.shape[axis + 1 :]), dtype)

    def xla(x: Array, *, n: int, axis: int, norm: str) -> Array:
        return (lowering or getattr(jnp.fft, name))(x, n, axis, norm) if x.size else NotImplemented

    return primitive(name, kernel, infer=infer, batch=batch_leading, xla=xla, fresh=True)


def _lower_irfft(x: Array, n: int, axis: int, norm: str) -> Array:
    # NumPy ignores the imaginary part of the terms that are their own mirror image, and a GPU does not.
    return jnp.fft.irfft(jnp.where(multiplicity(n, axis, x.ndim) == 1, x.real, x), n, axis, norm)


fft_op = _transform("fft", lambda n: n)
ifft_op = _transform("ifft", lambda n: n)
rfft_op = _transform("rfft", lambda n: n // 2 + 1)
irfft_op = _transform("irfft", lambda n: n, _lower_irfft)


def multiplicity(n: int, axis: int, ndim: int) -> Array:
    """How often each term of a half spectrum occurs in the whole one, shaped to broadcast along `axis`."""
    k = iota(n // 2 + 1).reshape(-1, *(1,) * (ndim - axis - 1))
    return np.where((k == 0) | (2 * k == n), 1, 2).astype(np.float32)


scipy_signal = LazyModule("scipy.signal")


def _convolve_each(x: Array, y: Array, *, rank: int, mode: str) -> Array:
    convolve: Any = np.convolve if rank == 1 else scipy_signal.convolve2d
    if x.ndim == rank:
        return convolve(x, y, mode)
    result = np.empty(_infer_convolve(x, y, rank=rank, mode=mode).shape, x.dtype)
    for i in np.ndindex(x.shape[:-rank]):
        result[i] = convolve(x[i], y[i], mode)
    return result


def _infer_convolve(x: Shaped, y: Shaped, *, rank: int, mode: str) -> Spec:
    pairs = zip(x.shape[-rank:], y.shape[-rank:], strict=True)
    return Spec((*x.shape[:-rank], *(m + n - 1 if mode == "full" else m - n + 1 for m, n in pairs)), x.dtype)


def _lower_convolve(x: Array, y: Array, *, rank: int, mode: str) -> Any:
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


convolve_op = primitive(
    "convolve", _convolve_each, infer=_infer_convolve, batch=batch_leading, xla=_lower_convolve, fresh=True
)
"""Over the last `rank` axes of operands that share their dtype and leading axes.
The mode is "full" or "valid"; in the latter, `x` is at least as long as `y`."""


def flipped(x: Array, rank: int) -> Array:
    return x[(..., *(slice(None, None, -1),) * rank)]
