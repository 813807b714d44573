"""The header of a safetensors file: its length in eight bytes, then JSON that places each array."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tracer.errors import TracerValueError
from tracer.storage.errors import Malformed, brief, expect
from tracer.storage.files import Reader

MAX_HEADER_BYTES = 100_000_000  # as in the safetensors library
METADATA = "__metadata__"

CODES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "complex64": "C64",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}
"""The format's code for each dtype that it has."""

_NAMES = {code: name for name, code in CODES.items()}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, as torch.save and np.savez write",
    b"\x93NUMPY": "a .npy file",
    b"\x89HDF": "an HDF5 file",
    b"GGUF": "a GGUF file",
    b"version ": "a Git LFS pointer",
    **{bytes([0x80, protocol]): "a pickle" for protocol in range(2, 6)},
}


class Entry(NamedTuple):
    """One array. `start` counts from the end of the header."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    start: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Unreadable(NamedTuple):
    """An array of a dtype that we lack, known by the file's code for it. The other arrays can still be read."""

    dtype: str
    shape: tuple[int, ...]
    start: int
    nbytes: int


class Header(NamedTuple):
    entries: dict[str, Entry | Unreadable]
    metadata: dict[str, str]
    nbytes: int


def is_storable(dtype: np.dtype[Any]) -> bool:
    return dtype.name in CODES or dtype.name == "complex128"


def dtype_named(name: Any) -> np.dtype[Any]:
    if expect(name, str, "a dtype") not in CODES and name != "complex128":
        raise Malformed(f"it has the unknown dtype {brief(name)}")
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        name = getattr(ml_dtypes, name)
    return np.dtype(name)  # type: ignore[no-any-return]


def to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def from_json(text: str | bytearray, what: str) -> Any:
    try:
        return json.loads(text if isinstance(text, str) else text.decode(), object_pairs_hook=_without_repeats)
    except RecursionError:
        raise Malformed(f"{what} is past the limit on nesting") from None
    except ValueError as error:
        raise Malformed(f"{what} is corrupt: it is not valid JSON ({error})") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("a key is repeated")
    return found


def encode_header(entries: Mapping[str, Entry], metadata: Mapping[str, str]) -> bytes:
    placed = {
        name: {"dtype": CODES[e.dtype.name], "shape": e.shape, "data_offsets": (e.start, e.start + e.nbytes)}
        for name, e in entries.items()
    }
    text = to_json({METADATA: metadata, **placed}).encode()
    text += b" " * (-len(text) % 8)  # so that the arrays are aligned
    if len(text) > MAX_HEADER_BYTES:
        raise TracerValueError(
            f"the file's header would take {len(text):,} bytes, past the limit of {MAX_HEADER_BYTES:,}.",
            "Hold long lists of numbers in arrays, and write long loops with tracer.scan.",
        )
    return len(text).to_bytes(8, "little") + text


def read_header(reader: Reader) -> Header:
    """The header, checked to account for every byte of the file."""
    fields = from_json(reader.read(8, length := _header_length(reader)), "its header")
    metadata = fields.pop(METADATA, None)
    metadata = {} if metadata is None else expect(metadata, dict, "its metadata")
    for text in metadata.values():
        expect(text, str, "its metadata")
    entries = {name: _entry(name, field) for name, field in fields.items()}
    end = 0
    for name, entry in sorted(entries.items(), key=lambda item: (item[1].start, item[1].nbytes)):
        if entry.start != end:
            raise Malformed(f"its header is corrupt: {brief(name)} does not start where the array before it ends")
        end += entry.nbytes
    if (expected := 8 + length + end) != reader.size:
        fault = "truncated" if reader.size < expected else "corrupt"
        raise Malformed(f"it is {fault}: it has {reader.size:,} bytes, but its header describes {expected:,}")
    return Header(entries, metadata, 8 + length)


def _header_length(reader: Reader) -> int:
    start = bytes(reader.read(0, min(reader.size, 9)))
    if len(start) < 9:
        raise Malformed(f"it is truncated: it has only {len(start)} bytes")
    if start[8:] != b"{":
        known = next((f" but {what}" for magic, what in _OTHER_FORMATS.items() if start.startswith(magic)), "")
        raise Malformed(f"it is not a safetensors file{known}")
    length = int.from_bytes(start[:8], "little")
    if length > MAX_HEADER_BYTES:
        raise Malformed(f"its header claims {length:,} bytes, past the limit of {MAX_HEADER_BYTES:,}")
    if 8 + length > reader.size:
        raise Malformed(f"it is truncated: it has {reader.size:,} bytes, but its header alone takes {8 + length:,}")
    return length


def _entry(name: str, field: Any) -> Entry | Unreadable:
    match field:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [start, end]} if len(shape) <= 64 and all(
            type(n) is int and 0 <= n < 2**63 for n in (*shape, start, end)
        ):
            entry: Entry | Unreadable = (
                Entry(dtype_named(_NAMES[code]), tuple(shape), start)
                if code in _NAMES
                else Unreadable(code, tuple(shape), start, max(end - start, 0))
            )
            # NumPy cannot make even an empty array whose other lengths overflow.
            if entry.nbytes == end - start and math.prod(filter(None, shape)) < 2**59:
                return entry
    raise Malformed(f"its header is corrupt at {brief(name)}: {brief(field)}")
