"""Where a path or a URL leads. Local paths use the operating system alone, and every URL goes to fsspec."""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from tracer.errors import TracerError
from tracer.storage.failures import retrying, shown

Url: TypeAlias = str | os.PathLike[str]
Options: TypeAlias = Mapping[str, Any] | None

_CACHES = frozenset({"simplecache", "filecache", "blockcache"})


class Location(NamedTuple):
    url: str
    path: str
    system: Any = None
    """The fsspec file system that holds the file itself, or `None` for a plain path."""
    caches: tuple[Any, ...] = ()
    """The caching file systems in front of it, outermost first."""

    def is_on(self, *protocols: str) -> bool:
        return not _protocols(self.system).isdisjoint(protocols)

    def info(self) -> dict[str, Any]:
        """What the file system says of the file now. A folder is refused."""
        self.system.invalidate_cache(self.path)
        info: dict[str, Any] = self.system.info(self.path)
        if info.get("type") == "directory":
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), shown(self.url))
        return info


def locate(url: Url, options: Options) -> Location:
    text = os.fspath(url)
    if "://" not in text:
        return Location(text, os.path.abspath(os.path.expanduser(text)))
    return retrying(text, lambda: _locate_by_fsspec(text, options))


def _locate_by_fsspec(url: str, options: Options) -> Location:
    try:
        import fsspec

        system, path = fsspec.url_to_fs(url, **(options or {}))
    except ImportError as error:
        raise TracerError(
            f"the file system for {shown(url)} is not installed ({error}).",
            "Install tracer-autodiff[fsspec], [s3] or [gcs].",
        ) from error
    caches = []
    while _protocols(system) & _CACHES:
        caches.append(system)
        system = system.fs
    return Location(url, path, system, tuple(caches))


def _protocols(system: Any) -> set[str]:
    protocol = "file" if system is None else system.protocol
    return {protocol} if isinstance(protocol, str) else set(protocol)
