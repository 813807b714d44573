"""Aligned memory for the large arguments of an XLA program on the CPU.

XLA reads an array in place only if it is aligned to 64 bytes, which NumPy's seldom are. Its own
copy goes to fresh pages on every call, and costs several times more than one to memory that is kept.
Below a few megabytes the opposite holds, as another core still has the kept memory in its cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.graph import Value
from tracer.spec import Array

_ALIGNMENT, _LEAST, _MOST = 64, 1 << 22, 1 << 28  # bytes

_idle: list[Array] = []
"""Blocks that no call is using. All programs share them, so there is one for each call in progress."""


def staged(run: Callable[..., Any], parameters: Sequence[Value]) -> Callable[..., Any]:
    """`run`, which must be done with its arguments when it returns, fed aligned copies of the large ones."""
    places, total = [], 0
    for position, value in enumerate(parameters):
        size = value.size * value.dtype.itemsize
        if size >= _LEAST and total + size <= _MOST:
            places.append((position, value.shape, value.dtype, total))
            total += -(-size // _ALIGNMENT) * _ALIGNMENT

    def call(*args: Array) -> Any:
        block, aligned = _block(total), list(args)
        for position, shape, dtype, offset in places:
            aligned[position] = np.ndarray(shape, dtype, block, offset)
            aligned[position][...] = args[position]
        results = run(*aligned)
        _idle.append(block)  # not after an interrupt, when XLA may still be reading it
        return results

    return call if places else run


def _block(size: int) -> Array:
    try:
        block = _idle.pop()
    except IndexError:
        block = ()
    if len(block) >= size:
        return block
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :]
