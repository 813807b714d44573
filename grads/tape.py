"""Reverse mode: a flat list of the ops that ran, walked backwards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs, Context, Handle, dispatch
from tracer.errors import Source, blamed, user_source
from tracer.grads.cotangents import Masked, Scattered, masked, split
from tracer.grads.families import Gradient, Parents, Slot, conformed, dense
from tracer.grads.records import PARENTS, Record
from tracer.grads.refinements import refine
from tracer.grads.refinements.saturation import FOLLOWED, Overflows, flattened_tangents
from tracer.grads.refinements.ties import COMPARISONS, ORDERINGS, Comparison
from tracer.grads.registry import gradient_of, lost_derivative, missing_rule
from tracer.grads.searches import Searches
from tracer.handles.plain import adopt
from tracer.op import Op
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.indexing import add_at_op, overwriting
from tracer.ops.primitives.shapes import broadcast, filled, zeros_for
from tracer.spec import Array, shaped
from tracer.tensor import Tensor, current, detach
from tracer.values.snapshots import Snapshots


class TapeContext(Context):
    """Runs each op on the values below, and notes what its rules will need.

    Those values may be tensors of other contexts, which then see both passes.
    """

    differentiates = keeps_values = True

    def __init__(self, keep_all: bool = False, masks: bool = True) -> None:
        super().__init__()
        self._masks = masks
        self._always_needed = -1 if keep_all else 0
        self.records: list[Record] = []
        self._comparisons: list[Comparison] = []
        self.searches = Searches()
        self._snapshots = Snapshots()

    def follow(self, value: Array, fragile: bool = False) -> Tensor:
        """Start to follow a value that no one will overwrite."""
        spec = shaped(value)
        return Tensor(self, value, Slot(spec.shape, spec.dtype, spec.weak, fragile))

    def process(self, op: Op, args: Sequence[Array], attrs: Attrs) -> Any:
        gradient = gradient_of(op)
        values = list(args)
        parents = []
        needs, fragile = self._always_needed, False
        for i, arg in enumerate(args):
            if type(arg) is Tensor and arg._context is self:
                values[i] = arg._data
                bits = 0 if gradient is None else gradient.needs(i)
                if bits is not None:
                    needs |= bits
                    fragile |= arg._spec.fragile
                    parents.append((i, arg._spec))
                elif op.name in COMPARISONS and (i == 0 or op.name == "copysign" or not self.owns(args[0])):
                    self._note_comparison(op, args)
        saved = None
        if gradient is None or gradient.run is None:
            out = dispatch(op, values, attrs)
        else:
            out, saved = gradient.run(op, values, attrs, parents)
        if gradient is not None:
            fragile = self._masks and (gradient.fragile or (fragile and gradient.passes_masks))
        if op.multiple:
            out = tuple(map(detach, out))
            reached = gradient and gradient.reaches and gradient.reaches(attrs, tuple(dict(parents)))
            followed = [parents if flag else [] for flag in reached or [True] * len(out)]
            result: Any = tuple(self._result(*pair, fragile) for pair in zip(out, followed, strict=True))
            slot: Any = tuple(part._spec if self.owns(part) else shaped(part) for part in result)
            if not any(map(self.owns, result)):
                return result
        else:
            if type(out) is np.ndarray or type(out) is np.float64:
                slot = Slot(out.shape, out.dtype, False, fragile)
                result = Tensor(self, out, slot) if parents and out.dtype.kind in "fc" else None
            else:
                result = None
            if result is None:
                result = self._result(out := detach(out), parents, fragile)
                if not self.owns(result):
                    return result
                slot = result._spec

        for i, arg in enumerate(args):
            kind = type(arg)
            if kind is Tensor:
                if not needs >> i + 1 & 1:
                    values[i] = arg._spec
                elif arg._context is not self:
                    values[i] = self._kept(detach(arg))
            elif kind is np.ndarray:
                values[i] = self._snapshots.take(arg) if needs >> i + 1 & 1 else shaped(arg)
        traced = op.multiple or gradient is None or type(out) is Tensor
        source = user_source() if traced else None
        if saved is None:
            saved = out if needs & 1 else slot
        self.records.append((op, gradient, slot, saved, values, attrs, parents, source))
        return result

    def _note_comparison(self, op: Op, args: Sequence[Array]) -> None:
        if op.name in ORDERINGS:
            self.searches.note(args)
        slots, values = [], []
        for arg in args:
            owned = type(arg) is Tensor and arg._context is self
            slots.append(arg._spec if owned else None)
            values.append(arg._data if owned else self._kept(detach(arg)))
        self._comparisons.append(Comparison(op.name, slots, values))

    def _result(self, out: Array, parents: Parents, fragile: bool) -> Array:
        if parents and shaped(out).dtype.kind in "fc":
            return self.follow(out, fragile)
        # It may be a view of a value on the tape, and the user is now free to write to it.
        return adopt(out.copy("K")) if type(out) is np.ndarray else detach(out)

    def _kept(self, value: Array) -> Array:
        return self._snapshots.take(value) if type(value) is np.ndarray else value

    def reveal(self, tensor: Handle, escape: str | None) -> Array:
        if escape is not None:
            raise lost_derivative(escape)
        return tensor._data

    def backward(
        self, outputs: Sequence[Array], cotangents: Sequence[Any], inputs: Sequence[Slot], keep: bool
    ) -> list[Any]:
        """The cotangent of each input slot: an array of its shape, a `Masked` one, or `None`.
        Unless `keep`, values are freed as the pass goes by them."""
        totals, seeds = _Totals(), []
        for output, cotangent in zip(outputs, cotangents, strict=True):
            if type(output) is Tensor and output._view is not None:
                output._view.refresh(output)
            if cotangent is not None and self.owns(output):
                seeds.append((output._spec, cotangent))
        records = self.records.copy() if keep else self.records
        wanted, pending, outer = set(inputs), totals.pending, blamed.get()
        found: dict[Slot, Any] = {}
        try:
            # Dead elements compute NaN before they are zeroed, which is nothing to warn about.
            with np.errstate(all="ignore"):
                refine(records, self._comparisons, wanted, seeds)
                for seed in seeds:
                    totals.add(*seed)
                if not keep:
                    self._comparisons.clear()
                while records:
                    op, gradient, slot, out, values, attrs, parents, source = records.pop()
                    if type(slot) is tuple:
                        g: Any = tuple(pending.pop(part, None) for part in slot)
                        found.update((part, c) for part, c in zip(slot, g, strict=True) if part in wanted)
                        if all(part is None for part in g):
                            continue
                    elif (g := pending.pop(slot, None)) is None:
                        continue
                    elif slot in wanted:
                        found[slot] = g
                    if gradient is None:
                        raise missing_rule(op, source)
                    if source is not None:
                        blamed.set(Source(source.file, source.line, True))
                    if gradient.accumulates:
                        pulled = gradient.pull(g, slot, out, values, attrs, parents, totals.take)  # type: ignore[call-arg]
                    else:
                        pulled = gradient.pull(g, slot, out, values, attrs, parents)
                    for (_, parent), result in zip(parents, pulled):  # noqa: B905
                        if result is not None:
                            totals.add(parent, result)
        finally:
            blamed.set(outer)
        return [_in_full(found.get(slot, pending.get(slot)), slot) for slot in inputs]

    def forward(self, inputs: Sequence[Slot], tangents: Sequence[Array], outputs: Sequence[Array]) -> list[Array]:
        """The tangent of each output, or `None`, without running the function again. Needs `keep_all`."""
        return [split(tangent)[0] for tangent in self.forward_masked(inputs, tangents, outputs)]

    def forward_masked(self, inputs: Sequence[Slot], tangents: Sequence[Any], outputs: Sequence[Array]) -> list[Any]:
        """`forward`, for tangents that may be `Masked`."""
        pushed = dict(zip(inputs, tangents, strict=True))
        overflows: dict[Slot, Overflows] = {}
        records, outer = self.records.copy(), blamed.get()
        try:
            with np.errstate(all="ignore"):
                refine(records, self._comparisons, set(inputs))
                uses = Counter(parent for record in records for _, parent in record[PARENTS])
                uses.update(output._spec for output in outputs if self.owns(output))
                for op, gradient, slot, out, values, attrs, parents, source in records:
                    incoming = {i: pushed[parent] for i, parent in parents if pushed.get(parent) is not None}
                    for _, parent in parents:  # a batch of tangents can be far larger than the tape
                        uses[parent] -= 1
                        if not uses[parent]:
                            pushed.pop(parent, None)
                    if not incoming:
                        continue
                    if gradient is None:
                        raise missing_rule(op, source)
                    blamed.set(source or outer)
                    aligned: Sequence[Any] = [incoming.get(i) for i in range(len(values))]
                    if op.name in FOLLOWED:
                        behind = {i: overflows.get(parent, ()) for i, parent in parents}
                        inherited = [behind.get(i, ()) for i in range(len(values))]
                        aligned, overflows[slot] = flattened_tangents(op, gradient, aligned, out, inherited)
                    result = gradient.carry(op, aligned, out, values, attrs)
                    for part, tangent in zip(slot, result, strict=True) if op.multiple else [(slot, result)]:
                        if tangent is not None and type(part) is Slot:
                            pushed[part] = conformed(tangent, part)
        finally:
            blamed.set(outer)
        return [pushed.get(output._spec) if self.owns(output) else None for output in outputs]


class _Totals:
    """The sum so far of each slot's cotangents."""

    def __init__(self) -> None:
        self.pending: dict[Slot, Any] = {}
        self._allocated: dict[tuple[Slot, Any], int] = {}  # the arrays made here, which can be added to in place

    def add(self, slot: Slot, cotangent: Any) -> None:
        total = self.pending.get(slot)
        kind = type(cotangent)
        if kind is Scattered:
            self.pending[slot] = self._scatter(slot, total, cotangent)
            return
        value, live = cotangent if kind is Masked else (cotangent, None)
        if value.dtype is not slot.dtype and value.dtype != slot.dtype:
            value = cast(value, slot.dtype)
        if type(total) is Masked:
            value, live = total.value + value, None if live is None else total.live | live
        elif total is not None:
            value, live = total + value, None
        self.pending[slot] = value if live is None or not slot.fragile else masked(value, live)
        if self._allocated:
            self._allocated.pop((slot, slot.dtype), None)
            self._allocated.pop((slot, bool), None)

    def take(self, slot: Slot) -> Any:
        return _in_full(self.pending.pop(slot, None), slot)

    def _scatter(self, slot: Slot, total: Any, piece: Scattered) -> Any:
        value, live = (zeros_for(slot), filled(slot.shape, False, bool)) if total is None else split(total)
        value = self._add_at(slot, slot.dtype, value, piece.value, piece)
        if live is None or not slot.fragile:
            return value
        return Masked(value, self._add_at(slot, bool, live, np.True_ if piece.live is None else piece.live, piece))

    def _add_at(self, slot: Slot, part: Any, total: Array, value: Array, piece: Scattered) -> Array:
        operands = (broadcast(total, slot.shape), value, *piece.arrays)
        if self._allocated.get((slot, part)) != id(total):
            total = add_at_op(*operands, index=piece.at)
        elif Tensor in map(type, operands):
            total = overwriting(add_at_op, *operands, index=piece.at)
        else:
            return add_at_op.in_place(*operands, index=piece.at)  # type: ignore[misc]
        self._allocated[slot, part] = id(total)
        return total


