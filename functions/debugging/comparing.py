"""`compare_engines`: how long each engine takes, and where their answers part."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tracer.display.tables import Table, Tabular, duration
from tracer.engines import engine_named, executable, use_engine
from tracer.errors import TracerError
from tracer.functions.boundary import name_of
from tracer.functions.cache.function import Function
from tracer.functions.debugging.measuring import check_call, graph_and_inputs
from tracer.functions.state.signatures import is_traceable
from tracer.graph import Node
from tracer.spec import Array
from tracer.values import trees


class EngineRun(NamedTuple):
    """One engine's times in seconds, and the largest absolute difference of its results from `eager`'s."""

    first_call: float
    later_calls: float
    difference: float
    agrees: bool
    parts_at: Node | None
    """If it does not agree, the first op whose result differs."""


@dataclass(repr=False)
class Comparison(Tabular):
    """What `compare_engines` found. `engines` maps each name to its `EngineRun`."""

    name: str
    engines: dict[str, EngineRun]

    @property
    def agree(self) -> bool:
        return all(run.agrees for run in self.engines.values())

    def table(self) -> Table:
        eager = self.engines["eager"].later_calls
        rows = [
            (name, duration(first), duration(later), f"{eager / later:.1f}x", f"{difference:.2g}")
            for name, (first, later, difference, *_) in self.engines.items()
        ]
        return Table(
            f"{self.name}: the engines {'agree' if self.agree else 'differ'}",
            {"engine": "<", "first call": ">", "later calls": ">", "speed-up": ">", "largest difference": ">"},
            rows,
            [_parting(name, run.parts_at) for name, run in self.engines.items() if not run.agrees],
        )


def _parting(engine: str, node: Node | None) -> str:
    if node is None:
        return f"{engine} differs at no single op: the cause is fusion, or lies outside the graph."
    source = node.source
    where = f"{', in the backward pass of' if source.backward else ' in'}\n{source.quoted()}" if source else ""
    return f"{engine} first parts from eager at `{node.op.name}`{where}"


def compare_engines(
    f: Callable[..., Any],
    *args: Any,
    engines: Sequence[str] = ("graph", "native", "xla"),
    rtol: float | None = None,
    repeats: int = 5,
) -> Comparison:
    """Run `f(*args)` on each engine, and compare times and results with those of `eager`.

    Parameters
    ----------
    f : callable
        It is called several times, each time with its own copy of the array arguments.
    *args
    engines : sequence of str
    rtol : float, optional
        How far a result may be off, as a fraction of its largest magnitude. By default, the square
        root of its dtype's precision. With 0, even rounding counts.
    repeats : int
        How many calls to time after the first. The best is kept.

    Returns
    -------
    Comparison
        Shows as a table. It has `agree`, and `engines`, which maps each name to its `first_call` and
        `later_calls` (in seconds), `difference`, `agrees`, and `parts_at`: the first node that differs.
    """
    check_call("compare_engines", f, args, repeats)
    names = [engine_named(name).name for name in ("eager", *([engines] if isinstance(engines, str) else engines))]
    while isinstance(f, Function):  # it may name an engine of its own
        f = f.__wrapped__
    runs: dict[str, EngineRun] = {}
    expected: list[Any] = []
    for name in dict.fromkeys(names):
        function = Function(f)
        with use_engine(name):
            first, _ = _timed(function, args)
            later, found = min((_timed(function, args) for _ in range(repeats)), key=lambda pair: pair[0])
        expected = expected if runs else found
        difference = max(map(_difference, found, expected), default=0.0) if len(found) == len(expected) else np.inf
        agrees = len(found) == len(expected) and all(_agree(a, b, rtol) for a, b in zip(found, expected, strict=True))
        runs[name] = EngineRun(first, later, difference, agrees, None if agrees else _parts_at(f, args, name, rtol))
    return Comparison(name_of(f), runs)


def _timed(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[float, list[Array]]:
    """The time of one call, and its numbers: those of its result, then those of its arguments afterwards."""
    args = trees.map_leaves(lambda x: x.copy("K") if isinstance(x, np.ndarray) else x, args)
    start = time.perf_counter()
    result = function(*args)
    seconds = time.perf_counter() - start
    return seconds, [np.asarray(x) for x in trees.leaves((result, args)) if is_traceable(x) or type(x) in (int, bool)]


def _difference(found: Array, expected: Array) -> float:
    """The largest absolute difference. NaN is no different from NaN, and infinitely so from anything else."""
    if np.shape(found) != np.shape(expected):
        return np.inf
    same = (found == expected) | ((found != found) & (expected != expected))
    with np.errstate(all="ignore"):
        distance = np.abs(np.asarray(found, complex) - np.asarray(expected, complex))
    return float(np.max(np.where(np.isnan(distance), np.inf, distance), where=np.logical_not(same), initial=0))


def _agree(found: Array, expected: Array, rtol: float | None) -> bool:
    expected = np.asarray(expected)
    if expected.dtype.kind not in "fc":
        return np.array_equal(found, expected)
    scale = float(np.max(np.abs(expected), where=np.isfinite(expected), initial=0))
    return _difference(found, expected) <= scale * (
        float(np.finfo(expected.dtype).eps) ** 0.5 if rtol is None else rtol
    )


def _parts_at(f: Callable[..., Any], args: tuple[Any, ...], engine: str, rtol: float | None) -> Node | None:
    """Run a graph that returns every value that it computes, on both engines."""
    try:
        graph, inputs = graph_and_inputs(f, args)
        made = [(node, value) for node in graph.nodes for value in node.outputs]
        exposed = graph.replace(results=tuple(value for _, value in made), out_structure=None)
        with np.errstate(all="ignore"):
            found, expected = (executable(exposed, name)(*inputs) for name in (engine, "eager"))
    except TracerError:  # no one graph stands for `f` on both engines
        return None
    return next((node for (node, _), a, b in zip(made, found, expected, strict=True) if not _agree(a, b, rtol)), None)
