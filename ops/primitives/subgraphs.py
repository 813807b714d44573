"""Graphs inside transforms: their derivatives and batches, and running one as a single op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tracer.bodies import trace_body
from tracer.context import Attrs, floor
from tracer.engines import Engine, executable
from tracer.engines.xla.lowering import checked, lower_body
from tracer.errors import TracerError
from tracer.functions.batching import map_flat
from tracer.grads.cotangents import Masked, split
from tracer.grads.families import Gradient, Parents
from tracer.grads.forward import ForwardContext
from tracer.grads.registry import define, replacements
from tracer.grads.tape import TapeContext
from tracer.graph import Graph
from tracer.interop.lazy import lax
from tracer.op import Op, primitive
from tracer.ops.casts import cast, item_op
from tracer.ops.shapes import Batched, broadcast
from tracer.spec import Array, Shaped, Spec, shaped
from tracer.tensor import contexts_of, detach, is_traced
from tracer.tracing import TracingContext
from tracer.values import trees


def conformed(value: Array, spec: Shaped) -> Array:
    """`value` with the dtype of `spec`, and as a Python scalar if that is one."""
    found = shaped(value)
    if (found.dtype, found.weak) == (spec.dtype, spec.weak):
        return value
    return item_op(cast(value, spec.dtype)) if spec.weak else cast(value, spec.dtype)


def run(graph: Graph, args: Sequence[Array]) -> list[Array]:
    """Interpret a graph on values that may have been stacked or batched, and so lost their weakness."""
    return graph.interpret(list(map(conformed, args, graph.parameters)))


def pull_back_through(
    function: Callable[..., Sequence[Array]],
    inputs: Sequence[Array],
    cotangents: Sequence[Any],
    wanted: dict[int, bool],
) -> list[Any]:
    """Run a function of flat lists, and pull cotangents back to the inputs at the `wanted` positions.
    `wanted` says for each whether its cotangent should carry a mask."""
    with TapeContext() as tape:
        args = [tape.follow(detach(x), wanted[i]) if i in wanted else x for i, x in enumerate(inputs)]
        outputs = function(*args)
    return tape.backward(outputs, cotangents, [args[i]._spec for i in wanted], keep=False)


def pull_through(
    graph: Graph, inputs: Sequence[Array], cotangents: Sequence[Any], wanted: dict[int, bool]
) -> list[Any]:
    return pull_back_through(lambda *args: run(graph, args), inputs, cotangents, wanted)


def push_through(graph: Graph, inputs: Sequence[Array], tangents: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    """Run `graph` in forward mode. Returns its results and their tangents, with `None` for zero."""
    with ForwardContext() as context:
        pairs = [context.split(y) for y in run(graph, list(map(context.pair, inputs, tangents)))]
    return [value for value, _ in pairs], [tangent for _, tangent in pairs]


def push_along_tape(graph: Graph, inputs: Sequence[Array], tangents: Sequence[Any]) -> list[Any]:
    """The tangents of the results of `graph`, which may be `Masked`, with ties settled as in reverse mode."""
    moving = {i: tangent for i, tangent in enumerate(tangents) if tangent is not None}
    with TapeContext(keep_all=True) as tape:
        args = [tape.follow(detach(x)) if i in moving else x for i, x in enumerate(inputs)]
        outputs = run(graph, args)
    return tape.forward_masked([args[i]._spec for i in moving], list(moving.values()), outputs)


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


def in_full(cotangents: Sequence[Any], slots: Sequence[Any]) -> list[Any]:
    """Cotangents and their masks, broadcast to the shapes of their slots."""

    def full(cotangent: Any, shape: Any) -> Any:
        value, live = split(cotangent)
        return broadcast(value, shape) if live is None else Masked(broadcast(value, shape), broadcast(live, shape))

    return [None if c is None else full(c, slot.shape) for c, slot in zip(cotangents, slots, strict=True)]


def _staged(attrs: Attrs, purpose: Hashable, function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` as one call on the same engine."""
    if attrs["engine"] == "eager" and floor.get() is None and not any(map(is_traced, trees.leaves(args))):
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
    return _staged(attrs, batched, lambda *xs: map_flat(lambda *x: run(graph, x), xs, batched), *args)


def _lower_call(*args: Array, graph: Graph, engine: str) -> Any:
    # Without the barrier XLA would merge a recomputation with the forward pass, and keep its values.
    return checked(*lower_body(graph, lax.optimization_barrier(args)), graph)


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


class _CallGradient(Gradient):
    fragile = True

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        wanted = {i: parent.fragile for i, parent in parents}

        def backward(xs: Sequence[Array], cotangents: Sequence[Any]) -> list[Any]:
            return pull_through(attrs["graph"], xs, cotangents, wanted)

        return list(_staged(attrs, ("vjp", *wanted.items()), backward, list(inputs), in_full(g, slot)))

    def carry(self, op: Op, tangents: Sequence[Any], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        def forward(xs: Sequence[Array], ts: Sequence[Any]) -> list[Any]:
            with ForwardContext() as context:
                return [context.split_masked(y)[1] for y in run(attrs["graph"], list(map(context.pair, xs, ts)))]

        if attrs.get("on_tape"):
            along_tape = functools.partial(push_along_tape, attrs["graph"])
            return _staged(attrs, "jvp on tape", along_tape, list(inputs), list(tangents))
        return _staged(attrs, "jvp", forward, list(inputs), list(tangents))


def reads_inputs(g: Any, _out: Any, *inputs: Array, **attrs: Any) -> None:
    """The signature of a gradient that overrides `pull`, and needs every input."""


define(call_op, _CallGradient(joint=reads_inputs))


def is_being_traced(args: Sequence[Array]) -> bool:
    return floor.get() is not None or any(isinstance(c, TracingContext) for arg in args for c in contexts_of(arg))


def run_in_context(graph: Graph, args: Sequence[Array], engine: Engine) -> Sequence[Array]:
    """Run a graph on arguments that some context follows: inline in a trace, else as one op."""
    if is_being_traced(args) or not engine.traces or not any(map(is_traced, args)):
        return graph.interpret(args)
    return call_op(*args, graph=graph, engine=engine.name)  # type: ignore[no-any-return]
