"""Derivatives checked against finite differences."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.errors import TracerTypeError
from tracer.functions.boundary import checked_callable
from tracer.functions.derivatives.forward import jvp
from tracer.functions.derivatives.reverse import vjp
from tracer.values import trees


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 1,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise `AssertionError` unless the derivatives of `f` at `args` agree with central differences.

    Parameters
    ----------
    f : callable
    args : tuple
        One pytree of floating-point or complex values for each argument.
    order : int
        Check the derivatives of derivatives, in every mix of modes, up to this order.
    modes : sequence of {"fwd", "rev"}
    atol, rtol, eps : float, optional
        The tolerances and the step. The defaults suit the least precise argument or result.
    """
    if order < 1 or not modes or not set(modes) <= {"fwd", "rev"}:
        raise ValueError(f"order must be at least 1, and modes among 'fwd' and 'rev', not {order} and {modes}")
    if not isinstance(args, tuple | list):
        raise TracerTypeError("check_grads takes a tuple of arguments.", "Write check_grads(f, (x,)).")
    point = tuple(args)
    result = checked_callable(f, "check_grads")(*copy.deepcopy(point))
    precision = max((np.finfo(np.result_type(x, 1.0)).eps for x in trees.leaves((point, result))), default=0.0)
    step = float(precision ** (1 / 3)) if eps is None else eps
    tolerance = float(precision ** (1 / 3))
    rng = np.random.default_rng(0)

    def random_like(tree: Any) -> Any:
        def draw(x: Any) -> Any:
            real, imag = rng.standard_normal((2, *np.shape(x)))
            return np.asarray(real + 1j * imag if np.iscomplexobj(x) else real, np.result_type(x, 1.0))[()]

        return trees.map_leaves(draw, tree)

    def compare(found: Any, expected: Any, what: str) -> None:
        for a, b in zip(trees.leaves(found), trees.leaves(expected), strict=True):
            np.testing.assert_allclose(
                a, b, tolerance if rtol is None else rtol, tolerance if atol is None else atol, False, what
            )

    def check(function: Callable[..., Any], remaining: int, path: str) -> None:
        direction = random_like(point)
        ahead, behind = (
            function(*trees.map_leaves(lambda x, d, h=h: x + h * d, point, direction)) for h in (step, -step)
        )
        slope = trees.map_leaves(lambda a, b: (a * 1.0 - b) / (2 * step), ahead, behind)
        cotangent = random_like(ahead)
        derived = {
            "fwd": lambda *x: jvp(function, x, direction)[1],
            "rev": lambda *x: vjp(function, *x)[1](cotangent),
        }
        for mode in modes:
            found, what = derived[mode](*point), f"{mode}{path} derivative"
            if mode == "fwd":
                compare(found, slope, what)
            else:
                compare(_inner(found, direction), _inner(cotangent, slope), what)
            if remaining > 1:
                check(derived[mode], remaining - 1, f" of {mode}{path}")

    check(f, order, "")


def _inner(a: Any, b: Any) -> Any:
    return sum(np.vdot(x, y).real for x, y in zip(trees.leaves(a), trees.leaves(b), strict=True))
