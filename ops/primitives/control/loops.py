"""`loop`: the one op behind Python's loops, `scan`, `fori_loop` and `while_loop`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.engines.xla.lowering import BodyLowering, has_failed
from tracer.graph import Constant, Graph
from tracer.interop.lazy import jnp, lax
from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.batching import PartlyBatched, map_flat
from tracer.ops.primitives.casts import cast, exported, item_op, known, strong
from tracer.ops.primitives.collectives import failed_together
from tracer.ops.primitives.control import bodies
from tracer.ops.primitives.control.branching import CONDITION, as_condition, check_fit
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.indexing import gathered, replaced
from tracer.ops.primitives.shapes import Batched, filled
from tracer.ops.primitives.subgraphs import any_may_raise, cast_like, run
from tracer.spec import Array, Shaped, Spec, shape_of, shaped
from tracer.values import trees
from tracer.values.sizes import Size

COUNTER = Spec((), int, weak=True)
ENDLESS = 2**62
"""The count of a loop that only its body ends."""
_LARGE = 256  # elements

Step = Callable[[Any, Array], tuple[Any, Array]]
"""From the state and the number of the trip to the next state, and whether to go on."""


def loop(step: Step, init: Any, count: Array, most: Any, name: str = "loop body", **options: Any) -> Any:
    """The state after up to `count` trips. `most` is a bound on the count, if one is known."""
    body, carry = bodies.loop_body(step, init, COUNTER, name)
    operands = bodies.lifted([*carry, cast_like(count, COUNTER), *body.captures], body.graph)
    return body.structure.children()[0].unflatten(loop_op(*operands, body=body.graph, most=most, **options))


def loop_like(attrs: Attrs, step: Step, init: Any, count: Array, **changes: Any) -> Any:
    """A loop with the bound and the options of another."""
    return loop(step, init, count, **{key: attr for key, attr in attrs.items() if key in OPTIONS} | changes)


def count_if(holds: Array) -> Array:
    return ENDLESS * bool(holds) if known(holds) is not None else item_op(select(holds, ENDLESS, 0))


def repeat(test: Callable[[Any], Any], step: Callable[[Any], Any], init: Any) -> Any:
    """`while test(state): state = step(state)`. The test is made before the loop, and at the end of each trip."""
    body, carry = bodies.loop_body(lambda state, _: (step(state), None), init, None, "loop body")
    structure = trees.flatten((init,))[1]
    condition = bodies.body_of(
        lambda state: as_condition(test(state), "a loop's condition"), structure, carry, "loop test"
    )

    def holds(state: Sequence[Array]) -> Array:
        return run(condition.graph, bodies.lifted([*state, *condition.captures], condition.graph))[0]

    def trip(state: Sequence[Array], _: Array) -> tuple[Any, Array]:
        return (state := run(body.graph, [*state, *body.captures])), holds(state)

    return structure.unflatten(exported(loop(trip, carry, count_if(holds(carry)), None)))[0]


def carry_count(body: Graph) -> int:
    return len(body.results) - 1


def runs_out(body: Graph) -> bool:
    """Whether a loop always makes as many trips as its count says."""
    return isinstance(goes_on := body.results[-1], Constant) and bool(goes_on.data)


def _kernel(*args: Array, body: Graph, most: int | None, given: Sequence[int] = (), **_: Any) -> Sequence[Array]:
    n = carry_count(body)
    carry = [np.array(x, order="C") if shape_of(x) and i not in given else x for i, x in enumerate(args[:n])]
    step, captures = bodies.stepper(body, tuple(range(n))), args[n + 1 :]
    for trip in range(args[n] if most is None else min(args[n], most)):
        *carry, goes_on = step(*carry, trip, *captures)
        if not goes_on:
            break
    return tuple(carry)


def is_count(attr: Any) -> bool:
    return isinstance(attr, int | np.integer) and not isinstance(attr, bool) and bool(0 <= attr <= ENDLESS)


def _infer(*specs: Shaped, body: Graph, most: Any, **options: Any) -> tuple[Spec, ...]:
    n, expected = carry_count(body), [value.spec for value in body.parameters]
    if not 0 <= n < len(expected) or expected[n] != COUNTER:
        raise TypeError("a loop's body must take the number of the trip after its carries")
    check_fit("the inputs of a loop", specs, expected)
    check_fit("the results of a loop's body", body.results, [*expected[:n], CONDITION])
    if not (most is None or type(most) is Size or is_count(most)):
        raise TypeError(f"a loop cannot have the bound {most!r}")
    for key, option in options.items():
        if key not in OPTIONS or not (option is None or isinstance(option, bool | np.bool_) or is_count(option)):
            raise TypeError(f"a loop cannot have the option {key}={option!r}")
    return tuple(expected[:n])


def _lower(*args: Array, body: Graph, most: int | None, unroll: int = 1, **_: Any) -> Any:
    if any(node.op.name == "measure" for node in body.walk()):
        return NotImplemented
    n, lowering = carry_count(body), BodyLowering()
    carry, count, captures = list(map(jnp.asarray, args[:n])), args[n], args[n + 1 :]
    count = count if most is None else np.minimum(count, most) if type(count) is np.ndarray else count.clip(max=most)

    def trip(number: Array, state: Any) -> Any:
        (*carry, goes_on), failed = lowering.lower(body, [*state[0], number, *captures])
        return carry, state[1] | failed, goes_on

    def until_it_ends(state: Any) -> Any:
        carry, failed, goes_on = trip(*state)
        return state[0] + 1, (carry, failed_together(failed, body), goes_on)

    state = carry, np.False_, np.True_
    if runs_out(body) and isinstance(count, np.ndarray | np.integer):
        state = lax.fori_loop(0, int(count), trip, state, unroll=unroll) if count > 0 else state
    else:
        count = jnp.where(has_failed(), 0, count)
        state = lax.while_loop(lambda s: (s[0] < count) & s[1][2] & ~s[1][1], until_it_ends, (np.int64(0), state))[1]
    return lowering.checked(state[0], state[1])


def one_by_one(op: Op, batched: Batched, *args: Array, **attrs: Any) -> Any:
    """A batching rule that loops over the examples."""
    size = args[batched.index(True)].shape[0]
    specs = [Shaped(x.shape[1:], x.dtype) if has else shaped(x) for x, has in zip(args, batched, strict=True)]

    def step(tables: Sequence[Array], number: Array) -> tuple[Any, bool]:
        rows = [gathered(x, number) if has else x for x, has in zip(args, batched, strict=True)]
        if "body" in attrs:  # whose parameters may be Python's numbers
            rows[: len(attrs["body"].parameters)] = map(cast_like, rows, attrs["body"].parameters)
        results = op(*rows, **attrs) if op.multiple else [op(*rows, **attrs)]
        return [replaced(x, number, strong(y)) for x, y in zip(tables, results, strict=True)], True

    tables = [filled((size, *x.shape), 0, x.dtype) for x in op.result_specs(specs, attrs)]
    tables = loop(step, tables, size, size) if size != 0 else tables
    return tables if op.multiple else tables[0]


def parts_ways(op: str, attrs: Attrs, inputs: Sequence[Shaped], batched: Sequence[bool]) -> bool:
    """Whether the examples of a batch go different ways somewhere in this, with a large array each.

    Keeping them together would then copy those arrays on every trip, however little of them a trip touches.
    """
    if op not in ("loop", "cond") or not any(batched):
        return False
    within, steers = bodies.reached_within(attrs["body"], batched) if op == "loop" else (list(batched[1:]), batched[0])
    graphs = [attr for attr in attrs.values() if type(attr) is Graph]
    arrays = (*itertools.compress(inputs, batched), *graphs[0].results)
    if steers and any(type(x.size) is int and x.size > _LARGE for x in arrays):
        return True
    for graph in graphs:
        found = bodies.values_reached(graph, within)
        if any(parts_ways(x.op.name, x.attrs, x.inputs, [y in found for y in x.inputs]) for x in graph.nodes):
            return True
    return False


def batch_loop(op: Op, batched: Batched, *args: Array, **attrs: Any) -> PartlyBatched:
    body, size = attrs["body"], args[batched.index(True)].shape[0]
    n = carry_count(body)
    if parts_ways("loop", attrs, body.parameters, batched):
        return PartlyBatched(one_by_one(op, batched, *args, **attrs), [True] * n)
    flags, each_its_own = bodies.reached_within(body, batched)
    flags[:n] = [has or each_its_own for has in flags[:n]]
    carry, (count,), captures = bodies.parts(bodies.batch_where(args, batched, flags, size), n, 1)

    def together(state: Sequence[Array], trip: Array) -> tuple[Any, Array]:
        *state, goes_on = map_flat(lambda *xs: run(body, xs), [*state, trip, *captures], flags, [*flags[:n], False])
        return state, goes_on

    def unfinished(state: Any, trip: Array) -> tuple[Any, Array]:
        going, old = state
        *new, goes_on = bodies.run_where(body, [*old, trip, *captures], flags, going)
        still = going & goes_on & (trip + 1 < count)
        return (still, bodies.chosen(new, going, old)), np.any(still)

    if each_its_own:
        going = bodies.batch_where([cast(count > 0, bool)], [batched[n]], [True], size)[0]
        return PartlyBatched(loop_like(attrs, unfinished, (going, carry), count_if(np.any(going)))[1], flags[:n])
    return PartlyBatched(loop_like(attrs, together, carry, count), flags[:n])


OPTIONS = frozenset({"most", "checkpoint", "unroll", "again", "stacks"})

loop_op = primitive(
    "loop",
    _kernel,
    infer=_infer,
    batch=batch_loop,
    xla=_lower,
    multiple=True,
    raises=lambda *_, again=False, **attrs: not again and any_may_raise(**attrs),
    fresh=True,
    takes_over=True,
)
"""Takes the carries, a count and the captures, and gives the last carries.

Its body takes the same, with the number of the trip for the count, and gives the next carries and whether to go on.
`most` bounds the count, or is `None`. `checkpoint` forces or forbids checkpoints in a gradient, and `unroll` is for
XLA. `again` says that it repeats a loop that has not failed, and `stacks` that it adds to a stack that it carries.
"""
