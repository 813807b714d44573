"""The shadows of the ops that hold graphs.

Indices and the conditions on them are computed for real. Where the data decide, both arms count, and every trip.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.engines import executable
from tracer.grads.registry import gradient_of
from tracer.grads.sparsity.rules import INDICES, RULES, Use, dense, shadows_of, tamed
from tracer.grads.sparsity.webs import Shadow, TracedWeb, Web
from tracer.graph import Constant, Graph, Node, Value, graphs_in
from tracer.op import Op
from tracer.ops.primitives.control.bodies import around_loop, reached_through, reached_within
from tracer.ops.primitives.control.branching import branch
from tracer.ops.primitives.control.loops import ENDLESS, carry_count, loop, runs_out
from tracer.ops.primitives.subgraphs import cast_like, closed_graph
from tracer.spec import Array, Shaped, is_inexact
from tracer.tensor import is_traced
from tracer.values import trees

_MOST_EDGES, _FIRST_EDGES, _MOST_TRIPS = 1 << 26, 1 << 22, 1 << 24
_EQUATIONS = {
    "minimum_value": ("lagrangian", 3),
    "implicit": ("residual", 2),
    "integral": ("integrand", 4),
    "trajectory": ("rates", 6),
}
"""The attribute that holds a solution's equation, and the operand from which that takes its captures."""

_INTEGRATED = ("integral", "trajectory")


def _arms(attrs: Attrs) -> tuple[Graph, Graph]:
    return attrs["on_true"], attrs["on_false"]


# What can be told beforehand


def steering(op: Op, attrs: Attrs, count: int, wanted: Sequence[bool] = ()) -> list[bool]:
    """Which of an op's operands an index depends on, or one of the `wanted` results."""
    if op.name == "cond":
        return [any(wanted), *map(any, zip(*(_steering(arm, wanted) for arm in _arms(attrs)), strict=True))]
    if op.name == "loop":
        n = carry_count(attrs["body"])
        flags = [*wanted, *[False] * (count - len(wanted))]
        flags = around_loop(lambda body, given: _steering(body, given[:n]), attrs["body"], flags, n)
        return [a or b for a, b in zip(flags, _steering(attrs["body"], flags[:n]), strict=True)]
    if op.name == "call":
        return _steering(attrs["graph"], wanted)
    if op.name in _EQUATIONS:
        name, first = _EQUATIONS[op.name]
        return [False] * first + _steering(attrs[name], ())[len(attrs[name].parameters) - count + first :]
    return [any(wanted) or i >= INDICES.get(op.name, count) for i in range(count)]


def _steering(graph: Graph, wanted: Sequence[bool]) -> list[bool]:
    def find() -> list[bool]:
        found = {value for value, flag in zip(graph.results, wanted, strict=False) if flag}
        stopped = {node.outputs[0] for node in graph.nodes if node.op.name == "stop_gradient"}
        for node in reversed(graph.nodes):
            if node.op.name == "getitem" and node.inputs[0] in stopped and node.outputs[0] not in found:
                continue
            flags = steering(node.op, node.attrs, len(node.inputs), [x in found for x in node.outputs])
            found.update(value for value, flag in zip(node.inputs, flags, strict=True) if flag)
        return [value in found for value in graph.parameters]

    return graph.derived(("steering", *wanted), find)


def _extended(graph: Graph) -> list[int | None]:
    """For each result, the parameter that it is sure to depend on element by element, if no write is sure."""
    found = {value: i for i, value in enumerate(graph.parameters)}
    for node in graph.nodes:
        sources: Sequence[Value | None] = node.inputs if node.op.name in ("setitem", "add_at", "loop") else ()
        if node.op.name == "cond":
            pairs = zip(*map(_extended, _arms(node.attrs)), strict=True)
            sources = [node.inputs[1 + a] if a is not None and a == b else None for a, b in pairs]
        found.update((value, found[x]) for value, x in zip(node.outputs, sources, strict=False) if x in found)
    return [found.get(value) for value in graph.results]


# Following graphs


def through(web: Web, graph: Graph, args: Sequence[Shadow], is_sure: bool) -> list[Shadow]:
    found = dict(zip(graph.parameters, args, strict=True))

    def read(value: Value) -> Shadow:
        return Shadow(value.shape, (), value.data) if type(value) is Constant else found[value]

    for node in graph.nodes:
        if node.outputs:
            found.update(zip(node.outputs, _of_node(web, node, list(map(read, node.inputs)), is_sure), strict=True))
    return list(map(read, graph.results))


