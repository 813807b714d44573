"""Gradients of Fourier transforms and convolution."""

from __future__ import annotations

import numpy as np

from tracer.grads.families import Linear, Multilinear
from tracer.grads.registry import define
from tracer.ops.primitives import signals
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


def _signal(g: Array, _out: Array, _x: Array, y: Array, *, rank: int, mode: str) -> Array:
    return signals.convolve_op(g, signals.flipped(y, rank), rank=rank, mode="valid" if mode == "full" else "full")


def _window(g: Array, _out: Array, x: Array, _y: Array, *, rank: int, mode: str) -> Array:
    operands = (g, signals.flipped(x, rank)) if mode == "full" else (signals.flipped(x, rank), g)
    return signals.convolve_op(*operands, rank=rank, mode="valid")


define(signals.convolve_op, Multilinear(_signal, _window))
