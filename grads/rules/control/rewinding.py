"""The rules of `rewind`. With `J` the Jacobian of the loop at `x`, the op computes `J.T @ c`.

Both of its derivatives come from the loop that computes `J @ u`, since `u @ (J.T @ c) == c @ (J @ u)`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.context import Attrs
from tracer.grads.cotangents import Masked, only, split
from tracer.grads.families import Gradient, Parents, dense
from tracer.grads.registry import define
from tracer.grads.rules.control.halves import uniform
from tracer.grads.rules.control.loops import with_tangents
from tracer.grads.rules.subgraphs import pull_back_through, reads_inputs
from tracer.op import Op
from tracer.ops.primitives.control.bodies import batch_where, parts
from tracer.ops.primitives.control.loops import OPTIONS, batch_loop, carry_count, loop_op, one_by_one, parts_ways
from tracer.ops.primitives.control.rewinding import REWIND_RULES, rewind_op
from tracer.ops.primitives.shapes import Batched
from tracer.spec import Array, shaped


def loop_attrs(attrs: Attrs) -> Attrs:
    return {key: attr for key, attr in attrs.items() if key in OPTIONS or key == "body"}


def operands(inputs: Sequence[Any], attrs: Attrs) -> list[list[Any]]:
    """The loop's inputs, the seeds, and their masks."""
    return parts(inputs, len(attrs["body"].parameters), len(attrs["seeded"]))


def _spread(values: Sequence[Any], positions: Sequence[int], count: int) -> list[Any]:
    found = dict(zip(positions, values, strict=False))
    return [found.get(i) for i in range(count)]


def _seeds(values: Sequence[Array], lives: Sequence[Array], attrs: Attrs) -> list[Any]:
    masked = [None if value is None else Masked(value, live) for value, live in zip(values, lives, strict=True)]
    return _spread(masked, attrs["seeded"], carry_count(attrs["body"]))


def _tangents(xs: Sequence[Array], tangents: Sequence[Array], attrs: Attrs) -> tuple[list[Array], list[Array]]:
    results, pushed = with_tangents(xs, tangents, attrs, again=True)
    return results, [split(tangent)[0] for tangent in pushed]


def _batch(op: Op, batched: Batched, *args: Array, **attrs: Any) -> Any:
    """The VJP of the batched loop, in which every example has its own copy of what is differentiated."""
    count, asked = len(attrs["body"].parameters), attrs["asked"]
    flags = [has or i in asked or i >= count for i, has in enumerate(batched)]
    if parts_ways("loop", attrs, attrs["body"].parameters, flags[:count]):
        return one_by_one(op, batched, *args, **attrs)
    size = args[batched.index(True)].shape[0]
    xs, values, lives = operands(batch_where(args, batched, flags, size), attrs)

    def forward(*inputs: Array) -> Any:
        results, has = batch_loop(loop_op, flags[:count], *inputs, **loop_attrs(attrs) | {"again": True})
        return batch_where(results, has, [True] * len(has), size)

    pulled = pull_back_through(forward, xs, _seeds(values, lives, attrs), {i: i in attrs["fragile"] for i in asked})
    found = {i: uniform(cotangent, shaped(xs[i]), masks=True) for i, cotangent in zip(asked, pulled, strict=True)}
    return [*(found[i].value for i in asked), *(found[i].live for i in attrs["fragile"])]


REWIND_RULES["batch"] = _batch


class _RewindGradient(Gradient):
    fragile = True

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        xs, values, lives = operands(inputs, attrs)
        u = _spread(list(map(dense, g, slot)), attrs["asked"], len(xs))
        wanted = {i: parent.fragile for i, parent in parents if i < len(xs)}
        along: list[Any] = []

        def tangents(*x: Array) -> list[Array]:
            along[:] = _tangents(x, u, attrs)[1]
            return along

        found = dict(zip(wanted, pull_back_through(tangents, xs, _seeds(values, lives, attrs), wanted), strict=True))
        for position, (i, live) in enumerate(zip(attrs["seeded"], lives, strict=True), len(xs)):
            found[position] = None if along[i] is None or position not in dict(parents) else only(along[i], live)
        return [found[i] for i, _ in parents]

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        (xs, values, lives), (t_xs, t_values, _) = operands(inputs, attrs), operands(tangents, attrs)

        def both(*x: Array) -> list[Array]:
            return [y for part in _tangents(x, t_xs, attrs) for y in part]

        seeds = [*_seeds(t_values, lives, attrs), *_seeds(values, lives, attrs)]
        return [
            *pull_back_through(both, xs, seeds, dict.fromkeys(attrs["asked"], False)),
            *[None] * len(attrs["fragile"]),
        ]


define(rewind_op, _RewindGradient(joint=reads_inputs))
