"""The gradient of the matrix product."""

from __future__ import annotations

import math

from tracer.grads.families import Multilinear
from tracer.grads.registry import define
from tracer.ops.primitives.reductions import reduce_to
from tracer.ops.primitives.shapes import reshape, swap_last
from tracer.spec import Array


def _rows(x: Array) -> Array:
    return reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _column(x: Array) -> Array:
    return reshape(x, (*x.shape, 1))


def _row(x: Array) -> Array:
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def _left(g: Array, _out: Array, _x: Array, y: Array) -> Array:
    if y.ndim == 1:
        return _column(g) * y if g.ndim else g * y
    if _x.ndim == 1 and y.ndim == 2:
        return y @ g
    return reduce_to((_row(g) if _x.ndim == 1 else g) @ swap_last(y), _x.shape)


def _right(g: Array, _out: Array, x: Array, _y: Array) -> Array:
    if x.ndim == 1:
        return g * x if _y.ndim == 1 else _column(x) * _row(g)
    # A stack of matrices that share the right factor folds into one product.
    if _y.ndim == 1:
        return reshape(g, (g.size,)) @ _rows(x)
    if _y.ndim == 2:
        return swap_last(_rows(x)) @ _rows(g)
    return reduce_to(swap_last(x) @ g, _y.shape)


define("matmul", Multilinear(_left, _right))
