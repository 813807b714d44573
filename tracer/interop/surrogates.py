"""Objects of our own that stand in for a library's, which could not hold tensors."""

from __future__ import annotations

from typing import Any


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
