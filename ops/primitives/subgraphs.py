"""What the ops that hold graphs share: running a graph, and deriving one graph from another."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any

from tracer.bodies import trace_body
from tracer.errors import TracerError
from tracer.graph import Graph
from tracer.op import Op
from tracer.ops.primitives.casts import cast, item_op
from tracer.spec import Array, Shaped, Spec, shaped
from tracer.values import trees

replacements: ContextVar[tuple[tuple[Op, Any], ...]] = ContextVar("replacements", default=())
"""The gradients that enclosing `with` blocks have replaced. Whatever caches a derivative keys on this."""


def conformed(value: Array, spec: Shaped) -> Array:
    """`value` with the dtype of `spec`, and as a Python scalar if that is one."""
    found = shaped(value)
    if (found.dtype, found.weak) == (spec.dtype, spec.weak):
        return value
    return item_op(cast(value, spec.dtype)) if spec.weak else cast(value, spec.dtype)


def run(graph: Graph, args: Sequence[Array]) -> list[Array]:
    """Interpret a graph on values that may have been stacked or batched, and so lost their weakness."""
    return graph.interpret(list(map(conformed, args, graph.parameters)))


def closed_graph(function: Callable[..., Any], examples: Any, name: str) -> Graph:
    """The graph of a function from a tuple of pytrees to a pytree, which captures nothing traced."""
    leaves, structure = trees.flatten(examples)
    found: list[trees.Structure] = []

    def flat(*args: Array) -> list[Array]:
        results, out_structure = trees.flatten(function(*structure.unflatten(args)))
        found.append(out_structure)
        return results

    graph, captured = trace_body(flat, leaves, name)
    if captured:
        raise TracerError(
            "a gradient rule uses a traced value that is not among its op's inputs.", "Pass that value as an argument."
        )
    return graph.replace(in_structure=structure, out_structure=found[0])


def derive(graph: Graph, purpose: Hashable, function: Callable[..., Any], examples: Any) -> Graph:
    """`closed_graph`, kept with the graph that it is derived from."""
    leaves, structure = trees.flatten(examples)
    key = (purpose, structure, tuple(shaped(leaf).spec for leaf in leaves), replacements.get())
    return graph.derived(key, lambda: closed_graph(function, examples, graph.name))


def any_may_raise(*_: Shaped, **attrs: Any) -> bool:
    return any(node.may_raise for attr in attrs.values() if isinstance(attr, Graph) for node in attr.nodes)


def result_specs(graph: Graph) -> tuple[Spec, ...]:
    return tuple(value.spec for value in graph.results)
