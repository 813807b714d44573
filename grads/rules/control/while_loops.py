"""The gradients of `while` and of its VJP. Each rule is made of those two ops again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracer.context import Attrs
from tracer.grads.families import Gradient, Parents, dense
from tracer.grads.registry import define
from tracer.grads.rules.subgraphs import or_zeros, pull_back_through, pull_through, push_through, reads_inputs
from tracer.op import Op
from tracer.ops.primitives.control.bodies import around_loop, batch_where, parts, reached, reaching
from tracer.ops.primitives.control.while_loops import REWIND_RULES, batch_while, repeat, rewind_op, while_op
from tracer.ops.primitives.shapes import Batched
from tracer.ops.primitives.subgraphs import closed_graph, run
from tracer.spec import Array, is_inexact


def _with_tangents(inputs: Sequence[Array], tangents: Sequence[Array], attrs: Attrs) -> tuple[list[Array], list[Array]]:
    """The results of a loop and their tangents, from one loop that carries both."""
    test, body = attrs["test"], attrs["body"]
    n = len(body.results)
    varying = around_loop(reached, body, [t is not None for t in tangents], n)[:n]

    def step(state: Any) -> Any:
        results, pushed = push_through(body, [*state[0], *inputs[n:]], [*state[1], *tangents[n:]])
        return results, or_zeros(pushed, results, varying)

    start = list(inputs[:n]), or_zeros(tangents[:n], inputs[:n], varying)
    return repeat(lambda state: run(test, [*state[0], *inputs[n:]])[0], step, start)  # type: ignore[no-any-return]


class _WhileGradient(Gradient):
    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        body, n = attrs["body"], len(g)
        varying = around_loop(reached, body, [i in dict(parents) for i in range(len(inputs))], n)
        used = around_loop(reaching, body, [c is not None for c in g], n)
        wanted = tuple(
            i for i, p in enumerate(body.parameters) if varying[i] and (i >= n or used[i]) and is_inexact(p.dtype)
        )
        given = [*map(dense, g, slot), *[None] * (len(inputs) - n)]
        totals = or_zeros([given[i] for i in wanted], [inputs[i] for i in wanted], [True] * len(wanted))

        def one_trip(totals: Sequence[Array], args: Sequence[Array]) -> list[Array]:
            found = dict(zip(wanted, totals, strict=True))
            pulled = pull_through(body, args, [found.get(i) for i in range(n)], dict.fromkeys(wanted, False))
            pulled = or_zeros(pulled, totals, [True] * len(wanted))
            return [c if i < n else found[i] + c for i, c in zip(wanted, pulled, strict=True)]

        backward = closed_graph(one_trip, (totals, list(inputs)), "loop_backward")
        found = dict(zip(wanted, rewind_op(*totals, *inputs, **attrs, backward=backward, wanted=wanted), strict=True))
        return [found.get(i) for i, _ in parents]

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        return _with_tangents(inputs, tangents, attrs)[1]


define(while_op, _WhileGradient(joint=reads_inputs))


def _by_position(values: Sequence[Array], attrs: Attrs) -> list[Array]:
    """One value for each wanted input of the loop, laid out by the loop's inputs."""
    found = dict(zip(attrs["wanted"], values, strict=True))
    return [found.get(i) for i in range(len(attrs["body"].parameters))]


def _pulled(
    function: Callable[..., Sequence[Array]],
    inputs: Sequence[Array],
    cotangents: Sequence[Array],
    positions: Sequence[int],
) -> list[Array]:
    pulled = pull_back_through(function, inputs, cotangents, dict.fromkeys(positions, False))
    return or_zeros(pulled, [inputs[i] for i in positions], [True] * len(positions))


def _plus_totals(pulled: Sequence[Array], totals: Sequence[Array], attrs: Attrs) -> list[Array]:
    triples = zip(attrs["wanted"], pulled, totals, strict=True)
    return [c if i < len(attrs["body"].results) or total is None else c + total for i, c, total in triples]


def _batch_rewind(op: Op, batched: Batched, *args: Array, **attrs: Any) -> Any:
    """The VJP of the batched loop, in which every example has its own copy of what is differentiated."""
    wanted, test, body = attrs["wanted"], attrs["test"], attrs["body"]
    flags = [True] * len(wanted) + [has or i in wanted for i, has in enumerate(batched[len(wanted) :])]
    totals, inputs = parts(batch_where(args, batched, flags, args[batched.index(True)].shape[0]), len(wanted))

    def forward(*xs: Array) -> Any:
        return batch_while(while_op, flags[len(wanted) :], *xs, test=test, body=body)

    return _plus_totals(
        _pulled(forward, inputs, _by_position(totals, attrs)[: len(body.results)], wanted), totals, attrs
    )


REWIND_RULES["batch"] = _batch_rewind


class _RewindGradient(Gradient):
    """With `J` the Jacobian of the loop at `x`, the op computes `J.T @ c`. Both of its derivatives
    come from the loop that computes `J @ u`, since `u @ (J.T @ c) == c @ (J @ u)`."""

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        wanted, n = attrs["wanted"], len(attrs["body"].results)
        totals, xs = parts(inputs, len(wanted))
        u = _by_position(list(map(dense, g, slot)), attrs)
        positions = [i - len(wanted) for i, _ in parents if i >= len(wanted)]
        by_x = _pulled(lambda *x: _with_tangents(x, u, attrs)[1], xs, _by_position(totals, attrs)[:n], positions)
        by_total = [*_with_tangents(xs, u, attrs)[1], *u[n:]] if len(positions) < len(parents) else []
        return [*(by_total[wanted[i]] for i, _ in parents if i < len(wanted)), *by_x]

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        wanted, n = attrs["wanted"], len(attrs["body"].results)
        (totals, xs), (t_totals, t_xs) = parts(inputs, len(wanted)), parts(tangents, len(wanted))

        def both(*x: Array) -> list[Array]:
            results, pushed = _with_tangents(x, t_xs, attrs)
            return [*results, *pushed]

        cotangents = [*_by_position(t_totals, attrs)[:n], *_by_position(totals, attrs)[:n]]
        return _plus_totals(_pulled(both, xs, cotangents, wanted), t_totals, attrs)


define(rewind_op, _RewindGradient(joint=reads_inputs))
