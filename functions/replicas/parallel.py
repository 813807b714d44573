"""`parallel`: `vmap`, with one slice on each device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec

import optree

import tracer.grads.rules.replicas  # noqa: F401
from tracer.context import active, floor
from tracer.engines import Engine, current_engine
from tracer.engines.xla.program import numpy_semantics
from tracer.engines.xla.shardings import is_device_array
from tracer.errors import TracerError, TracerValueError
from tracer.functions.batching import leading
from tracer.functions.boundary import checked_callable, name_of
from tracer.functions.cache.function import Function
from tracer.functions.calling.callbacks import route_body
from tracer.functions.calling.foreign import accepts_foreign
from tracer.functions.calling.wrappers import result_of
from tracer.functions.state.scope import scopes
from tracer.functions.state.signatures import is_traceable
from tracer.graph import Graph
from tracer.interop.lazy import jnp
from tracer.ops.primitives.casts import exported, number
from tracer.ops.primitives.collectives import enclosing
from tracer.ops.primitives.replicas.divergence import diverging
from tracer.ops.primitives.replicas.launching import Names, fitted, named
from tracer.ops.primitives.replicas.parallel import INDEX, as_replica, hosts_op, parallel_op, sliced
from tracer.ops.primitives.shapes import all_axes, move_axis
from tracer.ops.primitives.subgraphs import is_being_traced
from tracer.spec import Array, Shaped, is_weak, shaped
from tracer.symbolic.bodies import trace_body
from tracer.tensor import Tensor, detach
from tracer.tracing import innermost_trace
from tracer.values import trees

P = ParamSpec("P")

Axes = tuple[int | None, ...]


class _Carried:
    """A pytree node that takes a fixed part through `function`, beside leaves that it guards or traces."""

    __slots__ = ("fixed", "leaves")

    def __init__(self, fixed: Any, leaves: Sequence[Any]) -> None:
        self.fixed, self.leaves = fixed, leaves


optree.register_pytree_node(_Carried, lambda node: (node.leaves, node.fixed), _Carried, namespace=trees.NAMESPACE)  # type: ignore[arg-type, attr-defined]


class _Call(NamedTuple):
    """What a plan depends on. `types` has a shape, a dtype and a weakness for each operand, else `None`."""

    structure: trees.Structure
    axes: Axes
    types: tuple[Any, ...]


class _Plan(NamedTuple):
    graph: Graph
    mapped: tuple[bool, ...]
    stacked: tuple[bool, ...]
    replicas: int
    devices: Names | None
    processes: int
    structure: trees.Structure
    places: Axes


def parallel(
    fun: Callable[P, Any], in_axes: Any = 0, out_axes: Any = 0, devices: Sequence[Any] | None = None
) -> Callable[P, Any]:
    """Make a function like `vmap(fun)`, that runs each slice of the mapped axis on a device of its own.

    `fun` is traced once, without values, and may join its replicas with `psum`, `pmean` and `all_gather`.
    The eager and graph engines run any number of replicas on NumPy. After `distributed.initialize`
    the replicas span all processes, and each process passes and gets back the slices of its own devices.

    Parameters
    ----------
    fun : callable
    in_axes : int, None or a pytree prefix of the positional arguments
        The axis to map in each. `None` gives every replica the whole argument.
        Keyword arguments are mapped along their first axis.
    out_axes : int, None or a pytree prefix of the result
        Where the mapped axis goes. `None` is for a result that all replicas share.
    devices : list of devices, optional
        One for each slice. By default the first ones, as many as there are slices.
    """
    names = None if devices is None else named(devices)
    prefix = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @functools.wraps(checked_callable(fun, "parallel"), updated=())
    def plan_for(call: _Carried) -> _Carried:
        return _trace(fun, call.fixed, call.leaves, out_axes, names)

    # `function` keeps plans, and watches what `fun` captures. It never sees the arrays, nor runs a replica.
    cached_plan = Function(plan_for, "graph")

    @functools.lru_cache(maxsize=16)
    def axes_for(structure: trees.Structure) -> Axes:
        args, kwargs = structure.unflatten(range(structure.num_leaves))
        return *trees.spread(prefix, args, "to match in_axes, the arguments"), *[0] * len(trees.leaves(kwargs))

    @result_of(parallel, fun, prefix, out_axes, names)
    @accepts_foreign(takes_device_arrays=True)
    def mapped(*args: P.args, **kwargs: P.kwargs) -> Any:
        if enclosing.get() is not None:
            raise TracerError("parallel is called inside parallel.", "Use vmap for the inner axis.")
        leaves, structure = trees.flatten((args, kwargs))
        axes = axes_for(structure)
        operands, others, types = _sorted(leaves, axes)
        engine = current_engine()
        planner = cached_plan if engine.traces and innermost_trace() is None else plan_for
        planned = planner(_Carried(_Call(structure, axes, types), others))
        return _run(planned.fixed, operands, planned.leaves, engine)

    return mapped


def _sorted(leaves: Sequence[Any], axes: Axes) -> tuple[list[Array], list[Any], tuple[Any, ...]]:
    """The operands, the other leaves, and the `types` of a `_Call`."""
    operands, others, types = [], [], list[Any]()
    for leaf, axis in zip(leaves, axes, strict=True):
        weak = False
        if not (is_device_array(leaf) and is_traceable(leaf)):
            if axis is None and not is_traceable(leaf):
                others.append(leaf)
                types.append(None)
                continue
            leaf = number(leaf, "an argument of parallel")
            weak = is_weak(leaf)
        if axis is not None and (axis != 0 or not getattr(leaf, "shape", ())):
            leaf = _to_front(leaf, axis)
        operands.append(leaf)
        types.append(((), shaped(leaf).dtype, True) if weak else (leaf.shape, leaf.dtype, False))
    return operands, others, tuple(types)


def _to_front(leaf: Array, axis: int) -> Array:
    if is_device_array(leaf) and isinstance(axis, int) and -leaf.ndim <= axis < leaf.ndim:
        return _moved(leaf, axis, 0)
    return leading([leaf], [axis], None, "parallel")[0][0]


def _moved(x: Array, source: int, destination: int) -> Array:
    if not is_device_array(x):
        return move_axis(x, source, destination)
    with numpy_semantics():
        return jnp.moveaxis(x, source, destination)


def _length(specs: Sequence[Shaped], mapped: Sequence[bool]) -> int:
    lengths = list(dict.fromkeys(spec.shape[0] for spec, has in zip(specs, mapped, strict=True) if has))
    if not lengths:
        raise TracerValueError("parallel has no axis to map.", "Give at least one argument an entry in in_axes.")
    if len(lengths) > 1:
        raise TracerValueError(f"parallel got mapped axes of different lengths: {lengths[0]} and {lengths[1]}.")
    if not isinstance(lengths[0], int) or lengths[0] == 0:
        raise TracerValueError(f"the axis that parallel maps needs a fixed length of at least 1, not {lengths[0]}.")
    return lengths[0]


def _trace(fun: Callable[..., Any], call: _Call, others: Sequence[Any], out_axes: Any, names: Names | None) -> _Carried:
    """A `_Plan`, with the outer tensors that its graph takes after the operands."""
    specs = [Shaped(*entry) for entry in call.types if entry]
    mapped = [axis is not None for axis, entry in zip(call.axes, call.types, strict=True) if entry]
    length = _length(specs, mapped)
    names, processes = fitted(length, names)
    found: list[Any] = []

    def replica(index: Array, *slices: Tensor) -> list[Array]:
        parameters, operands, rest = [x._spec for x in slices], iter(slices), iter(others)
        args, kwargs = call.structure.unflatten(next(operands if entry else rest) for entry in call.types)
        with as_replica(index, length * processes):
            result = route_body(fun)(*args, **kwargs)
        if any(x._spec is not parameter for x, parameter in zip(slices, parameters, strict=True)):
            raise TracerError(
                f"`{name_of(fun)}` writes into an argument, which a replica cannot do.",
                "Copy the argument first, and return the copy.",
            )
        leaves, structure = trees.flatten(result)
        found.extend((structure, tuple(trees.spread(out_axes, result, "to match out_axes, the result"))))
        return [number(leaf, "a result of parallel") for leaf in leaves]

    graph, captures = trace_body(replica, [INDEX, *map(sliced, specs, mapped)], name_of(fun))
    structure, places = found
    flags = (*mapped, *[False] * len(captures))
    for value, place, differs in zip(graph.results, places, diverging(graph, (True, *flags)), strict=True):
        if place is not None:
            all_axes(place, value.ndim + 1)
        elif differs:
            raise TracerValueError(
                "out_axes is None for a result that can differ between the replicas.",
                "Combine it with psum, pmean or all_gather, or give it an axis.",
            )
    stacked = tuple(place is not None for place in places)
    return _Carried(_Plan(graph, flags, stacked, length * processes, names, processes, structure, places), captures)


def _run(plan: _Plan, operands: Sequence[Array], captures: Sequence[Array], chosen: Engine) -> Any:
    args, op = [*operands, *map(detach, captures)], parallel_op
    traced = bool(active.get()) and is_being_traced(args)
    if plan.processes > 1:
        _keep_out_of_graphs(traced)
        op, engine = hosts_op, "xla"
    elif traced:
        engine = "graph"  # the enclosing graph's engine decides
    else:
        engine = chosen.delegate_for_replicas(plan.replicas, bool(plan.devices)) or chosen.name
    if Tensor in map(type, args):
        args = [number(x, "an argument of parallel") for x in args]
    attrs = {"mapped": plan.mapped, "stacked": plan.stacked, "replicas": plan.replicas, "devices": plan.devices}
    results = op(*args, replica=plan.graph, engine=engine, **attrs)
    placed = [_moved(x, 0, place) if place else x for x, place in zip(results, plan.places, strict=True)]
    return plan.structure.unflatten(exported(placed))


def _keep_out_of_graphs(traced: bool) -> None:
    if floor.get() is not None or (traced and not scopes.get().records):
        raise TracerError(
            "a parallel that spans processes cannot be part of a graph or of a control-flow body.",
            "Put the loop or the branch inside the function that parallel maps.",
        )
    scopes.get().hinder("it calls parallel across processes (put the whole step inside parallel)")
