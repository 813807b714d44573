"""The engine that makes no graph: the Python runs, op by op on NumPy."""

from __future__ import annotations

import numpy as np

from tracer.engines.interface import Engine, Executable
from tracer.graph import Graph


class EagerEngine(Engine):
    name = "eager"
    traces = False
    runs_effects = True

    def compile(self, graph: Graph) -> Executable:
        return lambda *args: [np.array(x) if type(x) is np.ndarray else x for x in graph.interpret(args)]
