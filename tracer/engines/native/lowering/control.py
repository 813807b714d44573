"""Lowering the ops that hold graphs: calls, branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

from tracer.engines.interface import loops_in
from tracer.engines.native.ir import BOOL, INT, Buffer, If, Index, Position, Repeat, Store, computed, load
from tracer.engines.native.lowering.arrays import Counted, Elements, Filled, Stored, as_index
from tracer.engines.native.lowering.callbacks import can_call_back
from tracer.engines.native.lowering.elementwise import mapped
from tracer.engines.native.lowering.products import laid_for_reuse
from tracer.engines.native.lowering.ragged import extents_in, is_ragged, with_extents
from tracer.engines.native.lowering.scalars import checked
from tracer.engines.native.lowering.scope import Scope, can_hold, is_lowered, lowers
from tracer.engines.native.lowering.swaps import WORTH_SWAPPING
from tracer.graph import Constant, Graph, Node, Value
from tracer.passes import optimise
from tracer.passes.expansion import Caution, expanded


def _optimised(graph: Graph) -> Graph:
    return graph.derived("for native", lambda: with_extents(optimise(graph, "native")))


def _on_numpy(body: Graph) -> frozenset[Node]:
    return body.derived("on numpy", lambda: frozenset(node for node in body.nodes if not is_lowered(node)))


def _all_lowered(node: Node) -> bool:
    """Or called back."""

    def is_whole(graph: Graph) -> bool:
        values = (*graph.results, *(x for node in _on_numpy(graph) for x in (*node.inputs, *node.outputs)))
        return all(map(can_call_back, _on_numpy(graph))) and all(map(can_hold, values))

    bodies = list(map(_optimised, node.subgraphs))
    return all(body.derived("is lowered", functools.partial(is_whole, body)) for body in bodies)


def _run(
    scope: Scope, graph: Graph, arguments: Sequence[Elements], donated: Sequence[Stored] = ()
) -> tuple[list[Elements], set[Buffer]]:
    """Lower a body where the scope stands. It overwrites nothing outside it but what is donated.
    Gives its results, and the buffers that are its own."""
    inner = Scope(scope.shared, scope.depth)
    inner.owned.update(array.buffer for array in donated)
    results = inner.run(graph, arguments, _on_numpy(graph))
    scope.block += inner.block
    return results, inner.owned


def _can_run_early(node: Node) -> bool:
    """The loop may make no trip, or fail a check first. So what runs ahead of it must not raise, and must end."""
    may_not_end = any(loop.attrs["most"] is None for loop in loops_in(node))
    return not (node.may_raise or may_not_end or extents_in(node) or node.size_names)


def _hoisted(scope: Scope, body: Graph, captures: list[Elements]) -> tuple[Graph, list[Elements]]:
    """Compute once what depends on the captures alone. Gives the rest of the body, and its longer list of captures."""
    fixed = body.parameters[len(body.parameters) - len(captures) :]
    known: set[Value] = set(fixed)
    once: list[Node] = []
    rest: list[Node] = []
    for node in body.nodes:
        is_fixed = all(x in known or type(x) is Constant for x in node.inputs) and _can_run_early(node)
        (once if is_fixed else rest).append(node)
        known.update(node.outputs if is_fixed else ())
    used = dict.fromkeys([*(x for node in rest for x in node.inputs), *body.results])
    needed = tuple(value for node in once for value in node.outputs if value in used)
    values = [scope.copy(x) if x.cost else x for x in _run(scope, Graph(fixed, tuple(once), needed), captures)[0]]
    products = {x: node for node in rest if node.op.name == "matmul" and is_lowered(node) for x in node.inputs}
    arrays = [
        laid_for_reuse(scope, array, value, products[value]) if value in products else array
        for value, array in zip((*fixed, *needed), (*captures, *values), strict=True)
    ]
    return Graph((*body.parameters, *needed), tuple(rest), body.results), arrays


def _taken_over(scope: Scope, node: Node, value: Value) -> Stored:
    return scope.writable(value) if node.inputs.count(value) == 1 else scope.copy(scope[value])


def _is_in(result: Elements, place: Stored) -> bool:
    return isinstance(result, Stored) and result.buffer is place.buffer and result.is_whole_buffer


def _replace(scope: Scope, places: Sequence[Stored], results: Sequence[Elements], spare: Collection[Buffer]) -> None:
    """Overwrite all the places at once. `spare` buffers are not needed afterwards. Where it is safe, fusion removes
    the copies that this takes."""
    buffers, moves, changes = {place.buffer for place in places}, {}, []
    taken = {place.buffer for place, result in zip(places, results, strict=True) if _is_in(result, place)}
    for place, result in zip(places, results, strict=True):
        is_large = place.size >= WORTH_SWAPPING and not is_ragged(place.shape)
        source = result.buffer if isinstance(result, Stored) and result.is_whole_buffer else None
        if source is place.buffer:
            continue
        if is_large and source is not None and source not in taken and (source in spare or source in buffers):
            moves[place.buffer] = source
            taken.add(source)
        elif result.reads.isdisjoint(buffers):
            changes.append((place, result))
        elif is_large:
            moves[place.buffer] = scope.copy(result).buffer
        else:
            changes.append((place, scope.copy(result)))
    # A place whose memory moves to another gets new memory, which is filled once it has that.
    late = [(x, scope.copy(y) if y.reads else y) for x, y in changes if x.buffer in moves.values()]
    for place, result in changes:
        if place.buffer not in moves.values():
            scope.assign(place, result)
    scope.block += scope.shared.swaps.moving(moves)
    for place, result in late:
        scope.assign(place, result)


@lowers("call", _all_lowered)
def _call(scope: Scope, node: Node) -> list[Elements]:
    return _run(scope, _optimised(node.attrs["graph"]), list(map(scope.settled, node.inputs)))[0]


@lowers("cond", _all_lowered, ragged=True)
def _cond(scope: Scope, node: Node) -> list[Stored]:
    """An array that dies here is the arms' to update, and then holds a result if either leaves one in it."""
    kinds = {(x.shape, x.dtype) for x in node.outputs if x.shape}
    dying = [x for x in node.inputs[1:] if (x.shape, x.dtype) in kinds and scope.owns_dying(x)]
    donated = {x: scope.writable(x) for x in dying if node.inputs.count(x) == 1}
    condition, *arguments = map(scope.settled, node.inputs)
    taken = {"on_true": scope.copy(condition), "on_false": scope.copy(mapped(lambda x: ~x, [condition], BOOL))}
    arms = []
    for name in taken:
        with scope.gathering() as arm:
            arms.append((arm, *_run(scope, _optimised(node.attrs[name]), arguments, list(donated.values()))))
    places, free = [], list(donated.values())
    for value, *results in zip(node.outputs, *(results for _, results, _ in arms), strict=True):
        fitting = (x for x in free if x.shape == value.shape and any(_is_in(result, x) for result in results))
        places.append(next(fitting, None) or scope.new(value.shape, value.dtype))
        free = [x for x in free if x is not places[-1]]
    for (arm, results, spare), is_taken in zip(arms, taken.values(), strict=True):
        with scope.gathering() as ending:
            _replace(scope, places, results, spare)
        scope.block += [If([*arm, *ending], is_taken.buffer)] if arm or ending else []
    return places


