"""Linear systems, inverses, determinants and the Cholesky factor."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.linalg._linalg import SlogdetResult

from tracer.handles.plain import adopt
from tracer.interop.overrides import implements
from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.linalg import cholesky_op, det_op, inv_op, slogdet_op, solve_op
from tracer.ops.primitives.matrices import as_column, nominal_length, on_diagonal
from tracer.ops.primitives.shapes import broadcast, move_axis, reshape, swap_last
from tracer.spec import Array
from tracer.values.sizes import unify


def as_matrices(a: Any) -> Array:
    x = asarray(a)
    if x.ndim < 2:
        raise np.linalg.LinAlgError(f"{x.ndim}-dimensional array given. Array must be at least two-dimensional")
    return x


def as_square(a: Any) -> Array:
    x = as_matrices(a)
    if not unify(*x.shape[-2:]):
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return x


def in_linalg_dtype(*arrays: Array) -> list[Array]:
    """The arrays in the dtype that `numpy.linalg` answers in."""
    if any(x.dtype == np.float16 for x in arrays):
        raise TypeError("array type float16 is unsupported in linalg")
    dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else float for x in arrays))
    return [cast(x, dtype) for x in arrays]


def solve_for(solver: Any, a: Array, b: Array, **attrs: Any) -> Array:
    """Apply an op that takes a matrix right-hand side to a vector too."""
    if b.ndim != 1:
        return solver(a, b, **attrs)
    x = solver(a, as_column(b), **attrs)
    return reshape(x, x.shape[:-1])


@implements("numpy.linalg.solve")
def _solve(a: Any, b: Any) -> Array:
    return solve_for(solve_op, *in_linalg_dtype(as_square(a), asarray(b)))


@implements("numpy.linalg.inv")
def _inv(a: Any) -> Array:
    return inv_op(*in_linalg_dtype(as_square(a)))


@implements("numpy.linalg.slogdet")
def _slogdet(a: Any) -> Any:
    return SlogdetResult(*slogdet_op(*in_linalg_dtype(as_square(a))))


@implements("numpy.linalg.det")
def _det(a: Any) -> Array:
    return det_op(*in_linalg_dtype(as_square(a)))


@implements("numpy.linalg.cholesky")
def _cholesky(a: Any, /, *, upper: bool = False) -> Array:
    (x,) = in_linalg_dtype(as_square(a))
    return swap_last(cholesky_op(swap_last(x))) if upper else cholesky_op(x)


@implements("numpy.linalg.matrix_power", view=True)
def _matrix_power(a: Any, n: Any) -> Array:
    x = as_square(a)
    try:
        n = operator.index(n)
    except TypeError as error:
        raise TypeError("exponent must be an integer") from error
    if n == 0:
        return adopt(np.copy(broadcast(cast(on_diagonal(x.shape[-1]), x.dtype), x.shape), order="C"))
    result = x = _inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result


@implements("numpy.linalg.tensorinv")
def _tensorinv(a: Any, ind: int = 2) -> Array:
    x = asarray(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    first, last = x.shape[:ind], x.shape[ind:]
    return reshape(_inv(reshape(x, (math.prod(last), math.prod(first)))), (*last, *first))


@implements("numpy.linalg.tensorsolve")
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Array:
    x, y = asarray(a), asarray(b)
    if axes is not None:
        x = move_axis(x, tuple(axes), tuple(range(-len(axes), 0)))
    shape = x.shape[y.ndim - x.ndim :]
    n = math.prod(shape)
    if x.size != n * n:
        raise np.linalg.LinAlgError("Input arrays must satisfy prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])")
    return reshape(_solve(reshape(x, (n, n)), reshape(y, (y.size,))), shape)


@implements("numpy.linalg.multi_dot")
def _multi_dot(arrays: Any) -> Array:
    factors = [asarray(x) for x in arrays]
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(factors) == 2:
        return np.dot(*factors)
    for i, x in enumerate(factors):
        if x.ndim != 2 and not (x.ndim == 1 and i in (0, len(factors) - 1)):
            raise np.linalg.LinAlgError(f"{x.ndim}-dimensional array given. Array must be two-dimensional")
    return _cheapest_chain(factors)


def _cheapest_chain(factors: list[Array]) -> Array:
    """The product, bracketed for the fewest multiplications."""
    first, last = factors[0], factors[-1]
    edges = [1 if first.ndim == 1 else first.shape[0], *(x.shape[0] for x in factors[1:]), math.prod(last.shape[1:])]
    lengths = list(map(nominal_length, edges))
    best = {(i, i + 1): (0, i) for i in range(len(factors))}
    for width in range(2, len(factors) + 1):
        for i in range(len(factors) - width + 1):
            j = i + width
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + lengths[i] * lengths[k] * lengths[j], k) for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Array:
        return factors[i] if j == i + 1 else product(i, best[i, j][1]) @ product(best[i, j][1], j)

    return product(0, len(factors))
