"""Tracing branches and loop bodies, making their types agree, and running them on a batch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.context import Attrs
from tracer.engines.interface import Executable
from tracer.engines.numpy.generated import compile_for_numpy
from tracer.errors import TracerTypeError
from tracer.graph import Graph, Value
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import number, stop_gradient_op, strong
from tracer.ops.primitives.indexing import gathered
from tracer.ops.primitives.shapes import Batched, broadcast
from tracer.ops.primitives.subgraphs import cast_like, run
from tracer.spec import Array, Shaped, result_type, shape_of, shaped
from tracer.symbolic.bodies import trace_body
from tracer.tensor import Tensor, is_traced
from tracer.tracing import traced_constant
from tracer.values import trees
from tracer.values.sizes import Size, unify


class Body(NamedTuple):
    """A traced function. Its graph takes its own arguments, then the outer tensors that it `captures`."""

    graph: Graph
    captures: list[Tensor]
    structure: trees.Structure

    def returning(self, specs: Sequence[Shaped]) -> Body:
        """This body, with its first results converted to `specs`."""
        graph = self.graph
        if all(a.spec == b.spec for a, b in zip(graph.results, specs, strict=False)):
            return self

        def converted(*args: Array) -> list[Array]:
            results = graph.interpret(args)
            return [*map(cast_like, results, specs), *results[len(specs) :]]

        return self._replace(graph=trace_body(converted, graph.parameters, graph.name)[0])


def operands(tree: Any, what: str) -> tuple[list[Array], trees.Structure]:
    leaves, structure = trees.flatten(tree)
    return [number(leaf, what) for leaf in leaves], structure


def body_of(function: Callable[..., Any], structure: trees.Structure, specs: Sequence[Array], name: str) -> Body:
    """Trace `function` on a tuple of arguments with this structure and these leaves."""
    found = []

    def flat(*args: Array) -> list[Array]:
        results, out_structure = operands(function(*structure.unflatten(args)), f"a result of the {name}")
        found.append(out_structure)
        return results

    return Body(*trace_body(flat, specs, name.replace(" ", "_")), found[0])


def sharing_captures(*bodies: Body) -> tuple[list[Graph], list[Tensor]]:
    """The graphs of several bodies, made to take the same captures."""
    shared = {tensor._spec: tensor for body in bodies for tensor in body.captures}
    graphs = []
    for graph, captures, _ in bodies:
        own = len(graph.parameters) - len(captures)
        used = {tensor._spec: value for tensor, value in zip(captures, graph.parameters[own:], strict=True)}
        extra = (used.get(spec) or Value(spec, f"unused_{i}") for i, spec in enumerate(shared))
        graphs.append(graph.replace(parameters=(*graph.parameters[:own], *extra)))
    return graphs, list(shared.values())


def common_spec(a: Shaped, b: Shaped) -> Shaped | None:
    """The type that two values can share, where only a Python scalar may give way."""
    if a.ndim != b.ndim or not all(map(unify, a.shape, b.shape)):
        return None
    dtype = result_type(a, b)
    return Shaped(a.shape, dtype, a.weak and b.weak) if all(x.weak or x.dtype == dtype for x in (a, b)) else None


def agreed(what: str, *sides: tuple[str, trees.Structure, Sequence[Shaped]]) -> list[Shaped]:
    """The common types of two pytrees, each given with its label. Raises an error that shows both."""
    (_, first, these), (_, second, those) = sides
    specs = list(map(common_spec, these, those))
    if first != second or None in specs:
        shown = (f"\n  {label}: {trees.outline(tree, list(map(str, leaves)))}" for label, tree, leaves in sides)
        raise TracerTypeError(
            f"{what} must agree in structure, shape and dtype.{''.join(shown)}",
            "Convert one side, with .astype or np.broadcast_to for instance.",
        )
    return specs  # type: ignore[return-value]


def in_order_of(structure: trees.Structure, tree: Any) -> Any:
    """`tree` with the keys of its dicts in the order of `structure`, if that is all that differs."""
    try:
        parts = structure.flatten_up_to(tree)
    except ValueError:
        return tree
    return structure.unflatten(parts)


def loop_body(step: Callable[..., Any], init: Any, slices: Any, name: str) -> tuple[Body, list[Array]]:
    """Trace `step(carry, x) -> (carry, y)`, where `slices` is a pytree of the specs of `x`.
    Returns the body and the first carry, whose Python scalars take the dtypes that the loop gives them."""
    carry, carry_structure = operands(init, f"the first carry of the {name}")
    x_specs, structure = trees.leaves(slices), trees.flatten((init, slices))[1]
    specs = list(map(shaped, carry))

    def ordered(state: Any, x: Any) -> tuple[Any, Any]:
        result = step(state, x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TracerTypeError(f"the {name} must return a pair, (carry, output).", "Return None for no output.")
        return in_order_of(carry_structure, result[0]), result[1]

    body = body_of(ordered, structure, [*specs, *x_specs], name)
    while True:
        returned = body.structure.children()[0]
        common = agreed(
            f"the carry going into and coming out of the {name}",
            ("in ", carry_structure, specs),
            ("out", returned, body.graph.results[: returned.num_leaves]),
        )
        if all(a.spec == b.spec for a, b in zip(specs, common, strict=True)):
            return body.returning(specs), list(map(cast_like, carry, specs))
        if all(a.dtype == b.dtype for a, b in zip(specs, common, strict=True)) and _is_all_wide(body.graph):
            graph, parameters = body.graph, [*common, *body.graph.parameters[len(common) :]]
            body = body._replace(graph=trace_body(lambda *xs: graph.interpret(xs), parameters, graph.name)[0])  # noqa: B023
        else:
            body = body_of(ordered, structure, [*common, *x_specs], name)
        specs = common


def _is_all_wide(graph: Graph) -> bool:
    """Whether every dtype is a default one, so that a Python scalar acts just like a NumPy scalar."""
    dtypes = {value.dtype for node in graph.walk() for value in (*node.inputs, *node.outputs)}
    nested = any(isinstance(attr, Graph) for node in graph.nodes for attr in node.attrs.values())
    return not nested and dtypes <= set(map(np.dtype, (bool, int, float, complex)))


def lifted(args: Sequence[Array], *graphs: Graph) -> list[Array]:
    """The operands of a control-flow op. One that needs a symbolic size must be recorded even if they are constants."""
    args = [traced_constant(x) if type(x) is Size else x for x in args]
    if any(map(is_traced, args)) or not any(graph.is_symbolic for graph in graphs):
        return args
    return list(map(traced_constant, args))


def stepper(graph: Graph, donated: tuple[int, ...] = ()) -> Executable:
    """A body as generated NumPy code, which may overwrite the arguments at the `donated` positions."""
    return graph.derived(("stepper", donated), lambda: compile_for_numpy(graph, donated))


def values_reached(graph: Graph, sources: Sequence[bool]) -> set[Value]:
    """The values that depend on the flagged parameters."""

    def find() -> set[Value]:
        found = {value for value, flag in zip(graph.parameters, sources, strict=True) if flag}
        for node in graph.nodes:
            if not found.isdisjoint(node.inputs):
                flags = reached_through(node.op.name, node.attrs, [x in found for x in node.inputs])
                found.update(node.outputs if flags is None else itertools.compress(node.outputs, flags))
        return found

    return graph.derived(("reached", *sources), find)


def reached(graph: Graph, sources: Sequence[bool]) -> list[bool]:
    """The same, as a flag for each result."""
    return list(map(values_reached(graph, sources).__contains__, graph.results))


def reached_through(op: str, attrs: Attrs, sources: Sequence[bool]) -> list[bool] | None:
    """The same for a branch or a loop, unless they steer it. For all its results, `None`."""
    if op == "cond" and not sources[0]:
        return list(map(any, zip(*(reached(attrs[arm], sources[1:]) for arm in ("on_true", "on_false")), strict=True)))
    if op == "loop":
        within, steers = reached_within(attrs["body"], sources)
        return None if steers else within[: len(attrs["body"].results) - 1]
    return None


def reached_within(body: Graph, sources: Sequence[bool]) -> tuple[list[bool], bool]:
    """Which parameters of a loop's body depend on the flagged inputs, and whether the number of trips does."""
    n = len(body.results) - 1
    within = around_loop(reached, body, [*sources[:n], False, *sources[n + 1 :]], n)
    return within, sources[n] or reached(body, within)[n]


