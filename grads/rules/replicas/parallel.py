"""The gradient of the op behind `parallel`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.context import Attrs
from tracer.grads.families import Gradient, Parents, dense
from tracer.grads.registry import define
from tracer.grads.rules.subgraphs import pull_through, push_through, reads_inputs
from tracer.op import Op
from tracer.ops.primitives.casts import cast, strong
from tracer.ops.primitives.collectives import psum_op
from tracer.ops.primitives.replicas.parallel import hosts_op, map_again, parallel_op
from tracer.spec import Array, shaped


class _ParallelGradient(Gradient):
    """The backward pass runs each replica again, so only the inputs are kept."""

    def __init__(self, op: Op) -> None:
        super().__init__(joint=reads_inputs)
        self.op = op

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        mapped, stacked = attrs["mapped"], attrs["stacked"]
        positions = [i for i, _ in parents]

        def backward(index: Array, xs: Sequence[Array], cotangents: Sequence[Array]) -> list[Array]:
            # A shared result counts once, though every replica computed it.
            pairs = zip(cotangents, stacked, strict=True)
            shares = [c if has or c is None else c / attrs["replicas"] for c, has in pairs]
            pulled = pull_through(attrs["replica"], [index, *xs], shares, {i + 1: False for i in positions})
            return [
                c if c is None or mapped[i] else psum_op(cast(c, shaped(xs[i]).dtype), index)
                for i, c in zip(positions, pulled, strict=True)
            ]

        args, flags = (list(inputs), list(map(dense, g, slot))), (list(mapped), list(stacked))
        return map_again(
            self.op, attrs, ("vjp", *positions), backward, args, flags, tuple(mapped[i] for i in positions)
        )

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        def forward(index: Array, xs: Sequence[Array], ts: Sequence[Array]) -> list[Array]:
            return [t if t is None else strong(t) for t in push_through(attrs["replica"], [index, *xs], [None, *ts])[1]]

        mapped = list(attrs["mapped"])
        return map_again(op, attrs, "jvp", forward, (list(inputs), list(tangents)), (mapped, mapped), attrs["stacked"])


for _op in (parallel_op, hosts_op):
    define(_op, _ParallelGradient(_op))
