"""The gradient of `scan`, which is another scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.grads.cotangents import Masked
from tracer.grads.families import Gradient, Parents
from tracer.grads.registry import define
from tracer.grads.rules.subgraphs import in_full, or_zeros, pull_through, push_through, reads_inputs, with_mask
from tracer.op import Op
from tracer.ops.primitives.control.bodies import around_loop, parts, reached, reaching
from tracer.ops.primitives.control.scanning import scan_like, scan_op
from tracer.ops.primitives.elementwise import keep_op
from tracer.spec import Array, is_inexact
from tracer.values import trees


class _ScanGradient(Gradient):
    """Keeps the carry of each step, and computes the rest of that step again on the way back."""

    fragile = True

    def run(self, op: Op, inputs: Sequence[Array], attrs: Attrs) -> tuple[Any, Any]:
        body, carries = attrs["body"], attrs["carries"]
        remembering = body.derived("history", lambda: body.replace(results=body.results + body.parameters[:carries]))
        results = op(*inputs, **attrs | {"body": remembering})
        return results[: len(body.results)], results[len(body.results) :]

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        body, counts = attrs["body"], (attrs["carries"], attrs["sequences"])
        n = counts[0]
        g = in_full(g, slot)
        # A carry needs a cotangent only if it lies between a wanted input and a used result.
        varying = around_loop(reached, body, [i in dict(parents) for i in range(len(inputs))], n)
        used = around_loop(reaching, body, [c is not None for c in g], n)
        active = [
            v and (i >= n or used[i]) and is_inexact(p.dtype)
            for i, (v, p) in enumerate(zip(varying, body.parameters, strict=True))
        ]
        # Masks cost time on every step, so they go round the loop only if some output was discarded,
        # or if this loop is a backward pass that has them.
        discards = Masked in map(type, g[n:]) or any(node.op is keep_op for node in body.nodes)
        fragile = {i for i, parent in parents if parent.fragile}
        wanted = {i: discards and (i < n or i in fragile) for i, flag in enumerate(active) if flag}
        _, xs, captures = parts(inputs, *counts)

        def uniform(found: dict[int, Any], likes: Sequence[Array]) -> list[list[Any]]:
            """Cotangents for the carry, the slices and the captures, in one form on every step."""
            full = {i: with_mask(found.get(i), likes[i]) for i in wanted}
            kept = {i: c if wanted[i] else c.value for i, c in full.items()}
            return parts([kept.get(i) for i in range(len(likes))], *counts)

        def step(state: Any, x: Any) -> Any:
            (g_carry, totals), (carry, slices, g_ys) = state, x
            args = [*carry, *slices, *captures]
            pulled = pull_through(body, args, [*g_carry, *g_ys], wanted)
            g_carry, g_xs, g_captures = uniform(dict(zip(wanted, pulled, strict=True)), args)
            return (g_carry, trees.map_leaves(np.add, totals, g_captures)), g_xs  # adding masks joins them

        g_last, _, totals = uniform(dict(enumerate(g[:n])), body.parameters)
        start = g_last, totals
        (g_init, g_captures), g_xs = scan_like(attrs, step, start, (list(out), xs, g[n:]), backwards=True)
        return [[*g_init, *g_xs, *g_captures][i] for i, _ in parents]

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        body, counts = attrs["body"], (attrs["carries"], attrs["sequences"])
        n = counts[0]
        varying = around_loop(reached, body, [t is not None for t in tangents], n)[:n]
        (init, xs, captures), (t_init, t_xs, t_captures) = parts(inputs, *counts), parts(tangents, *counts)

        def step(state: Any, x: Any) -> Any:
            results, pushed = push_through(body, [*state[0], *x[0], *captures], [*state[1], *x[1], *t_captures])
            return (results[:n], or_zeros(pushed[:n], results[:n], varying)), pushed[n:]

        (_, t_carry), t_ys = scan_like(attrs, step, (init, or_zeros(t_init, init, varying)), (xs, t_xs))
        return [*t_carry, *t_ys]


define(scan_op, _ScanGradient(joint=reads_inputs))
