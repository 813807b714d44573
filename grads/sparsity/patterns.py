"""The patterns of the first and second derivatives of what a tape has recorded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.grads.families import Slot
from tracer.grads.records import Step
from tracer.grads.sparsity.closure import Matrix, dependences, from_pairs, product
from tracer.grads.sparsity.control import applied, steering
from tracer.grads.sparsity.webs import Shadow, Web
from tracer.grads.tape import TapeContext
from tracer.ops.primitives.casts import known
from tracer.spec import Array, is_inexact, shape_of, shaped
from tracer.tensor import is_traced, reveal


def _operand(value: Array, steers: bool) -> Shadow:
    """A traced index is guarded, so that the pattern is found again if it changes."""
    if is_traced(value) and steers and not is_inexact(value.dtype):
        try:
            value = reveal(value)
        except TracerError as refusal:  # it has no one value here
            refusal.withdraw()
    return Shadow(shape_of(value), (), known(value))


def _needed(tape: TapeContext, outputs: Sequence[Array]) -> list[Step]:
    wanted, steps = {x._spec for x in outputs if tape.owns(x)}, []
    for step in map(Step._make, reversed(tape.records)):
        if not wanted.isdisjoint(step.slot if step.op.multiple else [step.slot]):
            wanted.update(slot for _, slot in step.parents)
            steps.append(step)
    return steps[::-1]


def _web_of(
    tape: TapeContext, slots: Sequence[Slot], outputs: Sequence[Array], second: bool
) -> tuple[Web, list[Shadow]]:
    web = Web(1, second)
    found = {slot: Shadow(slot.shape, (web.joints(slot.shape),)) for slot in slots}
    for step in _needed(tape, outputs):
        parents, results = dict(step.parents), step.slot if step.op.multiple else [step.slot]
        steers = steering(step.op, step.attrs, len(step.values))
        if step.op.name == "loop":
            steers[len(results)] = step.attrs["most"] is None and any(steers)
        inputs = [found[parents[i]] if i in parents else _operand(x, steers[i]) for i, x in enumerate(step.values)]
        made = applied(web, step.op, step.gradient, inputs, step.attrs, results)
        found.update(zip(results, made, strict=True))
    return web, [found[x._spec] if tape.owns(x) else Shadow(shape_of(x)) for x in outputs]


def _edges(web: Web) -> Any:
    return np.concatenate([np.zeros((0, 2), int), *web.edges])


def jacobian_pattern(tape: TapeContext, slots: Sequence[Slot], outputs: Sequence[Array]) -> Matrix:
    web, shadows = _web_of(tape, slots, outputs, second=False)
    starts = np.cumsum([0, *(shaped(x).size for x in outputs)])
    parts = [
        (start + np.arange(x.size), np.ravel(x)) for start, y in zip(starts, shadows, strict=False) for x in y.parts
    ]
    return dependences(_edges(web), sum(slot.size for slot in slots), web.used, parts, int(starts[-1]))


def hessian_pattern(tape: TapeContext, slots: Sequence[Slot], outputs: Sequence[Array]) -> Matrix:
    web, _ = _web_of(tape, slots, outputs, second=True)
    edges = _edges(web)
    pairs = abs(edges[(edges[:, 0] < 0) & (edges[:, 1] > 0)])
    nodes, places = np.unique(pairs, return_inverse=True)
    parts, size = [(np.arange(len(nodes)), nodes)], sum(slot.size for slot in slots)
    each = dependences(edges[edges[:, 0] > 0], size, web.used, parts, len(nodes))
    meetings = from_pairs(places.ravel()[::2], places.ravel()[1::2], (len(nodes), len(nodes)))
    half = product(each.T.tocsr(), product(meetings, each))
    return half + half.T
