"""Refinements: where one rule alone misses a derivative that exists, its neighbours on the tape supply it.

They run before a pass over the tape and replace some records' rules, so recording an op costs nothing more.
What they decide from values, they decide only for values that are not traced, and only to save work.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from tracer.grads.families import Slot
from tracer.grads.records import OP, Record
from tracer.grads.refinements import jumps, magnitudes, missing_cells, nested_ties, saturation, ties

_SIDED = ties.KINKS | nested_ties.NESTING


def refine(
    records: list[Record],
    comparisons: Sequence[ties.Comparison],
    sources: Collection[Slot],
    seeds: Sequence[tuple[Slot, Any]] = (),
) -> None:
    """Refine `records` in place. `sources` are the slots that derivatives are taken with respect to.
    For a backward pass, `seeds` pairs the slots of the results with their cotangents."""
    names = {op.name for op in {record[OP] for record in records}}
    if "call" in names and len(records) > 1:
        comparisons = [*comparisons, *nested_ties.comparisons_within(records)]
    if "sign" in names or (comparisons and not names.isdisjoint(_SIDED)):
        sides = ties.Sides(records, comparisons)
        ties.take_sides(records, sides)
        if not names.isdisjoint(nested_ties.NESTING):
            nested_ties.pass_sides_in(records, sides)
        if "sign" in names:
            jumps.add_jumps(records, sides)
    if not seeds and not names.isdisjoint(nested_ties.NESTING):
        nested_ties.mark_for_forward(records)
    if seeds and "matmul" in names:
        missing_cells.mask_products(records, seeds, names)
    if seeds and not names.isdisjoint(saturation.WATCHED):
        saturation.keep_zeros(records, [slot for slot, _ in seeds])
    if not names.isdisjoint(magnitudes.MAGNITUDES) and not names.isdisjoint(magnitudes.POWERS):
        magnitudes.bypass_roots(records, sources)
