"""`psum`, `pmean` and `all_gather`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.ops.primitives.casts import cast, exported, item_op, number, strong
from tracer.ops.primitives.collectives import Replica, all_gather_op, enclosing, psum_op
from tracer.spec import PYTHON_DTYPES, Array, is_weak, shaped
from tracer.values import trees
from tracer.values.strictness import lenient


@lenient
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