def _in_full(cotangent: Any, slot: Slot) -> Any:
    if cotangent is None:
        return None
    live = split(cotangent)[1]
    return masked(dense(cotangent, slot), None if live is None else broadcast(live, slot.shape))


def transposed(
    gradient: Gradient, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs
) -> Any:
    """A JVP from a VJP. The VJP is linear in its cotangent, so its own VJP is the map that it transposes."""
    outs = [shaped(part) for part in (out if op.multiple else (out,))]
    specs = map(shaped, inputs)
    parents = [
        (i, Slot(spec.shape, spec.dtype, spec.weak, False))
        for i, spec in enumerate(specs)
        if tangents[i] is not None and gradient.needs(i) is not None
    ]
    with TapeContext() as tape, np.errstate(all="ignore"):
        seeds = [tape.follow(zeros_for(spec)) if spec.dtype.kind in "fc" else None for spec in outs]
        g, slot = (tuple(seeds), tuple(outs)) if op.multiple else (seeds[0], outs[0])
        pulled = gradient.pull(g, slot, out, inputs, attrs, parents)
        pulled = [None if c is None else cast(dense(c, s), s.dtype) for c, (_, s) in zip(pulled, parents, strict=True)]
    slots = [Slot((), None, False, False) if seed is None else seed._spec for seed in seeds]
    results = tape.backward(pulled, [tangents[i] for i, _ in parents], slots, keep=False)
    results = [current(split(result)[0]) for result in results]
    return tuple(results) if op.multiple else results[0]
