"""What code that we do not follow could get at, from the objects that it is handed."""

from __future__ import annotations

import collections
import enum
import functools
import gc
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tracer.errors import Source, is_own_file
from tracer.functions.state import accesses
from tracer.functions.state.accesses import ATTRIBUTE, CELL, ELEMENT, ITEM, MISSING, OF_CLASS, STORED, VARIABLE, Access
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.leaks import STAND_INS
from tracer.functions.state.libraries import (
    NAMESPACES,
    WRAPPED_FUNCTIONS,
    compiled_base,
    container_type,
    is_fixed,
    is_followed,
    is_frozen_class,
    is_librarys_class,
    is_own,
    slots_of,
)
from tracer.functions.state.names import names_in
from tracer.functions.state.purity import is_pure
from tracer.handles.subclassed import Subclassed
from tracer.interop.naming import dotted_name

MAX_OBJECTS = 100_000

# Code that uses one of these can read an attribute without naming it.
_REFLECTION = frozenset(
    "getattr vars __dict__ __getattribute__ attrgetter methodcaller asdict astuple fields replace deepcopy".split()
)
_HARMLESS = frozenset(
    """
    ndarray isscalar isinstance type getattr hasattr super next vars asdict astuple replace attrgetter methodcaller
    frozendict
    """.split()
)
_LAZY_IMPORT = getattr(types, "LazyImportType", None)
_ONLY_IF_NAMED = frozenset({"__init__", "__post_init__", "__new__", "__init_subclass__", "__annotate_func__"})
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    **{type(view({})): ("mapping",) for view in (dict.keys, dict.values, dict.items)},
}
"""The attributes that hold all there is to each of these."""


