"""A body's VJP in two halves: one that runs with the body and gives a record, and one that takes that record later.

The record holds just what the rules read, less what is cheap to compute again. So a trip that reads one element of a
large carried array keeps that element, and the cotangent of that array is updated in place.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.grads.cotangents import Masked, split
from tracer.grads.rules.control.activity import flagged, origins, varying_values
from tracer.grads.rules.subgraphs import with_mask
from tracer.grads.tape import TapeContext
from tracer.graph import Constant, Graph, Node, Value
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.control.rewinding import pop_op, push_op
from tracer.ops.primitives.shapes import broadcast, zeros_for
from tracer.ops.primitives.subgraphs import closed_graph, replacements, run
from tracer.passes import optimise
from tracer.spec import Array, Shaped, shaped
from tracer.tensor import detach
from tracer.values import trees
from tracer.values.sizes import at_most, names_in

_SMALL = 256  # bytes
_CHEAP = frozenset(
    """
    add subtract multiply negative positive square absolute sign astype item where keep maximum minimum copy
    less less_equal greater greater_equal equal not_equal logical_and logical_or logical_not bitwise_and bitwise_or
    invert getitem reshape transpose broadcast_to stack concatenate iota stop_gradient real imag conjugate
    """.split()
)
_NEVER_AGAIN = frozenset({"loop", "cond", "call", "rewind", "measure", push_op.name, pop_op.name})


class Style(NamedTuple):
    masks: bool
    nests: bool
    """Whether inner loops and branches keep records too. If not, their inputs are kept and they run again."""
    room: int | None
    """The bytes at which a stack overflows."""


class Nested(NamedTuple):
    """What an inner loop or branch is told, as its attribute `nested`, so that it keeps records of its own."""

    style: Style
    carried: frozenset[int]
    """The inputs that are large and change from trip to trip, and so cannot be kept."""


class Halves(NamedTuple):
    forward: Graph
    """Takes the parameters. Gives the results, and then the record."""
    backward: Graph
    """Takes the `kept` parameters, the record, the seeds and the totals. Gives the wanted cotangents."""
    kept: tuple[int, ...]
    record: tuple[Value, ...]

    def run_forward(self, args: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        results = run(self.forward, args)
        return results[: len(results) - len(self.record)], results[len(results) - len(self.record) :]

    def run_backward(self, args: Sequence[Array], record: Sequence[Array], *cotangents: Sequence[Any]) -> list[Any]:
        results = run(self.backward, [*(args[i] for i in self.kept), *record, *trees.leaves(cotangents)])
        return self.backward.out_structure.unflatten(results)  # type: ignore[union-attr, return-value]

    def popped(self, stack: Array) -> tuple[Array, list[Array]]:
        if not self.record:
            return stack, []
        rest, *record = pop_op(stack, specs=tuple(value.spec for value in self.record))
        return rest, record


def pushed(stack: Array, record: Sequence[Array], style: Style) -> Array:
    return push_op(stack, *record, room=style.room) if record else stack


def uniform(cotangent: Any, like: Shaped, masks: bool) -> Any:
    """A cotangent in the one form that every trip and every arm gives."""
    value, _ = split(cotangent)
    value = zeros_for(like) if value is None else broadcast(cast(value, like.dtype), like.shape)
    return Masked(value, broadcast(with_mask(cotangent, like).live, like.shape)) if masks else value


def nbytes(values: Collection[Shaped]) -> int:
    return sum(at_most(value.size) * value.dtype.itemsize for value in values)


class Wanted(NamedTuple):
    """Positions among a body's parameters, but for `seeded`."""

    cotangents: tuple[int, ...]
    seeded: tuple[int, ...]
    """The results that have cotangents."""
    summed: tuple[int, ...]
    """Those whose cotangents are added to a total that is given."""
    carried: frozenset[int]
    """Those that are gone by the time of the backward half, which can have any other for nothing."""
    fixed: frozenset[int]
    """Those that are the same on every trip, so that what is computed from them is computed once."""


def halves(body: Graph, wanted: Wanted, style: Style) -> Halves:
    return body.derived(("halves", wanted, style, replacements.get()), lambda: _halves(body, wanted, style))


def _halves(body: Graph, wanted: Wanted, style: Style) -> Halves:
    told = _with_nesting(body, wanted, style) if style.nests else body

    def both(args: Sequence[Array], seeds: Sequence[Any], totals: Sequence[Any]) -> Any:
        with TapeContext(masks=style.masks) as tape:
            inputs = [tape.follow(x, style.masks) if i in wanted.cotangents else x for i, x in enumerate(args)]
            results = told.interpret(inputs)
        ends = [*(results[i] for i in wanted.seeded), *(inputs[i] for i in wanted.summed)]
        pulled = tape.backward(ends, [*seeds, *totals], [inputs[i]._spec for i in wanted.cotangents], keep=False)
        likes = (shaped(args[i]) for i in wanted.cotangents)
        return list(map(detach, results)), [uniform(*pair, style.masks) for pair in zip(pulled, likes, strict=True)]

    def example(value: Value) -> Any:
        spec = Shaped(value.shape, value.dtype)
        return Masked(spec, Shaped(value.shape, np.dtype(bool))) if style.masks else spec

    seeds, totals = [body.results[i] for i in wanted.seeded], [body.parameters[i] for i in wanted.summed]
    joint = closed_graph(
        both, (list(body.parameters), list(map(example, seeds)), list(map(example, totals))), body.name
    )
    return _split(_with_blank_outputs(optimise(joint, "")), len(body.parameters), len(body.results), wanted)


