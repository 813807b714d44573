"""The op that runs a chain of elementwise ops a block of rows at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.engines.numpy.generated import Program
from tracer.graph import Graph, Value
from tracer.op import Op
from tracer.spec import Array

_BLOCK = 96 << 10  # bytes


class Sink(NamedTuple):
    """What becomes of one result of the chain: it is stored, summed, or added at an offset into a result."""

    kind: str
    result: int
    offset: int = 0


def _run(*args: Array, chain: Graph, sinks: Sequence[Sink], specs: Sequence[Value], totals: Sequence[int]) -> Any:
    """Takes the chain's inputs, then what the results at the positions `totals` start as."""
    inputs, shape = args[: len(chain.parameters)], chain.nodes[0].outputs[0].shape
    step = chain.derived("unoptimised", lambda: Program(chain).load())
    starts = dict(zip(totals, args[len(inputs) :], strict=True))
    results = [
        np.array(starts[i], order="C") if i in starts else np.empty(v.shape, v.dtype) for i, v in enumerate(specs)
    ]
    by_rows = [np.ndim(x) == len(shape) and len(x) == shape[0] for x in inputs]
    rows = max(_BLOCK * shape[0] // bytes_of(chain.nodes[0].outputs[0]), 1)
    if any(sliced and abs(x.strides[0]) < abs(x.strides[-1]) for x, sliced in zip(inputs, by_rows, strict=True)):
        rows = shape[0]  # rows do not lie together in memory
    sums: dict[int, list[Array]] = {sink.result: [] for sink in sinks if sink.kind == "sum"}
    for start in range(0, shape[0], rows):
        parts = step(*[x[start : start + rows] if sliced else x for x, sliced in zip(inputs, by_rows, strict=True)])
        for (kind, result, offset), part in zip(sinks, parts, strict=True):
            if kind == "sum":
                sums[result].append(np.add.reduce(part, None))
            elif kind == "store":
                results[result][start : start + rows] = part
            else:
                results[result][offset + start : offset + start + len(part)] += part
    return tuple(np.add.reduce(sums[i]) if i in sums else result for i, result in enumerate(results))


blockwise_op = Op(
    "blockwise", _run, infer=lambda *_, specs, **__: tuple(value.spec for value in specs), multiple=True, fresh=True
)


def bytes_of(value: Value) -> int:
    return int(value.size * value.dtype.itemsize)
