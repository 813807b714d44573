"""Gradients of Fourier transforms, convolution, interpolation and polynomial roots."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracer.grads.families import Elementwise, Gradient, Linear, Multilinear
from tracer.grads.registry import define
from tracer.ops.convolution import convolve_op, flipped
from tracer.ops.fourier import OPPOSITE_NORM, fft_op, ifft_op, irfft_op, multiplicity, rfft_op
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


def _slope(x0: Array, x1: Array, y0: Array, y1: Array) -> Array:
    return (y1 - y0) / (x1 - x0)


def _progress(x: Array, start: Array, end: Array) -> Array:
    return (x - start) / (end - start)


define(
    "on_segment",
    Elementwise(
        lambda g, _out, _x, *ends: g * _slope(*ends),
        lambda g, _out, x, x0, x1, y0, y1: -g * _slope(x0, x1, y0, y1) * _progress(x, x1, x0),
        lambda g, _out, x, x0, x1, y0, y1: -g * _slope(x0, x1, y0, y1) * _progress(x, x0, x1),
        lambda g, _out, x, x0, x1, _y0, _y1: g * _progress(x, x1, x0),
        lambda g, _out, x, x0, x1, _y0, _y1: g * _progress(x, x0, x1),
    ),
)


def _root_slopes(roots: Array, p: Array) -> Array:
    """The Jacobian, from holding `polyval(p, root)` at zero. It is not finite at a repeated root."""
    powers = np.vander(roots, len(p))
    return -powers / (powers[:, 1:] @ np.polyder(p))[:, None]


def _roots_tangent(tangents: Sequence[Array], out: Array, p: Array, *, size: int) -> Array:
    return _root_slopes(out, p) @ tangents[0]


define("roots", Gradient(lambda g, out, p, *, size: g @ _root_slopes(out, p), jvp=_roots_tangent))
