"""`trace`, what happens when a `Graph` is called, and what stands behind its other methods."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.engines import current_engine
from tracer.engines.numpy.generated import numpy_source
from tracer.engines.xla.shardings import is_device_array
from tracer.errors import TracerError, TracerTypeError, TracerValueError
from tracer.functions.boundary import checked_callable, name_of
from tracer.functions.calling.callbacks import route_body
from tracer.functions.calling.foreign import accepts_foreign
from tracer.functions.calling.wrappers import entry_point
from tracer.functions.running import run_graph
from tracer.functions.state.arguments import leaf_names, parameter_of
from tracer.functions.state.scope import scoped
from tracer.functions.state.signatures import is_traceable
from tracer.graph import GRAPH_METHODS, Graph, Value
from tracer.interop.exchange import has_dlpack
from tracer.interop.guard import GuardFailed, guard
from tracer.ops.primitives.casts import exported, number
from tracer.ops.primitives.subgraphs import cast_like
from tracer.spec import Array, Spec, shaped
from tracer.symbolic.bodies import specialise
from tracer.tracing import TracingContext
from tracer.values import trees
from tracer.values.sizes import Size, evaluate, is_symbolic


@functools.partial(entry_point, checks_nans=False)  # it gives a graph, which is checked when it is called
def trace(f: Callable[..., Any], *args: Any) -> Graph:
    """Record what `f` does to `args` as a `Graph`.

    Parameters
    ----------
    f : callable
    *args
        Pytrees whose leaves are example values or `Spec`s. Arrays and floats become parameters;
        other leaves are fixed. With examples Python may branch on the data, and the graph guards the path.

    Returns
    -------
    Graph
        A snapshot: unlike `function`, it does not follow later changes to what `f` captures.
    """
    leaves, structure = trees.flatten(args)
    statics = {i: x for i, x in enumerate(leaves) if not (isinstance(x, Spec) or is_traceable(x) or has_dlpack(x))}
    names = list(map(parameter_of, leaf_names(checked_callable(f, "trace"), args, {})))
    with scoped(), TracingContext(name_of(f)) as context:
        inputs = [leaf if i in statics else context.add_parameter(leaf, names[i]) for i, leaf in enumerate(leaves)]
        result = route_body(f)(*structure.unflatten(inputs))
        tensors = (tensor for i, tensor in enumerate(inputs) if i not in statics)
        for tensor, parameter in zip(tensors, context.parameters, strict=True):
            if tensor._spec is not parameter:
                raise TracerError(
                    f"`{context.name}` writes into its argument `{parameter.name}`, which a Graph cannot do.",
                    "Copy the argument first and return the copy, or use tracer.function.",
                )
        return context.finalize(result).replace(in_structure=structure, statics=statics)


@entry_point
@accepts_foreign(after=1, takes_device_arrays=True)
def call_graph(graph: Graph, *args: Any) -> Any:
    leaves = list(args)
    if graph.in_structure is not None:
        leaves = trees.flatten_like(graph.in_structure, args, f"the arguments of `{graph.name}`")
    for position, fixed in graph.statics.items():
        if type(leaves[position]) is not type(fixed) or leaves[position] != fixed:
            raise TracerValueError(
                f"`{graph.name}` was traced with {fixed!r} fixed, and cannot take {leaves[position]!r} in its place.",
                "Trace it again, or trace with an array there.",
            )
    leaves = [leaf for i, leaf in enumerate(leaves) if i not in graph.statics]
    if len(leaves) != len(graph.parameters):
        raise TracerTypeError(f"`{graph.name}` takes {len(graph.parameters)} arguments, but got {len(leaves)}.")
    inputs = list(map(_fitted, leaves, graph.parameters))
    lengths = _lengths(graph, inputs)
    try:
        if any(isinstance(length, Size) for length in lengths.values()):
            results = exported(graph.interpret(inputs, lengths))
        else:
            sized = graph.derived(tuple(lengths.items()), lambda: specialise(graph, lengths)) if lengths else graph
            results = list(run_graph(sized, inputs, current_engine()))
    except GuardFailed as failure:
        guards = (node for node in graph.nodes if node.op is guard and node.attrs["number"] == failure.number)
        raise GuardFailed(failure.number, next((node.source for node in guards), None)) from None
    return results if graph.out_structure is None else graph.out_structure.unflatten(results)


def _fitted(leaf: Any, parameter: Value) -> Array:
    """An argument as its parameter's type. Python's numbers and lists convert; arrays must match."""
    value = leaf if is_device_array(leaf) else number(leaf, f"`{parameter.name}`")
    spec = shaped(value)
    loose = (spec.weak or isinstance(leaf, list | tuple)) and np.can_cast(spec.dtype, parameter.dtype, "same_kind")
    if spec.ndim != parameter.ndim or not (spec.dtype == parameter.dtype or loose):
        raise TracerTypeError(
            f"`{parameter.name}` was traced as {parameter}, but got {spec}.", "Convert it, or trace again."
        )
    return cast_like(value, parameter)


def _lengths(graph: Graph, inputs: Sequence[Array]) -> dict[str, Any]:
    """The length that each symbolic size has in this call."""
    lengths: dict[str, Any] = {}
    pairs = [(parameter, shaped(value).shape) for parameter, value in zip(graph.parameters, inputs, strict=True)]
    for parameter, shape in pairs:
        for size, length in zip(parameter.shape, shape, strict=True):
            if isinstance(size, Size) and size.symbol is not None:
                lengths.setdefault(size.symbol.name, length)
    for parameter, shape in pairs:
        expected = evaluate(parameter.shape, lengths)
        if expected != shape:
            here = f", here {expected}" if is_symbolic(parameter.shape) else ""
            raise TracerValueError(
                f"`{parameter.name}` was traced with shape {parameter.shape}{here}, but got shape {shape}.",
                "Trace again, with None in a Spec for each length that varies.",
            )
    return lengths


def _when_used(name: str) -> Callable[..., Any]:
    """Most programs neither draw nor save a graph, and need not wait for those imports."""
    return lambda *args: pkgutil.resolve_name(f"tracer.{name}")(*args)


GRAPH_METHODS.update(
    {
        "call": call_graph,
        "save": _when_used("storage.graphs:save_graph"),
        "to_stablehlo": _when_used("storage.stablehlo:to_stablehlo"),
        "to_text": _when_used("display.text:as_text"),
        "to_svg": _when_used("display.svg:as_svg"),
        "to_html": _when_used("display.svg:as_html"),
        "to_dot": _when_used("display.dot:as_dot"),
        "stages": _when_used("display.stages:Stages"),
        "numpy_source": numpy_source,
        "loop_ir": _when_used("engines.native.engine:loop_ir"),
        "llvm_source": _when_used("engines.native.engine:llvm_source"),
    }
)
