"""How the results of an XLA program come back to NumPy.

Each array that crosses costs several microseconds, so float64 scalars cross as one, with the failure code.
Larger results do not: joining them changes how XLA fuses, often for the worse.
"""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.engines.fusion import DEEP, deep_reductions, fence
from tracer.graph import Graph, Value
from tracer.lazy import jnp
from tracer.spec import Array

_WORTH_SHARING = 1 << 16  # bytes; a smaller result is quicker to copy


class Packing:
    """With `only_finite`, a result that is not finite counts as a failure."""

    def __init__(self, graph: Graph, only_finite: bool) -> None:
        self._results, self._only_finite = graph.results, only_finite
        self._is_deep = len(graph.nodes) > DEEP
        _, unsafe = deep_reductions(graph)
        self._packed = [not v.shape and v.dtype == float and not v.weak and v not in unsafe for v in graph.results]
        self._has_code = False

    def pack(self, results: Sequence[Array], code: Array | None) -> list[Array]:
        """Called once, while the program is traced."""
        scalars = [x for x, packed in zip(results, self._packed, strict=True) if packed]
        alone = [x for x, packed in zip(results, self._packed, strict=True) if not packed]
        if code is not None:
            self._has_code = True
            scalars.append((fence(code) if self._is_deep else code).astype(float))
        return [*alone, jnp.stack(scalars)] if scalars else alone

    def unpack(self, arrays: Sequence[Array]) -> tuple[list[Array], Any]:
        """The results, each the caller's own, and the failure code."""
        pack: Any = np.asarray(arrays[-1]) if self._has_code or True in self._packed else ()
        results, scalars, alone = [], iter(pack), iter(arrays)
        for value, packed in zip(self._results, self._packed):  # noqa: B905
            results.append(next(scalars) if packed else _to_numpy(next(alone), value))
        if self._has_code and pack[-1]:
            return results, pack[-1]
        for x in results if self._only_finite else ():
            # A sum is quicker than a test of each element, and an overflow only costs a rerun.
            if not cmath.isfinite(x if type(x) is not np.ndarray else _total(x.ravel())):
                return results, -1
        return results, 0


def _total(x: Array) -> Any:
    return sum(x.tolist()) if len(x) < 64 else np.einsum("i->", x)  # neither warns of inf - inf


class _Writable:
    """The memory of a result that no one else refers to, offered to NumPy without a copy."""

    def __init__(self, view: Array) -> None:
        self._view = view
        self.__array_interface__ = view.__array_interface__ | {"data": (view.ctypes.data, False)}


def _to_numpy(array: Array, value: Value) -> Array:
    view = np.asarray(array)
    if not value.shape:
        return view.item() if value.weak else view[()]
    return view.copy() if view.nbytes < _WORTH_SHARING else np.asarray(_Writable(view))
