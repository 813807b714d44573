"""The gradient that calls a `custom_vjp`'s own rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.context import Attrs, dispatch
from tracer.grads.families import Gradient, Parents, dense
from tracer.grads.registry import define
from tracer.grads.rules.subgraphs import reads_inputs
from tracer.op import Op
from tracer.ops.primitives.control.custom_vjp import attach_op
from tracer.ops.primitives.shapes import zeros_for
from tracer.spec import Array


class _Attached(Gradient):
    def run(self, op: Op, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> tuple[Any, Any]:
        # The contexts below this tape have already followed `fwd`.
        return inputs[: attrs["results"]] if attrs["one_level"] else dispatch(op, inputs, attrs), None

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        full = [zeros_for(s) if c is None else dense(c, s) for c, s in zip(g, slot, strict=True)]
        # A result has a cotangent of its own only through values that the function captured.
        pulled = [*full, *attrs["pullback"](inputs[len(g) :], full)]
        return [pulled[i] for i, _ in parents]


define(attach_op, _Attached(joint=reads_inputs))