def reaching(graph: Graph, targets: Sequence[bool]) -> list[bool]:
    """Which parameters the flagged results depend on."""
    found = {value for value, flag in zip(graph.results, targets, strict=True) if flag}
    for node in reversed(graph.nodes):
        if not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return [value in found for value in graph.parameters]


def around_loop(
    spread: Callable[[Graph, Sequence[bool]], list[bool]], body: Graph, flags: Sequence[bool], carries: int
) -> list[bool]:
    """`flags`, extended to every carry that they spread to in some number of trips."""
    flags = list(flags)
    while True:
        extended = [a or b for a, b in zip(flags[:carries], spread(body, flags), strict=False)] + flags[carries:]
        if extended == flags:
            return flags
        flags = extended


def chosen(values: Sequence[Array], condition: Array, others: Sequence[Array]) -> list[Array]:
    """For each example of a batch, `values` where its condition holds and `others` elsewhere."""
    return [np.where(condition.reshape(-1, *(1,) * (a.ndim - 1)), a, b) for a, b in zip(values, others, strict=True)]


def run_where(graph: Graph, args: Sequence[Array], batched: Sequence[bool], wanted: Array) -> list[Array]:
    """Run `graph` on a batch in which some example is wanted. Each of the others is replaced by that one,
    so it cannot raise, loop for ever or put NaN into a gradient."""
    safe = list(args)
    if wanted.shape[0] != 0:
        first = np.argmax(wanted)
        for i in itertools.compress(range(len(args)), batched):
            (safe[i],) = chosen([args[i]], wanted, [gathered(stop_gradient_op(args[i]), first)])
    return map_flat(lambda _, *xs: run(graph, xs), [wanted, *safe], [True, *batched])


def parts(items: Sequence[Any], *counts: int) -> list[list[Any]]:
    """`items` cut into lists of these lengths, and the rest."""
    ends = [0, *itertools.accumulate(counts), len(items)]
    return [list(items[start:stop]) for start, stop in itertools.pairwise(ends)]


def batch_where(values: Sequence[Array], batched: Batched, wanted: Batched, size: Any) -> list[Array]:
    """The values, with a batch axis wherever one is wanted."""
    triples = zip(values, batched, wanted, strict=False)
    return [broadcast(strong(x), (size, *shape_of(x))) if want and not has else x for x, has, want in triples]
