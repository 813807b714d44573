"""Handing objects to code that is not followed, and that a replay does not run: all that it can read is guarded."""

from __future__ import annotations

import copy
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import optree

from tracer.errors import TracerError
from tracer.functions.state import accesses
from tracer.functions.state.accesses import MISSING, NAMES, STORED, Access
from tracer.functions.state.atoms import NUMBERS, is_atom
from tracer.functions.state.journal import Journal
from tracer.functions.state.libraries import (
    compiled_base,
    container_type,
    is_fixed,
    is_followed,
    is_librarys_class,
    is_own,
    package_of,
    slots_of,
)
from tracer.functions.state.reach import Reach
from tracer.functions.state.scope import Scope, scopes
from tracer.handles.plain import outer_memory
from tracer.handles.subclassed import Subclassed, is_subclassed
from tracer.interop.labelled import Labelled
from tracer.tensor import Tensor, is_traced, reveal
from tracer.values import trees
from tracer.values.text import Text

GUARDS: dict[str, Callable[[Journal, Any], bool]] = {}
"""By package: what guards one of its objects whole, and says so, where a walk through its attributes would not do."""
VOUCHERS: dict[str, Callable[[Any], bool]] = {}
"""By package: whether one of its callables, which no name could list, is pure."""

_CALLBACKS = (types.FunctionType, types.MethodType, types.BuiltinFunctionType)


class Lending:
    """Goes through the containers among a call's arguments, and sorts what is in them."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.has_tensors = False
        self.texts: list[Text] = []
        self.objects: list[Any] = []
        self._open: set[int] = set()

    @property
    def has_librarys(self) -> bool:
        return any(is_librarys_class(type(x)) for x in self.objects)

    def lend(self, value: Any) -> Any:
        """`value`, or a copy of it that holds the stand-ins for what is in it."""
        kind = type(value)
        if kind is Tensor or kind is Labelled or kind is Subclassed:
            self.has_tensors = self.has_tensors or kind is not Tensor or is_traced(value)
        elif kind is Text:
            self.texts.append(value)
        elif kind is np.ndarray or kind is np.memmap:
            live = self.scope.memory.live_array(value)
            return live if live is value else self.lend(live)
        elif kind is slice:
            self.lend((value.start, value.stop, value.step))
        elif kind in NUMBERS or (is_atom(value) and not self.scope.is_outer(value)) or id(value) in self._open:
            pass
        elif container_type(value) is not None:
            if is_librarys_class(kind) and getattr(value, "__dict__", None):  # it may keep its items elsewhere
                self.objects.append(value)
            return self._lend_contents(value)
        elif not (is_fixed(value) or is_own(value) or issubclass(kind, _CALLBACKS) or self._is_local_iterator(value)):
            self.objects.append(value)
        return value

    def _is_local_iterator(self, value: Any) -> bool:
        is_pythons = package_of(type(value).__module__) in ("builtins", "itertools")
        return is_pythons and hasattr(value, "__iter__") and not self.scope.is_outer(value)

    def _lend_contents(self, container: Any) -> Any:
        parts = accesses.values_in(given := self.scope.contents(container))
        if NUMBERS.issuperset(map(type, parts)):
            return given
        self._open.add(id(container))
        lent = list(map(self.lend, parts))
        self._open.remove(id(container))
        return accesses.with_values(given, lent)


def with_stand_ins(tree: Any, copies: list[Any] | None = None) -> Any:
    """A pytree for our own code to take apart, which would find real values in an outer one.

    `copies` collects the containers that had to be made for it.
    """
    scope = scopes.get()
    if not (scope.records or scope.memory.written):
        return tree
    if tree is None or type(tree) is Labelled or optree.tree_is_leaf(tree, namespace=trees.NAMESPACE):
        return scope.memory.live_array(tree)
    if container_type(tree) is None:
        return _node_with_stand_ins(scope, tree, copies)
    given = scope.contents(tree)
    parts = [with_stand_ins(part, copies) for part in accesses.values_in(given)]
    if type(lent := accesses.with_values(given, parts)) is not type(tree):  # the user's own kind of container
        accesses.refill(lent := copy.copy(tree), accesses.contents(accesses.with_values(given, parts)))
    if lent is not tree and copies is not None:
        copies.append(lent)
    return lent


def attributes_of(scope: Scope, owner: Any) -> dict[str, Any]:
    """All that an instance holds, in its namespace and its slots, as routed code would read it."""
    namespace = scope.contents(scope.read_attribute(owner, "__dict__")) if hasattr(owner, "__dict__") else {}
    slots = {name: scope.read(owner, STORED, name, STORED.get(owner, name)) for name in slots_of(owner)}
    return namespace | {name: part for name, part in slots.items() if part is not MISSING}


def filled(made: Any, attributes: dict[str, Any]) -> Any:
    """Give a blank instance its attributes, without running any of the user's code."""
    slots = slots_of(made)
    for name, part in attributes.items():
        if name in slots:
            STORED.put(made, name, part)
        else:
            vars(made)[name] = part
    return made


