"""The journal's first half: what a function reads from outside, guarded or taken as an input as it happens.

An object is *outer* if it has a `Place`: it was reached from the function, its arguments or a host call's result.
All others were made by the call, and a replay has no need of them.
"""

from __future__ import annotations

import math
import types
from typing import Any, NamedTuple

import numpy as np

from tracer.context import Handle, active, floor
from tracer.errors import Source, own_caller, user_source
from tracer.functions.state import accesses
from tracer.functions.state.accesses import ELEMENT, ITEM, LENGTH, MEMBER, MEMBERS, MISSING, Access
from tracer.functions.state.atoms import is_atom, is_number, is_numeric_array, same_atom
from tracer.functions.state.habits import Habits
from tracer.functions.state.libraries import compiled_base, container_type, is_fixed, is_frozen_class
from tracer.functions.state.memory import Memory, Region, owner_of
from tracer.functions.state.pending import PendingContext
from tracer.functions.state.places import Place, same_array, same_members
from tracer.functions.state.scope import Scope
from tracer.functions.state.script import Script
from tracer.graph import Node
from tracer.handles.subclassed import Subclassed, bare_view, is_subclassed
from tracer.handles.views import geometry
from tracer.tensor import Tensor, contexts_of, detach, is_traced, reveal
from tracer.values.text import Text

_SHORT = 64  # elements; the numbers of a longer list are never inputs
_LARGE = 8192  # elements


class Obstacle(NamedTuple):
    """Why a function cannot be replayed, in words that follow "because"."""

    cause: str
    source: Source | None
    caller: Source | None = None
    """If `source` lies in an installed package, the user's own line that led there."""


