"""Folding any binary ufunc along the first axis, by calls on whole arrays.

An associative ufunc takes a number of calls that is logarithmic in the length, and any other one call a step.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from tracer.ops.casts import cast, known
from tracer.ops.elementwise import select
from tracer.ops.shapes import reshape
from tracer.ops.subscripting import getitem
from tracer.spec import Array

ASSOCIATIVE = frozenset(
    getattr(np, name)
    for name in """
    add multiply maximum minimum fmax fmin logaddexp logaddexp2 hypot gcd
    logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
    """.split()
)

Step = Callable[[Array, Array], Array]


def step_of(ufunc: np.ufunc) -> Step:
    """The ufunc as a step of a fold, which keeps the dtype of its running total."""

    def step(total: Array, x: Array) -> Array:
        x = cast(x, int) if ufunc is np.ldexp else x  # its exponent stays an integer
        result = ufunc(total, x) if ufunc.nin == 2 else ufunc(total)
        if ufunc in (np.logaddexp, np.logaddexp2):
            # Two empty terms have no gradient between them, which must not spoil that of the whole sum.
            result = select(result == -np.inf, -np.inf, result)
        return cast(result, total.dtype)

    return step


def fold(ufunc: np.ufunc, x: Array) -> Array:
    step = step_of(ufunc)
    while ufunc in ASSOCIATIVE and len(x) > 1:
        pairs = step(x[:-1:2], x[1::2])
        x = np.concatenate([pairs, x[-1:]]) if len(x) % 2 else pairs
    total = x[0]
    for i in range(1, len(x)):
        total = step(total, x[i])
    return total


def running_folds(ufunc: np.ufunc, x: Array) -> Array:
    step = step_of(ufunc)
    if ufunc not in ASSOCIATIVE and len(x):
        return np.stack(list(itertools.accumulate(x, step)))
    for shift in _powers_of_two(len(x) - 1):
        x = np.concatenate([x[:shift], step(x[:-shift], x[shift:])])
    return x


def fold_segments(step: Step, associative: bool, totals: Array, x: Array, starts: Array, lengths: Array) -> Array:
    """Fold `x[starts[i] : starts[i] + lengths[i]]` into each `totals[i]`."""
    if associative and known(lengths) is None:
        longest = len(x)
    else:
        longest = int(np.max(lengths, initial=0))

    def extended(where: Array, blocks: Array, places: Array) -> Array:
        more = getitem(blocks, np.minimum(places, len(blocks) - 1))
        return select(reshape(where, (*where.shape, *(1,) * (x.ndim - 1))), step(totals, more), totals)

    if not associative:
        for i in range(longest):
            totals = extended(i < lengths, x, starts + i)
        return totals
    # A segment is one block for each set bit of its length, and `blocks[i]` is the fold of `x[i : i + width]`.
    blocks = x
    for width in _powers_of_two(longest):
        if width > 1:
            blocks = step(blocks[: -width // 2], blocks[width // 2 :])
        totals = extended(lengths & width != 0, blocks, starts + lengths % width)
    return totals


def _powers_of_two(limit: int) -> list[int]:
    return [1 << bit for bit in range(max(limit, 0).bit_length())]
