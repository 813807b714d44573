"""Going backwards through a loop of unknown length, from a bounded number of checkpoints."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracer.engines.xla.lowering import checked, lower_body
from tracer.functions.control.bodies import owned, stepper
from tracer.functions.control.scanning import parts
from tracer.functions.control.while_loops import lower_trips
from tracer.functions.subgraphs import any_may_raise, result_specs
from tracer.graph import Graph
from tracer.interop.lazy import jnp, lax
from tracer.op import primitive
from tracer.spec import Array

_BYTES_PER_LEVEL = 1 << 23
_XLA_LEVELS = 4


def _checkpoints_per_level(body: Graph) -> int:
    """An even number: fewer for a large state, at the cost of more levels."""
    state = sum(value.size * value.dtype.itemsize for value in body.results)
    return int(min(max(_BYTES_PER_LEVEL // max(state, 1), 8), 32)) // 2 * 2


def _states_backwards(
    step: Callable[[Any], Any], state: Any, goes_on: Callable[[Any, int], bool], most: int
) -> Iterator[Any]:
    """The state before each trip, last first. When there are too many checkpoints, every other one goes."""
    kept, stride = [], 1
    for trips in itertools.count():
        if not goes_on(state, trips):
            break
        if trips % stride == 0:
            kept.append(state)
            if len(kept) > most:
                kept, stride = kept[::2], stride * 2
        state = step(state)
    while kept:
        state = kept.pop()
        span = min(stride, trips - len(kept) * stride)
        yield from [state] if span == 1 else _states_backwards(step, state, lambda _, n, span=span: n < span, most)  # type: ignore[misc]


def _kernel(*args: Array, test: Graph, body: Graph, backward: Graph, wanted: tuple[int, ...]) -> tuple[Array, ...]:
    totals: Sequence[Array]
    totals, carry, captures = parts(args, len(wanted), len(body.results))
    holds, step, pull, totals = stepper(test), stepper(body), stepper(backward, donated=len(wanted)), owned(totals)
    most = _checkpoints_per_level(body)
    for state in _states_backwards(lambda s: step(*s, *captures), carry, lambda s, _: holds(*s, *captures)[0], most):
        totals = pull(*totals, *state, *captures)
    return tuple(totals)


def _lower(*args: Array, test: Graph, body: Graph, backward: Graph, wanted: tuple[int, ...]) -> Any:
    totals, carry, captures = parts(list(map(jnp.asarray, args)), len(wanted), len(body.results))
    _, trips, failed = lower_trips([*carry, *captures], test, body)
    most = _checkpoints_per_level(body)

    def advance(state: Any, count: Array) -> Any:
        return lax.fori_loop(0, count, lambda _, s: lower_body(body, [*s, *captures])[0], state)

    def rewind(level: int, state: Any, count: Array, found: Any) -> Any:
        """Pull `found` back through `count` trips that start at `state`."""
        if level == 0:  # one trip, unless there are more than the levels can split

            def pull(i: Array, found: Any) -> Any:
                results, failed = lower_body(backward, [*found[0], *advance(state, count - 1 - i), *captures])
                return results, found[1] | failed

            return lax.fori_loop(0, count, pull, found)
        stride = jnp.maximum(most ** (level - 1), -(-count // most))
        spans = -(-count // stride)

        def store(i: Array, both: Any) -> Any:
            state = advance(both[0], jnp.where(i > 0, stride, 0))
            return state, [buffer.at[i].set(x) for buffer, x in zip(both[1], state, strict=True)]

        def descend(back: Array, found: Any) -> Any:
            i = spans - 1 - back
            return rewind(level - 1, [buffer[i] for buffer in buffers], jnp.minimum(stride, count - i * stride), found)

        _, buffers = lax.fori_loop(0, spans, store, (state, [jnp.zeros((most, *x.shape), x.dtype) for x in state]))
        return lax.fori_loop(0, spans, descend, found)

    return checked(*rewind(_XLA_LEVELS, carry, trips, (totals, failed)), test, body, backward)


rewind_op = primitive(
    "while_backward",
    _kernel,
    infer=lambda *_, backward, **__: result_specs(backward),
    xla=_lower,
    multiple=True,
    raises=any_may_raise,
)
"""The VJP of a `while`. Takes a cotangent for each `wanted` input of the loop, then the loop's inputs.
For a carry that is the cotangent of the loop's result; for a capture, what to add its cotangent to.
`backward` takes the same, and updates those cotangents for one trip."""
