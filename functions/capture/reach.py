"""Finding the state that a function can reach: its globals, cells, attributes and arrays.

The walk starts at the function and its object arguments. It follows the names that the code it
meets mentions, so an object's unrelated attributes cost nothing and cause no new trace.
"""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.engines.xla import is_device_array
from tracer.errors import Source, is_own_file
from tracer.functions.capture import comparing as by
from tracer.functions.capture.atoms import is_atom, same_atom
from tracer.functions.capture.effects import Obstacle, has_effect, is_pure_module
from tracer.functions.capture.libraries import is_users_class, is_users_function, is_users_module, package_of
from tracer.functions.capture.names import Names, names_in
from tracer.functions.capture.recompiling import nested_code
from tracer.functions.capture.watch import Place, Watch, is_number
from tracer.tensor import Tensor, detach, is_traced

MAX_PLACES = 100_000

# Code that uses one of these can read an attribute without naming it.
_REFLECTION = frozenset(
    """
    getattr vars __dict__ __getattribute__ attrgetter methodcaller asdict astuple fields replace deepcopy format
    tree_map tree_leaves tree_flatten tree_reduce __match_args__
    """.split()
)
_ROUTED_METHODS = frozenset({"__call__", "__getitem__", "__setitem__", "__init__"})
_NOT_BY_INSTANCES = frozenset({"__init__", "__post_init__", "__new__", "__init_subclass__", "__repr__", "__str__"})
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__name__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}


