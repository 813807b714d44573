"""The surrogates for SciPy's interpolators of one variable: what they share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from tracer.errors import TracerError
from tracer.handles.plain import adopt, call_on_values
from tracer.interop.overrides import any_traced
from tracer.interop.surrogates import Surrogate, public
from tracer.ops.numpy.rearranging import ascontiguousarray
from tracer.ops.primitives.casts import asarray, cast, known
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.shapes import flattened, move_axis, reshape, with_trailing_axes
from tracer.spec import Array
from tracer.tensor import Tensor, detach

Getter = Callable[[Any, str], Any]


def held(given: Any, dtype: Any = None) -> Array:
    """An argument in double precision, or in `dtype`, that later writes to it do not reach."""
    x = asarray(given)
    x = detach(cast(x, dtype or (complex if x.dtype.kind == "c" else float)))
    return np.array(x) if type(x) is np.ndarray else x


def shared(given: Any) -> Array:
    """Coefficients in double precision. As in SciPy, later writes reach them unless they had to be converted."""
    x = asarray(given)
    return ascontiguousarray(x) if x.dtype in (float, complex) and type(x) is Tensor and x.shape else held(x)


def flat_points(given: Any) -> tuple[Array, tuple[int, ...]]:
    x = detach(cast(asarray(given), float))
    return flattened(x), x.shape


def laid_out(y: Array, shape: tuple[int, ...], axis: int = 0) -> Array:
    """A result with the points along its first axis, as the caller gets it: they have their own shape, at `axis`."""
    y = reshape(y, (*shape, *y.shape[1:]))
    return adopt(detach(move_axis(y, range(len(shape)), range(axis, axis + len(shape))) if axis and shape else y))


def nan_unless(valid: Array, y: Array) -> Array:
    """By a product, so that the derivative there is NaN too."""
    if (fixed := known(valid)) is not None and np.all(fixed):
        return y
    return y * with_trailing_axes(cast(select(valid, 1.0, np.nan), y.dtype), y.ndim - valid.ndim)


def clamped(x: Array, first: Array, last: Array) -> Array:
    """Unlike `clip`, it keeps the whole derivative of a point that is at an end."""
    return select(x < first, first, select(x > last, last, x))


class Interpolator(Surrogate):
    """Its state is the attributes named in `PARTS`, which the SciPy class has too."""

    PARTS: tuple[str, ...]

    def __init__(self, kind: type, *parts: Any, fitted: Any = None) -> None:
        self.kind = kind
        vars(self).update(zip(self.PARTS, parts, strict=True))
        self._fitted = self.fit() if fitted is None else fitted

    def fit(self) -> Any:
        """What has to be worked out from the parts before a point can be looked up."""

    @classmethod
    def of(cls, real: Any, get: Getter = getattr) -> Self:
        return cls(type(real), *(get(real, name) for name in cls.PARTS))

    @staticmethod
    def real(kind: Any, *parts: Any) -> Any:
        """SciPy's own object."""
        return kind.construct_fast(*parts)

    def recipe(self) -> tuple[Any, ...]:
        return _made, type(self), self.kind, *(vars(self)[name] for name in self.PARTS)

    def __getattr__(self, name: str) -> Any:
        """SciPy does the rest, which it can if no derivative would be lost."""
        if name.startswith("_") or name == "kind" or not hasattr(self.kind, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if name in ("extend", "set_smoothing_factor"):
            raise TracerError(f"`{name}` cannot change an interpolator that has traced data.", "Make a new one.")
        _, _, *parts = self.recipe()
        return getattr(call_on_values(self.real, parts, {}, f"`scipy.interpolate.{self.kind.__name__}.{name}`"), name)


def _made(surrogate: type[Interpolator], kind: type, *parts: Any) -> Any:
    return surrogate(kind, *parts) if any_traced(parts) else call_on_values(surrogate.real, (kind, *parts), {}, "")


class Spline(Interpolator):
    """What `PPoly` and `BSpline` have in common."""

    extrapolate: Any
    axis: int
    antiderivative: Callable[..., Spline]

    def ends(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def extended(self, x: Array, nu: int) -> Array:
        """At a row of points. The first and the last piece go on for ever."""
        raise NotImplementedError

    def _at(self, x: Array, nu: int, extrapolate: Any) -> Array:
        if nu < 0:
            raise ValueError("Order of derivative cannot be negative")
        first, last = self.ends()
        x = first + (x - first) % (last - first) if extrapolate == "periodic" else x
        inside = x == x if extrapolate else (np.minimum(first, last) <= x) & (x <= np.maximum(first, last))
        return nan_unless(inside, self.extended(x, nu))

    @public
    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Array:
        points, shape = flat_points(x)
        y = self._at(points, int(nu), self.extrapolate if extrapolate is None else extrapolate)
        return laid_out(y, shape, self.axis)

    def limited(self, limits: Array) -> Array:
        """The limits of an integral, for a spline that does not extrapolate."""
        return limits

    @public
    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Array:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        limits, area = np.stack([reshape(held(x, float), ()) for x in (a, b)]), self.antiderivative()
        values = area._at(limits if extrapolate else self.limited(limits), 0, extrapolate)
        if extrapolate == "periodic":
            first, last = self.ends()
            whole = functools.reduce(np.subtract, area.extended(np.stack([last, first]), 0))
            values = values + with_trailing_axes((limits - first) // (last - first), whole.ndim) * whole
        return laid_out(values[1:] - values[:1], ())
