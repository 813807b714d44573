"""The loop IR: stores of scalar expressions into flat buffers, inside loops and conditions.

There are no variables but buffers, so a scalar is a buffer of one element. An index is affine in terms whose ranges
are known, which is what lets loops be fused and split, and lets every access be proved in bounds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tracer.threads import cached_property

DType: TypeAlias = np.dtype[Any]
BOOL, BYTE, INT, FLOAT = np.dtype(bool), np.dtype(np.uint8), np.dtype(np.int64), np.dtype(np.float64)
CACHE_LINE = 64  # bytes


def rounded_up(n: int, multiple: int) -> int:
    return n + -n % multiple


def real_dtype(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


@dataclass(eq=False, slots=True)
class Buffer:
    """Flat memory. A `local` one is on the stack, so each thread has its own."""

    dtype: DType
    size: int
    kind: Literal["argument", "result", "constant", "temporary", "local", "stack"] = "temporary"
    data: np.ndarray | None = None
    home: Buffer | None = None
    """The buffer whose memory this one lies in, where its maker knows that it meets no other that does."""
    slot: Buffer | None = None
    """For one that changes places with others, what holds its present offset within their home."""

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Var(NamedTuple):
    """A loop's counter, in `range(size)`. It is named for its depth, so loops that could fuse have equal ones."""

    name: str
    size: int


@dataclass(eq=False, slots=True)
class Computed:
    """A term of an index that is not affine. Its maker has checked or knows that it is in `range(size)`.

    Or, with a size of 1, it moves a whole view, all of which its maker knows to lie within the buffer.
    """

    value: Expr
    size: int
    varies_with: frozenset[Var]
    name = ""


Term: TypeAlias = Var | Computed