@lowers("loop", _all_lowered, ragged=True)
def _loop(scope: Scope, node: Node) -> list[Stored]:
    n, graph = len(node.outputs), _optimised(node.attrs["body"])
    carries = [_taken_over(scope, node, value) for value in node.inputs[:n]]
    count, *given = map(scope.settled, node.inputs[n:])
    stop, most = as_index(count), 2**62 if node.attrs["most"] is None else node.attrs["most"]
    if (most := most if stop is None else min(most, stop.bounds[1])) <= 0:
        return carries
    stop = stop or computed(scope.copy(mapped(lambda x: x.min(most), [count], INT)).at([]), most + 1)
    body, captures = _hoisted(scope, graph, given)

    def trip(number: Index, goes_on: Stored | None = None) -> None:
        start, pushes = len(scope.block), len(scope.shared.rooms)
        (*results, flag), spare = _run(scope, body, [*carries, Counted((), INT, number), *captures], carries)
        if goes_on is not None:
            scope.assign(goes_on, flag)
        _replace(scope, carries, results, spare)
        if len(scope.shared.rooms) > pushes and not node.attrs.get("stacks"):  # what a trip has pushed dies with it
            top = scope.new((), INT)
            scope.block[start:start] = top.stores([], load(scope.shared.top))
            scope.block.append(Store(scope.shared.top, Index(), top.at([])))

    if isinstance(flag := body.results[-1], Constant) and flag.data:
        with scope.loop(most, **{"stop": stop} if stop.terms else {}) as number:
            trip(number)
        return carries
    made, goes_on = scope.copy(Filled((), INT, 0)), scope.new((), BOOL)
    scope.store(goes_on, [], Position(stop) > 0)
    with scope.gathering() as trips:
        trip(computed(scope.copy(made).at([]), most), goes_on)
        scope.store(made, [], made.at([]) + 1)
        scope.store(goes_on, [], goes_on.at([]) & (made.at([]) < Position(stop).min(most)))
    scope.block.append(If([Repeat(trips, goes_on.buffer)], goes_on.buffer))
    return carries


@lowers("measure")
def _measure(scope: Scope, node: Node) -> tuple[()]:
    size, length = node.attrs["size"], as_index(given := scope[node.inputs[0]])
    if length is None or not 0 <= length.bounds[0] <= length.bounds[1] <= int(size):
        valid = mapped(lambda n: checked((n >= 0) & (n <= int(size)), n), [given], INT)
        length = computed(scope.copy(valid).at([]), size + 1)
    scope.shared.lengths[size.name] = length
    return ()


def _can_rewind(node: Node) -> bool:
    """The kernel expands it again, together with its loop. The costly part, the body's VJP, is kept with the body."""
    return all(map(is_lowered, expanded(Graph(node.inputs, (node,), node.outputs), Caution()).nodes))


lowers("rewind", _can_rewind)(None)  # a kernel's are expanded before it is lowered
