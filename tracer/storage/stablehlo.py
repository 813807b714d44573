"""`Graph.to_stablehlo`: a graph as a program for other XLA runtimes."""

from __future__ import annotations

import numpy as np

from tracer.engines.xla import XlaEngine
from tracer.engines.xla.lowering import failure_code, lower, refuse_long_doubles
from tracer.engines.xla.program import numpy_semantics
from tracer.engines.xla.vectors import with_visible_signs
from tracer.errors import TracerError, TracerValueError
from tracer.graph import Graph, Node
from tracer.interop.lazy import jax
from tracer.passes import optimise
from tracer.spec import Array
from tracer.values.sizes import is_symbolic


def to_stablehlo(graph: Graph, platform: str) -> str:
    if symbolic := next((value for value in graph.parameters if is_symbolic(value.shape)), None):
        raise TracerValueError(
            f"StableHLO is exported for fixed sizes, but `{graph.name}` takes {symbolic!r}.",
            "Fix them first: tracer.trace(graph, *examples).to_stablehlo().",
        )
    refuse_long_doubles(graph, "Use float64 or complex128.")
    optimised = optimise(graph, XlaEngine.name)

    def main(*args: Array) -> tuple[Array, ...]:
        results, failures = lower(optimised, args)
        return *results, failure_code(failures) if failures else np.int32(0)

    shapes = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in optimised.parameters]
    with numpy_semantics():
        try:
            exported = jax.export.export(jax.jit(main, keep_unused=True), platforms=[platform])(*shapes)
        except NotImplementedError as error:
            if (node := _on_the_host(optimised)) is None:
                raise
            raise TracerError(
                f"`{node.op.name}` has no form in StableHLO: the xla engine calls NumPy for it.",
                "Use Graph.save, or write this line with other functions.",
                node.source,
            ) from error
    return _without_locations(exported.mlir_module())


def _without_locations(text: str) -> str:
    """JAX notes the Python stack of each op, with the paths of this machine's files."""
    from jax.extend.mlir import ir
    from jax.interpreters.mlir import make_ir_context

    return str(ir.Module.parse(text, make_ir_context()))


def _on_the_host(graph: Graph) -> Node | None:
    """The first node whose lowering is a call back to Python."""
    visible = with_visible_signs(graph)
    for node in graph.nodes:
        if node.subgraphs:
            if found := next(filter(None, map(_on_the_host, node.subgraphs)), None):
                return found
        elif node in visible or _calls_back(node):
            return node
    return None


def _calls_back(node: Node) -> bool:
    variables = tuple(dict.fromkeys(value for value in node.inputs if not hasattr(value, "data")))
    shapes = (jax.ShapeDtypeStruct(value.shape, value.dtype) for value in variables)
    return "pure_callback" in str(
        jax.make_jaxpr(lambda *args: lower(Graph(variables, (node,), ()), args).results)(*shapes)
    )
