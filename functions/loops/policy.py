"""When a loop is rolled, and how it runs until then, or if it cannot be.

A long loop is rolled at once. Any other runs trip by trip, and is rolled if that turns out to cost guards or many ops.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tracer.context import floor
from tracer.errors import Source
from tracer.functions.loops.branching import Flow, branch, cause_of, condition_of, forgetting_refusals, then
from tracer.functions.loops.capture import Capture
from tracer.functions.loops.obstacles import Again, Aliased, Mismatch, TooLongToUnroll, Unrollable
from tracer.functions.loops.regions import Cells, cells_of
from tracer.functions.loops.rolling import GROWING, Loop, Untraced, roll
from tracer.functions.state.accesses import MISSING
from tracer.ops.primitives.control.loops import count_if
from tracer.settings import config
from tracer.spec import Array
from tracer.tensor import Tensor

LONG, _LONG_WITHIN = 32, 9  # trips, by itself and within another
_BRANCHING = 6  # trips, from which those that each add a guard are too many
_MANY_OPS, _MANY_OPS_WITHIN = 2000, 400
_ATTEMPTS = 4
_PERIODS = (2, 3)


class Items(NamedTuple):
    """What a `for` loop goes over. If it has no `count`, `at` gives the next item, or `MISSING`."""

    count: Array
    at: Callable[[Array], Any]
    real: Callable[[], Any]
    """What Python itself would iterate over."""
    is_regular: bool = True
    """Whether it is made of ranges and arrays alone."""
    sources: tuple[Any, ...] = ()


class Staged(NamedTuple):
    """A loop's body and test as functions that may branch on traced values. They share the frame's variables."""

    trip: Callable[[Any], Flow | None]
    test: Callable[[], Any] | None
    assigned: frozenset[str] = frozenset()
    dead: frozenset[str] = frozenset()
    """The variables that nothing reads between two trips."""
    others: tuple[Any, ...] = ()

    @property
    def cells(self) -> Cells:
        return cells_of(self.trip, self.test) if self.assigned else {}


@dataclass
class Runner:
    """One run of one loop. A `while` loop has no `items`."""

    capture: Capture
    source: Source
    stage: Callable[[], Staged]
    items: Items | None

    def __post_init__(self) -> None:
        capture, self.site = self.capture, str(self.source)
        context: Any = floor.get() or capture.journal.context
        self._context = context
        self._start = len(self._context.nodes), len(capture.journal.context.guards), capture.rolled
        habits: Any = capture.journal.habits
        self._caution, self.obstacle = habits.caution_for(self.site)
        self._is_hopeless = self._caution > 1
        if self.items is not None and self.items.count is None:
            self._is_hopeless, self.obstacle = True, "it goes over something other than ranges, arrays and lists"
        self._error: Exception | None = None
        self._tries = 0
        self._first_lengths = self._lengths()

    def _lengths(self) -> list[Any]:
        """Those of the lists that it goes over. One that a loop around it holds has a traced length."""
        lists = [x for x in (self.items.sources if self.items else ()) if type(x) is list]
        return [getattr(n := getattr(self.capture.lists.get(id(x)), "length", len(x)), "_spec", n) for x in lists]

    def _wants(self, done: int, count: Array) -> bool:
        capture, is_within = self.capture, bool(self.capture.open)
        if self._is_hopeless or capture.failures.get(self.site, 0) >= _ATTEMPTS * (1 + 3 * is_within):
            return False
        if type(count) is Tensor:
            return is_within or done >= 2 * self._caution
        ops, guards, loops = self._growth()
        left, long = count - done, _LONG_WITHIN if is_within else LONG
        if done < 2 * self._caution and not is_within:
            return False
        if self.items is None:
            return (
                bool(guards or loops)
                or (done >= _LONG_WITHIN and bool(ops or is_within))
                or (done > 2 and ops > _MANY_OPS_WITHIN)
            )
        if not done:
            return left >= long and self.items.is_regular and self.site not in capture.failures
        is_costly = left >= 4 and left * ops / done > (_MANY_OPS_WITHIN if is_within else _MANY_OPS)
        return bool(ops) and (left >= (_BRANCHING if guards else long) or is_costly or (bool(loops) and left > 1))

    def _growth(self) -> tuple[int, ...]:
        now = len(self._context.nodes), len(self.capture.journal.context.guards), self.capture.rolled
        return tuple(a - b for a, b in zip(now, self._start, strict=True))

    def _loop(self, done: int, count: Array, period: int) -> Loop:
        staged, items = self.stage(), self.items

        def trips(number: Array, count: int) -> Flow:
            flow = staged.trip(items and items.at(number)) or Flow()
            if count > 1:
                return then(_unless_left(flow), lambda: trips(number + 1, count - 1), staged.dead, staged.cells)
            return flow

        def trip(number: Array) -> tuple[Flow, Any]:
            number = number * period if period > 1 else number
            flow = trips(number + done if done else number, period)
            if (test := staged.test) is None:
                return flow, np.logical_not(flow.left) if type(flow.left) is Tensor else not flow.left
            left = condition_of(flow.left) if type(flow.left) is Tensor else flow.left
            unread = flow.unread(staged.dead)
            ends = branch(left, lambda: Flow(value=False), lambda: Flow(value=test()), unread, staged.cells, test)
            return flow, ends.value

        left = count - done if done and items else count
        left = left // period if period > 1 else left
        others, sources = (staged.trip, staged.test, *staged.others), items.sources if items else ()
        return Loop(trip, left, items is None, staged.cells, staged.assigned, staged.dead, others, sources)

    def rolled(self, done: int, count: Array) -> Flow | None:
        """How the loop ends, if all but its first `done` trips have been rolled."""
        if self._first_lengths != self._lengths():
            self._is_hopeless, self.obstacle = True, GROWING
        if not self._wants(done, count):
            self._check_size(done, count)
            return None
        capture, is_outermost = self.capture, not self.capture.open
        if is_outermost:
            capture.site, capture.is_careful = self.site, self._caution > 0
            capture.may_spoil = not self._caution or self._tries >= max(_PERIODS)
        fitting = [p for p in _PERIODS if self.items and type(count) is int and (count - done) % p == 0]
        for period in (1, *fitting):
            try:
                with forgetting_refusals():
                    flow = roll(capture, self._loop(done, count, period))
            except Again:
                raise
            except Exception as error:
                self._error, self.obstacle = error, cause_of(error) + _where(error, self.source)
                if not isinstance(error, Aliased):
                    break
            else:
                capture.rolled += 1
                capture.failures.pop(self.site, None)
                capture.journal.loops[self.source] = f"rolled{f', after {done} trip' * bool(done)}{'s' * (done > 1)}"
                return flow
        capture.failures[self.site] = capture.failures.get(self.site, 0) + 1
        self._tries += 1
        self._is_hopeless = not isinstance(self._error, Mismatch | Untraced)
        return None

    def _check_size(self, done: int, count: Array) -> None:
        if not done or done & done - 1 or not (ops := self._growth()[0]):
            return
        journal, reason = self.capture.journal, self.obstacle or "it is short"
        journal.loops[self.source] = f"unrolled, because {reason}"
        foreseen = ops if self.items is None or type(count) is not int else ops * count / done
        if (
            self.obstacle
            and done > _ATTEMPTS
            and foreseen > config.max_graph_nodes / 10
            and not journal.has_unseen_effects
        ):
            cause = f"this loop is too long to unroll, and cannot be rolled, since {reason}."
            raise TooLongToUnroll(cause, source=self.source)

    def in_frame(self) -> Iterator[Any]:
        """The items for Python's own `for` statement to go through. They stop early if the rest is rolled."""
        assert self.items is not None
        count: Any = self.items.count
        done = 0
        while type(count) is Tensor and not self._is_hopeless and done < _ATTEMPTS + 2:
            if self.ends(self.rolled(done, count)) or not done < count:
                return
            yield self.items.at(done)
            done += 1
        count, items = count if count is None else int(count), itertools.islice(self.items.real(), done, None)
        while not self.ends(self.rolled(done, count) if count is None or done < count else None):
            if (item := next(items, MISSING)) is MISSING:
                self.ends(None)
                return
            yield item
            done += 1

    def ends(self, flow: Flow | None) -> bool:
        self.capture.ending = flow
        return flow is not None

    def within(self, done: int = 0) -> Flow:
        """Run it inside another loop, where even trips that are not rolled may branch on traced values."""
        staged, items = self.stage(), self.items
        while True:
            if self._first_lengths != self._lengths():
                raise Unrollable(GROWING)
            count = items.count if items else count_if(staged.test())  # type: ignore[misc]
            if type(count) is int and count <= (done if items else 0):
                return Flow()
            if (flow := self.rolled(done, count)) is not None:
                return flow
            if type(count) is Tensor or (
                self.obstacle and done >= _ATTEMPTS and max(done, (count or 0) - done) > 4 * LONG
            ):
                raise self._error or Mismatch(self.obstacle or "a loop within it cannot be rolled")
            if (item := items and items.at(done)) is MISSING:
                return Flow()
            flow, done = _unless_left(staged.trip(item) or Flow()), done + 1
            if flow.parting:
                raise Mismatch(f"`{next(iter(flow.parting))}` has another type if it breaks")
            if flow.left is not False:
                return then(flow, lambda done=done: self.within(done), staged.dead, staged.cells)  # type: ignore[misc]


def _unless_left(flow: Flow) -> Flow:
    """A trip's flow, as the trips after it see it: `continue` does not skip them."""
    return flow._replace(jumped=flow.left) if flow.left is not False else Flow()


def _where(error: Exception, loop: Source) -> str:
    source = getattr(error, "source", None)
    return f" ({source})" if source and source != loop else ""


def after_loop(
    flow: Flow, orelse: Callable[[], Flow | None] | None, dead: frozenset[str], at_return: frozenset[str]
) -> Flow:
    """The flow of a whole loop statement, with its `else`."""
    ended = (
        Flow() if flow.returned is False else Flow(flow.returned, flow.returned, flow.returned, flow.value, at_return)
    )
    if orelse is None:
        return ended
    left = condition_of(flow.left) if type(flow.left) is Tensor else flow.left
    return branch(left, lambda: ended, orelse, dead, cells_of(orelse), flow.value)
