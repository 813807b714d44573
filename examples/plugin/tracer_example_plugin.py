"""A small engine and a small pass. Install this folder, then set `TRACER_ENGINE=counting`."""

import collections

import numpy as np

import tracer
from tracer.graph import Constant
from tracer.op import op_named
from tracer.passes import optimise
from tracer.passes.rewriting import rewrite


class CountingEngine(tracer.Engine):
    """Runs the optimised graph op by op, and counts what it runs."""

    name = "counting"
    interface_version = 1
    counts = collections.Counter()

    def compile(self, graph):
        graph = optimise(graph, self.name)

        def run(*args):
            self.counts.update(node.op.name for node in graph.nodes)
            return [np.array(x) if isinstance(x, np.ndarray) else x for x in graph.interpret(args)]

        return run


def halve_by_multiplying(graph):
    """`x / 2` becomes `x * 0.5`, which is the same number and cheaper."""

    def rule(rewriter, node):
        if node.op.name == "divide":
            x, divisor = node.inputs
            if x.dtype.kind == "f" and isinstance(divisor, Constant) and divisor.weak and divisor.data == 2:
                return rewriter.emit(op_named("multiply"), x, 0.5)
        return None

    return rewrite(graph, rule)
