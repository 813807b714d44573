"""The journal of one traced call: its reads, and here its stores, which a replay commits after all guards."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from tracer import progress
from tracer.context import floor
from tracer.errors import Source, TracerError
from tracer.functions.state import accesses
from tracer.functions.state.accesses import (
    ATTRIBUTE,
    ELEMENT,
    ITEM,
    LENGTH,
    MEMBERS,
    MISSING,
    OF_CLASS,
    STORED,
    Access,
)
from tracer.functions.state.atoms import is_atom, is_number, is_numeric_array, same_atom
from tracer.functions.state.building import Builder, Unbuildable
from tracer.functions.state.contents import content_of, same_content
from tracer.functions.state.distinctness import guard_identities, guard_overlaps
from tracer.functions.state.habits import Habits
from tracer.functions.state.libraries import container_type, is_librarys_class, slots_of
from tracer.functions.state.log import Log
from tracer.functions.state.memory import Region
from tracer.functions.state.pending import PendingContext
from tracer.functions.state.places import Place, Store, same_array, same_members, strides_of
from tracer.functions.state.reads import Reads
from tracer.functions.state.script import Segment
from tracer.handles.subclassed import is_subclassed
from tracer.handles.views import watcher
from tracer.interop.overrides import write
from tracer.ops.primitives.assumptions import AssumptionFailed
from tracer.spec import Array
from tracer.tensor import Tensor, is_traced, peek


class Journal(Reads):
    def __init__(self, context: PendingContext, habits: Habits | None, log: Log) -> None:
        super().__init__(context, habits)
        self.log = log
        self.changed: dict[Place, None] = {}
        """The places with stores, in the order of their first."""
        self.recipes: dict[int, Any] = {}
        """For the library objects that pure calls made, how to make them again."""
        self.looked_at: dict[int, Any] = {}
        """What pure host calls have been given, or have made."""
        self.lent_out: list[Any] = []
        """The arrays that a host call has kept hold of, with their content if NumPy could change it unseen."""
        self.held: dict[int, tuple[Any, Any, str]] = {}
        """The call's own objects that the graph keeps: each with its content, and the name of what reads it."""
        self.copies: list[tuple[Place, list[Any]]] = []
        """The arguments that routed code got copies of, with the first content of each copy."""
        self.is_stale = False
        """Whether the call changed what the trace holds as a constant."""
        self.has_views = False
        self.loops: dict[Source, str] = {}
        """What became of each loop: "rolled" or "unrolled", and then more words."""

    def __enter__(self) -> Self:
        self._watching = watcher.set(None)
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        super().__exit__()
        watcher.reset(self._watching)
        self.watcher, self.rolls = None, False

    def watch(self, watching: Any) -> None:
        self.watcher = watching
        watcher.set(watching)

    def before_effect(self, what: str) -> None:
        """Learn that something is about to happen that cannot be taken back, or that needs real values."""
        if self.watcher is not None:
            self.watcher.before_effect(what)
        self.context.catch_up()
        progress.erase()

    def hinder(self, cause: str, source: Source | None = None, is_seen: bool = False) -> None:
        self.before_effect(cause)
        self.context.may_wait = False
        super().hinder(cause, source, is_seen)

    def abandon(self, site: str, cause: str) -> NoReturn:
        """Give up a trace in which the loop at `site` has turned out not to do what Python would."""
        if self.has_unseen_effects:  # so this call cannot be made a second time
            if self.habits is not None:
                self.habits.rule_out(site, cause)
            raise TracerError(
                f"a loop should not have been rolled ({site}: {cause}).",
                "Call the function again: that loop will then run as Python.",
            )
        self.context.abandon(AssumptionFailed(f"{site}: {cause}"))

    def stored_outside(self) -> list[Any]:
        """What the call has put into outer objects."""
        return [
            x
            for place in self.changed
            for x in ([place.stand_in] if place.refilled else [y.args[-1] for y in place.stores])
        ]

    def contents(self, container: Any) -> Any:
        if self.watcher is not None and self.watcher.open and id(container) in self.watcher.lists:
            self.before_effect("it goes through a list that it also changes")
        return super().contents(container)

    def store(self, owner: Any, access: Access, key: Any, value: Any) -> None:
        if self.watcher is not None:
            self.watcher.before_store(owner, access, key)
        self.store_unwatched(owner, access, key, value)

    def store_unwatched(self, owner: Any, access: Access, key: Any, value: Any) -> None:
        self.forget_recipe(owner)
        place = self.place_of(owner)
        if place is None:
            return super().store(owner, access, key, value)
        self.minded.add(type(owner))
        self.fix_keys(place)
        self._note_overwritten(place, access, key, value)
        if access is ATTRIBUTE and not isinstance(owner, type) and key not in slots_of(owner):
            if (namespace := STORED.get(owner, "__dict__")) is not MISSING and key != "__class__":
                return self.store_unwatched(self.read(owner, STORED, "__dict__", namespace), ITEM, key, value)
        if access is ELEMENT:
            if not -(size := self.pin(self.length(owner))) <= key < size:
                access.put(owner, key, value)  # raises Python's own error
            key %= size
        elif value is MISSING:  # whether deleting raises
            self.read(owner, access, key, access.get(owner, key))
        if not is_atom(key):
            self.pin(key)
        if container_type(owner) is None or access.put is ATTRIBUTE.put:
            place.initial = place.initial or {}
            place.initial.setdefault((access, key), (STORED if access is ATTRIBUTE else access).get(owner, key))
            if container_type(owner) is not None:
                self.hinder(f"it sets a slot of `{place.label}`")
        else:
            self._before_change(place)
        super().store(owner, access, key, value)
        store, position = Store(access.put, (key, value)), place.stored.get((access.put, key))
        if position is None or value is MISSING or place.stores[position].args[1] is MISSING:
            place.stored[access.put, key] = len(place.stores)
            place.stores.append(store)
        else:
            place.stores[position] = store
        _keep_up(place, store)
        self.changed[place] = None
        return None

    def store_at_traced_key(self, owner: Any, key: Tensor, value: Any) -> bool:
        place = self.places.get(id(owner))
        if place is None or place.complete or place.lent is not None or peek(key) is None or floor.get():
            return False
        self._before_change(place)
        super().store(owner, ITEM, peek(key), value)
        place.stored[ITEM.put, peek(key)] = len(place.stores)
        place.stores.append(Store(ITEM.put, (key, value)))
        place.loose_keys.append(key)
        return True

    def _note_overwritten(self, place: Place, access: Access, key: Any, value: Any) -> None:
        """A constant that is read and then stored to will be another in the next call."""
        for was_read in (access, STORED, OF_CLASS) if self.habits is not None else ():
            old, given = place.seen.get((was_read, key), (MISSING, None))
            if old is given and is_number(old) and not same_atom(value, old):
                self._lift_next_time(was_read.label.format(o=place.label, k=key))
            elif self.habits and old is given and type(old) is str and _is_longer_text(value, old):
                self.habits.growing.add(was_read.label.format(o=place.label, k=key))

    def has_stores(self, owner: Any) -> bool:
        return any(self.places.get(id(x)) in self.changed for x in (owner, STORED.get(owner, "__dict__")))

    def has_changed(self, container: Any) -> bool:
        return self.places.get(id(container)) in self.changed

    def has_stored(self, owner: Any, access: Access, key: Any) -> bool:
        return (place := self.places.get(id(owner))) is not None and self._is_stored(place, access, key)

    def is_growing(self, sequence: Any) -> bool:
        return (place := self.places.get(id(sequence))) is not None and place.appended > 0 and not place.refilled

    def is_untouched(self, container: Any) -> bool:
        place = self.places.get(id(container))
        return place is not None and not (place.seen or place.complete or place.is_changed)

    def forget_recipe(self, value: Any) -> None:
        self.recipes.pop(id(value), None)

    def extend(self, sequence: list[Any], values: Sequence[Any], function: Any, *args: Any) -> None:
        """Append many values to a list, which a replay does by `function(sequence, *args)`."""
        if (place := self.places.get(id(sequence))) is not None:
            self._before_change(place)
            place.stores.append(Store(function, args))
            _keep_up(place, Store(list.extend, (values,)))
            place.appended += self.pin(self.length(values))
        list.extend(sequence, values)
        self.touch(sequence, None, None, None)

    def append(self, sequence: Any, value: Any) -> None:
        if self.watcher is not None:
            self.watcher.before_change(sequence)
        if (place := self.places.get(id(sequence))) is not None:
            base = container_type(sequence)
            if base is not list and not place.complete and (place.seen or place.refilled):
                self.rearrange(sequence)
            self._before_change(place)
            place.stores.append(store := Store(base.append, (value,)))
            _keep_up(place, store)
            place.appended += 1
        super().append(sequence, value)

    def rearrange(self, container: Any) -> None:
        if self.watcher is not None:
            self.watcher.before_change(container)
        if (place := self.places.get(id(container))) is not None and not place.refilled:
            given = self.contents(container)
            self._before_change(place)
            accesses.refill(container, accesses.contents(given))
            place.complete = place.refilled = True
            for (access, key), (old, stand_in) in place.seen.items():
                if old is stand_in and is_number(old) and access is not LENGTH:
                    self._lift_next_time(access.label.format(o=place.label, k=key))
        super().rearrange(container)

    def rearranged(self, container: Any) -> None:
        place = self.places.get(id(container))
        if place is not None and place.lent is not None and place.lent is not container:
            if sys.getrefcount(place.lent) > 2:  # an iterator or a view of it is still in use
                accesses.refill(place.lent, accesses.contents(container))
            else:
                place.lent = None

    def _before_change(self, place: Place) -> None:
        if place.initial is None:
            place.initial = accesses.shallow_copy(place.stand_in)
            self.minded.add(type(place.value))
            self.changed[place] = None

    def _lift_next_time(self, label: str) -> None:
        if self.habits is not None and label not in self.habits.volatile:
            self.habits.volatile.add(label)
            self.is_stale = True

    def commits(self, builder: Builder, places: Iterable[Place]) -> list[str]:
        """The lines that make the stores to these places."""
        script, lines = self.script, []
        for place in places:
            if place.refilled:
                items = builder.listed(accesses.contents(place.stand_in))
                lines.append(script.call(accesses.refill, place.variable, f"[{items}]"))
            for function, args in () if place.refilled else place.stores:
                given = list(map(builder.expression, args))
                if function is ITEM.put and type(place.value) in (dict, list) and args[1] is not MISSING:
                    lines.append(f"{place.variable}[{given[0]}] = {given[1]}")
                else:
                    lines.append(script.call(function, place.variable, *given))
        return lines

    def write_backs(self, builder: Builder, regions: Iterable[Region]) -> list[str]:
        lines = []
        for region in regions:
            place = self.place_of_region(region)
            if type(place.stand_in) is not Tensor:
                self._lift_next_time(place.label)
            lines.append(self.script.call(_write_back, place.variable, builder.output(region.handle)))
        return lines

    def place_of_region(self, region: Region) -> Place:
        if (place := self.places.get(id(region.array))) is None:
            raise Unbuildable(region.array)
        return place

    def conclude(self, result: Any, uses_layout: Callable[[], bool], origin: Source | None) -> tuple[list[Array], str]:
        """Write the script's last segment. Returns the results of the graph, and the expression for the function's."""
        self._look_for_unseen_changes(origin)
        self.script.segments.append(Segment())
        builder, expression = Builder(self, self.recipes), "None"
        arrays = [place for place in self.all_places() if isinstance(place.stand_in, Tensor | np.ndarray)]
        arrays = [place for place in arrays if not is_subclassed(place.value)]  # its bare array has a place too
        inputs = [place for place in arrays if type(place.stand_in) is Tensor and place.stand_in.shape]
        try:
            expression = builder.expression(result)
            stores = self.commits(builder, self.changed)
            unusual = any(_is_unusual(place.value) for place in inputs)
            lines, self.has_views = builder.aliased_arrays(keeps_layouts=unusual)
            lines += [*builder.lines, *self.write_backs(builder, self.memory.written), *stores]
            self.script.segments[-1].lines = lines
        except (Unbuildable, RecursionError) as error:
            self.hinder(f"it returns or stores a {type(error.args[0]).__name__}, which a replay cannot make", origin)
        guard_identities(self)
        guard_overlaps(self, list(filter(_is_array, arrays)))
        for place in inputs if uses_layout() else ():
            found = self.script.call(strides_of, place.variable)
            self.require_of(place, f"{found} == {self.script.bind(strides_of(place.value))}", "its layout in memory")
        return builder.outputs, expression

    def _look_for_unseen_changes(self, origin: Source | None) -> None:
        """NumPy itself writes into the arrays that are constants, and code without source may change anything."""
        for place in self.all_places():
            array, owner = place.value, place.stand_in
            if type(place.snapshot) is list:
                if not all(a is b for a, b in zip(array.flat, place.snapshot, strict=False)):
                    self.hinder(f"it changes `{place.label}`", origin)
            elif place.snapshot is not None and not same_array(array, place.snapshot, None):
                if is_numeric_array(array) and self.habits is not None and place.label not in self.habits.volatile:
                    self._lift_next_time(place.label)
                else:
                    self.hinder(f"it changes `{place.label}`", origin)
            if self.ran_unseen_code and not place.complete and not is_librarys_class(type(owner)):
                for (access, key), (old, _) in place.seen.items():
                    if self._has_changed(place, access, key, old):
                        self.hinder(f"it changes `{access.label.format(o=place.label, k=key)}`", origin)
                        self.touch(owner, access if access.put else None, key, None)
        for place, first in self.copies if self.ran_unseen_code else ():
            if not same_content(content_of(place.stand_in), first):
                self.rearrange(place.stand_in)
        for array, content in self.lent_out:
            if content is not None and not same_array(array, content, None):
                self.hinder("it changes an array that a library has kept hold of", origin)
        self.check_held(origin)

    def hold(self, objects: Iterable[Any], reader: str) -> None:
        """Learn that a replay will show these to `reader` as they are now, so that they must not change any more."""
        self.held |= {id(x): (x, content_of(peek(x)), reader) for x in objects}

    def check_held(self, origin: Source | None = None) -> None:
        for value, content, reader in self.held.values():
            if is_traced(value) or not same_content(content_of(peek(value)), content):
                self.hinder(f"it changes an object after `{reader}` has read it", origin)

    def _has_changed(self, place: Place, access: Access, key: Any, old: Any) -> bool:
        if self._is_stored(place, access, key) or (place.is_changed and access.put is None):
            return False
        if access is ELEMENT and place.is_changed:
            return False
        new = access.get(place.stand_in, key)
        if access is MEMBERS:
            return not same_members(new, old)
        return not (new is old or same_atom(new, old) or (callable(old) and new == old))

    def _holds_no_stand_ins(self, value: Any) -> bool:
        place = self.places.get(id(value))
        return place is not None and not place.complete and not self.ran_unseen_code

    def _originals(self) -> dict[int, Any]:
        return {key: x.value for key, x in self.places.items() if key != id(x.value) and not isinstance(x.value, str)}

    def _settle_stores(self, replace: Callable[[Any], Any]) -> None:
        """Pass on what was stored into the copies of the arguments."""
        for place in self.changed:
            if place.stand_in is not place.value:
                if place.refilled:
                    accesses.refill(place.value, list(map(replace, accesses.contents(place.stand_in))))
                for function, args in () if place.refilled else place.stores:
                    function(place.value, *map(replace, args))
                self.parent.touch(place.value, None, None, None)

    def undo(self) -> None:
        """Leave the outer objects as they were before the call, but for what its host calls did."""
        for place in self.changed:
            if container_type(place.stand_in) is not None:
                accesses.refill(place.stand_in, accesses.contents(place.initial))
            else:
                for (access, key), old in place.initial.items():
                    if old is not MISSING or access.get(place.stand_in, key) is not MISSING:
                        access.put(place.stand_in, key, old)
        for place in self.all_places():
            if type(place.snapshot) is np.ndarray and not same_array(place.value, place.snapshot, None):
                place.value[...] = place.snapshot


def _keep_up(place: Place, store: Store) -> None:
    """The code may be iterating over the copy that it was lent."""
    if place.lent is not None and place.lent is not place.stand_in:
        store.function(place.lent, *store.args)


def _is_longer_text(value: Any, old: str) -> bool:
    return isinstance(value, str) and len(value) > len(old) and str.startswith(value, old)


def _write_back(target: Array, value: Array) -> None:
    if type(target) is np.ndarray and type(value) is np.ndarray:
        target[...] = value
    else:
        write(target, ..., value)


def _is_array(place: Place) -> bool:
    return isinstance(place.value, np.ndarray) or bool(getattr(place.value, "shape", ()))


def _is_unusual(array: Array) -> bool:
    return type(array) is np.ndarray and array.ndim > 1 and not array.flags.c_contiguous
