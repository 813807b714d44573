"""A cached trace: a graph, what must hold for it to be replayed, and how its results reach the caller."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tracer.errors import Source, TracerError
from tracer.functions.state.watch import Watch
from tracer.graph import Constant, Graph, Node
from tracer.interop import overrides
from tracer.spec import Array, Shaped
from tracer.symbolic.bodies import trace_body
from tracer.tensor import Tensor, detach, is_traced, peek
from tracer.values import trees


@dataclass(eq=False)
class Trace:
    """A graph, and all that must hold for it to stand in for the Python."""

    graph: Graph
    """Takes the traced arguments, then the watch's lifted values. Gives the results, then the written inputs."""
    watch: Watch
    path: list[tuple[Source | None, bytes]]
    """Where each guard is, and what it expects."""
    escapes: dict[int, str]
    """For the guards on values that left for untraced code, where they went."""
    layouts: list[Any] | None
    """The strides of the inputs, if the result depends on them."""
    written: list[int]
    structure: trees.Structure
    template: list[Any] | None
    """The leaves of the result, with a `Slot` for each that the graph gives. `None` if it gives all."""
    tells_floats_apart: bool
    """Whether the code asked if a Python float is one."""
    hits: int = 0
    shortcut: Any = None
    run: Any = None
    """The latest engine, and its executable."""

    def fits(self, inputs: Sequence[Array], objects: Sequence[Any]) -> bool:
        if self.layouts is not None and self.layouts != layouts_of(inputs):
            return False
        return not any(write_refusal(i, inputs, self.watch.arrays(objects)) for i in self.written)

    def for_numpy_floats(self, positions: Collection[int]) -> Trace | None:
        """This trace, for `np.float64` inputs where it had Python floats, if that needs no new run.

        The first step of an optimiser makes just that change to its parameters.
        """
        graph = self.graph
        if self.tells_floats_apart or self.escapes or any(map(_may_narrow_a_python_float, graph.walk())):
            return None
        specs = [Shaped((), x.dtype) if i in positions else x for i, x in enumerate(graph.parameters)]
        return replace(
            self, graph=trace_body(lambda *args: graph.interpret(args), specs, graph.name)[0], run=None, shortcut=None
        )

    def deliver(self, results: Sequence[Array], inputs: Sequence[Array]) -> Any:
        """Commit the writes, and build the function's result."""
        for i, value in zip(self.written, results[len(results) - len(self.written) :], strict=True):
            overrides.write(inputs[i], ..., value)
        if self.template is None:
            return self.structure.unflatten(results)
        return self.structure.unflatten([x.fill(results, inputs) if type(x) is Slot else x for x in self.template])


@dataclass
class Slot:
    position: int
    kind: str  # "result", "0-d array" or "input"

    def fill(self, results: Sequence[Array], inputs: Sequence[Array]) -> Array:
        if self.kind == "input":
            return inputs[self.position]
        value = results[self.position]
        return np.asarray(value) if self.kind == "0-d array" and issubclass(type(value), np.generic) else value


def _may_narrow_a_python_float(node: Node) -> bool:
    """A Python float takes on single precision where it meets it, and an `np.float64` does not."""

    def narrow(values: Sequence[Shaped]) -> bool:
        return any(x.dtype.kind in "fc" and np.finfo(x.dtype).bits < 64 for x in values)

    doubles = [x for x in node.inputs if x.dtype.kind in "fc" and not narrow([x]) and not isinstance(x, Constant)]
    return bool(doubles) and (narrow(node.outputs) or (narrow(node.inputs) and any(x.weak for x in doubles)))


def layouts_of(inputs: Sequence[Array]) -> list[Any]:
    return [getattr(peek(x), "strides", None) for x in inputs]


def write_refusal(position: int, inputs: Sequence[Array], captured: Sequence[Array]) -> Exception | None:
    """Why the function's write to this input could not be passed on to the caller, if it could not."""
    target = inputs[position]
    if type(target) is not Tensor and not (isinstance(target, np.ndarray) and target.flags.writeable):
        return ValueError("assignment destination is read-only")
    if any(_overlap(target, other) for other in (*inputs[:position], *inputs[position + 1 :], *captured)):
        return TracerError(
            "this writes into an array that shares memory with another argument or a captured array.",
            "Pass a copy of one of them.",
        )
    return None


def _overlap(a: Array, b: Array) -> bool:
    if is_traced(a) and is_traced(b):
        return (a._view.root if a._view else a) is (b._view.root if b._view else b)
    a, b = detach(a), detach(b)
    return (
        Tensor not in (type(a), type(b))
        and isinstance(a, np.ndarray)
        and isinstance(b, np.ndarray)
        and np.shares_memory(a, b)
    )
