"""The ops of Fourier transforms, convolution and recursive filters."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule, jax, jnp, lax
from tracer.op import Checked, Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.families import stacked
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


def _convolve(x: Array, y: Array, *, rank: int, mode: str, skips_zeros: bool = False) -> Array:
    if x.ndim == 1 and not skips_zeros:
        return np.convolve(x, y, mode)  # type: ignore[call-overload]
    result = np.zeros(_infer_convolve(x, y, rank=rank, mode=mode).shape, x.dtype)
    lead, outputs = x.shape[:-rank], result.shape[-rank:]
    with np.errstate(all="ignore"):  # as the libraries' own loops are silent
        if rank == 1 and not skips_zeros and math.prod(lead) < min(x.shape[-1], y.shape[-1], outputs[0]):
            for i in np.ndindex(lead):
                result[i] = np.convolve(x[i], y[i], mode)  # type: ignore[call-overload]
        elif mode == "valid" and not skips_zeros and math.prod(outputs) < math.prod(y.shape[-rank:]):
            product, window = "...{0},...{0}".format(string.ascii_letters[:rank]), flipped_last(y, rank).copy()
            for i in np.ndindex(outputs):
                result[(..., *i)] = np.einsum(product, _block(x, i, y.shape[-rank:]), window)
        elif mode == "valid":
            for i, tap in _taps(flipped_last(y, rank), rank):
                terms = _block(x, i, outputs) * tap
                result += np.where(tap == 0, tap, terms) if skips_zeros and not tap.all() else terms
        else:
            x, y = (x, y) if x.size >= y.size else (y, x)
            for i, tap in _taps(y, rank):
                _block(result, i, x.shape[-rank:])[...] += x * tap
    return result


def _block(x: Array, corner: Sequence[int], shape: Sequence[int]) -> Array:
    return x[(..., *(slice(i, i + n) for i, n in zip(corner, shape, strict=True)))]


def _taps(window: Array, rank: int) -> Iterator[tuple[tuple[int, ...], Array]]:
    return ((i, _block(window, i, (1,) * rank)) for i in np.ndindex(window.shape[-rank:]))


def _infer_convolve(x: Shaped, y: Shaped, *, rank: int, mode: str, skips_zeros: bool = False) -> Spec:
    pairs = zip(x.shape[-rank:], y.shape[-rank:], strict=True)
    return Spec((*x.shape[:-rank], *(m + n - 1 if mode == "full" else m - n + 1 for m, n in pairs)), x.dtype)


def _lower_convolve(x: Array, y: Array, *, rank: int, mode: str, skips_zeros: bool = False) -> Any:
    if x.dtype.kind not in "fc" or not x.size or rank > 3:
        return NotImplemented
    if y.size > x.size:
        x, y = y, x
    padding = [(n - 1, n - 1) if mode == "full" else (0, 0) for n in y.shape[-rank:]]

    def convolve(signal: Array, window: Array) -> Array:
        operands = signal[None, None], jnp.flip(window)[None, None]
        return lax.conv_general_dilated(*operands, (1,) * rank, padding, precision=lax.Precision.HIGHEST)[0, 0]

    result = functools.reduce(lambda f, _: jax.vmap(f), x.shape[:-rank], convolve)(x, y)
    # XLA would multiply what is not finite by the padding, and by the window's zeros.
    return Checked(result, ~jnp.isfinite(result if skips_zeros else y))


convolve_op = primitive(
    "convolve", _convolve, infer=_infer_convolve, batch=batch_leading, xla=_lower_convolve, fresh=True
)
"""Over the last `rank` axes of operands that share their dtype and leading axes.
The mode is "full" or "valid"; in the latter, `x` is at least as long as `y`, and `skips_zeros` may ask that
the zeros of `y` hide even a NaN."""


def flipped_last(x: Array, rank: int) -> Array:
    """`x`, reversed along its last `rank` axes."""
    return x[(..., *(slice(None, None, -1),) * rank)]


def filter_order(b: Any, feedback: Any, state: Any) -> Any:
    return max(b.shape[-1] - 1, feedback.shape[-1], state.shape[-1])


def _lengthened(x: Array, length: int, namespace: Any = np) -> Array:
    return namespace.concatenate([x, np.zeros((*x.shape[:-1], length - x.shape[-1]), x.dtype)], -1)


def _lfilter(b: Array, feedback: Array, x: Array, state: Array) -> Array:
    lead = np.broadcast_shapes(*(part.shape[:-1] for part in (b, feedback, x, state)))
    x = np.broadcast_to(x, (*lead, x.shape[-1]))
    if not x.size:
        return x.copy()
    if math.prod(b.shape[:-1]) * math.prod(feedback.shape[:-1]) > 1:  # SciPy takes one filter at a time
        parts = [np.broadcast_to(part, (*lead, part.shape[-1])) for part in (b, feedback, x, state)]
        return np.stack(list(map(_lfilter, *parts)))
    order = max(filter_order(b, feedback, state), 1)
    a = np.concatenate([np.ones(1, x.dtype), _lengthened(feedback.ravel(), order)])
    start = _lengthened(np.broadcast_to(state, (*lead, state.shape[-1])), order)
    return scipy_signal.lfilter(b.ravel(), a, x, zi=start)[0]


def _lower_lfilter(b: Array, feedback: Array, x: Array, state: Array) -> Array:
    lead = np.broadcast_shapes(*(part.shape[:-1] for part in (b, feedback, x, state)))
    order = filter_order(b, feedback, state) + 1  # one spare place, which stays zero
    b, feedback = _lengthened(b, order + 1, jnp), _lengthened(feedback, order, jnp)

    def step(delayed: Array, sample: Array) -> tuple[Array, Array]:
        y = delayed[..., :1] + b[..., :1] * sample
        return _lengthened(delayed[..., 1:], order, jnp) + b[..., 1:] * sample - feedback * y, y[..., 0]

    start = jnp.broadcast_to(_lengthened(state, order, jnp), (*lead, order))
    y = jnp.moveaxis(lax.scan(step, start, jnp.moveaxis(x, -1, 0)[..., None])[1], 0, -1)
    return Checked(y, ~jnp.isfinite(y))


lfilter_op = stacked("lfilter", _lfilter, "(p),(q),(n),(r)->(n)", xla=_lower_lfilter)
"""The `y` for which `[1, *feedback] * y = b * x + state`, where `*` convolves. The operands have one dtype."""
