"""The context that records ops into a graph."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from tracer.context import Attrs, Context, Handle, active, dispatch, outlived
from tracer.errors import GraphTooLarge, TracerError, TracerTypeError, TracerValueError, UntraceableError, user_source
from tracer.graph import GRAPH_METHODS, Constant, Graph, Node, Value
from tracer.handles.subclassed import Subclassed, class_of, has_own_arithmetic
from tracer.interop.exchange import from_dlpack, has_dlpack, refuse_random_key
from tracer.interop.guard import guard
from tracer.interop.overrides import OVERRIDES
from tracer.op import OPS, Op, op_named
from tracer.settings import config
from tracer.spec import PYTHON_DTYPES, Array, Shaped, Spec, shaped
from tracer.tensor import Tensor, current, detach, reveal
from tracer.values import trees
from tracer.values.sizes import SIZE_METHODS, Size, is_symbolic
from tracer.values.snapshots import Snapshots
from tracer.values.strictness import lenient, strict_sizes

stand_ins: ContextVar[dict[Op, Op]] = ContextVar("stand_ins", default={})  # noqa: B039
"""Ops to record in place of others: the same, but with the gradient that an enclosing block gave them."""


class TracingContext(Context):
    """Builds a graph: add parameters, apply ops to them, and finalise.

    A parameter made from an example carries its value along, so that Python can look at it and
    NumPy raises its own errors. One made from a `Spec` has shapes alone.

    Examples
    --------
    >>> with TracingContext("norm") as context:
    ...     x = context.add_parameter(Spec((3,), float), "x")
    ...     total = context.apply("sum", x * x, axis=0, name="total")
    ...     graph = context.finalize(np.sqrt(total))
    """

    needs_values = False
    """Whether every tensor must carry its example, which a symbolic size lacks."""
    runs_users_code = True
    """Whether the code in its `with` block is the user's, who must not guess at a symbolic size."""

    def __init__(self, name: str = "graph") -> None:
        super().__init__()
        self.name = name
        self.parameters: list[Value] = []
        self.nodes: list[Node] = []
        self.guards: list[Node] = []
        self.captures: dict[Shaped, tuple[Value, Tensor]] = {}
        """The tensors of outer contexts that were used, and the parameters that stand for them."""
        self._names: Counter[str] = Counter()
        self._snapshots = Snapshots()
        self._constants: dict[int, Constant] = {}
        self._errstate = np.geterr()

    def __enter__(self) -> Self:
        self._outer_strictness = strict_sizes.get()
        return super().__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if strict_sizes.get() is not self._outer_strictness:
            strict_sizes.set(self._outer_strictness)
        super().__exit__(kind, error, traceback)

    def add_parameter(self, example: Array | Spec, name: str | None = None) -> Tensor:
        """Add a parameter like `example`, and return the tensor that stands for it."""
        self._require_open()
        if isinstance(example, Shaped):
            shape = tuple(Size.unknown() if length is None else length for length in example.shape)
            spec, data = Shaped(shape, example.dtype, example.weak), None
            if self.runs_users_code and is_symbolic(shape) and self in active.get():
                strict_sizes.set(True)
        else:
            data = as_operand(detach(example))
            spec = shaped(data)
        self.parameters.append(Value(spec, self._unique(name or "arg")))
        return Tensor(self, data, self.parameters[-1])

    @lenient
    def apply(self, op: str | Op, /, *inputs: Array, name: str | None = None, **attrs: Any) -> Any:
        """Apply an op, or the NumPy function of that name, and optionally name its node."""
        self._require_open()
        if name is not None and name in self._names:
            raise TracerValueError(f"the name {name!r} is already used in this graph.")
        before = len(self.nodes)
        operands = [x if type(x) is Tensor else self.constant(as_operand(x)) for x in inputs]
        if isinstance(op, str) and f"numpy.{op}" in OVERRIDES and not _is_primitive_use(op, inputs, attrs):
            result = getattr(np, op)(*operands, **attrs)
        else:
            result = dispatch(op_named(op) if isinstance(op, str) else op, operands, attrs)
        if name is not None and len(self.nodes) > before:
            node = self.nodes[-1]
            node.name = self._unique(name)
            for value, label in zip(
                node.outputs, self._output_names(node.name, node.op, len(node.outputs)), strict=True
            ):
                value.name = label
        return result

    @lenient
    def finalize(self, result: Any) -> Graph:
        """End the trace, and return the graph that computes `result`, a pytree."""
        self._require_open()
        leaves, structure = trees.flatten(result)
        graph = self.build([as_operand(leaf) for leaf in leaves]).replace(out_structure=structure)
        if self.captures:
            raise TracerValueError("this graph uses a traced value from outside it.", "Pass it in as an argument.")
        return graph

    def build(self, results: Sequence[Array]) -> Graph:
        """End the trace. The graph takes the parameters, then the captures, and returns a flat list."""
        values = tuple(self._value_of(current(result)) for result in results)
        self.close()
        captured = (value for value, _ in self.captures.values())
        return Graph((*self.parameters, *captured), tuple(self.nodes), values, self.name)

    def constant(self, data: Array) -> Tensor:
        constant = self._value_of(data)
        known = isinstance(constant, Constant) and type(data) is not Size
        return Tensor(self, constant.data if known else None, constant)  # type: ignore[attr-defined]

    def process(self, op: Op, args: Sequence[Array], attrs: Attrs) -> Any:
        inputs = tuple(map(self._value_of, args))
        values = list(map(self._example_of, args, inputs))
        if op is guard:
            return self._record_guard(inputs, values)
        if op.effect or not self.computes(op, inputs, values, attrs):
            specs = op.result_specs(inputs, attrs)
            results = [None] * len(specs)
        else:
            results = self.compute(op, values, attrs)
            results = list(map(detach, results if op.multiple else (results,)))
            specs = tuple(map(shaped, results))
        node = self._record(stand_ins.get().get(op, op), inputs, attrs, specs)
        if op.multiple:
            return tuple(Tensor(self, *pair) for pair in zip(results, node.outputs, strict=True))
        return Tensor(self, results[0], node.outputs[0])

    def computes(self, op: Op, inputs: Sequence[Value], values: list[Array], attrs: Attrs) -> bool:
        """Whether an op's results get example values as it is recorded."""
        return all(value is not None for value in values)

    def compute(self, op: Op, values: Sequence[Array], attrs: Attrs) -> Any:
        """The op's result for the example values."""
        return dispatch(op, values, attrs)

    def reveal(self, tensor: Handle, escape: str | None) -> Array:
        if escape is not None:
            self.on_escape(escape)
        if tensor._data is None:
            raise _no_value()
        value = reveal(tensor._data, escape)
        self._record(guard, (tensor._spec, self._value_of(value)), {"number": len(self.guards)}, ())
        return value

    def on_escape(self, escape: str) -> None:
        """Decide whether a value may leave the trace, under a guard that it stays the same."""
        raise TracerError(
            f"a traced value cannot leave for {escape}: the graph would hold it as a constant.",
            "Keep to NumPy calls that are traced, or make the call an op with tracer.define_op.",
        )

    def release(self, tensor: Handle) -> Array:
        if tensor._data is None:
            raise outlived(f"the trace of `{self.name}`")
        return tensor._data

    def record_effect(self, op: Op, args: Sequence[Array], **attrs: Any) -> Node:
        """Record an op that the caller runs itself. It has no results until `add_result` gives it some."""
        return self._record(op, tuple(map(self._value_of, args)), attrs, ())

    def add_result(self, node: Node, example: Array) -> Tensor:
        node.outputs += (Value(shaped(example), self._unique(f"{node.name}.{len(node.outputs)}")),)
        return Tensor(self, example, node.outputs[-1])

    def _record_guard(self, inputs: tuple[Value, ...], values: list[Array]) -> tuple[()]:
        """A guard of another graph, replayed into this one."""
        attrs = {"number": len(self.guards)}
        if all(value is not None for value in values):
            dispatch(guard, values, attrs)
        self._record(guard, inputs, attrs, ())
        return ()

    def _record(self, op: Op, inputs: tuple[Value, ...], attrs: Attrs, specs: Sequence[Shaped]) -> Node:
        if len(self.nodes) >= config.max_graph_nodes:
            raise GraphTooLarge(
                f"the trace of `{self.name}` has passed {config.max_graph_nodes:,} ops.",
                "Long loops are traced once by tracer.function or tracer.scan. Or raise config.max_graph_nodes.",
            )
        name = self._unique(op.name)
        outputs = tuple(map(Value, specs, self._output_names(name, op, len(specs))))
        state = np.geterr()
        errstate = None if state == self._errstate else {k: v for k, v in state.items() if v != self._errstate[k]}  # type: ignore[literal-required]
        node = Node(name, op, inputs, attrs, outputs, user_source(), errstate)
        self.nodes.append(node)
        if op is guard:
            self.guards.append(node)
        return node

    def _value_of(self, arg: Array) -> Value:
        if type(arg) is Tensor:
            if arg._context is self:
                return arg._spec  # type: ignore[no-any-return]
            if arg._context.level > 0:
                if arg._spec not in self.captures:
                    self.captures[arg._spec] = Value(arg._spec, self._unique("captured")), detach(arg)
                return self.captures[arg._spec][0]
            arg = arg._data
        if not isinstance(arg, np.ndarray):
            return Constant(arg)
        copy = self._snapshots.take(arg)
        if id(copy) not in self._constants:
            self._constants[id(copy)] = Constant(copy)
            self._on_constant(copy)
        return self._constants[id(copy)]

    def _on_constant(self, array: Array) -> None:
        """Learn of one more array that the graph holds."""

    def _example_of(self, arg: Array, value: Value) -> Array:
        if isinstance(value, Constant):
            valueless = type(arg) is Tensor and arg._data is None  # to meet a symbolic size, so nothing can be computed
            return None if valueless or type(value.data) is Size else value.data
        return arg._data if arg._context is self else arg

    def _unique(self, base: str) -> str:
        name = base
        while name in self._names:
            name = f"{base}_{self._names[base]}"
            self._names[base] += 1
        self._names[name] = 1
        return name

    def _output_names(self, name: str, op: Op, count: int) -> list[str]:
        return [self._unique(f"{name}.{i}") for i in range(count)] if op.multiple else [name]

    def _require_open(self) -> None:
        if self.closed:
            raise TracerError(f"the trace of `{self.name}` has ended.", "Start a new TracingContext.")


