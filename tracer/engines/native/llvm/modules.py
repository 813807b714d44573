"""A scheduled kernel as LLVM modules, with every buffer given its place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tracer.engines.native.ir import BOOL, BYTE, CACHE_LINE, Block, Buffer
from tracer.engines.native.llvm import arena
from tracer.engines.native.llvm.functions import Function, Unit, runs
from tracer.engines.native.llvm.runtime import DECLARATIONS, FRAME_HEAD
from tracer.engines.native.llvm.types import type_of

_ON_STACK, _STACK_PER_FUNCTION, _ARENA_ON_STACK = 1 << 10, 16 << 10, 32 << 10  # bytes

_MODULE_LINES = 8000  # what LLVM gets through in a fraction of a second

# Branch weights for "nearly always" and "hardly ever", and the note on a load that cannot change.
_METADATA = '!0 = !{!"branch_weights", i32 1000, i32 1}\n!1 = !{}\n!2 = !{!"branch_weights", i32 1, i32 1000}\n'


@dataclass
class Modules:
    """The first defines `run`, which takes a tuple: an object for each buffer given, then any arena."""

    texts: list[str]
    symbols: dict[str, int]
    alive: list[Any]
    """The constants and callbacks that the code has the addresses of."""
    arena_bytes: int


def emit(block: Block, given: Sequence[Buffer]) -> Modules:
    unit = Unit()
    Function(unit, block, [])
    loaded = set().union(*(function.loaded for function in unit.functions))
    users = Counter(buffer for function in unit.functions for buffer in function.touched)
    needed = {buffer: None for buffer in users if buffer in loaded or buffer.kind in ("result", "stack")}
    slots = {buffer: slot for slot, buffer in enumerate(given, FRAME_HEAD)}
    places = {buffer: f"load ptr, ptr %slot{slot}" for buffer, slot in slots.items()}
    for function in unit.functions:
        room = _STACK_PER_FUNCTION
        for buffer in function.touched.keys() & needed:
            is_small = buffer.kind == "temporary" and users[buffer] == 1 and buffer.nbytes <= min(_ON_STACK, room)
            if is_small or buffer.kind == "local":
                alignment = min(CACHE_LINE, _power_of_two(buffer.nbytes))
                places[buffer] = f"alloca [{buffer.size} x {_storage(buffer)}], align {alignment}"
                room -= buffer.nbytes * (buffer.nbytes > 8)
    constants = {buffer: buffer.data for buffer in needed if buffer.data is not None}
    places |= {buffer: f"inttoptr i64 {data.ctypes.data} to ptr" for buffer, data in constants.items()}
    offsets, arena_bytes = arena.place(block, needed.keys() - places.keys())
    places |= {buffer: f"getelementptr i8, ptr %arena, i64 {offset}" for buffer, offset in offsets.items()}
    texts = [
        _module(group, [_definition(f, {b: places[b] for b in f.touched if b in needed}, slots) for f in group])
        for group in runs(unit.functions, lambda function: len(function.lines), _MODULE_LINES)
    ]
    texts[0] += _entry(len(given), arena_bytes)
    return Modules(
        texts,
        unit.symbols,
        [*constants, *unit.callbacks],
        arena_bytes + CACHE_LINE if arena_bytes > _ARENA_ON_STACK else 0,
    )


def _storage(buffer: Buffer) -> str:
    return type_of(BYTE if buffer.dtype == BOOL else buffer.dtype)


def _power_of_two(n: int) -> int:
    return 1 << (max(n, 1) - 1).bit_length()


def _module(functions: Sequence[Function], definitions: list[str]) -> str:
    declarations = {line: None for function in functions for line in function.declarations}
    elsewhere = {
        name: None for function in functions for name in function.callees if name not in [f.symbol for f in functions]
    }
    calls = [f"declare i64 @{name}(ptr, ptr, i64)" for name in elsewhere]
    return "\n".join([*definitions, *calls, *declarations, DECLARATIONS, _METADATA])


def _definition(function: Function, places: dict[Buffer, str], slots: dict[Buffer, int]) -> str:
    lines = [f"define i64 @{function.symbol}(ptr %frame, ptr %counters, i64 %piece) nounwind noinline {{"]
    lines += ["  %arena = load ptr, ptr %frame", *function.allocations]
    for buffer, place in places.items():
        if buffer in slots:
            lines.append(f"  %slot{slots[buffer]} = getelementptr ptr, ptr %frame, i64 {slots[buffer]}")
        lines.append(f"  {function.touched[buffer]} = {place}")
    lines += [line for line, serves in function.lines if serves is None or serves in places]
    lines += ["  ret i64 0", *(f"exit{status}:\n  ret i64 {status}" for status in sorted(function.exits)), "}"]
    return "\n".join(lines)


def _entry(count: int, arena_bytes: int) -> str:
    on_stack = arena_bytes <= _ARENA_ON_STACK
    return f"""
@plan = external global i64
define i64 @run(ptr %objects) nounwind {{
  %frame = alloca [{FRAME_HEAD + count + 1} x ptr]
  %arena = alloca [{arena_bytes * on_stack} x i8], align {CACHE_LINE}
  %status = call i64 @enter(ptr @part0, ptr @plan, ptr %objects, ptr %frame, ptr {"%arena" if on_stack else "null"})
  ret i64 %status
}}
"""
