"""Tracing without values: the bodies of loops and branches, and a graph again for given lengths."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from tracer.context import Handle, floor
from tracer.errors import blamed
from tracer.graph import GRAPH_METHODS, Constant, Graph, Node, Value
from tracer.op import OPS
from tracer.spec import Array, Shaped, shaped
from tracer.tensor import Tensor, detach, reveal
from tracer.tracing import TracingContext
from tracer.values.sizes import evaluate


class BodyContext(TracingContext):
    """Traces a function that will run later, or not at all, and so computes nothing.

    Python may still look at what depends on outer values alone. That is then computed outside the body.
    """

    runs_users_code = False

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._outer = floor.get()
        self._decided: dict[Value, Array] = {}

    def _example_of(self, arg: Array, value: Value) -> Array:
        return None

    def reveal(self, tensor: Handle, escape: str | None) -> Array:
        # No derivative flows through a decision, so no tape need keep what leads to it.
        known, admit = (self._decided, OPS["stop_gradient"]) if escape is None else ({}, detach)
        nodes, sources = self._behind(tensor._spec, known)
        outer = dict(self.captures.values())
        part = Graph(sources, nodes, (*(value for node in nodes for value in node.outputs), tensor._spec))
        if part.size_names or not all(value in known or value in outer for value in sources):
            return super().reveal(tensor, escape)
        body = floor.set(self._outer)
        try:
            args = [known[value] if value in known else admit(outer[value]) for value in sources]
            known.update(zip(sources, args, strict=True))
            known.update(zip(part.results, part.interpret(args), strict=True))
            return reveal(known[tensor._spec], escape)
        finally:
            floor.reset(body)

    def _behind(self, target: Value, known: Container[Value]) -> tuple[tuple[Node, ...], tuple[Value, ...]]:
        """The nodes that compute `target`, and the values that they start from, other than constants."""
        nodes, needed = [], {target: None}
        for node in reversed(self.nodes):
            if any(value in needed and value not in known for value in node.outputs):
                nodes.append(node)
                for value in node.outputs:
                    needed.pop(value, None)
                needed.update(dict.fromkeys(node.inputs))
        return tuple(nodes[::-1]), tuple(value for value in needed if type(value) is not Constant)


def trace_body(
    function: Callable[..., Sequence[Array]], specs: Sequence[Array], name: str
) -> tuple[Graph, list[Tensor]]:
    """Trace a function of flat arguments. Returns its graph, and the outer tensors that it used,
    which the graph takes after its own arguments."""
    source = blamed.get()
    with BodyContext(name) as context:
        outer = floor.set(context)
        try:
            graph = context.build(function(*(context.add_parameter(shaped(spec)) for spec in specs)))
        finally:
            floor.reset(outer)
            blamed.set(source)
    return graph, [tensor for _, tensor in context.captures.values()]


def specialise(graph: Graph, lengths: Mapping[str, Any]) -> Graph:
    """`graph` with lengths in place of its symbolic sizes."""

    def sized(value: Value) -> Shaped:
        return Shaped(evaluate(value.shape, lengths), value.dtype, value.weak)

    traced, _ = trace_body(lambda *args: graph.interpret(args, lengths), list(map(sized, graph.parameters)), graph.name)
    return graph.replace(parameters=traced.parameters, nodes=traced.nodes, results=traced.results)


GRAPH_METHODS["specialise"] = specialise
