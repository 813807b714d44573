"""The ops that join replicas.

The second operand of each op is the replica's index, which is the first parameter of a replica's graph.
It ties the op to that graph: nothing can fold it into a constant, or cache it for other replicas.
"""

from __future__ import annotations

import functools
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from tracer.graph import Graph
from tracer.interop.lazy import lax
from tracer.ops.primitives import primitive
from tracer.ops.primitives.lockstep import exchange
from tracer.ops.primitives.shapes import move_axis
from tracer.spec import Array, Spec

AXIS = "replicas"


class Replica(NamedTuple):
    position: Array
    total: int


enclosing: ContextVar[Replica | None] = ContextVar("enclosing replica", default=None)
"""The replica that is being traced."""


def _added(values: list[Array]) -> Array:
    return functools.reduce(np.add, values)


def _stacked(values: list[Array]) -> Array:
    return np.stack(values)


psum_op = primitive(
    "psum",
    lambda x, index: exchange(index, _added, x),
    infer=lambda x, index: Spec(x.shape, x.dtype),
    batch=lambda op, _, x, index: op(x, index),
    xla=lambda x, index: lax.psum(x, AXIS),
)
all_gather_op = primitive(
    "all_gather",
    lambda x, index, *, replicas: exchange(index, _stacked, x),
    infer=lambda x, index, *, replicas: Spec((replicas, *x.shape), x.dtype),
    batch=lambda op, _, x, index, *, replicas: move_axis(op(x, index, replicas=replicas), 0, 1),
    xla=lambda x, index, *, replicas: lax.all_gather(x, AXIS),
)
# Each replica's own row of the sum: the transpose of `all_gather`.
psum_scatter_op = primitive(
    "psum_scatter",
    lambda x, index, *, replicas: exchange(index, _added, x)[index],
    infer=lambda x, index, *, replicas: Spec(x.shape[1:], x.dtype),
    batch=lambda op, _, x, index, *, replicas: op(move_axis(x, 0, 1), index, replicas=replicas),
    xla=lambda x, index, *, replicas: lax.psum_scatter(x, AXIS),
)
COLLECTIVES = frozenset({psum_op, all_gather_op, psum_scatter_op})


def communicates(graph: Graph) -> bool:
    """Whether a graph has a collective that joins the replicas around it."""

    def search() -> bool:
        inner = (attr for node in graph.nodes for key, attr in node.attrs.items() if key != "replica")
        return any(node.op in COLLECTIVES for node in graph.nodes) or any(
            communicates(attr) for attr in inner if isinstance(attr, Graph)
        )

    return graph.derived("communicates", search)


def failed_together(failed: Array, *graphs: Graph) -> Array:
    """XLA's flag for ending a loop early. A replica that left alone would leave the others waiting."""
    if isinstance(failed, np.bool_) or not any(map(communicates, graphs)):
        return failed
    return lax.pmax(failed.astype(np.int32), AXIS) > 0
