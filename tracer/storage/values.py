"""Python's immutable values as JSON, exactly.

`None`, bools, strings, finite floats and ordinary ints stand for themselves. Anything else is a
list that starts with a tag, such as `["tuple", 1, 2]`.
"""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.errors import TracerTypeError, TracerValueError
from tracer.storage.errors import Malformed, brief
from tracer.storage.header import dtype_named, is_storable

MAX_DEPTH = 64
"""How deeply containers may nest."""


def too_deep() -> TracerValueError:
    return TracerValueError(f"containers that nest more than {MAX_DEPTH} deep, or hold themselves, cannot be saved.")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Malformed(f"it is past the limit on nesting, which is {MAX_DEPTH} deep")


def encode_value(value: Any, where: str, other: Callable[[Any], Any] | None = None, depth: int = 0) -> Any:
    """`other` encodes further types, and returns `None` for those that it does not know."""
    if depth > MAX_DEPTH:
        raise too_deep()
    kind = type(value)
    if value is None or kind in (bool, str) or (kind is int and abs(value) < 2**63):
        return value
    if kind is float:
        return value if math.isfinite(value) else ["float", struct.pack("<d", value).hex()]
    if kind is int:
        return ["int", hex(value)]
    if kind is complex:
        return ["complex", struct.pack("<dd", value.real, value.imag).hex()]
    if kind is bytes:
        return ["bytes", value.hex()]
    if value is ...:
        return ["ellipsis"]
    if isinstance(value, np.dtype) and is_storable(value):
        return ["dtype", value.name]
    if isinstance(value, np.generic) and is_storable(value.dtype):
        return ["number", value.dtype.name, np.asarray(value).tobytes().hex()]
    if kind in (tuple, slice, range):
        parts = value if kind is tuple else (value.start, value.stop, value.step)
        return [kind.__name__, *(encode_value(part, where, other, depth + 1) for part in parts)]
    if other is not None and (encoded := other(value)) is not None:
        return encoded
    raise TracerTypeError(
        f"{where} is of type {kind.__name__}, which cannot be saved: a file holds data, never code or pickles.",
        'Convert it to arrays, numbers or strings, or register its class with optree in the namespace "tracer".',
    )


def decode_value(encoded: Any, other: Callable[[Any], Any] | None = None, depth: int = 0) -> Any:
    """`other` decodes further tags, and returns `None` for those that it does not know."""
    check_depth(depth)
    match encoded:
        case None | bool() | int() | float() | str():
            return encoded
        case ["tuple", *parts]:
            return tuple(decode_value(part, other, depth + 1) for part in parts)
        case ["slice", _, _, _]:
            return slice(*(decode_value(part, other, depth + 1) for part in encoded[1:]))
        case ["range", _, _, _]:
            with contextlib.suppress(TypeError, ValueError):
                return range(*(decode_value(part, None, depth + 1) for part in encoded[1:]))
        case ["ellipsis"]:
            return ...
        case ["dtype", name]:
            return dtype_named(name)
        case [str(tag), *_, str(digits)] if tag in ("float", "int", "complex", "bytes", "number"):
            with contextlib.suppress(ValueError, struct.error):
                return _from_digits(tag, digits, encoded[1])
    if other is not None and (value := other(encoded)) is not None:
        return value
    raise Malformed(f"it is corrupt: {brief(encoded)} is not a value")


def _from_digits(tag: str, digits: str, dtype: Any) -> Any:
    if tag == "int":
        return int(digits, 16)
    data = bytes.fromhex(digits)
    if tag == "number":
        return np.frombuffer(data, dtype_named(dtype)).reshape(())[()]
    if tag == "complex":
        return complex(*struct.unpack("<dd", data))
    return struct.unpack("<d", data)[0] if tag == "float" else data
