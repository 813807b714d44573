"""`cond`: one of two graphs, chosen by a traced condition."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.engines.xla.lowering import checked, lower_body
from tracer.errors import TracerTypeError
from tracer.functions.batching import map_flat
from tracer.functions.boundary import exported, number
from tracer.functions.control.analysis import chosen, or_zeros, run_where, with_mask
from tracer.functions.control.bodies import agreed, body_of, in_order_of, lifted, operands, sharing_captures, stepper
from tracer.functions.control.outer_state import as_body
from tracer.functions.subgraphs import (
    any_may_raise,
    in_full,
    pull_through,
    push_along_tape,
    push_through,
    reads_inputs,
    result_specs,
    run,
)
from tracer.functions.wrappers import entry_point
from tracer.grads.cotangents import split
from tracer.grads.families import Gradient, Parents
from tracer.grads.registry import define
from tracer.graph import Graph
from tracer.interop.lazy import lax
from tracer.op import Op, primitive
from tracer.ops.casts import cast
from tracer.ops.shapes import Batched, filled, reshape
from tracer.spec import Array, shaped
from tracer.tensor import is_traced


@entry_point
def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`, as one op of the graph.

    Both functions are traced, without values, and only the chosen one runs. They may use outer
    traced values, and must return pytrees that agree in structure, shape and dtype. They get copies
    of the operands, and cannot write into outer arrays.

    Parameters
    ----------
    pred : scalar
    true_fun, false_fun : callable
    *operands
        Pytrees of arrays, passed to the chosen function.
    """
    condition = as_condition(pred, "the condition of cond")
    on_true, on_false = as_body(true_fun, "cond"), as_body(false_fun, "cond")
    if is_traced(condition):
        return branch(condition, on_true, on_false, *operands)
    # What a branch does to untraced values happens as it is traced, and must not count if it is not taken.
    taken, other = (on_true, on_false) if condition else (on_false, on_true)

    def quietly(*args: Any) -> Any:
        try:
            with np.errstate(all="ignore"):
                return other(*args)
        except (ArithmeticError, LookupError, ValueError, AssertionError):
            return taken(*args)

    return branch(condition, *((taken, quietly) if condition else (quietly, taken)), *operands)


def as_condition(value: Any, what: str) -> Array:
    condition = number(value, what)
    if shaped(condition).size != 1:
        raise TracerTypeError(
            f"{what} must be a scalar, but has shape {condition.shape}.",
            "Reduce it with np.any or np.all, or choose by element with np.where.",
        )
    return reshape(cast(condition, bool), ())


def branch(condition: Array, on_true: Callable[..., Any], on_false: Callable[..., Any], *args: Any) -> Any:
    leaves, structure = operands(args, "an operand of cond")
    yes = body_of(on_true, structure, leaves, "true branch")
    no = body_of(lambda *xs: in_order_of(yes.structure, on_false(*xs)), structure, leaves, "false branch")
    specs = agreed(
        "the results of the two branches of cond",
        ("true ", yes.structure, yes.graph.results),
        ("false", no.structure, no.graph.results),
    )
    graphs, captures = sharing_captures(yes.returning(specs), no.returning(specs))
    results = cond_op(*lifted([condition, *leaves, *captures], *graphs), on_true=graphs[0], on_false=graphs[1])
    return yes.structure.unflatten(exported(results))


def _each_branch(pred: Array, attrs: Attrs, function: Callable[[Graph], Any]) -> Any:
    return branch(pred, functools.partial(function, attrs["on_true"]), functools.partial(function, attrs["on_false"]))


def _batch(op: Op, batched: Batched, pred: Array, *args: Array, **attrs: Any) -> Any:
    if not batched[0]:
        return _each_branch(pred, attrs, lambda graph: map_flat(lambda *xs: run(graph, xs), args, batched[1:]))

    def where_taken(graph: Graph, taken: Array) -> Any:
        nothing = [filled((*taken.shape, *value.shape), 0, value.dtype) for value in graph.results]
        return branch(np.any(taken), lambda: run_where(graph, args, batched[1:], taken), lambda: nothing)

    return chosen(where_taken(attrs["on_true"], pred), pred, where_taken(attrs["on_false"], ~pred))


def _lower(pred: Array, *args: Array, on_true: Graph, on_false: Graph) -> Any:
    results, failed = lax.cond(pred, lambda: lower_body(on_true, args), lambda: lower_body(on_false, args))
    return checked(results, failed, on_true, on_false)


cond_op = primitive(
    "cond",
    lambda pred, *args, on_true, on_false: stepper(on_true if pred else on_false)(*args),
    infer=lambda *_, on_true, on_false: result_specs(on_true),
    batch=_batch,
    xla=_lower,
    multiple=True,
    raises=any_may_raise,
)


class _CondGradient(Gradient):
    fragile = True

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        wanted = {i - 1: parent.fragile for i, parent in parents}

        def backward(graph: Graph) -> list[Any]:
            # What the branch taken does not use is discarded, as by `where`.
            pulled = map(with_mask, pull_through(graph, inputs[1:], in_full(g, slot), wanted), (p for _, p in parents))
            return [c if fragile else c.value for c, fragile in zip(pulled, wanted.values(), strict=True)]

        return _each_branch(inputs[0], attrs, backward)  # type: ignore[no-any-return]

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        def forward(graph: Graph) -> list[Array]:
            if attrs.get("on_tape"):
                pushed = [split(tangent)[0] for tangent in push_along_tape(graph, inputs[1:], tangents[1:])]
            else:
                pushed = push_through(graph, inputs[1:], tangents[1:])[1]
            return or_zeros(pushed, out, [True] * len(out))

        return _each_branch(inputs[0], attrs, forward)


define(cond_op, _CondGradient(joint=reads_inputs))