def innermost_trace() -> TracingContext | None:
    return next((c for c in reversed(active.get()) if isinstance(c, TracingContext) and not c.closed), None)


def traced_constant(data: Array) -> Array:
    """A constant as a tensor of the running trace, so that ops with symbolic sizes can be applied to it."""
    for context in reversed(active.get()):
        if isinstance(context, TracingContext) and not context.closed and not context.needs_values:
            return Tensor(context, None, context._value_of(data))
    raise outlived("a trace with symbolic sizes")


SIZE_METHODS["as_tensor"] = GRAPH_METHODS["traced_constant"] = traced_constant


def as_operand(value: Any) -> Array:
    """`value` as something that an op takes: a tensor, a scalar or a native ndarray of numbers."""
    if type(value) is Tensor or type(value) in PYTHON_DTYPES or type(value) is Size:
        return value
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
        if has_own_arithmetic(kind := class_of(value)):
            raise UntraceableError(
                f"a {kind.__name__} has arithmetic of its own, which would be lost here.",
                "Convert it to an ordinary array first, with np.asarray or .filled.",
            )
        if type(value) is Subclassed:
            return as_operand(value._bare_)
    if type(value) is not np.ndarray and has_dlpack(value):
        value = from_dlpack(value)
    elif not isinstance(value, np.ndarray | np.generic):
        refuse_random_key(value)
    array = value if isinstance(value, np.generic) else np.asarray(value)
    if array.dtype.kind not in "fciub":
        error = TracerTypeError if array.dtype.kind in "SU" else UntraceableError
        raise error(f"expected numbers, but got {type(value).__name__} of dtype {array.dtype}.")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _is_primitive_use(name: str, inputs: Sequence[Array], attrs: Attrs) -> bool:
    """Whether a call that could mean NumPy's function is in the exact form of the op of that name."""
    try:
        inspect.signature(OPS[name].infer).bind(*inputs, **attrs)
    except (KeyError, TypeError):
        return False
    return len(inputs) > 1 and OPS[name].ufunc is None


def _no_value() -> TracerError:
    return TracerError(
        "Python needs the value of a traced array that has none here (it comes from a Spec or a body's argument).",
        "Branch with tracer.cond or np.where, and loop with tracer.while_loop. Index an array in place of a list, "
        "and write x[i + np.arange(k)] for x[i : i + k].",
    )
