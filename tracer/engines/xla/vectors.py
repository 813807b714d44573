"""Which decompositions XLA may compute itself.

An eigenvector or a singular vector is settled only up to its sign, or its phase if it is complex, and each library
picks its own. So NumPy must supply the vectors, unless the signs cancel. They do in `(v * f(w)) @ v.T` and `u @ vh`,
and so in the gradient of any function of the eigenvalues or the singular values.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tracer.graph import Graph, Node, Value


class Signs(NamedTuple):
    """Says that along `axis`, counted from the end, an array is multiplied by the signs that `source` picked."""

    source: Node
    axis: int
    conjugated: bool
    length: int


# For each op, which result has the values, and the axis and conjugation of the signs in each of the others.
_EIGH = 0, {1: (-1, False)}
_DECOMPOSITIONS = {"eigh": _EIGH, "driven_eigh": _EIGH, "svd": (1, {0: (-1, False), 2: (-2, True)})}


def with_visible_signs(graph: Graph) -> set[Node]:
    """The decompositions whose choice of signs may show in the graph's results."""
    signs: dict[Value, Signs] = {}
    visible: set[Node] = set()
    for node in graph.nodes:
        given = [signs.get(value) for value in node.inputs]
        if any(given) and not _cancel(node, given):
            if (passed := _passed_on(node, given)) and node.outputs[0].shape[passed.axis] == passed.length:
                signs[node.outputs[0]] = passed
            else:
                visible.update(each.source for each in given if each)
        if node.op.name in _DECOMPOSITIONS:
            values, vectors = _DECOMPOSITIONS[node.op.name]
            for position, (axis, conjugated) in vectors.items():
                signs[node.outputs[position]] = Signs(node, axis, conjugated, node.outputs[values].shape[-1])
    return visible | {signs[value].source for value in graph.results if value in signs}


def _cancel(node: Node, given: Sequence[Signs | None]) -> bool:
    """Whether this is a product that meets each sign with its conjugate."""
    if node.op.name != "matmul" or not (left := given[0]) or not (right := given[1]):
        return False
    are_opposed = left.conjugated != right.conjugated or left.source.inputs[0].dtype.kind != "c"
    are_summed = (left.axis, right.axis) == (-1, -2) and node.inputs[0].shape[-1] == left.length
    return left.source is right.source and are_opposed and are_summed


def _passed_on(node: Node, given: Sequence[Signs | None]) -> Signs | None:
    """The signs of the result, if it has those of one operand."""
    match node.op.name, given:
        case "conjugate", [Signs() as signs]:
            return signs._replace(conjugated=not signs.conjugated)
        case ("multiply" | "divide", [Signs() as signs, None]) | ("multiply", [None, Signs() as signs]):
            return signs
        case "transpose", [Signs() as signs]:  # of each matrix: the stack must stay as it is
            *stack, last_but_one, last = node.attrs["axes"]
            swaps = stack == list(range(len(stack))) and last_but_one > last
            return signs._replace(axis=-3 - signs.axis) if swaps else None
        case "getitem", [Signs() as signs]:  # the leading vectors of a full basis
            index = node.attrs["index"]
            leading = all(part is ... or (type(part) is slice and part == slice(part.stop)) for part in index)
            return signs if leading and node.outputs[0].shape[:-2] == node.inputs[0].shape[:-2] else None
    return None