def blank_like(original: Any) -> Any:
    base: Any = compiled_base(type(original))
    return base.__new__(type(original))


def _node_with_stand_ins(scope: Scope, node: Any, copies: list[Any] | None) -> Any:
    """An instance of a class that is registered as a pytree."""
    children = set(map(id, optree.tree_flatten_one_level(node, namespace=trees.NAMESPACE).children))
    held = attributes_of(scope, node)
    lent = {
        name: with_stand_ins(part, copies) if id(STORED.get(node, name)) in children or container_type(part) else part
        for name, part in held.items()
    }
    return (
        node if all(part is STORED.get(node, name) for name, part in lent.items()) else filled(blank_like(node), lent)
    )


class _Guarding(Reach):
    def __init__(self, journal: Journal, whole: bool) -> None:
        super().__init__(whole)
        self.journal = journal

    def read(self, owner: Any, access: Access, key: Any, label: str) -> Any:
        value, journal = access.get(owner, key), self.journal
        if access is NAMES and (namespace := journal.places.get(id(vars(owner)))) and namespace.is_changed:
            journal.contents(vars(owner))
        elif type(given := journal.read(owner, access, key, value)) is Tensor and given is not value:
            journal.pin(given)
        return value

    def on_container(self, container: Any) -> None:
        if container_type(container) is not None:
            self.journal.contents(container)

    def on_function(self, function: types.FunctionType) -> None:
        self.journal.ran_unseen_code |= is_followed(function)  # the library may call it as it is
        self.journal.enter(function, is_local="<locals>" in function.__code__.co_qualname)

    def on_namespace(self, namespace: dict[str, Any]) -> None:
        self.journal.anchor(namespace, "")

    def covers(self, value: Any) -> bool:
        guard = GUARDS.get(package_of(type(value).__module__))
        return guard is not None and guard(self.journal, value)

    def vouches_for(self, function: Any) -> bool:
        return super().vouches_for(function) or any(vouches(function) for vouches in VOUCHERS.values())


def guard_whole(
    scope: Scope, labelled: Iterable[tuple[Any, str]], whole: bool = True, *, only_if_pure: bool = False
) -> Reach:
    """Guard all that can be reached from these objects. The result says if something there may not be pure.

    `only_if_pure` is for a caller that then gives up the trace, so that further guards would be wasted.
    """
    reach = _Guarding(scope, whole) if isinstance(scope, Journal) else Reach(whole)
    reach.ends_at_suspect = only_if_pure and not scope.memory.written
    if scope.records or scope.memory.written:
        reach.walk(labelled)
    for label, value in reach.found:
        if type(value) is Text:
            value.inspected()
        elif is_subclassed(value) and type(value) is not Subclassed:
            guard_whole(scope, [(scope.memory.bare(value), label)])
            if isinstance(scope, Journal):
                scope.pin(scope.stand_in(scope.memory.bare(value)))
                scope.pin_attributes(value)
        elif type(value) is np.ndarray and (live := scope.memory.live_array(value)) is not value:
            reveal(live, f"code that is not followed, which can read `{label}`")
            raise TracerError(
                f"code that is not followed can read `{label}`, which traced code has written into.",
                "Write into a copy that is made inside the function, and pass that on.",
            )
    return reach


def call_unseen(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """Call a Python function that has no source, on the tensors as they are."""
    scope = scopes.get()
    if isinstance(scope, Journal):
        scope.before_effect(f"it calls `{function.__name__}`, which has no source")
    args, kwargs = scope.memory.live_arguments(args, kwargs)
    given = [(function, function.__name__), ((args, kwargs), "an argument")]
    reach = guard_whole(scope, given, whole=False, only_if_pure=True)
    if isinstance(scope, Journal):
        scope.ran_unseen_code = scope.tells_floats_apart = True
        scope.minded.add(np.ndarray)
        if reach.suspect is not None:
            scope.hinder(f"code without source uses {reach.suspect[0]}", reach.suspect[1])
    token = outer_memory.set(None)
    try:
        return function(*args, **kwargs)
    finally:
        outer_memory.reset(token)
