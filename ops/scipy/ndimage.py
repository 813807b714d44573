"""The linear filters of `scipy.ndimage`. Like SciPy's, each pass works in double precision."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.handles.plain import adopt
from tracer.interop.overrides import Unsupported, implements, store
from tracer.ops.primitives.casts import asarray, cast, copy_op, known, operand, promoted, stop_gradient_op
from tracer.ops.primitives.elementwise import keep_op
from tracer.ops.primitives.indexing import span
from tracer.ops.primitives.matrices import conjugate
from tracer.ops.primitives.scans import cumsum_op
from tracer.ops.primitives.shapes import all_axes, one_axis, reshape
from tracer.ops.primitives.signals import convolve_op, flipped_last
from tracer.ops.primitives.solvers.solutions import same_value_op
from tracer.spec import Array, shape_of
from tracer.tensor import Tensor, detach

_SHORT_WINDOW = 9

PAD_MODES = {
    "nearest": "edge",
    "mirror": "reflect",
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
}
"""NumPy's name for each way to extend an array."""


def checked_mode(mode: Any) -> str:
    if not isinstance(mode, str) or mode not in PAD_MODES:
        raise RuntimeError("boundary mode not supported")
    return mode


def in_double(x: Any) -> Array:
    x = asarray(x)
    return cast(x, complex if x.dtype.kind == "c" else float)


def for_each_axis(given: Any, count: int) -> list[Any]:
    if not (isinstance(given, list | tuple | range) or shape_of(given)):
        return [given] * count
    if len(given) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return list(given)


def _is_array(output: Any) -> bool:
    return type(output) is Tensor or isinstance(output, np.ndarray)


def delivered(result: Array, x: Array, output: Any) -> Array:
    """The result for the input `x`, as the argument `output` asks: in an array, in a dtype, or in the dtype of `x`."""
    dtype = x.dtype if output is None else output.dtype if _is_array(output) else np.dtype(output)
    if result.dtype.kind == "c" and dtype.kind != "c":
        if output is not None:
            raise Unsupported("a complex result of `scipy.ndimage` is traced only into a complex `output`.")
        dtype = np.promote_types(dtype, np.complex64)
    if dtype.char not in "fdFD":  # the last bit of a sum would decide what it is rounded to
        raise Unsupported(f"`scipy.ndimage` is not traced for a result of dtype {dtype}.", "Pass `output=float`.")
    if not _is_array(output):
        return adopt(detach(copy_op(cast(result, dtype), order="C")))
    if output.shape != result.shape:
        raise RuntimeError("output shape not correct")
    return store(result, output)


def extended(x: Array, widths: Sequence[tuple[int, int]], mode: Any, cval: Any) -> Array:
    if (kind := PAD_MODES[checked_mode(mode)]) == "constant":
        return np.pad(x, widths, constant_values=cval) if known(cval) is not None else _among(x, widths, cval)
    return np.pad(x, widths, kind)  # type: ignore[call-overload]


def _among(x: Array, widths: Sequence[tuple[int, int]], value: Array) -> Array:
    return np.where(np.pad(np.ones(x.shape, bool), widths), np.pad(x, widths), value)


def _margins(length: int, origin: Any) -> tuple[int, int]:
    before = length // 2 + operator.index(origin)
    if not 0 <= before < length:
        raise ValueError("Invalid origin; origin must satisfy -(len(weights) // 2) <= origin <= (len(weights)-1) // 2")
    return before, length - 1 - before


def _correlated(x: Array, weights: Array, mode: Any, cval: Any, origins: Sequence[Any], **attrs: Any) -> Array:
    """For weights of the rank of `x`."""
    x, weights = promoted([in_double(x), in_double(weights)])
    widths = list(map(_margins, weights.shape, origins))
    if not x.size:
        return x
    return convolve_op(
        extended(x, widths, mode, cval), flipped_last(weights, x.ndim), rank=x.ndim, mode="valid", **attrs
    )


def _spread(values: Sequence[Any], axes: Sequence[int], rank: int, default: Any) -> list[Any]:
    """One value for each axis, from those for some."""
    given = dict(zip(axes, values, strict=True))
    return [given.get(axis, default) for axis in range(rank)]


