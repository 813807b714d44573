"""`rewind`, the VJP of a loop, and the stacks that an engine runs it with.

The op says only what is differentiated. Just before it runs, it is expanded into a loop that pushes records and one
that pops them (`tracer/passes/expansion.py`). So no transform and no file ever meets a stack.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tracer.engines.numpy.generated import compile_for_numpy
from tracer.graph import Graph, Node, Value
from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.control.branching import check_fit
from tracer.ops.primitives.control.loops import COUNTER, carry_count, is_count, loop_op
from tracer.passes.expansion import Caution, OutOfRoom, Setback, expanded
from tracer.spec import Array, Shaped, Spec, is_inexact, shaped

STACK, EMPTY = COUNTER, 0
"""To a graph a stack is an int. In native code it is an offset, and on NumPy a tuple: the rest, its bytes, a record."""

_OVERHEAD = 64  # bytes, for each Python object in a record


def _push(rest: Any, *record: Array, room: int | None, given: Sequence[int] = ()) -> tuple[Any, ...]:
    used, kept = rest[1] if rest else 0, []
    for position, x in enumerate(record, 1):
        if type(x) is np.ndarray:
            x, used = x if position in given else x.copy(), used + x.nbytes
        elif type(x) is tuple:
            used += x[1]
        kept.append(x)
    used += _OVERHEAD * len(record)
    if room is not None and used > room:
        raise OutOfRoom
    return rest, used, *kept


# `raises` keeps passes from folding or moving them.
push_op = Op("stack.push", _push, infer=lambda *_, room: STACK, raises=True, fresh=True, takes_over=True)
pop_op = Op(
    "stack.pop",
    lambda stack, *, specs: (stack[0], *stack[2:]),
    infer=lambda _, *, specs: (STACK, *specs),
    multiple=True,
    raises=True,
)

REWIND_RULES: dict[str, Callable[..., Any]] = {}
"""The rules that need a tape, and so cannot be written here. `tracer.grads` fills it."""


def alone(specs: Sequence[Shaped], attrs: dict[str, Any]) -> Graph:
    """The graph of one `rewind`."""
    inputs = tuple(Value(spec, f"x{i}") for i, spec in enumerate(specs))
    outputs = tuple(Value(spec, f"y{i}") for i, spec in enumerate(_infer(*specs, **attrs)))
    return Graph(inputs, (Node("rewind", rewind_op, inputs, attrs, outputs),), outputs)


def _kernel(*args: Array, through: Callable[[Graph], Graph] | None = None, **attrs: Any) -> Sequence[Array]:
    """`through` is for tools that look into the loops that this comes to."""

    def attempt(caution: Caution) -> Any:
        graph = expanded(alone(list(map(shaped, args)), attrs), caution)
        return compile_for_numpy(through(graph) if through else graph)

    key = through, *(item for item in attrs.items() if item[0] != "body")
    latest = attrs["body"].derived(("caution", key), lambda: [Caution()])
    while True:
        try:
            with np.errstate(all="ignore"):
                return attrs["body"].derived(("rewind", key, *latest), functools.partial(attempt, *latest))(*args)  # type: ignore[no-any-return]
        except Setback as setback:
            latest[0] = latest[0].after(setback)


def _infer(
    *specs: Shaped, seeded: Sequence[int], asked: Sequence[int], fragile: Sequence[int], **attrs: Any
) -> tuple[Spec, ...]:
    parameters, n = attrs["body"].parameters, carry_count(attrs["body"])
    loop_op.infer(*specs[: len(parameters)], **{key: attr for key, attr in attrs.items() if key != "gradients"})
    inexact = [i for i, x in enumerate(parameters) if is_inexact(x.dtype)]
    if not (asked and _is_among(asked, inexact) and _is_among(seeded, range(n)) and _is_among(fragile, asked)):
        raise TypeError(f"this loop cannot have the positions {seeded=}, {asked=} and {fragile=}")
    seeds = [parameters[i] for i in seeded]
    check_fit("the cotangents and masks", specs[len(parameters) :], [*seeds, *(Spec(x.shape, bool) for x in seeds)])
    masks = (Spec(parameters[i].shape, bool) for i in fragile)
    return *(Spec(parameters[i].shape, parameters[i].dtype) for i in asked), *masks


def _is_among(positions: Any, allowed: Iterable[int]) -> bool:
    """Whether these are distinct positions, and all are allowed."""
    is_distinct = type(positions) is tuple and all(map(is_count, positions)) and len({*positions}) == len(positions)
    return is_distinct and {*positions} <= {*allowed}


rewind_op = primitive(
    "rewind",
    _kernel,
    infer=_infer,
    batch=lambda *args, **attrs: REWIND_RULES["batch"](*args, **attrs),
    multiple=True,
    fresh=True,
)
"""Takes a loop's inputs, a cotangent for each `seeded` result, and then which elements of each are live.
Gives the cotangents of the `asked` inputs, and then which elements are live for those that are `fragile`.
It has the loop's attributes, and `gradients` if an enclosing block has replaced any."""
