"""LLVM's text for a store and its expression. What was stored is remembered, so most temporaries never see memory."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from tracer.engines.native.ir import (
    BOOL,
    BYTE,
    INT,
    Apply,
    Buffer,
    Check,
    Const,
    Expr,
    Index,
    Load,
    Position,
    Store,
    Var,
)
from tracer.engines.native.llvm.instructions import Instructions, Register, literal
from tracer.engines.native.llvm.types import type_of

_ZERO = literal(0, INT)


class Address(NamedTuple):
    """`base + offset + stride * lane`. The base has lanes if the elements are gathered."""

    base: Register
    stride: int
    lanes: int
    offset: int


_START = Address(_ZERO, 0, 0, 0)

Remembered: TypeAlias = dict[Buffer, dict[tuple[Register, int, int], dict[int, Register]]]


class Stores(Instructions):
    def __init__(self, symbols: dict[str, int], numbers: dict[Buffer, int]) -> None:
        super().__init__(symbols)
        self.counters: dict[Var, Register] = {}
        self.lanes: Var | None = None
        self.remembered: Remembered = {}
        self.touched: dict[Buffer, str] = {}
        self.loaded: set[Buffer] = set()
        self.exits: set[int] = set()
        self._numbers = numbers
        self._evaluated: dict[Expr, Register] = {}

    def store(self, statement: Store) -> None:
        self._evaluated = {}
        buffer, value = statement.buffer, self._value(statement.value)
        address = self._address(statement.index, buffer)
        if self.lanes:
            value = self.widened(value, address.lanes or self.lanes.size * bool(statement.fold))
        if statement.fold:
            value = value if address.lanes or not value.lanes else self.folded(statement.fold, value)
            value = self.apply(statement.fold, [self._load(buffer, address), value], buffer.dtype)
        self._remember(buffer, address, value)
        value = self.apply("cast", [value], BYTE) if buffer.dtype == BOOL else value
        if address.stride in (1, -1) and not address.base.lanes:
            value = self.shuffled(value, range(address.lanes)[:: address.stride])
            pieces = [(value, 0 if address.stride == 1 else address.lanes - 1)]
        else:
            pieces = [(self.lane(value, lane), lane) for lane in range(max(address.lanes, 1))]
        for piece, lane in pieces:
            self.write(
                f"  store {piece}, ptr {self._pointer(buffer, address, lane)}, align {piece.dtype.itemsize}",
                buffer.home or buffer,
            )

    def evaluate(self, expr: Expr) -> Register:
        self._evaluated = {}
        return self._value(expr)

    def leave_unless(self, holds: Register, status: int) -> None:
        if holds.text != "true":
            onward = self.name("checked")
            self.exits.add(status)
            self.write(f"  br {self.everywhere(holds)}, label %{onward}, label %exit{status}, !prof !0\n{onward}:")

    def _value(self, expr: Expr) -> Register:
        if type(expr) is Const:
            return literal(expr.value, expr.dtype)
        if expr not in self._evaluated:
            self._evaluated[expr] = self._computed(expr)
        return self._evaluated[expr]

    def _computed(self, expr: Expr) -> Register:
        if type(expr) is Load:
            return self._load(expr.buffer, self._address(expr.index, expr.buffer))
        if type(expr) is Position:
            base, stride, lanes, offset = self._address(expr.index)
            steps = f"<{', '.join(f'i64 {offset + stride * lane}' for lane in range(lanes))}>"
            return self.apply("add", [base, Register(steps, INT, lanes) if lanes else literal(offset, INT)], INT)
        assert isinstance(expr, Apply)
        operands = list(map(self._value, expr.operands))
        if isinstance(expr.op, Check):
            self.leave_unless(operands[0], expr.op.status)
            return operands[1]
        return self.apply(expr.op, operands, expr.dtype)

    def _address(self, index: Index, buffer: Buffer | None = None) -> Address:
        low, high = index.bounds if index.terms else (index.offset, index.offset)
        if buffer is not None and not (0 <= low <= high < buffer.size or index.is_checked):  # every access passes here
            raise AssertionError(f"an index from {low} to {high} into a buffer of {buffer.size}")
        base, stride = self._load(buffer.slot, _START) if buffer and buffer.slot else _ZERO, 0
        for term, factor in index.terms:
            if term == self.lanes:
                stride = factor
                continue
            part = self.counters[term] if isinstance(term, Var) else self._value(term.value)
            part = part if factor == 1 else self.apply("mul", [part, literal(factor, INT)], INT)
            base = part if base is _ZERO else self.apply("add", [base, part], INT)
        return Address(base, stride, self.lanes.size if self.lanes and (stride or base.lanes) else 0, index.offset)

    def address_of(self, buffer: Buffer, index: Index) -> str:
        """For code that is out of sight, and may read any of the buffer."""
        self._evaluated = {}
        self.loaded.add(buffer.home or buffer)
        return self._pointer(buffer, self._address(index, buffer if buffer.size else None))

    def name_of(self, buffer: Buffer) -> str:
        if buffer not in self.touched:
            self.touched[buffer] = f"%b{self._numbers.setdefault(buffer, len(self._numbers))}"
        return self.touched[buffer]

    def _pointer(self, buffer: Buffer, address: Address, lane: int = 0) -> str:
        pointer = self.name_of(home := buffer.home or buffer)
        for step in (self.lane(address.base, lane), literal(address.offset + lane * address.stride, INT)):
            if step.text != "0":
                pointer = self.pure(f"getelementptr i{8 * buffer.dtype.itemsize}, ptr {pointer}, {step}", home)
        return pointer

    def _load(self, buffer: Buffer, address: Address) -> Register:
        if buffer.data is not None and address.base is _ZERO and not address.lanes:
            return literal(buffer.data[address.offset], buffer.dtype)
        values = {} if buffer.slot else self.remembered.setdefault(buffer, {}).setdefault(address[:3], {})
        if address.offset not in values:
            self.loaded.add(buffer.home or buffer)
            value = self._read(buffer, address)
            values[address.offset] = (
                self.apply("ne", [value, literal(0, BYTE)], BOOL) if buffer.dtype == BOOL else value
            )
        return values[address.offset]

    def _read(self, buffer: Buffer, address: Address) -> Register:
        dtype, (base, stride, lanes, _) = BYTE if buffer.dtype == BOOL else buffer.dtype, address
        note = ", !invariant.load !1" * (buffer.kind in ("argument", "constant"))

        def run(first: int, count: int) -> Register:
            pointer = self._pointer(buffer, address, first)
            return Register(
                self.fresh(f"load {type_of(dtype, count)}, ptr {pointer}, align {dtype.itemsize}{note}"), dtype, count
            )

        if not lanes:
            return run(0, 0)
        if base.lanes or abs(stride) > 4:
            return self.assembled([run(lane, 0) for lane in range(lanes)])
        span = abs(stride) * (lanes - 1) + 1
        return self.shuffled(run(0 if stride > 0 else lanes - 1, span), range(span)[::stride])

    def _remember(self, buffer: Buffer, address: Address, value: Register) -> None:
        base, stride, lanes, offset = address
        values = {} if base.lanes else self.remembered.get(buffer, {}).get(address[:3], {})
        if stride:
            values = {
                o: x for o, x in values.items() if (o - offset) % stride or abs(o - offset) >= abs(stride) * lanes
            }
        if not base.lanes:
            values[offset] = value
        self.remembered[buffer] = {address[:3]: values}
