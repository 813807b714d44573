"""Run long elementwise chains over large arrays a block of rows at a time, so that their
intermediate values stay in the cache and are never allocated whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.engines.numpy.generated import Program
from tracer.graph import Constant, Graph, Node, Value
from tracer.op import Op
from tracer.ops.families import batch_elementwise
from tracer.ops.indexing import add_at_op
from tracer.ops.reductions import sum_op
from tracer.passes import register_pass
from tracer.spec import Array

_LARGE, _BLOCK = 1 << 21, 96 << 10  # bytes


class _Sink(NamedTuple):
    """What becomes of one result of the chain: it is stored, summed, or added at an offset into a result."""

    kind: str
    result: int
    offset: int = 0


def _run(*args: Array, chain: Graph, sinks: Sequence[_Sink], specs: Sequence[Value], totals: Sequence[int]) -> Any:
    """Takes the chain's inputs, then what the results at the positions `totals` start as."""
    inputs, shape = args[: len(chain.parameters)], chain.nodes[0].outputs[0].shape
    step = chain.derived("unoptimised", lambda: Program(chain).load())
    starts = dict(zip(totals, args[len(inputs) :], strict=True))
    results = [
        np.array(starts[i], order="C") if i in starts else np.empty(v.shape, v.dtype) for i, v in enumerate(specs)
    ]
    by_rows = [np.ndim(x) == len(shape) and len(x) == shape[0] for x in inputs]
    rows = max(_BLOCK * shape[0] // _bytes(chain.nodes[0].outputs[0]), 1)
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


_blockwise = Op(
    "blockwise", _run, infer=lambda *_, specs, **__: tuple(value.spec for value in specs), multiple=True, fresh=True
)


def _bytes(value: Value) -> int:
    return int(value.size * value.dtype.itemsize)


def _is_elementwise(node: Node) -> bool:
    return node.op.batch is batch_elementwise and not node.op.multiple and not node.may_raise


class _Chain:
    """Elementwise nodes of one shape, the nodes that take in their values by blocks, and those that must wait."""

    def __init__(self, first: Node, uses: Counter[Value]) -> None:
        self.shape, self.uses = first.outputs[0].shape, uses
        self.nodes, self.values = [first], {first.outputs[0]}
        self.consumers: list[Node] = []
        self.waiting: list[Node] = []
        self.late: set[Value] = set()

    def take(self, node: Node) -> bool:
        if _is_elementwise(node) and node.outputs[0].shape == self.shape and self.late.isdisjoint(node.inputs):
            self.nodes.append(node)
            self.values.add(node.outputs[0])
        elif self._consumes_by_blocks(node):
            self.consumers.append(node)
            self.late.add(node.outputs[0])
        else:
            return False
        return True

    def _consumes_by_blocks(self, node: Node) -> bool:
        if node.op is sum_op:
            return node.inputs[0] in self.values and not node.outputs[0].shape and node.outputs[0].dtype.char in "fdFD"
        if node.op is not add_at_op or len(node.inputs) != 2 or node.inputs[1] not in self.values:
            return False
        total, index = node.inputs[0], node.attrs["index"]
        if len(index) != 1 or type(index[0]) is not slice or index[0].step not in (None, 1):
            return False
        continues = self.uses[total] == 1 and any(c.op is add_at_op and c.outputs[0] is total for c in self.consumers)
        fits = (len(range(*index[0].indices(total.shape[0]))), *total.shape[1:]) == self.shape
        return fits and (continues or (total not in self.late and total not in self.values))

    def finish(self) -> list[Node]:
        """The nodes that replace all that were taken or are waiting."""
        inside = Counter(value for node in self.nodes + self.consumers for value in node.inputs)
        stored = [node.outputs[0] for node in self.nodes if self.uses[node.outputs[0]] > inside[node.outputs[0]]]
        if len(self.nodes) < 2 * len(stored) + 2:
            return [*self.nodes, *self.consumers, *self.waiting]
        outputs, parts = list(stored), list(stored)
        sinks = [_Sink("store", i) for i in range(len(stored))]
        totals: dict[int, Value] = {}
        for node in self.consumers:
            first = node.inputs[0]
            if node.op is add_at_op and first in outputs:
                position = outputs.index(first)
                outputs[position] = node.outputs[0]
            else:
                position = len(outputs)
                outputs.append(node.outputs[0])
                totals |= {position: first} if node.op is add_at_op else {}
            offset = node.attrs["index"][0].indices(first.shape[0])[0] if node.op is add_at_op else 0
            sinks.append(_Sink("add" if node.op is add_at_op else "sum", position, offset))
            parts.append(node.inputs[-1])
        used = dict.fromkeys(value for node in self.nodes for value in node.inputs if value not in self.values)
        inputs = tuple(value for value in used if value.shape or not isinstance(value, Constant))
        chain = Graph(inputs, tuple(self.nodes), tuple(parts), "chain")
        attrs = {"chain": chain, "sinks": sinks, "specs": outputs, "totals": list(totals)}
        name, source = f"{self.nodes[0].name}.blockwise", self.nodes[0].source
        errstate = self.consumers[-1].errstate if self.consumers else None
        return [
            Node(name, _blockwise, (*inputs, *totals.values()), attrs, tuple(outputs), source, errstate),
            *self.waiting,
        ]


def run_in_blocks(graph: Graph) -> Graph:
    if not any(node.outputs[0].shape and _bytes(node.outputs[0]) >= _LARGE for node in graph.nodes if node.outputs):
        return graph
    uses = Counter([*graph.results, *(value for node in graph.nodes for value in node.inputs)])
    nodes: list[Node] = []
    chain: _Chain | None = None
    for node in graph.nodes:
        if chain is not None and not node.may_raise and chain.take(node):
            continue
        large = any(_bytes(value) >= _LARGE for value in node.outputs)
        # Nothing moves past a guard, and no large array is made earlier or later than it was.
        if chain is not None and (node.may_raise or (large and node.asked(node.op.fresh))):
            nodes += chain.finish()
            chain = None
        if chain is None and large and _is_elementwise(node):
            chain = _Chain(node, uses)
        elif chain is not None and not (chain.values.isdisjoint(node.inputs) and chain.late.isdisjoint(node.inputs)):
            chain.waiting.append(node)
            chain.late.update(node.outputs)
        else:
            nodes.append(node)
    return graph.replace(nodes=(*nodes, *(chain.finish() if chain else ())))


register_pass("blocks", run_in_blocks, order=80, engines=["graph"])
