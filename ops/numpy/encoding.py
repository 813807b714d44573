"""Integers as digits: flat indices in the radix of a shape, and bytes as bits."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.numpy.joining import flat_or_along
from tracer.ops.numpy.take_and_put import in_range
from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.shapes import as_shape, move_axis, reshape
from tracer.ops.primitives.validity import as_indices, insist
from tracer.spec import Array


def _slowest_first(order: str) -> slice:
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    return slice(None, None, 1 if order == "C" else -1)


@implements("numpy.ravel_multi_index")
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    shape = as_shape(dims)
    if len(multi_index) != len(shape):
        raise ValueError(f"parameter multi_index must be a sequence of length {len(shape)}")
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    flat: Array = np.intp(0)
    for index, length, rule in list(zip(multi_index, shape, modes, strict=True))[_slowest_first(order)]:
        digit = in_range(as_indices(index), length, rule)
        insist((digit >= 0) & (digit < length), "invalid entry in coordinates array")
        flat = flat * length + digit
    return flat


@implements("numpy.unravel_index", reorders=True)
def _unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Array, ...]:
    flat, shape, digits = as_indices(indices), as_shape(shape), []
    insist((flat >= 0) & (flat < math.prod(shape)), f"index is out of bounds for array with size {math.prod(shape)}")
    for length in reversed(shape[_slowest_first(order)]):
        flat, digit = flat // length, flat % length
        digits.append(digit)
    return tuple(digits[::-1][_slowest_first(order)])


def _bit_places(bitorder: str) -> Array:
    if bitorder not in ("big", "little"):
        raise ValueError("'order' must be either 'little' or 'big'")
    return np.arange(8, dtype=np.uint8)[:: -1 if bitorder == "big" else 1]


def _extended(x: Array, count: int) -> Array:
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count)])


@implements("numpy.packbits")
def _packbits(a: Any, /, axis: Any = None, bitorder: str = "big") -> Array:
    x, axis = flat_or_along(a, axis)
    if x.dtype.kind not in "iub":
        raise TypeError("Expected an input array of integer or boolean data type")
    bits = _extended(cast(move_axis(x, axis, -1) != 0, np.uint8), operator.index(-x.shape[axis] % 8))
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
        bits = _extended(bits, max(count - bits.shape[-1], 0))[..., :count]
    return move_axis(bits, -1, axis)
