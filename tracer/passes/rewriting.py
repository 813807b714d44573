"""The walk that most passes share: visit each node, and keep it or say what replaces it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from tracer.graph import Constant, Graph, Node, Value
from tracer.op import Op
from tracer.spec import Array
from tracer.threads import cached_property


class Rewriter:
    """The graph built so far. A rule reads it through `producer`, and extends it through `emit`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.nodes: list[Node] = []
        self._producers: dict[Value, Node] = {}
        self.visiting: Node

    def producer(self, value: Value, op: Op | None = None) -> Node | None:
        """The node that made `value`, provided it applies `op`."""
        node = self._producers.get(value)
        return node if node is not None and op in (None, node.op) else None

    def uses(self, value: Value) -> int:
        """How often the graph used `value` before this walk."""
        return self._uses[value]

    @cached_property
    def _uses(self) -> Counter[Value]:
        return Counter([*self._graph.results, *(value for node in self._graph.nodes for value in node.inputs)])

    def emit(self, op: Op, *inputs: Value | Array, **attrs: Any) -> Any:
        """Add a node on behalf of the one being visited, and return its value or values."""
        operands = tuple(x if isinstance(x, Value) else Constant(x) for x in inputs)
        specs = op.result_specs(operands, attrs)
        name = f"{self.visiting.name}.{op.name}{len(self.nodes)}"
        outputs = tuple(Value(spec, f"{name}.{i}" if op.multiple else name) for i, spec in enumerate(specs))
        self.keep(Node(name, op, operands, attrs, outputs, self.visiting.source, self.visiting.errstate))
        return outputs if op.multiple else outputs[0]

    def inline(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Add the nodes of a graph that is used nowhere else, and return its results."""
        given = dict(zip(graph.parameters, inputs, strict=True))
        for node in graph.nodes:
            operands = tuple([given.get(value, value) for value in node.inputs])
            self.keep(node.replace(inputs=operands, source=self.visiting.source, errstate=self.visiting.errstate))
        return [given.get(value, value) for value in graph.results]

    def keep(self, node: Node) -> None:
        self.nodes.append(node)
        for value in node.outputs:
            self._producers[value] = node


Rule = Callable[[Rewriter, Node], Value | Sequence[Value] | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Replace the outputs of each node by what `rule` returns for it, unless that is `None`."""
    rewriter = Rewriter(graph)
    replaced: dict[Value, Value] = {}
    for node in graph.nodes:
        if replaced and not replaced.keys().isdisjoint(node.inputs):
            inputs = tuple([replaced.get(value, value) for value in node.inputs])
            node = Node(node.name, node.op, inputs, node.attrs, node.outputs, node.source, node.errstate)
        rewriter.visiting = node
        found = rule(rewriter, node)
        if found is None:
            rewriter.keep(node)
        else:
            replaced.update(zip(node.outputs, (found,) if isinstance(found, Value) else found, strict=True))
    return graph.replace(nodes=tuple(rewriter.nodes), results=tuple(replaced.get(v, v) for v in graph.results))
