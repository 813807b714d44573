"""`scan`: a loop of known length, whose body is traced once."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.engines.xla.lowering import checked, lower_body
from tracer.errors import TracerValueError
from tracer.functions.boundary import exported
from tracer.functions.control.bodies import lifted, loop_body, operands, owned, stepper
from tracer.functions.control.outer_state import as_body
from tracer.functions.subgraphs import any_may_raise
from tracer.functions.wrappers import entry_point
from tracer.graph import Graph
from tracer.interop.lazy import jnp, lax
from tracer.op import primitive
from tracer.ops.shapes import reshape
from tracer.spec import Array, Shaped, Spec, shape_of, shaped
from tracer.values.sizes import Size, is_symbolic, unify

_HISTORY_LIMIT = 1 << 28  # bytes of carries that a gradient keeps before it turns to checkpoints


@entry_point
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    checkpoint: bool | None = None,
) -> tuple[Any, Any]:
    """Loop over the leading axis of `xs` with a carried state, as one op of the graph.

    Parameters
    ----------
    f : callable
        `(carry, x) -> (carry, y)`. It is traced without values, and may use outer traced values.
    init : pytree
        The first carry. Every carry has its structure, shapes and dtypes.
    xs : pytree of arrays, optional
    length : int, optional
        The number of steps. Needed when there is no `xs`.
    reverse : bool
        Go from the last slice to the first.
    unroll : int or bool
        How many steps XLA compiles into each trip of its loop.
    checkpoint : bool, optional
        Whether a gradient keeps about `2 * sqrt(length)` carries and runs the loop once more, in
        place of keeping them all. By default it does when they would take over 256 MB.

    Returns
    -------
    carry, ys
        The last carry, and every `y` stacked along a new leading axis.
    """
    return loop(as_body(f, "scan"), init, xs, length, reverse, unroll, checkpoint)


def loop(
    step: Callable[[Any, Any], Any],
    init: Any,
    xs: Any,
    length: Any,
    reverse: bool = False,
    unroll: int = 1,
    checkpoint: bool | None = False,
) -> tuple[Any, Any]:
    sequences, structure = operands(xs, "an input of scan")
    length = _length(sequences, length)
    body, carry = loop_body(
        step, init, structure.unflatten(Shaped(x.shape[1:], x.dtype) for x in sequences), "scan body"
    )
    if checkpoint is None and not is_symbolic((length, *(shaped(x).size for x in carry))):
        checkpoint = length * sum(spec.size * spec.dtype.itemsize for spec in map(shaped, carry)) > _HISTORY_LIMIT
    args = [*carry, *sequences, *body.captures]
    attrs = {"carries": len(carry), "sequences": len(sequences), "reverse": bool(reverse), "unroll": unroll}
    if checkpoint and length > 3:
        results = _in_blocks(body.graph, args, length, attrs)
    else:
        results = scan_op(*lifted(args, body.graph, length=length), body=body.graph, length=length, **attrs)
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
    carry, xs, captures = parts(args, attrs["carries"], attrs["sequences"])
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


def parts(items: Sequence[Any], *counts: int) -> list[list[Any]]:
    """`items` cut into lists of these lengths, and the rest."""
    ends = [0, *itertools.accumulate(counts), len(items)]
    return [list(items[start:stop]) for start, stop in itertools.pairwise(ends)]


def _kernel(
    *args: Array, body: Graph, carries: int, sequences: int, length: int, reverse: bool, unroll: int
) -> tuple[Array, ...]:
    carry: Sequence[Array]
    carry, xs, captures = parts(args, carries, sequences)
    step, carry = stepper(body, donated=carries), owned(carry)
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
    carry, xs, captures = parts(list(map(jnp.asarray, args)), carries, sequences)

    def step(state: Any, x: Any) -> Any:
        results, failed = lower_body(body, [*state[0], *x, *captures])
        return (results[:carries], state[1] | failed), results[carries:]

    (carry, failed), ys = lax.scan(step, (carry, np.False_), xs, length, reverse, unroll)
    return checked([*carry, *ys], failed, body)


def _infer(*_: Shaped, body: Graph, carries: int, length: Any, **__: Any) -> tuple[Spec, ...]:
    stacked = (Spec((length, *value.shape), value.dtype) for value in body.results[carries:])
    return *(value.spec for value in body.results[:carries]), *stacked


scan_op = primitive("scan", _kernel, infer=_infer, xla=_lower, multiple=True, raises=any_may_raise)
"""Takes the carry, the sequences and the captures, as its body does. Gives the last carry and the stacked outputs."""
