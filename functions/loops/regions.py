"""A region is one trip, or one arm: it is traced without values, and all that it changes is noted and taken back."""

from __future__ import annotations

import contextlib
import gc
import itertools
import types
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracer.context import Attrs, active, floor, next_level
from tracer.functions.loops.obstacles import Mismatch, Unrollable
from tracer.functions.loops.ranges import Ranges
from tracer.functions.loops.slices import Slicer
from tracer.functions.state.accesses import ATTRIBUTE, CELL, MISSING, STORED, Access
from tracer.functions.state.atoms import NUMBERS, is_atom
from tracer.functions.state.journal import Journal
from tracer.functions.state.libraries import is_fixed, is_own
from tracer.graph import Value
from tracer.handles.views import rebind, root_of
from tracer.op import Op
from tracer.ops.primitives.assumptions import assume_op
from tracer.ops.primitives.casts import cast, strong
from tracer.ops.primitives.control.bodies import Body
from tracer.spec import Array, is_weak, shaped
from tracer.symbolic.bodies import BodyContext
from tracer.tensor import Tensor
from tracer.tracing import TracingContext
from tracer.values.snapshots import same_bytes

_MOST_OBJECTS = 200_000


@dataclass(frozen=True, eq=False)
class Slot:
    """A variable, an attribute or an item. One of the running function's own variables has its `name`."""

    owner: Any
    access: Access
    key: Any
    name: str | None = None

    @property
    def identity(self) -> Hashable:
        return id(self.owner), self.access.put, self.key

    @property
    def label(self) -> str:
        return self.name or self.access.label.format(o=type(self.owner).__name__, k=self.key)

    def get(self, journal: Journal) -> Any:
        access = STORED if self.access is ATTRIBUTE else self.access
        value = access.get(self.owner, self.key)
        return journal.read(self.owner, access, self.key, value) if journal.is_outer(self.owner) else value

    def put(self, journal: Journal, value: Any) -> None:
        if value is self.get(journal):
            return
        if self.name:
            self.access.put(self.owner, self.key, value)
        else:
            journal.store_unwatched(self.owner, self.access, self.key, value)


@dataclass(frozen=True, eq=False)
class Contents:
    """The elements of an array, by its handle. They are held as another handle, which no one else has."""

    root: Tensor
    name = None
    label = "an array"

    @property
    def identity(self) -> Hashable:
        return id(self.root)

    def get(self, journal: Journal) -> Tensor:
        return Tensor(self.root._context, self.root._data, self.root._spec)

    def put(self, journal: Journal, value: Tensor) -> None:
        rebind(self.root, value)


Location = Slot | Contents
State = dict[Hashable, tuple[Location, Any]]
Cells = Mapping[str, types.CellType]
Gains = Mapping[Any, tuple[float, bool]]
"""For each list, a bound on the elements that it gains, and whether it surely gains that many."""


def cells_of(*functions: Any) -> dict[str, types.CellType]:
    """The variables that some nested functions share with the function around them."""
    pairs = (zip(f.__code__.co_freevars, f.__closure__ or (), strict=True) for f in functions if f is not None)
    return dict(itertools.chain.from_iterable(pairs))


class Surroundings:
    """What there is before a region: the variables that it names, and the objects that it could reach."""

    def __init__(self, tracing: Tracing, cells: Cells, *others: Any) -> None:
        self.journal, self.level = tracing.journal, next_level()
        self.variables = [Slot(x, CELL, None, name) for name, x in cells.items() if not self.journal.is_outer(x)]
        self._objects = _reachable(self.journal, [*cells.values(), *others, *self.journal.stored_outside()])
        self.add(*tracing.helpers.values())

    def __contains__(self, thing: Any) -> bool:
        journal = self.journal
        if type(thing) is Tensor:
            return id(thing) in self._objects or journal.memory.region(thing) is not None or id(thing) in journal.places
        return id(thing) in self._objects or type(thing) is np.ndarray or journal.is_outer(thing)

    def add(self, *things: Any) -> None:
        self._objects.update((id(thing), thing) for thing in things)


