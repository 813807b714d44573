"""The digital filters of `scipy.signal`: running them, their initial states, and their state-space form."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import Unsupported, implements
from tracer.ops.primitives.casts import as_inexact, asarray, cast, copy_op, known, promoted
from tracer.ops.primitives.indexing import resized
from tracer.ops.primitives.shapes import broadcast, move_axis, one_axis, reshape
from tracer.ops.primitives.signals import convolve_op, flipped_last, lfilter_op, scipy_signal
from tracer.ops.primitives.validity import insist
from tracer.ops.scipy.ndimage import correlated_along
from tracer.spec import Array

_NEGLIGIBLE = 1e-14

Run = Callable[[Array, Array], Array]
"""Filters a signal along its last axis, from the state that is at rest for a given first sample."""


def _coefficients(given: Any, name: str) -> Array:
    x = np.atleast_1d(asarray(given))
    if x.ndim != 1 or not x.size:
        raise ValueError(f"Parameter {name} is not a non-empty 1d array, since {name}.shape={x.shape}!")
    return x


def _signal(given: Any) -> Array:
    if not (x := asarray(given)).ndim:
        raise ValueError("x must be at least 1-D")
    return x


def _in_one_dtype(*operands: Array) -> list[Array]:
    parts = promoted(operands)
    if parts[0].dtype.char not in "fdgFDG":
        raise NotImplementedError(f"input type '{parts[0].dtype}' not supported")
    return parts


def _convolved(x: Array, taps: Array) -> Array:
    return convolve_op(x, broadcast(taps, (*x.shape[:-1], taps.size)), rank=1, mode="full")


def _final_state(b: Array, a: Array, x: Array, y: Array, start: Array) -> Array:
    """What the last samples in and out, and the initial state, still have to add to later ones."""
    order, n = start.shape[-1], x.shape[-1]
    state = resized(start[..., n:], order)
    if recent := min(order, n):
        ins, outs = (_convolved(s[..., n - recent :], taps)[..., recent:] for s, taps in ((x, b), (y, a)))
        state = state + resized(ins, order) - resized(outs, order)
    return state


def _filtered(b: Array, a: Array, x: Array, start: Array) -> Array:
    """Along the last axis, for `a[0] == 1`."""
    if a.size > 1 or not x.shape[-1]:
        return lfilter_op(b, a[1:], x, start)
    y = _convolved(x, b)[..., : x.shape[-1]]
    return y + resized(start, x.shape[-1]) if start.size else y


def _normalised(b: Array, a: Array) -> tuple[Array, Array]:
    if (first := known(a[0])) is not None and first == 1:
        return b, a
    if a.size > 1:
        insist(a[0] != 0, "BUG: filter coefficient a[0] == 0 not supported yet")
    return b / a[0], a / a[0]


@implements("scipy.signal.lfilter", reorders=True)
def _lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    given = () if zi is None else (asarray(zi),)
    b, a, x, *states = _in_one_dtype(_coefficients(b, "b"), _coefficients(a, "a"), _signal(x), *given)
    if not -x.ndim <= axis < x.ndim:
        raise ValueError("selected axis is out of range")
    (b, a), x = _normalised(b, a), move_axis(x, axis, -1)
    if zi is None:
        return move_axis(_filtered(b, a, x, np.zeros(0, x.dtype)), -1, axis)
    shape = (*x.shape[:-1], max(b.size, a.size) - 1)
    if states[0].ndim != x.ndim or states[0].shape[axis] != shape[-1]:
        raise ValueError(f"Unexpected shape for zi: expected {shape[-1]} along axis {axis}, found {states[0].shape}.")
    start = broadcast(move_axis(states[0], axis, -1), shape)
    y = _filtered(b, a, x, start)
    return move_axis(y, -1, axis), move_axis(_final_state(b, a, x, y, start), -1, axis)


def _sections(given: Any) -> Array:
    sos = np.atleast_2d(asarray(given))
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos array must be shape (n_sections, 6)")
    insist(sos[:, 3] == 1, "sos[:, 3] should be all ones")
    return sos


@implements("scipy.signal.sosfilt", reorders=True)
def _sosfilt(sos: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    sos, x, *states = _in_one_dtype(_sections(sos), _signal(x), *(() if zi is None else (asarray(zi),)))
    axis = one_axis(axis, x.ndim)
    if states and states[0].shape != (shape := (len(sos), *x.shape[:axis], 2, *x.shape[axis + 1 :])):
        raise ValueError(f"Invalid zi shape. It must be {shape}, got {states[0].shape}.")
    x, finals = move_axis(x, axis, -1), []
    for i, (b, a) in enumerate(zip(sos[:, :3], sos[:, 3:], strict=True)):
        start = move_axis(states[0][i], axis, -1) if states else np.zeros(0, x.dtype)
        before, x = x, _filtered(b, a, x, start)
        finals += [move_axis(_final_state(b, a, before, x, start), -1, axis)] if states else []
    return (move_axis(x, -1, axis), np.stack(finals)) if states else move_axis(x, -1, axis)


def _steady_state(b: Array, a: Array) -> tuple[Array, Array]:
    """The state of a filter that has always been given ones, and what it then gives."""
    total = np.sum(a, -1, keepdims=True)
    insist(total != 0, "Singular matrix", np.linalg.LinAlgError)
    gain = np.sum(b, -1, keepdims=True) / total
    return flipped_last(np.cumsum(flipped_last((b - gain * a)[..., 1:], 1), -1), 1), gain


@implements("scipy.signal.lfilter_zi")
def _lfilter_zi(b: Any, a: Any) -> Array:
    b, a = promoted([as_inexact(_coefficients(b, "b")), as_inexact(_coefficients(a, "a"))])
    while a.size > 1 and known(a[0]) == 0:
        a = a[1:]
    if (length := max(a.size, b.size)) < 2:
        raise ValueError("The length of `a` must be at least 2.")
    return _steady_state(*(resized(part, length) for part in _normalised(b, a)))[0]


@implements("scipy.signal.sosfilt_zi")
def _sosfilt_zi(sos: Any) -> Array:
    if (sos := as_inexact(sos)).ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos must be shape (n_sections, 6)")
    states, gains = _steady_state(sos[:, :3] / sos[:, 3:4], sos[:, 3:] / sos[:, 3:4])
    return states * np.concatenate([np.ones((1, 1), sos.dtype), np.cumprod(gains[:-1], 0)])


def _both_ways(run: Run, x: Array, axis: Any, padtype: Any, edge: int) -> Array:
    if padtype not in ("even", "odd", "constant", None):
        raise ValueError(f"Unknown value '{padtype}' given to padtype.")
    x, edge = move_axis(x, axis, -1), 0 if padtype is None else edge
    if x.shape[-1] <= edge:
        raise ValueError(f"The length of the input vector x must be greater than padlen, which is {edge}.")
    if edge > 0:
        ends, borders = (x[..., :1], x[..., -1:]), [x[..., edge:0:-1], x[..., -2 : -edge - 2 : -1]]
        if padtype != "even":
            pairs = zip(ends, borders, strict=True)
            borders = [2 * end - image if padtype == "odd" else broadcast(end, image.shape) for end, image in pairs]
        x = np.concatenate([borders[0], x, borders[1]], -1)
    for _ in range(2):
        x = flipped_last(run(x, x[..., :1]), 1)
    return move_axis(x[..., edge:-edge] if edge > 0 else x, -1, axis)


@implements("scipy.signal.filtfilt", reorders=True)
def _filtfilt(
    b: Any, a: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None, method: Any = "pad"
) -> Array:
    if method != "pad":
        raise Unsupported(f"`scipy.signal.filtfilt` is not traced with method={method!r}.", "Use method='pad'.")
    state = _lfilter_zi(b, a)
    edge = 3 * max(np.size(asarray(a)), np.size(asarray(b))) if padlen is None else padlen
    return _both_ways(lambda x, first: _lfilter(b, a, x, zi=state * first)[0], _signal(x), axis, padtype, edge)


@implements("scipy.signal.sosfiltfilt", reorders=True)
def _sosfiltfilt(sos: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None) -> Array:
    sos, x = _sections(sos), _signal(x)
    if padlen is None and padtype is not None:  # a first-order section counts for less
        padlen = 3 * (2 * len(sos) + 1 - int(np.minimum(np.sum(sos[:, 2] == 0), np.sum(sos[:, 5] == 0))))
    states = reshape(_sosfilt_zi(sos), (len(sos), *(1,) * (x.ndim - 1), 2))
    return _both_ways(lambda x, first: _sosfilt(sos, x, zi=states * first)[0], x, axis, padtype, padlen)


@implements("scipy.signal.tf2ss")
def _tf2ss(num: Any, den: Any) -> tuple[Array, ...]:
    num, den = np.atleast_2d(asarray(num)), np.atleast_1d(asarray(den))
    if den.ndim != 1 or num.ndim != 2:
        raise ValueError("Denominator polynomial must be rank-1 array, and numerator rank-1 or rank-2.")
    while den.size and den[0] == 0:
        den = den[1:]
    if not den.size:
        raise ValueError("Denominator must have at least on nonzero element.")
    (num, den), order = (num / den[0], den / den[0]), den.size - 1
    if np.all(abs(num[:, 0]) <= _NEGLIGIBLE):  # SciPy drops such coefficients. Here they keep their derivative.
        message = "Badly conditioned filter coefficients (numerator): the results may be meaningless"
        warnings.warn(message, scipy_signal.BadCoefficients, stacklevel=2)
        while num.shape[1] > den.size and np.all(abs(num[:, 0]) <= _NEGLIGIBLE):
            num = num[:, 1:]
    if num.shape[1] > den.size:
        raise ValueError("Improper transfer function. `num` is longer than `den`.")
    num = flipped_last(resized(flipped_last(num, 1), den.size), 1)
    if not order:
        return np.zeros((1, 1)), np.zeros((1, 1)), np.zeros((len(num), 1)), num
    companion = np.concatenate([-den[None, 1:], np.eye(order - 1, order)])
    return companion, np.eye(order, 1), num[:, 1:] - num[:, :1] * den[1:], num[:, :1]


@implements("scipy.signal.detrend", reorders=True)
def _detrend(data: Any, axis: Any = -1, type: Any = "linear") -> Array:
    if type not in ("linear", "l", "constant", "c"):
        raise ValueError("Trend type must be 'linear' or 'constant'.")
    x = move_axis(as_inexact(data), axis, -1)
    y, n = x - np.mean(x, -1, keepdims=True), x.shape[-1]
    if type.startswith("l"):
        insist(np.isfinite(x), "array must not contain infs or NaNs")
        ramp = (np.arange(n) - (n - 1) / 2).astype(x.dtype)
        y = y - np.sum(y * ramp, -1, keepdims=True) * (ramp / (np.sum(ramp * ramp) or 1))
    return move_axis(y, -1, axis)


@implements("scipy.signal.savgol_filter")
def _savgol_filter(
    x: Any,
    window_length: Any,
    polyorder: Any,
    deriv: Any = 0,
    delta: Any = 1.0,
    axis: Any = -1,
    mode: Any = "interp",
    cval: Any = 0.0,
) -> Array:
    if mode not in ("mirror", "constant", "nearest", "interp", "wrap"):
        raise ValueError("mode must be 'mirror', 'constant', 'nearest' 'wrap' or 'interp'.")
    x = asarray(x)
    dtype, axis, half = x.dtype if x.dtype == np.float32 else float, one_axis(axis, x.ndim), window_length // 2
    x, n, taps = cast(x, float), x.shape[axis], scipy_signal.savgol_coeffs(window_length, polyorder, deriv)
    y = correlated_along(x, taps[::-1], axis, "constant" if mode == "interp" else mode, cval, window_length % 2 - 1)
    if mode == "interp":
        if window_length > n:
            raise ValueError("If mode is 'interp', window_length must be less than or equal to the size of x.")
        # The polynomials that are fitted to the ends are linear in the data, so SciPy can give their matrix.
        fits = scipy_signal.savgol_filter(np.eye(window_length), window_length, polyorder, deriv)
        x, y = move_axis(x, axis, -1), move_axis(y, axis, -1)
        first, last = x[..., :window_length] @ fits[:, :half], x[..., -window_length:] @ fits[:, window_length - half :]
        y = copy_op(move_axis(np.concatenate([first, y[..., half : n - half], last], -1), -1, axis), order="C")
    return cast(y / delta**deriv if deriv else y, dtype)
