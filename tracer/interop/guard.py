"""The op that a graph keeps where Python looked at a value."""

from __future__ import annotations

import numpy as np

from tracer.errors import Source, TracerError
from tracer.op import built_in
from tracer.spec import Array
from tracer.values.snapshots import same_bytes


class GuardFailed(TracerError):
    """A graph was run on data that takes another path through the Python than its trace took."""

    stands = False

    def __init__(self, number: int | None = None, source: Source | None = None) -> None:
        super().__init__(
            "this graph was traced along a path that these arguments do not take.",
            "Trace it again for them, or branch inside the graph with tracer.cond.",
            source,
        )
        self.number, self.args = number, (number, source)


def _check(value: Array, expected: Array, *, number: int) -> tuple[()]:
    scalar = not isinstance(value, np.ndarray)
    if not (scalar and value == expected and value) and not same_bytes(np.asarray(value), np.asarray(expected)):
        raise GuardFailed(number)
    return ()


guard = built_in("guard", _check, infer=lambda value, expected, number: (), multiple=True, raises=True)
"""Raises `GuardFailed` unless the value is the expected one. `number` counts a graph's guards in order."""
