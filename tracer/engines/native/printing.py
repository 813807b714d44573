"""The loop IR as text, for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tracer.engines.native.ir import (
    Apply,
    Block,
    Buffer,
    Callback,
    Check,
    Const,
    Expr,
    Extern,
    For,
    If,
    Index,
    Load,
    Position,
    Repeat,
    Store,
    Var,
)

_SYMBOLS = dict(
    zip(
        "add sub mul div rem and or xor shl shr lt le eq ne".split(),
        "+ - * / % & | ^ << >> < <= == !=".split(),
        strict=True,
    )
)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Buffer, str] = {}
        self._kinds: Counter[str] = Counter()
        self._shared: dict[Expr, str | None] = {}

    def name(self, buffer: Buffer) -> str:
        if buffer not in self.names:
            self.names[buffer] = f"{buffer.kind[0]}{self._kinds[buffer.kind]}"
            self._kinds[buffer.kind] += 1
        return self.names[buffer]

    def element(self, buffer: Buffer, index: Index) -> str:
        return self.name(buffer) + f"[{self.index(index)}]" * (buffer.size != 1)

    def index(self, index: Index) -> str:
        terms = [
            f"{stride} * " * (stride != 1) + (term.name if isinstance(term, Var) else self.expression(term.value))
            for term, stride in index.terms
        ]
        return " + ".join(terms + [str(index.offset)] * bool(index.offset or not terms)).replace("+ -", "- ")

    def expression(self, expr: Expr) -> str:
        """One that is used twice is named at its first use."""
        if expr not in self._shared:
            return self._spelled(expr)
        if name := self._shared[expr]:
            return name
        name = self._shared[expr] = f"e{list(self._shared).index(expr)}"
        return f"({name} := {self._spelled(expr)})"

    def _spelled(self, expr: Expr) -> str:
        match expr:
            case Const(value):
                return str(value)
            case Load(buffer, index):
                return self.element(buffer, index)
            case Position(index):
                return f"({self.index(index)})"
            case Apply(str(op), (x, y)) if op in _SYMBOLS:
                return f"({self.expression(x)} {_SYMBOLS[op]} {self.expression(y)})"
        assert isinstance(expr, Apply)
        name = expr.op.name if isinstance(expr.op, Extern) else "check" if isinstance(expr.op, Check) else expr.op
        part = f"[{expr.op.part}]" if isinstance(expr.op, Extern) and expr.op.part else ""
        return f"{expr.dtype if name == 'cast' else name}({', '.join(map(self.expression, expr.operands))}){part}"

    def lines(self, block: Block, indent: str = "") -> Iterator[str]:
        for statement in block:
            match statement:
                case Store(buffer, index, value, fold):
                    uses = Counter(x for part in statement.parts if isinstance(part, Apply) for x in part.operands)
                    self._shared = {x: None for x, count in uses.items() if count > 1 and isinstance(x, Apply)}
                    operator = _SYMBOLS.get(fold, fold) if fold else ""
                    yield f"{indent}{self.element(buffer, index)} {operator}= {self.expression(value)}"
                    continue
                case Callback(_, name, _, places):
                    yield f"{indent}call {name}({', '.join(self.element(x.buffer, x.index) for x in places)})"
                    continue
                case For(_, var, kind, start, stop):
                    limits = f"{self.index(start or Index())}..{self.index(stop) if stop else var.size}"
                    yield f"{indent}{kind} {var.name} in {limits}:"
                case Repeat(_, condition):
                    yield f"{indent}repeat while {self.name(condition)}:"
                case If(_, condition):
                    yield f"{indent}if {self.name(condition)}:"
            yield from self.lines(statement.body, indent + "    ")


def as_text(block: Block) -> str:
    printer = _Printer()
    body = list(printer.lines(block))
    buffers = [f"{name}: {b.kind} {b.dtype}[{b.size}]" for b, name in printer.names.items()]
    return "\n".join([*buffers, *body]) + "\n"
