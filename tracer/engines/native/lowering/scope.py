"""Lowering one graph, or one body: which arrays are stored, which are left as formulas, and what may be overwritten."""

from __future__ import annotations

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tracer.engines.native.ir import BOOL, INT, Buffer, Const, Expr, For, Index, Load, Statement, Store, Var
from tracer.engines.native.lowering.arrays import Counted, Elements, Point, Shape, Stored, Straddles, known
from tracer.engines.native.lowering.callbacks import callback
from tracer.engines.native.lowering.ragged import Extent, extents_in
from tracer.engines.native.lowering.scalars import Scalar, checked, parts
from tracer.engines.native.lowering.swaps import Swaps
from tracer.graph import Constant, Graph, Node, Value
from tracer.op import OPS, Op
from tracer.spec import PYTHON_DTYPES

LARGE = 2048
"""The number of elements from which it is better to compute a little twice than to go through memory."""

CHEAP, _COSTLIEST = 12, 120

DTYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split()))


class Lowering(NamedTuple):
    """`lower(scope, node)` gives the node's result, or a sequence of them. `accepts(node)` says whether it can."""

    lower: Callable[[Scope, Node], Any]
    accepts: Callable[[Node], bool]
    takes_ragged: bool


LOWERINGS: dict[str, Lowering] = {}
"""By the name of the op."""

OTHER_UFUNCS = "<ufunc>"
"""The key of the lowering for a ufunc that has none under its name, or none for these dtypes."""


def lowers(
    names: str | Iterable[str], accepts: Callable[[Node], bool] = lambda _: True, ragged: bool = False
) -> Callable[[Any], Any]:
    """`ragged` says that it works on arrays of measured lengths too."""

    def register(lower: Callable[[Scope, Node], Any]) -> Any:
        LOWERINGS.update(
            dict.fromkeys(names.split() if isinstance(names, str) else names, Lowering(lower, accepts, ragged))
        )
        return lower

    return register


def _lowering_for(node: Node) -> Lowering:
    own = LOWERINGS.get(node.op.name)
    return own if own and (node.op.ufunc is None or own.accepts(node)) else LOWERINGS[OTHER_UFUNCS]


def is_lowered(node: Node) -> bool:
    is_built_in = type(node.op) is Op and OPS.get(node.op.name, node.op) is node.op
    if not is_built_in or node.traps_floats or not all(map(can_hold, (*node.inputs, *node.outputs))):
        return False
    lowering = _lowering_for(node)
    if (extents := extents_in(node)) and not (lowering.takes_ragged and all(n.name for n in extents)):
        return False
    return lowering.accepts(node)


def can_hold(value: Value) -> bool:
    if not value.weak:
        return value.dtype in DTYPES
    if type(value) is Constant and value.dtype.kind == "i":
        return type(value.data) in (int, Extent) and -(2**63) <= value.data < 2**63
    return value.dtype in PYTHON_DTYPES.values()  # the only ones that a Python number's memory has


@dataclass
class Shared:
    """What the scopes of one kernel have in common."""

    vectorised: frozenset[str]
    """The C functions that some array goes through. Scalars then use the vector variant too, to get the same bits."""
    guards: Buffer = field(default_factory=lambda: Buffer(BOOL, 1))
    """Every guard stores here, which keeps them in order."""
    stack: Buffer = field(default_factory=lambda: Buffer(INT, 1, "stack"))
    """Where records are pushed. Its first word is its length in words."""
    top: Buffer = field(default_factory=lambda: Buffer(INT, 1))
    """The offset of the first free word of the stack."""
    room: Buffer = field(default_factory=lambda: Buffer(INT, 1))
    """A copy of the stack's length, which can stay in a register."""
    swaps: Swaps = field(default_factory=Swaps)
    lengths: dict[str | None, Index] = field(default_factory=dict)
    """By name, the latest value of each measured size."""
    rooms: list[int | None] = field(default_factory=list)
    """For each push, the bytes that the stack may grow to, if there is a limit."""


