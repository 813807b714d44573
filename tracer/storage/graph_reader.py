"""A graph from its JSON document, which is not trusted.

Each node must name a built-in op, and that op's own shape rule must accept its inputs and
attributes and arrive at the recorded results. Only then are an older version's ops replaced.
"""

from __future__ import annotations

import contextlib
import inspect
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tracer.context import Attrs
from tracer.errors import Source
from tracer.graph import Constant, Graph, Node, Value
from tracer.interop.guard import guard
from tracer.op import OPS, Op
from tracer.passes.expansion import NO_MASKS
from tracer.settings import config
from tracer.spec import PYTHON_DTYPES, Array, Shaped
from tracer.storage.errors import Malformed, brief, expect
from tracer.storage.graph_writer import tame
from tracer.storage.header import dtype_named
from tracer.storage.migrations import migrated, retired_ops
from tracer.storage.structures import count_leaves, rebuild
from tracer.storage.values import decode_value
from tracer.values import trees
from tracer.values.sizes import Quotient, Size, measured

T = TypeVar("T")

MAX_SUBGRAPH_DEPTH = 32
MAX_DIVISIONS = 8  # nested within one symbolic size
_FLOAT_ERRORS = ("divide", "over", "under", "invalid")
_REACTIONS = ("ignore", "warn", "raise", "print", "call", "log")
_INTERNAL_ATTRS = {"loop": {"stacks"}, "rewind": {"stacks", "gradients"}}  # for engines, and for users' Python


def decode_graph(
    document: Any, arrays: Mapping[str, Array], version: int, like: Any = None, like_result: Any = None
) -> Graph:
    match document:
        case {"graphs": [_, *_] as graphs, "constants": list(constants), "statics": list(statics)}:
            graph = _Reader([_constant(constant, arrays) for constant in constants], version).read(graphs)
            fixed = dict(map(_static, statics))
            count = len(graph.parameters) + len(fixed)
            if any(position >= count for position in fixed):
                raise _corrupt(statics, "a list of fixed arguments")
            return graph.replace(
                statics=fixed,
                in_structure=_structure(document, "arguments", count, like),
                out_structure=_structure(document, "result", len(graph.results), like_result),
            )
    raise _corrupt(document, "a graph")


def _corrupt(encoded: Any, what: str) -> Malformed:
    return Malformed(f"it is corrupt: {brief(encoded)} is not {what}")


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _numbered(things: Sequence[T], number: Any, what: str) -> T:
    if not (_is_count(number) and number < len(things)):
        raise _corrupt(number, f"the number of {what} that is defined before it")
    return things[int(number)]


def _name(name: Any) -> str:
    if type(name) is not str or name != tame(name):
        raise _corrupt(name, "a name")
    return name


def _dtype(name: Any) -> np.dtype[Any]:
    if (dtype := dtype_named(name)).name.startswith(("bfloat", "float8")):
        raise _corrupt(name, "a dtype that ops take")
    return dtype


def _static(encoded: Any) -> tuple[int, Any]:
    match encoded:
        case [position, value] if _is_count(position):
            return position, decode_value(value)
    raise _corrupt(encoded, "a fixed argument")


def _structure(document: Any, key: str, count: int, like: Any) -> trees.Structure | None:
    if key not in document:
        return None
    if count_leaves(document[key]) != count:
        raise _corrupt(document[key], f"a tree with {count} leaves")
    return trees.flatten(rebuild(document[key], [0] * count, like))[1]


def _constant(encoded: Any, arrays: Mapping[str, Array]) -> Constant:
    match encoded:
        case {"array": str(name), "axes": list(axes), "shape": list(shape)} if name in arrays:
            _dtype(arrays[name].dtype.name)
            if all(map(_is_count, axes + shape)) and sorted(axes) == list(range(len(shape))):
                with contextlib.suppress(ValueError):
                    data = arrays[name].transpose([axes.index(axis) for axis in range(len(axes))])
                    data.flags.writeable = False
                    return Constant(data if data.shape == tuple(shape) else np.broadcast_to(data, shape))
    raise _corrupt(encoded, "a constant")


