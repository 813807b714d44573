"""The gradient of a call of a graph, which is a call of another graph on the same engine."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tracer.context import Attrs
from tracer.grads.families import Gradient, Parents
from tracer.grads.forward import ForwardContext
from tracer.grads.registry import define
from tracer.grads.subgraphs import in_full, pull_through, push_along_tape, reads_inputs
from tracer.op import Op
from tracer.ops.primitives.call import call_op, staged
from tracer.ops.primitives.subgraphs import run
from tracer.spec import Array


class _CallGradient(Gradient):
    fragile = True

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        wanted = {i: parent.fragile for i, parent in parents}

        def backward(xs: Sequence[Array], cotangents: Sequence[Any]) -> list[Any]:
            return pull_through(attrs["graph"], xs, cotangents, wanted)

        return list(staged(attrs, ("vjp", *wanted.items()), backward, list(inputs), in_full(g, slot)))

    def carry(self, op: Op, tangents: Sequence[Any], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        def forward(xs: Sequence[Array], ts: Sequence[Any]) -> list[Any]:
            with ForwardContext() as context:
                return [context.split_masked(y)[1] for y in run(attrs["graph"], list(map(context.pair, xs, ts)))]

        if attrs.get("on_tape"):
            along_tape = functools.partial(push_along_tape, attrs["graph"])
            return staged(attrs, "jvp on tape", along_tape, list(inputs), list(tangents))
        return staged(attrs, "jvp", forward, list(inputs), list(tangents))


define(call_op, _CallGradient(joint=reads_inputs))
