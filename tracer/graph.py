"""Function graphs: parameters, nodes in the order they run, and results."""

from __future__ import annotations

import dataclasses
import importlib.util
import os
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict, TypeVar

import numpy as np

from tracer.context import Attrs, dispatch, floor
from tracer.errors import Source, TracerValueError, blamed
from tracer.interop.guard import GuardFailed, guard
from tracer.op import Op
from tracer.settings import config
from tracer.spec import Array, Shaped, shape_of, shaped
from tracer.tensor import is_traced
from tracer.values import trees
from tracer.values.sizes import Size, bound_on, evaluate, mentions_size, names_in
from tracer.values.strictness import lenient

T = TypeVar("T")


class GraphMethods(TypedDict, total=False):
    """A graph is data. Whatever needs a trace, an engine, a file or a picture is supplied by the layers above."""

    call: Callable[..., Any]
    traced_constant: Callable[[Array], Array]
    specialise: Callable[[Graph, Mapping[str, Any]], Graph]
    save: Callable[[Graph, str | os.PathLike[str], Mapping[str, Any] | None], None]
    to_stablehlo: Callable[[Graph, str], str]
    to_text: Callable[[Graph], str]
    to_svg: Callable[[Graph, int | None], str]
    to_html: Callable[[Graph], str]
    to_dot: Callable[[Graph], str]
    stages: Callable[[Graph, str], Mapping[str, Graph]]
    numpy_source: Callable[[Graph], str]
    loop_ir: Callable[[Graph], str]
    llvm_source: Callable[[Graph, bool], str]


GRAPH_METHODS: GraphMethods = {}


class Value(Shaped):
    """A parameter, or a result of a node."""

    __slots__ = ("name",)

    def __init__(self, spec: Shaped, name: str) -> None:
        self.shape, self.dtype, self.weak, self.name = spec.shape, spec.dtype, spec.weak, name

    def __repr__(self) -> str:
        return f"{self.name}: {self}"


class Constant(Value):
    """A value fixed at tracing: an array that no one else holds, a scalar or a symbolic size."""

    __slots__ = ("data",)

    def __init__(self, data: Array) -> None:
        super().__init__(shaped(data), "constant")
        self.data = data


@dataclass(eq=False, slots=True)
class Node:
    """One use of an op. `errstate` holds what `np.errstate` had changed around it."""

    name: str
    op: Op
    inputs: tuple[Value, ...]
    attrs: Attrs
    outputs: tuple[Value, ...]
    source: Source | None = None
    errstate: dict[str, Any] | None = None

    @property
    def may_raise(self) -> bool:
        return self.traps_floats or bool(self.asked(self.op.raises))

    @property
    def traps_floats(self) -> bool:
        return self.errstate is not None and "raise" in self.errstate.values()

    @property
    def subgraphs(self) -> list[Graph]:
        return graphs_in(self.attrs)

    @property
    def size_names(self) -> set[str]:
        values = (*self.inputs, *self.outputs)
        if not self.attrs and not any(Size in map(type, (*x.shape, getattr(x, "data", 0))) for x in values):
            return set()
        mentions = (*self.attrs.values(), *(x.shape for x in values), *(x.data for x in values if type(x) is Constant))
        names = names_in(mentions) if mentions_size(mentions) else set()
        for inner in self.subgraphs:
            names |= inner.size_names - names_in(tuple(x.attrs["size"] for x in inner.nodes if x.op.name == "measure"))
        return names

    def asked(self, trait: T | Callable[..., T]) -> T:
        """A trait of the op, as it is for this node."""
        return trait(*self.inputs, **self.attrs) if callable(trait) else trait

    def replace(self, **changes: Any) -> Node:
        return dataclasses.replace(self, **changes)


