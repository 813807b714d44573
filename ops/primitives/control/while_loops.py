"""`while`: a loop of unknown length, and the op that goes backwards through one from a few checkpoints."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.engines.xla.lowering import BodyLowering
from tracer.graph import Graph
from tracer.interop.lazy import jnp, lax
from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import exported
from tracer.ops.primitives.collectives import failed_together
from tracer.ops.primitives.control import bodies
from tracer.ops.primitives.control.branching import as_condition
from tracer.ops.primitives.shapes import Batched
from tracer.ops.primitives.subgraphs import any_may_raise, result_specs, run
from tracer.spec import Array
from tracer.values import trees


def repeat(test: Callable[[Any], Any], step: Callable[[Any], Any], init: Any) -> Any:
    body, carry = bodies.loop_body(lambda state, _: (step(state), None), init, None, "loop body")
    structure = trees.flatten((init,))[1]
    condition = bodies.body_of(
        lambda state: as_condition(test(state), "a loop's condition"), structure, carry, "loop test"
    )
    graphs, captures = bodies.sharing_captures(condition, body)
    results = while_op(*bodies.lifted([*carry, *captures], *graphs), test=graphs[0], body=graphs[1])
    return structure.unflatten(exported(results))[0]


def _kernel(*args: Array, test: Graph, body: Graph) -> Sequence[Array]:
    carry: Sequence[Array]
    carry, captures = bodies.parts(args, len(body.results))
    holds, step, carry = bodies.stepper(test), bodies.stepper(body, donated=len(carry)), bodies.owned(carry)
    while holds(*carry, *captures)[0]:
        carry = step(*carry, *captures)
    return tuple(carry)


def _lower_trips(
    lowering: BodyLowering, args: Sequence[Array], test: Graph, body: Graph
) -> tuple[list[Array], Array, Array]:
    """The last carry, the number of trips, and whether anything failed, which also ends the loop."""
    carry, captures = bodies.parts(list(map(jnp.asarray, args)), len(body.results))

    def tested(carry: list[Array], trips: Array, failed: Array) -> tuple[Any, ...]:
        (holds,), test_failed = lowering.lower(test, [*carry, *captures])
        return carry, trips, failed_together(failed | test_failed, test, body), holds

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        carry, failed = lowering.lower(body, [*state[0], *captures])
        return tested(carry, state[1] + 1, failed)

    return lax.while_loop(lambda state: state[3] & ~state[2], step, tested(carry, np.int64(0), np.False_))[:3]  # type: ignore[no-any-return]


def _lower(*args: Array, test: Graph, body: Graph) -> Any:
    lowering = BodyLowering()
    carry, _, failed = _lower_trips(lowering, args, test, body)
    return lowering.checked(carry, failed)


def batch_while(op: Op, batched: Batched, *args: Array, test: Any, body: Any) -> Any:
    n, size = len(body.results), args[batched.index(True)].shape[0]
    flags = bodies.around_loop(bodies.reached, body, batched, n)
    (each_its_own,) = bodies.reached(test, flags)
    if each_its_own:
        flags[:n] = [True] * n
    carry, captures = bodies.parts(bodies.batch_where(args, batched, flags, size), n)

    def mapped(graph: Any, state: Sequence[Array], results: Batched) -> list[Array]:
        return map_flat(lambda *values: run(graph, values), [*state, *captures], flags, results)

    def step_unfinished(state: Any) -> Any:
        going, old = state
        new = bodies.chosen(bodies.run_where(body, [*old, *captures], flags, going), going, old)
        return mapped(test, new, [True])[0], new

    if each_its_own:
        return repeat(lambda state: np.any(state[0]), step_unfinished, (mapped(test, carry, [True])[0], carry))[1]
    carry = repeat(lambda state: mapped(test, state, [False])[0], lambda state: mapped(body, state, flags[:n]), carry)
    return bodies.batch_where(carry, flags, [True] * n, size)


while_op = primitive(
    "while",
    _kernel,
    infer=lambda *_, test, body: result_specs(body),
    batch=batch_while,
    xla=_lower,
    multiple=True,
    raises=any_may_raise,
)
"""Takes the carry and the captures, as its test and its body do. Gives the last carry."""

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


def _rewind(*args: Array, test: Graph, body: Graph, backward: Graph, wanted: tuple[int, ...]) -> tuple[Array, ...]:
    totals: Sequence[Array]
    totals, carry, captures = bodies.parts(args, len(wanted), len(body.results))
    holds, step, pull, totals = (
        bodies.stepper(test),
        bodies.stepper(body),
        bodies.stepper(backward, donated=len(wanted)),
        bodies.owned(totals),
    )
    most = _checkpoints_per_level(body)
    for state in _states_backwards(lambda s: step(*s, *captures), carry, lambda s, _: holds(*s, *captures)[0], most):
        totals = pull(*totals, *state, *captures)
    return tuple(totals)


def _lower_rewind(*args: Array, test: Graph, body: Graph, backward: Graph, wanted: tuple[int, ...]) -> Any:
    totals, carry, captures = bodies.parts(list(map(jnp.asarray, args)), len(wanted), len(body.results))
    lowering = BodyLowering()
    _, trips, failed = _lower_trips(lowering, [*carry, *captures], test, body)
    most = _checkpoints_per_level(body)

    def advance(state: Any, count: Array) -> Any:
        return lax.fori_loop(0, count, lambda _, s: lowering.lower(body, [*s, *captures])[0], state)

    def rewind(level: int, state: Any, count: Array, found: Any) -> Any:
        """Pull `found` back through `count` trips that start at `state`."""
        if level == 0:  # one trip, unless there are more than the levels can split

            def pull(i: Array, found: Any) -> Any:
                results, failed = lowering.lower(backward, [*found[0], *advance(state, count - 1 - i), *captures])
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

    return lowering.checked(*rewind(_XLA_LEVELS, carry, trips, (totals, failed)))


REWIND_RULES: dict[str, Callable[..., Any]] = {}
"""The rules that need a tape, and so cannot be written here. `tracer.grads` fills it."""

rewind_op = primitive(
    "while_backward",
    _rewind,
    infer=lambda *_, backward, **__: result_specs(backward),
    batch=lambda *args, **attrs: REWIND_RULES["batch"](*args, **attrs),
    xla=_lower_rewind,
    multiple=True,
    raises=any_may_raise,
)
"""The VJP of a `while`. Takes a cotangent for each `wanted` input of the loop, then the loop's inputs.
For a carry that is the cotangent of the loop's result; for a capture, what to add its cotangent to.
`backward` takes the same, and updates those cotangents for one trip."""
