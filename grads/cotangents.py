"""Cotangents that know more than their value.

`None` is a cotangent of zero. A plain one may have any shape that broadcasts to its primal's.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracer.ops.primitives.casts import known
from tracer.ops.primitives.elementwise import keep_op
from tracer.ops.primitives.indexing import Index
from tracer.spec import Array, shaped


class Masked(NamedTuple):
    """A cotangent that is zero outside `live` because the result never saw those elements.

    An ordinary zero times an infinite slope is NaN, as it should be. This zero stays zero.
    In forward mode it is a tangent, and the elements outside `live` are constants.
    """

    value: Array
    live: Array


class Scattered(NamedTuple):
    """A cotangent that is `value` at an index and dead elsewhere. It is added in without being built."""

    value: Array
    live: Array | None
    arrays: Sequence[Array]
    at: Index


def masked(value: Array, live: Array | None) -> Array | Masked:
    """`value`, which is already zero outside `live`, with its mask if that says anything."""
    mask = None if live is None else known(live)
    return value if live is None or (mask is not None and np.all(mask)) else Masked(value, live)


def only(value: Array, live: Array) -> Array | Masked:
    """`value` where `live`; the rest is discarded. For the rules of ops that choose between inputs."""
    result = masked(value, live)
    return Masked(keep_op(value, live), live) if type(result) is Masked else result


def added(first: Array | Masked, second: Array | Masked) -> Array | Masked:
    (x, x_live), (y, y_live) = split(first), split(second)
    return masked(np.add(x, y), None if x_live is None or y_live is None else x_live | y_live)


def split(cotangent: Array | Masked) -> tuple[Array, Array | None]:
    return cotangent if type(cotangent) is Masked else (cotangent, None)


def conjugated(value: Array) -> Array:
    """Between users' convention for complex cotangents and that of the built-in rules."""
    return np.conjugate(value) if value is not None and shaped(value).dtype.kind == "c" else value
