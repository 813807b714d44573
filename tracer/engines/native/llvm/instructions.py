"""LLVM's text for arithmetic on scalars and on vectors of any length. An instruction that is repeated is reused."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.engines.native.host import address_of, c_library, c_name, host, vector_function
from tracer.engines.native.ir import BOOL, FLOAT, Buffer, Const, DType, Extern, identity
from tracer.engines.native.llvm.types import type_of
from tracer.engines.native.llvm.ufunc_calls import caller


class Register(NamedTuple):
    """A value or a literal. With no lanes it is a scalar, and stands for the same value in every lane."""

    text: str
    dtype: DType
    lanes: int = 0

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


# By op, for floats, signed integers and unsigned ones. No float op has a flag that would let LLVM change its value.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    **{op: ("", op, op) for op in ("and", "or", "xor")},
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}


def literal(value: Any, dtype: DType) -> Register:
    if dtype.kind == "f":
        with np.errstate(all="ignore"):
            return Register("0x" + struct.pack(">d", value if dtype == FLOAT else np.float32(value)).hex(), dtype)
    if dtype == BOOL:
        return Register("true" if value else "false", dtype)
    half = 1 << (8 * dtype.itemsize - 1)
    return Register(str((int(value) + half) % (2 * half) - half), dtype)


class Instructions:
    def __init__(self, symbols: dict[str, int]) -> None:
        self.lines: list[tuple[str, Buffer | None]] = []
        """Each with the buffer that it serves, if it is needless unless something loads from that."""
        self.declarations: dict[str, None] = {}
        self.known: dict[str, str] = {}
        self._symbols, self._serial = symbols, itertools.count()

    def name(self, stem: str) -> str:
        return f"{stem}{next(self._serial)}"

    def write(self, line: str, serves: Buffer | None = None) -> None:
        self.lines.append((line, serves))

    def fresh(self, instruction: str, serves: Buffer | None = None) -> str:
        name = f"%v{next(self._serial)}"
        self.lines.append((f"  {name} = {instruction}", serves))
        return name

    def pure(self, instruction: str, serves: Buffer | None = None) -> str:
        if instruction not in self.known:
            self.known[instruction] = self.fresh(instruction, serves)
        return self.known[instruction]

    def widened(self, x: Register, lanes: int) -> Register:
        if x.lanes == lanes:
            return x
        if not x.text.startswith("%"):
            return Register(f"splat ({x})", x.dtype, lanes)
        first = self.pure(f"insertelement {type_of(x.dtype, 1)} poison, {x}, i64 0")
        return self.shuffled(Register(first, x.dtype, 1), [0] * lanes)

    def shuffled(self, x: Register, order: Iterable[int], other: Register | None = None) -> Register:
        picks = list(order)
        if picks == list(range(x.lanes)):
            return x
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {i}' for i in picks)}>"
        return Register(self.pure(f"shufflevector {x}, {other or x.type + ' poison'}, {mask}"), x.dtype, len(picks))

    def lane(self, x: Register, lane: int) -> Register:
        return Register(self.pure(f"extractelement {x}, i64 {lane}"), x.dtype) if x.lanes else x

    def assembled(self, scalars: Sequence[Register]) -> Register:
        vector = Register("poison", scalars[0].dtype, len(scalars))
        for lane, x in enumerate(scalars):
            vector = vector._replace(text=self.pure(f"insertelement {vector}, {x}, i64 {lane}"))
        return vector

    def folded(self, op: str, x: Register) -> Register:
        """The lanes combined in pairs, until one is left."""
        start = identity(op, x.dtype)
        assert isinstance(start, Const)
        while x.lanes > 1:
            half = 1 << (x.lanes - 1).bit_length() - 1
            padding = self.widened(literal(start.value, x.dtype), x.lanes)
            upper = self.shuffled(x, (min(i, x.lanes) for i in range(half, 2 * half)), padding)
            x = self.apply(op, [self.shuffled(x, range(half)), upper], x.dtype)
        return self.lane(x, 0)

    def everywhere(self, x: Register) -> Register:
        if not x.lanes:
            return x
        return Register(self.pure(f"icmp eq i{x.lanes} {self.pure(f'bitcast {x} to i{x.lanes}')}, -1"), BOOL)

    def apply(self, op: str | Extern, operands: Sequence[Register], dtype: DType) -> Register:
        lanes = max([x.lanes for x in operands])
        operands = [self.widened(x, lanes) for x in operands] if lanes else operands
        if isinstance(op, Extern) and op.loop is not None:
            symbol, results, definition = caller(op.name, op.loop, lanes)
            self.declarations[definition] = None
            call = self.pure(f"call {results} @{symbol}(ptr %frame, {', '.join(map(str, operands))})")
            return Register(self.pure(f"extractvalue {results} {call}, {op.part}"), dtype, lanes)
        if isinstance(op, Extern):
            return self._vector_call(op, operands) if op.vector else self._scalar_call(op, operands)
        return Register(self._applied(op, operands, type_of(dtype, lanes), dtype), dtype, lanes)

    def _applied(self, op: str, operands: Sequence[Register], result: str, dtype: DType) -> str:
        x, kind = operands[0], operands[0].dtype.kind
        if op in _BINARY:
            return self.pure(f"{_BINARY[op]['fi'.find(kind)]} {x}, {operands[1].text}")
        match op, kind:
            case "select", _:
                return self.pure(f"select {', '.join(map(str, operands))}")
            case "cast", _:
                return x.text if x.type == result else self.pure(f"{_conversion(x.dtype, dtype)} {x} to {result}")
            case "bits", _:
                return self.pure(f"bitcast {x} to {result}")
            case "neg", _:
                return self.pure(f"fneg {x}" if kind == "f" else f"sub {x.type} zeroinitializer, {x.text}")
            case "max" | "min", "f":  # a NaN in either wins
                beats = self.apply("lt", operands[::-1] if op == "max" else operands, BOOL)
                best = self.apply("select", [beats, *operands], dtype)
                return self.apply("select", [self.apply("ne", [x, x], BOOL), x, best], dtype).text
            case "max" | "min", _:
                op = "s" + op if kind == "i" else "u" + op
            case "abs", "f":
                op = "fabs"
            case "abs", _:
                operands = [x, literal(False, BOOL)]
        suffix = (
            f"v{x.lanes}" * bool(x.lanes) + f"{'f' if kind == 'f' else 'i'}{1 if kind == 'b' else 8 * x.dtype.itemsize}"
        )
        return self._call(f"llvm.{op}.{suffix}", result, operands)

    def _call(self, name: str, result: str, operands: Sequence[Register]) -> str:
        declaration = (
            f"declare {result} @{name}({', '.join(x.type for x in operands)}) nounwind willreturn memory(none)"
        )
        self.declarations[declaration] = None
        return self.pure(f"call {result} @{name}({', '.join(map(str, operands))})")

    def _scalar_call(self, function: Extern, operands: Sequence[Register]) -> Register:
        x = operands[0]
        if x.lanes:
            return self.assembled(
                [self._scalar_call(function, [self.lane(y, i) for y in operands]) for i in range(x.lanes)]
            )
        # Under a name of ours, so that LLVM does not put its own mathematics in the function's place.
        symbol = c_name(function.name, x.dtype)
        name = f"libm.{symbol}"
        if name not in self._symbols:
            self._symbols[name] = address_of(getattr(c_library(), symbol))
        return Register(self._call(name, x.type, operands), x.dtype)

    def _vector_call(self, function: Extern, operands: Sequence[Register]) -> Register:
        """The function takes whole registers. Spare lanes repeat the first, so they raise no flag of their own."""
        dtype, lanes = operands[0].dtype, operands[0].lanes
        found = vector_function(function.name, len(operands), dtype)
        assert found is not None
        name, self._symbols[name] = found
        count, width = max(lanes, 1), host().vector_bytes // dtype.itemsize
        result = Register("poison", dtype, count)
        for start in range(0, count, width):
            picks = [i if i < count else start for i in range(start, start + width)]
            whole = [self.shuffled(self.widened(x, count), picks) for x in operands]
            part = Register(self._call(name, type_of(dtype, width), whole), dtype, width)
            placed = self.shuffled(part, (i % width for i in range(count)))
            result = self.shuffled(placed, (i if i >= start else count + i for i in range(count)), result)
        return result if lanes else self.lane(result, 0)


def _conversion(source: DType, target: DType) -> str:
    signed = "i" in (source.kind, target.kind) and source.kind not in "ub"
    grows = target.itemsize > source.itemsize or source == BOOL
    match source.kind == "f", target.kind == "f":
        case True, True:
            return "fpext" if grows else "fptrunc"
        case True, False:
            return "fptosi" if signed else "fptoui"
        case False, True:
            return "sitofp" if signed else "uitofp"
    return "trunc" if not grows else "sext" if source.kind == "i" else "zext"
