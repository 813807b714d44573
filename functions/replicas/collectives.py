"""`psum`, `pmean` and `all_gather`.

The second operand of each op is the replica's index, which is the first parameter of a replica's graph.
It ties the op to that graph: nothing can fold it into a constant, or cache it for other replicas.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from tracer.errors import TracerError
from tracer.functions.boundary import exported, number
from tracer.functions.replicas.lockstep import exchange
from tracer.grads.families import Linear
from tracer.grads.registry import define
from tracer.graph import Graph
from tracer.interop.lazy import lax
from tracer.op import primitive
from tracer.ops.casts import cast, item_op, strong
from tracer.ops.shapes import move_axis
from tracer.spec import PYTHON_DTYPES, Array, Spec, is_weak, shaped
from tracer.values import trees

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

define(psum_op, Linear(lambda g, _out, _x, index: psum_op(g, index), None))
define(all_gather_op, Linear(lambda g, _out, _x, index, **attrs: psum_scatter_op(g, index, **attrs), None))
define(psum_scatter_op, Linear(lambda g, _out, _x, index, **attrs: all_gather_op(g, index, **attrs), None))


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


def _over_leaves(name: str, collective: Callable[[Array, Replica], Array], tree: Any) -> Any:
    replica = enclosing.get()
    if replica is None:
        raise TracerError(f"{name} is called outside tracer.parallel.", "Call it in a function that parallel maps.")
    leaves, structure = trees.flatten(tree)
    return structure.unflatten(
        exported(collective(number(leaf, f"the argument of {name}"), replica) for leaf in leaves)
    )


def _sum(x: Array, replica: Replica) -> Array:
    if type(x) in PYTHON_DTYPES:
        return x * replica.total
    total = psum_op(cast(x, np.zeros(0, x.dtype).sum().dtype), replica.position)
    return item_op(total) if is_weak(x) else total


def _mean(x: Array, replica: Replica) -> Array:
    dtype = shaped(x).dtype
    if dtype == np.float16:
        return cast(_mean(cast(x, np.float32), replica), dtype)
    return _sum(x if dtype.kind in "fc" or is_weak(x) else cast(x, float), replica) / replica.total


def psum(x: Any) -> Any:
    """Sum each leaf of a pytree over the replicas of the enclosing `parallel`, as `np.sum` would.

    Every replica gets the result. `psum(1)` is the number of replicas, as a Python int.
    """
    return _over_leaves("psum", _sum, x)


def pmean(x: Any) -> Any:
    """Average each leaf of a pytree over the replicas of the enclosing `parallel`."""
    return _over_leaves("pmean", _mean, x)


def all_gather(x: Any) -> Any:
    """Stack each leaf of a pytree, from every replica of the enclosing `parallel`, along a new leading axis."""
    return _over_leaves("all_gather", lambda x, r: all_gather_op(strong(x), r.position, replicas=r.total), x)
