"""How the results of an XLA program come back to NumPy.

Each array that crosses costs several microseconds, so float64 scalars cross as one, with the failure code.
Larger results do not: joining them changes how XLA fuses, often for the worse.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.engines.xla.fusion import DEEP, deep_reductions, fence
from tracer.graph import Graph, Value
from tracer.interop.lazy import jnp
from tracer.spec import Array

_WORTH_SHARING = 1 << 16  # bytes; a smaller result is quicker to copy


class Packing:
    def __init__(self, graph: Graph) -> None:
        self._is_deep, self._has_code = len(graph.nodes) > DEEP, False
        _, unsafe = deep_reductions(graph)
        packed = [not v.shape and v.dtype == float and not v.weak and v not in unsafe for v in graph.results]
        self._packed = [i for i, flag in enumerate(packed) if flag]
        self._alone = [i for i, flag in enumerate(packed) if not flag]
        self._converters = [_converter(graph.results[i]) for i in self._alone]

    def pack(self, results: Sequence[Array], code: Array | None) -> list[Array]:
        """Called once, while the program is traced."""
        alone, scalars = [results[i] for i in self._alone], [results[i] for i in self._packed]
        if code is not None:
            self._has_code = True
            scalars.append((fence(code) if self._is_deep else code).astype(float))
        return [*alone, jnp.stack(scalars)] if scalars else alone

    def unpack(self, arrays: Sequence[Array]) -> tuple[list[Array], Any]:
        """The results, each the caller's own, and the failure code."""
        results = list(map(operator.call, self._converters, arrays))
        if len(arrays) > len(results):
            pack = np.asarray(arrays[-1])
            for i, position in enumerate(self._packed):
                results.insert(position, pack[i])
            if self._has_code and pack[-1]:
                return results, pack[-1]
        return results, 0


class _Writable:
    """The memory of a result that no one else refers to, offered to NumPy without a copy."""

    def __init__(self, view: Array) -> None:
        self._view = view
        self.__array_interface__ = view.__array_interface__ | {"data": (view.ctypes.data, False)}


def _converter(value: Value) -> Callable[[Array], Array]:
    if not value.shape:
        return (lambda array: np.asarray(array).item()) if value.weak else (lambda array: np.asarray(array)[()])
    if value.size * value.dtype.itemsize < _WORTH_SHARING:
        return np.array
    return lambda array: np.asarray(_Writable(np.asarray(array)))
