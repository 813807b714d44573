"""What the interpolators share: B-splines as weights on the few coefficients that are near a point."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracer.ops.primitives.casts import cast, known
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.indexing import ARRAY, add_at_op
from tracer.ops.primitives.scipy_linalg import solve_banded_op
from tracer.ops.primitives.shapes import broadcast, filled, reshape, with_trailing_axes
from tracer.ops.primitives.validity import insist
from tracer.ops.tensor.subscripts import getitem
from tracer.spec import Array
from tracer.tensor import detach


class Stencil(NamedTuple):
    """Along one axis, the places that each point draws on, and their weights. The first axis runs over the places."""

    places: Array
    weights: Array


def at(table: Array, *indices: Array) -> Array:
    """`table[indices]`, where either may be traced. Constants give a plain array."""
    return detach(getitem(table, indices))


def consecutive(first: Array, count: int) -> Array:
    return with_trailing_axes(np.arange(count), first.ndim) + first


def basis(x: Array, knots: Sequence[Array], nu: int = 0) -> Array:
    """The `k + 1` B-splines that are not zero between the middle two of `2 k` knots, or their `nu`th derivatives."""
    k, values = len(knots) // 2, [np.float64(1)]
    if nu > k:
        return np.zeros((k + 1, *x.shape))
    for degree in range(1, k + 1):  # Cox and de Boor's recurrence
        falling, rising = [], []
        for value, low, high in zip(values, knots[k - degree : k], knots[k:], strict=False):
            share = value / select(np.equal(high, low), np.inf, np.subtract(high, low))
            falling.append(share * (-degree if degree > k - nu else high - x))
            rising.append(share * (degree if degree > k - nu else x - low))
        values = [falling[0], *map(np.add, falling[1:], rising), rising[-1]]
    return np.stack([broadcast(value, x.shape) for value in values])


def piece_of(breaks: Array, x: Array) -> Array:
    """Between which two ascending breaks each point lies. The first and the last piece go on for ever."""
    return detach(np.searchsorted(breaks[1:-1], x, side="right"))


def spline_stencil(t: Array, k: int, x: Array, nu: int = 0, piece: Array = None) -> Stencil:
    """For the spline of degree `k` with the knots `t`."""
    piece = piece_of(t[k : len(t) - k], x) if piece is None else piece
    return Stencil(consecutive(piece, k + 1), basis(x, [at(t, piece + i) for i in range(1, 2 * k + 1)], nu))


def weighted(values: Array, stencils: Sequence[Stencil]) -> Array:
    """At each point, the sum over the grid that its stencils span in the first axes of `values`."""
    rank, extra = len(stencils), values.ndim - len(stencils)

    def on_own_axis(x: Array, axis: int) -> Array:
        return reshape(x, (x.shape[0], *(1,) * (rank - 1 - axis), *x.shape[1:]))

    near = at(values, *(on_own_axis(stencil.places, axis) for axis, stencil in enumerate(stencils)))
    weights = (with_trailing_axes(on_own_axis(s.weights, axis), extra) for axis, s in enumerate(stencils))
    return functools.reduce(lambda total, weight: np.sum(total * weight, 0), weights, near)


def solved(bands: Array, b: Array, below: int) -> Array:
    """For a real band matrix, and a right-hand side of any rank."""
    columns = reshape(b, (len(b), math.prod(b.shape[1:])))
    return reshape(solve_banded_op(cast(bands, b.dtype), columns, below=below), b.shape) if b.size else b


def collocated(rows: Stencil, b: Array, is_cyclic: bool = False) -> Array:
    """The `c` for which `weighted(c, [rows])` is `b`. In a cyclic system the places wrap around."""
    n, (places, weights) = len(b), map(detach, rows)
    equations = np.broadcast_to(np.arange(n), places.shape)
    if is_cyclic:  # numbered from both ends in turn, the corners lie next to the diagonal
        ranks = np.minimum(2 * np.arange(n), 2 * (n - np.arange(n)) - 1)
        order = np.argsort(ranks)
        return at(collocated(Stencil(ranks[places % n][:, order], weights[:, order]), at(b, order)), ranks)
    if known(places) is None:
        above = below = len(places) - 1
        insist(abs(equations - places) <= below, "Colocation matrix is singular.", np.linalg.LinAlgError)
    else:
        if known(weights) is not None:
            places = np.where(weights == 0, equations, places)
        above, below = int(np.max(places - equations, initial=0)), int(np.max(equations - places, initial=0))
    empty = filled((above + below + 1, n), 0, float)
    return solved(add_at_op(empty, weights, above + equations - places, places, index=(ARRAY, ARRAY)), b, below)
