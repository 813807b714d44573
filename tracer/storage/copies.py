"""The copies that `simplecache::`, `filecache::` and `blockcache::` keep on disk.

fsspec trusts whatever is there, even after a download broke off or the file was replaced.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any

from tracer.storage.failures import Unavailable, shown
from tracer.storage.locations import Location


def keeps_whole(location: Location) -> bool:
    return bool(location.caches) and location.caches[0].protocol in ("simplecache", "filecache")


def keeps_blocks(location: Location) -> bool:
    return bool(location.caches) and not keeps_whole(location) and not location.is_on("file", "memory")


def open_whole(location: Location) -> Any:
    """The copy, which is fetched if there is none."""
    try:
        return location.caches[0].open(location.path, "rb")
    except FileNotFoundError:
        pass  # which is also what a cache says when the server fails
    except BaseException:
        discard(location)
        raise
    location.info()
    raise Unavailable(f"{shown(location.url)}: the server has the file, but did not send it")


def open_blocks(location: Location, version: str, block_size: int) -> Any:
    """Each version has a cache of its own, so the blocks of two are never mixed."""
    import fsspec

    folder = _blocks(location)
    if folder is None or folder.stem != version:
        discard(location)
        # Never a name used before: a reader that is still open will note there which blocks it had.
        folder = _blocks_folder(location) / f"{version}.{os.urandom(8).hex()}"
    cache = fsspec.filesystem(
        "blockcache", fs=location.system, cache_storage=str(folder), expiry_time=False, skip_instance_cache=True
    )
    file = cache.open(location.path, "rb", block_size=block_size)

    def fetch(ranges: list[tuple[int, int]]) -> list[bytes]:
        try:
            return [file.cache.fetcher(start, end) for start, end in ranges]
        except BaseException:
            file.cache.blocks.clear()  # fsspec counts a block as present before it comes, and would read zeros
            raise

    if hasattr(file, "cache"):  # once all its blocks are there, it is an ordinary file
        file.cache.multi_fetcher = fetch
    return file


def version_of_blocks(location: Location) -> str | None:
    folder = _blocks(location)
    return None if folder is None else folder.stem


def discard(location: Location) -> None:
    for cache in location.caches:
        copy = _copy(cache, location.path)
        shutil.rmtree(f"{copy}.blocks", ignore_errors=True)
        with contextlib.suppress(OSError):
            os.remove(copy)


def _copy(cache: Any, path: str) -> str:
    return os.path.join(cache.storage[-1], cache.hash_name(path))  # type: ignore[no-any-return]


def _blocks_folder(location: Location) -> Path:
    return Path(f"{_copy(location.caches[0], location.path)}.blocks")


def _blocks(location: Location) -> Path | None:
    """The folder that holds blocks, and not just fsspec's list of them."""
    files = _blocks_folder(location).glob("*/*")
    return next((file.parent for file in files if not file.name.startswith("cache")), None)
