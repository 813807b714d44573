"""Gradients of Fourier transforms and convolution."""

from __future__ import annotations

import numpy as np

from tracer.grads.families import Linear, Multilinear
from tracer.grads.registry import define
from tracer.ops.primitives.signals import (
    OPPOSITE_NORM,
    convolve_op,
    fft_op,
    flipped,
    ifft_op,
    irfft_op,
    multiplicity,
    rfft_op,
)
from tracer.spec import Array


def _rfft(g: Array, _out: Array, _x: Array, *, n: int, axis: int, norm: str) -> Array:
    return irfft_op(np.conjugate(g) / multiplicity(n, axis, g.ndim), n=n, axis=axis, norm=OPPOSITE_NORM[norm])


def _irfft(g: Array, _out: Array, _x: Array, *, n: int, axis: int, norm: str) -> Array:
    return np.conjugate(rfft_op(g, n=n, axis=axis, norm=OPPOSITE_NORM[norm])) * multiplicity(n, axis, g.ndim)


# The matrix of a complex transform is symmetric.
define(fft_op, Linear(lambda g, _out, _x, **attrs: fft_op(g, **attrs)))
define(ifft_op, Linear(lambda g, _out, _x, **attrs: ifft_op(g, **attrs)))
define(rfft_op, Linear(_rfft))
define(irfft_op, Linear(_irfft))


def _signal(g: Array, _out: Array, _x: Array, y: Array, *, rank: int, mode: str) -> Array:
    return convolve_op(g, flipped(y, rank), rank=rank, mode="valid" if mode == "full" else "full")


def _window(g: Array, _out: Array, x: Array, _y: Array, *, rank: int, mode: str) -> Array:
    operands = (g, flipped(x, rank)) if mode == "full" else (flipped(x, rank), g)
    return convolve_op(*operands, rank=rank, mode="valid")


define(convolve_op, Multilinear(_signal, _window))