def _reachable(journal: Journal, pending: list[Any]) -> dict[int, Any]:
    """The objects that the call has made, and that these lead to."""
    found: dict[int, Any] = {}
    while pending:
        if id(value := pending.pop()) in found or (kind := type(value)) in NUMBERS:
            continue
        found[id(value)] = value
        if len(found) > _MOST_OBJECTS:
            raise Unrollable(f"it can reach over {_MOST_OBJECTS:,} objects")
        if kind is Tensor:
            pending.append(root_of(value))
        elif kind is types.FunctionType:
            pending += (*(value.__closure__ or ()), value.__defaults__)
        elif (place := journal.places.get(id(value))) is not None and not place.complete:
            continue
        elif isinstance(value, Iterator):  # Python itself advances it, unseen
            raise Unrollable(f"it can reach a {kind.__name__} that was made before it")
        elif not (is_atom(value) or is_fixed(value) or is_own(value) or issubclass(kind, type | np.ndarray)):
            pending += (
                getattr(value, "__dict__", None) if not journal.is_outer(value) else None,
                *gc.get_referents(value),
            )
    return found


@dataclass
class Tracing:
    """What the regions of one call share."""

    journal: Journal
    open: list[Region] = field(default_factory=list)
    ranges: Ranges = field(default_factory=Ranges)
    blurred: set[Value] = field(default_factory=set)
    """The scalars that, on some path, stand for numbers of another type, mostly Python's own."""
    helpers: dict[int, Any] = field(default_factory=dict)
    """Objects of our own that any region may change, by their ids."""
    is_careful: bool = False
    """Whether an earlier trace of this loop has not held. Then slices are clipped."""
    site: str = ""
    """The line of the outermost loop that is being traced, which answers for what is assumed within it."""

    def drops_effect(self, on: Any = None) -> bool:
        """Whether a message, or a change to this object, is to be left out. It is then noted."""
        region = next((x for x in reversed(self.open) if x.dropped is not None), None)
        if region is None or region.dropped is None or not (on is None or on in region.around):
            return False
        region.dropped.append(on)
        return True

    def assume(self, holds: Array, otherwise: str) -> None:
        if type(holds) is Tensor:
            assume_op(holds, reason=f"{self.site}: {otherwise}")
        elif not holds:
            raise Unrollable(otherwise)