class Lift(NamedTuple):
    """A captured number that is an input of the graph. `owner` is `None` for a variable."""

    position: int
    owner: Any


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
        self.lifts: dict[tuple[str, int], Lift] = {}
        self.lifted_values: list[Any] = []
        self._obstacle: Obstacle | None = None
        self._values: list[Any] = [self.watch.roots, objects]
        self._seen: dict[int, int] = {}
        self._expanded: set[tuple[int, Calls]] = set()
        self._pending: collections.deque[_Found] = collections.deque()
        self._holders: list[tuple[_Found, set[str]]] = []
        self._code: set[int] = set()
        self._attributes: set[str] = set()
        self._unliftable: set[str] = set()
        self._lines: dict[str, Source] = {}
        self._named: dict[int, tuple[str, Any]] = {}
        self._constructed: set[type] = set()
        self._add_root(function, getattr(function, "__name__", "the function"), Calls.ROUTED)
        for position, label in enumerate(labels):
            self._add(1, operator.getitem, position, label, Calls.ROUTED)
        self._walk()
        self._before_lifting = list(self.watch.places)
        self._lift(volatile)

    def include(self, function: types.FunctionType, routed: bool) -> None:
        """Cover a function that is about to run, in case the walk did not find it or took it to be routed."""
        calls = Calls.CACHED if routed else Calls.UNSEEN
        if id(function.__code__) not in self._code or (not routed and (id(function), calls) not in self._expanded):
            known = len(self.watch.places)
            self._add_root(function, function.__name__, calls)
            self._walk()
            self._before_lifting += self.watch.places[known:]

    def obstacle_after_run(self) -> Obstacle | None:
        """State that changed while the function ran reveals a side effect."""
        for place, _, _ in self._changes():
            names = reversed(place.label.replace("[", ".").split("."))
            source = next((self._lines[name] for name in names if name in self._lines), self.origin)
            return Obstacle(f"it changes `{place.label}`", source)
        return self._obstacle

    def owners_of_changes(self) -> list[Any]:
        """The objects that may have been left holding tensors."""
        return [
            holder for _, owner, value in self._changes() for holder in (owner, value) if holder is not self.objects
        ]

    def _changes(self) -> Iterator[tuple[Place, Any, Any]]:
        exact = Watch(self.origin)
        exact.roots, exact.places = self.watch.roots, self._before_lifting
        for place, owner, value, holds in exact.read_all(self.objects):
            if not holds or (
                type(value) is Tensor and type(place.expected) is np.ndarray and id(value) not in self._seen
            ):
                yield place, owner, value

    def _add_root(self, value: Any, label: str, calls: Calls) -> None:
        self.watch.roots.append(value)
        self._add(0, operator.getitem, len(self.watch.roots) - 1, label, calls)

    def _add(self, parent: int, read: Callable[[Any, Any], Any], key: Any, label: str, calls: Calls) -> int:
        value = read(self._values[parent], key)
        index = len(self._values)
        if isinstance(value, type) and read in (by.read_global, by.read_cell, by.read_stored):
            self._constructed.update(value.__mro__)  # code holds the class itself, not only an instance
        same: Callable[[Any, Any], bool]
        if is_atom(value) or value is by.MISSING:
            same, expected = same_atom, value
        elif id(value) in self._seen and not isinstance(value, np.ndarray | Tensor):
            same, expected = by.always, None
            self.watch.aliases.append((self._seen[id(value)], index))
        else:
            same, expected = self._comparison(value, label)
            self._seen[id(value)] = index
            if same in (by.same_outline, by.same_members, by.same_fingerprint) and type(value) not in (
                tuple,
                *_WRAPPERS,
            ):
                self.watch.distinct.append(index)
        self._values.append(value)
        self.watch.places.append(Place(parent, read, key, same, expected, label))
        if same is not same_atom and (id(value), calls) not in self._expanded:
            self._expanded.add((id(value), calls))
            self._pending.append(_Found(self._seen[id(value)], value, label, calls))
        return index

    def _comparison(self, value: Any, label: str) -> tuple[Callable[[Any, Any], bool], Any]:
        kind = type(value)
        if kind is Tensor and is_traced(value):
            self.meets_traced = True
            return by.never, None
        if kind in (np.ndarray, np.memmap, Tensor) and value.dtype != object:
            return by.same_array, np.array(detach(value), subok=False)
        if kind is types.FunctionType:
            return by.same_code, value.__code__
        if isinstance(value, type) and is_users_class(value):
            return by.same_class, by.class_outline(value)
        if _is_fixed(value):
            return by.never, value
        if isinstance(value, by.SIZED):
            by_members = isinstance(value, Mapping | set | frozenset) or all(map(is_atom, value))
            return (by.same_members, (kind, list(value))) if by_members else (by.same_outline, by.outline(value))
        if kind in _WRAPPERS or kind is np.ndarray or _is_transparent(value):
            return by.same_outline, by.outline(value)
        if (content := by.fingerprint(dict(value) if isinstance(value, Mapping) else value)) is not None:
            return (
                (by.same_items, (kind, content))
                if isinstance(value, Mapping)
                else (by.same_fingerprint, (kind, content))
            )
        if isinstance(value, Iterator) and is_pure_module(kind.__module__):
            self._obstacle = Obstacle(f"it can read the iterator `{label}`", self._lines.get(label, self.origin))
        return by.never, value

    def _walk(self) -> None:
        while self._pending:
            while self._pending:
                if len(self._values) > MAX_PLACES:
                    self._obstacle = Obstacle(f"it can reach more than {MAX_PLACES:,} objects", self.origin)
                    self._pending.clear()
                    return
                self._expand(self._pending.popleft())
            # Code met later may name attributes of objects met earlier.
            for found, covered in self._holders:
                self._add_attributes(found, covered)

    def _expand(self, found: _Found) -> None:
        index, value, label, calls = found
        kind = type(value)
        if kind is types.FunctionType:
            self._expand_function(found)
        elif kind in _WRAPPERS and not _is_fixed(value):
            for name in _WRAPPERS[kind]:
                self._add(
                    index, by.read_attribute, name, label, Calls.UNSEEN if kind is functools.cached_property else calls
                )
        elif kind is np.ndarray and value.dtype == object:
            for position in np.ndindex(value.shape):
                self._add(index, operator.getitem, position, f"{label}{list(position)}", calls)
        elif isinstance(value, type):
            if is_users_class(value):
                self._holders.append((found, set()))
                self._add(index, by.read_attribute, "__bases__", label, calls)
        elif isinstance(value, types.ModuleType):
            if is_users_module(value.__name__) or not is_pure_module(value.__name__):
                self._holders.append((found, set()))
        elif _is_fixed(value):
            for name in (
                ("__wrapped__", "fwd", "bwd") if hasattr(value, "__wrapped__") and not _is_numpys(value) else ()
            ):
                self._add(
                    index,
                    by.read_attribute,
                    name,
                    label,
                    max(calls, Calls.CACHED if package_of(kind.__module__) == "tracer" else Calls.UNSEEN),
                )
        else:
            self._expand_container(found)
            if _is_transparent(value):
                self._holders.append((found, set()))
                if is_users_class(kind):
                    self._add(index, by.read_type, None, kind.__name__, calls)

    def _expand_container(self, found: _Found) -> None:
        index, value, label, calls = found
        if not isinstance(value, by.SIZED):
            return
        is_mapping = isinstance(value, Mapping)
        for position, member in enumerate(value):
            if is_mapping:
                self._add(
                    index, by.read_item, member, f"{label}[{member!r}]" if is_atom(member) else f"{label}[...]", calls
                )
            if is_mapping or isinstance(value, set | frozenset):
                if not is_atom(member):
                    self._add(index, by.read_member, position, f"{label}[...]", calls)
            elif self.watch.places[index - 2].same is by.same_outline:
                self._add(index, operator.getitem, position, f"{label}[{position}]", calls)

    def _expand_function(self, found: _Found) -> None:
        index, function, label, calls = found
        code, users = function.__code__, is_users_function(function)
        own = is_own_file(code.co_filename)
        if not (users or own or hasattr(function, "__wrapped__")):
            self._note_library_callable(function, found)
            return
        for position, name in enumerate(code.co_freevars):
            place = self._add(index, by.read_cell, position, name, calls if users or own else Calls.UNSEEN)
            if users:
                self._named[place] = name, None
        if not users:
            if not own and is_users_module(function.__module__):
                self._add(index, by.read_attribute, "__wrapped__", label, Calls.UNSEEN)
            return
        names = names_in(code)
        self._note_names(code, names, calls)
        for name in names.globals:
            self._named[self._add(index, by.read_global, name, name, calls)] = name, None
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name) is not None:
                self._add(index, by.read_attribute, name, f"{label}.{name}", calls)
        for name in names.imports & sys.modules.keys():
            self._add_root(sys.modules[name], name, calls)
        self._holders.append((found, {"__wrapped__"}))
        if calls is Calls.UNSEEN:
            self._look_for_effects(function, names)

    def _note_library_callable(self, function: Any, found: _Found) -> None:
        """A library's closure may hold the user's functions, which it will call without routing."""
        for position, cell in enumerate(function.__closure__ or ()):
            if type(by.read_cell(function, position)) is types.FunctionType and is_users_function(cell.cell_contents):
                self._add(found.number, by.read_cell, position, found.label, Calls.UNSEEN)

    def _note_names(self, code: types.CodeType, names: Names, calls: Calls) -> None:
        self._code.update(map(id, nested_code(code)))
        self._attributes |= names.attributes | _REFLECTION.intersection(names.globals)
        self._unliftable |= (
            names.stored if calls is Calls.ROUTED else {*names.globals, *names.attributes, *code.co_freevars}
        )
        # Routing cannot lend to a name that is also a local variable of a nested function.
        self._unliftable.update(
            set(names.lines)
            & {n for c in nested_code(code) for n in (*c.co_varnames, *c.co_cellvars)} - names.attributes
        )
        self._lines = names.lines | self._lines

    def _look_for_effects(self, function: types.FunctionType, names: Names) -> None:
        """Code that is not routed reports nothing, so whatever it could call counts as called."""
        cells = {name: by.read_cell(function, i) for i, name in enumerate(function.__code__.co_freevars)}
        used = {name: function.__globals__.get(name, vars(builtins).get(name)) for name in names.globals} | cells
        used |= {name: sys.modules.get(name) for name in names.imports}
        suspects = [name for name, value in used.items() if _may_have_effect(value)]
        suspects += names.attributes & {"random", "save", "load", "savetxt", "loadtxt", "tofile"}
        if suspects:
            self._obstacle = Obstacle(f"code that cannot be routed uses `{suspects[0]}`", names.lines[suspects[0]])

    def _add_attributes(self, found: _Found, covered: set[str]) -> None:
        index, owner, label, calls = found
        kind = type(owner)
        stored = getattr(owner, "__dict__", {})
        slots = (
            []
            if isinstance(owner, type)
            else [
                n
                for base in kind.__mro__
                for n, d in vars(base).items()
                if type(d) is types.MemberDescriptorType and is_users_class(base)
            ]
        )
        is_namespace = isinstance(owner, type | types.ModuleType | types.FunctionType)
        librarys = (
            not is_namespace
            and not is_users_class(kind)
            and kind is not types.SimpleNamespace
            and is_pure_module(kind.__module__)
        )
        everything = librarys or (
            not _REFLECTION.isdisjoint(self._attributes)
            and not (isinstance(owner, types.ModuleType) and not is_users_module(owner.__name__))
        )
        for name in [*stored, *slots]:
            special = name.startswith("__") and name.endswith("__")
            if special and isinstance(owner, type):
                wanted = type(stored[name]) is types.FunctionType and (
                    name in self._attributes or name not in _NOT_BY_INSTANCES or owner in self._constructed
                )
            else:
                wanted = name in self._attributes or (everything and not special)
            if wanted and name not in covered:
                covered.add(name)
                read = by.read_stored if name in stored else by.read_attribute
                seen_by_hooks = not librarys and (not special or name in _ROUTED_METHODS)
                place = self._add(index, read, name, f"{label}.{name}", calls if seen_by_hooks else Calls.UNSEEN)
                if not everything and not isinstance(owner, type):
                    self._named[place] = name, owner

    def _lift(self, volatile: Collection[str]) -> None:
        if not volatile:
            return
        reflective = not _REFLECTION.isdisjoint(self._attributes)
        groups: dict[tuple[str, int], list[int]] = {}
        for index, (name, _) in self._named.items():
            groups.setdefault((name, id(self._values[index])), []).append(index)
        for (name, identity), indices in groups.items():
            value, owner = self._values[indices[0]], self._named[indices[0]][1]
            # The hooks know a place only by its name and its value, so those must single it out.
            single = len({self._storage(index) for index in indices}) == 1
            wanted = self.watch.places[indices[0] - 2].label in volatile and is_number(value)
            if wanted and single and name not in self._unliftable and not (reflective and owner is not None):
                self.lifts[name, identity] = Lift(len(self.lifted_values), owner)
                self.lifted_values.append(value)
                self.watch.lifted.append(indices[0])
                for index in indices:
                    place = self.watch.places[index - 2]
                    self.watch.places[index - 2] = place._replace(
                        same=by.same_number_kind, expected=by.number_kind(value)
                    )
                    self.watch.aliases.append((indices[0], index))

    def _storage(self, index: int) -> int:
        place = self.watch.places[index - 2]
        owner = self._values[place.parent]
        if place.read is by.read_cell:
            return id(owner.__closure__[place.key])
        return id(owner.__globals__ if place.read is by.read_global else owner)


