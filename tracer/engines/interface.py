"""What an engine is, which ones there are, and which one is chosen."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar

from tracer.engines.splitting import split_at_effects
from tracer.graph import Graph, Node
from tracer.interop import plugins
from tracer.op import Op
from tracer.progress import doing
from tracer.settings import config, validators
from tracer.spec import Array

Executable = Callable[..., Sequence[Array]]

LOOPS = frozenset({"loop", "rewind"})
"""The ops that run a body many times: a loop, and its VJP."""


class Engine:
    """A way to run graphs. Subclass it, set `name`, write `compile`, and call `register_engine`.

    Attributes
    ----------
    name : str
    interface_version : int
        The version of this interface that the engine was written for.
    traces : bool
        If false, `function` calls the Python and makes no graph.
    repeatable : bool
        If true, even a function's first call is answered by the engine, so that all calls agree to
        the last bit. If false, it is answered with the values that tracing computed.
    takes_device_arrays : bool
        If true, JAX arrays are passed to the executable as they are.
    runs_effects : bool
        If true, the executable runs each op that has an `effect` once, in order, in the caller's thread.
        If false, `compile` is given only the stretches between such ops.
    shards_replicas : bool
        If true, `parallel` gives each replica an XLA device. If false, the replicas run on NumPy.
    places_with_xla : bool
        If true, XLA runs a function that is given `device` or `donate_argnums`, in this engine's stead.
    """

    name: str
    interface_version = plugins.INTERFACE_VERSION
    traces = True
    repeatable = True
    takes_device_arrays = False
    runs_effects = False
    shards_replicas = False
    places_with_xla = False

    def compile(self, graph: Graph) -> Executable:
        """Return a function from the graph's parameters to the sequence of its results.

        The function must not change its arguments, and must raise if a guard or a kernel would.
        The arrays that it returns are writable, and share memory with nothing else.
        """
        raise NotImplementedError

    def prefers_to_run(self, op: Op) -> bool:
        """Whether tracing should get the values of this op, which holds graphs, from the engine and not from NumPy."""
        return False

    def delegate_for_replicas(self, count: int, placed: bool) -> str | None:
        """The name of another engine that should run `count` replicas. `placed` says that the user named devices."""
        return None


_engines: dict[str, Engine] = {}
_chosen: ContextVar[str | None] = ContextVar("engine", default=None)


def register_engine(engine: Engine | type[Engine]) -> None:
    """Make an engine available by its name. Raises `TypeError` if it lacks part of the interface."""
    engine = engine() if isinstance(engine, type) else engine
    what = f"engine {getattr(engine, 'name', type(engine).__name__)!r}"
    members = ("name", "interface_version", "traces", "repeatable", "takes_device_arrays", "compile")
    missing = [m for m in members if not hasattr(engine, m) or getattr(type(engine), m, None) is Engine.compile]
    if missing:
        raise TypeError(f"{what} lacks {', '.join(missing)}; see tracer.Engine")
    plugins.check_version(what, engine.interface_version)
    if engine.name in _engines:
        raise ValueError(f"there is already an engine named {engine.name!r}")
    for optional in ("shards_replicas", "places_with_xla", "prefers_to_run", "delegate_for_replicas"):
        if not hasattr(engine, optional):  # it need not be a subclass
            setattr(engine, optional, getattr(Engine(), optional))
    _engines[engine.name] = engine


def engine_named(name: str | Engine) -> Engine:
    if isinstance(name, Engine):
        return name
    if name not in _engines:
        plugins.load("tracer.engines", lambda _, engine: register_engine(engine))
        if name not in _engines:
            raise ValueError(f"unknown engine {name!r}; the known ones are {', '.join(sorted(_engines))}")
    return _engines[name]


def current_engine(preferred: str | Engine | None = None) -> Engine:
    name = preferred or _chosen.get() or config.engine
    return _engines[name] if name in _engines else engine_named(name)


@contextlib.contextmanager
def use_engine(name: str) -> Iterator[None]:
    """Run functions on the named engine within a block, in this thread or task only."""
    token = _chosen.set(engine_named(name).name)
    try:
        yield
    finally:
        _chosen.reset(token)


def loops_in(node: Node) -> list[Node]:
    """The node itself if it is a loop, and the loops in its subgraphs at any depth."""
    nodes = (node, *(inner for graph in node.subgraphs for inner in graph.walk()))
    return [each for each in nodes if each.op.name in LOOPS]


def compiling(graph: Graph, engine: str) -> contextlib.AbstractContextManager[None]:
    return doing(lambda: f"compiling `{graph.name}` for {engine}, {len(graph.nodes):,} ops")


def executable(graph: Graph, engine: Engine | str) -> Executable:
    """`graph` compiled for `engine`, once."""
    chosen = engine_named(engine) if isinstance(engine, str) else engine

    def compiled() -> Executable:
        with compiling(graph, chosen.name):
            if getattr(chosen, "runs_effects", False) or not any(node.op.effect for node in graph.nodes):
                return chosen.compile(graph)
            return engine_named("graph").compile(split_at_effects(graph, chosen.compile))

    return graph.derived(chosen, compiled)


def _known_engine(name: str | Engine) -> str:
    return engine_named(name).name


validators["engine"] = _known_engine
