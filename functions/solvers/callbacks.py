"""A solver's callback, traced once like the body of a loop: with its closure, and with both arms of each branch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.engines import engine_named
from tracer.errors import TracerError
from tracer.functions.loops.branching import cause_of, forgetting_refusals
from tracer.functions.loops.capture import capture_of
from tracer.functions.loops.regions import Region, Surroundings, built_body
from tracer.functions.state.habits import Habits
from tracer.functions.state.journal import Journal
from tracer.functions.state.log import Log
from tracer.functions.state.recording import CallContext
from tracer.functions.state.scope import scopes
from tracer.graph import Graph
from tracer.handles.views import root_of
from tracer.interop.guard import guard
from tracer.ops.primitives.casts import asarray
from tracer.ops.primitives.control.bodies import Body
from tracer.ops.primitives.subgraphs import run
from tracer.ops.scipy.sparse import is_sparse
from tracer.spec import Array, Shaped, shaped
from tracer.tensor import Tensor, detach
from tracer.tracing import TracingContext

Route = Callable[[Any], Any]
FLOAT, DOUBLE, COUNT, FLAG = shaped(0.0), shaped(np.float64(0)), shaped(0), shaped(True)
"""The types of the numbers that SciPy passes and returns. `FLOAT` is Python's own, and `DOUBLE` is NumPy's."""


class _Scratch(Journal):
    def _admit_tensor(self, tensor: Tensor, label: str) -> Tensor:
        """It is never replayed, so any tensor will do. But a write into one must be seen."""
        self.anchor(root_of(tensor), label)
        return tensor


@contextlib.contextmanager
def _scratch_journal(function: Any) -> Iterator[Journal]:
    """One that only sees what the block changes, and takes that back."""
    context = CallContext("callback", engine_named("graph"))
    journal = context.journal = _Scratch(context, Habits(), Log())
    journal.rolls = True
    try:
        with journal, context:
            journal.anchor(function, "the callback")
            yield journal
    finally:
        journal.undo()


class Callback:
    """`call(routed, *arguments)` calls the user's function, and gives an array or a tuple of them."""

    def __init__(
        self, route: Route, function: Any, call: Callable[..., Any], specs: Sequence[Shaped], held: Any = None
    ) -> None:
        """`held` is whatever else `call` passes to the function."""
        self._route, self._function, self._call, self._held = route, function, call, held
        self.specs = specs
        self.body: Body | None = None
        self.has_effects = False
        """Whether it does more than its graph, such as printing or counting its calls."""
        self.obstacle: Exception | None = None
        scope = scopes.get()
        is_recorded = isinstance(scope, Journal) and scope.habits is not None
        recording: Any = contextlib.nullcontext(scope) if is_recorded else _scratch_journal(function)
        try:
            with forgetting_refusals(), recording as journal:
                self._trace(journal)
        except Exception as error:
            self.obstacle = error

    def in_python(self, *args: Array) -> list[Array]:
        results = each_of(self._call(self._route(self._function), *args))
        results = [scopes.get().contents(x) if type(x) is list else x for x in results]
        return [x if is_sparse(x) else detach(asarray(x)) for x in results]

    def _trace(self, journal: Journal) -> None:
        capture = capture_of(journal)
        around = Surroundings(capture, {}, self._function, self._held)
        region = Region(capture, around, "callback")
        region.dropped = []
        with region.running():
            args = [region.add_parameter(spec) for spec in self.specs]
            results = self.in_python(*args)
            if any(map(is_sparse, results)):
                raise TracerError("it returns a sparse matrix.")
            is_written = any(x._spec is not given for x, given in zip(args, region.parameters, strict=True))
        self.body = built_body(region, results)
        self.has_effects = bool(is_written or region.old or region.dropped)

    def give_up(self, cause: str) -> None:
        """Learn that the graph does not do what the Python does."""
        self.body, self.obstacle = None, TracerError(cause)
        self.obstacle.withdraw()

    def trace_near(self, *args: Array) -> None:
        """For one that needs values: the graph of the path that it takes for these, which holds close to them."""
        with _scratch_journal(self._function), TracingContext("callback") as context:
            body = built_body(context, self.in_python(*map(context.add_parameter, args)))
        self.body = body._replace(
            graph=body.graph.replace(nodes=tuple(x for x in body.graph.nodes if x.op is not guard))
        )

    @property
    def graph(self) -> Graph:
        assert self.body is not None
        return self.body.graph

    @property
    def why_not(self) -> str:
        return "has effects" if self.obstacle is None else f"cannot be compiled, since {cause_of(self.obstacle)}"

    def __call__(self, *args: Array) -> Array:
        """Its first result, by its graph."""
        assert self.body is not None
        return run(self.graph, [*args, *self.body.captures])[0]


class Several(tuple[Array, ...]):
    """The results of a callback that gives more than one, such as a value and its gradient."""


def each_of(results: Any) -> Sequence[Any]:
    return results if type(results) is Several else [results]


def like(value: Array, weak: bool = False) -> Shaped:
    """The type of what SciPy passes to a callback, given the first guess."""
    return Shaped(value.shape, np.result_type(value.dtype, 1.0), weak)


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def scalar(function: Callable[..., Any], *args: Array) -> Array:
    return asarray(function(*args)).reshape(())[()]


def several(function: Callable[..., Any], *args: Array) -> Several:
    return Several(function(*args))
