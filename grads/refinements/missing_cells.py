"""Masks through matrix products, so that a NaN in a row that is discarded later adds nothing.

A product heeds masks only if an op that can discard a NaN follows it, and a factor may hold one.
A maximum is no such op, since it passes NaN on, and so a rectifier costs a network nothing here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.grads.cotangents import Masked, masked
from tracer.grads.families import Gradient, Multilinear, Parents, Slot
from tracer.grads.records import Record, Step
from tracer.ops.primitives.casts import known
from tracer.ops.primitives.elementwise import keep_op
from tracer.ops.primitives.indexing import ARRAY
from tracer.ops.primitives.reductions import any_op, reduce_to
from tracer.ops.primitives.shapes import broadcast, reshape
from tracer.spec import Array, Shape, Shaped

_DISCARDING = frozenset({"where", "keep", "getitem", "setitem", "fmax", "fmin", "call", "cond"})


class _MaskedProduct(Gradient):
    """The rows of the left factor and the columns of the right one that reach no live element are dead."""

    fragile = passes_masks = True

    def __init__(self, own: Gradient) -> None:
        super().__init__()
        self.own = own

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        if type(g) is not Masked:
            return self.own.pull(g, slot, out, inputs, attrs, parents)
        seen = _seen(broadcast(g.live, slot.shape), *(x.shape for x in inputs))
        factors = [x if _is_finite(x) else keep_op(x, live) for x, live in zip(inputs, seen, strict=True)]
        results = self.own.pull(g.value, slot, out, factors, attrs, parents)
        return [masked(result, seen[i]) for result, (i, _) in zip(results, parents, strict=True)]


def _seen(live: Array, left: Shape, right: Shape) -> tuple[Array, Array]:
    """For each factor, a mask that broadcasts to it."""
    stack = live.shape[: live.ndim - (len(left) > 1) - (len(right) > 1)]
    rows, columns = left[-2] if len(left) > 1 else 1, right[-1] if len(right) > 1 else 1
    live = reshape(live, (*stack, rows, columns))
    of_left = reduce_to(live, (*left[:-2], rows, 1), any_op)
    of_right = reduce_to(live, (*right[:-2], 1, columns), any_op)
    return of_left if len(left) > 1 else reshape(of_left, ()), of_right if len(right) > 1 else reshape(of_right, ())


def _is_finite(x: Array) -> bool:
    """Whether a factor is known to be finite, or is read by no rule."""
    return isinstance(x, Shaped) or (known(x) is not None and bool(np.isfinite(known(x)).all()))


def _picks_from_every_row(step: Step) -> bool:
    """As in `scores[np.arange(n), labels]`."""
    if step.op.name != "getitem" or not step.attrs["index"] or step.attrs["index"][0] is not ARRAY:
        return False
    rows, length = known(step.values[1]), step.values[0].shape[0]
    return rows is not None and type(length) is int and np.array_equal(np.ravel(rows), np.arange(length))


def _products_before_a_discard(records: Sequence[Record], seeds: Sequence[tuple[Slot, Any]]) -> list[int]:
    discarded = {slot for slot, cotangent in seeds if type(cotangent) is Masked}
    products = []
    for i in range(len(records) - 1, -1, -1):
        op, gradient, slot, _, _, _, parents, _ = record = records[i]
        if slot in discarded and op.name == "matmul" and isinstance(gradient, Multilinear):
            products.append(i)
        elif not (slot in discarded and gradient is not None and gradient.passes_masks):
            if op.name not in _DISCARDING or _picks_from_every_row(Step(*record)):
                continue
        for _, parent in parents:
            discarded.add(parent)
    return products


def mask_products(records: list[Record], seeds: Sequence[tuple[Slot, Any]], names: set[str]) -> None:
    if names.isdisjoint(_DISCARDING) and not any(type(cotangent) is Masked for _, cotangent in seeds):
        return
    products = _products_before_a_discard(records, seeds)
    factors = {id(x): x for i in products for x in Step(*records[i]).values}
    if all(map(_is_finite, factors.values())):
        return
    for i in products:
        step = Step(*records[i])
        records[i] = step._replace(gradient=_MaskedProduct(step.gradient))
        step.slot.fragile = True
    for _, gradient, slot, _, _, _, parents, _ in records[products[-1] :]:
        if gradient is not None and gradient.passes_masks and any(parent.fragile for _, parent in parents):
            slot.fragile = True
