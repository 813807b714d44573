"""Straight-line code that answers a call like the last few, without the general machinery.

It checks all that the cache's key and the trace's watch would, and gives up at the first difference.
Only names made here enter its source.
"""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.functions.cache.signatures import Fixed, Watched
from tracer.functions.cache.traces import Trace
from tracer.functions.state import comparing as by
from tracer.functions.state.atoms import same_atom
from tracer.values import trees

MISS = object()
Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_LONGEST = 2000  # checks; past this the call's other costs are the larger

# How the commonest readers and comparisons are spelt in line.
_READS: dict[Any, str] = {
    operator.getitem: "{owner}[{key}]",
    by.read_global: "{owner}.__globals__.get({key}, MISSING)",
    by.read_cell: "{owner}.__closure__[{key}].cell_contents",
    by.read_stored: "{owner}.__dict__.get({key}, MISSING)",
}
_COMPARISONS: dict[Any, str] = {
    by.always: "True",
    by.never: "{value} is {expected}",
    by.same_code: "type({value}) is FunctionType and {value}.__code__ is {expected}",
}


class _Writer:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"MISS": MISS, "MISSING": by.MISSING, "FunctionType": types.FunctionType}
        self.lines: list[str] = []

    def bind(self, thing: Any) -> str:
        name = f"c{len(self.namespace)}"
        self.namespace[name] = thing
        return name

    def let(self, expression: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return MISS")

    def unpack(self, name: str, tree: Any) -> Iterator[tuple[str, Any]]:
        """Check that the variable `name` has the structure of `tree`. Yields each leaf with its variable."""
        kind = type(tree)
        if tree is None:
            self.require(f"{name} is None")
        elif kind is dict:
            self.require(f"type({name}) is dict and list({name}) == {self.bind(list(tree))}")
            for key, part in tree.items():
                yield from self.unpack(self.let(f"{name}[{self.bind(key)}]"), part)
        elif kind is list or (isinstance(tree, tuple) and not trees.flatten(tree)[1].is_leaf()):
            self.require(f"type({name}) is {self.bind(kind)} and len({name}) == {len(tree)}")
            for i, part in enumerate(tree):
                yield from self.unpack(self.let(f"{name}[{i}]"), part)
        else:
            yield name, tree

    def check_leaf(self, name: str, leaf: Any, role: Any) -> None:
        if isinstance(role, Fixed):
            self.require(f"{name} is {self.bind(leaf)} or {self.bind(same_atom)}({name}, {self.bind(leaf)})")
            return
        self.require(f"type({name}) is {self.bind(type(leaf))}")
        if type(leaf) is np.ndarray:
            self.require(f"{name}.shape == {self.bind(leaf.shape)} and {name}.dtype == {self.bind(leaf.dtype)}")
        elif type(leaf) is int:
            self.require(f"abs({name}) < 2**62")

    def check_state(self, trace: Trace, objects: Sequence[str]) -> list[str]:
        """The checks of `Watch.check`. Returns the variables of the lifted values."""
        watch = trace.watch
        values = [self.bind(watch.roots), self.let(_tuple(objects))]
        for parent, read, key, same, expected, _ in watch.places[2:]:
            reader = _READS.get(read) or f"{self.bind(read)}({{owner}}, {{key}})"
            values.append(self.let(reader.format(owner=values[parent], key=self.bind(key))))
            test = _COMPARISONS.get(same) or f"{{value}} is {{expected}} or {self.bind(same)}({{value}}, {{expected}})"
            self.require(test.format(value=values[-1], expected=self.bind(expected)))
        for first, again in watch.aliases:
            self.require(f"{values[first]} is {values[again]}")
        if len(watch.distinct) > 1:
            self.require(f"len({{{', '.join(f'id({values[i]})' for i in watch.distinct)}}}) == {len(watch.distinct)}")
        return [values[i] for i in watch.lifted]


def _tuple(names: Sequence[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"


def make_shortcut(trace: Trace, run: Any, args: Any, kwargs: Any, roles: Sequence[Any]) -> Shortcut | None:
    """A function of `(args, kwargs)` that replays `trace` by `run`, or returns `MISS`, or raises what `run` does.
    `roles` is the key of the signature of `args` and `kwargs`."""
    leaves = trees.leaves((args, kwargs))
    if trace.written or trace.layouts or len(leaves) + len(trace.watch.places) > _LONGEST:
        return None
    writer = _Writer()
    found = [*writer.unpack("args", args), *writer.unpack("kwargs", kwargs)]
    if len(found) != len(leaves) or not all(a is b for (_, a), b in zip(found, leaves, strict=True)):
        return None  # there is a container that only optree knows
    inputs: list[str] = []
    objects: list[str] = []
    for (name, leaf), role in zip(found, roles, strict=True):
        if isinstance(role, Watched) and isinstance(leaf, np.ndarray):
            return None  # whether it is traced depends on its dtype
        writer.check_leaf(name, leaf, role)
        if not isinstance(role, Fixed):
            (objects if isinstance(role, Watched) else inputs).append(name)
    inputs += writer.check_state(trace, objects)
    results = f"{writer.bind(run)}{'.on_host' * hasattr(run, 'on_host')}{_tuple(inputs)}"
    if trace.template is None:
        writer.lines.append(f"return {writer.bind(trace.structure.unflatten)}({results})")
    else:
        writer.lines.append(f"return {writer.bind(trace.deliver)}({results}, ())")
    exec(
        compile("\n    ".join(["def shortcut(args, kwargs):", *writer.lines]), "<tracer shortcut>", "exec"),
        writer.namespace,
    )
    return writer.namespace.pop("shortcut")  # type: ignore[no-any-return]
