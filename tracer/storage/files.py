"""Reads from a path or a URL, which notice if the file is replaced."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tracer.storage import copies
from tracer.storage.errors import FileChanged, Malformed
from tracer.storage.failures import retrying, shown
from tracer.storage.locations import Options, Url, locate

PROGRESS_DELAY = 2.0  # seconds before a remote read shows its bar
_READ_AHEAD = 1 << 20  # s3fs would fetch 50 MB around each small array
_VERSION_FIELDS = frozenset(
    {"size", "etag", "generation", "versionid", "mtime", "created", "last_modified", "last-modified", "crc"}
)


class Reader:
    """Byte ranges of one version of a file. Threads may share it."""

    def __init__(self, url: Url, options: Options) -> None:
        self._location = location = locate(url, options)
        self.name = shown(location.url)
        self._is_local = location.is_on("file") or copies.keeps_whole(location)
        self._lock = threading.Lock()
        self._has_ranges = True
        self._file: Any
        if copies.keeps_whole(location):
            self._file = retrying(location.url, lambda: copies.open_whole(location))
            self._version = self._current_version()
        else:
            self._version = self._current_version()
            self._file = retrying(location.url, self._open)
        self.size: int = self._file.seek(0, os.SEEK_END)

    def _open(self) -> Any:
        location = self._location
        if self._is_local:
            return open(location.path, "rb")
        if not self._has_ranges:
            return self._download()
        if copies.keeps_blocks(location):
            return copies.open_blocks(location, self._version, _READ_AHEAD)
        file = location.system.open(location.path, "rb", block_size=_READ_AHEAD, cache_type="readahead")
        # `memory://` hands all its readers one object, with one position. The bytes are shared, not copied.
        return io.BytesIO(file.getvalue()) if isinstance(file, io.BytesIO) else file

    def _download(self) -> Any:
        with contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile())
            self._location.system.get_file(self._location.path, file)
            on_failure.pop_all()
        return file

    def _current_version(self) -> str:
        try:
            return hashlib.sha256(repr(retrying(self._location.url, self._marks)).encode()).hexdigest()
        except ConnectionError:
            if copies.keeps_blocks(self._location) and (kept := copies.version_of_blocks(self._location)):
                return kept
            raise

    def _marks(self) -> object:
        """What tells one version of the file from another. A whole copy answers for itself, without its server."""
        location = self._location
        if self._is_local:
            status = os.stat(self._file.fileno() if copies.keeps_whole(location) else location.path)
            return status.st_ino, status.st_size, status.st_mtime_ns
        info = location.info()
        if location.is_on("http") and not (info["size"] and info.get("partial", True)):
            self._has_ranges = False
        return sorted((key, value) for key, value in info.items() if key.lower() in _VERSION_FIELDS)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        with self._lock:
            retrying(self._location.url, lambda: self._fill_by_any_means(buffer, offset))

    def _fill_by_any_means(self, buffer: memoryview, offset: int) -> None:
        try:
            self._fill(buffer, offset)
        except ValueError:  # how fsspec reports that a server ignored the range
            if self._file.closed or not self._location.is_on("http"):
                raise
            ranged, self._file = self._file, self._download()
            ranged.close()
            self._fill(buffer, offset)

    def _fill(self, buffer: memoryview, offset: int) -> None:
        self._file.seek(offset)
        while buffer:
            count = self._file.readinto(buffer)
            if not count:
                raise Malformed("it is truncated")
            buffer = buffer[count:]

    def read(self, offset: int, length: int) -> bytearray:
        data = bytearray(length)
        self.read_into(memoryview(data), offset)
        return data

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raise if the file is no longer the one that was opened. That also explains a failed read."""
        try:
            yield
        except (Malformed, OSError) as error:
            self._check_version()
            if isinstance(error, Malformed):  # the fault may be the copy's alone
                copies.discard(self._location)
            raise
        self._check_version()

    def _check_version(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self._current_version() == self._version:
                return
        copies.discard(self._location)
        raise FileChanged(f"{self.name} was replaced or removed while it was being read.", "Open it again.")

    @contextlib.contextmanager
    def progress(self, total: int) -> Iterator[Callable[[int], object]]:
        """Gives a function to call with each count of bytes read. Only a slow remote read shows a bar."""
        if self._is_local or total <= _READ_AHEAD:
            yield lambda count: None
            return
        from tqdm import tqdm

        with tqdm(total=total, desc=self.name, unit="B", unit_scale=True, delay=PROGRESS_DELAY, leave=False) as bar:
            yield bar.update

    def close(self) -> None:
        self._file.close()
