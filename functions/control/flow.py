"""`cond`, `scan`, `while_loop` and `fori_loop`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.errors import TracerTypeError
from tracer.functions.calling.wrappers import entry_point
from tracer.functions.control.outer_state import as_body
from tracer.ops.primitives.casts import exported, number
from tracer.ops.primitives.control import scanning
from tracer.ops.primitives.control.branching import as_condition, branch
from tracer.ops.primitives.control.loops import COUNTER, loop, repeat
from tracer.ops.primitives.subgraphs import cast_like
from tracer.spec import shaped
from tracer.tensor import is_traced
from tracer.values import trees
from tracer.values.sizes import Size


@entry_point
def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`, as one op of the graph.

    Both functions are traced, without values, and only the chosen one runs. They may use outer
    traced values, and must return pytrees that agree in structure, shape and dtype. They get copies
    of the operands, and cannot write into outer arrays.

    Parameters
    ----------
    pred : scalar
    true_fun, false_fun : callable
    *operands
        Pytrees of arrays, passed to the chosen function.
    """
    condition = as_condition(pred, "the condition of cond")
    on_true, on_false = as_body(true_fun, "cond"), as_body(false_fun, "cond")
    if is_traced(condition):
        return branch(condition, on_true, on_false, *operands)
    # What a branch does to untraced values happens as it is traced, and must not count if it is not taken.
    taken, other = (on_true, on_false) if condition else (on_false, on_true)

    def quietly(*args: Any) -> Any:
        try:
            with np.errstate(all="ignore"):
                return other(*args)
        except (ArithmeticError, LookupError, ValueError, AssertionError):
            return taken(*args)

    return branch(condition, *((taken, quietly) if condition else (quietly, taken)), *operands)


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
        place of keeping them all. By default it does when they would take over `config.loop_memory`.

    Returns
    -------
    carry, ys
        The last carry, and every `y` stacked along a new leading axis.
    """
    return scanning.scan(as_body(f, "scan"), init, xs, length, reverse, unroll=unroll, checkpoint=checkpoint)


@entry_point
def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """`while cond_fun(val): val = body_fun(val)`, as one op of the graph.

    Both functions are traced without values, and may use outer traced values. Reverse mode needs no bound
    on the number of trips, and turns to checkpoints past `config.loop_memory`.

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


@entry_point
def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    """`for i in range(lower, upper): val = body_fun(i, val)`, as one op of the graph.

    The bounds may be traced.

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
    bounds = [shaped(number(bound, "a bound of fori_loop")) for bound in (lower, upper)]
    if any(spec.shape or spec.dtype.kind not in "iu" for spec in bounds):
        raise TracerTypeError(f"the bounds of fori_loop must be integers, not {bounds[0]} and {bounds[1]}.")
    if is_traced(lower) or is_traced(upper):
        count, most = cast_like(number(upper, ""), COUNTER) - cast_like(number(lower, ""), COUNTER), None
    else:
        count = (upper := _integer(upper)) - (lower := _integer(lower))
        most = max(count, 0) if type(count) is int else count if count.symbol else None  # `n - 1` may be negative
    leaves, structure = trees.flatten(
        loop(lambda state, trip: (step(lower + trip, state), True), init_val, count, most)
    )
    return structure.unflatten(exported(leaves))


def _integer(bound: Any) -> Any:
    return bound if type(bound) is Size else operator.index(bound)