class Region(BodyContext):
    keeps_values = True  # so that outer arrays may be written into

    def __init__(self, tracing: Tracing, around: Surroundings, name: str) -> None:
        super().__init__(name)
        self.tracing, self.around = tracing, around
        self.old: State = {}
        self.new: State = {}
        self.appends: dict[Any, tuple[float, bool]] = {}
        self.slicer: Slicer = Slicer(tracing, tracing.open[-1].slicer if tracing.open else None, name == "loop_body")
        self.sizer = self.slicer.size
        self.draws: Any = None
        """For a trip whose random draws can be made beforehand, what collects them."""
        self.dropped: list[Any] | None = None
        """For a solver's callback, which has no loop around it to carry them: the effects that were left out."""
        self._variables = {id(slot.owner) for slot in around.variables}  # which are compared at the end
        self._memory: dict[int, tuple[Tensor, Array, Array]] = {}  # a root, its real memory, and a copy of that

    def process(self, op: Op, args: Sequence[Array], attrs: Attrs) -> Any:
        result = super().process(op, args, attrs)
        self.tracing.ranges.note(op, args, attrs, result)
        if any(type(x) is Tensor and x._spec in self.tracing.blurred for x in args) and not op.multiple:
            self._tell_apart(op, args, result)
        return result

    def _tell_apart(self, op: Op, args: Sequence[Array], result: Tensor) -> None:
        """Guard the few places where a Python number acts otherwise than the NumPy scalar that stands for it."""
        tracing, blurred = self.tracing, self.tracing.blurred
        firm = [shaped(x).dtype for x in args if not is_weak(x) and getattr(x, "_spec", None) not in blurred]
        if op.ufunc is not None and firm and np.result_type(*firm, 0.0).itemsize < result.dtype.itemsize:
            if np.result_type(*firm).kind in "fc":
                raise Mismatch("a number that is sometimes Python's own meets one of lower precision")
        if op.ufunc is not None and not firm:
            is_logic = op.name.startswith(("logical", "bitwise", "less", "greater")) or op.name.endswith("equal")
            is_arithmetic_on_bools = not is_logic and all(shaped(x).dtype == bool for x in args)
            if is_arithmetic_on_bools or (op.code is None and result.dtype.kind == "c"):
                raise Mismatch(f"`{op.name}` of a number depends on its type, and that on the trip")
        if op.code is not None and not firm and result.dtype != bool:
            if result.weak:
                pass  # Python's own rules hold
            elif op.name in ("divide", "floor_divide", "remainder"):
                tracing.assume(np.not_equal(args[1], 0), "it divides by zero")
            elif result.dtype == int and op.name in ("add", "subtract", "multiply", "power", "left_shift"):
                a, b = (cast(x, np.dtype(float)) for x in map(strong, args))
                rough = a * 2.0**b if op.name == "left_shift" else op(a, b)
                tracing.assume(abs(rough) < 2.0**62, "an int outgrows 64 bits")
            elif op.name == "power" and not (type(args[1]) is int and args[1] >= 0):
                tracing.assume(np.isfinite(result), "a power is not a finite real number")
            blurred.add(result._spec)

    # Noting changes

    def note(self, location: Location) -> None:
        """Learn that something is about to change."""
        owner = location.root if isinstance(location, Contents) else location.owner
        if location.identity not in self.old and owner in self.around and id(owner) not in self._variables:
            old = location.get(self.tracing.journal)
            if old is MISSING:
                raise Mismatch(f"it adds `{location.label}`")
            self.old[location.identity] = location, old

    def note_real(self, root: Tensor) -> None:
        """Learn that NumPy is about to be given the real memory of an array, and may write into it."""
        if id(root) not in self._memory and root in self.around and root._data.flags.writeable:
            self._memory[id(root)] = root, root._data, root._data.copy()

    def count_appends(self, gains: Gains, times: float, surely: bool) -> None:
        for key, (count, is_sure) in gains.items():
            before = self.appends.get(key, (0, True))
            self.appends[key] = before[0] + count * times, before[1] and is_sure and surely

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Trace into this region, from where it stopped before. At the end, its changes are taken back."""
        tracing, journal, outer = self.tracing, self.tracing.journal, floor.set(self)
        variables = [(slot, slot.get(journal)) for slot in self.around.variables]
        self._set_active((*active.get(), self))
        tracing.open.append(self)
        try:
            for location, value in self.new.values():
                location.put(journal, value)
            yield
            self._settle_real_writes()
            if refusal := next((refusal for refusal in self.refusals if refusal.stands), None):
                raise refusal  # the user's code has swallowed it
        except BaseException:
            self.close()
            raise
        finally:
            for slot, old in variables:
                if slot.get(journal) is not old:
                    self.old[slot.identity] = slot, old
            self._take_back()
            tracing.open.pop()
            self._set_active(active.get()[:-1])
            floor.reset(outer)

    def _settle_real_writes(self) -> None:
        """Turn what NumPy has written into real memory into writes like any other."""
        for root, memory, before in self._memory.values():
            if not same_bytes(memory, before):
                if root._data is memory:
                    self.note(Contents(root))
                    root._context.before_write(root)
                    rebind(root, self.constant(memory.copy()))
                memory[...] = before
        self._memory.clear()

    def has_lent(self, root: Tensor) -> bool:
        return id(root) in self._memory

    def _take_back(self) -> None:
        journal = self.tracing.journal
        for _, memory, before in self._memory.values():
            memory[...] = before
        self.new = {key: (location, location.get(journal)) for key, (location, _) in self.old.items()}
        for location, old in reversed(self.old.values()):
            location.put(journal, old)


def changed_in(regions: Iterable[Region]) -> dict[Hashable, Location]:
    return {key: location for region in regions for key, (location, _) in region.old.items()}


def built_body(context: TracingContext, results: Sequence[Array]) -> Body:
    """The graph of flat results, with the outer tensors that it takes after its parameters."""
    graph = context.build(results)
    return Body(graph, [tensor for _, tensor in context.captures.values()], None)  # type: ignore[arg-type]
