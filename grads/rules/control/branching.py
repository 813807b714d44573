"""The gradient of `cond`, which is another `cond`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracer.context import Attrs, dispatch
from tracer.grads.cotangents import split
from tracer.grads.families import Gradient, Parents, Slot
from tracer.grads.registry import define
from tracer.grads.rules import subgraphs
from tracer.grads.rules.control.activity import flagged, origins, varying
from tracer.grads.rules.control.halves import Halves, Nested, Wanted, halves, pushed, uniform
from tracer.graph import Graph
from tracer.op import Op
from tracer.ops.primitives.control.branching import branch, cond_op, each_branch
from tracer.ops.primitives.control.rewinding import EMPTY
from tracer.spec import Array


class _Recorded:
    """A branch within a loop that is being differentiated. The arm that is taken keeps a record for its gradient."""

    def __init__(self, attrs: Attrs, wanted: tuple[int, ...], seeded: tuple[int, ...]) -> None:
        nested: Nested = attrs["nested"]
        graphs = attrs["on_true"], attrs["on_false"]
        updated = {i for arm in graphs for sources in [origins(arm)] for x in arm.results for i in sources.get(x, ())}
        summed, carried = tuple(i for i in wanted if i not in updated), frozenset(i - 1 for i in nested.carried)
        self._wanted, self._style = Wanted(wanted, seeded, summed, carried, frozenset()), nested.style
        self._arms = [halves(arm, self._wanted, nested.style) for arm in graphs]

    def _either(self, condition: Array, function: Callable[[Halves], Any]) -> Any:
        return branch(condition, lambda: function(self._arms[0]), lambda: function(self._arms[1]))

    def forward(self, condition: Array, *args: Array) -> list[Array]:
        def taken(arm: Halves) -> Any:
            results, record = arm.run_forward(args)
            return results, pushed(EMPTY, record, self._style) if any(x.record for x in self._arms) else None

        results, self._stack = self._either(condition, taken)
        return results  # type: ignore[no-any-return]

    def backward(self, inputs: Sequence[Array], g: Any, slots: Any, total_of: Callable[[int], Any]) -> list[Any]:
        (condition, *args), parameters, masks = inputs, self._arms[0].forward.parameters, self._style.masks
        seeds = [uniform(g[i], slots[i], masks) for i in self._wanted.seeded]
        totals = [uniform(total_of(i), parameters[i], masks) for i in self._wanted.summed]
        return self._either(condition, lambda arm: arm.run_backward(args, arm.popped(self._stack)[1], seeds, totals))  # type: ignore[no-any-return]


class _CondGradient(Gradient):
    fragile = accumulates = True

    def reaches(self, attrs: Attrs, positions: tuple[int, ...]) -> list[bool]:
        arms, moving = (attrs["on_true"], attrs["on_false"]), [i - 1 for i in positions]
        return list(map(any, zip(*(varying(arm, flagged(arm, moving)) for arm in arms), strict=True)))

    def run(self, op: Op, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> tuple[Any, Any]:
        seeded = tuple(i for i, flag in enumerate(self.reaches(attrs, tuple(dict(parents)))) if flag)
        if "nested" not in attrs or not seeded:
            return dispatch(op, inputs, {key: attr for key, attr in attrs.items() if key != "nested"}), ()
        recorded = _Recorded(attrs, tuple(i - 1 for i, _ in parents), seeded)
        return recorded.forward(*inputs), recorded

    def pull(  # type: ignore[override]
        self, g: Any, slot: Any, out: Any, inputs: Any, attrs: Attrs, parents: Parents, take: Callable[[Slot], Any]
    ) -> list[Any]:
        if out:
            return out.backward(inputs, g, slot, lambda i: take(dict(parents)[i + 1]))  # type: ignore[no-any-return]
        wanted = {i - 1: parent.fragile for i, parent in parents}

        def backward(graph: Graph) -> list[Any]:
            # What the branch taken does not use is discarded, as by `where`.
            pulled = subgraphs.pull_through(graph, inputs[1:], subgraphs.in_full(g, slot), wanted)
            return [uniform(c, parent, parent.fragile) for c, (_, parent) in zip(pulled, parents, strict=True)]

        return each_branch(inputs[0], attrs, backward)  # type: ignore[no-any-return]

    def together(self, op: Op, tangents: Sequence[Any], inputs: Sequence[Array], attrs: Attrs) -> Any:
        moving = self.reaches(attrs, tuple(i for i, tangent in enumerate(tangents) if tangent is not None))

        def forward(graph: Graph) -> Any:
            results, pushed = subgraphs.push_through(graph, inputs[1:], tangents[1:])
            return results, subgraphs.or_zeros([split(tangent)[0] for tangent in pushed], results, moving)

        return each_branch(inputs[0], attrs, forward)

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        push = subgraphs.push_along_tape if attrs.get("on_tape") else lambda *args: subgraphs.push_through(*args)[1]

        def forward(graph: Graph) -> list[Array]:
            pushed = [split(tangent)[0] for tangent in push(graph, inputs[1:], tangents[1:])]
            return subgraphs.or_zeros(pushed, graph.results, [True] * len(graph.results))

        return each_branch(inputs[0], attrs, forward)


define(cond_op, _CondGradient(joint=subgraphs.reads_inputs))
