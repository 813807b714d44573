"""`while_loop` and `fori_loop`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.engines.xla.lowering import checked, lower_body
from tracer.errors import TracerTypeError
from tracer.functions.boundary import exported, number
from tracer.functions.control.bodies import body_of, lifted, loop_body, owned, sharing_captures, stepper
from tracer.functions.control.branching import as_condition
from tracer.functions.control.outer_state import as_body
from tracer.functions.control.scanning import loop, parts
from tracer.functions.replicas.collectives import failed_together
from tracer.functions.subgraphs import any_may_raise, result_specs
from tracer.functions.wrappers import entry_point
from tracer.graph import Graph
from tracer.interop.lazy import jnp, lax
from tracer.op import primitive
from tracer.spec import Array, shaped
from tracer.tensor import is_traced
from tracer.values import trees
from tracer.values.sizes import Size


@entry_point
def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """`while cond_fun(val): val = body_fun(val)`, as one op of the graph.

    Both functions are traced without values, and may use outer traced values. Reverse mode needs no bound
    on the number of trips, and its memory grows only with the logarithm of that number.

    Parameters
    ----------
    cond_fun : callable
        From the state to a scalar.
    body_fun : callable
        From the state to the next one, with the same structure, shapes and dtypes.
    init_val : pytree
        The first state.

    Returns
    -------
    pytree
        The first state for which `cond_fun` is false.
    """
    return repeat(as_body(cond_fun, "while_loop"), as_body(body_fun, "while_loop"), init_val)


def repeat(test: Callable[[Any], Any], step: Callable[[Any], Any], init: Any) -> Any:
    body, carry = loop_body(lambda state, _: (step(state), None), init, None, "loop body")
    structure = trees.flatten((init,))[1]
    condition = body_of(lambda state: as_condition(test(state), "a loop's condition"), structure, carry, "loop test")
    graphs, captures = sharing_captures(condition, body)
    results = while_op(*lifted([*carry, *captures], *graphs), test=graphs[0], body=graphs[1])
    return structure.unflatten(exported(results))[0]


@entry_point
def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    """`for i in range(lower, upper): val = body_fun(i, val)`, as one op of the graph.

    It is a `scan` if the bounds are known, and a `while_loop` if they are traced.

    Parameters
    ----------
    lower, upper : int
    body_fun : callable
        From the index and the state to the next state, with the same structure, shapes and dtypes.
    init_val : pytree
        The first state.

    Returns
    -------
    pytree
        The last state.
    """
    step = as_body(body_fun, "fori_loop")

    def counted(state: tuple[Any, Any]) -> tuple[Any, Any]:
        return state[0] + 1, step(*state)

    bounds = [shaped(number(bound, "a bound of fori_loop")) for bound in (lower, upper)]
    if any(spec.shape or spec.dtype.kind not in "iu" for spec in bounds):
        raise TracerTypeError(f"the bounds of fori_loop must be integers, not {bounds[0]} and {bounds[1]}.")
    length = None if is_traced(lower) or is_traced(upper) else _integer(upper) - _integer(lower)
    # A scan needs a length that is sure not to be negative, which `n - 1` is not.
    if length is None or (type(length) is Size and not length.symbol):
        return repeat(lambda state: state[0] < upper, counted, (lower, init_val))[1]
    length = length if type(length) is Size else max(length, 0)
    start = _integer(lower), init_val
    return loop(lambda state, _: (counted(state), None), start, None, length, checkpoint=None)[0][1]


def _integer(bound: Any) -> Any:
    return bound if type(bound) is Size else operator.index(bound)


def _kernel(*args: Array, test: Graph, body: Graph) -> Sequence[Array]:
    carry: Sequence[Array]
    carry, captures = parts(args, len(body.results))
    holds, step, carry = stepper(test), stepper(body, donated=len(carry)), owned(carry)
    while holds(*carry, *captures)[0]:
        carry = step(*carry, *captures)
    return tuple(carry)


def lower_trips(args: Sequence[Array], test: Graph, body: Graph) -> tuple[list[Array], Array, Array]:
    """The last carry, the number of trips, and whether anything failed, which also ends the loop."""
    carry, captures = parts(list(map(jnp.asarray, args)), len(body.results))

    def tested(carry: list[Array], trips: Array, failed: Array) -> tuple[Any, ...]:
        (holds,), test_failed = lower_body(test, [*carry, *captures])
        return carry, trips, failed_together(failed | test_failed, test, body), holds

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        carry, failed = lower_body(body, [*state[0], *captures])
        return tested(carry, state[1] + 1, failed)

    return lax.while_loop(lambda state: state[3] & ~state[2], step, tested(carry, np.int64(0), np.False_))[:3]  # type: ignore[no-any-return]


def _lower(*args: Array, test: Graph, body: Graph) -> Any:
    carry, _, failed = lower_trips(args, test, body)
    return checked(carry, failed, test, body)


while_op = primitive(
    "while", _kernel, infer=lambda *_, test, body: result_specs(body), xla=_lower, multiple=True, raises=any_may_raise
)
"""Takes the carry and the captures, as its test and its body do. Gives the last carry."""