class Scope:
    def __init__(self, shared: Shared, depth: int = 0) -> None:
        self.shared, self.depth = shared, depth
        self.block: list[Statement] = []
        self.owned: set[Buffer] = set()
        """The buffers that no outer scope and no caller can see."""
        self.derived: dict[Any, Any] = {}
        """What lowerings have worked out from values, and may use again."""
        self._values: dict[Value, Elements] = {}
        self._readers: dict[Buffer, dict[Value, None]] = defaultdict(dict)
        self._uses: Counter[Value] = Counter()
        self._dying: Sequence[Value] = ()

    def run(self, graph: Graph, arguments: Sequence[Elements], on_numpy: Container[Node] = ()) -> list[Elements]:
        self._uses.update(value for node in graph.nodes for value in dict.fromkeys(node.inputs))
        self._uses.update(graph.results)
        results = set(graph.results)
        for parameter, argument in zip(graph.parameters, arguments, strict=True):
            if self._uses[parameter]:
                self._bind(parameter, argument)
        for node, self._dying in zip(graph.nodes, graph.last_uses(), strict=True):
            made = self._call_back(node) if node in on_numpy else _lowering_for(node).lower(self, node)
            for value, array in zip(node.outputs, made if node.op.multiple else [made], strict=True):
                assert (array.shape, array.dtype) == (value.shape, value.dtype), node.op
                uses = self._uses[value] - (value in results)
                self._bind(value, array if _stays_formula(array, uses, value in results) else self.copy(array))
            for value in self._dying:
                self._unbind(value)
        return list(map(self.__getitem__, graph.results))

    def _call_back(self, node: Node) -> Any:
        inputs = [self.stored(value) for value in node.inputs if type(value) is not Constant]
        outputs = [self.new(value.shape, value.dtype) for value in node.outputs]
        self.block.append(callback(node, inputs, outputs))
        return outputs if node.op.multiple else outputs[0]

    def __getitem__(self, value: Value) -> Elements:
        if type(value) is Constant and value not in self._values:
            if type(value.data) is Extent:
                return Counted((), INT, self.shared.lengths[value.data.name])
            self._values[value] = known(value.data, value.dtype)
        return self._values[value]

    def _bind(self, value: Value, array: Elements) -> None:
        self._unbind(value)
        self._values[value] = array
        for buffer in array.reads:
            self._readers[buffer][value] = None

    def _unbind(self, value: Value) -> None:
        if value in self._values:
            for buffer in self._values.pop(value).reads:
                self._readers[buffer].pop(value, None)

    def stored(self, value: Value) -> Stored:
        array = self[value]
        if not isinstance(array, Stored):
            self._bind(value, array := self.copy(array))
        return array

    def settled(self, value: Value) -> Elements:
        """The array in a form that costs nothing to read many times."""
        return self.stored(value) if self[value].cost else self[value]

    def broadcast(self, value: Value, shape: Shape) -> Elements:
        array = self[value]
        return (
            array
            if array.shape == shape
            else (self.settled(value) if array.size != math.prod(shape) else array).broadcast(shape)
        )

    def owns_dying(self, value: Value) -> bool:
        array = self[value]
        return (
            value in self._dying and isinstance(array, Stored) and array.is_whole_buffer and array.buffer in self.owned
        )

    def writable(self, value: Value) -> Stored:
        """Memory that holds the value and may be overwritten: its own if this is its last use, else a copy."""
        if not self.owns_dying(value):
            return self.copy(self[value])
        array = self.stored(value)
        for reader in list(self._readers[array.buffer]):
            if reader is not value:
                self._bind(reader, self.copy(self[reader]))
        return array

    def new(self, shape: Shape, dtype: np.dtype[Any]) -> Stored:
        array = Stored.new(shape, dtype)
        self.owned.add(array.buffer)
        return array

    def copy(self, array: Elements) -> Stored:
        target = self.new(array.shape, array.dtype)
        self.assign(target, array)
        return target

    def assign(self, target: Stored, array: Elements, fold: str | None = None) -> None:
        order = self.best_order(target.shape, target, array)
        self.each(target.shape, lambda point: self.store(target, point, array.at(point), fold), order)

    def store(self, target: Stored, point: Point, value: Scalar, fold: str | None = None) -> None:
        self.block += target.stores(point, value, fold)

    def length(self, size: int) -> Index:
        return self.shared.lengths[size.name] if isinstance(size, Extent) else Index(size)

    def require(self, holds: Expr, status: int) -> None:
        self.block.append(Store(self.shared.guards, Index(), checked(holds, Const(True, BOOL), status)))

    @contextlib.contextmanager
    def gathering(self) -> Iterator[list[Statement]]:
        """Collect the statements of a body."""
        outer, self.block = self.block, []
        self.depth += 1
        try:
            yield self.block
        finally:
            self.block = outer
            self.depth -= 1

    @contextlib.contextmanager
    def loop(self, size: int, **options: Any) -> Iterator[Index]:
        var = Var(f"i{self.depth}", size)
        if isinstance(size, Extent):
            var, options = Var(f"{var.name}{size.name}", int(size)), {"stop": self.shared.lengths[size.name]}
        with self.gathering() as body:
            yield Index.of(var)
        if body and (size > 1 or (size and options)):
            self.block.append(For(body, var, **options))
        elif size:
            self.block += body

    def each(self, shape: Shape, visit: Callable[[Point], None], order: Sequence[int] | None = None) -> None:
        """Loop over the points of a shape, with its axes in `order`. A loop is split wherever a formula asks."""

        def nest(axes: Sequence[int], point: list[Index]) -> None:
            if not axes:
                visit(point)
                return
            axis, spans = axes[0], [(0, shape[axes[0]])]
            if type(shape[axis]) is Extent:
                with self.loop(shape[axis]) as i:
                    nest(axes[1:], [*point[:axis], i, *point[axis + 1 :]])
                return
            while spans:
                start, stop = spans.pop()
                try:
                    with self.loop(stop - start) if stop - start > 1 else contextlib.nullcontext(Index()) as i:
                        nest(axes[1:], [*point[:axis], i + start, *point[axis + 1 :]])
                except Straddles as split:
                    if split.var.name != f"i{self.depth}":
                        raise
                    spans += [(start + split.at, stop), (start, start + split.at)]

        if 0 not in shape:
            nest(range(len(shape)) if order is None else order, [Index()] * len(shape))

    def best_order(self, shape: Shape, *arrays: Elements) -> list[int]:
        """The axes in order, but with the one last along which fewest accesses jump."""
        axes = [axis for axis, n in enumerate(shape) if n > 1]
        if len(axes) < 2 or math.prod(shape) < 64:
            return axes
        probes = [Var(f"axis {axis}", 1) for axis in range(len(shape))]
        point = [Index(n // 2, ((var, 1),)) for n, var in zip(shape, probes, strict=True)]
        loads = [p for array in arrays for part in parts(array.at(point)) for p in part.parts() if isinstance(p, Load)]
        last = min(axes[::-1], key=lambda axis: sum(abs(x.index.stride(probes[axis])) > 2 for x in loads))
        return [*(axis for axis in axes if axis != last), last]


def _stays_formula(array: Elements, uses: int, is_result: bool) -> bool:
    if not array.cost or (is_result and not uses):
        return True
    if is_result or array.cost > _COSTLIEST:
        return False
    return uses <= 1 or (array.size >= LARGE and array.cost <= CHEAP and len(array.reads) <= 3)
