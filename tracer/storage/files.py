"""Files by path or URL: reads that notice a replacement, and writes that are all or nothing.

Local paths use the operating system alone. Every URL goes to fsspec.
"""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from tracer.errors import TracerError
from tracer.storage.errors import FileChanged, Malformed

Url: TypeAlias = str | os.PathLike[str]
Options: TypeAlias = Mapping[str, Any] | None

PROGRESS_DELAY = 2.0  # seconds before a remote read shows its bar
_READ_AHEAD = 1 << 20  # s3fs would fetch 50 MB around each small array
_SMALLEST_PART, _MOST_PARTS = 5 << 20, 9000  # S3 takes up to 10,000 parts of at least 5 MB
_OBJECT_STORES = frozenset({"s3", "gs"})  # where an upload appears whole, or not at all
_VERSION_FIELDS = frozenset({"size", "etag", "generation", "versionid", "mtime", "created", "last_modified", "crc"})


def _locate(url: Url, options: Options) -> tuple[Any, str]:
    """The fsspec file system, or `None` for the local one, and the path in it."""
    text = os.fspath(url)
    if "://" not in text:
        return None, os.path.abspath(os.path.expanduser(text))
    try:
        import fsspec

        system, path = fsspec.url_to_fs(text, **(options or {}))
    except ImportError as error:
        raise TracerError(
            f"the file system for {_shown(url)} is not installed ({error}).",
            "Install tracer-autodiff[fsspec], [s3] or [gcs].",
        ) from error
    return (None if "file" in _protocols(system) else system), path


def _protocols(system: Any) -> set[str]:
    return {system.protocol} if isinstance(system.protocol, str) else set(system.protocol)


def _shown(url: Url) -> str:
    """A URL for messages, without a password or a signed query."""
    scheme, separator, rest = os.fspath(url).rpartition("://")
    if not separator:
        return rest
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path.partition('?')[0]}"


class Reader:
    """Byte ranges of one version of a file. Threads may share it."""

    def __init__(self, url: Url, options: Options) -> None:
        self.name = _shown(url)
        self._system, self._path = _locate(url, options)
        self._lock = threading.Lock()
        self._version = self._current_version()
        self._file = self._open()
        self.size: int = self._file.seek(0, os.SEEK_END)

    def _open(self) -> Any:
        if self._system is None:
            return open(self._path, "rb")
        file = self._system.open(self._path, "rb", block_size=_READ_AHEAD, cache_type="readahead")
        # `memory://` hands all its readers one object, with one position. The bytes are shared, not copied.
        return io.BytesIO(file.getvalue()) if isinstance(file, io.BytesIO) else file

    def _current_version(self) -> object:
        if self._system is None:
            status = os.stat(self._path)
            return status.st_ino, status.st_size, status.st_mtime_ns
        self._system.invalidate_cache(self._path)
        return {key: value for key, value in self._system.info(self._path).items() if key.lower() in _VERSION_FIELDS}

    def read_into(self, buffer: memoryview, offset: int) -> None:
        with self._lock:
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
        except (Malformed, OSError):
            self._check_version()
            raise
        self._check_version()

    def _check_version(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self._current_version() == self._version:
                return
        raise FileChanged(f"{self.name} was replaced or removed while it was being read.", "Open it again.")

    @contextlib.contextmanager
    def progress(self, total: int) -> Iterator[Callable[[int], object]]:
        """Gives a function to call with each count of bytes read. Only a slow remote read shows a bar."""
        if self._system is None or total <= _READ_AHEAD:
            yield lambda count: None
            return
        from tqdm import tqdm

        with tqdm(total=total, desc=self.name, unit="B", unit_scale=True, delay=PROGRESS_DELAY, leave=False) as bar:
            yield bar.update

    def close(self) -> None:
        self._file.close()


def replacing(url: Url, options: Options, size: int) -> contextlib.AbstractContextManager[Any]:
    """A file to write about `size` bytes to, which takes the place of `url` only if the block ends well."""
    system, path = _locate(url, options)
    if system is None:
        return _replacing_locally(os.path.realpath(path))
    if _protocols(system) & _OBJECT_STORES:
        return _uploading(system, path, size)
    return _replacing_by_move(system, path)


def _temporary_name() -> str:
    return f".tracer-{os.urandom(8).hex()}.tmp"


@contextlib.contextmanager
def _replacing_locally(path: str) -> Iterator[Any]:
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, _temporary_name())
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(temporary)
        raise
    # The new name survives a power cut once its folder is synced, which not every system allows.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _uploading(system: Any, path: str, size: int) -> Iterator[Any]:
    file = system.open(path, "wb", block_size=max(_SMALLEST_PART, size // _MOST_PARTS))
    try:
        yield file
        file.close()
    except BaseException:
        file.closed = True  # or closing it, as its finaliser does, would publish the part that was written
        with contextlib.suppress(Exception):
            file.discard()
        raise


@contextlib.contextmanager
def _replacing_by_move(system: Any, path: str) -> Iterator[Any]:
    folder, slash, _ = path.rpartition("/")
    if folder:
        system.makedirs(folder, exist_ok=True)
    temporary = folder + slash + _temporary_name()
    try:
        with system.open(temporary, "wb") as file:
            yield file
        system.mv(temporary, path)
    except BaseException:
        with contextlib.suppress(Exception):
            system.rm_file(temporary)
        raise
