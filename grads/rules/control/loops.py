"""The gradient of `loop`. Forward mode is a loop that carries tangents too, and reverse mode is `rewind`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracer.context import Attrs, dispatch
from tracer.grads.cotangents import Masked, split
from tracer.grads.families import Gradient, Parents, Slot
from tracer.grads.registry import define, gradient_of
from tracer.grads.rules.control.activity import active_in_loop, varying_in_loop
from tracer.grads.rules.control.halves import uniform
from tracer.grads.rules.control.sweeps import Sweeps
from tracer.grads.rules.subgraphs import push_through, reads_inputs
from tracer.op import Op
from tracer.ops.primitives.control.loops import carry_count, loop_like, loop_op
from tracer.ops.primitives.control.rewinding import rewind_op
from tracer.ops.primitives.subgraphs import replacements
from tracer.spec import Array

STEEP = frozenset("sqrt cbrt power float_power log log2 log10 log1p arcsin arccos arccosh arctanh hypot".split())
"""The ops whose slope can be infinite, and so turn the zero tangent of a constant into NaN."""


def with_tangents(
    inputs: Sequence[Array], tangents: Sequence[Any], attrs: Attrs, **options: Any
) -> tuple[list[Array], list[Any]]:
    """The results of a loop and their tangents, from one loop that carries both."""
    body, n = attrs["body"], carry_count(attrs["body"])
    varying = varying_in_loop(attrs, tuple(i for i, t in enumerate(tangents) if t is not None))[:n]
    has_constants = Masked in map(type, tangents) or any(
        v and t is None for v, t in zip(varying, tangents, strict=False)
    )
    masks = has_constants and body.applies(STEEP)

    def carried(found: Sequence[Any]) -> list[Any]:
        triples = zip(found, body.parameters, varying, strict=False)
        return [uniform(tangent, like, masks) if varies else None for tangent, like, varies in triples]

    def step(state: Any, trip: Array) -> tuple[Any, Array]:
        args = [*state[0], trip, *inputs[n + 1 :]]
        (*results, goes_on), pushed = push_through(body, args, [*state[1], None, *tangents[n + 1 :]])
        return (results, carried(pushed)), goes_on

    return loop_like(attrs, step, (list(inputs[:n]), carried(tangents)), inputs[n], **options)  # type: ignore[no-any-return]


class _LoopGradient(Gradient):
    fragile = accumulates = True

    def reaches(self, attrs: Attrs, positions: tuple[int, ...]) -> list[bool]:
        return varying_in_loop(attrs, positions)[: carry_count(attrs["body"])]

    def run(self, op: Op, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> tuple[Any, Any]:
        if (nested := attrs.get("nested")) is None or not parents:
            return dispatch(op, inputs, {key: attr for key, attr in attrs.items() if key != "nested"}), ()
        active = active_in_loop(attrs, tuple(dict(parents)), range(len(inputs)))
        sweeps = Sweeps(attrs, active, nested.style, nested.carried)
        results, trail = sweeps.forward(inputs)
        return results, (sweeps, trail)

    def pull(  # type: ignore[override]
        self, g: Any, slot: Any, out: Any, inputs: Any, attrs: Attrs, parents: Parents, take: Callable[[Slot], Any]
    ) -> list[Any]:
        seeds = {i: cotangent for i, cotangent in enumerate(g) if cotangent is not None}
        if out:
            found = out[0].backward(inputs, out[1], seeds, lambda i: take(dict(parents)[i]))
        else:
            found = rewound(inputs, seeds, {i: parent.fragile for i, parent in parents}, attrs)
        return [found.get(i) for i, _ in parents]

    def together(self, op: Op, tangents: Sequence[Any], inputs: Sequence[Array], attrs: Attrs) -> Any:
        return with_tangents(inputs, tangents, attrs)

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        return [split(tangent)[0] for tangent in with_tangents(inputs, tangents, attrs, again=True)[1]]


def rewound(inputs: Sequence[Array], seeds: dict[int, Any], asked: dict[int, bool], attrs: Attrs) -> dict[int, Any]:
    """The cotangents of the inputs at the `asked` positions, each with a mask if that says so."""
    body, fragile = attrs["body"], tuple(i for i, flag in asked.items() if flag)
    given = [uniform(cotangent, body.parameters[i], masks=True) for i, cotangent in seeds.items()]
    # It is expanded later, and must still have the rules of this moment.
    users = {node.op: rule for node in body.walk() if (rule := gradient_of(node.op)) and not rule.is_built_in}
    options: Attrs = {"gradients": replaced} if (replaced := (*users.items(), *replacements.get())) else {}
    options |= {"seeded": tuple(seeds), "asked": tuple(asked), "fragile": fragile}
    results = rewind_op(*inputs, *(x.value for x in given), *(x.live for x in given), **attrs, **options)
    found = dict(zip(asked, results, strict=False))
    return found | {i: Masked(found[i], live) for i, live in zip(fragile, results[len(asked) :], strict=True)}


define(loop_op, _LoopGradient(joint=reads_inputs))
