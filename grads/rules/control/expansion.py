"""Replacing each `rewind` by two sweeps, within a budget of memory. The first takes the place of the loop itself.

Where the records would be too large, the loop is cut into stretches. The outer loop over those records only the
carries, and the VJP of each stretch is another `rewind`, which is expanded in turn.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.grads.cotangents import Masked
from tracer.grads.rules.control.activity import active_in_loop
from tracer.grads.rules.control.halves import Style, nbytes, uniform
from tracer.grads.rules.control.rewinding import loop_attrs, operands
from tracer.grads.rules.control.sweeps import Sweeps, Trail
from tracer.graph import Constant, Graph, Node, Value
from tracer.ops.primitives.assumptions import assume_op
from tracer.ops.primitives.casts import item_op
from tracer.ops.primitives.control.bodies import body_of
from tracer.ops.primitives.control.loops import COUNTER, carry_count, loop_like, loop_op, runs_out
from tracer.ops.primitives.control.rewinding import rewind_op
from tracer.ops.primitives.subgraphs import replacements, run
from tracer.passes.expansion import EXPANSIONS, NO_MASKS, Caution, expanded
from tracer.passes.rewriting import Rewriter, rewrite
from tracer.settings import config
from tracer.spec import Array
from tracer.symbolic.bodies import trace_body
from tracer.values import trees
from tracer.values.snapshots import same_bytes

_ASSUMED_TRIPS = (2**3, 2**12, 2**24, 2**36)
"""For a count that is not known, after so many overflows. After the last one, stacks have no limit."""
_FIXED_TRIPS, _FIXED_BYTES = 2**20, 8 << 20
"""Without stacks: the most trips of such a loop that the engine answers itself, and what a level may allocate."""
_SHORTEST = 32  # trips in a stretch that memory has forced
_PASS_NANS = frozenset(
    "add subtract multiply divide negative keep where sum reshape transpose broadcast_to getitem setitem add_at "
    "stack concatenate item copy zero_wins".split()
)
"""Ops that either pass a NaN on, or do not depend on it."""


class _Reversal:
    """The plan for one `rewind`."""

    def __init__(self, attrs: Attrs, caution: Caution) -> None:
        self.attrs, self._caution = attrs, caution
        self._assumed = _ASSUMED_TRIPS[min(caution.overflows, len(_ASSUMED_TRIPS) - 1)]
        self._active = active_in_loop(attrs, attrs["asked"], attrs["seeded"])
        self._stretches: list[int] = []
        attrs = loop_attrs(attrs)
        is_bounded = None not in (attrs["most"], *(x.attrs.get("most", 0) for x in attrs["body"].walk()))
        room = None if is_bounded or caution.overflows >= len(_ASSUMED_TRIPS) else config.loop_memory
        self._budget = config.loop_memory if caution.stacks or attrs["most"] is not None else _FIXED_BYTES
        if not caution.stacks and attrs["most"] is None:
            attrs["most"] = _FIXED_TRIPS
        self.sweeps = self._sweeps(attrs, Style(caution.masks, caution.stacks, room))
        if (
            attrs.get("checkpoint") is not False
            and self.sweeps.bytes_per_trip(self._assumed) * _SHORTEST > self._budget
        ):
            self.sweeps = self._sweeps(attrs, self.sweeps.style._replace(nests=False))
        while stretch := self._stretch():
            self._stretches.append(stretch)
            self.sweeps = self._sweeps(
                _in_stretches(self.sweeps.attrs, stretch), self.sweeps.style._replace(nests=False)
            )

    def _sweeps(self, attrs: Attrs, style: Style) -> Sweeps:
        return Sweeps(attrs, self._active, style, stacks=self._caution.stacks)

    def _stretch(self) -> int | None:
        """How many trips to go back through at a time, if not all."""
        attrs, each = self.sweeps.attrs, self.sweeps.bytes_per_trip(self._assumed)
        trips, forced = attrs["most"], attrs.get("checkpoint")
        if trips is None:
            trips = -(-self._assumed // math.prod(self._stretches))
        if forced:
            return math.isqrt(trips) if trips > 3 else None
        if forced is False or trips * each <= self._budget / (1 + bool(self._stretches)) or trips <= _SHORTEST:
            return None
        carries = nbytes(attrs["body"].results)
        return max(min(math.isqrt(trips * carries // each), self._budget // 4 // each), _SHORTEST)

    def _inputs(self, inputs: Sequence[Array]) -> list[Array]:
        """A loop over stretches counts those, and takes the count of the loop within as one more capture."""
        n, inputs = carry_count(self.attrs["body"]), list(inputs)
        for stretch in self._stretches:
            inputs[n:] = [(inputs[n] + (stretch - 1)) // stretch, *inputs[n + 1 :], inputs[n]]
        return inputs

    def forward(self, *inputs: Array) -> tuple[list[Array], Trail]:
        results, trail = self.sweeps.forward(self._inputs(inputs))
        if not self._caution.stacks and self.attrs["most"] is None:
            assume_op(trail.trips < self.sweeps.attrs["most"], reason="it makes more trips than the engine can record")
        return results, trail

    def backward(self, masks_leave: bool, trail: Trail, *args: Array) -> list[Array]:
        """`masks_leave` says that what reads the masks is out of sight."""
        attrs, (inputs, values, lives) = self.attrs, operands(args, self.attrs)
        seeds = dict(zip(attrs["seeded"], map(Masked, values, lives), strict=True))
        pulled = self.sweeps.backward(self._inputs(inputs), trail, seeds, lambda _: None)
        found = {i: uniform(pulled.get(i), attrs["body"].parameters[i], masks=True) for i in attrs["asked"]}
        if not self._caution.masks:
            # Masks only keep a zero from turning into NaN. So without them, all else comes out the same.
            _assume_no_nans(*(x.value for x in found.values()))
            for i in set(attrs["fragile"]) & pulled.keys() if masks_leave else ():
                assume_op(np.all(found[i].value != 0), reason=NO_MASKS)
        return [*(x.value for x in found.values()), *(found[i].live for i in attrs["fragile"])]


def _assume_no_nans(*values: Array) -> None:
    for value in values:
        if value.dtype.kind in "fc":
            assume_op(np.all(value == value), reason=NO_MASKS)


def _in_stretches(attrs: Attrs, stretch: int) -> Attrs:
    body, n = attrs["body"], carry_count(attrs["body"])

    def one(*args: Array) -> list[Array]:
        first, count = args[n] * stretch, args[-1]

        def step(state: Any, trip: Array) -> tuple[Any, Array]:
            *carry, goes_on = run(body, [*state[0], first + trip, *args[n + 1 : -1]])
            return (carry, np.logical_and(goes_on, True) if ends_early else None), goes_on

        ends_early, trips = not runs_out(body), item_op(np.minimum(count - first, stretch))
        start = list(args[:n]), np.True_ if ends_early else None
        carry, goes_on = loop_like(attrs, step, start, trips, most=stretch, checkpoint=None)
        return [*carry, goes_on if ends_early else True]

    most = attrs["most"] and -(-attrs["most"] // stretch)
    outer = body.derived(("stretch", stretch), lambda: trace_body(one, [*body.parameters, COUNTER], body.name)[0])
    return attrs | {"body": outer, "most": most, "checkpoint": None, "unroll": 1}


def _is_same(a: Value, b: Value) -> bool:
    if isinstance(a, Constant) and isinstance(b, Constant):
        return a.data is b.data or (a.weak == b.weak and same_bytes(np.asarray(a.data), np.asarray(b.data)))
    return a is b


def _inlined(rewriter: Rewriter, function: Callable[..., Any], *args: Any) -> Any:
    """Add the ops that `function` applies to a pytree of values, and give the values of its result."""
    leaves, structure = trees.flatten(args)
    counts = {x: x.data for x in leaves if type(x) is Constant and type(x.data) is int}
    variables = tuple(x for x in leaves if x not in counts)

    def with_counts(*tensors: Array) -> Any:
        remaining = iter(tensors)
        return function(*structure.unflatten(counts[x] if x in counts else next(remaining) for x in leaves))

    body = body_of(with_counts, trees.flatten(variables)[1], variables, "rewind")
    return body.structure.unflatten(rewriter.inline(body.graph, variables))


def _planned(attrs: Attrs, caution: Caution) -> _Reversal:
    outer = replacements.set(attrs.get("gradients", ()))
    try:
        return _Reversal(attrs, caution)
    finally:
        replacements.reset(outer)


def _measures(body: Graph) -> bool:
    """Whether its records would change their shape from trip to trip."""
    return body.applies({"measure"})


def _with_masks(graph: Graph) -> set[Value]:
    """The masks that `rewind` gives, and those that are made from them."""
    masks: set[Value] = set()
    for node in graph.nodes:
        if node.op is rewind_op or not masks.isdisjoint(node.inputs):
            masks.update(x for x in node.outputs if x.dtype == bool)
    return masks


def _to_check(graph: Graph, masks: set[Value]) -> set[Value]:
    """The values in which a NaN that these masks should have stopped is last seen for what it is."""
    doubtful: set[Value] = set()
    checked: set[Value] = set()
    for node in graph.nodes:
        passes = node.op.name in _PASS_NANS
        if not passes:
            checked.update(doubtful.intersection(node.inputs))
        if not masks.isdisjoint(node.inputs) or (passes and not doubtful.isdisjoint(node.inputs)):
            doubtful.update(x for x in node.outputs if x.dtype.kind in "fc")
    return checked | doubtful.intersection(graph.results)


def _expand(graph: Graph, caution: Caution) -> Graph:
    loops: list[Node] = []
    plans: dict[Value, _Reversal] = {}  # by the first result of each node that is replaced
    for node in graph.nodes:
        if node.op is loop_op and node.outputs:
            loops.append(node)
        elif node.op is rewind_op and (caution.stacks or not _measures(node.attrs["body"])):
            plans[node.outputs[0]] = plan = _planned(node.attrs, caution)
            for loop in loops:
                if loop.attrs["body"] is node.attrs["body"] and all(map(_is_same, loop.inputs, node.inputs)):
                    plans.setdefault(loop.outputs[0], plan)
    trails: dict[_Reversal, Trail] = {}
    masks = set() if caution.masks else _with_masks(graph)
    checked = _to_check(graph, masks)
    masks_leave = not masks.isdisjoint(graph.results)

    def replace(rewriter: Rewriter, node: Node) -> Any:
        if not node.outputs or (plan := plans.get(node.outputs[0])) is None:
            if checked.isdisjoint(node.outputs):
                return None
            rewriter.keep(node)
            _inlined(rewriter, _assume_no_nans, *node.outputs)
            return node.outputs
        if plan not in trails:
            results, trails[plan] = _inlined(rewriter, plan.forward, *node.inputs[: len(node.attrs["body"].parameters)])
            if node.op is loop_op:
                return results
        return _inlined(rewriter, functools.partial(plan.backward, masks_leave), trails[plan], *node.inputs)

    def within(node: Node) -> Node:
        inner = {key: expanded(attr, caution) for key, attr in node.attrs.items() if isinstance(attr, Graph)}
        return node.replace(attrs=node.attrs | inner) if inner and node.op is not rewind_op else node

    graph = rewrite(graph, replace)
    return graph.replace(nodes=tuple(map(within, graph.nodes)))


EXPANSIONS[rewind_op.name] = _expand
