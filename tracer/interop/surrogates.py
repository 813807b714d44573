"""Objects of our own that stand in for a library's, which could not hold tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tracer.interop.labelled import Labelled
from tracer.values.strictness import leniently

F = TypeVar("F", bound=Callable[..., Any])


def unlabelled(given: Any) -> Any:
    """Arguments for a library that takes pandas data as bare arrays."""
    if type(given) is dict:
        return {name: unlabelled(part) for name, part in given.items()}
    if type(given) in (tuple, list) and not {Labelled, tuple, list}.isdisjoint(map(type, given)):
        return type(given)(map(unlabelled, given))
    return given.values if type(given) is Labelled else given


def public(method: F) -> F:
    """A method of a surrogate that the user's code calls."""

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        return leniently(method, *unlabelled(args), **unlabelled(kwargs))

    return cast(F, call)


class Surrogate:
    """Wherever one leaves the traced code, the library's own object is made in its place."""

    kind: type
    """The library's class."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What it stands for, so that `isinstance` takes the same branch in any code. Ours asks `type`."""
        return self.kind

    def recipe(self) -> tuple[Any, ...]:
        """A function and its arguments, from which it makes a surrogate if any is traced, and else the real object."""
        raise NotImplementedError
