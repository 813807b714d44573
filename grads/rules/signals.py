"""Gradients of Fourier transforms, convolution and recursive filters."""

from __future__ import annotations

import numpy as np

from tracer.grads.families import Gradient, Linear, Multilinear
from tracer.grads.registry import define
from tracer.ops.primitives import signals
from tracer.ops.primitives.reductions import reduce_to
from tracer.ops.primitives.shapes import broadcast, filled
from tracer.spec import Array


def _rfft(g: Array, _out: Array, _x: Array, *, n: int, axis: int, norm: str) -> Array:
    return signals.irfft_op(
        np.conjugate(g) / signals.multiplicity(n, axis, g.ndim), n=n, axis=axis, norm=signals.OPPOSITE_NORM[norm]
    )


def _irfft(g: Array, _out: Array, _x: Array, *, n: int, axis: int, norm: str) -> Array:
    return np.conjugate(signals.rfft_op(g, n=n, axis=axis, norm=signals.OPPOSITE_NORM[norm])) * signals.multiplicity(
        n, axis, g.ndim
    )


# The matrix of a complex transform is symmetric.
define(signals.fft_op, Linear(lambda g, _out, _x, **attrs: signals.fft_op(g, **attrs)))
define(signals.ifft_op, Linear(lambda g, _out, _x, **attrs: signals.ifft_op(g, **attrs)))
define(signals.rfft_op, Linear(_rfft))
define(signals.irfft_op, Linear(_irfft))


def _signal(g: Array, _out: Array, _x: Array, y: Array, *, rank: int, mode: str, **_: bool) -> Array:
    return signals.convolve_op(g, signals.flipped_last(y, rank), rank=rank, mode="valid" if mode == "full" else "full")


def _window(g: Array, _out: Array, x: Array, _y: Array, *, rank: int, mode: str, **_: bool) -> Array:
    operands = (g, signals.flipped_last(x, rank)) if mode == "full" else (signals.flipped_last(x, rank), g)
    return signals.convolve_op(*operands, rank=rank, mode="valid")


define(signals.convolve_op, Multilinear(_signal, _window))


def _backwards(b: Array, feedback: Array, g: Array) -> Array:
    """The transpose of a filter at rest is that filter, run from the end."""
    at_rest = np.zeros(0, g.dtype)
    return signals.flipped_last(signals.lfilter_op(b, feedback, signals.flipped_last(g, 1), at_rest), 1)


def _of_forcing(g: Array, feedback: Array, extra: int) -> Array:
    """The cotangent of all that drives the recursion, and then `extra` zeros."""
    pulled = _backwards(np.ones(1, g.dtype), feedback, g)
    return np.concatenate([pulled, filled((*g.shape[:-1], extra), 0, g.dtype)], -1)


def _lagged_products(g: Array, feedback: Array, signal: Array, most: int) -> Array:
    """For each lag from 0 to `most`, the cotangent of the coefficient that multiplies the signal at that lag."""
    if not g.shape[-1]:
        return filled((*g.shape[:-1], most + 1), 0, g.dtype)
    window = signals.flipped_last(broadcast(signal, g.shape), 1)
    return signals.convolve_op(_of_forcing(g, feedback, most), window, rank=1, mode="valid")


define(
    signals.lfilter_op,
    Gradient(
        lambda g, _y, _b, a, x, _z: reduce_to(_lagged_products(g, a, x, _b.shape[-1] - 1), _b.shape),
        lambda g, y, _b, a, _x, _z: reduce_to(-_lagged_products(g, a, y, a.shape[-1])[..., 1:], a.shape),
        lambda g, _y, b, a, _x, _z: reduce_to(_backwards(b, a, g), _x.shape),
        lambda g, _y, _b, a, _x, _z: reduce_to(_of_forcing(g, a, _z.shape[-1])[..., : _z.shape[-1]], _z.shape),
    ),
)
