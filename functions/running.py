"""Running a graph on whatever its caller has: ndarrays, device arrays or tensors."""

from __future__ import annotations

from collections.abc import Sequence

from tracer.context import active
from tracer.engines import Engine, executable
from tracer.engines.xla.shardings import is_device_array, leader, placed_like
from tracer.graph import Graph
from tracer.handles.plain import adopt
from tracer.ops.primitives.casts import exported
from tracer.ops.primitives.subgraphs import run_in_context
from tracer.spec import Array
from tracer.tensor import Tensor, detach
from tracer.tracing import as_operand


def run_graph(graph: Graph, args: Sequence[Array], engine: Engine) -> Sequence[Array]:
    args = list(map(detach, args))
    if Tensor in map(type, args):
        args = list(map(as_operand, args))
        return exported(run_in_context(graph, args, engine), held=args)
    device = next(filter(is_device_array, args), None)
    if device is not None and engine.takes_device_arrays:
        return executable(graph, engine)(*(x if is_device_array(x) else as_operand(x) for x in args))
    results = executable(graph, engine)(*map(as_operand, args))
    if device is not None:
        lead = leader(args)
        return [placed_like(result, lead) for result in results]
    return list(map(adopt, results)) if active.get() else results
