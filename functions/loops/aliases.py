"""Arrays and containers that may be one object on one path, and two on another.

A merge gives a new object, which is right until one of them is changed. So a write into either array *spoils* the
other, and only a later use of that one, which few programs make, shows that the loop could not be rolled in this way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from tracer.context import Context, Handle
from tracer.spec import Shaped
from tracer.tensor import Tensor


class Spoilt(Context):
    """The context of arrays that have no value any more."""

    def __init__(self, complain: Callable[[], NoReturn]) -> None:
        super().__init__()
        self._complain = complain
        self.close()

    def release(self, tensor: Handle) -> NoReturn:
        self._complain()

    def like(self, array: Any) -> Tensor:
        return Tensor(self, None, Shaped(array.shape, array.dtype))


def is_spoilt(value: Any) -> bool:
    return type(value) is Tensor and type(value._context) is Spoilt


class Aliases:
    def __init__(self) -> None:
        self._twins: dict[int, tuple[Tensor, dict[int, Tensor]]] = {}
        self.sites: dict[int, str] = {}
        """By the id of each array or container here, the loop that it came from."""
        self.frozen: dict[int, Any] = {}
        """What may not be changed, since another object stands for it, or it for another."""
        self.copies: dict[int, Any] = {}
        """What a merge has made, so that its identity says nothing."""

    def twins(self, root: Handle) -> dict[int, Tensor]:
        """The arrays that this one may be."""
        return self._twins[id(root)][1] if id(root) in self._twins else {}

    def pair(self, root: Tensor, others: Iterable[Tensor], site: str) -> None:
        for other in others:
            for a, b in ((root, other), (other, root)) if other is not root else ():
                self._twins.setdefault(id(a), (a, {}))[1][id(b)] = b
                self.sites[id(a)] = site

    def freeze(self, containers: Iterable[Any], site: str) -> None:
        for container in containers:
            for part in (container, *filter(None, [getattr(container, "__dict__", None)])):
                self.frozen[id(part)], self.sites[id(part)] = part, site

    def is_frozen(self, container: Any) -> bool:
        return id(container) in self.frozen

    def note_copy(self, made: Any, site: str) -> None:
        self.copies[id(made)], self.sites[id(made)] = made, site
