"""Discrete Fourier transforms. Three ops work along one axis, and the rest is built from them, as in NumPy."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.interop.lazy import jnp
from tracer.interop.overrides import implements
from tracer.op import Op, primitive
from tracer.ops.axes import all_axes, as_shape, one_axis
from tracer.ops.casts import as_inexact, asarray, cast, operand
from tracer.ops.indexing import getitem_op, iota
from tracer.ops.shapes import batch_leading, concatenate_op, filled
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


def _resized(x: Array, length: Any, axis: int) -> Array:
    """`x`, cropped or padded with zeros at the end of an axis."""
    if x.shape[axis] == length:
        return x
    if x.shape[axis] > length:
        return getitem_op(x, index=(*(slice(None),) * axis, slice(0, length)))
    padding = filled((*x.shape[:axis], length - x.shape[axis], *x.shape[axis + 1 :]), 0, x.dtype)
    return concatenate_op(x, padding, axis=axis)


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
    x = _resized(x, n // 2 + 1 if op is irfft_op else n, axis)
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


def _as_in_scipy(x: Any) -> Array:
    x = asarray(x)
    return cast(x, np.float32) if x.dtype == np.float16 else x


# `overwrite_x` and `workers` give SciPy leave to be quicker, and have no bearing on the result.
def _scipy_one_axis(form: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, n=None, axis=-1, norm=None, overwrite_x=False, workers=None: form(_as_in_scipy(x), n, axis, norm)


def _scipy_several_axes(form: Callable[..., Array], default_axes: Sequence[int] | None) -> Callable[..., Array]:
    def scipy_form(
        x: Any,
        s: Any = None,
        axes: Any = default_axes,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Array:
        x = _as_in_scipy(x)
        return form(x, s if s is None else as_shape(s), axes if axes is None else all_axes(axes, x.ndim), norm)

    return scipy_form


_ONE_AXIS = {op.name: _one_axis(op) for op in (fft_op, ifft_op, rfft_op, irfft_op)} | {"hfft": _hfft, "ihfft": _ihfft}
for _name, _form in _ONE_AXIS.items():
    implements(f"numpy.fft.{_name}")(_form)
    implements(f"scipy.fft.{_name}")(_scipy_one_axis(_form))

for _last, _others in ((fft_op, fft_op), (ifft_op, ifft_op), (rfft_op, fft_op), (irfft_op, ifft_op)):
    for _suffix, _axes in (("2", (-2, -1)), ("n", None)):
        _form = implements(f"numpy.fft.{_last.name}{_suffix}")(_several_axes(_last, _others, _axes))
        implements(f"scipy.fft.{_last.name}{_suffix}")(_scipy_several_axes(_form, _axes))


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