@dataclass(eq=False, repr=False)
class Graph:
    """A traced function. Call it like the original, differentiate it, or use it in another trace.

    `in_structure` is the pytree structure of the tuple of arguments, and `out_structure` that of
    the result. `statics` holds, by leaf position, the arguments that were fixed at tracing.
    """

    parameters: tuple[Value, ...]
    nodes: tuple[Node, ...]
    results: tuple[Value, ...]
    name: str = "graph"
    in_structure: trees.Structure | None = None
    out_structure: trees.Structure | None = None
    statics: Mapping[int, Any] = field(default_factory=dict)
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __call__(self, *args: Any) -> Any:
        return GRAPH_METHODS["call"](self, *args)

    def replace(self, **changes: Any) -> Graph:
        return dataclasses.replace(self, **changes)

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Something made from this graph, such as its gradient or its executable, kept for reuse."""
        key = (key, config.epoch)
        found: T | None = self._derived.get(key)
        if found is None:
            if len(self._derived) >= config.cache_size:
                self._derived.clear()
            found = self._derived[key] = make()
        return found

    def if_derived(self, key: Hashable) -> Any:
        return self._derived.get((key, config.epoch))

    def walk(self) -> Iterator[Node]:
        """Every node, including those of subgraphs."""
        for node in self.nodes:
            yield node
            for attr in node.attrs.values():
                if isinstance(attr, Graph):
                    yield from attr.walk()

    def applies(self, names: Container[str]) -> bool:
        return any(node.op.name in names for node in self.walk())

    @lenient
    def interpret(self, args: Sequence[Array], lengths: Mapping[str, Any] | None = None) -> list[Array]:
        """Dispatch each op in turn on flat arguments, which may be tensors of any context.
        `lengths` gives values to symbolic sizes."""
        values: dict[Value, Array] = dict(zip(self.parameters, args, strict=True))

        def read(value: Value) -> Array:
            if type(value) is not Constant:
                return values[value]
            if type(value.data) is not Size:
                return value.data
            length = evaluate(value.data, lengths or {})
            return length.as_tensor() if type(length) is Size else length

        last_uses = self.derived("last uses", self.last_uses)
        sized = self._sized_nodes()
        outer = blamed.get()
        try:
            for node, dead in zip(self.nodes, last_uses, strict=True):
                blamed.set(_inherit(node.source, outer))
                attrs = {k: _sized(v, lengths) for k, v in node.attrs.items()} if lengths else node.attrs
                inputs = [read(value) for value in node.inputs]
                if node in sized and _is_sized(node, attrs, lengths or {}):
                    inputs = [x if is_traced(x) else GRAPH_METHODS["traced_constant"](x) for x in inputs]
                body = floor.get() if node.op.effect else None  # it is recorded there even if no input is traced
                apply = dispatch if body is None else body.process
                if node.errstate:
                    with np.errstate(**node.errstate):
                        result = apply(node.op, inputs, attrs)
                else:
                    result = apply(node.op, inputs, attrs)
                values.update(zip(node.outputs, result if node.op.multiple else (result,), strict=True))
                if lengths:
                    _check_assumed_shapes(node, values, lengths)
                for value in dead:
                    del values[value]
        except GuardFailed as failure:
            raise GuardFailed(node.attrs["number"] if node.op is guard else failure.number) from None
        finally:
            blamed.set(outer)
        return [read(value) for value in self.results]

    @property
    def is_symbolic(self) -> bool:
        """Whether the graph needs the length of some symbolic size to run."""
        return any(bound_on(name) is None for name in self.size_names)

    @property
    def is_ragged(self) -> bool:
        """Whether some of its own values have a measured size, which changes from trip to trip."""
        return any(bound_on(name) is not None for name in self.size_names)

    @property
    def size_names(self) -> set[str]:
        """The symbolic sizes that it mentions at any depth, less those that are measured within its subgraphs."""

        def find() -> set[str]:
            names = names_in(tuple((x.shape, getattr(x, "data", 0)) for x in (*self.parameters, *self.results)))
            return names.union(*(node.size_names for node in self.nodes))

        return self.derived("size names", find)

    def _sized_nodes(self) -> set[Node]:
        return self.derived("sized", lambda: {node for node in self.nodes if _is_sized(node, node.attrs, {})})

    def last_uses(self) -> list[list[Value]]:
        """For each node, the values that are not needed after it."""
        seen = set(self.results)
        dying: list[list[Value]] = []
        for node in reversed(self.nodes):
            used = dict.fromkeys((*node.inputs, *node.outputs))
            dying.append([value for value in used if value not in seen and type(value) is not Constant])
            seen.update(used)
        return dying[::-1]

    def save(self, url: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write this graph to a path or an fsspec URL, for `tracer.load_graph`. Like `tracer.save`, it is atomic."""
        GRAPH_METHODS["save"](self, url, storage_options)

    def to_stablehlo(self, platform: str = "cpu") -> str:
        """This graph as the text of a StableHLO module, for `"cpu"`, `"cuda"`, `"rocm"` or `"tpu"`.

        Its `main` takes the flat parameters, and gives the flat results and then an int32 status:
        0 if they hold, n + 1 if guard n failed, and -1 if NumPy would raise or answer otherwise.
        """
        return GRAPH_METHODS["to_stablehlo"](self, platform)

    def __str__(self) -> str:
        return GRAPH_METHODS["to_text"](self)

    __repr__ = __str__

    def to_svg(self, max_boxes: int | None = 40) -> str:
        """A picture of the graph. Past `max_boxes` ops, it folds them by source line. Needs the `pictures` extra."""
        return GRAPH_METHODS["to_svg"](self, max_boxes)

    def to_dot(self) -> str:
        """The whole graph in Graphviz's DOT language, with a cluster for each subgraph."""
        return GRAPH_METHODS["to_dot"](self)

    def stages(self, engine: str = "graph") -> Mapping[str, Graph]:
        """This graph as `"traced"`, then, by the name of each pass that runs for `engine`, as that pass leaves it."""
        return GRAPH_METHODS["stages"](self, engine)

    def numpy_source(self) -> str:
        """The Python that the `graph` engine generates and runs."""
        return GRAPH_METHODS["numpy_source"](self)

    def loop_ir(self) -> str:
        """The loops that the `native` engine makes of this graph, fused and spread over lanes and threads."""
        return GRAPH_METHODS["loop_ir"](self)

    def llvm_source(self, optimised: bool = False) -> str:
        """The LLVM modules that the `native` engine compiles: as it writes them, or as LLVM's passes leave them."""
        return GRAPH_METHODS["llvm_source"](self, optimised)

    def _repr_svg_(self) -> str | None:
        return self.to_svg() if _can_draw() else None

    def _repr_html_(self) -> str | None:
        return GRAPH_METHODS["to_html"](self) if _can_draw() else None


