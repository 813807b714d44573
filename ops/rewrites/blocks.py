"""Run long elementwise chains over large arrays a block of rows at a time, so that their
intermediate values stay in the cache and are never allocated whole."""

from __future__ import annotations

from collections import Counter

from tracer.graph import Constant, Graph, Node, Value
from tracer.ops.primitives.blockwise import Sink, blockwise_op, bytes_of
from tracer.ops.primitives.families import batch_elementwise
from tracer.ops.primitives.indexing import add_at_op
from tracer.ops.primitives.reductions import sum_op
from tracer.passes import register_pass

_LARGE = 1 << 21  # bytes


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
        sinks = [Sink("store", i) for i in range(len(stored))]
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
            sinks.append(Sink("add" if node.op is add_at_op else "sum", position, offset))
            parts.append(node.inputs[-1])
        used = dict.fromkeys(value for node in self.nodes for value in node.inputs if value not in self.values)
        inputs = tuple(value for value in used if value.shape or not isinstance(value, Constant))
        fed = {value: Value(value, value.name) for value in inputs}  # a constant too is given a block at a time
        nodes = tuple(node.replace(inputs=tuple(fed.get(x, x) for x in node.inputs)) for node in self.nodes)
        chain = Graph(tuple(fed.values()), nodes, tuple(parts), "chain")
        attrs = {"chain": chain, "sinks": sinks, "specs": outputs, "totals": list(totals)}
        name, source = f"{self.nodes[0].name}.blockwise", self.nodes[0].source
        errstate = self.consumers[-1].errstate if self.consumers else None
        return [
            Node(name, blockwise_op, (*inputs, *totals.values()), attrs, tuple(outputs), source, errstate),
            *self.waiting,
        ]


def run_in_blocks(graph: Graph) -> Graph:
    if not any(node.outputs[0].shape and bytes_of(node.outputs[0]) >= _LARGE for node in graph.nodes if node.outputs):
        return graph
    uses = Counter([*graph.results, *(value for node in graph.nodes for value in node.inputs)])
    nodes: list[Node] = []
    chain: _Chain | None = None
    for node in graph.nodes:
        if chain is not None and not node.may_raise and chain.take(node):
            continue
        large = any(bytes_of(value) >= _LARGE for value in node.outputs)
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
