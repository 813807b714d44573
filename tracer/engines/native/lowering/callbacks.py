"""In a loop, an op that has no lowering is a call of its NumPy kernel, so that the rest stays compiled."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.engines.native.ir import Access, Callback, Status
from tracer.engines.native.lowering.arrays import Stored
from tracer.engines.native.lowering.ragged import extents_in
from tracer.graph import Constant, Node

interruptions = threading.local()
"""Its `error` is a `KeyboardInterrupt` or the like that a callback has met, for the kernel's caller to raise."""


def can_call_back(node: Node) -> bool:
    has_graphs = node.op.name != "solve_with" and node.subgraphs
    return not (
        node.op.effect or has_graphs or extents_in(node) or node.size_names or node.op.name.startswith("stack.")
    )


def _viewed(array: Stored, address: int) -> np.ndarray:
    strides = [stride * array.buffer.dtype.itemsize for stride in array.strides]
    reaches = [stride * max(n - 1, 0) for stride, n in zip(strides, array.shape, strict=True)]
    before = sum(-reach for reach in reaches if reach < 0)
    memory = (ctypes.c_char * (sum(map(abs, reaches)) + array.dtype.itemsize)).from_address(address - before)
    return np.ndarray(array.shape, array.dtype, memoryview(memory), before, strides)


def callback(node: Node, inputs: Sequence[Stored], outputs: Sequence[Stored]) -> Callback:
    """`inputs` are those that are not constants."""
    arrays = [*inputs, *outputs]
    views: dict[Any, Any] = {}

    def run(addresses: Sequence[int]) -> int:
        try:
            if (found := views.get(key := tuple(addresses))) is None:
                views.clear()
                views[key] = found = list(map(_viewed, arrays, addresses))
            given = iter(found)
            args = [x.data if isinstance(x, Constant) else _operand(next(given), x) for x in node.inputs]
            if node.errstate:
                with np.errstate(**node.errstate):
                    result = node.op.kernel(*args, **node.attrs)
            else:
                result = node.op.kernel(*args, **node.attrs)
            for place, value in zip(given, result if node.op.multiple else (result,), strict=True):
                place[...] = value
        except Exception:
            return Status.FAILED
        except BaseException as error:
            interruptions.error = error
            return Status.INTERRUPTED
        return 0

    places = [Access(x.buffer, x.offset, "read" if x in inputs else "write") for x in arrays]
    name = "" if "rare" in node.attrs else node.op.name  # `explain` does not list a call that is only a last resort
    return Callback([], name, run, places)


def _operand(view: np.ndarray, spec: Any) -> Any:
    view.flags.writeable = False
    return view if spec.shape else view.item() if spec.weak else view[()]
