"""The spline interpolation of `scipy.ndimage`, differentiable in the image and in the coordinates."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.interop.lazy import LazyModule
from tracer.interop.overrides import Unsupported, implements
from tracer.ops.primitives.casts import asarray, cast, operand, stop_gradient_op
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.shapes import move_axis, one_axis, with_trailing_axes
from tracer.ops.primitives.signals import flipped_last, lfilter_op
from tracer.ops.primitives.validity import insist
from tracer.ops.scipy.bases import Stencil, at, basis, consecutive, weighted
from tracer.ops.scipy.ndimage import PAD_MODES, checked_mode, delivered, extended, for_each_axis, in_double
from tracer.spec import Array, shape_of

_ndimage = LazyModule("scipy.ndimage")

_MEMORY = 48  # samples, after which the filter of each order has forgotten a value to double precision
_PREPADDING = 12  # what SciPy adds before it filters for a mode that has no boundary condition of its own
_MARGIN = 4  # samples beyond the ends, from which a spline of any order no longer sees the image
_SPLINE_MODES = {"constant": "mirror", "wrap": "mirror", "grid-constant": "nearest"}
"""How the coefficients are extended, where that is not as the mode says."""
_FILTER_MODES = _SPLINE_MODES | {"grid-constant": "mirror", "nearest": "reflect"}


def _checked_order(order: Any, least: int = 0) -> int:
    if not least <= order <= 5:
        raise RuntimeError("spline order not supported")
    return int(order)


def _uniform_basis(fraction: Array, order: int) -> Array:
    return basis(fraction, range(1 - order, order + 1))


def _prefiltered(x: Array, axis: int, order: int, mode: str) -> Array:
    """The coefficients of the spline through the samples along one axis."""
    x, n = move_axis(x, axis, -1), x.shape[axis]
    if n <= _MEMORY:  # where SciPy's own treatment of the ends shows
        return move_axis(x @ _ndimage.spline_filter1d(np.eye(n), order, mode=mode), -1, axis)
    roots = np.roots(np.trim_zeros(_uniform_basis(np.float64(0 if order % 2 else 0.5), order)))
    a = np.poly(roots[abs(roots) < 1].real).astype(x.dtype)
    x = extended(x, [*[(0, 0)] * (x.ndim - 1), (_MEMORY, _MEMORY)], _FILTER_MODES.get(mode, mode), 0)
    for _ in range(2):
        x = flipped_last(lfilter_op(a.sum(keepdims=True), a[1:], x, a[:0]), 1)
    return move_axis(x[..., _MEMORY:-_MEMORY], -1, axis)


def _coefficients(x: Array, order: int, mode: str, axes: Sequence[int]) -> Array:
    return functools.reduce(lambda x, axis: _prefiltered(x, axis, order, mode), axes if order > 1 else (), x)


@implements("scipy.ndimage.spline_filter1d", view=True)
def _spline_filter1d(
    input: Any, order: Any = 3, axis: Any = -1, output: Any = np.float64, mode: Any = "mirror"
) -> Array:
    x = asarray(input)
    axes = [one_axis(axis, x.ndim)]
    return delivered(_coefficients(in_double(x), _checked_order(order), checked_mode(mode), axes), x, output)


@implements("scipy.ndimage.spline_filter", view=True)
def _spline_filter(input: Any, order: Any = 3, output: Any = np.float64, mode: Any = "mirror") -> Array:
    x = asarray(input)
    return delivered(
        _coefficients(in_double(x), _checked_order(order, 2), checked_mode(mode), range(x.ndim)), x, output
    )


def _folded(x: Array, n: int, mode: str) -> Array:
    """Coordinates beyond an axis of length `n`, brought to where the extended image is the same."""
    if mode in ("constant", "nearest", "grid-constant"):
        return x
    if n == 1:
        return 0 * x
    if mode == "wrap":
        return select(x < 0, x - (n - 1) * (np.ceil(x / (n - 1)) - 1), select(x > n - 1, x % (n - 1), x))
    if mode == "grid-wrap":
        return x % n
    first, last = (0, n - 1) if mode == "mirror" else (-0.5, n - 0.5)
    y = first + (select(x < first, 2 * first - x, x) - first) % (2 * (last - first))
    turns_back = (y >= n) | ((x < 0) & (y > last))  # which decides the sample that is nearest at a tie
    return select((first <= x) & (x <= last), x, select(turns_back, 2 * last - y, y))


class _Image:
    """The spline through an image, with SciPy's rules for what lies beyond it."""

    def __init__(self, given: Any, order: Any, mode: Any, cval: Any, prefilter: Any) -> None:
        self.order, self.mode, self.cval = _checked_order(order), checked_mode(mode), operand(cval)
        self.input = asarray(given)
        if not self.input.ndim:
            raise RuntimeError("input and output rank must be > 0")
        x, self.offset = in_double(self.input), 0
        if prefilter and order > 1:
            if mode in ("nearest", "grid-constant"):
                x, self.offset = extended(x, [(_PREPADDING,) * 2] * x.ndim, mode, cval), _PREPADDING
            x = _coefficients(x, order, mode, range(x.ndim))
        if mode == "grid-constant":
            x, self.offset = extended(x, [(1, 1)] * x.ndim, mode, cval), self.offset + 1
        self.coefficients = x

    def _stencil(self, axis: int, x: Array) -> tuple[Stencil, Array]:
        """And which points are inside, for the others are given `cval`."""
        n, order = self.coefficients.shape[axis], self.order
        x = _folded(x + self.offset if self.offset else x, n, self.mode)
        inside = np.True_ if self.mode in ("nearest", "grid-constant") else x == x
        inside = (x >= 0) & (x <= n - 1) if self.mode == "constant" else inside
        x = x if order % 2 else x + 0.5
        # On the last sample, only the slope from within exists.
        last = n - 2 if self.mode == "constant" and order % 2 else n + _MARGIN
        cell = np.floor(np.fmin(np.fmax(stop_gradient_op(x), -_MARGIN), last))
        fraction = x - cell if self.mode == "constant" else x - np.floor(x)
        reach = _MARGIN + order + 1
        sources = np.pad(np.arange(n), reach, PAD_MODES[_SPLINE_MODES.get(self.mode, self.mode)])  # type: ignore[call-overload]
        places = at(sources, consecutive(cast(cell, np.intp) + (reach - order // 2), order + 1))
        return Stencil(places, _uniform_basis(fraction, order)), inside

    def at_points(self, coordinates: Array, output: Any) -> Array:
        stencils, inside = zip(*(self._stencil(axis, x) for axis, x in enumerate(coordinates)), strict=True)
        return self._filled(weighted(self.coefficients, stencils), inside, output)

    def on_grid(self, coordinates: Sequence[Array], output: Any) -> Array:
        """One axis at a time, which takes far fewer products."""
        y, inside = self.coefficients, []
        for axis, x in enumerate(coordinates):
            stencil, within = self._stencil(axis, x)
            near = at(y, *[slice(None)] * axis, stencil.places)
            y = np.sum(near * with_trailing_axes(stencil.weights, y.ndim - 1 - axis), axis)
            inside.append(with_trailing_axes(within, y.ndim - 1 - axis))
        return self._filled(y, inside, output)

    def _filled(self, y: Array, inside: Sequence[Array], output: Any) -> Array:
        return delivered(select(functools.reduce(np.logical_and, inside), y, self.cval), self.input, output)


@implements("scipy.ndimage.map_coordinates", view=True)
def _map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Array:
    image, points = _Image(input, order, mode, cval, prefilter), in_double(coordinates)
    if points.dtype.kind == "c":
        raise TypeError("Complex type not supported")
    if points.ndim < 2 or len(points) != image.input.ndim:
        raise RuntimeError("invalid shape for coordinate array")
    return image.at_points(points, output)


@implements("scipy.ndimage.shift", view=True)
def _shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Array:
    image = _Image(input, order, mode, cval, prefilter)
    steps = zip(image.input.shape, for_each_axis(shift, image.input.ndim), strict=True)
    return image.on_grid([np.arange(n) - in_double(step) for n, step in steps], output)


@implements("scipy.ndimage.zoom", view=True)
def _zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
    *,
    grid_mode: Any = False,
) -> Array:
    x = asarray(input)
    factors, lines = for_each_axis(zoom, x.ndim), []
    if prefilter and all(factor == 1 for factor in factors):
        return delivered(x, x, output)
    if grid_mode and mode in ("constant", "wrap"):
        warnings.warn(
            f"It is recommended to use mode = grid-{mode} instead of {mode} when grid_mode is True.", stacklevel=2
        )
    for n, factor in zip(x.shape, factors, strict=True):
        steps = np.arange(m := round(n * factor), dtype=float)
        lines.append((steps + 0.5) * (n / max(m, 1)) - 0.5 if grid_mode else steps * ((n - 1) / max(m - 1, 1)))
    return _Image(x, order, mode, cval, prefilter).on_grid(lines, output)


@implements("scipy.ndimage.affine_transform", view=True)
def _affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Array:
    image, matrix = _Image(input, order, mode, cval, prefilter), cast(asarray(matrix), float)
    rank = image.input.ndim
    if output_shape is None:
        output_shape = shape_of(output) if isinstance(output, np.ndarray) else image.input.shape
    if matrix.ndim == 2 and matrix.shape[1] == rank + 1 and len(matrix) in (rank, rank + 1):
        insist(matrix[rank:] == np.eye(rank + 1)[-1], "Expected homogeneous transformation matrix")
        matrix, offset = matrix[:rank, :rank], matrix[:rank, rank]
    if matrix.shape not in ((rank,), (rank, len(output_shape))):
        raise RuntimeError("no proper affine matrix provided")
    offsets = list(map(in_double, for_each_axis(offset, rank)))
    if matrix.ndim == 1:
        lines = [
            (np.arange(n) + start / step) * step for n, start, step in zip(output_shape, offsets, matrix, strict=True)
        ]
        return image.on_grid(lines, output)
    grid = np.indices(output_shape, float, sparse=True)
    rows = zip(matrix, offsets, strict=True)
    return image.at_points([sum(map(np.multiply, row, grid), start) for row, start in rows], output)


@implements("scipy.ndimage.rotate", view=True)
def _rotate(
    input: Any,
    angle: Any,
    axes: Any = (1, 0),
    reshape: Any = True,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Array:
    x = asarray(input)
    if x.ndim != 2 or sorted(axis + 2 * (axis < 0) for axis in axes) != [0, 1]:
        raise Unsupported("`scipy.ndimage.rotate` is traced in two dimensions.", "Rotate each plane in turn.")
    # Right angles must be exact, or the samples on the border would fall outside.
    angle = in_double(angle)
    quarters = np.round(angle / 90)
    turn, rest = cast(quarters % 4, np.intp), np.radians(angle - 90 * quarters)
    cycle = np.stack([np.sin(rest), np.cos(rest), -np.sin(rest), -np.cos(rest)])
    sine, cosine = at(cycle, turn), at(cycle, (turn + 1) % 4)
    matrix, shape = asarray([[cosine, sine], [-sine, cosine]]), x.shape
    if reshape:
        shape = tuple(int(length + 0.5) for length in np.abs(matrix) @ np.array(x.shape, float))
    offset = (np.array(x.shape) - 1) / 2 - matrix @ ((np.array(shape) - 1) / 2)
    return _affine_transform(x, matrix, offset, shape, output, order, mode, cval, prefilter)