def _of_node(web: Web, node: Node, inputs: list[Shadow], is_sure: bool) -> list[Shadow]:
    if any(x.value is None for x in inputs):
        return applied(web, node.op, gradient_of(node.op), inputs, node.attrs, node.outputs, is_sure)
    values = [cast_like(x.value, like) for x, like in zip(inputs, node.inputs, strict=True)]
    if "index" in node.attrs and not is_sure:
        first = INDICES[node.op.name]
        values[first:] = tamed(inputs[0].shape, node.attrs["index"], values[first:])
    results = node.op(*values, **node.attrs)
    return [
        Shadow(like.shape, (), x)
        for x, like in zip(results if node.op.multiple else [results], node.outputs, strict=True)
    ]


def applied(
    web: Web,
    op: Op,
    gradient: Any,
    inputs: Sequence[Shadow],
    attrs: Attrs,
    results: Sequence[Shaped],
    is_sure: bool = True,
) -> list[Shadow]:
    given = inputs
    inputs = [x._replace(parts=()) if gradient and gradient.needs(i) is None else x for i, x in enumerate(given)]
    use = Use(op, gradient, inputs, attrs, results, is_sure)
    is_flat = not (any(x.parts for x in inputs) and any(is_inexact(x.dtype) for x in results))
    if web.jumps is not None and not graphs_in(attrs):
        without_slope = (x for x, kept in zip(given, inputs, strict=True) if is_flat or not kept.parts)
        web.link(web.jumps, [part for x in without_slope for part in x.parts])
    if is_flat and op.name not in ("cond", "loop", "call"):
        return [Shadow(x.shape) for x in results]
    if any(graph.applies({"measure"}) for graph in graphs_in(attrs)):
        use = use._replace(gradient=None)  # its shapes change from trip to trip
    found = zip(shadows_of(web, use), results, strict=True)
    return [x if is_inexact(like.dtype) else x._replace(parts=()) for x, like in found]


def _packed(web: Web, shadows: Sequence[Shadow], likes: Sequence[Value], hidden: Sequence[bool]) -> list[Array]:
    """As one array each, for a branch to give or a loop to carry."""
    return [
        cast_like(x.value, like) if not is_hidden else web.whole(x) if is_inexact(like.dtype) else None
        for x, like, is_hidden in zip(shadows, likes, hidden, strict=False)
    ]


def _unpacked(arrays: Sequence[Array], likes: Sequence[Value], hidden: Sequence[bool]) -> list[Shadow]:
    return [
        Shadow(like.shape, () if x is None else (x,)) if is_hidden else Shadow(like.shape, (), x)
        for x, like, is_hidden in zip(arrays, likes, hidden, strict=False)
    ]


def _cond(web: Web, use: Use) -> list[Shadow]:
    (condition, *args), (yes, no) = use.inputs, _arms(use.attrs)
    if condition.value is None:
        # Merging two large arrays would cost too much. So the second arm goes on from what the first has added.
        first, extended = through(web, yes, args, False), _extended(yes)
        shared = {
            a: k for k, (a, b) in enumerate(zip(extended, _extended(no), strict=True)) if a is not None and a == b
        }
        args = [first[shared[i]] if i in shared and x.value is None else x for i, x in enumerate(args)]
        return [
            b._replace(value=None) if k in shared.values() and args[extended[k]] is a else web.union(b.shape, [a, b])  # type: ignore[index]
            for k, (a, b) in enumerate(zip(first, through(web, no, args, False), strict=True))
        ]
    hidden: Any = reached_through("cond", use.attrs, [x.value is None for x in use.inputs])
    if not (is_traced(condition.value) and isinstance(web, TracedWeb)):
        found = through(web, yes if condition.value else no, args, use.is_sure)
        return [x._replace(value=None) if is_hidden else x for x, is_hidden in zip(found, hidden, strict=True)]

    def arm(graph: Graph, state: Any) -> Any:
        web.state = state
        return _packed(web, through(web, graph, args, use.is_sure), yes.results, hidden), web.state

    results, web.state = branch(condition.value, lambda x: arm(yes, x), lambda x: arm(no, x), web.state)
    return _unpacked(results, yes.results, hidden)


