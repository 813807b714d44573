"""`scan`: a loop of known length, whose body is traced once."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.engines.xla.lowering import BodyLowering
from tracer.errors import TracerValueError
from tracer.graph import Graph
from tracer.interop.lazy import jnp, lax
from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import exported
from tracer.ops.primitives.control import bodies
from tracer.ops.primitives.shapes import Batched, move_axis, reshape
from tracer.ops.primitives.subgraphs import any_may_raise, run
from tracer.spec import Array, Shaped, Spec, shape_of, shaped
from tracer.values.sizes import Size, is_symbolic, unify

_HISTORY_LIMIT = 1 << 28  # bytes of carries that a gradient keeps before it turns to checkpoints


def loop(
    step: Callable[[Any, Any], Any],
    init: Any,
    xs: Any,
    length: Any,
    reverse: bool = False,
    unroll: int = 1,
    checkpoint: bool | None = False,
) -> tuple[Any, Any]:
    sequences, structure = bodies.operands(xs, "an input of scan")
    length = _length(sequences, length)
    body, carry = bodies.loop_body(
        step, init, structure.unflatten(Shaped(x.shape[1:], x.dtype) for x in sequences), "scan body"
    )
    if checkpoint is None and not is_symbolic((length, *(shaped(x).size for x in carry))):
        checkpoint = length * sum(spec.size * spec.dtype.itemsize for spec in map(shaped, carry)) > _HISTORY_LIMIT
    args = [*carry, *sequences, *body.captures]
    attrs = {"carries": len(carry), "sequences": len(sequences), "reverse": bool(reverse), "unroll": unroll}
    if checkpoint and length > 3:
        results = _in_blocks(body.graph, args, length, attrs)
    else:
        results = scan_op(*bodies.lifted(args, body.graph, length=length), body=body.graph, length=length, **attrs)
    return body.structure.unflatten(exported(results))  # type: ignore[return-value]


def _length(sequences: Sequence[Array], length: Any) -> Any:
    if not all(map(shape_of, sequences)):
        raise TracerValueError(
            "scan loops over the leading axis of its inputs, but one is a scalar.", "Pass an array, not a list."
        )
    lengths = [x.shape[0] for x in sequences]
    if length is not None:
        lengths.insert(0, length if type(length) is Size else operator.index(length))
    if not lengths or not all(unify(lengths[0], n) for n in lengths) or (type(lengths[0]) is int and lengths[0] < 0):
        raise TracerValueError(f"scan needs one length, from `xs` or `length`, but got {lengths}.")
    return lengths[0]


def _in_blocks(body: Graph, args: Sequence[Array], length: int, attrs: dict[str, Any]) -> list[Array]:
    """A scan of scans. A gradient keeps the carries of the outer one, and those of one block at a time."""
    carry, xs, captures = bodies.parts(args, attrs["carries"], attrs["sequences"])
    size = math.isqrt(length)
    blocks, rest = divmod(length, size)
    order = -1 if attrs["reverse"] else 1

    def steps(state: Sequence[Array], inputs: Sequence[Array], count: int) -> tuple[list[Array], list[Array]]:
        results = scan_op(*state, *inputs, *captures, body=body, length=count, **attrs | {"reverse": False})
        return list(results[: len(state)]), list(results[len(state) :])

    xs = [x[::order] for x in xs]
    grouped = [reshape(x[: blocks * size], (blocks, size, *x.shape[1:])) for x in xs]
    carry, ys = loop(lambda state, inputs: steps(state, inputs, size), carry, grouped, blocks)
    ys = [reshape(y, (blocks * size, *y.shape[2:])) for y in ys]
    if rest:
        carry, tail = steps(carry, [x[-rest:] for x in xs], rest)
        ys = [np.concatenate(pair) for pair in zip(ys, tail, strict=True)]
    return [*carry, *(y[::order] for y in ys)]


def _kernel(
    *args: Array, body: Graph, carries: int, sequences: int, length: int, reverse: bool, unroll: int
) -> tuple[Array, ...]:
    carry: Sequence[Array]
    carry, xs, captures = bodies.parts(args, carries, sequences)
    step, carry = bodies.stepper(body, donated=carries), bodies.owned(carry)
    ys = [np.empty((length, *value.shape), value.dtype) for value in body.results[carries:]]
    order = slice(None, None, -1 if reverse else 1)
    outputs = list(enumerate(ys, carries))
    for i, *x in zip(range(length)[order], *(sequence[order] for sequence in xs), strict=True):
        results = step(*carry, *x, *captures)
        carry = results[:carries]
        for position, y in outputs:
            y[i] = results[position]
    return *carry, *ys


def _lower(*args: Array, body: Graph, carries: int, sequences: int, length: int, reverse: bool, unroll: int) -> Any:
    carry, xs, captures = bodies.parts(list(map(jnp.asarray, args)), carries, sequences)
    lowering = BodyLowering()

    def step(state: Any, x: Any) -> Any:
        results, failed = lowering.lower(body, [*state[0], *x, *captures])
        return (results[:carries], state[1] | failed), results[carries:]

    (carry, failed), ys = lax.scan(step, (carry, np.False_), xs, length, reverse, unroll)
    return lowering.checked([*carry, *ys], failed)


def _infer(*_: Shaped, body: Graph, carries: int, length: Any, **__: Any) -> tuple[Spec, ...]:
    stacked = (Spec((length, *value.shape), value.dtype) for value in body.results[carries:])
    return *(value.spec for value in body.results[:carries]), *stacked


def scan_like(attrs: Attrs, step: Any, init: Any, xs: Any, backwards: bool = False) -> tuple[Any, Any]:
    return loop(step, init, xs, attrs["length"], attrs["reverse"] != backwards, attrs["unroll"])


def _batch(op: Op, batched: Batched, *args: Array, **attrs: Any) -> Any:
    body, counts = attrs["body"], (attrs["carries"], attrs["sequences"])
    size = args[batched.index(True)].shape[0]
    flags = bodies.around_loop(bodies.reached, body, batched, counts[0])
    carry, xs, captures = bodies.parts(bodies.batch_where(args, batched, flags, size), *counts)
    xs = [move_axis(x, 0, 1) if has else x for x, has in zip(xs, bodies.parts(flags, *counts)[1], strict=True)]
    mapped = flags[: counts[0]] + [True] * (len(body.results) - counts[0])

    def step(state: Sequence[Array], x: Sequence[Array]) -> Any:
        results = map_flat(lambda *values: run(body, values), [*state, *x, *captures], flags, mapped)
        return bodies.parts(results, counts[0])

    carry, ys = scan_like(attrs, step, carry, xs)
    return [*bodies.batch_where(carry, flags, [True] * len(carry), size), *(move_axis(y, 1, 0) for y in ys)]


scan_op = primitive("scan", _kernel, infer=_infer, batch=_batch, xla=_lower, multiple=True, raises=any_may_raise)
"""Takes the carry, the sequences and the captures, as its body does. Gives the last carry and the stacked outputs."""
