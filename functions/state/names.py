"""The names that a piece of code uses, read from its bytecode."""

from __future__ import annotations

import dis
import functools
import re
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from tracer.errors import Source


class Names(NamedTuple):
    globals: tuple[str, ...]
    attributes: frozenset[str]
    """Those that it names, also in a string."""
    imports: frozenset[str]
    lines: dict[str, Source]
    """Where each name is first used."""


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def names_in(code: CodeType) -> Names:
    return _names_in(code, code.co_filename)  # code objects from different files can be equal


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType, file: str) -> Names:
    groups: dict[str, dict[str, None]] = {"globals": {}, "attributes": {}, "imports": {}}
    lines: dict[str, Source] = {}
    for part in nested_code(code):
        for step in dis.get_instructions(part):
            name, kind = step.argval, step.opname
            if step.opcode in dis.hasname:
                is_global = kind.endswith(("GLOBAL", "GLOBALS", "_NAME"))
                groups["imports" if kind == "IMPORT_NAME" else "globals" if is_global else "attributes"][name] = None
            if step.opcode in dis.hasname or "DEREF" in kind:
                lines.setdefault(name, Source(file, (step.positions and step.positions.lineno) or part.co_firstlineno))
        constants = (x for constant in part.co_consts for x in (constant if type(constant) is tuple else [constant]))
        for text in (constant for constant in constants if type(constant) is str):
            groups["attributes"].update(dict.fromkeys([text, *re.findall(r"\.(\w+)(?=[^{}]*})", text)]))
    return Names(tuple(groups["globals"]), frozenset(groups["attributes"]), frozenset(groups["imports"]), lines)