class _Reader:
    def __init__(self, constants: list[Constant], version: int) -> None:
        self._constants = constants
        self._retired = retired_ops(version)
        self._graphs: list[Graph] = []
        self._extents: dict[Graph, tuple[int, int]] = {}  # the depth and the number of nodes, with subgraphs
        self._symbols: dict[str, Size] = {}
        self._divisions = 0

    def read(self, graphs: Sequence[Any]) -> Graph:
        """The last of the graphs. The others are its subgraphs."""
        for encoded in graphs:
            self._graphs.append(self._graph(encoded))
        graph = self._graphs[-1]
        given = {n.symbol for value in graph.parameters for n in value.shape if isinstance(n, Size)}
        sizes = [node.attrs["size"] for each in self._graphs for node in each.nodes if node.op.name == "measure"]
        given |= {size.symbol for size in sizes}
        for name, size in self._symbols.items():
            if size.symbol not in given:
                raise Malformed(f"it uses the size {name}, which is not the length of any parameter or slice")
        if self._retired:
            self._measure(graph := migrated(graph))
        return graph

    def _graph(self, encoded: Any) -> Graph:
        match encoded:
            case {"name": name, "parameters": list(parameters), "nodes": list(nodes), "results": list(results)}:
                values = list(map(self._definition, parameters))
                built = tuple(self._node(node, values) for node in nodes)
                outputs = tuple(self._use(result, values) for result in results)
                graph = Graph(tuple(values[: len(parameters)]), built, outputs, _name(name))
                self._measure(graph)
                return graph
        raise _corrupt(encoded, "a graph")

    def _measure(self, graph: Graph) -> tuple[int, int]:
        """A subgraph counts at each use, since a short file could otherwise stand for an endless program."""
        if graph in self._extents:
            return self._extents[graph]
        inner = [self._measure(subgraph) for node in graph.nodes for subgraph in node.subgraphs]
        depth, nodes = 1 + max((d for d, _ in inner), default=0), len(graph.nodes) + sum(n for _, n in inner)
        if depth > MAX_SUBGRAPH_DEPTH:
            raise Malformed(f"its subgraphs are past the limit on nesting, which is {MAX_SUBGRAPH_DEPTH} deep")
        if nodes > config.max_graph_nodes:
            raise Malformed(f"it is past the limit of {config.max_graph_nodes:,} ops, config.max_graph_nodes")
        self._extents[graph] = depth, nodes
        return depth, nodes

    def _node(self, encoded: Any, values: list[Value]) -> Node:
        match encoded:
            case {"name": name, "op": str(op), "inputs": list(inputs), "attrs": dict(attrs), "outputs": list(outputs)}:
                if (known := self._retired.get(op, OPS.get(op))) is None:
                    raise Malformed(f"it uses the op {brief(op)}, which this release does not have")
                node = Node(
                    _name(name),
                    known,
                    tuple(self._use(value, values) for value in inputs),
                    {_name(key): self._attr(attr) for key, attr in attrs.items()},
                    tuple(map(self._definition, outputs)),
                    _source(encoded.get("source")),
                    _errstate(encoded.get("errstate")),
                )
                _verify(node)
                values.extend(node.outputs)
                return node
        raise _corrupt(encoded, "a node")

    def _definition(self, encoded: Any) -> Value:
        match encoded:
            case [name, dtype, list(lengths), bool(weak)] if len(lengths) <= 64 and not (weak and lengths):
                shape = tuple(decode_value(length, self._size) for length in lengths)
                if all(type(n) is Size or _is_count(n) or (isinstance(n, np.integer) and n >= 0) for n in shape):
                    return Value(Shaped(shape, _dtype(dtype), weak), _name(name))
        raise _corrupt(encoded, "a name, a dtype and a shape")

    def _use(self, encoded: Any, values: Sequence[Value]) -> Value:
        match encoded:
            case {"constant": number}:
                return _numbered(self._constants, number, "a constant")
            case {"value": value}:
                data = decode_value(value, self._size)
                if type(data) in (*PYTHON_DTYPES, Size) or isinstance(data, np.number | np.bool_):
                    return Constant(data)
                raise _corrupt(value, "a number")
        return _numbered(values, encoded, "a value")

    def _attr(self, encoded: Any) -> Any:
        match encoded:
            case ["graph", number]:
                return _numbered(self._graphs, number, "a graph")
        return decode_value(encoded, self._size)

    def _size(self, encoded: Any) -> Any:
        match encoded:
            case ["size", *terms] if len(terms) <= 256:
                return sum(map(self._term, terms))
        return None

    def _term(self, encoded: Any) -> Any:
        match encoded:
            case [int(count), *factors] if len(factors) <= 64:
                return count * math.prod(map(self._factor, factors))
        raise _corrupt(encoded, "a term of a size")

    def _factor(self, encoded: Any) -> Size:
        match encoded:
            case str(name) if name.isidentifier() or re.fullmatch(r"\?[0-9]+", name):
                if name not in self._symbols:  # an anonymous one is renamed, to differ from this process's own
                    self._symbols[name] = Size.unknown(name if name.isidentifier() else None)
                return self._symbols[name]
            case str(name) if match := re.fullmatch(r"#[0-9]+:([0-9]{1,15})", name):
                return self._symbols.setdefault(name, measured(int(match[1])))
            case [_, _]:
                if self._divisions >= MAX_DIVISIONS:
                    raise Malformed(f"a size is past the limit on nesting, which is {MAX_DIVISIONS} divisions")
                self._divisions += 1
                dividend, divisor = (decode_value(part, self._size) for part in encoded)
                self._divisions -= 1
                if type(dividend) is Size and (
                    type(divisor) is Size or (isinstance(divisor, int | np.integer) and divisor)
                ):
                    match list(getattr(quotient := dividend // divisor, "terms", ())):
                        case [(Quotient(),)]:  # one that came out even could multiply out to any number of terms
                            return quotient  # type: ignore[no-any-return]
        raise _corrupt(encoded, "a factor of a size")


def _source(encoded: Any) -> Source | None:
    match encoded:
        case None:
            return None
        case [file, line, bool(backward)] if _is_count(line):
            # In angle brackets it is no path, so no error message will quote a local file of that name.
            return Source(f"<{_name(file)}>", line, backward)
    raise _corrupt(encoded, "a line of source")


def _errstate(encoded: Any) -> dict[str, Any] | None:
    if encoded is not None:
        for error, reaction in expect(encoded, dict, "an errstate").items():
            if error not in _FLOAT_ERRORS or reaction not in _REACTIONS:
                raise _corrupt(encoded, "an errstate")
    return encoded or None


def _verify(node: Node) -> None:
    try:
        _check_call(node.op, node.inputs, node.attrs)
        with warnings.catch_warnings(action="ignore"):
            specs = [(spec.shape, spec.dtype) for spec in node.op.result_specs(node.inputs, node.attrs)]
    except ImportError:
        raise
    except Exception as error:
        raise Malformed(f"the node `{node.name}` is not a valid use of `{node.op.name}` ({error!r:.200})") from None
    # Weakness is taken as recorded: `1j * np.float64(2)` is a Python complex, which no shape rule foresees.
    if specs != [(value.shape, value.dtype) for value in node.outputs]:
        raise Malformed(f"the node `{node.name}` should give {node.outputs!r:.200}, but `{node.op.name}` does not")


def _check_call(op: Op, inputs: Sequence[Value], attrs: Attrs) -> None:
    """What a shape rule takes for granted."""
    ufunc = op.kernel if isinstance(op.kernel, np.ufunc) else op.ufunc
    if ufunc is not None:
        if attrs or len(inputs) != ufunc.nin:  # to a ufunc, one operand more is a place to write to
            raise TypeError(f"it takes {ufunc.nin} operands and no attributes")
    elif inspect.isfunction(op.kernel):
        inspect.signature(op.kernel).bind(*inputs, **attrs)
    if op is guard and not (_is_count(attrs["number"]) and attrs["number"] < 2**30):
        raise ValueError("its number is out of range")
    if internal := attrs.keys() & _INTERNAL_ATTRS.get(op.name, ()):
        raise ValueError(f"a file cannot have the attribute {min(internal)}")
    if op.name == "assume" and (attrs["reason"] == NO_MASKS or not str(attrs["reason"]).isprintable()):
        raise ValueError(f"a file cannot have the reason {brief(attrs['reason'])}")
