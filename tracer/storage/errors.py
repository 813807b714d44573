"""How a file is refused."""

from __future__ import annotations

import contextlib
import reprlib
from collections.abc import Iterator
from typing import Any, TypeVar

from tracer.errors import TracerError, TracerValueError

T = TypeVar("T")


class BadFile(TracerValueError):
    """A file is truncated, corrupt, foreign, too new or past a limit."""


class FileChanged(TracerError):
    """A file was replaced while it was being read."""

    stands = False


class Malformed(Exception):
    """What is wrong with a file's content, raised where the file's name is not at hand."""


@contextlib.contextmanager
def naming(file: str) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise BadFile(f"cannot read {file}: {error}.") from None


def brief(value: Any) -> str:
    """Something from a file, short enough for a message."""
    return reprlib.repr(value)


def expect(value: Any, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise Malformed(f"{what} is corrupt: expected {kind.__name__}, found {brief(value)}")
    return value
