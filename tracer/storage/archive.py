"""Named arrays and a JSON document in one safetensors file, with a version and checksums.

Checkpoints and graphs are both archives. What the format has no place for is in its metadata,
so other tools see an ordinary file.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tracer.errors import TracerError
from tracer.spec import Array
from tracer.storage.errors import BadFile, Malformed, brief, expect, naming
from tracer.storage.files import Reader
from tracer.storage.header import Entry, Unreadable, encode_header, from_json, read_header, to_json
from tracer.storage.locations import Options, Url
from tracer.storage.replacing import replacing

VERSIONS = {"checkpoint": 1, "graph": 2}
"""The version that is written, and the newest that is read, of each kind of archive."""

_WRITE_BYTES, _READ_BYTES = 1 << 20, 16 << 20
_FIELDS = ("kind", "version", "document", "complex128", "array_crc32", "header_crc32")


class ArrayInfo(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any] | str

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


def write_archive(url: Url, options: Options, kind: str, document: Any, arrays: Mapping[str, Array]) -> None:
    """Stream the arrays out in small pieces. They are read twice, since their checksums go first."""
    order = sorted(arrays, key=lambda name: -arrays[name].dtype.itemsize)  # which keeps each one aligned
    pairs = [name for name, array in arrays.items() if array.dtype.name == "complex128"]
    placed, size = {}, 0
    for name in order:
        dtype, shape = arrays[name].dtype, arrays[name].shape
        placed[name] = (
            Entry(np.dtype(float), (*shape, 2), size) if dtype.name == "complex128" else Entry(dtype, shape, size)
        )
        size += placed[name].nbytes
    entries = {name: placed[name] for name in arrays}
    checksums = {name: _stream(array, lambda piece: None) for name, array in arrays.items()}
    fields = {
        "kind": kind,
        "version": str(VERSIONS[kind]),
        "document": to_json(document),
        "complex128": to_json(pairs),
        "array_crc32": to_json(checksums),
    }
    fields["header_crc32"] = _header_checksum(entries, fields)
    header = encode_header(entries, {f"tracer.{field}": text for field, text in fields.items()})
    with replacing(url, options, len(header) + size) as file:
        file.write(header)
        for name in order:
            if _stream(arrays[name], file.write) != checksums[name]:
                raise TracerError(
                    f"the array {name!r} changed while it was being saved, so nothing was saved.",
                    "Give a background save its own copy.",
                )


def _stream(array: Array, write: Callable[[memoryview], object]) -> int:
    """Pass on the bytes of an array, little-endian and in C order, and return their checksum."""
    checksum = 0
    for part in _parts(np.asarray(array)):
        dtype = part.dtype.newbyteorder("<") if part.dtype.byteorder == ">" else part.dtype
        piece = _bytes_of(np.ascontiguousarray(part, dtype))
        checksum = zlib.crc32(piece, checksum)
        write(piece)
    return checksum


def _parts(array: Array) -> Iterator[Array]:
    """Views that cover an array in C order, each small enough to copy."""
    if array.nbytes <= _WRITE_BYTES:
        yield array
    elif rows := _WRITE_BYTES // (math.prod(array.shape[1:]) * array.itemsize):
        yield from (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        for row in array:
            yield from _parts(row)


def _bytes_of(contiguous: Array) -> memoryview:
    return memoryview(contiguous.reshape(-1).view(np.uint8))


def _header_checksum(entries: Mapping[str, Entry | Unreadable], fields: Mapping[str, str]) -> str:
    """Offsets are left out: each array's own checksum covers its place."""
    arrays = [(name, getattr(e.dtype, "name", e.dtype), e.shape) for name, e in sorted(entries.items())]
    return str(zlib.crc32(to_json([[fields[field] for field in _FIELDS[:-1]], arrays]).encode()))


class Archive:
    """An open safetensors file. If another tool wrote it, `kind` and `document` are `None`."""

    def __init__(self, url: Url, options: Options) -> None:
        self._reader = Reader(url, options)
        self.name = self._reader.name
        self.kind: str | None = None
        self.version = 0
        self.document: Any = None
        self._checksums: dict[str, Any] = {}
        try:
            with naming(self.name), self._reader.unchanged():
                self._entries, metadata, self._offset = read_header(self._reader)
                self.metadata = {key: text for key, text in metadata.items() if not key.startswith("tracer.")}
                if len(self.metadata) < len(metadata):
                    self._read_fields(
                        {key.removeprefix("tracer."): metadata[key] for key in metadata.keys() - self.metadata}
                    )
        except BaseException:
            self.close()
            raise
        self.specs = {name: ArrayInfo(entry.shape, entry.dtype) for name, entry in self._entries.items()}

    def _read_fields(self, fields: Mapping[str, str]) -> None:
        kind, version = fields.get("kind"), fields.get("version", "")
        if kind not in VERSIONS or not (version.isdecimal() and len(version) < 10):
            raise Malformed(f"its header is corrupt, or of an unknown kind: {brief(kind)}, version {brief(version)}")
        if int(version) > VERSIONS[kind]:
            raise Malformed(
                f"it is in version {version} of the {kind} format, and this release reads up to version "
                f"{VERSIONS[kind]}. Upgrade tracer-autodiff"
            )
        if not fields.keys() >= set(_FIELDS) or fields["header_crc32"] != _header_checksum(self._entries, fields):
            raise Malformed("its header is corrupt: the checksum does not match")
        self.kind, self.version, self.document = kind, int(version), from_json(fields["document"], f"the {kind}")
        self._checksums = expect(from_json(fields["array_crc32"], "its header"), dict, "its header")
        if self._checksums.keys() != self._entries.keys():
            raise Malformed("its header is corrupt: the checksums are not those of its arrays")
        for name in expect(from_json(fields["complex128"], "its header"), list, "its header"):
            entry = self._entries.get(expect(name, str, "its header"))
            if entry is None or entry.dtype != np.float64 or entry.shape[-1:] != (2,):
                raise Malformed(f"its header is corrupt: {brief(name)} is not an array of float64 pairs")
            self._entries[name] = Entry(np.dtype(complex), entry.shape[:-1], entry.start)

    def read(self, names: Iterable[str]) -> dict[str, Array]:
        """New arrays, read in the order in which they lie."""
        entries = {name: self._readable(name) for name in names}
        total = sum(entry.nbytes for entry in entries.values())
        with naming(self.name), self._reader.unchanged(), self._reader.progress(total) as advance:
            found = {name: self._read_array(name, advance) for name in sorted(entries, key=lambda n: entries[n].start)}
        return {name: found[name] for name in entries}

    def _readable(self, name: str) -> Entry:
        if isinstance(entry := self._entries[name], Unreadable):
            raise BadFile(
                f"cannot read {self.name}: {brief(name)} has the unsupported dtype {brief(entry.dtype)}.",
                "Read the other arrays with tracer.open_checkpoint, or leave this one out of `like`.",
            )
        return entry

    def _read_array(self, name: str, advance: Callable[[int], object]) -> Array:
        entry = self._readable(name)
        array = np.empty(entry.shape, entry.dtype)
        data, checksum = _bytes_of(array), 0
        for start in range(0, len(data), _READ_BYTES):
            piece = data[start : start + _READ_BYTES]
            self._reader.read_into(piece, self._offset + entry.start + start)
            checksum = zlib.crc32(piece, checksum) if self._checksums else 0
            advance(len(piece))
        if self._checksums and checksum != self._checksums[name]:
            raise Malformed(f"the array {brief(name)} is corrupt: the checksum does not match")
        return array

    def close(self) -> None:
        self._reader.close()
