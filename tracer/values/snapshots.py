"""Private copies of arrays that their owner might overwrite."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMALL = 1024  # bytes; below this, comparing costs more than copying again


def compact(array: NDArray[Any]) -> NDArray[Any]:
    """The view of an array that leaves out the repeats along its broadcast axes."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


def frozen_copy(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only copy in native byte order. What was broadcast stays broadcast."""
    core = compact(array)
    copy = np.array(core, core.dtype.newbyteorder("="))
    copy.flags.writeable = False
    return copy if core is array else np.broadcast_to(copy, array.shape)


def same_bytes(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Whether two arrays are identical, down to NaNs and the sign of zero."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if 0 in a.strides and 0 in b.strides and compact(a).shape == compact(b).shape:
        a, b = compact(a), compact(b)
    if a.nbytes <= 1 << 15 or a.itemsize not in (1, 2, 4, 8):
        return bool(a.tobytes() == b.tobytes())
    bits = f"u{a.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())


class Snapshots:
    """Copies that are shared between arrays with the same content, so a loop over one matrix holds it once."""

    def __init__(self) -> None:
        self._taken: dict[tuple[object, ...], NDArray[Any]] = {}

    def take(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.nbytes < _SMALL:
            return np.array(array, array.dtype.newbyteorder("="))
        sample = (array.shape, array.strides, array.flat[:: array.size // 8].tobytes())
        copy = self._taken.get(sample)
        if copy is None or not same_bytes(array, copy):
            copy = self._taken[sample] = frozen_copy(array)
        return copy
