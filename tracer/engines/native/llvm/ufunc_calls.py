"""Calling the inner loop of a ufunc. So a kernel computes each of SciPy's special functions with SciPy's own code."""

from __future__ import annotations

import functools

import numpy as np

from tracer.engines.native.ir import DType, UfuncLoop, real_dtype
from tracer.engines.native.llvm.types import type_of


def _fields(dtypes: tuple[DType, ...], record: DType, first: int) -> list[tuple[DType, int]]:
    """The dtype of each real number among these operands, and its offset in the record."""
    found = []
    for number, dtype in enumerate(dtypes, first):
        part = real_dtype(dtype)
        start = _offset(record, number)
        found += [(part, offset) for offset in range(start, start + dtype.itemsize, part.itemsize)]
    return found


def _offset(record: DType, number: int) -> int:
    assert record.fields is not None
    return int(record.fields[f"f{number}"][1])


@functools.lru_cache(maxsize=1024)
def caller(name: str, loop: UfuncLoop, lanes: int) -> tuple[str, str, str]:
    """The symbol, result type and text of a function that takes the frame and the real parts of the inputs.

    It lays out one record of all the operands for each lane, and runs the loop over those. A loop clears the
    floating-point flags, so those raised until then are kept first.
    """
    operands, count = (*loop.inputs, *loop.outputs), max(lanes, 1)
    record = np.dtype([("", dtype) for dtype in operands], align=True)
    inputs, outputs = _fields(loop.inputs, record, 0), _fields(loop.outputs, record, len(loop.inputs))
    symbol = f"scipy.{name}.{''.join(dtype.char for dtype in loop.inputs)}.{lanes}"
    result = f"{{ {', '.join(type_of(dtype, lanes) for dtype, _ in outputs)} }}"
    parameters = ", ".join(f"{type_of(dtype, lanes)} %x{i}" for i, (dtype, _) in enumerate(inputs))
    lines = [f"%records = alloca [{count * record.itemsize} x i8], align 16", f"%args = alloca [{len(operands)} x ptr]"]

    def at(base: str, offset: int) -> str:
        lines.append(f"%at{len(lines)} = getelementptr i8, ptr %{base}, i64 {offset}")
        return f"ptr %at{len(lines) - 1}"

    def value(instruction: str) -> str:
        lines.append(f"%v{len(lines)} = {instruction}")
        return f"%v{len(lines) - 1}"

    for i, (dtype, offset) in enumerate(inputs):
        for lane in range(count):
            x = value(f"extractelement {type_of(dtype, lanes)} %x{i}, i64 {lane}") if lanes else f"%x{i}"
            lines.append(f"store {type_of(dtype)} {x}, {at('records', lane * record.itemsize + offset)}")
    for i in range(len(operands)):
        lines.append(f"store {at('records', _offset(record, i))}, {at('args', 8 * i)}")
    lines.append("call void @keep_flags(ptr %frame)")
    function, data = (f"inttoptr (i64 {address} to ptr)" for address in (loop.function, loop.data))
    lines.append(f"call void {function}(ptr %args, ptr @{symbol}.count, ptr @{symbol}.steps, ptr {data})")
    returned = "poison"
    for i, (dtype, offset) in enumerate(outputs):
        y = "poison"
        for lane in range(count):
            part = value(f"load {type_of(dtype)}, {at('records', lane * record.itemsize + offset)}")
            y = (
                value(f"insertelement {type_of(dtype, lanes)} {y}, {type_of(dtype)} {part}, i64 {lane}")
                if lanes
                else part
            )
        returned = value(f"insertvalue {result} {returned}, {type_of(dtype, lanes)} {y}, {i}")
    steps = ", ".join([f"i64 {record.itemsize}"] * len(operands))
    text = [
        f"@{symbol}.count = private constant i64 {count}",
        f"@{symbol}.steps = private constant [{len(operands)} x i64] [{steps}]",
        f"define internal {result} @{symbol}(ptr %frame, {parameters}) nounwind noinline {{",
        *(f"  {line}" for line in lines),
        f"  ret {result} {returned}\n}}",
    ]
    return symbol, result, "\n".join(text)