def _loop(web: Web, use: Use) -> Any:
    body, n = use.attrs["body"], carry_count(use.attrs["body"])
    hidden, is_steered = reached_within(body, [x.value is None for x in use.inputs])
    is_counted, count, most = not is_steered, use.inputs[n].value, use.attrs["most"]
    # One that the program may never reach need not end.
    is_counted &= use.is_sure or most is not None or runs_out(body)
    if not is_counted and not (most is not None and most <= _MOST_TRIPS and any(_steering(body, ())[: n + 1])):
        return _any_number_of_trips(web, use)
    if not isinstance(web, TracedWeb):
        return _compiled(web, use)
    is_sure, extended = use.is_sure and is_counted, _extended(body)

    def trip(state: Any, number: Array) -> tuple[Any, Array]:
        old, web.state = _unpacked(state[0], body.parameters, hidden), state[1]
        *new, goes_on = through(web, body, [*old, Shadow((), (), number), *use.inputs[n + 1 :]], is_sure)
        for i in range(0 if is_sure else n):
            new[i] = new[i] if extended[i] == i or not hidden[i] else web.union(new[i].shape, [old[i], new[i]])
        return (_packed(web, new, body.parameters, hidden), web.state), True if goes_on.value is None else goes_on.value

    start = _packed(web, use.inputs[:n], body.parameters, hidden), web.state
    results, web.state = loop(trip, start, most if count is None else count, most)
    return [x if is_counted else x._replace(value=None) for x in _unpacked(results, body.parameters, hidden)]


def _any_number_of_trips(web: Web, use: Use) -> list[Shadow]:
    """Each carry is a joint that depends on its start and on its next value, which closes a circle."""
    body, n = use.attrs["body"], carry_count(use.attrs["body"])
    carries = [Shadow(x.shape, (web.joints(x.shape),) if is_inexact(x.dtype) else ()) for x in body.parameters[:n]]
    results = through(web, body, [*carries, Shadow(()), *use.inputs[n + 1 :]], False)
    for carry, start, result in zip(carries, use.inputs, results, strict=False):
        for joints in carry.parts:
            web.link(joints, [*start.parts, *result.parts])
    return carries


def _edges_in(graph: Graph) -> int:
    """A rough guess, at how many a run of it makes."""
    total = 0
    for node in graph.nodes:
        inner = sum(map(_edges_in, node.subgraphs))
        written = node.inputs[1:2] if node.op.name in ("setitem", "add_at") else () if inner else node.outputs
        total += inner * (node.attrs.get("most", 1) or 16) + 2 * sum(x.size for x in written)
    return total


def _compiled(web: Web, use: Use) -> Any:
    """The outermost loop: its shadow is traced, and run by an engine."""
    given = [(x.parts, x.value if np.ndim(x.value) else None) for x in use.inputs]

    def run(room: int) -> Any:
        def shadow(first: Array, *arrays: Any) -> Any:
            inner = TracedWeb(first, web.is_second_order, room)
            inner.jumps = web.jumps
            inputs = [
                Shadow(x.shape, a, x.value if b is None else b) for x, (a, b) in zip(use.inputs, arrays, strict=True)
            ]
            return [x[1:] for x in _loop(inner, use._replace(inputs=inputs))], inner.state

        graph = closed_graph(shadow, args := (np.int64(web.used), *given), "shadow")
        with np.errstate(all="ignore"):
            return graph.out_structure.unflatten(executable(graph, "auto")(*trees.leaves(args)))  # type: ignore[union-attr]

    count = use.inputs[carry_count(use.attrs["body"])].value
    trips = use.attrs["most"] or (count if count is not None and count < ENDLESS else 1024)
    found, (used, table, count) = run(min(int(trips) * _edges_in(use.attrs["body"]), _FIRST_EDGES) + 1)
    if count > _MOST_EDGES:
        return dense(web, use)
    if count > len(table):
        found, (used, table, count) = run(int(count))
    web.used = int(used)
    web.edges.append(table[:count])
    return [Shadow(like.shape, *x) for x, like in zip(found, use.results, strict=True)]


def _solution(web: Web, use: Use) -> Shadow:
    """It depends on just what its equation reads."""
    name, first = _EQUATIONS[use.op.name]
    graph, captures = use.attrs[name], use.inputs[first:]
    own = [Shadow(x.shape) for x in graph.parameters[: len(graph.parameters) - len(captures)]]
    outer, others = web.jumps, list(use.inputs[:first])
    if use.op.name in _INTEGRATED:
        web.jumps = web.joints(())
        others.append(Shadow((), (web.jumps,)))
    read = through(web, graph, [*own, *captures], False)[0]
    web.jumps = outer
    found = read if use.attrs.get("independent") else web.hub([read, *others])
    web.interact(found, found)
    return found


RULES.update(
    dict.fromkeys(_EQUATIONS, _solution),
    cond=_cond,
    loop=_loop,
    call=lambda web, use: [x._replace(value=None) for x in through(web, use.attrs["graph"], use.inputs, use.is_sure)],
)
