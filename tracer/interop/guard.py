"""The op that a graph keeps where Python looked at a value."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.errors import Source, TracerError
from tracer.interop.lazy import jnp
from tracer.op import Checked, primitive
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


def _lower(value: Any, expected: Any, *, number: int) -> Checked:
    differs = value != expected
    if value.dtype.kind == "f":
        differs = (differs | (jnp.signbit(value) != jnp.signbit(expected))) & ~(jnp.isnan(value) & jnp.isnan(expected))
    return Checked((), differs)


guard = primitive("guard", _check, infer=lambda value, expected, number: (), xla=_lower, multiple=True, raises=True)
"""Raises `GuardFailed` unless the value is the expected one. `number` counts a graph's guards in order."""
