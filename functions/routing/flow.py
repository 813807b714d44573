"""The hooks for control flow: those with which ordinary routed code hands a loop over, and those of staged code."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from tracer.errors import Source
from tracer.functions.loops import branching
from tracer.functions.loops.branching import Flow, condition_of, either
from tracer.functions.loops.capture import capture_of, open_capture
from tracer.functions.loops.obstacles import Unrollable
from tracer.functions.loops.policy import Runner, Staged, after_loop
from tracer.functions.routing.containers import append, each_unpacked, iterated, unpacked
from tracer.functions.routing.operators import truth
from tracer.functions.routing.sequences import as_items, unknown_items
from tracer.functions.routing.users_code import staged
from tracer.functions.state.scope import scopes
from tracer.ops.primitives.casts import item_op
from tracer.ops.primitives.control.loops import ENDLESS
from tracer.tensor import Tensor, is_traced

Position = tuple[int, int, str]

# In ordinary routed code


def _runner(position: Position, variables: FunctionType, items: Any, stage: Callable[[], Staged]) -> Runner:
    return Runner(capture_of(scopes.get()), Source(variables.__code__.co_filename, position[0]), stage, items)  # type: ignore[arg-type]


def looped(iterable: Any, shape: Any, position: Position, variables: FunctionType) -> Any:
    """What a `for` statement or a comprehension is to go through."""
    if not scopes.get().rolls:
        return iterated(iterable) if shape is None else each_unpacked(iterable, shape)
    items = as_items(iterable) or unknown_items(iterable)
    if shape is not None:
        whole, at = items.real, items.at
        items = items._replace(real=lambda: each_unpacked(whole(), shape), at=lambda k: unpacked(at(k), shape))
    if position[2] == "ends":
        return _runner(position, variables, items, lambda: staged(variables, position)()).in_frame()
    return Comprehension(position, variables, items)


class Comprehension:
    """The first iterable of a comprehension. If the rest is rolled, its elements go to `emit`."""

    def __init__(self, position: Position, variables: FunctionType, items: Any) -> None:
        self.position, self.variables, self.items = position, variables, items
        self.rest: list[Any] = []
        self.emit: Callable[[Any], None] | None = (
            functools.partial(append, self.rest) if position[2] == "list" else None
        )
        self.holder: Any = self.rest
        self._items: Any = None

    def __iter__(self) -> Comprehension:
        return self

    def __next__(self) -> Any:
        if self._items is None:
            self._items = self._started()
        try:
            return next(self._items)
        except StopIteration:
            if self.position[2] == "list":
                capture_of(scopes.get()).ending = self.rest  # type: ignore[arg-type]
            raise

    def _started(self) -> Any:
        if self.emit is None or not scopes.get().rolls:
            return iter(self.items.real())

        def stage() -> Staged:
            trip, emit = staged(self.variables, self.position), self.emit
            return Staged(lambda item: trip(item, emit), None, others=(self.variables, self.holder))

        runner = _runner(self.position, self.variables, self.items, stage)
        if open_capture() is None or self.items.count is None:
            return runner.in_frame()
        runner.within()
        return iter(())


def _ending(takes: bool = False) -> Any:
    if (capture := scopes.get().watcher) is None or not scopes.get().rolls:
        return None
    ending = capture.ending
    capture.ending = None if takes else ending
    return ending


def collected(elements: list[Any]) -> list[Any]:
    return elements + rest if (rest := _ending(takes=True)) else elements


def entering(position: Position, variables: FunctionType) -> None:
    """A `while` loop is about to make its first test."""
    if scopes.get().rolls:
        runner = _runner(position, variables, None, lambda: staged(variables, position)())
        runner.capture.whiles[id(sys._getframe(1)), position] = SimpleNamespace(runner=runner, done=-1)


def unrolls(position: Position) -> bool:
    """The test has held. Whether Python is to make the next trip, since the loop has not been rolled from here on."""
    capture = scopes.get().watcher
    if capture is None or (state := capture.whiles.get((id(sys._getframe(1)), position))) is None:
        return True
    state.done += 1
    return not state.runner.ends(state.runner.rolled(state.done, ENDLESS))


def has_failed() -> bool:
    """The test has not held, so whatever a loop within has left is not this loop's ending."""
    _ending(takes=True)
    return False


def returns() -> bool:
    return (flow := _ending()) is not None and bool(flow.returned)


def returned() -> Any:
    return _ending(takes=True).value


def ran_out() -> bool:
    return (flow := _ending(takes=True)) is None or not flow.left


# In staged code


def condition(value: Any) -> Any:
    """A bool, or a traced one."""
    is_open = type(value) is Tensor and value.size == 1 and is_traced(value) and open_capture() is not None
    return condition_of(value) if is_open else truth(value)


def negated(holds: Any) -> Any:
    return item_op(np.logical_not(holds)) if type(holds) is Tensor else not holds


# These hooks are named after the classes of their syntax nodes, as are the jumps below.


def AndTests(first: Any, *rest: Callable[[], Any]) -> Any:
    return condition(either(first, lambda: AndTests(rest[0](), *rest[1:]), lambda: False)) if rest else first


def OrTests(first: Any, *rest: Callable[[], Any]) -> Any:
    return condition(either(first, lambda: True, lambda: OrTests(rest[0](), *rest[1:]))) if rest else first


def AndValues(first: Any, *rest: Callable[[], Any]) -> Any:
    return either(condition(first), lambda: AndValues(rest[0](), *rest[1:]), lambda: first) if rest else first


def OrValues(first: Any, *rest: Callable[[], Any]) -> Any:
    return either(condition(first), lambda: first, lambda: OrValues(rest[0](), *rest[1:])) if rest else first


def chained(operators: Sequence[Callable[[Any, Any], Any]], left: Any, *rest: Callable[[], Any]) -> Any:
    """`a < b < c`."""
    first = operators[0](left, right := rest[0]())
    return AndValues(first, lambda: chained(operators[1:], right, *rest[1:])) if rest[1:] else first


def jumpContinue(dead: frozenset[str]) -> Flow:
    return Flow(True, dead=dead)


def jumpBreak(dead: frozenset[str]) -> Flow:
    return Flow(True, True, dead=dead)


def jumpReturn(dead: frozenset[str], value: Any) -> Flow:
    return Flow(True, True, True, value, dead)


def result(flow: Flow | None) -> Any:
    """What a function returns, which is `None` on the paths that fall off its end."""
    return branching.then(flow, lambda: jumpReturn(frozenset(), None), frozenset(), {}).value


def nested_loop(iterable: Any, loop: Staged, orelse: Any, dead: frozenset[str], at_return: frozenset[str]) -> Flow:
    items, frame = None, sys._getframe(1)
    if loop.test is None:
        items = as_items(iterable) or unknown_items(iterable)
    runner = Runner(capture_of(scopes.get()), Source(frame.f_code.co_filename, frame.f_lineno), lambda: loop, items)  # type: ignore[arg-type]
    return after_loop(runner.within(), orelse, dead, at_return)


def caught() -> NoReturn:
    raise Unrollable("it catches an exception")
