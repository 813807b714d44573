"""The op that runs a graph on an engine, and what it shares with the other ops that hold graphs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any

from tracer.context import Attrs, floor
from tracer.engines import Engine, engine_named, executable
from tracer.engines.xla.lowering import BodyLowering
from tracer.errors import TracerError
from tracer.graph import Graph
from tracer.interop.lazy import lax
from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import cast, item_op
from tracer.ops.primitives.shapes import Batched
from tracer.spec import Array, Shaped, Spec, shaped
from tracer.symbolic.bodies import trace_body
from tracer.tensor import contexts_of, is_traced
from tracer.tracing import TracingContext
from tracer.values import trees

replacements: ContextVar[tuple[tuple[Op, Any], ...]] = ContextVar("replacements", default=())
"""The gradients that enclosing `with` blocks have replaced. Whatever caches a derivative keys on this."""


def cast_like(value: Array, spec: Shaped) -> Array:
    """`value` with the dtype of `spec`, and as a Python scalar if that is one."""
    found = shaped(value)
    if (found.dtype, found.weak) == (spec.dtype, spec.weak):
        return value
    return item_op(cast(value, spec.dtype)) if spec.weak else cast(value, spec.dtype)


def run(graph: Graph, args: Sequence[Array]) -> list[Array]:
    """Interpret a graph on values that may have been stacked or batched, and so lost their weakness."""
    return graph.interpret(list(map(cast_like, args, graph.parameters)))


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


def staged(attrs: Attrs, purpose: Hashable, function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` as one call on the same engine."""
    if floor.get() is None and not engine_named(attrs["engine"]).traces and not any(map(is_traced, trees.leaves(args))):
        return function(*args)  # a graph would only be interpreted, once
    try:
        graph = derive(attrs["graph"], purpose, function, args)
    except TracerError as refusal:  # a user's rule needs values, or the refusal will come again
        refusal.withdraw()
        return function(*args)
    assert graph.out_structure is not None
    return graph.out_structure.unflatten(call_op(*trees.leaves(args), graph=graph, engine=attrs["engine"]))


def _batch_call(op: Op, batched: Batched, *args: Array, **attrs: Any) -> Any:
    graph = attrs["graph"]
    return staged(attrs, batched, lambda *xs: map_flat(lambda *x: run(graph, x), xs, batched), *args)


def _lower_call(*args: Array, graph: Graph, engine: str) -> Any:
    lowering = BodyLowering()
    # Without the barrier XLA would merge a recomputation with the forward pass, and keep its values.
    return lowering.checked(*lowering.lower(graph, lax.optimization_barrier(args)))


call_op = primitive(
    "call",
    lambda *args, graph, engine: executable(graph, engine)(*args),
    infer=lambda *_, graph, engine: result_specs(graph),
    batch=_batch_call,
    xla=_lower_call,
    multiple=True,
    raises=any_may_raise,
)
"""A graph, run by an engine. Its backward pass runs it again, so only its inputs are kept."""


def is_being_traced(args: Sequence[Array]) -> bool:
    return floor.get() is not None or any(isinstance(c, TracingContext) for arg in args for c in contexts_of(arg))


def run_in_context(graph: Graph, args: Sequence[Array], engine: Engine) -> Sequence[Array]:
    """Run a graph on arguments that some context follows: inline in a trace, else as one op."""
    if is_being_traced(args) or not engine.traces or not any(map(is_traced, args)):
        return graph.interpret(args)
    return call_op(*args, graph=graph, engine=engine.name)  # type: ignore[no-any-return]
