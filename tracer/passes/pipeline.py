"""The registry of passes, and the order in which they run."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from tracer.graph import Graph
from tracer.interop import plugins
from tracer.settings import config, validators

Transformation = Callable[[Graph], Graph]


class Pass(NamedTuple):
    run: Transformation
    order: int
    engines: Collection[str] | None


PASSES: dict[str, Pass] = {}

_FOR_ANY_SIZE = ("broadcasts", "identities", "common_subexpressions", "dead_code")
"""The passes that also run on a body whose shapes change from trip to trip. The others may count on static ones."""


def register_pass(
    name: str,
    run: Transformation,
    *,
    order: int = 50,
    engines: Collection[str] | None = None,
    interface_version: int = plugins.INTERFACE_VERSION,
) -> None:
    """Add a pass to the optimiser.

    Parameters
    ----------
    name : str
        What `config.disabled_passes` calls it.
    run : callable
        Takes a `Graph` and returns one that gives the same results, to rounding.
    order : int
        Lower runs first. The built-in passes run from 10 to 90.
    engines : collection of str, optional
        The engines that it helps, if not all.
    interface_version : int
        The version of this interface that the pass was written for.
    """
    plugins.check_version(f"pass {name!r}", interface_version)
    if not isinstance(name, str) or not callable(run):
        raise TypeError("register_pass takes a name, and a function from a Graph to a Graph")
    if name in PASSES:
        raise ValueError(f"there is already a pass named {name!r}")
    PASSES[name] = Pass(run, order, engines)
    config.invalidate()


def load_plugins() -> None:
    plugins.load("tracer.passes", lambda name, run: register_pass(name, run, **getattr(run, "options", {})))


def _enabled() -> list[tuple[str, Pass]]:
    load_plugins()
    return sorted(
        (item for item in PASSES.items() if item[0] not in config.disabled_passes), key=lambda item: item[1].order
    )


def _stages(graph: Graph, engine: str, passes: list[tuple[str, Pass]]) -> Iterator[tuple[str, Graph]]:
    is_ragged = graph.is_ragged
    for name, (run, _, engines) in passes:
        if (engines is None or engine in engines) and (name in _FOR_ANY_SIZE or not is_ragged):
            graph = run(graph)
            if not isinstance(graph, Graph):
                raise TypeError(f"the pass {name!r} returned {type(graph).__name__}, not a Graph")
            yield name, graph


def stages(graph: Graph, engine: str) -> Iterator[tuple[str, Graph]]:
    """Each pass that runs for `engine`, with the graph as it leaves it."""
    return _stages(graph, engine, _enabled())


def optimise(graph: Graph, engine: str) -> Graph:
    """The first passes are for every engine, so their work is kept for the next one."""

    def after(graph: Graph, passes: list[tuple[str, Pass]]) -> Graph:
        return functools.reduce(lambda _, stage: stage[1], _stages(graph, engine, passes), graph)

    passes = _enabled()
    shared = list(itertools.takewhile(lambda item: item[1].engines is None, passes))
    return after(graph.derived("optimised", lambda: after(graph, shared)), passes[len(shared) :])


def _known_passes(names: Any) -> frozenset[str]:
    load_plugins()
    chosen = frozenset([names] if isinstance(names, str) else names)
    if unknown := chosen - PASSES.keys():
        raise ValueError(f"unknown passes {sorted(unknown)}; the known ones are {', '.join(sorted(PASSES))}")
    return chosen


validators["disabled_passes"] = _known_passes
