"""The names that a piece of code uses, read from its bytecode."""

from __future__ import annotations

import dis
import functools
import itertools
import re
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from tracer.errors import Source
from tracer.functions.routing.recompiling import nested_code


class Names(NamedTuple):
    globals: tuple[str, ...]
    attributes: frozenset[str]
    imports: frozenset[str]
    stored: frozenset[str]
    """The outer variables and attributes that it assigns to."""
    shadowed: frozenset[str]
    """The outer variables whose names a nested function also gives to one of its own."""
    unhooked: frozenset[str]
    """The attributes that its format strings and class patterns read."""
    probed: frozenset[str]
    """The attributes that it may look for with `getattr` or `hasattr`."""
    lines: dict[str, Source]
    """Where each name is first assigned to, or else first used."""


def names_in(code: CodeType) -> Names:
    return _names_in(code, code.co_filename)  # code objects from different files can be equal


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType, file: str) -> Names:
    groups: dict[str, dict[str, None]] = {"globals": {}, "attributes": {}, "imports": {}, "stored": {}}
    lines: dict[str, Source] = {}
    for part in nested_code(code):
        for step in dis.get_instructions(part):
            name, kind = step.argval, step.opname
            is_free = "DEREF" in kind and name in code.co_freevars
            if step.opcode not in dis.hasname and not is_free:
                continue
            source = Source(file, (step.positions and step.positions.lineno) or part.co_firstlineno)
            if kind.startswith(("STORE", "DELETE")) and name not in groups["stored"]:
                groups["stored"][name], lines[name] = None, source
            lines.setdefault(name, source)
            if not is_free:
                is_global = kind.endswith(("GLOBAL", "_NAME"))
                groups["imports" if kind == "IMPORT_NAME" else "globals" if is_global else "attributes"][name] = None
    attributes, imports, stored = (frozenset(groups[group]) for group in ("attributes", "imports", "stored"))
    local = {name for part in nested_code(code) for name in (*part.co_varnames, *part.co_cellvars)}
    shadowed = frozenset(local.intersection((*groups["globals"], *code.co_freevars)))
    probes = "getattr" in groups["globals"] or "hasattr" in groups["globals"]
    unhooked, probed = frozenset(_spelled_out(code)), frozenset(_strings(code) if probes else ())
    return Names(tuple(groups["globals"]), attributes, imports, stored, shadowed, unhooked, probed, lines)


def _spelled_out(code: CodeType) -> Iterator[str]:
    for part in nested_code(code):
        for step, following in itertools.pairwise(dis.get_instructions(part)):
            if following.opname == "MATCH_CLASS":
                yield from step.argval
    for text in _strings(code):
        yield from re.findall(r"\.(\w+)(?=[^{}]*})", text)


def _strings(code: CodeType) -> Iterator[str]:
    return (constant for part in nested_code(code) for constant in part.co_consts if type(constant) is str)
