"""Writes that are all or nothing."""

from __future__ import annotations

import contextlib
import os
import posixpath
import shutil
from collections.abc import Iterator
from typing import Any

from tracer.storage import copies
from tracer.storage.failures import reporting
from tracer.storage.locations import Location, Options, Url, locate

_SMALLEST_PART, _MOST_PARTS = 5 << 20, 9000  # S3 takes up to 10,000 parts of at least 5 MB
_OBJECT_STORES = ("s3", "gs")  # where an upload appears whole, or not at all


@contextlib.contextmanager
def replacing(url: Url, options: Options, size: int) -> Iterator[Any]:
    """A file to write about `size` bytes to, which takes the place of `url` only if the block ends well.

    It goes past any cache, straight to the file system behind.
    """
    location = locate(url, options)
    with reporting(location.url), _replacement(location, size) as file:
        yield file
    copies.discard(location)


def _replacement(location: Location, size: int) -> contextlib.AbstractContextManager[Any]:
    system, path = location.system, location.path
    if location.is_on("dir"):
        return _replacement(Location(location.url, posixpath.join(system.path, path.lstrip("/")), system.fs), size)
    if location.is_on("file"):
        return _replacing_locally(os.path.realpath(path))
    try:
        location.info()
    except IsADirectoryError:  # a move would put the file inside
        raise
    except OSError:  # it is new, or the credentials may write and not read
        pass
    if location.is_on(*_OBJECT_STORES):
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
    from fsspec import AbstractFileSystem

    folder, slash, _ = path.rpartition("/")
    if folder:
        system.makedirs(folder, exist_ok=True)
    temporary = folder + slash + _temporary_name()
    try:
        with system.open(temporary, "wb") as file:
            yield file
        if type(system).mv is AbstractFileSystem.mv:  # the same two steps, but it reads names as patterns
            system.cp_file(temporary, path)
            system.rm_file(temporary)
        else:
            system.mv(temporary, path)
    except BaseException:
        with contextlib.suppress(Exception):
            system.rm_file(temporary)
        raise
