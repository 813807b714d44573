"""What the tools that run a function repeatedly ask of their arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracer.errors import TracerTypeError, TracerValueError
from tracer.functions.boundary import checked_callable
from tracer.functions.graphs import trace
from tracer.graph import Graph
from tracer.ops.primitives.casts import number
from tracer.spec import Array, Spec
from tracer.values import trees


def check_call(tool: str, f: Any, args: Sequence[Any], repeats: int) -> None:
    checked_callable(f, tool)
    if any(isinstance(leaf, Spec) for leaf in trees.leaves(args)):
        raise TracerTypeError(f"{tool} runs the function, so it needs values in place of Specs.")
    if not isinstance(repeats, int) or repeats < 1:
        raise TracerValueError(f"`repeats` must be a positive integer, not {repeats!r}.")


def graph_and_inputs(f: Callable[..., Any], args: Sequence[Any]) -> tuple[Graph, list[Array]]:
    """The graph of a call, and the values of its parameters."""
    graph = trace(f, *args)
    return graph, [number(leaf, "an argument") for i, leaf in enumerate(trees.leaves(args)) if i not in graph.statics]