def _is_numpys(value: Any) -> bool:
    return isinstance(value, np.ufunc | type(np.sum))


def _is_fixed(value: Any) -> bool:
    """Whether an object is known by its identity alone."""
    kind = type(value)
    if kind is types.BuiltinFunctionType:
        return isinstance(value.__self__, types.ModuleType | np.ufunc | type | None)
    if isinstance(value, type | types.ModuleType) or _is_numpys(value) or kind is object or is_device_array(value):
        return True
    own = package_of(kind.__module__) == "tracer" and not isinstance(value, tuple)
    return own or isinstance(value, functools._lru_cache_wrapper | types.CodeType | types.MemberDescriptorType)


def _is_transparent(value: Any) -> bool:
    """Whether an object's state lies in attributes that can be watched one by one."""
    kind = type(value)
    if isinstance(value, np.ndarray | Tensor):
        return False
    if is_users_class(kind):
        return True
    opaque = (
        hasattr(kind, "__array__")
        or isinstance(value, Mapping | Iterator)
        or kind.__module__.startswith(("numpy.random", "random"))
    )
    return hasattr(value, "__dict__") and not opaque


def _may_have_effect(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return (
            not (is_users_module(value.__name__) or is_pure_module(value.__name__)) or value.__name__ == "numpy.random"
        )
    if value is None or value is by.MISSING or is_atom(value):
        return False
    if not callable(value):
        return not is_users_class(type(value)) and hasattr(value, "write" if hasattr(value, "flush") else "handlers")
    function = inspect.unwrap(value)
    users = (
        is_users_function(function)
        if type(function) is types.FunctionType
        else is_users_module(getattr(function, "__module__", "builtins"))
    )
    return not users and (has_effect(function) or getattr(function, "__name__", "") == "default_rng")
