"""The `poly*` functions, whose coefficients run from the highest power down, and `numpy.polynomial`'s, which run up."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import OVERRIDES, Unsupported, any_traced, call, implements
from tracer.ops.primitives.casts import as_inexact, asarray, cast, operand, promoted
from tracer.ops.primitives.decompositions import roots_op
from tracer.ops.primitives.shapes import filled, reshape, zeros_for
from tracer.ops.primitives.validity import insist
from tracer.spec import Array, shape_of
from tracer.values.strictness import lenient


def _coefficients(p: Any) -> Array:
    if isinstance(p, np.poly1d):
        raise Unsupported("a `numpy.poly1d` cannot hold traced coefficients.", "Pass its `.coeffs` instead.")
    x = asarray(p)
    return reshape(x, x.shape or (1,))


def _without_leading(p: Array, negligible: Array) -> Array:
    """The length of the result depends on the values, so this leaves a guard."""
    kept = np.concatenate([~negligible[:-1], [True]])
    return p[int(np.argmax(kept)) :]


@implements("numpy.polyval")
def _polyval(p: Any, x: Any) -> Array:
    x = _coefficients(x) if isinstance(x, np.poly1d) else asarray(x)
    return functools.reduce(lambda y, coefficient: y * x + coefficient, asarray(p), zeros_for(x))


def _aligned(a1: Any, a2: Any) -> list[Array]:
    pair = [_coefficients(a1), _coefficients(a2)]
    length = max(map(len, pair))
    return [p if len(p) == length else np.concatenate([filled((length - len(p),), 0, p.dtype), p]) for p in pair]


implements("numpy.polyadd")(lambda a1, a2: np.add(*_aligned(a1, a2)))
implements("numpy.polysub")(lambda a1, a2: np.subtract(*_aligned(a1, a2)))


@implements("numpy.polymul")
def _polymul(a1: Any, a2: Any) -> Array:
    return np.convolve(*(_without_leading(p, p == 0) for p in map(_coefficients, (a1, a2))))


@implements("numpy.polydiv")
def _polydiv(u: Any, v: Any) -> tuple[Array, Array]:
    remainder, divisor = promoted([as_inexact(_coefficients(p)) for p in (u, v)])
    quotient, n = [], len(divisor)
    for k in range(len(remainder) - n + 1):
        quotient.append(1.0 / divisor[0] * remainder[k])
        reduced = remainder[k : k + n] - quotient[-1] * divisor
        remainder = np.concatenate([remainder[:k], reduced, remainder[k + n :]])
    return np.stack(quotient or [divisor.dtype.type(0)]), _without_leading(remainder, abs(remainder) <= 1e-8)


@implements("numpy.polyder")
def _polyder(p: Any, m: Any = 1) -> Array:
    if int(m) < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    p = _coefficients(p)
    for _ in range(int(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements("numpy.polyint")
def _polyint(p: Any, m: Any = 1, k: Any = None) -> Array:
    m, p, constants = int(m), _coefficients(p), _coefficients(0.0 if k is None else k)
    if m < 0:
        raise ValueError("Order of integral must be positive (see polyder)")
    if len(constants) == 1 and m > 1:
        constants = constants * np.ones(m)
    if len(constants) < m:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    for i in range(m):
        p = np.concatenate([p / np.arange(len(p), 0, -1), constants[i : i + 1]])
    return p


@implements("numpy.poly")
def _poly(seq_of_zeros: Any) -> Array:
    roots = _coefficients(seq_of_zeros)
    if roots.ndim == 2 and roots.shape[0] == roots.shape[1] != 0:
        roots = np.linalg.eigvals(roots)
    elif roots.ndim != 1:
        raise ValueError("input must be 1d or non-empty square 2d array.")
    if not len(roots):
        return 1.0
    roots = cast(roots, np.mintypecode(roots.dtype.char))
    one = roots.dtype.type(1)
    p = functools.reduce(np.convolve, (np.stack([one, -root]) for root in roots))
    is_real = roots.dtype.kind == "c" and np.all(np.sort(roots) == np.sort(np.conjugate(roots)))
    return np.real(p) if is_real else p


@implements("numpy.roots")
def _roots(p: Any) -> Array:
    p = as_inexact(asarray(p) if isinstance(p, np.poly1d) else _coefficients(p))
    if p.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    degree = len(_without_leading(p, p == 0)) - 1 if len(p) else 0
    if degree == 0:
        return np.array([])
    roots = roots_op(p, size=degree)
    return roots if p.dtype.kind == "c" or np.any(np.imag(roots) != 0) else np.real(roots)


def _check_fit(x: Array, y: Array, deg: int, w: Array) -> None:
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or x.size == 0:
        raise TypeError("expected a non-empty 1D vector for x")
    if y.ndim not in (1, 2) or len(y) != len(x):
        raise TypeError("expected a 1D or 2D array for y, of the same length as x")
    if w is not None and w.shape != x.shape:
        raise TypeError("expected a 1D array for w, of the same length as x")


@implements("numpy.polyfit")
def _polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False) -> Any:
    x, y, w, order = as_inexact(x), as_inexact(y), None if w is None else as_inexact(w), int(deg) + 1
    _check_fit(x, y, order - 1, w)
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else operand(rcond)
    powers = np.vander(x, order)
    if w is not None:
        powers, y = cast(powers * w[:, None], powers.dtype), cast((y.T * w).T, y.dtype)
    scale = np.sqrt(np.sum(powers * powers, axis=0))  # columns of one length make the problem better conditioned
    powers = powers / scale
    solution, residuals, rank, singular_values = np.linalg.lstsq(powers, y, rcond)
    p = (solution.T / scale).T
    if full:
        return p, residuals, rank, singular_values, rcond
    insist(rank == order, "Polyfit may be poorly conditioned", np.exceptions.RankWarning)
    if not cov:
        return p
    covariance = np.linalg.inv(powers.T @ powers) / (scale[:, None] * scale)
    covariance = covariance if y.ndim == 1 else covariance[..., None]
    if cov == "unscaled":
        return p, covariance
    if len(x) <= order:
        raise ValueError("the number of data points must exceed order to scale the covariance matrix")
    return p, covariance * (residuals / (len(x) - order))


Recurrence = Callable[[int, Array], tuple[Array, float]]
"""Given `k` and `x`, the `a` and `b` by which the basis continues: `P[k + 1] = a * P[k] - b * P[k - 1]`."""

_BASES: dict[str, Recurrence] = {
    "polynomial.poly": lambda k, x: (x, 0),
    "chebyshev.cheb": lambda k, x: (2 * x if k else x, 1),
    "legendre.leg": lambda k, x: ((2 * k + 1) / (k + 1) * x, k / (k + 1)),
    "laguerre.lag": lambda k, x: ((2 * k + 1 - x) / (k + 1), k / (k + 1)),
    "hermite.herm": lambda k, x: (2 * x, 2 * k),
    "hermite_e.herme": lambda k, x: (x, k),
}


SERIES_CLASSES = dict(zip("Polynomial Chebyshev Legendre Laguerre Hermite HermiteE".split(), _BASES, strict=True))


@lenient
def series_value(series: Any, arg: Any) -> Array:
    """`series(arg)`, for an instance of one of the classes."""
    if not any_traced([arg, series.coef]):
        return call(series.__call__, (arg,), {})
    offset, scale = series.mapparms()
    form = OVERRIDES[f"numpy.polynomial.{SERIES_CLASSES[type(series).__name__]}val"].form
    return form(offset + scale * asarray(arg), series.coef)


def _register_class(name: str) -> None:
    @implements(f"numpy.polynomial.{name}")
    def construct(coef: Any, domain: Any = None, window: Any = None, symbol: str = "x") -> Any:
        coef = np.atleast_1d(as_inexact(coef)).copy()
        series = getattr(np.polynomial, name)(np.zeros(coef.shape), domain, window, symbol)
        series.coef = coef
        return series


def _clenshaw(recurrence: Recurrence, x: Array, c: Array) -> Array:
    total, carried = c[-1] + x * 0, None
    for k in reversed(range(len(c) - 1)):
        a, b = recurrence(k, x)
        stepped = c[k] + a * total
        total, carried = stepped if carried is None else stepped - carried, b * total if b and k else None
    return total


def _register(prefix: str, recurrence: Recurrence) -> None:
    @implements(f"{prefix}val")
    def value(x: Any, c: Any, tensor: bool = True) -> Array:
        x, c = operand(x), as_inexact(c)
        return _clenshaw(recurrence, x, reshape(c, (c.shape or (1,)) + (1,) * len(shape_of(x)) * bool(tensor)))

    @implements(f"{prefix}val2d")
    def at_points(x: Any, y: Any, c: Any) -> Array:
        x, y = asarray(x), asarray(y)
        if x.shape != y.shape:
            raise ValueError("x, y are incompatible")
        return value(y, value(x, c), tensor=False)

    @implements(f"{prefix}valnd")
    def in_many_variables(pts: Any, c: Any) -> Array:
        first, *others = map(asarray, pts)
        if any(x.shape != first.shape for x in others):
            raise ValueError("the coordinates must all have the same shape")
        return functools.reduce(lambda c, x: value(x, c, tensor=False), others, value(first, c))

    @implements(f"{prefix}grid2d")
    def on_grid(x: Any, y: Any, c: Any) -> Array:
        return value(y, value(x, c))


for _prefix, _recurrence in _BASES.items():
    _register(f"numpy.polynomial.{_prefix}", _recurrence)
for _name in SERIES_CLASSES:
    _register_class(_name)
