"""The op behind `parallel`, and how it is differentiated and batched: each rule is that op again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.engines.xla.shardings import leader, placed_like
from tracer.functions.batching import map_flat
from tracer.functions.replicas.collectives import Replica, enclosing, psum_op
from tracer.functions.replicas.divergence import diverging
from tracer.functions.replicas.launching import Flags, device_program, lower, on_host, on_numpy
from tracer.functions.replicas.layout import Names
from tracer.functions.subgraphs import any_may_raise, derive, pull_through, push_through, reads_inputs, run
from tracer.grads.families import Gradient, Parents, dense
from tracer.grads.registry import define
from tracer.graph import Graph
from tracer.op import Op, primitive
from tracer.ops.casts import cast, strong
from tracer.ops.shapes import Batched, move_axis
from tracer.spec import Array, Shaped, Spec, shaped
from tracer.values import trees

INDEX = Shaped((), np.dtype(np.int64))


@contextlib.contextmanager
def as_replica(index: Array, replicas: int) -> Iterator[None]:
    token = enclosing.set(Replica(index, replicas))
    try:
        yield
    finally:
        enclosing.reset(token)


def sliced(spec: Shaped, mapped: bool) -> Shaped:
    """An input as one replica sees it."""
    return Shaped(spec.shape[1:], spec.dtype) if mapped else spec


def _kernel(
    *args: Array, replica: Graph, mapped: Flags, stacked: Flags, replicas: int, devices: Names | None, engine: str
) -> Sequence[Array]:
    if engine == "xla":
        return device_program(replica, mapped, stacked, replicas, devices)(args)
    results = on_numpy(list(map(on_host, args)), replica, mapped, stacked, eager=engine == "eager")
    lead = leader(args)
    return results if lead is None else [placed_like(result, lead) for result in results]


def _infer(*specs: Shaped, replica: Graph, mapped: Flags, stacked: Flags, **_: Any) -> tuple[Spec, ...]:
    length = specs[mapped.index(True)].shape[0]
    pairs = zip(replica.results, stacked, strict=True)
    return tuple(Spec((length, *value.shape), value.dtype) if has else value.spec for value, has in pairs)


def _again(
    op: Op, attrs: Attrs, purpose: Hashable, function: Callable[..., Any], args: Any, mapped: Any, stacked: Flags
) -> list[Array]:
    """Map `function(index, *args)` over the same replicas. `mapped` is a prefix of `args`.
    The function returns a list, whose entries `stacked` describes, and in which `None` stays `None`."""
    leaves, structure = trees.flatten(args)
    flags = tuple(trees.spread(mapped, args, "the operands"))
    specs = structure.unflatten(map(sliced, map(shaped, leaves), flags))

    def traced(index: Array, *slices: Any) -> Any:
        with as_replica(index, attrs["replicas"]):
            return function(index, *slices)

    graph = derive(attrs["replica"], (purpose, flags, stacked), traced, (INDEX, *specs))
    # Users' gradient rules are traced only now, and may hold collectives.
    graph.derived(("diverging", flags), lambda: diverging(graph, (True, *flags)))
    assert graph.out_structure is not None
    kept = tuple(has for has, part in zip(stacked, graph.out_structure.children(), strict=True) if part.num_leaves)
    results = op(*leaves, **attrs | {"replica": graph, "mapped": flags, "stacked": kept})
    return graph.out_structure.unflatten(results)  # type: ignore[return-value]


def _batch(op: Op, batched: Batched, *args: Array, **attrs: Any) -> Any:
    mapped, stacked = attrs["mapped"], attrs["stacked"]

    def batch(index: Array, xs: Sequence[Array]) -> list[Array]:
        return map_flat(lambda *values: run(attrs["replica"], [index, *values]), xs, batched)

    inputs = [move_axis(x, 0, 1) if a and b else x for x, a, b in zip(args, batched, mapped, strict=True)]
    results = _again(op, attrs, ("vmap", *batched), batch, (inputs,), (list(mapped),), stacked)
    return [move_axis(y, 1, 0) if has else y for y, has in zip(results, stacked, strict=True)]


_TRAITS = {"infer": _infer, "batch": _batch, "multiple": True}

parallel_op = primitive("parallel", _kernel, xla=lower, raises=any_may_raise, **_TRAITS)
"""Runs the graph `replica` for each slice of the `mapped` inputs. `engine` matters only to the kernel."""

hosts_op = primitive("parallel_across_hosts", _kernel, **_TRAITS)
"""The same, over the devices of several processes. Every process must run it exactly once for each call,
so it is never part of a graph that could be traced again or run twice."""


class _ParallelGradient(Gradient):
    """The backward pass runs each replica again, so only the inputs are kept."""

    def __init__(self, op: Op) -> None:
        super().__init__(joint=reads_inputs)
        self.op = op

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        mapped, stacked = attrs["mapped"], attrs["stacked"]
        positions = [i for i, _ in parents]

        def backward(index: Array, xs: Sequence[Array], cotangents: Sequence[Array]) -> list[Array]:
            # A shared result counts once, though every replica computed it.
            pairs = zip(cotangents, stacked, strict=True)
            shares = [c if has or c is None else c / attrs["replicas"] for c, has in pairs]
            pulled = pull_through(attrs["replica"], [index, *xs], shares, {i + 1: False for i in positions})
            return [
                c if c is None or mapped[i] else psum_op(cast(c, shaped(xs[i]).dtype), index)
                for i, c in zip(positions, pulled, strict=True)
            ]

        args, flags = (list(inputs), list(map(dense, g, slot))), (list(mapped), list(stacked))
        return _again(self.op, attrs, ("vjp", *positions), backward, args, flags, tuple(mapped[i] for i in positions))

    def push(self, op: Op, tangents: Sequence[Array], out: Any, inputs: Sequence[Array], attrs: Attrs) -> Any:
        def forward(index: Array, xs: Sequence[Array], ts: Sequence[Array]) -> list[Array]:
            return [t if t is None else strong(t) for t in push_through(attrs["replica"], [index, *xs], [None, *ts])[1]]

        mapped = list(attrs["mapped"])
        return _again(op, attrs, "jvp", forward, (list(inputs), list(tangents)), (mapped, mapped), attrs["stacked"])


for _op in (parallel_op, hosts_op):
    define(_op, _ParallelGradient(_op))
