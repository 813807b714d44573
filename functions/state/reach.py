"""Finding the state that a function can reach: its globals, cells, attributes and arrays.

The walk starts at the function and its object arguments. It follows the names that the code it
meets mentions, so an object's unrelated attributes cost nothing and cause no new trace.
"""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import operator
import re
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.errors import Source, TracerError, is_own_file
from tracer.functions.routing.recompiling import nested_code
from tracer.functions.state import comparing as by
from tracer.functions.state import kinds
from tracer.functions.state.atoms import is_atom, same_atom
from tracer.functions.state.effects import Obstacle, is_pure_module, possible_effect
from tracer.functions.state.libraries import is_generated, is_users_class, is_users_function, is_users_module
from tracer.functions.state.lifting import Lift, Named, lift
from tracer.functions.state.names import names_in
from tracer.functions.state.watch import OBJECTS, ROOTS, Place, Watch, is_short_list
from tracer.tensor import Tensor, is_traced

MAX_PLACES = 100_000

# Code that uses one of these can read an attribute without naming it.
_REFLECTION = frozenset(
    """
    getattr vars __dict__ __getattribute__ attrgetter methodcaller asdict astuple fields replace deepcopy
    tree_map tree_leaves tree_flatten tree_reduce
    """.split()
)
_ROUTED_METHODS = frozenset({"__call__", "__getitem__", "__setitem__", "__init__", "__post_init__"})
_NOT_FOR_INSTANCES = frozenset({"__init__", "__post_init__", "__new__", "__init_subclass__", "__repr__", "__str__"})


class Calls(enum.IntEnum):
    """How the code that is reached along some path will be called."""

    ROUTED = 0  # through `route`, so it reports its effects and can be lent tensors
    CACHED = 1  # by another `function`, which routes it or does not run it at all
    UNSEEN = 2  # by Python or a library, so whatever it could do counts as done


class _Found(NamedTuple):
    number: int
    value: Any
    label: str
    calls: Calls