def _with_nesting(body: Graph, wanted: Wanted, style: Style) -> Graph:
    sources, followed = origins(body, through_views=True), varying_values(body, flagged(body, wanted.cotangents))

    def told(node: Node) -> Node:
        if node.op.name not in ("loop", "cond") or node.attrs.get("checkpoint") or followed.isdisjoint(node.inputs):
            return node
        changing = (i for i, x in enumerate(node.inputs) if not sources.get(x, frozenset()).isdisjoint(wanted.carried))
        large = frozenset(i for i in changing if nbytes([node.inputs[i]]) > _SMALL)
        return node.replace(attrs=node.attrs | {"nested": Nested(style, large)})

    return body.replace(nodes=tuple(map(told, body.nodes)))


def _with_blank_outputs(joint: Graph) -> Graph:
    """Going back through a loop does not depend on an array that it only fills, so that need not be recorded."""

    def blanked(node: Node) -> Node:
        if node.op.name != "rewind":
            return node
        body, inputs = node.attrs["body"], list(node.inputs)
        for i, x in enumerate(inputs[: len(body.results) - 1]):
            if _is_only_filled(body, i):
                inputs[i] = Constant(np.broadcast_to(np.zeros((), x.dtype), x.shape))
        return node.replace(inputs=tuple(inputs))

    return joint.replace(nodes=tuple(map(blanked, joint.nodes)))


def _is_only_filled(body: Graph, position: int) -> bool:
    array = body.parameters[position]
    if not array.shape or names_in(array.shape):
        return False
    for node in body.nodes:
        if places := [i for i, x in enumerate(node.inputs) if x is array]:
            is_update = node.op.name in ("setitem", "add_at") and places == [0]
            is_carried = node.op.name == "loop" and len(places) == 1 and places[0] < len(node.outputs)
            if not (is_update or (is_carried and _is_only_filled(node.attrs["body"], places[0]))):
                return False
            if array in body.results or sum(array in other.inputs for other in body.nodes) > 1:
                return False
            array = node.outputs[places[0]]
    return [i for i, x in enumerate(body.results) if x is array] == [position]


def _split(joint: Graph, parameters: int, results: int, wanted: Wanted) -> Halves:
    given, late = joint.parameters[:parameters], set(joint.parameters[parameters:])
    early_nodes: list[Node] = []
    late_nodes: list[Node] = []
    for node in joint.nodes:
        is_early = late.isdisjoint(node.inputs)
        (early_nodes if is_early else late_nodes).append(node)
        late.update(() if is_early else node.outputs)
    primal, cotangents = joint.results[:results], joint.results[results:]
    late_nodes = _needed(late_nodes, cotangents)
    read = [x for x in (*(x for node in late_nodes for x in node.inputs), *cotangents) if x not in late]
    read += [node.inputs[0] for node in early_nodes if node.op.name == "measure"]
    again, needed = _to_compute_again(early_nodes, read, given, primal, wanted)
    # A capture that would be recorded whole is better kept once.
    kept = tuple(i for i, x in enumerate(given) if x in needed and (i not in wanted.carried or i in wanted.fixed))
    record = tuple(x for x in needed if x not in {given[i] for i in kept})
    forward = Graph(given, tuple(_needed(early_nodes, (*primal, *record), True)), (*primal, *record), joint.name)
    inputs = (*(given[i] for i in kept), *record, *joint.parameters[parameters:])
    structure = joint.out_structure and joint.out_structure.children()[1]
    backward = Graph(inputs, (*again, *late_nodes), cotangents, f"{joint.name}_backward", out_structure=structure)
    return Halves(forward, backward, kept, record)


def _needed(nodes: Sequence[Node], results: Sequence[Value], checks: bool = False) -> list[Node]:
    """The nodes that the results need, and with `checks` those of the body itself that may raise."""
    needed, kept = set(results), []
    for node in reversed(nodes):
        is_own = node.op.name == "measure" or not (node.source and node.source.backward)
        is_check = checks and node.may_raise and is_own
        if is_check or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def _to_compute_again(
    nodes: Sequence[Node], read: Sequence[Value], given: Sequence[Value], primal: Sequence[Value], wanted: Wanted
) -> tuple[list[Node], list[Value]]:
    """The nodes to repeat, and the values to start from. A node is repeated if that makes the record no larger."""
    free = {x for i, x in enumerate(given) if i not in wanted.carried}
    fixed = {x for i, x in enumerate(given) if i in wanted.fixed} & free
    cheap, of_body = set(), set(_needed(nodes, primal))
    for node in nodes:
        if node.op.name not in _NEVER_AGAIN:
            inputs = {x for x in node.inputs if type(x) is not Constant}
            is_fixed = bool(wanted.fixed) and inputs <= fixed and not node.size_names
            fixed.update(node.outputs if is_fixed else ())
            if is_fixed or node.op.name in _CHEAP or node not in of_body:
                cheap.add(node)
                free.update(node.outputs if inputs <= free else ())
    needed, again = {x: None for x in read if type(x) is not Constant}, []
    for node in reversed(nodes):
        if node.op.name == "measure":
            again.append(node)
        elif node in cheap and (outputs := [x for x in node.outputs if x in needed]):
            sources = dict.fromkeys(x for x in node.inputs if type(x) is not Constant)
            if nbytes([x for x in sources if x not in needed and x not in free]) <= nbytes(outputs):
                again.append(node)
                needed.update(sources)
                for value in outputs:
                    del needed[value]
    return again[::-1], list(needed)
