"""LLVM's text for blocks: loops, branches, and the functions that long or parallel blocks are moved into.

Every function takes the call's frame, the counters of the loops around it and a piece number, and returns a status.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tracer.engines.native.host import address_of
from tracer.engines.native.ir import INT, Block, Buffer, Callback, Compound, For, If, Position, Repeat, Store, Var, load
from tracer.engines.native.llvm.instructions import Register, literal
from tracer.engines.native.llvm.stores import Stores

T = TypeVar("T")

_LONGEST = 3000  # expressions in one function; LLVM takes more than linear time in that
_BETWEEN_POLLS = 1 << 28  # work, so some hundredths of a second


@dataclass
class Unit:
    """The functions of one kernel, the first being its main one."""

    functions: list[Function] = field(default_factory=list)
    symbols: dict[str, int] = field(default_factory=dict)
    callbacks: list[Any] = field(default_factory=list)
    numbers: dict[Buffer, int] = field(default_factory=dict)


class Function(Stores):
    def __init__(self, unit: Unit, block: Block, counters: list[Var], piece: For | None = None) -> None:
        super().__init__(unit.symbols, unit.numbers)
        self.unit, self.symbol, self._can_split = unit, f"part{len(unit.functions)}", piece is None
        self.allocations = [f"  %budget = alloca i64\n  store i64 {_BETWEEN_POLLS}, ptr %budget"]
        self.callees: list[str] = []
        unit.functions.append(self)
        for place, var in enumerate(counters):
            slot = self.fresh(f"getelementptr i64, ptr %counters, i64 {place}")
            self.counters[var] = Register(self.fresh(f"load i64, ptr {slot}"), INT)
        if piece is not None:
            self.counters[piece.var] = Register("%piece", INT)
            if piece.work >= _BETWEEN_POLLS:
                rest = self.fresh(f"urem i64 %piece, {int(_BETWEEN_POLLS // piece.trip_work) | 1}")
                self._poll_if(self.fresh(f"icmp eq i64 {rest}, 0"))
        self._block(block)

    def _block(self, block: Block) -> None:
        if self._can_split and len(block) > 1 and sum(statement.length for statement in block) > _LONGEST:
            for run in runs(block, lambda statement: statement.length, _LONGEST):
                self._call_function(run)
            return
        for statement in block:
            match statement:
                case Store():
                    self.store(statement)
                case Callback():
                    self._call_back(statement)
                case Repeat():
                    self._repeat(statement)
                case If():
                    condition = self.evaluate(load(statement.condition))
                    with self._nested(statement), self._only_if(condition.text):
                        self._block(statement.body)
                case For(kind="lanes"):
                    self._in_lanes(statement)
                case For(kind="parallel"):
                    self._call_function(statement.body, statement)
                case For():
                    self._mark_lifetimes(statement, "start")
                    self._loop(statement)
                    self._mark_lifetimes(statement, "end")

    def _call_back(self, call: Callback) -> None:
        addresses, symbol = f"%{self.name('addresses')}", f"callback{len(self.unit.callbacks)}"
        self.allocations.append(f"  {addresses} = alloca [{len(call.places)} x ptr]")
        for position, (buffer, index, _) in enumerate(call.places):
            place = self.fresh(f"getelementptr ptr, ptr {addresses}, i64 {position}")
            self.write(f"  store ptr {self.address_of(buffer, index)}, ptr {place}")
        entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p * len(call.places)))
        self.unit.callbacks.append(entry(lambda found, run=call.function: run(found.contents[:])))
        self.unit.symbols[symbol] = address_of(self.unit.callbacks[-1])
        self.declarations[f"declare i64 @{symbol}(ptr)"] = None
        self._pass_on(f"call i64 @call_back(ptr @{symbol}, ptr %frame, ptr {addresses})")
        self._forget([call])

    def _in_lanes(self, loop: For) -> None:
        self.lanes = loop.var if loop.var.size > 1 else None
        for store in loop.body:
            assert isinstance(store, Store)
            self.store(store)
        self.lanes = None

    def _mark_lifetimes(self, loop: For, moment: str) -> None:
        """Loops that follow each other then share one piece of the stack, which their buffers would overflow."""
        self.declarations[f"declare void @llvm.lifetime.{moment}.p0(i64, ptr)"] = None
        for buffer in loop.private:
            self.write(f"  call void @llvm.lifetime.{moment}.p0(i64 -1, ptr {self.name_of(buffer)})", buffer)

    @contextlib.contextmanager
    def _nested(self, statement: Compound) -> Iterator[None]:
        """What a body computes is not known after it, and what it stores is no longer known at all."""
        known, remembered, could_split = len(self.known), self.remembered, self._can_split
        self.remembered = {}
        self._can_split &= not getattr(statement, "private", None)  # those are on this function's stack
        yield
        while len(self.known) > known:
            self.known.popitem()
        self.remembered, self._can_split = remembered, could_split
        self._forget([statement])

    def _forget(self, block: Block) -> None:
        for statement in block:
            for buffer, _, mode in statement.accesses:
                if mode != "read":
                    self.remembered.pop(buffer, None)

    @contextlib.contextmanager
    def _only_if(self, condition: str, weights: str = "") -> Iterator[None]:
        then, after = self.name("then"), self.name("after")
        self.write(f"  br i1 {condition}, label %{then}, label %{after}{weights}\n{then}:")
        yield
        self.write(f"  br label %{after}\n{after}:")

    def _loop(self, loop: For) -> None:
        start, stop = literal(0, INT), literal(loop.var.size, INT)
        if loop.start:
            start = self.apply("max", [start, self.evaluate(Position(loop.start))], INT)
        if loop.stop:
            stop = self.apply("min", [stop, self.evaluate(Position(loop.stop))], INT)
        name = self.name("loop")
        self.write(f"  br label %{name}.enter\n{name}.enter:\n  br label %{name}\n{name}:")
        self.write(f"  %{name}.i = phi i64 [{start.text}, %{name}.enter], [%{name}.next, %{name}.again]")
        self.write(
            f"  br i1 {self.fresh(f'icmp slt i64 %{name}.i, {stop.text}')}, label %{name}.body, label %{name}.end"
        )
        self.write(f"{name}.body:")
        self.counters[loop.var] = Register(f"%{name}.i", INT)
        with self._nested(loop):
            self._trip(loop)
        del self.counters[loop.var]
        self.write(f"  br label %{name}.again\n{name}.again:\n  %{name}.next = add nuw nsw i64 %{name}.i, 1")
        self.write(f"  br label %{name}\n{name}.end:")

    def _repeat(self, loop: Repeat) -> None:
        name = self.name("repeat")
        self.write(f"  br label %{name}\n{name}:")
        with self._nested(loop):
            self._trip(loop)
            self.write(f"  br {self.evaluate(load(loop.condition))}, label %{name}, label %{name}.end\n{name}.end:")

    def _trip(self, loop: Compound) -> None:
        if loop.work >= _BETWEEN_POLLS:
            spent = 8 * loop.length if math.isinf(loop.trip_work) else min(int(loop.trip_work) + 32, _BETWEEN_POLLS)
            left = self.fresh(f"sub i64 {self.fresh('load i64, ptr %budget')}, {spent}")
            self.write(f"  store i64 {left}, ptr %budget")
            self._poll_if(self.fresh(f"icmp sle i64 {left}, 0"))
        self._block(loop.body)

    def _poll_if(self, condition: str) -> None:
        with self._only_if(condition, ", !prof !2"):
            self.write(f"  store i64 {_BETWEEN_POLLS}, ptr %budget")
            self._pass_on("call i64 @poll(ptr %frame)")

    def _call_function(self, block: Block, parallel: For | None = None) -> None:
        callee, counters = Function(self.unit, block, list(self.counters), parallel).symbol, f"%{self.name('counters')}"
        self.callees.append(callee)
        self.allocations.append(f"  {counters} = alloca [{len(self.counters)} x i64]")
        for place, counter in enumerate(self.counters.values()):
            self.write(f"  store {counter}, ptr {self.fresh(f'getelementptr i64, ptr {counters}, i64 {place}')}")
        if parallel is None:
            self._pass_on(f"call i64 @{callee}(ptr %frame, ptr {counters}, i64 0)")
        else:
            self._pass_on(f"call i64 @share(ptr @{callee}, ptr %frame, ptr {counters}, i64 {parallel.var.size})")
        self._forget(block)

    def _pass_on(self, call: str) -> None:
        status = self.fresh(call)
        failed, onward = self.name("failed"), self.name("onward")
        self.write(f"  br i1 {self.fresh(f'icmp eq i64 {status}, 0')}, label %{onward}, label %{failed}, !prof !0")
        self.write(f"{failed}:\n  ret i64 {status}\n{onward}:")


def runs(items: Sequence[T], length_of: Callable[[T], int], longest: int) -> Iterator[Sequence[T]]:
    """The items in runs that are no longer than `longest`, unless one alone is."""
    start, length = 0, 0
    for position, item in enumerate(items):
        if length + length_of(item) > longest and position > start:
            yield items[start:position]
            start, length = position, 0
        length += length_of(item)
    yield items[start:]
