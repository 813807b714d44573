"""Packing bits into bytes, and unpacking them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.numpy.joining import flat_or_along
from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.shapes import move_axis, reshape
from tracer.spec import Array


def _bit_places(bitorder: str) -> Array:
    if bitorder not in ("big", "little"):
        raise ValueError("'order' must be either 'little' or 'big'")
    return np.arange(8, dtype=np.uint8)[:: -1 if bitorder == "big" else 1]


def _zero_padded(x: Array, count: int) -> Array:
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count)])


@implements("numpy.packbits")
def _packbits(a: Any, /, axis: Any = None, bitorder: str = "big") -> Array:
    x, axis = flat_or_along(a, axis)
    if x.dtype.kind not in "iub":
        raise TypeError("Expected an input array of integer or boolean data type")
    bits = _zero_padded(cast(move_axis(x, axis, -1) != 0, np.uint8), operator.index(-x.shape[axis] % 8))
    octets = reshape(bits, (*bits.shape[:-1], bits.shape[-1] // 8, 8))
    return move_axis(np.sum(octets << _bit_places(bitorder), axis=-1, dtype=np.uint8), -1, axis)


@implements("numpy.unpackbits")
def _unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: str = "big") -> Array:
    if asarray(a).dtype != np.uint8:
        raise TypeError("Expected an input array of unsigned byte data type")
    x, axis = flat_or_along(a, axis)
    x = move_axis(x, axis, -1)
    bits = reshape((x[..., None] >> _bit_places(bitorder)) & 1, (*x.shape[:-1], 8 * x.shape[-1]))
    if count is not None:
        count = operator.index(count)
        if -count > bits.shape[-1]:
            raise ValueError("-count larger than number of elements")
        bits = _zero_padded(bits, max(count - bits.shape[-1], 0))[..., :count]
    return move_axis(bits, -1, axis)
