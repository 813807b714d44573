"""The op that ties a user's derivative to a function's results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.reductions import sum_op
from tracer.ops.primitives.shapes import Batched, all_batched, zeros_for
from tracer.spec import Array, shaped

Pullback = Callable[[Sequence[Array], Sequence[Array]], list[Array]]
"""From the flat arguments and the flat cotangents of the result, to a cotangent for each argument."""


def _batch(op: Op, batched: Batched, *args: Array, results: int, pullback: Pullback, one_level: bool) -> Any:
    flags = batched[results:]

    def mapped(inputs: Sequence[Array], g: Sequence[Array]) -> list[Array]:
        def one(*values: Array) -> list[Array]:
            pulled = pullback(values[results:], values[:results])
            return [zeros_for(shaped(x)) if c is None else c for c, x in zip(pulled, values[results:], strict=True)]

        pulled = map_flat(one, [*g, *inputs], [*[True] * results, *flags])
        return [c if has else sum_op(c, axis=(0,), keepdims=False) for c, has in zip(pulled, flags, strict=True)]

    return op(*all_batched(batched, args)[:results], *args[results:], results=results, pullback=mapped, one_level=False)


attach_op = primitive(
    "custom_vjp",
    lambda *args, results, **_: args[:results],
    infer=lambda *specs, results, **_: tuple(spec.spec for spec in specs[:results]),
    batch=_batch,
    xla=lambda *args, results, **_: args[:results],
    multiple=True,
)
"""Takes a function's results, computed without derivatives, and then its arguments. Gives those results."""
