"""Gradients of the hypergeometric functions and the orthogonal polynomials, in their argument.

Each slope is a function of the same kind with its parameters shifted by one.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tracer.grads.families import Elementwise, Rule
from tracer.grads.registry import define
from tracer.grads.rules.special.tables import not_provided
from tracer.ops.primitives import special as sp
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.elementwise import select, zero_wins
from tracer.spec import Array, shaped


def _times(factor: Array, shifted: Array) -> Array:
    """Where the series ends at its first term, the shifted function may be infinite."""
    return zero_wins(factor * shifted, factor)


def _lowered(function: Callable[..., Array], n: Array, *rest: Array) -> Array:
    """The polynomial of the degree below `n`, which is zero below degree zero."""
    return select(n == 0, 0, function(select(n == 0, 0, n - 1), *rest))


def _legendre(n: Array, x: Array) -> Array:
    return _jacobi(np.maximum(n, -n - 1), 0.0, 0.0, x)


def _chebyt(n: Array, x: Array) -> Array:
    return n * sp.eval_chebyu(n - 1, x)


def _chebyu(n: Array, x: Array) -> Array:
    return select(n < -1, -2, 2) * _lowered(sp.eval_gegenbauer, select(n == -1, 0, np.maximum(n, -n - 2)), 2.0, x)


def _jacobi(n: Array, a: Array, b: Array, x: Array) -> Array:
    return (n + a + b + 1) / 2 * _lowered(sp.eval_jacobi, n, a + 1.0, b + 1.0, x)


def _lpmv(m: Array, v: Array, x: Array) -> Array:
    v = np.maximum(v, -v - 1)
    inside = ((v - m + 1) * sp.lpmv(m, v + 1, x) - (v + 1) * x * sp.lpmv(m, v, x)) / ((x - 1) * (x + 1))
    return select(m == 0, _legendre(v, x), inside)


_SLOPES: dict[str, tuple[int, Callable[..., Array]]] = {
    # How many parameters come before the argument, and the slope.
    "hyp0f1": (1, lambda b, z: sp.hyp0f1(b + 1.0, z) / b),
    "hyp1f1": (2, lambda a, b, z: _times(a / b, sp.hyp1f1(a + 1.0, b + 1.0, z))),
    "hyp2f1": (3, lambda a, b, c, z: _times(a / c * b, sp.hyp2f1(a + 1.0, b + 1.0, c + 1.0, z))),
    "hyperu": (2, lambda a, b, x: _times(-a, sp.hyperu(a + 1.0, b + 1.0, x))),
    "lpmv": (2, _lpmv),
    "eval_legendre": (1, _legendre),
    "eval_sh_legendre": (1, lambda n, x: 2 * _legendre(n, 2 * x - 1)),
    "eval_chebyt": (1, _chebyt),
    "eval_sh_chebyt": (1, lambda n, x: 2 * _chebyt(n, 2 * x - 1)),
    "eval_chebyc": (1, lambda n, x: _chebyt(n, x / 2)),
    "eval_chebyu": (1, _chebyu),
    "eval_sh_chebyu": (1, lambda n, x: 2 * _chebyu(n, 2 * x - 1)),
    "eval_chebys": (1, lambda n, x: _chebyu(n, x / 2) / 2),
    "eval_gegenbauer": (2, lambda n, a, x: 2 * a * _lowered(sp.eval_gegenbauer, n, a + 1.0, x)),
    "eval_jacobi": (3, _jacobi),
    "eval_sh_jacobi": (3, lambda n, p, q, x: 2 * _jacobi(n, p - q, q - 1, 2 * x - 1) / sp.binom(2 * n + p - 1, n)),
    "eval_laguerre": (1, lambda n, x: -_lowered(sp.eval_genlaguerre, n, 1.0, x)),
    "eval_genlaguerre": (2, lambda n, a, x: -_lowered(sp.eval_genlaguerre, n, a + 1.0, x)),
    "eval_hermite": (1, lambda n, x: 2 * n * _lowered(sp.eval_hermite, n, x)),
    "eval_hermitenorm": (1, lambda n, x: n * _lowered(sp.eval_hermitenorm, n, x)),
}


def _rule(slope: Callable[..., Array]) -> Rule:
    # A degree stays an integer, for which SciPy has a more accurate method, but must not wrap around.
    return lambda g, _out, *args: g * slope(*(x if shaped(x).dtype.kind in "fc" else cast(x, int) for x in args))


def _harmonic_in_theta(g: Array, _out: Array, n: Array, m: Array, theta: Array, phi: Array) -> Array:
    def ladder(step: int) -> Array:
        size = np.sqrt(np.maximum((n - step * m) * (n + step * m + 1), 0))
        return size * np.exp(-1j * step * phi) * sp.sph_harm_y(n, m + step, theta, phi)

    n, m = cast(n, int), cast(m, int)
    return g * select(np.sin(theta) < 0, -0.5, 0.5) * (ladder(1) - ladder(-1))  # SciPy takes the sine's magnitude


define("sph_harm_y", Elementwise(None, None, _harmonic_in_theta, lambda g, out, _n, m, _theta, _phi: g * 1j * m * out))
for _name, (_count, _slope) in _SLOPES.items():
    define(_name, Elementwise(*[not_provided(_name, "its parameters")] * _count, _rule(_slope)))
