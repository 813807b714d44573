"""A graph before and after each optimisation pass."""

from __future__ import annotations

from collections import Counter

from tracer.display.tables import Table, Tabular
from tracer.engines import engine_named
from tracer.graph import Graph
from tracer.passes import stages


class Stages(Tabular, dict[str, Graph]):
    """The graph as `"traced"`, then as each pass leaves it. Shows as a table of what each changed."""

    def __init__(self, graph: Graph, engine: str) -> None:
        super().__init__({"traced": graph, **dict(stages(graph, engine_named(engine).name))})
        self.engine = engine

    def table(self) -> Table:
        counts = [Counter(node.op.name for node in graph.nodes) for graph in self.values()]
        rows = [
            (name, f"{after.total():,}", _listed(before - after), _listed(after - before))
            for name, before, after in zip(self, [counts[0], *counts], counts, strict=False)
        ]
        title = f"{self['traced'].name}: passes for the {self.engine} engine"
        return Table(title, {"stage": "<", "ops": ">", "removed": "<", "added": "<"}, rows)


def _listed(ops: Counter[str]) -> str:
    return ", ".join([f"{count} {op}" for op, count in ops.most_common(4)] + ["…"] * (len(ops) > 4))
