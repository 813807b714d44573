"""A cached trace: a graph, and the script that checks what it assumed, runs it, and passes on what it did."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tracer.errors import Source
from tracer.functions.state.script import Replay
from tracer.graph import Constant, Graph, Node
from tracer.spec import Shaped
from tracer.symbolic.bodies import trace_body


@dataclass(eq=False)
class Trace:
    graph: Graph
    """Takes the traced arguments, then the outer values that are inputs. Gives what the script's last segment needs."""
    replay: Replay
    path: list[tuple[Source | None, bytes]]
    """Where each guard is, and what it expects."""
    escapes: dict[int, str]
    """For the guards on values that left for untraced code, where they went."""
    tells_floats_apart: bool
    """Whether the code asked if a Python float is one."""
    has_host_calls: bool
    is_functional: bool
    """Whether it only computes, and writes into arrays. Only then can it run on another transform's tensors."""
    loops: Mapping[Source, str]
    """What became of each loop."""

    def for_numpy_floats(self, positions: Collection[int]) -> Trace | None:
        """This trace, for `np.float64` inputs where it had Python floats, if that needs no new run.

        The first step of an optimiser makes just that change to its parameters.
        """
        graph = self.graph
        if self.tells_floats_apart or self.escapes:
            return None
        if any(map(_may_narrow_a_python_float, graph.walk())):
            return None
        specs = [Shaped((), x.dtype) if i in positions else x for i, x in enumerate(graph.parameters)]
        return replace(self, graph=trace_body(lambda *args: graph.interpret(args), specs, graph.name)[0])


def _may_narrow_a_python_float(node: Node) -> bool:
    """A Python float takes on single precision where it meets it, and an `np.float64` does not."""

    def narrow(values: Sequence[Shaped]) -> bool:
        return any(x.dtype.kind in "fc" and x.dtype.itemsize < (16 if x.dtype.kind == "c" else 8) for x in values)

    doubles = [x for x in node.inputs if x.dtype.kind in "fc" and not narrow([x]) and not isinstance(x, Constant)]
    return bool(doubles) and (narrow(node.outputs) or (narrow(node.inputs) and any(x.weak for x in doubles)))