def correlated_along(x: Array, weights: Any, axis: Any, mode: Any, cval: Any, origin: Any = 0) -> Array:
    weights, axes = asarray(weights), [one_axis(axis, x.ndim)]
    if weights.ndim != 1 or not weights.size:
        raise RuntimeError("no filter weights given")
    weights = reshape(weights, tuple(_spread(weights.shape, axes, x.ndim, 1)))
    return _correlated(x, weights, mode, cval, _spread([origin], axes, x.ndim, 0))


def _mirrored_origin(origin: Any, length: int) -> Any:
    return length % 2 - 1 - origin


def _in_one_dimension(
    is_convolution: bool,
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Array:
    x, w = asarray(input), asarray(weights)
    w, origin = (w[::-1], _mirrored_origin(origin, len(w))) if is_convolution else (conjugate(w), origin)
    return delivered(correlated_along(x, w, axis, mode, cval, origin), x, output)


def _in_all_dimensions(
    is_convolution: bool,
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    x, w = asarray(input), in_double(weights)
    axes = all_axes(axes, x.ndim)
    if w.ndim != len(axes) or not w.size:
        raise RuntimeError(f"weights.ndim ({w.ndim}) must match len(axes) ({len(axes)})")
    origins = for_each_axis(origin, len(axes))
    if len(axes) < x.ndim:
        w, origins = reshape(w, tuple(_spread(w.shape, sorted(axes), x.ndim, 1))), _spread(origins, axes, x.ndim, 0)
    w, origins = (
        (np.flip(w), list(map(_mirrored_origin, origins, w.shape))) if is_convolution else (conjugate(w), origins)
    )
    # SciPy leaves out the weights that are next to nothing. They still have a derivative.
    w = w - stop_gradient_op(keep_op(w, np.abs(w) <= np.finfo(float).eps))
    skips = {} if (fixed := known(w)) is not None and np.all(fixed) else {"skips_zeros": True}
    return delivered(_correlated(x, w, mode, cval, origins, **skips), x, output)


for _name, _is_convolution in (("correlate", False), ("convolve", True)):
    implements(f"scipy.ndimage.{_name}1d", view=True)(functools.partial(_in_one_dimension, _is_convolution))
    implements(f"scipy.ndimage.{_name}", view=True)(functools.partial(_in_all_dimensions, _is_convolution))


def _axis_by_axis(step: Callable[..., Array], x: Array, axes: Any, *options: Any) -> Array:
    """`step(x, axis, *options)` for each axis, where an option may be a sequence with a value for each."""
    axes = all_axes(axes, x.ndim)
    for chosen in zip(axes, *(for_each_axis(option, len(axes)) for option in options), strict=True):
        x = step(x, *chosen)
    return x


def _moving_mean(x: Array, axis: int, size: Any, mode: Any, origin: Any, cval: Any) -> Array:
    """By a running total, as SciPy's is: the cost does not grow with the size, and a NaN spoils the rest of its line.

    A short window has the derivative of its own sum, in which an element is seen to depend only on its neighbours.
    """
    if (size := int(size)) <= 1 or not x.size:
        return x
    x = extended(in_double(x), _spread([_margins(size, origin)], [axis], x.ndim, (0, 0)), mode, cval)
    first = np.sum(span(x, axis, stop=size), axis, keepdims=True)
    changes = span(x, axis, start=size) - span(x, axis, stop=-size)
    totals = cumsum_op(np.concatenate([first, changes], axis), axis=axis)
    if size <= _SHORT_WINDOW:
        window = functools.reduce(np.add, (span(x, axis, i, i + 1 - size or None) for i in range(size)))
        totals = same_value_op(stop_gradient_op(totals), window)
    return totals / size


@implements("scipy.ndimage.uniform_filter1d", view=True)
def _uniform_filter1d(
    input: Any, size: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Array:
    if size < 1:
        raise RuntimeError("incorrect filter size")
    return _uniform_filter(input, size, output, mode, cval, origin, axes=axis)


@implements("scipy.ndimage.uniform_filter", view=True)
def _uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    x = asarray(input)
    return delivered(_axis_by_axis(functools.partial(_moving_mean, cval=cval), x, axes, size, mode, origin), x, output)


def _blurred(x: Array, axis: int, sigma: Any, order: Any, mode: Any, radius: Any, cval: Any, truncate: Any) -> Array:
    """The radius is a length, so a trace holds for those values of a traced `sigma` that give the same one."""
    sigma = cast(operand(sigma), float)
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    if not isinstance(radius, int | np.integer) or radius < 0:
        raise ValueError("Radius must be a nonnegative integer.")
    if order < 0:
        raise ValueError("order must be non-negative")
    offsets, precision = np.arange(radius, -radius - 1, -1.0), 1 / (sigma * sigma)
    bell = np.exp(-0.5 * precision * offsets**2)
    previous, weights = 0.0, bell / np.sum(bell)
    for n in range(order):  # the recurrence of Hermite's polynomials
        previous, weights = weights, -precision * (offsets * weights + n * previous)
    return correlated_along(x, weights, axis, mode, cval)


def _gaussian(
    x: Array, axes: Any, sigma: Any, order: Any, mode: Any, cval: Any, truncate: Any = 4.0, radius: Any = None
) -> Array:
    def step(x: Array, axis: int, width: Any, *options: Any) -> Array:
        return _blurred(x, axis, width, *options, cval=cval, truncate=truncate) if width > 1e-15 else x  # type: ignore[misc]

    return _axis_by_axis(step, x, axes, sigma, order, mode, radius)


@implements("scipy.ndimage.gaussian_filter1d", view=True)
def _gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Array:
    x = asarray(input)
    return delivered(_blurred(x, axis, sigma, order, mode, radius, cval, truncate), x, output)


@implements("scipy.ndimage.gaussian_filter", view=True)
def _gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    x = asarray(input)
    return delivered(_gaussian(x, axes, sigma, order, mode, cval, truncate, radius), x, output)


def _of_gaussian_slopes(
    order: int,
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    truncate: Any = 4.0,
    radius: Any = None,
) -> Array:
    """The length of the gradient, or the sum of the second derivatives."""
    x = asarray(input)
    axes = all_axes(axes, x.ndim)
    if order == 2 and len(axes) < x.ndim:
        sigma = _spread(for_each_axis(sigma, len(axes)), axes, x.ndim, 0)
    slopes = [
        _gaussian(x, None, sigma, _spread([order], [axis], x.ndim, 0), own_mode, cval, truncate, radius)
        for axis, own_mode in zip(axes, for_each_axis(mode, len(axes)), strict=True)
    ]
    if order == 2:
        return delivered(functools.reduce(np.add, slopes), x, output)
    parts = np.stack(slopes)  # unlike a square root, a norm has a slope where the image is flat
    length = np.sqrt(np.sum(parts**2, 0)) if parts.dtype.kind == "c" else np.linalg.norm(parts, axis=0)
    return delivered(length, x, output)


implements("scipy.ndimage.gaussian_gradient_magnitude", view=True)(functools.partial(_of_gaussian_slopes, 1))
implements("scipy.ndimage.gaussian_laplace", view=True)(functools.partial(_of_gaussian_slopes, 2))


@implements("scipy.ndimage.laplace", view=True)
def _laplace(input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None) -> Array:
    x = asarray(input)
    axes = all_axes(axes, x.ndim)
    modes = for_each_axis(mode, len(axes))
    terms = [correlated_along(x, [1, -2, 1], *chosen, cval) for chosen in zip(axes, modes, strict=True)]
    return delivered(functools.reduce(np.add, terms or [x]), x, output)


def _edges(
    across: list[int], input: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Array:
    x = asarray(input)
    axis, modes = one_axis(axis, x.ndim), for_each_axis(mode, x.ndim)
    y = correlated_along(x, [-1, 0, 1], axis, modes[axis], cval)
    for other in range(x.ndim):
        y = y if other == axis else correlated_along(y, across, other, modes[other], cval)
    return delivered(y, x, output)


implements("scipy.ndimage.sobel", view=True)(functools.partial(_edges, [1, 2, 1]))
implements("scipy.ndimage.prewitt", view=True)(functools.partial(_edges, [1, 1, 1]))
