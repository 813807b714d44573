"""A trace that puts off computing its loops, and all that follows from them, until Python asks for a value.

Mostly it never does. The whole graph is then compiled once, and that answers the first call too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tracer.context import Attrs, Handle, dispatch
from tracer.engines import Engine, executable
from tracer.engines.interface import LOOPS
from tracer.graph import Constant, Graph, Node, Value
from tracer.handles.layouts import copy_in, layout_of
from tracer.op import Op
from tracer.ops.primitives.subgraphs import closed_graph
from tracer.spec import Array
from tracer.tensor import Tensor
from tracer.tracing import TracingContext

_PUT_OFF = (*LOOPS, "iota")
"""The last is where a large Jacobian starts, much of which an engine finds to be needless."""


class Abandoned(BaseException):
    """The trace cannot go on, and all that it did is taken back. It passes `except Exception`.

    The Python then runs, to see if it meets the `error` too. With no error, a new trace is made.
    """

    def __init__(self, error: Exception | None) -> None:
        self.error = error


class PendingContext(TracingContext):
    def __init__(self, name: str, engine: Engine) -> None:
        super().__init__(name)
        self.engine = engine
        self.may_wait = False
        """Whether all that the call has done so far could be taken back, if a loop turned out to raise."""
        self.has_waited = self.has_caught_up = False
        self.abandoned: Abandoned | None = None
        self._pending: list[int] = []
        self._examples: dict[Value, Array] = {}

    @property
    def is_waiting(self) -> bool:
        return bool(self._pending)

    def computes(self, op: Op, inputs: Sequence[Value], values: list[Array], attrs: Attrs) -> bool:
        if op.name not in _PUT_OFF and not (self._pending and any(value is None for value in values)):
            return all(value is not None for value in values)
        has_layout = op.name in LOOPS and any(type(x) is np.ndarray and x.ndim > 1 and x.flags.fnc for x in values)
        if self.may_wait and type(op) is Op and Tensor not in map(type, values) and not has_layout:
            self._examples.update((x, value) for x, value in zip(inputs, values, strict=True) if value is not None)
            self._pending.append(len(self.nodes))
            self.has_waited = True
            return False
        self.catch_up()
        values[:] = [self._examples.get(x) if value is None else value for x, value in zip(inputs, values, strict=True)]
        return all(value is not None for value in values)

    def compute(self, op: Op, values: Sequence[Array], attrs: Attrs) -> Any:
        has_graphs = op.multiple and any(isinstance(attr, Graph) for attr in attrs.values())
        if not (has_graphs and self.engine.prefers_to_run(op)) or Tensor in map(type, values):
            results = super().compute(op, values, attrs)
        else:  # a long loop would take far longer on NumPy than it takes to compile
            alone = closed_graph(lambda *args: op(*args, **attrs), tuple(values), op.name)
            results = self.engine.compile(alone)(*values)
        return list(map(_laid_like, results, values)) if op.name == "loop" else results

    def catch_up(self) -> None:
        """Compute what has been put off."""
        if self.abandoned is not None:
            raise self.abandoned
        if not self._pending:
            return
        nodes = tuple(self.nodes[position] for position in self._pending if position < len(self.nodes))
        made = tuple(value for node in nodes for value in node.outputs)
        used = {x: None for node in nodes for x in node.inputs if type(x) is not Constant and x in self._examples}
        try:
            with np.errstate(**self._errstate):
                results = executable(Graph(tuple(used), nodes, made, self.name), self.engine)(
                    *map(self._examples.get, used)
                )
        except Exception as error:
            self.abandon(error)
        self._examples.update(zip(made, results, strict=True))
        self._pending, self.has_caught_up = [], True
        for node in nodes:
            self._lay_out(node)

    def _lay_out(self, node: Node) -> None:
        """An engine gives C order, so NumPy makes again what it might have left otherwise."""
        values = [x.data if type(x) is Constant else self._examples[x] for x in node.inputs]
        is_ordinary = node.op.fresh and all(type(x) is not np.ndarray or x.flags.c_contiguous for x in values)
        if not (is_ordinary or node.subgraphs or node.op.multiple) and node.outputs[0].shape:
            with np.errstate(all="ignore"):
                self._examples[node.outputs[0]] = dispatch(node.op, values, node.attrs)

    def abandon(self, error: Exception | None) -> NoReturn:
        self.abandoned = Abandoned(error)
        raise self.abandoned

    def example(self, tensor: Handle) -> Array:
        return self._examples.get(tensor._spec)

    def _example_of(self, arg: Array, value: Value) -> Array:
        found = super()._example_of(arg, value)
        return self._examples.get(value) if found is None else found

    def _record_guard(self, inputs: tuple[Value, ...], values: list[Array]) -> tuple[()]:
        self.catch_up()
        return super()._record_guard(
            inputs, [self._examples.get(x, value) for x, value in zip(inputs, values, strict=True)]
        )

    def _fill_in(self, tensor: Handle) -> None:
        if tensor._data is None:
            self.catch_up()
            tensor._data = self.example(tensor)

    def reveal(self, tensor: Handle, escape: str | None) -> Array:
        self._fill_in(tensor)
        return super().reveal(tensor, escape)

    def release(self, tensor: Handle) -> Array:
        self._fill_in(tensor)
        return super().release(tensor)


def _laid_like(result: Array, start: Array) -> Array:
    """An engine gives C order, where an array that a loop has written into would keep its own."""
    is_unusual = type(start) is np.ndarray is type(result) and start.ndim > 1 and start.flags.fnc
    return copy_in(layout_of(start), result) if is_unusual else result
