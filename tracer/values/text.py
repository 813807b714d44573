"""Strings that were made from traced values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from tracer.errors import TracerError


class Text(str):
    """A string whose content may differ on a replay, or that shows a number whose derivative it has lost."""

    lost_derivative: bool
    on_inspection: Callable[[], None] | None
    """Called when the result of the traced code comes to depend on the content."""

    def __new__(cls, content: str, lost_derivative: bool = False, on_inspection: Any = None) -> Self:
        text = super().__new__(cls, content)
        text.lost_derivative, text.on_inspection = lost_derivative, on_inspection
        return text

    def inspected(self) -> str:
        if self.on_inspection is not None:
            self.on_inspection()
        return str.__str__(self)

    def __hash__(self) -> int:
        return hash(self.inspected())

    def __eq__(self, other: object) -> bool:
        return self.inspected() == other

    def __ne__(self, other: object) -> bool:
        return self.inspected() != other

    def __str__(self) -> str:
        return self

    def __float__(self) -> float:
        if self.lost_derivative:
            raise parsed_back()
        return float(self.inspected())

    def __reduce__(self) -> Any:
        return str, (self.inspected(),)


def parsed_back() -> TracerError:
    return TracerError(
        "a number is read back from text that was made from a traced value: its gradient would be lost.",
        "Pass the number itself along, and round it with np.round if that is the purpose.",
    )
