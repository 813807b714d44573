"""What a file system's errors become: retried if they may pass, named for their cause, and free of a URL's secrets."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from tracer.errors import TracerError, without_secrets
from tracer.storage.errors import Malformed

T = TypeVar("T")

RETRY_DELAYS = (0.1, 0.5, 2.0)  # seconds


class Unavailable(ConnectionError):
    """A server's failure that may pass."""


_STATUSES: dict[int, type[OSError]] = {
    **dict.fromkeys((401, 403), PermissionError),
    **dict.fromkeys((404, 410), FileNotFoundError),
    **dict.fromkeys((408, 429, 500, 502, 503, 504), Unavailable),
}
# By name, since aiohttp is optional.
_DROPPED = frozenset({"ConnectionResetError", "ServerDisconnectedError", "ClientPayloadError"})
_UNREACHABLE = frozenset({"ConnectionError", "TimeoutError", "ClientConnectionError"})


def shown(url: str) -> str:
    """A URL for messages, without a password or a signed query. Unlike one in a text, it may hold spaces and quotes."""
    return without_secrets(url, ends="")


def retrying(url: str, attempt: Callable[[], T]) -> T:
    for delay in RETRY_DELAYS:
        with contextlib.suppress(Unavailable), reporting(url):
            return attempt()
        time.sleep(delay)
    with reporting(url):
        return attempt()


@contextlib.contextmanager
def reporting(url: str) -> Iterator[None]:
    outer = sys.exception()
    try:
        yield
    except (TracerError, Malformed, Unavailable):
        raise
    except Exception as error:
        if (reported := _reported(url, list(_causes(error, outer)))) is None:
            raise
        try:
            raise reported from None
        finally:
            reported.__context__ = None  # `from None` only hides it, and error trackers read it all the same


def _causes(error: BaseException | None, outer: BaseException | None) -> Iterator[BaseException]:
    seen = {id(outer)}
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _reported(url: str, causes: list[BaseException]) -> OSError | None:
    """The error to raise in place of these, unless they are true and safe to show.

    fsspec calls every failure of an HTTP server a missing file, which a program may take for a fresh start.
    """
    name, error = shown(url), causes[0]
    for cause in causes:
        if isinstance(status := getattr(cause, "status", None), int):
            return _STATUSES.get(status, OSError)(f"{name}: the server answered with HTTP status {status}")
    # Libraries quote a URL in part and encode it anew, so no search could find its secrets in their words.
    texts = (text for cause in causes for text in (str(cause), *getattr(cause, "__notes__", ())))
    is_secret = name != url or any(without_secrets(text) != text for text in texts)
    reason = ", from ".join(map(_without_words, causes)) if is_secret else causes[-1]
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    if kinds & (_DROPPED | _UNREACHABLE):
        return (Unavailable if kinds & _DROPPED else ConnectionError)(f"{name}: the connection failed ({reason})")
    if not is_secret:
        return None
    builtin = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return (builtin if issubclass(builtin, OSError) else OSError)(f"{name}: {reason}")


def _without_words(error: BaseException) -> str:
    number = getattr(error, "errno", 0)
    return type(error).__name__ + (f" ({os.strerror(number)})" if number in errno.errorcode else "")
