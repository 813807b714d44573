"""Forward mode: each value carries its tangent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs, Context, Handle, dispatch
from tracer.grads.cotangents import split
from tracer.grads.families import conformed
from tracer.grads.refinements.saturation import FOLLOWED, Overflows, flattened_tangents
from tracer.grads.refinements.ties import ORDERINGS
from tracer.grads.registry import gradient_of, lost_derivative, missing_rule
from tracer.grads.searches import Searches
from tracer.handles.plain import adopt
from tracer.op import Op
from tracer.spec import Array, Shaped, shaped
from tracer.tensor import Tensor, detach


class _Dual(Shaped):
    __slots__ = ("overflows", "tangent")
    tangent: Array
    overflows: Overflows


class ForwardContext(Context):
    differentiates = keeps_values = True

    def __init__(self) -> None:
        super().__init__()
        self.searches = Searches()

    def pair(self, value: Array, tangent: Array | None, overflows: Overflows = ()) -> Array:
        """`value` with a tangent. Where that is zero, there is nothing to follow."""
        value = detach(value)
        spec = shaped(value)
        if tangent is None or spec.dtype.kind not in "fc":
            return adopt(value.copy("K")) if type(value) is np.ndarray else value
        dual = _Dual(spec.shape, spec.dtype, spec.weak)
        dual.tangent, dual.overflows = conformed(tangent, spec), overflows
        return Tensor(self, value, dual)

    def split(self, value: Array) -> tuple[Array, Array | None]:
        """A value and its tangent."""
        value, tangent = self.split_masked(value)
        return value, split(tangent)[0]

    def split_masked(self, value: Array) -> tuple[Array, Any]:
        """A value and its tangent, which may be `Masked`."""
        if type(value) is Tensor and value._view is not None:
            value._view.refresh(value)
        return (value._data, value._spec.tangent) if self.owns(value) else (detach(value), None)

    def process(self, op: Op, args: Sequence[Array], attrs: Attrs) -> Any:
        values, tangents = zip(*map(self.split_masked, args), strict=True)
        gradient = gradient_of(op)
        if gradient is not None and gradient.together is not None:
            return tuple(map(self.pair, *gradient.together(op, tangents, values, attrs)))
        out = dispatch(op, values, attrs)
        if op.name in ORDERINGS:
            self.searches.note(values)
        outs = out if op.multiple else (out,)
        pushed = [None] * len(outs)
        overflows: Overflows = ()
        if any(shaped(part).dtype.kind in "fc" for part in outs):
            if gradient is None:
                raise missing_rule(op)
            if any(t is not None and gradient.needs(i) is not None for i, t in enumerate(tangents)):
                with np.errstate(all="ignore"):
                    carried: Sequence[Any] = tangents
                    if op.name in FOLLOWED:
                        inherited = [arg._spec.overflows if self.owns(arg) else () for arg in args]
                        carried, overflows = flattened_tangents(op, gradient, tangents, out, inherited)
                    tangent = gradient.carry(op, carried, out, values, attrs)
                pushed = tangent if op.multiple else [tangent]
        return tuple(map(self.pair, outs, pushed)) if op.multiple else self.pair(out, pushed[0], overflows)

    def reveal(self, tensor: Handle, escape: str | None) -> Array:
        if escape is not None:
            raise lost_derivative(escape)
        return tensor._data
