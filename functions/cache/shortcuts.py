"""Straight-line code that answers a call like the last few, without the general machinery.

It checks all that the cache's key would, and goes on to the trace's own script. Only names made here enter its source.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tracer.engines import Engine, executable
from tracer.functions.cache.entries import Entry
from tracer.functions.cache.replaying import MISS, Call
from tracer.functions.state.atoms import same_atom
from tracer.functions.state.signatures import Fixed, Watched
from tracer.settings import config
from tracer.values import trees

HITS_FOR_SHORTCUT = 8
_LONGEST = 2000  # leaves; past this the call's other costs are the larger


class Shortcut(NamedTuple):
    engine: Engine
    epoch: int
    call: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
    """`(log, args, kwargs)`: the result, or `MISS`. It raises what the trace's script does."""
    needs_log: bool
    entry: Entry


class _Writer:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"MISS": MISS}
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
            self.require(
                f"type({name}) is dict and " + (f"list({name}) == {self.bind(list(tree))}" if tree else f"not {name}")
            )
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


def make_shortcut(entry: Entry, call: Call) -> Shortcut | None:
    """The shortcut to the first of the entry's traces, which has just answered `call`."""
    trace, leaves = entry.traces[0], trees.leaves((call.args, call.kwargs))
    if len(leaves) > _LONGEST:
        return None
    writer, roles = _Writer(), call.signature.key
    found = [*writer.unpack("args", call.args), *writer.unpack("kwargs", call.kwargs)]
    if len(found) != len(leaves) or not all(a is b for (_, a), b in zip(found, leaves, strict=True)):
        return None  # there is a container that only optree knows
    inputs: list[str] = []
    for (name, leaf), role in zip(found, roles, strict=True):
        writer.check_leaf(name, leaf, role)
        if not isinstance(role, Fixed | Watched):
            inputs.append(name)
    run = executable(trace.graph, call.engine)
    runner = writer.bind(run) + ".on_host" * hasattr(run, "on_host")
    writer.lines.append(f"return {writer.bind(trace.replay)}({runner}, log, args, kwargs, {', '.join(inputs)})")
    source = "\n    ".join(["def shortcut(log, args, kwargs):", *writer.lines])
    exec(compile(source, "<tracer shortcut>", "exec"), writer.namespace)
    return Shortcut(call.engine, config.epoch, writer.namespace.pop("shortcut"), trace.has_host_calls, entry)
