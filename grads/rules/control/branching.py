"""The gradient of `cond`, which is another `cond`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.context import Attrs
from tracer.grads.cotangents import split
from tracer.grads.families import Gradient, Parents
from tracer.grads.registry import define
from tracer.grads.rules import subgraphs
from tracer.graph import Graph
from tracer.op import Op
from tracer.ops.primitives.control.branching import cond_op, each_branch
from tracer.spec import Array


class _CondGradient(Gradient):
    fragile = True

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        wanted = {i - 1: parent.fragile for i, parent in parents}

        def backward(graph: Graph) -> list[Any]:
            # What the branch taken does not use is discarded, as by `where`.
            pulled = map(
                subgraphs.with_mask,
                subgraphs.pull_through(graph, inputs[1:], subgraphs.in_full(g, slot), wanted),
                (p for _, p in parents),
            )
            return [c if fragile else c.value for c, fragile in zip(pulled, wanted.values(), strict=True)]

        return each_branch(inputs[0], attrs, backward)  # type: ignore[no-any-return]

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        def forward(graph: Graph) -> list[Array]:
            if attrs.get("on_tape"):
                pushed = [split(tangent)[0] for tangent in subgraphs.push_along_tape(graph, inputs[1:], tangents[1:])]
            else:
                pushed = subgraphs.push_through(graph, inputs[1:], tangents[1:])[1]
            return subgraphs.or_zeros(pushed, out, [True] * len(out))

        return each_branch(inputs[0], attrs, forward)


define(cond_op, _CondGradient(joint=subgraphs.reads_inputs))
