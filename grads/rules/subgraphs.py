"""Derivatives through a graph, and the gradient of the op that calls one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracer.context import Attrs
from tracer.grads.cotangents import Masked, split
from tracer.grads.families import Gradient, Parents
from tracer.grads.forward import ForwardContext
from tracer.grads.registry import define
from tracer.grads.tape import TapeContext
from tracer.graph import Graph
from tracer.op import Op
from tracer.ops.primitives.shapes import broadcast, filled, zeros_for
from tracer.ops.primitives.subgraphs import call_op, run, staged
from tracer.spec import Array, is_inexact, shaped
from tracer.tensor import detach


def pull_back_through(
    function: Callable[..., Sequence[Array]],
    inputs: Sequence[Array],
    cotangents: Sequence[Any],
    wanted: dict[int, bool],
) -> list[Any]:
    """Run a function of flat lists, and pull cotangents back to the inputs at the `wanted` positions.
    `wanted` says for each whether its cotangent should carry a mask."""
    with TapeContext() as tape:
        args = [tape.follow(detach(x), wanted[i]) if i in wanted else x for i, x in enumerate(inputs)]
        outputs = function(*args)
    return tape.backward(outputs, cotangents, [args[i]._spec for i in wanted], keep=False)


def pull_through(
    graph: Graph, inputs: Sequence[Array], cotangents: Sequence[Any], wanted: dict[int, bool]
) -> list[Any]:
    return pull_back_through(lambda *args: run(graph, args), inputs, cotangents, wanted)


def push_through(graph: Graph, inputs: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
    """Run `graph` in forward mode. Returns its results and their tangents: arrays, `Masked`, or `None` for zero."""
    with ForwardContext() as context:
        pairs = [context.split_masked(y) for y in run(graph, list(map(context.pair, inputs, tangents)))]
    return [value for value, _ in pairs], [tangent for _, tangent in pairs]


def push_along_tape(graph: Graph, inputs: Sequence[Array], tangents: Sequence[Any]) -> list[Any]:
    """The tangents of the results of `graph`, which may be `Masked`, with ties settled as in reverse mode."""
    moving = {i: tangent for i, tangent in enumerate(tangents) if tangent is not None}
    with TapeContext(keep_all=True) as tape:
        args = [tape.follow(detach(x)) if i in moving else x for i, x in enumerate(inputs)]
        outputs = run(graph, args)
    return tape.forward_masked([args[i]._spec for i in moving], list(moving.values()), outputs)


def in_full(cotangents: Sequence[Any], slots: Sequence[Any]) -> list[Any]:
    """Cotangents and their masks, broadcast to the shapes of their slots."""

    def full(cotangent: Any, shape: Any) -> Any:
        value, live = split(cotangent)
        return broadcast(value, shape) if live is None else Masked(broadcast(value, shape), broadcast(live, shape))

    return [None if c is None else full(c, slot.shape) for c, slot in zip(cotangents, slots, strict=True)]


def reads_inputs(g: Any, _out: Any, *inputs: Array, **attrs: Any) -> None:
    """The signature of a gradient that overrides `pull`, and needs every input."""


def or_zeros(values: Sequence[Array], likes: Sequence[Array], wanted: Sequence[bool]) -> list[Array]:
    """A tangent or cotangent for just the wanted inexact values: zeros in place of `None`, else `None`."""
    return [
        None if not want or not is_inexact(spec.dtype) else zeros_for(spec) if value is None else value
        for value, spec, want in zip(values, map(shaped, likes), wanted, strict=True)
    ]


def with_mask(cotangent: Any, like: Array) -> Masked:
    """A cotangent in a form that every branch and every trip can give. `None` is dead throughout."""
    spec = shaped(like)
    value, live = (zeros_for(spec), None) if cotangent is None else split(cotangent)
    return Masked(value, filled(spec.shape, cotangent is not None, bool) if live is None else live)


class _CallGradient(Gradient):
    fragile = True

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        wanted = {i: parent.fragile for i, parent in parents}

        def backward(xs: Sequence[Array], cotangents: Sequence[Any]) -> list[Any]:
            return pull_through(attrs["graph"], xs, cotangents, wanted)

        return list(staged(attrs, ("vjp", *wanted.items()), backward, list(inputs), in_full(g, slot)))

    def carry(self, op: Op, tangents: Sequence[Any], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        def forward(xs: Sequence[Array], ts: Sequence[Any]) -> list[Any]:
            return push_through(attrs["graph"], xs, ts)[1]

        if attrs.get("on_tape"):
            along_tape = functools.partial(push_along_tape, attrs["graph"])
            return staged(attrs, "jvp on tape", along_tape, list(inputs), list(tangents))
        return staged(attrs, "jvp", forward, list(inputs), list(tangents))


define(call_op, _CallGradient(joint=reads_inputs))
