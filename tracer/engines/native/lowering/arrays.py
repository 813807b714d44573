"""Arrays as functions from indices to elements. One that is not stored is computed wherever it is read."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tracer.engines.native.ir import Buffer, DType, Index, Position, Store, Var, load, real_dtype
from tracer.engines.native.lowering.scalars import Complex, Scalar, constant, parts

Shape: TypeAlias = tuple[int, ...]
Point: TypeAlias = Sequence[Index]


@dataclass(eq=False)
class Elements:
    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def cost(self) -> float:
        """The work of reading one element, beyond loads."""
        return 0

    @property
    def reads(self) -> frozenset[Buffer]:
        raise NotImplementedError

    def at(self, point: Point) -> Scalar:
        raise NotImplementedError

    def viewed(self, shape: Shape, source: Callable[[Point], Point]) -> Elements:
        """The array whose element at `point` is this one's at `source(point)`, an affine function."""
        return Formula(shape, self.dtype, lambda point: self.at(source(point)), self.reads, self.cost and self.cost + 1)

    def broadcast(self, shape: Shape) -> Elements:
        if shape == self.shape:
            return self
        skipped = len(shape) - len(self.shape)
        return self.viewed(
            shape, lambda p: [Index() if n == 1 else i for i, n in zip(p[skipped:], self.shape, strict=True)]
        )


@dataclass(eq=False)
class Formula(Elements):
    element: Callable[[Point], Scalar]
    buffers: frozenset[Buffer]
    work: float

    @property
    def cost(self) -> float:
        return self.work

    @property
    def reads(self) -> frozenset[Buffer]:
        return self.buffers

    def at(self, point: Point) -> Scalar:
        return self.element(point)


@dataclass(eq=False)
class Filled(Elements):
    """An array of one known value."""

    value: Any

    @property
    def reads(self) -> frozenset[Buffer]:
        return frozenset()

    def at(self, point: Point) -> Scalar:
        return constant(self.value, self.dtype)

    def viewed(self, shape: Shape, source: Callable[[Point], Point]) -> Elements:
        return Filled(shape, self.dtype, self.value)


@dataclass(eq=False)
class Counted(Elements):
    """An integer that is affine in the counters of the loops around it."""

    index: Index

    @property
    def reads(self) -> frozenset[Buffer]:
        return frozenset()

    def at(self, point: Point) -> Scalar:
        return Position(self.index)

    def viewed(self, shape: Shape, source: Callable[[Point], Point]) -> Elements:
        return Counted(shape, self.dtype, self.index)


def as_index(array: Elements) -> Index | None:
    """The one integer that an array is filled with, if its range is known."""
    return array.index if isinstance(array, Counted) else Index(int(array.value)) if isinstance(array, Filled) else None


@dataclass(eq=False)
class Stored(Elements):
    """A strided view of a buffer. A complex element takes two places."""

    buffer: Buffer
    offset: Index
    strides: Shape

    @staticmethod
    def new(shape: Shape, dtype: DType, kind: Any = "temporary", data: np.ndarray | None = None) -> Stored:
        width = 2 if dtype.kind == "c" else 1
        buffer = Buffer(real_dtype(dtype), width * math.prod(shape), kind, data)
        return Stored(shape, dtype, buffer, Index(), dense_strides(shape, width))

    @property
    def width(self) -> int:
        return 2 if self.dtype.kind == "c" else 1

    @property
    def is_dense(self) -> bool:
        dense = dense_strides(self.shape, self.width)
        return all(n == 1 or s == d for n, s, d in zip(self.shape, self.strides, dense, strict=True))

    @property
    def is_whole_buffer(self) -> bool:
        return self.offset == Index() and self.size * self.width == self.buffer.size and self.is_dense

    @property
    def reads(self) -> frozenset[Buffer]:
        return frozenset([self.buffer])

    def place(self, point: Point) -> Index:
        return self.offset.plus(point, self.strides) if point else self.offset

    def at(self, point: Point) -> Scalar:
        index = self.place(point)
        real = load(self.buffer, index)
        return Complex(real, load(self.buffer, index + 1)) if self.dtype.kind == "c" else real

    def stores(self, point: Point, value: Scalar, fold: str | None = None) -> list[Store]:
        """The real part is stored first, so a complex value must not read the element that it replaces."""
        index = self.place(point)
        return [Store(self.buffer, index + i, part, fold) for i, part in enumerate(parts(value))]

    def viewed(self, shape: Shape, source: Callable[[Point], Point]) -> Stored:
        probes = [Var(f"axis {axis}", 2) for axis in range(len(shape))]
        index = self.place(source(list(map(Index.of, probes))))
        offset = Index(index.offset, tuple(item for item in index.terms if item[0] not in probes))
        return Stored(shape, self.dtype, self.buffer, offset, tuple(map(index.stride, probes)))


def dense_strides(shape: Shape, width: int = 1) -> Shape:
    return tuple([width * math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def known(data: Any, dtype: DType) -> Elements:
    """A constant. Axes along which it is only broadcast take no memory."""
    if not getattr(data, "shape", ()):
        return Filled((), dtype, data[()] if isinstance(data, np.ndarray) else data)
    small = data[tuple(slice(None) if stride else slice(1) for stride in data.strides)]
    if small.size == 1:
        return Filled(data.shape, dtype, small.flat[0])
    flat = np.require(small, dtype, ["C", "A"]).reshape(-1).view(real_dtype(dtype))
    return Stored.new(small.shape, dtype, "constant", flat).broadcast(data.shape)


class Straddles(Exception):
    """A loop runs over two pieces of an array that is defined piece by piece. It has to be split before trip `at`."""

    def __init__(self, var: Var, at: int) -> None:
        self.var, self.at = var, at


def is_below(index: Index, limit: int) -> bool:
    low, high = index.bounds
    if high < limit or low >= limit:
        return high < limit
    ((var, stride),) = index.terms
    assert isinstance(var, Var)
    raise Straddles(var, -((index.offset - limit) // stride) if stride > 0 else (index.offset - limit) // -stride + 1)
