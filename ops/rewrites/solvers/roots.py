"""Brent's method, bisection, Newton's method and the secant method, for one real unknown."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.control.branching import branch
from tracer.ops.primitives.control.loops import loop
from tracer.ops.primitives.elementwise import divide_or_zero, select
from tracer.ops.primitives.solvers.searches import optimize
from tracer.spec import Array, shaped

Function = Callable[[Array], Array]
_ZERO = np.float64(0)


class _Point(NamedTuple):
    x: Array
    f: Array


class _Found(NamedTuple):
    root: Array
    iterations: Array
    calls: Array
    holds: Array


def _either(condition: Array, first: _Point, second: _Point) -> _Point:
    return _Point(*(select(condition, a, b) for a, b in zip(first, second, strict=True)))


def _at(f: Function, x: Array) -> _Point:
    return _Point(x := cast(x, float), cast(f(x), float))


def _straddle(a: _Point, b: _Point) -> Array:
    return ((a.f < 0) & (b.f > 0)) | ((a.f > 0) & (b.f < 0))


def _inverse_quadratic(best: _Point, last: _Point, other: _Point, to_last: Array, to_other: Array) -> Array:
    return divide_or_zero(-best.f * (other.f * to_other - last.f * to_last), to_other * to_last * (other.f - last.f))


def _hyperbolic(best: _Point, last: _Point, other: _Point, to_last: Array, to_other: Array) -> Array:
    return divide_or_zero(-best.f * (other.f - last.f), other.f * to_last - last.f * to_other)


def _brent(
    curve: Callable[..., Array], f: Function, a: _Point, b: _Point, xtol: Array, rtol: Array, most: int
) -> _Found:
    """`best` and `other` bracket the root, and `last` was the best before."""

    def trip(state: Any, number: Array) -> tuple[Any, Array]:
        best, last, other, step, step_before, *_ = state
        is_new = _straddle(best, last)
        other = _either(is_new, last, other)
        step, step_before = (select(is_new, best.x - last.x, x) for x in (step, step_before))
        swaps = abs(other.f) < abs(best.f)
        best, last, other = _either(swaps, other, best), _either(swaps, best, last), _either(swaps, best, other)
        least, half = (xtol + rtol * abs(best.x)) / 2, (other.x - best.x) / 2
        is_done = (best.f == 0) | (abs(half) < least)
        slopes = (divide_or_zero(x.f - best.f, x.x - best.x) for x in (last, other))
        secant = divide_or_zero(-best.f * (best.x - last.x), best.f - last.f)
        guess = select(last.x == other.x, secant, curve(best, last, other, *slopes))
        is_good = (abs(step_before) > least) & (abs(best.f) < abs(last.f)) & (guess != 0)
        is_good &= 2 * abs(guess) < np.minimum(abs(step_before), 3 * abs(half) - least)
        step, step_before = select(is_good, guess, half), select(is_good, step, half)
        x = best.x + select(abs(step) > least, step, select(half > 0, least, -least))
        new = branch(is_done, lambda: best, lambda: _at(f, x))
        return (new, best, other, step, step_before, number + 1, is_done), ~is_done & ~np.isnan(new.f)

    best, *_, trips, is_done = loop(trip, (b, a, a, _ZERO, _ZERO, 0, np.False_), select(_straddle(a, b), most, 0), most)
    return _Found(best.x, trips, trips + 1, is_done)


def _bisection(f: Function, a: _Point, b: _Point, xtol: Array, rtol: Array, most: int) -> _Found:
    def trip(state: Any, number: Array) -> tuple[Any, Array]:
        start, width = state[0], state[1] / 2
        middle = _at(f, start + width)
        is_done = (middle.f == 0) | (abs(width) < xtol + rtol * abs(middle.x))
        start = select(is_done | ~_straddle(a, middle), middle.x, start)
        return (start, width, number + 1, is_done & ~np.isnan(middle.f)), ~is_done & ~np.isnan(middle.f)

    root, _, trips, is_done = loop(trip, (a.x, b.x - a.x, 0, np.False_), select(_straddle(a, b), most, 0), most)
    return _Found(root, trips, trips + 2, is_done)


_BRACKETING: dict[str, Callable[..., _Found]] = {
    "brentq": functools.partial(_brent, _inverse_quadratic),
    "brenth": functools.partial(_brent, _hyperbolic),
    "bisect": _bisection,
}
_FINEST = 4 * np.finfo(float).eps


def _reported(found: _Found, method: str, full_output: bool) -> tuple[Any, Array]:
    return (found.root, optimize.RootResults(*found[:3], 0, method)) if full_output else found.root, found.holds


def _bracketed(
    method: str,
    /,
    f: Function,
    a: Array,
    b: Array,
    xtol: Array = 2e-12,
    rtol: Array = _FINEST,
    maxiter: Any = 100,
    full_output: bool = False,
    disp: bool = True,
) -> tuple[Any, Array] | None:
    if type(maxiter) is not int or maxiter < 1 or shaped(a).shape or shaped(b).shape:
        return None
    found = _BRACKETING[method](f, _at(f, a), _at(f, b), xtol, rtol, maxiter)
    return _reported(found._replace(holds=found.holds & (xtol > 0) & (rtol >= _FINEST)), method, full_output)


def _root_scalar(f: Function, bracket: Any = None, method: str | None = None, **options: Any) -> Any:
    name, options = method or "brentq", {key: x for key, x in options.items() if x is not None}
    if bracket is None or name not in _BRACKETING or options.keys() - {"xtol", "rtol", "maxiter"}:
        return None
    found = _bracketed(name, f, bracket[0], bracket[1], full_output=True, **options)
    return found and (found[0][1], found[1])


def _newton(
    func: Any,
    x0: Array,
    fprime: Function | None = None,
    tol: Array = 1.48e-8,
    maxiter: Any = 50,
    x1: Array = None,
    rtol: Array = 0.0,
    full_output: bool = False,
    fprime2: Any = None,
    disp: bool = True,
) -> tuple[Any, Array] | None:
    specs = (func.graph.parameters[0], *func.graph.results)
    if fprime2 or type(maxiter) is not int or maxiter < 1 or any(x.shape or x.dtype != float for x in specs):
        return None

    def along_tangent(state: Any, number: Array) -> tuple[Any, Array]:
        here = _at(func, state[0])
        rate = branch(here.f == 0, lambda: np.float64(1), lambda: cast(fprime(here.x), float))  # type: ignore[misc]
        x, is_exact = here.x - divide_or_zero(here.f, rate), cast(here.f == 0, int)
        is_done, is_sound = abs(x - here.x) <= tol + rtol * abs(here.x), (rate != 0) & np.isfinite(x)
        return (x, number + 1 - is_exact, 2 * number + 2 - is_exact, is_done & is_sound), ~is_done & is_sound

    def along_secant(state: Any, number: Array) -> tuple[Any, Array]:
        older, newer = state[-1]
        far, near = (_either(abs(newer.f) > abs(older.f), *pair) for pair in ((newer, older), (older, newer)))
        ratio = divide_or_zero(near.f, far.f)
        x = divide_or_zero(near.x - ratio * far.x, 1 - ratio)
        is_done, is_sound = abs(x - newer.x) <= tol + rtol * abs(newer.x), (newer.f != older.f) & np.isfinite(x)
        following = branch(is_done | ~is_sound, lambda: newer, lambda: _at(func, x))
        return (x, number + 1, number + 2, is_done & is_sound, (newer, following)), ~is_done & is_sound

    x0 = cast(x0, float)
    start: tuple[Any, ...] = x0, np.int64(0), np.int64(0), np.False_
    if fprime is None:
        nudged = x0 * 1.0001
        pair = _at(func, x0), _at(func, nudged + select(nudged >= 0, 1e-4, -1e-4) if x1 is None else x1)
        swaps = abs(pair[1].f) < abs(pair[0].f)
        start += ((_either(swaps, pair[1], pair[0]), _either(swaps, *pair)),)
    found = _Found(*loop(along_tangent if fprime else along_secant, start, maxiter, maxiter)[:4])
    return _reported(found._replace(holds=found.holds & (tol > 0)), "newton" if fprime else "secant", full_output)


AS_LOOPS: dict[str, Any] = {name: functools.partial(_bracketed, name) for name in _BRACKETING}
AS_LOOPS.update(root_scalar=_root_scalar, newton=_newton)