@dataclass(frozen=True, slots=True)
class Index:
    """`offset + sum(term * stride)`."""

    offset: int = 0
    terms: tuple[tuple[Term, int], ...] = ()

    @staticmethod
    def of(term: Term) -> Index:
        return Index(0, ((term, 1),)) if term.size != 1 or type(term) is Computed else Index()

    def plus(self, indices: Iterable[Index], strides: Iterable[int]) -> Index:
        offset, terms = self.offset, dict(self.terms)
        for index, stride in zip(indices, strides, strict=True):
            offset += index.offset * stride
            for term, factor in index.terms:
                terms[term] = terms.get(term, 0) + factor * stride
        kept = sorted((item for item in terms.items() if item[1]), key=lambda item: (-abs(item[1]), item[0].name))
        return Index(offset, tuple(kept))

    def __add__(self, other: Index | int) -> Index:
        return self.plus([other], [1]) if isinstance(other, Index) else Index(self.offset + other, self.terms)

    def __mul__(self, factor: int) -> Index:
        return Index().plus([self], [factor])

    def stride(self, var: Var | None) -> int:
        return next((stride for term, stride in self.terms if term == var), 0)

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value."""
        spans = [stride * (term.size - 1) for term, stride in self.terms]
        return self.offset + sum(min(s, 0) for s in spans), self.offset + sum(max(s, 0) for s in spans)

    @property
    def is_checked(self) -> bool:
        """Whether it is part of a view that was found, as a whole, to lie within its buffer."""
        return any(type(term) is Computed and term.size == 1 for term, _ in self.terms)

    @property
    def varies_with(self) -> frozenset[Var]:
        return frozenset().union(*([t] if isinstance(t, Var) else t.varies_with for t, _ in self.terms))


def computed(value: Expr, size: int) -> Index:
    found = (part.index.varies_with for part in value.parts() if isinstance(part, Load | Position))
    return Index.of(Computed(value, size, frozenset().union(*found)))


def _operator(op: str, swapped: bool = False, dtype: DType | None = None) -> Any:
    def apply(self: Expr, other: Expr | float) -> Expr:
        operands = (self, other if isinstance(other, Expr) else Const(other, self.dtype))
        return Apply(op, operands[::-1] if swapped else operands, self.dtype if dtype is None else dtype)

    return apply


class Expr:
    """A real scalar. Operators build expressions, and give a Python number the dtype of the other operand."""

    __slots__ = ()
    dtype: DType

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__, __mod__ = _operator("div"), _operator("div", swapped=True), _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt", dtype=BOOL), _operator("lt", swapped=True, dtype=BOOL)
    __le__, __ge__ = _operator("le", dtype=BOOL), _operator("le", swapped=True, dtype=BOOL)
    eq, ne = _operator("eq", dtype=BOOL), _operator("ne", dtype=BOOL)
    max, min = _operator("max"), _operator("min")

    def __neg__(self) -> Expr:
        return Apply("neg", (self,), self.dtype)

    def __abs__(self) -> Expr:
        return self if self.dtype.kind in "bu" else Apply("abs", (self,), self.dtype)

    def __invert__(self) -> Expr:
        return self ^ ~self.dtype.type(0)  # type: ignore[no-any-return]

    def to(self, dtype: DType) -> Expr:
        if dtype == self.dtype:
            return self
        return self.ne(0) if dtype == BOOL else Apply("cast", (self,), dtype)

    def parts(self) -> list[Expr]:
        """This expression and all those in it, once each."""
        found, seen = [self], {self}
        for part in found:
            if isinstance(part, Apply):
                inner: Iterable[Expr] = part.operands
            else:
                inner = () if isinstance(part, Const) else _computed_in(part.index)  # type: ignore[attr-defined]
            for operand in inner:
                if operand not in seen:
                    seen.add(operand)
                    found.append(operand)
        return found


def _computed_in(index: Index) -> list[Expr]:
    return [term.value for term, _ in index.terms if isinstance(term, Computed)]


@dataclass(eq=False, slots=True)
class Const(Expr):
    value: Any
    dtype: DType


@dataclass(eq=False, slots=True)
class Position(Expr):
    """The value of an index."""

    index: Index
    dtype: DType = INT


@dataclass(eq=False, slots=True)
class Load(Expr):
    buffer: Buffer
    index: Index
    dtype: DType


class UfuncLoop(NamedTuple):
    """The inner loop of a ufunc for some dtypes: its address, and that of the data which it is to be given."""

    function: int
    data: int
    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]


class Extern(NamedTuple):
    """A pure C function of floats. `vector` asks for the variant that takes many at once, in every use alike.

    With `loop` it is one of SciPy's ufuncs, where a complex operand or result counts as two real ones, and `part`
    says which of the results is wanted.
    """

    name: str
    vector: bool = False
    loop: UfuncLoop | None = None
    part: int = 0


class Status:
    """Why a kernel ended early. Guard `n` gives `GUARD + n`. After `FAILED`, NumPy decides."""

    FAILED, IRREGULAR, INTERRUPTED, OUT_OF_ROOM, NEEDS_MASKS, GUARD = 1, 2, 3, 4, 5, 6


class Check(NamedTuple):
    """Takes a condition and a value. Gives the value, or ends the kernel with this status."""

    status: int


@dataclass(eq=False, slots=True)
class Apply(Expr):
    op: str | Extern | Check
    operands: tuple[Expr, ...]
    dtype: DType


class Access(NamedTuple):
    """`mode` is `"read"`, `"write"`, or the op that folds a value into the element."""

    buffer: Buffer
    index: Index  # type: ignore[assignment]
    mode: str


_WORK: dict[Any, int] = {"div": 6, "rem": 20, "sqrt": 8}


@dataclass(eq=False)
class Store:
    """With `fold`, the value is combined with the element, and a loop may do so in any order."""

    buffer: Buffer
    index: Index
    value: Expr
    fold: str | None = None

    @cached_property
    def parts(self) -> list[Expr]:
        return [part for root in (self.value, *_computed_in(self.index)) for part in root.parts()]

    @cached_property
    def accesses(self) -> frozenset[Access]:
        reads = (Access(part.buffer, part.index, "read") for part in self.parts if type(part) is Load)
        own = [Access(self.buffer, self.index, self.fold or "write"), *reads]
        return frozenset([*own, *(Access(x.buffer.slot, Index(), "read") for x in own if x.buffer.slot)])

    @cached_property
    def work(self) -> float:
        """Roughly how many additions it is worth."""
        ops = [part.op for part in self.parts if type(part) is Apply]
        return 2 * len(self.accesses) + sum(
            (24 if op.vector else 200) if isinstance(op, Extern) else _WORK.get(op, 1) for op in ops
        )

    @property
    def length(self) -> int:
        """The amount of code. LLVM takes long over a store, which it compares with the others around it."""
        return len(self.parts) + 6


@dataclass(eq=False)
class Compound:
    body: Block

    @cached_property
    def accesses(self) -> frozenset[Access]:
        return frozenset().union(*(statement.accesses for statement in self.body))

    @cached_property
    def trip_work(self) -> float:
        return 1 + sum(statement.work for statement in self.body)

    @property
    def work(self) -> float:
        return self.trip_work

    @cached_property
    def length(self) -> int:
        return 4 + sum(statement.length for statement in self.body)

    @property
    def is_flat(self) -> bool:
        return all(type(statement) is Store for statement in self.body)


@dataclass(eq=False)
class For(Compound):
    """Trips run in order, or all at once in the `lanes` of a vector, or in `parallel` on threads.

    `start` and `stop` narrow the range of `var`. `private` buffers mean nothing outside one trip.
    """

    var: Var
    kind: Literal["for", "lanes", "parallel"] = "for"
    start: Index | None = None
    stop: Index | None = None
    private: frozenset[Buffer] = frozenset()

    @cached_property
    def limit_reads(self) -> list[Access]:
        parts = (part for limit in (self.start, self.stop) if limit for part in Position(limit).parts())
        return [Access(part.buffer, part.index, "read") for part in parts if type(part) is Load]

    @cached_property
    def accesses(self) -> frozenset[Access]:
        inner = (a for statement in self.body for a in statement.accesses if a.buffer not in self.private)
        return frozenset([*inner, *self.limit_reads])

    @property
    def work(self) -> float:
        trips = self.var.size
        if self.start and self.stop and self.start.terms == self.stop.terms:
            trips = self.stop.offset - self.start.offset
        return trips * self.trip_work

    @property
    def is_plain(self) -> bool:
        return self.kind == "for" and self.start is None and self.stop is None

    @property
    def is_ragged(self) -> bool:
        """Whether it stops at a measured size. Its counter is named after that, so equal counters stop alike."""
        return "#" in self.var.name and self.kind == "for" and self.start is None


@dataclass(eq=False)
class If(Compound):
    """The condition is the one element of a buffer."""

    condition: Buffer

    @cached_property
    def accesses(self) -> frozenset[Access]:
        return frozenset([Access(self.condition, Index(), "read")]).union(*(s.accesses for s in self.body))


@dataclass(eq=False)
class Repeat(If):
    """Runs its body once, and again for as long as the condition then holds."""

    @property
    def work(self) -> float:
        return float("inf")


@dataclass(eq=False)
class Callback(Compound):
    """A call of Python, which is given the address of each place. Its body is empty."""

    name: str
    function: Callable[[Sequence[int]], int]
    places: Sequence[Access]
    """The first element of each array."""

    @cached_property
    def accesses(self) -> frozenset[Access]:
        whole = (Access(x.buffer, Index.of(Var("any", x.buffer.size)), x.mode) for x in self.places)
        offsets = (part for x in self.places for part in Position(x.index).parts() if type(part) is Load)
        slots = (x.buffer.slot for x in self.places if x.buffer.slot)
        return frozenset([*whole, *(Access(x, Index(), "read") for x in (*slots, *(part.buffer for part in offsets)))])

    @property
    def work(self) -> float:
        return 20_000


Statement: TypeAlias = Store | Compound
Block: TypeAlias = Sequence[Statement]


def load(buffer: Buffer, index: Index = Index()) -> Expr:
    return Load(buffer, index, buffer.dtype)


def statements_in(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if isinstance(statement, Compound):
            yield from statements_in(statement.body)


def identity(fold: str, dtype: DType) -> Expr:
    """What folding starts from."""
    if fold in ("max", "min") and dtype != BOOL:
        limits = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return Const(limits[fold == "min"], dtype)
    return Const(int(fold in ("mul", "and", "min")), dtype)
