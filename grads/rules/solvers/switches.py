"""The places at which a callback may jump: its comparisons, signs and roundings.

If such a *switch* moves with a parameter, an integral over it has a derivative that no slope of the integrand shows.
Each switch has a *level*, which changes as it is crossed, and a *gap*, which is smooth and constant along it.
A level must change at the very float at which the op decides otherwise.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tracer.grads.rules.solvers.solutions import graph_from, joined, slope
from tracer.graph import Graph, Node, Value
from tracer.ops.primitives.casts import cast, stop_gradient_op
from tracer.ops.primitives.control.branching import branch
from tracer.ops.primitives.control.loops import carry_count, loop_like
from tracer.ops.primitives.elementwise import keep_op
from tracer.ops.primitives.indexing import ARRAY, setitem_op
from tracer.ops.primitives.shapes import broadcast, filled
from tracer.ops.primitives.sorting import searchsorted_op
from tracer.ops.primitives.subgraphs import run
from tracer.passes.dead_code import remove_dead_code
from tracer.spec import Array, shape_of


def _compared(test: Callable[..., Array]) -> Callable[..., tuple[Array, Array]]:
    return lambda a, b, **_: (test(a, b), a - b)


def _by_sign(x: Array, *_: Array, **attrs: Any) -> tuple[Array, Array]:
    return np.sign(x), x


def _rounded(rounding: Callable[..., Array]) -> Callable[..., tuple[Array, Array]]:
    return lambda x, **_: (rounding(x), x)


def _in_table(table: Array, x: Array, **attrs: Any) -> tuple[Array, Array]:
    place = searchsorted_op(table, x, **attrs)
    below, above = (np.take_along_axis(table, np.clip(i, 0, table.shape[-1] - 1), -1) for i in (place - 1, place))
    return place, x - np.where(x - below < above - x, below, above)


def _in_order(x: Array, axis: int, ranks: slice) -> tuple[Array, Array]:
    """The elements of these ranks keep their places until two of them tie."""
    order = np.moveaxis(np.argsort(x, axis, stable=True), axis, -1)[..., ranks]
    gaps = np.diff(np.take_along_axis(np.moveaxis(x, axis, -1), order, -1))
    return order[..., :-1], gaps


def _extreme(sign: int) -> Callable[..., tuple[Array, Array]]:
    return lambda x, *, axis, **_: _in_order(sign * x, axis, slice(2))


_SWITCHES: dict[str, Callable[..., tuple[Array, Array]]] = {
    **{name: _compared(getattr(np, name)) for name in ("less", "less_equal", "greater", "greater_equal")},
    **dict.fromkeys(("sign", "signbit", "heaviside", "abs_slope", "sided_abs_slope"), _by_sign),
    **{name: _rounded(getattr(np, name)) for name in ("floor", "ceil", "rint", "trunc")},
    **dict.fromkeys(("floor_divide", "remainder"), lambda x, divisor: (x // divisor, x / divisor)),
    "fmod": lambda x, divisor: (abs(x) // abs(divisor), x / divisor),
    **dict.fromkeys(("int", "astype"), _rounded(np.trunc)),
    "round": lambda x, *, decimals: (np.round(x, decimals), x),
    "copysign": lambda _, x: _by_sign(x),
    "tie_share": lambda _, mine, other, share: _by_sign(mine - other),
    "arctan2": lambda y, x: (np.signbit(y) & (x < 0), y),
    "searchsorted": _in_table,
    "argmin": _extreme(1),
    "argmax": _extreme(-1),
    "argsort": lambda x, *, axis, **_: _in_order(x, axis, slice(None)),
}


def _is_switch(node: Node, moving: set[Value]) -> bool:
    if node.op.name not in _SWITCHES or (node.op.name == "astype" and node.outputs[0].dtype.kind not in "iu"):
        return False
    tested = node.inputs[1:3] if node.op.name in ("copysign", "tie_share") else node.inputs
    return any(x in moving and x.dtype.kind == "f" for x in tested) and all(x.dtype.kind != "c" for x in tested)


def switches(graph: Graph, positions: Collection[int], clocks: Collection[int] = ()) -> Graph | None:
    """The graph of the levels and the gaps of the switches that depend on these parameters, if there are any.

    Those that depend only on `clocks` stay where they are, but a solver must not step over them. A table's entries are
    left out there, since it is mostly interpolated.
    """
    return graph.derived(("switches", *positions, None, *clocks), lambda: [_find(graph, positions, clocks)])[0]


def _find(graph: Graph, positions: Collection[int], clocks: Collection[int]) -> Graph | None:
    moving, timed = ({graph.parameters[i] for i in group} for group in (positions, clocks))
    found: list[tuple[Node, Callable[..., Sequence[Array]]]] = []
    for node in graph.nodes:
        reached, ticking = ([i for i, x in enumerate(node.inputs) if x in group] for group in (moving, timed))
        if _is_switch(node, moving) or (node.op is not searchsorted_op and _is_switch(node, timed)):
            found.append((node, lambda *xs, n=node: _SWITCHES[n.op.name](*map(_double, xs), **n.attrs)))
        elif reached or ticking:
            found += [(node, within) for within in _within(node, reached, ticking)]
        moving.update(node.outputs if reached else ())
        timed.update(node.outputs if ticking else ())
    if not found:
        return None
    # Python's `int` hides its operand from derivatives, but the switch still moves with it.
    hidden = {x.outputs[0]: x.inputs[0] for x in graph.nodes if x.op is stop_gradient_op}
    tested = graph.replace(results=tuple(hidden.get(x, x) for node, _ in found for x in node.inputs))

    def measure(args: Sequence[Array]) -> list[Array]:
        values = iter(remove_dead_code(tested).interpret(args))
        pairs = [form(*(next(values) for _ in node.inputs)) for node, form in found]
        levels = [stop_gradient_op(np.nan_to_num(_double(level))) for level, _ in pairs]
        return [joined(levels), joined([broadcast(gap, shape_of(level)) for level, gap in pairs])]

    return graph_from(graph, ("measure", *positions, None, *clocks), measure, graph.parameters)


def _double(x: Array) -> Array:
    return cast(x, float)


def _within(node: Node, reached: Sequence[int], ticking: Sequence[int]) -> list[Callable[..., Sequence[Array]]]:
    """What measures the switches in the graphs that a node holds. Those that are not run are zeros."""
    if node.op.name == "cond":
        groups = [[i - 1 for i in group if i] for group in (reached, ticking)]
        arms = {True: switches(node.attrs["on_true"], *groups), False: switches(node.attrs["on_false"], *groups)}
        return [lambda taken, *xs, x=x, arm=arm: _if(taken == x, arm, xs) for x, arm in arms.items() if arm]
    if node.op.name == "call" and (called := switches(node.attrs["graph"], reached, ticking)):
        return [lambda *xs: run(called, xs)]
    # A loop of unknown length is taken to be an iteration, whose result does not jump with its count.
    if node.op.name == "loop" and node.attrs["most"]:
        body = node.attrs["body"]
        inner = switches(body, *(x and sorted({*x, *range(carry_count(body))}) for x in (reached, ticking)))
        return [lambda *xs: _each_trip(node, inner, xs)] if inner and not body.size_names else []
    return []


def _if(taken: Array, arm: Graph, args: Sequence[Array]) -> Any:
    return branch(taken, lambda: run(arm, args), lambda: [filled(x.shape, 0, float) for x in arm.results])


def _each_trip(node: Node, inner: Graph, inputs: Sequence[Array]) -> Any:
    body, n = node.attrs["body"], carry_count(node.attrs["body"])

    def step(state: Any, trip: Array) -> tuple[Any, Array]:
        args = [*state[0], trip, *inputs[n + 1 :]]
        *carry, goes_on = run(body, args)
        rows = zip(state[1], run(inner, args), strict=True)
        return (carry, [setitem_op(table, row, trip, index=(ARRAY,)) for table, row in rows]), goes_on

    tables = [filled((node.attrs["most"], *x.shape), 0, float) for x in inner.results]
    return loop_like(node.attrs, step, (list(inputs[:n]), tables), inputs[n])[1]


def crossing_slope(
    measure: Graph, before: Sequence[Array], after: Sequence[Array]
) -> Callable[[dict[int, Array]], Array]:
    """From tangents of the arguments `before` a switch to that of its gap. Zero if none lies before `after`."""
    changed = run(measure, before)[0] != run(measure, after)[0]
    is_first = changed & (np.cumsum(changed) == 1)
    return lambda tangents: np.sum(keep_op(slope(measure, before, tangents, result=1), is_first))


def levels_of(measure: Graph) -> Graph:
    return graph_from(measure, "levels", lambda args: run(measure, args)[:1], measure.parameters)