class Reads(Scope):
    records = True

    def __init__(self, context: PendingContext, habits: Habits | None) -> None:
        """Without `habits`, nothing becomes an input."""
        super().__init__(_JournalMemory(self))
        self.context, self.habits = context, habits
        self.script = Script()
        self.places: dict[int, Place] = {}
        """By the id of the object, and by that of its stand-in."""
        self.constants: dict[str, Any] = {}
        self.inputs: list[Any] = []
        """The values that were lifted before the first host call."""
        self.host: Node | None = None
        """The latest host op, whose results those lifted after it are."""
        self.minded: set[type] = set()
        """The types whose instances must be as distinct on a replay as they are now."""
        self.obstacle: Obstacle | None = None
        self.meets_traced = self.ran_unseen_code = self.has_unseen_effects = False

    def hinder(self, cause: str, source: Source | None = None, is_seen: bool = False) -> None:
        self.has_unseen_effects |= not is_seen
        if self.obstacle is None:
            source = source or user_source()
            self.obstacle = Obstacle(cause, source, own_caller(source))

    def add_place(self, variable: str, value: Any, label: str, stand_in: Any = MISSING, **traits: Any) -> Place:
        stand_in = value if stand_in is MISSING else stand_in
        place = Place(variable, value, label, len(self.script.segments) - 1, stand_in, **traits)
        self.places[id(stand_in)] = place
        if not is_atom(value) and not (type(value) is Tensor and not value.shape):
            self.places[id(value)] = place
        return place

    def anchor(self, value: Any, label: str) -> Place:
        return self.places.get(id(value)) or self.add_place(self.script.bind(value), value, label)

    def place_of(self, value: Any) -> Place | None:
        place = self.places.get(id(self.original(value) if type(value) is Subclassed else value))
        if place is None and is_fixed(value) and not (issubclass(type(value), type) and is_frozen_class(value)):
            return self.anchor(value, getattr(value, "__name__", type(value).__name__))
        return place

    def all_places(self) -> list[Place]:
        return list(dict.fromkeys(self.places.values()))

    def is_outer(self, value: Any) -> bool:
        return self.place_of(value) is not None

    def original(self, value: Any) -> Any:
        place = self.places.get(id(value))
        return super().original(value) if place is None or type(value) is Text else place.value

    def read(self, owner: Any, access: Access, key: Any, value: Any) -> Any:
        place = self.place_of(owner)
        if place is None or place.complete or self._is_stored(place, access, key):
            return self.stand_in(value)
        if access is ELEMENT and place.is_changed:
            return self._read_changed_sequence(place, key, value)
        return self.memory.live_array(self._look(place, access, key, value))

    def stand_in(self, value: Any) -> Any:
        known = self.places.get(id(value))
        return self.memory.live_array(value if known is None else known.stand_in)

    def fix_keys(self, place: Place) -> None:
        """From here on it matters which keys were stored to."""
        while place.loose_keys:
            self.pin(place.loose_keys.pop())

    def _is_stored(self, place: Place, access: Access, key: Any) -> bool:
        self.fix_keys(place)
        if access.put is accesses.ATTRIBUTE.put and not isinstance(place.value, type):
            namespace = self.places.get(id(accesses.STORED.get(place.stand_in, "__dict__")))
            if namespace is not None and (namespace.refilled or (ITEM.put, key) in namespace.stored):
                return True
        if access.put is accesses.ATTRIBUTE.put and (isinstance(place.value, type) or key not in self._own(place)):
            kind = place.value if isinstance(place.value, type) else type(place.value)
            holder = self.places.get(id(next((base for base in kind.__mro__ if key in vars(base)), None)))
            if holder is not None and (access.put, key) in holder.stored:
                return True
        return (access.put, key) in place.stored

    def _own(self, place: Place) -> Any:
        return () if (namespace := accesses.STORED.get(place.stand_in, "__dict__")) is MISSING else namespace

    def _read_changed_sequence(self, place: Place, position: int, value: Any) -> Any:
        size = len(place.initial)
        if -place.appended <= position < 0:
            return value
        if position < 0:
            position += place.appended
        if place.stored or position >= size:  # which element that is depends on the length
            self.pin(self._look(place, LENGTH, None, size))
            position += size * (position < 0)
            if position >= size or (ELEMENT.put, position) in place.stored:
                return value
        return self._look(place, ELEMENT, position, value)

    def _look(self, place: Place, access: Access, key: Any, value: Any) -> Any:
        """Read what was there when the call began, or when its latest host call ended."""
        if (seen := place.seen.get((access, key))) is None:
            if not is_atom(key):
                self.pin(key)
            expression = access.code.format(o=place.variable, k=self.script.bind(key))
            label = access.label.format(o=place.label, k=key if is_atom(key) else ...)
            label = label.replace(".__dict__['", ".").removesuffix("']") if place.label.endswith(".__dict__") else label
            seen = place.seen[access, key] = value, self.admit(expression, value, label, place.lifts)
        elif self.ran_unseen_code and value is not seen[0] and not same_atom(value, seen[0]):
            return value  # that code has changed it, which is an obstacle that the end of the call finds
        return seen[1]

    def admit(self, expression: str, value: Any, label: str, lifts: bool = False, lifts_ints: bool = False) -> Any:
        """Guard a value that comes from outside, and return what routed code is to use for it."""
        script, kind = self.script, type(value)
        if (known := self.places.get(id(value))) is not None and known.value is value and not is_fixed(value):
            script.require(f"{expression} is {known.variable}", label)
            return known.stand_in
        if kind is Tensor:
            return self._admit_tensor(value, label)
        if self.habits is not None and (is_number(value) or is_numeric_array(value)):
            if (lifts and (lifts_ints or kind is not int)) or self.habits.has_changed(label, value):
                return self._lift(script.let(expression), value, label)
            if not isinstance(value, np.ndarray):
                self.constants.setdefault(label, value)
        if kind is str and self.habits is not None and label in self.habits.growing:
            return self.as_text(script.let(expression), value, label)
        if value is MISSING or value is None or kind is bool or is_fixed(value):
            script.require(f"{expression} is {script.bind(value)}", label)
        elif is_atom(value) and not (kind is tuple and self._has_changing_numbers(value, label, lifts)):
            name, same = script.let(expression), same_members if kind is tuple else same_atom
            script.require(f"{name} is {script.bind(value)} or {script.call(same, name, script.bind(value))}", label)
        else:
            return self._admit_object(script.let(expression), value, label, lifts)
        return value

    def _has_changing_numbers(self, atoms: tuple[Any, ...], label: str, lifts: bool) -> bool:
        if self.habits is None or len(atoms) > _SHORT or not any(map(is_number, atoms)):
            return False
        self.constants.setdefault(label, atoms)
        return lifts or self.habits.has_changed(label, atoms)

    def as_text(self, name: str, value: str, label: str, lost_derivative: bool = False) -> Text:
        """A string that may differ on a replay, unless the code looks into it."""
        self.script.require(f"type({name}) is str", label)
        text: Text = Text(value, lost_derivative, lambda: self.context.closed or self.pin(text))
        self.add_place(name, value, label, text)
        return text

    def is_worth_remaking(self, shape: tuple[int, ...]) -> bool:
        return (
            math.prod(shape) >= _LARGE
            and self.habits is not None
            and floor.get() is None
            and all(c.keeps_values for c in active.get())
        )

    def recorded(self, *operands: Any) -> tuple[Any, ...]:
        shapes = [x.shape for x in operands if type(x) is Tensor or type(x) is np.ndarray]
        if any(map(is_traced, operands)) or not self.is_worth_remaking(np.broadcast_shapes(*shapes)):
            return operands
        return tuple(self.context.constant(detach(x)) if is_numeric_array(detach(x)) else x for x in operands)

    def _admit_tensor(self, tensor: Tensor, label: str) -> Tensor:
        contexts = list(contexts_of(tensor))
        if any(not context.closed and 0 < context.level < self.context.level for context in contexts):
            self.meets_traced = True
        elif contexts[0].level == 0 or not any(context is self.context for context in contexts):
            self.hinder(f"`{label}` holds a value that an earlier transform left there")
        return tensor

    def _admit_object(self, name: str, value: Any, label: str, lifts: bool) -> Any:
        script, kind = self.script, type(value)
        condition = f"type({name}) is {script.bind(kind)}"
        if kind is types.FunctionType:
            condition += f" and {name}.__code__ is {script.bind(value.__code__)}"
            condition += f" and {name}.__globals__ is {script.bind(value.__globals__)}"
        elif kind is types.BuiltinMethodType or kind is types.MethodWrapperType:
            condition += f" and {name}.__name__ == {script.bind(value.__name__)}"
        elif (base := compiled_base(kind)) in (int, float, complex, str, bytes):
            content = base.__getnewargs__
            condition += f" and {script.call(same_atom, script.call(content, name), script.bind(content(value)))}"
        script.require(condition, label)
        place = self.add_place(name, value, label, lifts=lifts)
        self.places[id(value)] = place
        if is_subclassed(value) and not (kind is Subclassed or value.dtype.hasobject):
            self._admit_instance(place)
        elif kind is Subclassed:
            self.admit(f"{name}._bare_", value._bare_, label)
            script.require(f"{name}._kind_ is {script.bind(value._kind_)}", label)
        elif issubclass(kind, np.ndarray):
            self._admit_array(place)
        elif issubclass(kind, tuple):  # Python looks into tuples in many ways that have no hook
            parts = self.contents(value)
            if compiled_base(kind) is not tuple:
                self.pin(list(parts))
            elif parts is not value:
                place.stand_in = tuple.__new__(kind, parts)
                self.places[id(place.stand_in)] = place
            place.complete = True
        return place.stand_in

    def _admit_array(self, place: Place) -> None:
        array = place.value
        if array.dtype.hasobject:
            self.read(array, accesses.ATTRIBUTE, "shape", array.shape)
            place.snapshot = array.ravel().tolist()
            elements = self.admit(f"{place.variable}.ravel().tolist()", list(place.snapshot), place.label)
            self.pin(list(self.contents(elements)))  # each element: the list is a new one each time
            return
        self.pin(array)
        if is_numeric_array(array):
            self.constants.setdefault(place.label, place.snapshot)
        self.pin_attributes(array)

    def pin_attributes(self, array: Any) -> None:
        """Guard what a subclass of ndarray has besides its values, such as a mask or units."""
        for name in getattr(array, "__dict__", ()) if type(array) is not np.memmap else ():
            self.pin(self.read(array, accesses.STORED, name, vars(array)[name]))

    def _admit_instance(self, place: Place) -> None:
        """The values of a followed subclass of ndarray are an outer array. Its attributes are guarded when read."""
        instance, expression = place.value, self.script.call(bare_view, place.variable)
        if type(bare := self.admit(expression, self.memory.bare(instance), place.label, place.lifts)) is Tensor:
            place.stand_in = Subclassed(type(instance), bare, instance)
            self.places[id(place.stand_in)] = place

    def require_like(self, name: str, value: Any, label: str) -> None:
        """Guard that a variable could stand where `value` does as an input of the graph."""
        script, kind = self.script, type(value)
        condition = f"type({name}) is {script.bind(kind)}"
        if isinstance(value, np.ndarray):
            condition += f" and {name}.shape == {script.bind(value.shape)}"
            condition += f" and {name}.dtype == {script.bind(value.dtype)}"
        script.require(condition + f" and abs({name}) < 2**62" * (kind is int), label)

    def _lift(self, name: str, value: Any, label: str) -> Tensor:
        self.require_like(name, value, label)
        tensor = self.as_input(name, value)
        self.add_place(name, value, label, tensor)
        if isinstance(value, np.ndarray):
            self.memory.add(value, tensor)
        return tensor

    def as_input(self, name: str, value: Any) -> Tensor:
        """A tensor for a variable of the script's present segment."""
        segment = self.script.segments[-1]
        if type(value) is np.memmap:
            name, value = self.script.call(np.asarray, name), np.asarray(value)
        segment.results.append(name)
        if self.host is None:
            self.inputs.append(value)
            return self.context.add_parameter(value, "captured")
        tensor = self.context.add_result(self.host, value)
        segment.specs.append(tensor._spec.spec)
        return tensor

    def pin(self, value: Any) -> Any:
        script, place = self.script, self.places.get(id(value))
        if type(value) is list and place is None:
            return list(map(self.pin, value))
        if place is None:
            return reveal(value) if type(value) is Tensor and not value.shape else value
        real = place.value
        if issubclass(type(real), np.ndarray):
            if place.snapshot is None:
                place.snapshot = np.array(real)
                check = script.call(same_array, place.variable, *map(script.bind, (place.snapshot, real.strides)))
                script.require(check, place.label)
        elif type(real) is Tensor:
            return reveal(real, "code that is not followed")
        elif is_atom(real):
            script.require(script.call(same_atom, place.variable, script.bind(real)), place.label)
        elif place.variable != script.bind(real):
            script.require(f"{place.variable} is {script.bind(real)}", place.label)
        return real

    def length(self, container: Any) -> Any:
        size, place = LENGTH.get(container, None), self.places.get(id(container))
        if place is None or place.complete:
            return size
        if place.is_changed and container_type(container) is not list:
            self.contents(container)
            return size
        found = self._look(place, LENGTH, None, size - place.appended)
        return found + place.appended if place.appended else found

    def contents(self, container: Any) -> Any:
        place = self.places.get(id(container))
        if place is None or place.complete:
            return container
        self.fix_keys(place)
        if not place.is_read_whole or self.ran_unseen_code:
            place.lent, place.is_read_whole = self._read_whole(place, container), True
        return place.lent

    def _read_whole(self, place: Place, container: Any) -> Any:
        source = container if place.initial is None else place.initial
        base, found = container_type(container), accesses.members(source)
        is_sequence = not issubclass(base, dict | set | frozenset)
        if all(map(is_atom, found)) and not (is_sequence and len(found) <= _SHORT):
            if (MEMBERS, None) not in place.seen:
                same = self.script.bind(tuple(found))
                check = self.script.call(same_members, MEMBERS.code.format(o=place.variable), same)
                self.script.require(check, place.label)
                place.seen[MEMBERS, None] = (tuple(found),) * 2
            given = found
        else:
            self.pin(self._look(place, LENGTH, None, len(found)))
            given = [self._look(place, ELEMENT if is_sequence else MEMBER, i, x) for i, x in enumerate(found)]
            given = given if is_sequence else list(map(self.pin, given))
        if issubclass(base, dict):
            keys, found = found, [ITEM.get(source, key) for key in found]
            given = [self._look(place, ITEM, key, x) for key, x in zip(keys, found, strict=True)]
        if all(a is b for a, b in zip(given, found, strict=True)):
            return container
        if base is tuple:
            return tuple(given)
        copy = accesses.shallow_copy(source)
        accesses.refill(copy, zip(keys, given, strict=True) if issubclass(base, dict) else given)
        for function, args in place.stores:
            function(copy, *args)
        return copy

    def require_first(self, question: Any, answer: Any, label: str) -> None:
        """Guard, before anything runs, that `question()` gives this answer."""
        self.script.require(f"{self.script.call(question)} == {self.script.bind(answer)}", label, segment=0)

    def require_of(self, place: Place, condition: str, what: str) -> None:
        """Guard something about an object as soon as a replay has found it."""
        label = f"{place.label}`: `{what}"  # messages put the outer quotes around it
        self.script.require(condition, label, place.segment)

    def enter(self, function: types.FunctionType, is_local: bool) -> tuple[Any, Any]:
        place = self.places.get(id(function))
        if place is None and not is_local:  # our own code holds it
            place = self.anchor(function, function.__name__)
            self.read_attribute(function, "__code__")
        if place is None:
            return function.__defaults__, function.__kwdefaults__
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for position, (name, cell) in enumerate(() if place.has_run else cells):
            expression = f"{place.variable}.__closure__[{position}]"
            if (known := self.places.get(id(cell))) is None:
                self.add_place(expression, cell, name)
            else:
                self.script.require(f"{expression} is {known.variable}", name)
        place.has_run = True
        positional, named = function.__defaults__, function.__kwdefaults__
        return (
            positional and self.read_attribute(function, "__defaults__"),
            named and self.contents(self.read_attribute(function, "__kwdefaults__")),
        )

    def identity(self, value: Any) -> int:
        if (place := self.places.get(id(value))) is not None:
            self.script.require(f"{place.variable} is {self.script.bind(place.value)}", place.label)
        return super().identity(value)

    def is_same(self, a: Any, b: Any) -> bool:
        """`a is b`."""
        first, second = self.places.get(id(a)), self.places.get(id(b))
        if first is None or second is None:
            other = b if second is None else a
            if (place := first or second) is not None and is_atom(place.value) and is_atom(other):
                self.pin(place.stand_in)
            return self.original(a) is self.original(b)
        same = first.value is second.value
        if first is not second:
            self.script.require(f"{first.variable} is {'' if same else 'not '}{second.variable}", second.label)
        return same


