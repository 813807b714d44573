"""`cond`: one of two graphs, chosen by a traced condition."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.engines.xla.lowering import BodyLowering
from tracer.errors import TracerTypeError
from tracer.graph import Graph
from tracer.interop.lazy import lax
from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.batching import PartlyBatched, map_flat
from tracer.ops.primitives.casts import cast, exported, number
from tracer.ops.primitives.control import bodies
from tracer.ops.primitives.shapes import Batched, filled, reshape
from tracer.ops.primitives.subgraphs import any_may_raise, result_specs, run
from tracer.spec import Array, Shaped, Spec, shaped
from tracer.tensor import is_traced

CONDITION = Spec((), bool)


def as_condition(value: Any, what: str) -> Array:
    condition = number(value, what)
    if shaped(condition).size != 1:
        raise TracerTypeError(
            f"{what} must be a scalar, but has shape {condition.shape}.",
            "Reduce it with np.any or np.all, or choose by element with np.where.",
        )
    return reshape(cast(condition, bool), ())


def branch(condition: Array, on_true: Callable[..., Any], on_false: Callable[..., Any], *args: Any) -> Any:
    leaves, structure = bodies.operands(args, "an operand of cond")
    yes = bodies.body_of(on_true, structure, leaves, "true branch")
    no = bodies.body_of(lambda *xs: bodies.in_order_of(yes.structure, on_false(*xs)), structure, leaves, "false branch")
    specs = bodies.agreed(
        "the results of the two branches of cond",
        ("true ", yes.structure, yes.graph.results),
        ("false", no.structure, no.graph.results),
    )
    graphs, captures = bodies.sharing_captures(yes.returning(specs), no.returning(specs))
    results = cond_op(*bodies.lifted([condition, *leaves, *captures], *graphs), on_true=graphs[0], on_false=graphs[1])
    return yes.structure.unflatten(exported(results))


def each_branch(pred: Array, attrs: Attrs, function: Callable[[Graph], Any]) -> Any:
    return branch(pred, functools.partial(function, attrs["on_true"]), functools.partial(function, attrs["on_false"]))


def _batch(op: Op, batched: Batched, pred: Array, *args: Array, **attrs: Any) -> Any:
    if (flags := bodies.reached_through(op.name, attrs, batched)) is not None:
        found = each_branch(pred, attrs, lambda graph: map_flat(lambda *xs: run(graph, xs), args, batched[1:], flags))
        return PartlyBatched(found, flags)

    def where_taken(graph: Graph, taken: Array) -> Any:
        nothing = [filled((*taken.shape, *value.shape), 0, value.dtype) for value in graph.results]
        if not (is_traced(taken) or np.any(taken)):  # tracing the arm would compute it, and warn of its NaNs
            return nothing
        return branch(np.any(taken), lambda: bodies.run_where(graph, args, batched[1:], taken), lambda: nothing)

    return bodies.chosen(where_taken(attrs["on_true"], pred), pred, where_taken(attrs["on_false"], ~pred))


def _kernel(pred: Array, *args: Array, on_true: Graph, on_false: Graph, given: Sequence[int] = ()) -> Any:
    return bodies.stepper(on_true if pred else on_false, tuple([i - 1 for i in given]))(*args)


def check_fit(what: str, found: Sequence[Shaped], expected: Sequence[Shaped]) -> None:
    """Raise unless the shapes and the dtypes agree, as they may not in a graph from a file."""
    if [(x.shape, x.dtype) for x in found] != [(x.shape, x.dtype) for x in expected]:
        raise TypeError(f"{what} should be ({', '.join(map(str, expected))}), not ({', '.join(map(str, found))})")


def _infer(*specs: Shaped, on_true: Graph, on_false: Graph) -> tuple[Spec, ...]:
    for graph in (on_true, on_false):
        check_fit("the inputs of a cond", specs, [CONDITION, *graph.parameters])
    check_fit("the results of the false branch", on_false.results, on_true.results)
    return result_specs(on_true)


def _lower(pred: Array, *args: Array, on_true: Graph, on_false: Graph) -> Any:
    lowering = BodyLowering()
    return lowering.checked(
        *lax.cond(pred, lambda: lowering.lower(on_true, args), lambda: lowering.lower(on_false, args))
    )


cond_op = primitive(
    "cond",
    _kernel,
    infer=_infer,
    batch=_batch,
    xla=_lower,
    multiple=True,
    raises=any_may_raise,
    fresh=True,
    takes_over=True,
)
