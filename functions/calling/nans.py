"""`config.check_nans`: run a call op by op, and report the op that first makes a NaN or an infinity.

Derivative rules compute such values for discarded elements and then zero them, under
`np.errstate(all="ignore")`. So what is made where NumPy is told to ignore it is only followed, and
is reported if it reaches a result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs, floor
from tracer.engines import engine_named
from tracer.errors import NonFiniteError, Source, user_source
from tracer.functions.boundary import name_of
from tracer.functions.calling.callbacks import route_strictly
from tracer.functions.calling.instrumenting import has_subgraphs, probed, run_with_subgraphs
from tracer.functions.state.habits import Habits
from tracer.functions.state.log import Log
from tracer.functions.state.recording import CallContext, Recording
from tracer.functions.state.scope import scopes
from tracer.functions.state.signatures import Signature
from tracer.graph import Graph, Node
from tracer.op import Op
from tracer.spec import Array
from tracer.tensor import Tensor, is_traced, peek
from tracer.values import trees

_SIGNALS = ("divide", "over", "invalid")


def call_checked(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Attrs) -> Any:
    leaves = trees.leaves((args, kwargs))
    if (
        floor.get() is not None or scopes.get().records or any(map(is_traced, leaves))
    ):  # its ops go to the contexts around it
        return route_strictly(function)(*args, **kwargs)
    recording = Recording(function, _CheckedCall(name_of(function), engine_named("eager")), Habits(), Log())
    try:
        with _errstate_replacing("ignore", "warn"):  # only an `errstate` within the call excuses an op
            recording.run(route_strictly, args, kwargs, Signature(leaves, ()))
    finally:
        result = recording.commit()
    return result


def _errstate_replacing(old: str, new: Any) -> Any:
    return np.errstate(**{signal: new for signal, mode in np.geterr().items() if mode == old and signal in _SIGNALS})


class _CheckedCall(CallContext):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._checker = _Checker()

    def compute(self, op: Op, values: Sequence[Array], attrs: Attrs) -> Any:
        if Tensor in map(type, values):
            return super().compute(op, values, attrs)
        return self._checker.run(op, values, attrs, None)

    def build(self, results: Sequence[Array]) -> Graph:
        if origin := self._checker.origin_of(map(peek, results)):
            raise origin
        return super().build(results)


class _Checker:
    def __init__(self) -> None:
        self._origins: dict[int, tuple[Array, NonFiniteError]] = {}  # each holds its value, to keep the id unique

    def origin_of(self, values: Iterable[Array]) -> NonFiniteError | None:
        """What made the first of these values non-finite, if that was excused."""
        return next((self._origins[id(x)][1] for x in values if id(x) in self._origins), None)

    def run(self, op: Op, values: Sequence[Array], attrs: Attrs, source: Source | None) -> Any:
        escaped: list[NonFiniteError] = []
        if compound := has_subgraphs(attrs):
            result = run_with_subgraphs(op, values, attrs, functools.partial(self._checked, escaped))
        else:
            with _errstate_replacing("warn", "ignore"):
                result = op.kernel(*values, **attrs)
        for output in result if op.multiple else (result,):
            if type(output) in (tuple, int) or np.all(np.isfinite(output)):  # a tuple is a stack
                continue
            origin = self.origin_of(values) or next(iter(escaped), None)
            if origin is None and not compound:
                origin = _judge(op, values, output, source or user_source())
            if origin is not None:
                self._origins[id(output)] = output, origin
        return result

    def _checked(self, escaped: list[NonFiniteError], graph: Graph) -> Graph:
        """A subgraph that checks its own ops, and adds to `escaped` the origin of a non-finite result."""

        def leave(*results: Array) -> tuple[()]:
            if not escaped and (origin := self.origin_of(results)):
                escaped.append(origin)
            return ()

        checked = probed(graph, lambda node, *values: self.run(node.op, values, node.attrs, node.source))
        last = Node("leave", Op("leave", leave, infer=lambda *_: (), multiple=True, raises=True), graph.results, {}, ())
        return checked.replace(nodes=(*checked.nodes, last))


def _judge(op: Op, values: Sequence[Array], output: Array, source: Source | None) -> NonFiniteError | None:
    """Raise if `output` holds a NaN or an infinity that its inputs do not explain, or return the error if excused."""
    elementwise = op.ufunc is not None

    def in_inputs(test: Callable[[Array], Array]) -> Array:
        found = (test(x) if elementwise else np.any(test(x)) for x in values if not isinstance(x, int))
        return functools.reduce(np.logical_or, found, np.False_)

    new_nan = np.isnan(output) & ~in_inputs(np.isnan)
    new = new_nan | (np.isinf(output) & ~in_inputs(lambda x: ~np.isfinite(x)))
    if not np.any(new):
        return None
    shape = np.shape(output)
    index = tuple(map(int, np.unravel_index(np.argmax(new), shape)))
    is_nan, backward = np.asarray(new_nan)[index], source is not None and source.backward
    cause = f"`{op.name}` made {'NaN' if is_nan else np.asarray(output)[index]}"
    if elementwise:
        cause += " from " + " and ".join(str(np.broadcast_to(x, shape)[index]) for x in values)
    if shape:
        cause += f" at index {list(index)} ({np.count_nonzero(new)} of {np.size(output)} elements)"
    error = NonFiniteError(
        f"{cause}{', in the backward pass of this line' * backward}.",
        "The derivative is not finite here. Keep the input away from this point, or use tracer.custom_vjp."
        if backward
        else 'If it is meant, and is discarded later, put the line under np.errstate(all="ignore").',
        source,
    )
    state = np.geterr()
    if state["invalid"] == "ignore" if is_nan else "ignore" in (state["divide"], state["over"]):
        return error
    raise error
