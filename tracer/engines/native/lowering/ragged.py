"""Arrays whose lengths are measured as a loop runs. Each has room for its greatest, and loops over it stop early."""

from __future__ import annotations

from typing import Any

from tracer.graph import Constant, Graph, Node, Value
from tracer.spec import Shaped
from tracer.values.sizes import Size, at_most


class Extent(int):
    """The bound on a measured size. Its `name` is `None` if it is only an expression in such sizes."""

    name: str | None

    def __new__(cls, size: Size) -> Extent:
        made = super().__new__(cls, max(at_most(size), 2))
        made.name = size.symbol.name if size.symbol else None
        return made


def is_ragged(shape: tuple[int, ...]) -> bool:
    return Extent in map(type, shape)


def extents_in(node: Node) -> list[Extent]:
    return [n for x in (*node.inputs, *node.outputs) for n in (*x.shape, getattr(x, "data", 0)) if type(n) is Extent]


def _converted(thing: Any) -> Any:
    if type(thing) is slice:
        return slice(*_converted((thing.start, thing.stop, thing.step)))
    return tuple(map(_converted, thing)) if type(thing) is tuple else Extent(thing) if type(thing) is Size else thing


def with_extents(graph: Graph) -> Graph:
    if not graph.is_ragged:
        return graph
    made: dict[Value, Value] = {}

    def value(old: Value) -> Value:
        if old not in made and isinstance(old, Constant):
            made[old] = Constant(0) if type(old.data) is Size else old
            made[old].data = _converted(old.data)  # type: ignore[attr-defined]
        elif old not in made:
            made[old] = Value(Shaped(_converted(old.shape), old.dtype, old.weak), old.name)
        return made[old]

    def node(old: Node) -> Node:
        attrs = {key: _converted(attr) for key, attr in old.attrs.items()}
        return old.replace(inputs=tuple(map(value, old.inputs)), outputs=tuple(map(value, old.outputs)), attrs=attrs)

    return Graph(tuple(map(value, graph.parameters)), tuple(map(node, graph.nodes)), tuple(map(value, graph.results)))
