"""Discrete Fourier transforms. Three ops work along one axis, and the rest is built from them, as in NumPy."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.op import Op
from tracer.ops.primitives.casts import as_inexact, asarray, cast, operand
from tracer.ops.primitives.indexing import resized
from tracer.ops.primitives.shapes import as_shape, one_axis
from tracer.ops.primitives.signals import OPPOSITE_NORM, fft_op, ifft_op, irfft_op, rfft_op
from tracer.spec import Array


def _checked_norm(norm: Any) -> str:
    if norm is not None and norm not in OPPOSITE_NORM:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return norm or "backward"


def _along(op: Op, a: Any, n: Any, axis: Any, norm: Any) -> Array:
    x = as_inexact(a)
    axis = one_axis(axis, x.ndim)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if op is irfft_op else x.shape[axis]
    (n,) = as_shape((n,))
    if type(n) is int and n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    if op is rfft_op and x.dtype.kind == "c":
        raise TypeError("rfft needs real input")
    result_dtype = np.result_type(x.dtype, 1j) if op is not irfft_op else np.finfo(x.dtype).dtype
    x = cast(x, np.promote_types(x.dtype, np.complex64 if op is irfft_op else np.float32))
    x = resized(x, n // 2 + 1 if op is irfft_op else n, axis)
    return cast(op(x, n=n, axis=axis, norm=_checked_norm(norm)), result_dtype)


def _one_axis(op: Op) -> Callable[..., Array]:
    return lambda a, n=None, axis=-1, norm=None: _along(op, a, n, axis, norm)


def _hfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    return _along(irfft_op, np.conjugate(asarray(a)), n, axis, OPPOSITE_NORM[_checked_norm(norm)])


def _ihfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    return np.conjugate(_along(rfft_op, a, n, axis, OPPOSITE_NORM[_checked_norm(norm)]))


def _steps(x: Array, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """The length and the axis of each one-dimensional transform."""
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    pairs = zip([None] * len(axes) if s is None else s, (one_axis(axis, x.ndim) for axis in axes), strict=True)
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in pairs]


def _several_axes(last: Op, others: Op, default_axes: Sequence[int] | None) -> Callable[..., Array]:
    def form(a: Any, s: Any = None, axes: Any = default_axes, norm: Any = None) -> Array:
        x = asarray(a)
        steps = _steps(x, s, axes)
        if not steps and last is others:
            return x
        plan = [(others, *step) for step in steps[:-1]] + [(last, *steps[-1])]
        for op, n, axis in plan if last is irfft_op else reversed(plan):
            x = _along(op, x, n, axis, norm)
        return x

    return form


ONE_AXIS = {op.name: _one_axis(op) for op in (fft_op, ifft_op, rfft_op, irfft_op)} | {"hfft": _hfft, "ihfft": _ihfft}
SEVERAL_AXES = {
    last.name + suffix: (_several_axes(last, others, axes), axes)
    for last, others in ((fft_op, fft_op), (ifft_op, ifft_op), (rfft_op, fft_op), (irfft_op, ifft_op))
    for suffix, axes in (("2", (-2, -1)), ("n", None))
}
for _name, _form in ONE_AXIS.items():
    implements(f"numpy.fft.{_name}")(_form)
for _name, (_form, _) in SEVERAL_AXES.items():
    implements(f"numpy.fft.{_name}")(_form)


def _shifted(a: Any, axes: Any, direction: int) -> Array:
    x = asarray(a)
    axes = tuple(range(x.ndim)) if axes is None else as_shape(axes)
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


implements("numpy.fft.fftshift", "scipy.fft.fftshift")(lambda x, axes=None: _shifted(x, axes, 1))
implements("numpy.fft.ifftshift", "scipy.fft.ifftshift")(lambda x, axes=None: _shifted(x, axes, -1))


def _frequencies(in_cycles: Callable[[int], Array]) -> Callable[..., Array]:
    def form(n: Any, d: Any = 1.0) -> Array:
        n = operator.index(n)
        return np.rint(in_cycles(n) * n) * (1.0 / (n * operand(d)))

    return form


implements("numpy.fft.fftfreq", "scipy.fft.fftfreq")(_frequencies(lambda n: np.fft.fftfreq(n)))
implements("numpy.fft.rfftfreq", "scipy.fft.rfftfreq")(_frequencies(lambda n: np.fft.rfftfreq(n)))