class Survey:
    """Builds the `Watch` for one trace. Numbers whose labels are `volatile` are lifted where that is safe."""

    def __init__(self, function: Any, objects: Sequence[Any], labels: Sequence[str], volatile: Collection[str]) -> None:
        code = getattr(inspect.unwrap(function), "__code__", None)
        self.origin = Source(code.co_filename, code.co_firstlineno) if code else None
        self.watch, self.objects = Watch(self.origin), objects
        self.meets_traced = False
        self._obstacle: Obstacle | None = None
        self._values: list[Any] = [self.watch.roots, objects]
        self._seen: dict[int, int] = {}  # the place where each object was first met
        self._expanded: set[tuple[int, Calls]] = set()
        self._pending: collections.deque[_Found] = collections.deque()
        self._holders: list[tuple[_Found, set[str]]] = []  # objects with attributes, and those watched so far
        self._constructed: set[type] = set()
        self._code: set[int] = set()
        self._attributes: set[str] = set()
        self._lines: dict[str, Source] = {}
        self._named: list[Named] = []
        self._unliftable: set[str] = set()
        self._volatile = volatile
        self._assumed: set[tuple[Any, Any]] = set()
        self._probed: set[str] = set()

        self._add_root(function, getattr(function, "__name__", "the function"), Calls.ROUTED)
        for position, label in enumerate(labels):
            self._add(OBJECTS, operator.getitem, position, label, Calls.ROUTED)
        self._walk()
        self._exact = list(self.watch.places)
        liftable = (named for named in self._named if named.name not in self._unliftable)
        candidates = [named for named in liftable if named.owner is None or not self._reflects]
        self.lifts = lift(self.watch, self._values, candidates, volatile) if volatile else {}
        self.lifted_values = [self._values[number] for number in self.watch.lifted]

    def include(self, function: types.FunctionType, routed: bool) -> None:
        """Cover a function that is about to run, in case the walk missed it or took it to be routed."""
        calls = Calls.CACHED if routed else Calls.UNSEEN
        if id(function.__code__) not in self._code or (not routed and (id(function), calls) not in self._expanded):
            self._add_root(function, function.__name__, calls)
            self._catch_up()

    def include_value(self, value: Any, label: str) -> None:
        """Cover state that no name leads to."""
        if not is_atom(value) and (id(value), Calls.CACHED) not in self._expanded:
            self._add_root(value, label, Calls.CACHED)
            self._catch_up()

    def assume(self, question: Callable[[Any], Any], argument: Any, label: str) -> None:
        """Watch that `question(argument)` keeps its answer."""
        if (question, argument) not in self._assumed:
            self._assumed.add((question, argument))
            self.watch.roots.append(question)
            self._values.append(question)
            self.watch.places.append(Place(ROOTS, operator.getitem, len(self.watch.roots) - 1, by.always, None, label))
            self._add(len(self._values) - 1, operator.call, argument, label, Calls.CACHED)
            self._catch_up()

    def unsafe_lifts(self) -> list[Lift]:
        """The lifts that code included since may read unseen."""
        return [lifted for (name, _), lifted in self.lifts.items() if name in self._unliftable]

    def _catch_up(self) -> None:
        self._walk()
        self._exact += self.watch.places[len(self._exact) :]

    def obstacle_after_run(self) -> Obstacle | None:
        """State that changed while the function ran reveals a side effect."""
        for place, _, _ in self._changes():
            names = reversed(re.findall(r"\w+", place.label))
            source = next((self._lines[name] for name in names if name in self._lines), self.origin)
            return Obstacle(f"it changes `{place.label}`", source)
        return self._obstacle

    def owners_of_changes(self) -> list[Any]:
        """The objects that may have been left holding tensors."""
        return [holder for _, *holders in self._changes() for holder in holders if holder is not self.objects]

    def _changes(self) -> Iterator[tuple[Place, Any, Any]]:
        for place, owner, value, holds in self.watch.read_all(self.objects, self._exact):
            if not holds or (type(value) is Tensor and id(value) not in self._seen):
                yield place, owner, value

    @property
    def _reflects(self) -> bool:
        return not _REFLECTION.isdisjoint(self._attributes)

    def _add_root(self, value: Any, label: str, calls: Calls) -> None:
        self.watch.roots.append(value)
        self._add(ROOTS, operator.getitem, len(self.watch.roots) - 1, label, calls)

    def _add(self, parent: int, read: Callable[[Any, Any], Any], key: Any, label: str, calls: Calls) -> int:
        """Watch one more place, and queue its value to be looked into."""
        value, number = read(self._values[parent], key), len(self._values)
        if isinstance(value, type) and read in (by.read_global, by.read_cell, by.read_stored):
            self._constructed.update(value.__mro__)  # code holds the class itself, not only an instance
        same, expected = self._comparison(value, number, label)
        self._values.append(value)
        self.watch.places.append(Place(parent, read, key, same, expected, label))
        if same is not same_atom and (id(value), calls) not in self._expanded:
            self._expanded.add((id(value), calls))
            self._pending.append(_Found(self._seen.setdefault(id(value), number), value, label, calls))
        return number

    def _comparison(self, value: Any, number: int, label: str) -> kinds.Comparison:
        if label in self._volatile and is_short_list(value) and id(value) not in self._seen:
            return by.same_outline, by.outline(value)
        if (is_atom(value) and not isinstance(value, enum.Enum)) or value is by.MISSING:
            return same_atom, value
        try:
            if is_traced(value):
                self.meets_traced = True
                return by.always, None
        except TracerError as refusal:  # left over from a trace without values, which is an error only to use
            refusal.withdraw()
            return by.never, value
        if id(value) in self._seen and not isinstance(value, np.ndarray | Tensor):
            self.watch.aliases.append((self._seen[id(value)], number))
            return by.always, None
        same, expected = kinds.comparison(value)
        if same in (by.same_outline, by.same_members, by.same_fingerprint):
            if type(value) not in (tuple, *kinds.WRAPPERS):
                self.watch.distinct.append(number)
        elif isinstance(value, Iterator) and is_pure_module(type(value).__module__):
            self._obstacle = Obstacle(f"it can read the iterator `{label}`", self._lines.get(label, self.origin))
        return same, expected

    def _walk(self) -> None:
        while self._pending:
            while self._pending:
                self._expand(self._pending.popleft())
                if len(self._values) > MAX_PLACES:
                    self._obstacle = Obstacle(f"it can reach more than {MAX_PLACES:,} objects", self.origin)
                    self._pending.clear()
                    return
            for found, covered in self._holders:  # code met later may name attributes of objects met earlier
                self._add_attributes(found, covered)

    def _expand(self, found: _Found) -> None:
        number, value, label, calls = found
        kind = type(value)
        if kind is types.FunctionType:
            self._expand_function(found)
        elif isinstance(value, type):
            if is_users_class(value):
                self._holders.append((found, set()))
                self._add(number, by.read_attribute, "__bases__", label, calls)
                if is_users_class(kind):
                    self._add(number, by.read_type, None, kind.__name__, calls)
        elif isinstance(value, types.ModuleType):
            if is_users_module(value.__name__) or not is_pure_module(value.__name__):
                self._holders.append((found, set()))
        elif kind is operator.attrgetter or kind is operator.methodcaller:
            self._attributes.add(kind.__name__)
        elif kinds.is_fixed(value):
            if not kinds.is_numpys_function(value):
                inner = max(calls, Calls.CACHED if kinds.is_own(value) else Calls.UNSEEN)
                for name in {"__wrapped__", "fwd", "bwd"}.intersection(getattr(value, "__dict__", ())):
                    self._add(number, by.read_stored, name, label, inner)
        elif kind in kinds.WRAPPERS:
            inner = Calls.UNSEEN if kind is functools.cached_property else calls
            for name in kinds.WRAPPERS[kind]:
                self._add(number, by.read_attribute, name, label, inner)
        else:
            self._expand_container(found)
            if kinds.is_transparent(value):
                self._holders.append((found, set()))
                if is_users_class(kind):
                    self._add(number, by.read_type, None, kind.__name__, calls)

    def _expand_container(self, found: _Found) -> None:
        number, value, label, calls = found
        if type(value) is np.ndarray and value.dtype == object:
            for index in np.ndindex(value.shape):
                self._add(number, operator.getitem, index, f"{label}{list(index)}", calls)
        elif isinstance(value, by.SIZED) and isinstance(value, Mapping | set | frozenset):
            for position, key in enumerate(value):
                if not is_atom(key):
                    self._add(number, by.read_member, position, f"{label}[...]", calls)
                if isinstance(value, Mapping):
                    self._add(number, by.read_item, key, f"{label}[{repr(key) if is_atom(key) else '...'}]", calls)
        elif isinstance(value, by.SIZED) and self.watch.places[number].same is by.same_outline:
            for position in range(min(len(value), MAX_PLACES)):
                self._add(number, operator.getitem, position, f"{label}[{position}]", calls)

    def _expand_function(self, found: _Found) -> None:
        number, function, label, calls = found
        code = function.__code__
        if not is_users_function(function):
            self._expand_library_function(found)
            return
        names = names_in(code)
        self._code.update(map(id, nested_code(code)))
        self._attributes |= names.attributes | names.unhooked | names.probed | _REFLECTION.intersection(names.globals)
        if "str" in names.globals or "repr" in names.globals:
            self._attributes |= {"__str__", "__repr__"}
        self._probed |= names.probed
        self._unliftable |= names.unhooked
        self._unliftable |= names.stored | names.shadowed if calls is Calls.ROUTED else names.lines.keys()
        self._lines = names.lines | self._lines
        for position, name in enumerate(code.co_freevars):
            self._named.append(Named(self._add(number, by.read_cell, position, name, calls), name, None))
        for name in names.globals:
            self._named.append(Named(self._add(number, by.read_global, name, name, calls), name, None))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name) is not None:
                self._add(number, by.read_attribute, name, f"{label}.{name}", calls)
        for name in names.imports & sys.modules.keys():
            self._add_root(sys.modules[name], name, calls)
        self._holders.append((found, set()))
        if calls is Calls.UNSEEN and (suspect := possible_effect(function, names)):
            self._obstacle = Obstacle(f"code that cannot be routed uses `{suspect}`", names.lines[suspect])

    def _expand_library_function(self, found: _Found) -> None:
        """Our own transforms route the functions that they hold. A library's closure may call them unseen."""
        number, function, label, calls = found
        own = is_own_file(function.__code__.co_filename)
        for position in range(len(function.__closure__ or ())):
            held = by.read_cell(function, position)
            if own or (type(held) is types.FunctionType and is_users_function(held)):
                self._add(number, by.read_cell, position, label, calls if own else Calls.UNSEEN)
        if not own and is_users_module(function.__module__):
            self._add(number, by.read_attribute, "__wrapped__", label, Calls.UNSEEN)

    def _add_attributes(self, found: _Found, covered: set[str]) -> None:
        number, owner, label, calls = found
        stored = getattr(owner, "__dict__", {})
        is_class = isinstance(owner, type)
        is_librarys = not is_class and kinds.has_librarys_methods(owner)
        foreign_module = isinstance(owner, types.ModuleType) and not is_users_module(owner.__name__)
        everything = is_librarys or (self._reflects and not foreign_module)
        if isinstance(owner, types.ModuleType | types.FunctionType):  # other holders' outlines show a new attribute
            for name in self._probed - covered - stored.keys():
                covered.add(name)
                self._add(number, by.read_stored, name, f"{label}.{name}", calls)
        for name in [*stored, *kinds.slots_of(owner)]:
            special = name.startswith("__") and name.endswith("__")
            if special and is_class:  # Python calls these without their being named
                in_use = name in self._attributes or name not in _NOT_FOR_INSTANCES or owner in self._constructed
                # From Python 3.14 annotations are a function, which holds the class's whole namespace in a cell.
                wanted = in_use and type(stored[name]) is types.FunctionType and name != "__annotate_func__"
            else:
                wanted = name in self._attributes or (everything and not special)
            if wanted and name not in covered:
                covered.add(name)
                unseen = special and is_class and name not in _ROUTED_METHODS and not is_generated(stored[name])
                read = by.read_stored if name in stored else by.read_attribute
                place = self._add(
                    number, read, name, f"{label}.{name}", Calls.UNSEEN if unseen or is_librarys else calls
                )
                if not everything and not is_class:
                    self._named.append(Named(place, name, owner))
