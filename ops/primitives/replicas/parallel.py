"""The op behind `parallel`. Its batch and its derivatives are that op again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.engines import engine_named
from tracer.engines.xla.shardings import leader, placed_like
from tracer.graph import Graph
from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.collectives import Replica, enclosing
from tracer.ops.primitives.replicas.divergence import diverging
from tracer.ops.primitives.replicas.launching import Flags, Names, device_program, lower, on_host, on_numpy
from tracer.ops.primitives.shapes import Batched, move_axis
from tracer.ops.primitives.subgraphs import any_may_raise, derive, run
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
    if engine_named(engine).shards_replicas:
        return device_program(replica, mapped, stacked, replicas, devices)(args)
    results = on_numpy(list(map(on_host, args)), replica, mapped, stacked, eager=not engine_named(engine).traces)
    lead = leader(args)
    return results if lead is None else [placed_like(result, lead) for result in results]


def _infer(*specs: Shaped, replica: Graph, mapped: Flags, stacked: Flags, **_: Any) -> tuple[Spec, ...]:
    length = specs[mapped.index(True)].shape[0]
    pairs = zip(replica.results, stacked, strict=True)
    return tuple(Spec((length, *value.shape), value.dtype) if has else value.spec for value, has in pairs)


def map_again(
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
    results = map_again(op, attrs, ("vmap", *batched), batch, (inputs,), (list(mapped),), stacked)
    return [move_axis(y, 1, 0) if has else y for y, has in zip(results, stacked, strict=True)]


_TRAITS: dict[str, Any] = {"infer": _infer, "batch": _batch, "multiple": True}

parallel_op = primitive("parallel", _kernel, xla=lower, raises=any_may_raise, **_TRAITS)
"""Runs the graph `replica` for each slice of the `mapped` inputs. `engine` matters only to the kernel."""

hosts_op = primitive("parallel_across_hosts", _kernel, **_TRAITS)
"""The same, over the devices of several processes. Every process must run it exactly once for each call,
so it is never part of a graph that could be traced again or run twice."""
