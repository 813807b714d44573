"""What watches a call's writes and stores on behalf of its loops, and enters the results of a merge."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from tracer.context import Handle, floor
from tracer.functions.loops.aliases import Aliases, Spoilt
from tracer.functions.loops.joining import ANYTHING, Joint
from tracer.functions.loops.obstacles import Aliased, Unrollable
from tracer.functions.loops.regions import Contents, Location, Region, Slot, Surroundings, Tracing
from tracer.functions.state.accesses import ELEMENT, Access
from tracer.functions.state.journal import Journal
from tracer.handles.views import rebind, root_of
from tracer.spec import Array
from tracer.tensor import Tensor, is_plain


class Capture(Tracing):
    def __init__(self, journal: Journal) -> None:
        super().__init__(journal)
        self.aliases = Aliases()
        self.lists: dict[int, Any] = {}
        """By the id of each list that the open loops append to or index, the arrays that stand for it."""
        self.columns: dict[int, Any] = {}
        """The same for lists that they only read."""
        self.logs: dict[int, Any] = {}
        """By the id of the list in which the open loops note its values, each message that they give."""
        self.may_spoil = True
        self.ending: Any = None
        """What the loop that has just ended leaves for the code after it."""
        self.whiles: dict[Any, Any] = {}
        """For each frame and line, the `while` loop that runs there."""
        self.failures: dict[str, int] = {}
        """For each loop, how many attempts in a row have not rolled it."""
        self.rolled = 0

    # What the journal and the handles report

    def before_store(self, owner: Any, access: Access, key: Any) -> None:
        self._refuse_frozen(owner)
        if self.open:
            self.open[-1].note(Slot(owner, access, key % max(len(owner), 1) if access is ELEMENT else key))

    def before_change(self, container: Any) -> None:
        self._refuse_frozen(container)
        if self.open and container in self.open[-1].around:
            raise Unrollable(f"it rearranges a {type(container).__name__} that was made before it")

    def before_effect(self, what: str) -> None:
        if self.open:
            raise Unrollable(what)

    def before_identifying(self, thing: Any) -> None:
        if id(thing) in self.aliases.copies:
            self._complain(thing, "it asks which object a value is, though that depends on the trip")

    def before_asking_type(self, number: Tensor) -> None:
        if number._spec in self.blurred:
            self.aliases.sites.setdefault(id(number), self.site)
            self._complain(number, "it asks for the type of a number, though that depends on the trip")

    def before_write(self, root: Handle) -> None:
        self._refuse_frozen(root)
        for twin in list(self.aliases.twins(root).values()):
            if not (twin._context.closed and isinstance(twin._context, Spoilt | Region)):
                if not self.may_spoil or self.journal.memory.region(twin) is not None:
                    self._complain(root)
                self.rebind(twin, Spoilt(lambda twin=twin: self._complain(twin)).like(twin))  # type: ignore[misc]
        if self.open:
            self.open[-1].note(Contents(root))  # type: ignore[arg-type]

    def before_real_use(self, arrays: Iterable[Any]) -> None:
        for array in arrays if self.open else ():
            if type(array) is np.ndarray and array.flags.writeable and array.dtype.kind in "fciub":
                array = self.journal.memory.handle(array)
            if type(array) is Tensor and is_plain(root := root_of(array)):  # type: ignore[arg-type]
                self.open[-1].note_real(root)  # type: ignore[arg-type]
            elif isinstance(array, np.ndarray) and array in self.open[-1].around:
                if array.dtype.hasobject or type(array) not in (np.ndarray, np.memmap):
                    raise Unrollable("it uses an array of objects, or of a subclass")

    def _refuse_frozen(self, container: Any) -> None:
        if self.aliases.is_frozen(container):
            self._complain(container)

    def _complain(self, thing: Any, cause: str = "") -> NoReturn:
        what = "an array" if type(thing) is Tensor else "an object"
        cause = cause or f"it changes {what} that may go by another name too"
        if self.open:
            raise Aliased(cause)
        self.journal.abandon(self.aliases.sites[id(thing)], cause)

    # Entering results

    def rebind(self, root: Tensor, value: Tensor) -> None:
        """A write that spoils nothing."""
        # A twin may be out of reach of the inner regions, and is then for an outer one to take back.
        if region := next((x for x in reversed(self.open) if root in x.around), None):
            region.note(Contents(root))
        if self.journal.memory.region(root) is not None:
            self.journal.memory.before_write(root)
        rebind(root, value)

    def enter(
        self,
        joints: Mapping[Location | None, Joint],
        leaf: Callable[[Joint], Array],
        around: Surroundings,
        sides: slice = slice(None),
    ) -> Any:
        """Put what `leaf` gives for each joint in its place, and return that of the place `None`.
        The new arrays and containers may be those that these sides have."""
        made = {location: joint.make(leaf) for location, joint in joints.items()}
        self._relate([x for joint in joints.values() for x in joint.walk()], around, sides)
        for location, value in made.items():
            if isinstance(location, Contents):
                self.rebind(location.root, value)
            elif location is not None:
                if self.open:
                    self.open[-1].note(Slot(location.owner, location.access, location.key))
                location.put(self.journal, value)
        return made.get(None)

    def note_made(self, joints: Iterable[Joint]) -> None:
        """Learn what the objects that these have just made do not keep: an identity, and perhaps a type."""
        for joint in joints:
            if joint.spec is not None or joint.parts is not None:
                self.aliases.note_copy(joint.made, self.site)
            specs = (getattr(side.value, "_spec", None) for side in joint.sides)
            if joint.spec is not None and (joint.is_blurred or not self.blurred.isdisjoint(specs)):
                self.blurred.add(joint.made._spec)

    def _relate(self, joints: Sequence[Joint], around: Surroundings, chosen: slice) -> None:
        self.note_made(joints)
        aliases, arrays = self.aliases, []
        seen: dict[tuple[int, int], Any] = {}
        for joint in joints:
            sides = [
                (k, x) for k, x in enumerate(joint.sides) if x is not ANYTHING and k in range(len(joint.sides))[chosen]
            ]
            if joint.spec is not None:
                roots = {(k, id(x.root)): x.root for k, x in sides if x.root is not None}
                near = {(k, key): twin for (k, _), root in roots.items() for key, twin in aliases.twins(root).items()}
                arrays += [(joint.made, roots, roots | near)] if roots else []
            elif joint.is_mutable:
                for k, side in sides:
                    is_shared = side.is_old or aliases.is_frozen(side.thing)
                    if is_shared or seen.setdefault((k, id(side.thing)), joint.made) is not joint.made:
                        aliases.freeze([joint.made, side.thing, seen.get((k, id(side.thing)), joint.made)], self.site)
        for made, roots, reach in arrays:
            # A twin may be out of this loop's reach, and still be read after it.
            olds = [x for key, x in reach.items() if x in around or (key not in roots and _is_older(x, around))]
            aliases.pair(made, list(map(self.traced, olds)), self.site)
        for (a, roots, _), (b, _, reach) in itertools.combinations(arrays, 2):
            if not roots.keys().isdisjoint(reach):
                aliases.pair(a, [b], self.site)

    def traced(self, root: Tensor) -> Tensor:
        """NumPy would write into real memory unseen."""
        if root._context.level == 0 and self.journal.memory.region(root) is None:
            is_unchanged = not any(region.has_lent(root) for region in self.open)
            (rebind if is_unchanged else self.rebind)(root, self.journal.context.constant(root._data))
        return root


def _is_older(array: Tensor, around: Surroundings) -> bool:
    return array._context.level < around.level and not array._context.closed


def capture_of(journal: Journal) -> Capture:
    if journal.watcher is None:
        journal.watch(Capture(journal))
    return journal.watcher  # type: ignore[no-any-return]


def with_traced_lengths(value: Any) -> Any:
    """A length or a shape as the user's code is to get it, since a symbolic size could not tell if it equals an int."""
    region = floor.get()
    return region.slicer.length(value) if isinstance(region, Region) else value


def open_capture() -> Capture | None:
    """The capture, if what is being traced now is directly a trip or an arm."""
    region = floor.get()
    return region.tracing if isinstance(region, Region) else None  # type: ignore[return-value]
