"""Families of gradients. An op's author writes its VJP; its family does the rest.

A rule is a function `(g, out, *inputs, **attrs)`, written in NumPy calls, that gives the cotangent of
one input. `None` in place of a rule marks an input that has no derivative. A parameter whose name
starts with an underscore receives only a shape and a dtype, so that the tape need not keep its value.

Rules never conjugate: a cotangent `g` stands for the linear map `dz -> Re(g * dz)`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.grads.cotangents import Masked, added, masked, only, split
from tracer.op import Op
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.reductions import any_op, reduce_to
from tracer.ops.primitives.shapes import broadcast, filled, zeros_for
from tracer.spec import Array, Shaped, shaped
from tracer.tensor import detach
from tracer.threads import cached_property

Rule = Callable[..., Any]


class Slot(Shaped):
    """A value on a tape. `fragile` says that some op behind it would care which cotangents are dead."""

    __slots__ = ("fragile",)

    def __init__(self, shape: Any, dtype: Any, weak: bool, fragile: bool) -> None:
        self.shape, self.dtype, self.weak, self.fragile = shape, dtype, weak, fragile


Parents = Sequence[tuple[int, Slot]]
"""The position and the slot of each input that needs a cotangent."""


class Gradient:
    """The gradient of an op in no other family. Forward mode transposes its VJP.

    Parameters
    ----------
    *rules
        One rule for each input.
    joint
        Instead, one rule that gives the cotangents of all inputs.
    jvp
        `(tangents, out, *inputs, **attrs)`, where transposing is slow or wrong. A zero tangent is `None`.

    For an op with several results `g` and `out` are tuples, and a zero cotangent in `g` is `None`.
    """

    fragile = False
    """Whether a zero cotangent can become NaN here, so that masks should be built for this op."""
    passes_masks = False
    is_built_in = True
    run: Any = None
    """Optionally `(op, inputs, attrs, parents) -> (out, saved)`, which the tape calls in place of the op,
    to pass `saved` to the rules in place of `out`."""
    reaches: Any = None
    """Optionally `(attrs, positions) -> flags`: which of several results depend on the inputs at these positions."""
    accumulates = False
    """Whether `pull` has one more argument, a function that hands over a parent's total so far, to be added to."""
    together: Any = None
    """Optionally `(op, tangents, inputs, attrs) -> (outs, tangents)`, for forward mode to call in place of the op."""

    def __init__(self, *rules: Rule | None, joint: Rule | None = None, jvp: Rule | None = None) -> None:
        self.rules, self.joint, self.jvp = rules, joint, jvp

    @cached_property
    def needs(self) -> Callable[[int], int | None]:
        """For an input's position, a bit set of the values that its rule reads: `out`, then the inputs.
        `None` if the input has no derivative."""
        if self.joint is not None:
            bits = _values_read(self.joint)
            return lambda _: bits
        return {i: _values_read(rule) for i, rule in enumerate(self.rules) if rule is not None}.get

    def apply(self, g: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        if self.joint is not None:
            results = self.joint(g, out, *inputs, **attrs)
            return [results[i] for i, _ in parents]
        return [self.rules[i](g, out, *inputs, **attrs) for i, _ in parents]  # type: ignore[misc]

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        """The cotangent of each parent, given `g`, the cotangent of the result in `slot`."""
        g = tuple(map(dense, g, slot)) if type(slot) is tuple else dense(g, slot)
        return self.apply(g, out, inputs, attrs, parents)

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        """The tangent of the result."""
        if self.jvp is not None:
            return self.jvp(tangents, out, *inputs, **attrs)
        from tracer.grads.tape import transposed

        return transposed(self, op, tangents, out, inputs, attrs)

    def carry(self, op: Op, tangents: Sequence[Any], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        """`push`, for tangents that may be `Masked`. By default the masks end here."""
        return self.push(op, [split(t)[0] for t in tangents], out, inputs, attrs)


class Elementwise(Gradient):
    """Each rule is `g * partial`, which serves forward mode too. It may return `only(...)`."""

    fragile = passes_masks = True

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        live = None
        if type(g) is Masked:
            g, live = g
        results = []
        for i, parent in parents:
            result = self.rules[i](g, out, *inputs, **attrs)  # type: ignore[misc]
            if live is not None:
                result = self._masked(result, live)
            if parent.shape != slot.shape:
                result = _unbroadcast(result, slot, parent)
            results.append(result)
        return results

    def _masked(self, result: Any, live: Array) -> Any:
        value, own = split(result)
        if self.fragile:
            value = split(only(value, live))[0]
        return Masked(value, live if own is None else live & own)

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        return split(self.carry(op, tangents, out, inputs, attrs))[0]

    def carry(self, op: Op, tangents: Sequence[Any], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        terms = []
        for rule, tangent in zip(self.rules, tangents, strict=False):
            if rule and tangent is not None:
                value, live = split(tangent)
                term = rule(value, out, *inputs, **attrs)
                terms.append(term if live is None else self._masked(term, live))
        return functools.reduce(added, terms)


class Additive(Elementwise):
    """An elementwise op whose slopes are finite constants, so that zero stays zero."""

    fragile = False


class Kinked(Elementwise):
    """An elementwise op with a kink where its input is zero, or where its two inputs tie.

    Each rule has a keyword `side`: for each element, 1 or -1 to take the slope on the side where the first
    input is the greater or the lesser, or 0 for the mean of both. `None` is 0 throughout.
    """

    def leaning(self, side: Array) -> Elementwise:
        return Elementwise(*(rule and functools.partial(rule, side=side) for rule in self.rules))


class Linear(Gradient):
    """The rules are the transpose, and forward mode is the op itself."""

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        operands = (
            x if self.needs(i) is None else zeros_for(shaped(x)) if t is None else t
            for i, (x, t) in enumerate(zip(inputs, tangents, strict=True))
        )
        return op(*operands, **attrs)


class Structural(Linear):
    """A linear op that only moves or sums elements, so its transpose also transposes a mask.

    Its rules are applied to boolean arrays too. `discards` says that the op can drop elements.
    With `lazy`, rules accept a cotangent that has yet to be broadcast.
    """

    passes_masks = True

    def __init__(
        self, *rules: Rule | None, joint: Rule | None = None, discards: bool = False, lazy: bool = False
    ) -> None:
        super().__init__(*rules, joint=joint)
        self.discards, self.lazy = discards, lazy

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        g, live = split(g)
        results = self.apply(g if self.lazy else broadcast(g, slot.shape), out, inputs, attrs, parents)
        if (live is None and not self.discards) or not any(parent.fragile for _, parent in parents):
            return results
        live = filled(slot.shape, True, bool) if live is None else broadcast(live, slot.shape)
        masks = self.apply(live, out, inputs, attrs, parents)
        return [masked(result, cast(mask, bool)) for result, mask in zip(results, masks, strict=True)]

    def carry(self, op: Op, tangents: Sequence[Any], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        result = super().carry(op, tangents, out, inputs, attrs)
        moved = [(i, t) for i, t in enumerate(tangents) if self.needs(i) is not None]
        if all(t is not None and type(t) is not Masked for _, t in moved):
            return result
        masks = list(tangents)
        for i, tangent in moved:
            live = split(tangent)[1]
            masks[i] = broadcast(np.bool_(tangent is not None) if live is None else live, shaped(inputs[i]).shape)
        return masked(result, cast(self.push(op, masks, out, inputs, attrs), bool))


class MaskAware(Gradient):
    """A nonlinear op of one input, whose rule has a keyword `live`: the mask of `g`, or `None`."""

    fragile = passes_masks = True

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        live = split(g)[1]
        live = None if live is None else broadcast(live, slot.shape)
        return self.apply(dense(g, slot), out, inputs, {**attrs, "live": live}, parents)


class Multilinear(Gradient):
    """An op that is linear in each input. Forward mode substitutes each tangent in turn."""

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        terms = (op(*inputs[:i], t, *inputs[i + 1 :], **attrs) for i, t in enumerate(tangents) if t is not None)
        return functools.reduce(np.add, terms)


FLAT = Gradient()
"""The gradient of an op that is constant between its steps, such as `floor`."""


def dense(cotangent: Any, slot: Shaped) -> Array:
    """A cotangent as an array of its primal's shape, or `None`."""
    return None if cotangent is None else broadcast(split(cotangent)[0], slot.shape)


def conformed(tangent: Any, spec: Shaped) -> Any:
    """A tangent, which may be `Masked`, with the shape and the dtype of its primal."""
    value, live = split(tangent)
    value = detach(broadcast(cast(value, spec.dtype), spec.shape))
    return value if live is None else Masked(value, detach(live))


def widened(rule: Rule) -> Rule:
    """An elementwise rule that gets its inputs in the dtype of the result, as the ufunc did.

    Otherwise `-y` would wrap around for an unsigned `y`, and `log(y)` lose digits for a narrow one.
    """

    @functools.wraps(rule)
    def wide(g: Array, out: Array, *inputs: Array) -> Any:
        dtype = shaped(out).dtype
        return rule(g, out, *(x if isinstance(x, Shaped) else cast(x, dtype) for x in inputs))

    return wide


def _unbroadcast(cotangent: Any, slot: Slot, parent: Slot) -> Any:
    value, live = split(cotangent)
    value = reduce_to(broadcast(value, slot.shape), parent.shape)
    if live is None or not parent.fragile:
        return value
    return masked(value, reduce_to(broadcast(live, slot.shape), parent.shape, any_op))


def _values_read(rule: Rule) -> int:
    bits = 0
    for i, parameter in enumerate(list(inspect.signature(rule).parameters.values())):
        if parameter.kind is parameter.VAR_POSITIONAL:
            return bits if parameter.name.startswith("_") else bits | -1 << max(i - 1, 0)
        if i and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD and not parameter.name.startswith("_"):
            bits |= 1 << i - 1
    return bits