def graphs_in(attrs: Attrs) -> list[Graph]:
    """The graphs that an op holds: the body of a loop, the arms of a branch."""
    return [attr for attr in attrs.values() if isinstance(attr, Graph)]


def _can_draw() -> bool:
    """Without the `pictures` extra, a notebook shows the text."""
    return importlib.util.find_spec("fast_sugiyama") is not None


def _check_assumed_shapes(node: Node, values: Mapping[Value, Array], lengths: Mapping[str, Any]) -> None:
    """Shape rules take a symbolic size to be large: `x[:2]` has two elements."""
    for value in node.outputs:
        if evaluate(value.shape, lengths) != shape_of(values[value]):
            raise TracerValueError(
                f"this line was traced to give shape {value.shape}, but with sizes {dict(lengths)} "
                f"it gives {shape_of(values[value])}.",
                "Trace with fixed sizes for arguments this small.",
            )


def _is_sized(node: Node, attrs: Attrs, lengths: Mapping[str, Any]) -> bool:
    """Whether an op needs a length that is still unknown, and so cannot run on constants."""
    if any(inner.is_symbolic for inner in graphs_in(attrs)):
        return True
    return mentions_size((*attrs.values(), *(evaluate(value.shape, lengths) for value in node.outputs)))


def _inherit(source: Source | None, outer: Source | None) -> Source | None:
    return source._replace(backward=True) if source and outer and outer.backward else source or outer


def _sized(attr: Any, lengths: Mapping[str, Any]) -> Any:
    return GRAPH_METHODS["specialise"](attr, lengths) if isinstance(attr, Graph) else evaluate(attr, lengths)
