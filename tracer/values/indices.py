"""What both the ops and the engines need to know of an op's attribute `index`."""

from __future__ import annotations

from typing import Any


def is_window(part: Any) -> bool:
    """Whether a part of an index selects `part.stop` elements, from a start that is the op's next operand."""
    return type(part) is slice and type(part.start) is str