class _JournalMemory(Memory):
    def __init__(self, journal: Reads) -> None:
        super().__init__()
        self.journal = journal

    def before_write(self, root: Handle) -> None:
        """A view that NumPy has made of an outer array has no place of its own. A replay writes into that array."""
        if (region := self.region(root)) is not None and not region.written and self._place(region) is None:
            for place in list(self.journal.places.values()):
                if is_numeric_array(place.value) and owner_of(place.value) is owner_of(region.array):
                    self.handle(place.value)
        super().before_write(root)

    def _region_of_owner(self, owner: Any) -> Region:
        journal = self.journal
        place = next((p for x in self._regions.values() if owner_of(x.array) is owner and (p := self._place(x))), None)
        if id(owner) not in journal.places and place is not None:
            journal.admit(journal.script.call(owner_of, place.variable), owner, f"{place.label}.base", lifts=True)
        return super()._region_of_owner(owner)

    def _on_merge(self, part: Region, whole: Region) -> None:
        script, place, owner = self.journal.script, self._place(part), self._place(whole)
        if place is not None and owner is not None:
            where = script.bind((geometry(part.array, whole.array), whole.array.strides))
            found = f"({script.call(geometry, place.variable, owner.variable)}, {owner.variable}.strides)"
            script.require(f"{found} == {where}", place.label)

    def _place(self, region: Region) -> Place | None:
        return self.journal.places.get(id(region.array))
