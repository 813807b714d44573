"""Lowering the ops that hold graphs: calls, branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tracer.engines.native.ir import BOOL, If, Repeat
from tracer.engines.native.lowering.arrays import Elements, Stored
from tracer.engines.native.lowering.elementwise import mapped
from tracer.engines.native.lowering.products import laid_for_reuse
from tracer.engines.native.lowering.scope import Scope, can_hold, is_lowered, lowers
from tracer.graph import Constant, Graph, Node, Value
from tracer.passes import optimise


def _optimised(graph: Graph) -> Graph:
    return graph.derived("for native", lambda: optimise(graph, "native"))


def _all_lowered(node: Node) -> bool:
    def is_whole(graph: Graph) -> bool:
        return all(map(is_lowered, graph.nodes)) and all(map(can_hold, graph.results))

    bodies = (_optimised(attr) for attr in node.attrs.values() if isinstance(attr, Graph))
    return all(body.derived("is lowered", functools.partial(is_whole, body)) for body in bodies)


def _run(scope: Scope, graph: Graph, arguments: Sequence[Elements], donated: Sequence[Stored] = ()) -> list[Elements]:
    """Lower a body where the scope stands. It overwrites nothing outside it but what is donated."""
    inner = Scope(scope.shared, scope.depth)
    inner.owned.update(array.buffer for array in donated)
    results = inner.run(graph, arguments)
    scope.block += inner.block
    return results


def _hoisted(scope: Scope, body: Graph, captures: list[Elements]) -> tuple[Graph, list[Elements]]:
    """Compute once what depends on the captures alone. Gives the rest of the body, and its longer list of captures."""
    fixed = body.parameters[len(body.parameters) - len(captures) :]
    known: set[Value] = set(fixed)
    once: list[Node] = []
    rest: list[Node] = []
    for node in body.nodes:
        is_fixed = not node.may_raise and all(x in known or type(x) is Constant for x in node.inputs)
        (once if is_fixed else rest).append(node)
        known.update(node.outputs if is_fixed else ())
    used = dict.fromkeys([*(x for node in rest for x in node.inputs), *body.results])
    needed = tuple(value for node in once for value in node.outputs if value in used)
    values = [scope.copy(x) if x.cost else x for x in _run(scope, Graph(fixed, tuple(once), needed), captures)]
    products = {x: node for node in rest if node.op.name == "matmul" for x in node.inputs}
    arrays = [
        laid_for_reuse(scope, array, value, products[value]) if value in products else array
        for value, array in zip((*fixed, *needed), (*captures, *values), strict=True)
    ]
    return Graph((*body.parameters, *needed), tuple(rest), body.results), arrays


def _carried(scope: Scope, node: Node, count: int) -> list[Stored]:
    return [scope.writable(x) if node.inputs.count(x) == 1 else scope.copy(scope[x]) for x in node.inputs[:count]]


def _advance(scope: Scope, carries: Sequence[Stored], results: Sequence[Elements]) -> None:
    """Replace all the carries at once. Where it is safe, fusion removes the copies that this takes."""
    buffers = {carry.buffer for carry in carries}
    changes = [
        (carry, scope.copy(result) if result.reads & buffers else result)
        for carry, result in zip(carries, results, strict=True)
        if not (isinstance(result, Stored) and result.buffer is carry.buffer and result.is_whole_buffer)
    ]
    for carry, result in changes:
        scope.assign(carry, result)


@lowers("call", _all_lowered)
def _call(scope: Scope, node: Node) -> list[Elements]:
    return _run(scope, _optimised(node.attrs["graph"]), list(map(scope.settled, node.inputs)))


@lowers("cond", _all_lowered)
def _cond(scope: Scope, node: Node) -> list[Stored]:
    condition, *arguments = map(scope.settled, node.inputs)
    results = [scope.new(value.shape, value.dtype) for value in node.outputs]
    taken = {"on_true": scope.copy(condition), "on_false": scope.copy(mapped(lambda x: ~x, [condition], BOOL))}
    for name, is_taken in taken.items():
        with scope.gathering() as arm:
            for result, array in zip(results, _run(scope, _optimised(node.attrs[name]), arguments), strict=True):
                scope.assign(result, array)
        scope.block.append(If(arm, is_taken.buffer))
    return results


@lowers("scan", _all_lowered)
def _scan(scope: Scope, node: Node) -> list[Stored]:
    count, sequences, length = node.attrs["carries"], node.attrs["sequences"], node.attrs["length"]
    carries = _carried(scope, node, count)
    others = list(map(scope.settled, node.inputs[count:]))
    stacks = [scope.new(value.shape, value.dtype) for value in node.outputs[count:]]
    if not length:
        return [*carries, *stacks]
    body, captures = _hoisted(scope, _optimised(node.attrs["body"]), others[sequences:])
    with scope.loop(length) as trip:
        row = trip * -1 + (length - 1) if node.attrs["reverse"] else trip
        rows = [array.viewed(array.shape[1:], lambda point: [row, *point]) for array in others[:sequences]]
        results = _run(scope, body, [*carries, *rows, *captures], carries)
        for stack, result in zip(stacks, results[count:], strict=True):
            scope.assign(stack.viewed(result.shape, lambda point: [row, *point]), result)
        _advance(scope, carries, results[:count])
    return [*carries, *stacks]


@lowers("while", _all_lowered)
def _while(scope: Scope, node: Node) -> list[Stored]:
    carries = _carried(scope, node, len(node.outputs))
    given = list(map(scope.settled, node.inputs[len(carries) :]))
    body, captures = _hoisted(scope, _optimised(node.attrs["body"]), given)
    goes_on = scope.new((), BOOL)
    with scope.gathering() as trip:
        scope.assign(goes_on, _run(scope, _optimised(node.attrs["test"]), [*carries, *given])[0])
        with scope.gathering() as step:
            _advance(scope, carries, _run(scope, body, [*carries, *captures], carries))
        scope.block.append(If(step, goes_on.buffer))
    scope.block.append(Repeat(trip, goes_on.buffer))
    return carries