class Reach:
    """Walks from some objects to all that Python code could read through them.

    It goes by the names that the code mentions, unless `whole`. Subclasses learn of each step.
    """

    ends_at_suspect = False

    def __init__(self, whole: bool) -> None:
        self.whole = whole
        self.suspect: tuple[str, Source | None] | None = None
        """Something on the way that is not known to be pure."""
        self.found: list[tuple[str, Any]] = []
        """The arrays, tensors and library objects, with their labels."""
        self._seen: dict[int, Any] = {}
        self._pending: collections.deque[tuple[Any, str]] = collections.deque()
        self._holders: list[tuple[Any, str, set[str]]] = []  # objects with attributes, and those read so far
        self._attributes: set[str] = set()
        self._lines: dict[str, Source] = {}
        self._constructed: set[type] = set()
        self._helpers: set[int] = set()  # what a library's object holds, and calls only when it is called itself

    def read(self, owner: Any, access: Access, key: Any, label: str) -> Any:
        return access.get(owner, key)

    def on_container(self, container: Any) -> None:
        pass

    def on_function(self, function: types.FunctionType) -> None:
        pass

    def on_namespace(self, namespace: dict[str, Any]) -> None:
        pass

    def covers(self, value: Any) -> bool:
        """Whether a library's object needs no walk, since it is accounted for in another way."""
        return False

    def vouches_for(self, function: Any) -> bool:
        return is_pure(function) or getattr(function, "__name__", "") in _HARMLESS

    def walk(self, labelled: Iterable[tuple[Any, str]]) -> None:
        self._pending += labelled
        while self._pending:
            while self._pending:
                value, label = self._pending.popleft()
                if value is not MISSING and id(value) not in self._seen and not is_atom(value):
                    self._seen[id(value)] = value
                    self._expand(value, label)
                if len(self._seen) > MAX_OBJECTS:
                    self._suspect(f"more than {MAX_OBJECTS:,} objects", "")
                    return
                if self.suspect is not None and self.ends_at_suspect:
                    return
            for holder in self._holders:  # code met later may name attributes of objects met earlier
                self._read_attributes(*holder)

    def _step(self, owner: Any, access: Access, key: Any, label: str) -> Any:
        label = access.label.format(o=label, k=key if is_atom(key) else ...)
        self._pending.append((value := self.read(owner, access, key, label), label))
        if isinstance(value, type):
            self._constructed.update(value.__mro__)
        return value

    def _suspect(self, what: str, label: str) -> None:
        lines = (self._lines[name] for name in reversed(label.split(".")) if name in self._lines)
        self.suspect = self.suspect or (what, next(lines, None))

    def _expand(self, value: Any, label: str) -> None:
        kind = type(value)
        if kind in STAND_INS or kind is Subclassed or (issubclass(kind, np.ndarray) and not value.dtype.hasobject):
            self.found.append((label, value))
        elif kind is _LAZY_IMPORT:
            pass  # using it replaces it, which is a change that is seen
        elif is_followed(value) or (kind is types.FunctionType and is_own_file(value.__code__.co_filename)):
            self._expand_function(value, label)
        elif kind is types.ModuleType or (isinstance(value, type) and not is_librarys_class(value)):
            if not (isinstance(value, type) and is_frozen_class(value)):
                self._holders.append((value, label, set()))
            elif not self.vouches_for(value):
                self._suspect(f"`{label}`", label)
        elif is_own(value):
            for name in WRAPPED_FUNCTIONS.intersection(getattr(value, "__dict__", ())):
                self._step(value, STORED, name, label)
        elif kind in (operator.attrgetter, operator.methodcaller):
            self.whole = True
        elif kind in _WRAPPERS and not is_fixed(value):
            is_librarys = hasattr(value, "__self__") and not is_followed(getattr(value, "__func__", None))
            if is_librarys and container_type(value.__self__) is None and not self.vouches_for(value):
                self._suspect(f"`{label}`", label)
            for name in _WRAPPERS[kind]:
                self._step(value, ATTRIBUTE, name, label)
        elif (is_fixed(value) and (callable(value) or not hasattr(value, "__dict__"))) or kind is types.FunctionType:
            if callable(value) and not hasattr(value, "__objclass__") and not self.vouches_for(value):
                self._suspect(f"`{label}`", label)
            for position, cell in enumerate(getattr(value, "__closure__", None) or ()):
                if is_followed(held := CELL.get(cell, None)):  # a library's decorator
                    self._pending.append((held, f"{label}.__closure__[{position}]"))
        else:
            self._expand_object(value, label)

    def _expand_object(self, value: Any, label: str) -> None:
        kind, base = type(value), container_type(value)
        if base is not None or kind is types.MappingProxyType:
            self.on_container(value)
            if kind is types.MappingProxyType:
                value = self.read(value, accesses.ANSWER, dict, label)
                self.on_container(value)
            for position, member in enumerate(accesses.members(value)):
                self._pending.append((member, f"{label}[...]"))
                if isinstance(value, dict):
                    self._step(value, ITEM, member, label)
                elif base not in (set, frozenset) and (position < 64 or not is_atom(member)):
                    self._step(value, ELEMENT, position, label)
        elif issubclass(kind, np.ndarray):
            self._pending += ((item, f"{label}[...]") for item in value.flat)
        if is_librarys_class(kind) and base is None and kind is not types.MappingProxyType:
            self.found.append((label, value))
            is_opaque = compiled_base(kind) not in NAMESPACES and not issubclass(kind, np.ndarray)
            may_be_called = callable(value) and id(value) not in self._helpers
            if (may_be_called and not self.vouches_for(value)) or isinstance(value, Iterator):
                self._suspect(f"`{label}`", label)
            if self.covers(value):
                self._holders.append((value, label, set(getattr(value, "__dict__", ()))))
                return
            if is_opaque:
                self._suspect(f"`{label}`, a {dotted_name(kind)}", label)
        if not is_frozen_class(kind) or hasattr(value, "__dict__"):
            self._holders.append((value, label, set()))
            if not is_librarys_class(kind) and not is_frozen_class(kind):
                self._pending.append((kind, kind.__name__))

    def _expand_function(self, function: types.FunctionType, label: str) -> None:
        self.on_function(function)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._step(cell, CELL, None, name)
        if not is_followed(function):
            return
        names = names_in(function.__code__)
        self._attributes |= names.attributes
        self._lines = names.lines | self._lines
        self.whole |= not _REFLECTION.isdisjoint((*names.globals, *names.attributes))
        self.on_namespace(function.__globals__)
        self.on_namespace(builtins := accesses.ATTRIBUTE.get(function, "__builtins__"))
        for name in names.globals:
            if self._step(function.__globals__, VARIABLE, name, name) is MISSING:
                self._step(builtins, VARIABLE, name, name)
        self.on_namespace(sys.modules)
        for name in names.imports:
            self._step(sys.modules, VARIABLE, name, name)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name) is not None:
                self._step(function, ATTRIBUTE, name, label)
        self._holders.append((function, label, set()))

    def _read_attributes(self, owner: Any, label: str, covered: set[str]) -> None:
        kind = type(owner)
        if isinstance(owner, type):
            defined = {name: x for base in owner.__mro__[-2::-1] for name, x in vars(base).items()}
            special = {name for name, x in defined.items() if name.startswith("__") and is_followed(x)}
            special -= {"__annotate_func__"} if owner in self._constructed else _ONLY_IF_NAMED
            plain = {name for name in defined if not name.startswith(("__", "_abc_")) and self.whole}
            wanted = special | plain | (self._attributes & defined.keys())
            wanted -= {name for name in wanted if type(defined[name]) is enum.property}
        elif kind is types.ModuleType or kind is types.FunctionType:
            wanted = {name for name in self._attributes if name.isidentifier() and not name.startswith("__")}
            if kind is types.FunctionType:  # one guard says that it lacks all the others
                wanted &= set(self.read(owner, accesses.NAMES, None, label))
        else:
            held = {*getattr(owner, "__dict__", ()), *slots_of(owner)}
            wanted = held if self.whole or is_librarys_class(kind) else held & self._attributes
            wanted |= held & {"_value_"}  # what an enum's `value` reads
            if "__dict__" not in covered and hasattr(owner, "__dict__") and not is_librarys_class(kind):
                covered.add("__dict__")
                self.read(owner, accesses.NAMES, None, label)
            for name in self._attributes - covered - held if is_librarys_class(kind) else ():
                covered.add(name)
                method = OF_CLASS.get(kind, name)
                if callable(method) and not is_followed(method) and not self.vouches_for(getattr(owner, name)):
                    self._suspect(f"`{label}.{name}`", f"{label}.{name}")
        for name in sorted(wanted - covered):
            covered.add(name)
            if kind is types.ModuleType:
                self.on_namespace(vars(owner))
                self._pending.append((self.read(vars(owner), VARIABLE, name, name), f"{label}.{name}"))
            elif is_librarys_class(kind) and not isinstance(owner, type):
                if not callable(value := self.read(owner, STORED, name, label)) or not is_fixed(value):
                    self._helpers.add(id(value))
                    self._pending.append((value, f"{label}.{name}"))
            else:
                self._step(owner, OF_CLASS if isinstance(owner, type) else STORED, name, label)


