"""NumPy code as a JAX function, for calls inside `jax.jit`, `jax.grad` and `jax.vmap`.

JAX is handed a lowered graph that it may not look into: it gets derivatives and batches of that
graph from our own transforms, through `custom_vjp` and `custom_vmap`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.engines import executable
from tracer.engines.xla import XlaEngine
from tracer.engines.xla.lowering import failure_code, has_long_doubles, lower
from tracer.engines.xla.program import numpy_semantics
from tracer.engines.xla.shardings import is_explicit
from tracer.errors import TracerError, TracerTypeError
from tracer.grads.cotangents import split
from tracer.grads.rules.subgraphs import pull_through
from tracer.graph import Graph
from tracer.interop.guard import guard
from tracer.interop.lazy import jax, jnp, lax
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.shapes import zeros_for
from tracer.ops.primitives.subgraphs import derive, run
from tracer.passes import optimise
from tracer.spec import PYTHON_TYPES, Array, Spec
from tracer.tracing import TracingContext

_DOUBLES = {"g": np.float64, "G": np.complex128}  # for long doubles, which JAX lacks


def call_within_jax(function: Callable[..., Any], tracers: Sequence[Array], name: str) -> Any:
    """`function(*tracers)`, which returns a pytree. It is traced without values."""
    with TracingContext(name) as context:
        graph = context.finalize(function(*(context.add_parameter(_spec_of(x)) for x in tracers)))
    for node in graph.walk():
        if node.op is guard:
            raise TracerError(
                f"`{name}` branches on its data, which has no value inside a JAX transform.",
                "Branch with tracer.cond or np.where, and loop with tracer.while_loop.",
                node.source,
            )
    assert graph.out_structure is not None
    return graph.out_structure.unflatten(_differentiable(graph)(*tracers))


def _spec_of(tracer: Array) -> Spec:
    if getattr(tracer.dtype, "kind", "V") not in "fciub":
        raise TracerTypeError(f"NumPy code cannot take a JAX value of dtype {tracer.dtype}.", "Convert it first.")
    if not tracer.shape and jax.typeof(tracer).weak_type:
        return Spec((), PYTHON_TYPES[tracer.dtype.kind], weak=True)
    return Spec(tracer.shape, tracer.dtype)


def _differentiable(graph: Graph) -> Any:
    function = jax.custom_vjp(_batchable(graph))

    def forward(*primals: Any) -> tuple[list[Array], Any]:
        args = [primal.value for primal in primals]
        # A dict's keys are the one part of a residual that JAX leaves static.
        return function(*args), (args, {i: None for i, primal in enumerate(primals) if primal.perturbed})

    def backward(residuals: Any, cotangents: Sequence[Any]) -> tuple[Array, ...]:
        args, wanted = residuals[0], [i for i in residuals[1] if graph.parameters[i].dtype.kind in "fc"]
        given = {
            i: cotangent
            for i, cotangent in enumerate(cotangents)
            if graph.results[i].dtype.kind in "fc" and not isinstance(cotangent, jax.custom_derivatives.SymbolicZero)
        }
        pulled = _differentiable(_pullback(graph, tuple(given), tuple(wanted)))(*args, *given.values())
        found = dict(zip(wanted, pulled, strict=True))
        return tuple(_typed_like(found[i], x) if i in found else None for i, x in enumerate(args))

    function.defvjp(forward, backward, symbolic_zeros=True)
    return function


def _typed_like(cotangent: Array, primal: Array) -> Array:
    cotangent, sharding = cotangent.astype(jnp.result_type(primal)), jax.typeof(primal).sharding
    return jax.sharding.reshard(cotangent, sharding) if is_explicit(sharding) else cotangent


def _pullback(graph: Graph, given: tuple[int, ...], wanted: tuple[int, ...]) -> Graph:
    """From the parameters and the cotangents of the `given` results, to those of the `wanted` parameters.
    Like our rules, JAX does not conjugate."""

    def pull(args: Sequence[Array], cotangents: dict[int, Array]) -> list[Array]:
        seeds = list(map(cotangents.get, range(len(graph.results))))
        pulled = pull_through(graph, args, seeds, dict.fromkeys(wanted, False))
        return [
            zeros_for(graph.parameters[i]) if c is None else split(c)[0] for i, c in zip(wanted, pulled, strict=True)
        ]

    cotangents = {i: Spec(graph.results[i].shape, graph.results[i].dtype) for i in given}
    return derive(graph, ("for jax.vjp", wanted), pull, ([value.spec for value in graph.parameters], cotangents))


def _batchable(graph: Graph) -> Callable[..., list[Array]]:
    function = jax.custom_batching.custom_vmap(jax.jit(functools.partial(_lowered, graph)))

    def batch(size: int, batched: Sequence[bool], *args: Array) -> tuple[list[Array], list[bool]]:
        specs = [
            Spec((size, *p.shape), p.dtype) if has else p.spec for p, has in zip(graph.parameters, batched, strict=True)
        ]
        mapped = derive(
            graph, tuple(batched), lambda *xs: map_flat(lambda *x: run(graph, x), xs, batched), tuple(specs)
        )
        return _batchable(mapped)(*args), [True] * len(graph.results)

    function.def_vmap(batch)
    return lambda *args: function(*args)


def _lowered(graph: Graph, *args: Array) -> list[Array]:
    """The work is done in NumPy's dtypes, and the results follow the caller's 64-bit mode.

    The graph is exported, since otherwise JAX would finish lowering it later, in the caller's mode.
    """
    dtypes = (jax.dtypes.canonicalize_dtype(_DOUBLES.get(value.dtype.char, value.dtype)) for value in graph.results)
    likes = [jax.ShapeDtypeStruct(value.shape, dtype) for value, dtype in zip(graph.results, dtypes, strict=True)]
    if has_long_doubles(graph):
        return _by_numpy(graph, args, likes)

    def program(*xs: Array) -> tuple[list[Array], Array]:
        inputs = [x.astype(value.dtype) for x, value in zip(xs, graph.parameters, strict=True)]
        results, failures = lower(optimise(graph, XlaEngine.name), inputs)
        narrowed = [x.astype(like.dtype) for x, like in zip(results, likes, strict=True)]
        return narrowed, failure_code(failures) != 0 if failures else None

    try:
        with numpy_semantics():
            exported = jax.export.export(jax.jit(program))(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in args))
    except NotImplementedError:  # an op calls back to NumPy, which an export cannot
        return _by_numpy(graph, args, likes)
    results, failed = exported.call(*args)
    return list(results if failed is None else lax.cond(failed, lambda: _by_numpy(graph, args, likes), lambda: results))


def _by_numpy(graph: Graph, args: Sequence[Array], likes: Sequence[Array]) -> list[Array]:
    """Run the graph on the host. An exception there reaches the caller through JAX.

    Values cross as bytes, because JAX narrows 64-bit values in a thread where they are not enabled.
    """
    in_dtypes, out_dtypes = [x.dtype for x in args], [x.dtype for x in likes]

    def on_host(*raw: Array) -> list[Array]:
        arrays = (np.array(x).view(d).astype(p.dtype) for x, d, p in zip(raw, in_dtypes, graph.parameters, strict=True))
        inputs = [x.item() if p.weak else x.reshape(p.shape)[()] for x, p in zip(arrays, graph.parameters, strict=True)]
        results = zip(executable(graph, "graph")(*inputs), out_dtypes, strict=True)
        return [np.asarray(x).astype(dtype).ravel().view(np.uint8) for x, dtype in results]

    shapes = [jax.ShapeDtypeStruct((x.size * x.dtype.itemsize,), np.uint8) for x in likes]
    flat = jax.pure_callback(on_host, shapes, *(jnp.ravel(x).view(np.uint8) for x in args))
    return [x.view(like.dtype).reshape(like.shape) for x, like in zip(flat, likes, strict=True)]
