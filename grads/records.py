"""What a tape notes of each op, as the refinements of its rules read it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from tracer.context import Attrs
from tracer.errors import Source
from tracer.grads.cotangents import split
from tracer.grads.families import Elementwise, Gradient, Linear, MaskAware, Multilinear, Parents, Slot
from tracer.op import Op
from tracer.ops.primitives.casts import known
from tracer.spec import Array

Record = tuple[Op, Gradient | None, Any, Any, list[Array], Attrs, Parents, Source | None]
"""The fields of a `Step`. The tape makes plain tuples, which is quicker."""

# Where a walk over a whole tape finds a field, without the cost of making a `Step`.
OP: Final = 0
SLOT: Final = 2
PARENTS: Final = 6


class Step(NamedTuple):
    """One op on a tape. Of `out` and the `values` of its inputs, those that no rule reads are only shapes."""

    op: Op
    gradient: Any
    slot: Any
    out: Any
    values: list[Array]
    attrs: Attrs
    parents: Parents
    source: Source | None

    @property
    def name(self) -> str:
        return built_in_name(self.op, self.gradient)

    def parent(self, position: int) -> Slot | None:
        return next((slot for i, slot in self.parents if i == position), None)

    def slope(self, tangents: dict[int, Array]) -> Array:
        """The tangent of the result, given those of the inputs at some positions."""
        aligned = [tangents.get(i) for i in range(len(self.values))]
        return split(self.gradient.carry(self.op, aligned, self.out, self.values, self.attrs))[0]


def built_in_name(op: Op, gradient: Gradient | None) -> str:
    """The name of an op, or "" if a user gave it its rule, which is then left as it is."""
    return op.name if isinstance(gradient, _FAMILIES) else ""


_FAMILIES = (Elementwise, Linear, MaskAware, Multilinear)


def steps_of(records: Sequence[Record], names: frozenset[str]) -> list[tuple[int, Step]]:
    """The records of some ops, each with its position on the tape."""
    return [(i, Step(*record)) for i, record in enumerate(records) if record[OP].name in names]


def may_hold(condition: Array) -> bool:
    """Whether a condition is true anywhere, or is traced and so could be on other data."""
    if type(condition) is np.bool_ or type(condition) is bool:
        return bool(condition)
    value = known(condition)
    return value is None or bool(np.count_nonzero(value))
