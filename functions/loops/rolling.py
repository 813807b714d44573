"""Tracing the body of a Python loop until what it carries has settled, and recording it as one op."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from tracer.context import active, floor
from tracer.functions.loops.branching import Flow, alike, condition_of, flow_from, flow_picture, forgetting_refusals
from tracer.functions.loops.capture import Capture
from tracer.functions.loops.draws import Draws
from tracer.functions.loops.joining import ANYTHING, Joint, Picture, join, picture_at
from tracer.functions.loops.lists import Lists
from tracer.functions.loops.messages import deliver
from tracer.functions.loops.obstacles import Again, Mismatch, Unrollable
from tracer.functions.loops.regions import Cells, Location, Region, Surroundings
from tracer.functions.loops.searches import refuse_search
from tracer.functions.state.accesses import MISSING
from tracer.graph import Value
from tracer.ops.primitives.control.loops import COUNTER, loop_op, runs_out
from tracer.ops.primitives.subgraphs import cast_like
from tracer.spec import Array
from tracer.tensor import Tensor, is_traced

_MOST_TRACES = 12
GROWING = "it changes the length of a list that it goes over"


@dataclass
class Loop:
    """What is left of a Python loop."""

    trip: Callable[[Any], tuple[Flow, Any]]
    """From the number of a trip to how it ended, and whether another may follow."""
    count: Array
    is_endless: bool
    cells: Cells
    assigned: frozenset[str]
    dead: frozenset[str]
    """The variables that nothing reads, from the head of the loop on."""
    others: tuple[Any, ...] = ()
    """What else a trip may reach."""
    sources: tuple[Any, ...] = ()
    """The arrays and lists that it goes over."""


class Untraced(Unrollable):
    """The loop involves no traced value, so Python itself may as well run it."""


class _Attempt:
    def __init__(self, capture: Capture, loop: Loop) -> None:
        self.capture, self.loop = capture, loop
        self.around = Surroundings(capture, loop.cells, *loop.others, *loop.sources)
        self.most = None if loop.is_endless else capture.ranges.greatest(capture.ranges.linear(loop.count))
        self.lists = Lists(capture, self.around)
        self.locations: dict[Hashable, Location] = {}
        self.history: dict[Hashable, list[Picture]] = {}
        """For each location, what it holds before the loop and after each trace of the body."""

    def _start_at(self, location: Location) -> None:
        if location.identity not in self.locations:
            start = picture_at(location, self.around)
            is_unread = location.name in self.loop.dead or start.thing is MISSING
            self.locations[location.identity] = location
            self.history[location.identity] = [ANYTHING if is_unread else start]

    def _forget(self, arrays: Iterable[Tensor]) -> None:
        for array in arrays:
            self.locations.pop(id(array), None)

    def _joints(self) -> dict[Location, Joint]:
        return {x: join(self.history[key], x.label) for key, x in self.locations.items()}

    def _carried(self, joints: dict[Location, Joint]) -> dict[Location, Joint]:
        """The joints of what a trip may read."""
        return {x: joint for x, joint in joints.items() if joint.sides[0] is not ANYTHING}

    def _forms(self, joints: dict[Location, Joint]) -> Any:
        return {x: (joint.form, _sources(joint, self)) for x, joint in self._carried(joints).items() if joint.form}

    def trace(self) -> None:
        for slot in self.around.variables:
            if slot.name in self.loop.assigned:
                self._start_at(slot)
                first = self.history[slot.identity][0]
                if first.value is not None and first.root is None:  # a number that is assigned to will change
                    self.history[slot.identity].append(Picture(None, False, first.value))
        for _ in range(_MOST_TRACES):
            before = self._joints()
            try:
                with forgetting_refusals():
                    self._trace_once(before)
            except Again as again:
                self._forget(self.lists.learn(again))
                continue
            self.joints = self._joints()
            if outgrown := self.lists.outgrown(self.region.appends, self.most):
                self._forget(outgrown)
            elif self._forms(self.joints) == self._forms(before):
                return
            self.region.close()
        raise Mismatch("what it carries keeps changing its type")

    def _trace_once(self, joints: dict[Location, Joint]) -> None:
        capture, loop, journal = self.capture, self.loop, self.capture.journal
        self.region = region = Region(capture, self.around, "loop_body")
        region.draws = Draws(region, loop.count)
        self.lists.start_trace()
        self.parameters: dict[tuple[Location, int], Value] = {}
        with region.running():
            carried = self._carried(joints)
            leaves = {leaf: (x, k) for x, joint in carried.items() for k, leaf in enumerate(joint.leaves())}

            def parameter(leaf: Joint) -> Tensor:
                tensor = region.add_parameter(leaf.spec, leaves[leaf][0].name or "carried")
                self.parameters[leaves[leaf]] = tensor._spec
                return tensor

            capture.enter(dict(carried), parameter, self.around)  # type: ignore[arg-type]
            for location in joints.keys() - carried.keys():
                location.put(journal, MISSING)
            self.counter = region.add_parameter(COUNTER, "trip")
            capture.ranges.note_counter(self.counter, None if loop.is_endless else loop.count)
            region.draws.counter = self.counter
            flow, goes_on = loop.trip(self.counter)
            self.goes_on = condition_of(goes_on) if type(goes_on) is Tensor else bool(goes_on)
        for location, _ in region.old.values():
            self._start_at(location)
        with region.running():
            unread = loop.dead if flow.left is False else loop.dead & flow.unread(loop.dead)
            for key, location in self.locations.items():
                self.history[key].append(ANYTHING if location.name in unread else picture_at(location, self.around))
            endings = [flow_picture(x, self.around) for x in (Flow(), flow._replace(jumped=False))]
            self.ending = join(alike(endings, self.around), "the result")
        if flow.parting and floor.get() is not None:
            raise Mismatch(f"`{next(iter(flow.parting))}` has another type if it breaks")

    def record(self) -> Flow:
        capture, loop, region = self.capture, self.loop, self.region
        self.lists.check_arrays()
        if any(id(source) in region.appends for source in loop.sources):
            raise Unrollable(GROWING)
        joints: dict[Any, Joint] = {**self.joints, None: self.ending}
        leaves = [(x, k, leaf) for x, joint in joints.items() for k, leaf in enumerate(joint.leaves())]
        with region.running():
            ends = [leaf.value_on(-1) for *_, leaf in leaves]
        built = region.build([*ends, self.goes_on])
        specs: list[Any] = [leaf.spec for *_, leaf in leaves]
        carries = [self.parameters.get((x, k)) or Value(specs[n], f"last_{n}") for n, (x, k, _) in enumerate(leaves)]
        captured = [*region.draws.parameters, *(value for value, _ in region.captures.values())]
        body = built.replace(parameters=(*carries, self.counter._spec, *captured))
        starts, captures = [leaf.value_on(0) for *_, leaf in leaves], [tensor for _, tensor in region.captures.values()]
        if not (capture.open or region.draws.parameters or any(map(is_traced, (*starts, loop.count, *captures)))):
            raise Untraced("it involves no traced value")
        refuse_search(body)
        is_sure = type(loop.count) is int and loop.count > 0
        runs_whole = is_sure and runs_out(body)
        self.lists.check(region.appends, runs_whole)
        if not is_sure and any(x and x.name not in loop.dead and leaf.sides[0] is ANYTHING for x, _, leaf in leaves):
            capture.assume(loop.count > 0, "it makes no trip, and leaves a variable unbound")
        tables = region.draws.tables(capture, runs_whole)
        count = cast_like(loop.count, COUNTER)
        first: Any = floor.get() or capture.journal.context
        starts[:1] = [x if is_traced(x) else first.constant(x) for x in starts[:1]]  # so that it is recorded
        if not starts and not is_traced(count):
            count = first.constant(count)
        most = None if self.most is None else max(self.most, 0)
        results = dict(
            zip(
                (leaf for *_, leaf in leaves),
                loop_op(*starts, count, *tables, *captures, body=body, most=most),
                strict=True,
            )
        )
        flow = flow_from(capture.enter(joints, results.__getitem__, self.around, self._possible(is_sure)))
        self.lists.finish(region.appends, math.inf if most is None else most, runs_whole)
        deliver(capture, self.lists.shadows)
        for name, (is_set, value) in flow.parting.items():
            if is_set:
                loop.cells[name].cell_contents = value
        return flow._replace(jumped=flow.left, parting={})

    def _possible(self, is_sure: bool) -> slice:
        """The sides that may be the last. The latest trace stands for every trip."""
        return slice(-1, None) if is_sure else slice(None)


def _sources(joint: Joint, attempt: _Attempt) -> Any:
    """The arrays from before the loop that each of these may be."""
    twins = attempt.capture.aliases.twins
    roots = [[side.root for side in leaf.sides if side.root is not None] for leaf in joint.leaves()]
    return [{id(x) for root in each for x in (root, *twins(root).values()) if x in attempt.around} for each in roots]


def roll(capture: Capture, loop: Loop) -> Flow:
    """Record the loop, and leave all as it leaves it. If this raises, nothing has changed."""
    attempt, frozen = _Attempt(capture, loop), dict(capture.aliases.frozen)
    around, contexts, depth = floor.get(), active.get(), len(capture.open)
    try:
        attempt.trace()
        return attempt.record()
    except Exception:
        capture.aliases.frozen = frozen
        capture.columns.clear()
        raise
    finally:
        # Ctrl-C may have come while a region was opening or closing.
        floor.set(around)
        Region._set_active(contexts)
        del capture.open[depth:]
        attempt.lists.close()
