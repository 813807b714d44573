"""Running a graph with effects on an engine that compiles only pure ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from tracer.graph import Constant, Graph, Value
from tracer.passes.dead_code import remove_dead_code
from tracer.spec import Array

Run = Callable[..., Sequence[Array]]


def split_at_effects(graph: Graph, compile_pure: Callable[[Graph], Run], compile_any: Callable[[Graph], Run]) -> Run:
    """Compile each stretch between effects as a graph of its own. An effect then waits for all that comes before."""
    graph = remove_dead_code(graph)
    needed, stretches = dict.fromkeys(graph.results), []
    for has_effect, group in itertools.groupby(reversed(graph.nodes), lambda node: node.op.effect):
        nodes = tuple(group)[::-1]
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        used = {x: None for node in nodes for x in node.inputs if x not in made and type(x) is not Constant}
        part = Graph(tuple(used), nodes, tuple(value for value in made if value in needed), graph.name)
        stretches.append((part, (compile_any if has_effect else compile_pure)(part), used.keys() - needed.keys()))
        needed |= used
    finish = compile_any(Graph(tuple({x: None for x in graph.results if type(x) is not Constant}), (), graph.results))

    def run(*args: Array) -> Sequence[Array]:
        values: dict[Value, Array] = dict(zip(graph.parameters, args, strict=True))
        for part, compiled, dead in reversed(stretches):
            values.update(zip(part.results, compiled(*map(values.__getitem__, part.parameters)), strict=True))
            for value in dead:
                del values[value]
        return finish(*{x: values[x] for x in graph.results if type(x) is not Constant}.values())

    return run
