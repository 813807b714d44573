"""`profile`: time by the user's source line."""

from __future__ import annotations

import collections
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tracer.display.tables import Table, Tabular, duration
from tracer.engines import executable
from tracer.errors import Source
from tracer.functions.calling.instrumenting import has_subgraphs, probed, run_with_subgraphs
from tracer.functions.debugging.measuring import check_call, graph_and_inputs
from tracer.graph import Node
from tracer.passes import optimise
from tracer.spec import Array

_SHOWN = 20  # lines


class LineTime(NamedTuple):
    """The seconds that one call spends on a line and on its derivative, and how many kernels that runs."""

    source: Source | None
    forward: float
    backward: float
    kernels: int

    @property
    def total(self) -> float:
        return self.forward + self.backward


@dataclass(repr=False)
class Profile(Tabular):
    """What `profile` found. `lines` starts with the slowest."""

    name: str
    lines: list[LineTime]

    @property
    def total(self) -> float:
        return sum(line.total for line in self.lines)

    def table(self) -> Table:
        rows = [
            (
                f"{line.total / (self.total or 1):.0%}",
                duration(line.forward) if line.forward else "",
                duration(line.backward) if line.backward else "",
                f"{line.kernels:,}",
                str(line.source or ""),
                line.source.text if line.source else "",
            )
            for line in self.lines[:_SHOWN]
        ]
        return Table(
            f"{self.name}: {duration(self.total)} in NumPy kernels",
            {"share": ">", "forward": ">", "backward": ">", "kernels": ">", "line": "<", "code": "<"},
            rows,
            [f"and {len(self.lines) - _SHOWN} faster lines"] if len(self.lines) > _SHOWN else [],
        )


def profile(f: Callable[..., Any], *args: Any, repeats: int = 5) -> Profile:
    """Time `f(*args)` by source line, with each line's backward pass apart from its forward pass.

    It times each kernel of the graph as the `graph` engine optimises it, including those in loop
    bodies. XLA fuses lines, so its time divides otherwise.

    Parameters
    ----------
    f : callable
        Anything that `trace` takes. To see a backward pass, give it `grad(f)`.
    *args
        Example arguments.
    repeats : int
        How many times to run. Each line gets its best time.

    Returns
    -------
    Profile
        Shows as a table. Its `lines` have `source`, `forward`, `backward` (in seconds) and `kernels`.
    """
    check_call("profile", f, args, repeats)
    graph, inputs = graph_and_inputs(f, args)
    stopwatch = _Stopwatch()
    run = executable(stopwatch.timed(graph), "graph")
    best: dict[Source | None, float] = {}
    for _ in range(repeats):
        stopwatch.seconds.clear()
        stopwatch.kernels.clear()
        run(*inputs)
        best = {source: min(seconds, best.get(source, seconds)) for source, seconds in stopwatch.seconds.items()}
    lines: dict[Source | None, LineTime] = {}
    for source, seconds in best.items():
        key = source and source._replace(backward=False)
        line = lines.get(key, LineTime(key, 0.0, 0.0, 0))
        line = line._replace(backward=seconds) if source and source.backward else line._replace(forward=seconds)
        lines[key] = line._replace(kernels=line.kernels + stopwatch.kernels[source])
    return Profile(graph.name, sorted(lines.values(), key=lambda line: -line.total))


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[Source | None, float] = collections.defaultdict(float)
        self.kernels: collections.Counter[Source | None] = collections.Counter()
        self.timed = functools.cache(lambda graph: probed(optimise(graph, "graph"), self._run))

    def _run(self, node: Node, *values: Array) -> Any:
        if has_subgraphs(node.attrs):
            return run_with_subgraphs(node.op, values, node.attrs, self.timed)
        start = time.perf_counter()
        result = node.op.kernel(*values, **node.attrs)
        self.seconds[node.source] += time.perf_counter() - start
        self.kernels[node.source] += 1
        return result