def referents(values: Iterable[Any], is_known: Callable[[Any], bool], limit: int = 5000) -> dict[int, Any] | None:
    """Every object that these refer to, by its id, or `None` if that is very many. Unlike `Reach`, it sees into
    compiled objects and generators, and cannot say by what path."""
    found: dict[int, Any] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        if id(value) in found or is_atom(value):
            continue
        found[id(value)], kind = value, type(value)
        if len(found) > limit:
            return None
        if kind is types.ModuleType:
            found[id(vars(value))] = vars(value)
        elif kind is types.FunctionType:
            pending += (*(value.__closure__ or ()), value.__defaults__)
            if is_followed(value):
                found[id(value.__globals__)] = value.__globals__
                pending += map(value.__globals__.get, names_in(value.__code__).globals)
        elif isinstance(value, type):
            members = itertools.chain.from_iterable(vars(base).values() for base in value.__mro__)
            pending += () if is_frozen_class(value) or is_librarys_class(value) else members
        elif issubclass(kind, np.ndarray):
            pending += (*(np.asarray(value).flat if value.dtype.hasobject else ()), getattr(value, "__dict__", None))
        elif not (kind in STAND_INS or is_fixed(value) or kind is types.FrameType or is_known(value)):
            pending += (STORED.get(value, "__dict__"), *gc.get_referents(value))
    return found
