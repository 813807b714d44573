"""Sorting, partitioning and searching.

How a partition or an unstable sort arranges its elements is particular to NumPy's build and the CPU,
so those ops have no lowering: XLA calls NumPy for them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.op import Op
from tracer.ops.primitives import sorting
from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.indexing import span
from tracer.ops.primitives.shapes import broadcast, flattened, move_axis, one_axis
from tracer.ops.primitives.validity import insist
from tracer.spec import Array


def _with_axis(a: Any, axis: Any) -> tuple[Array, int]:
    x = asarray(a)
    return (flattened(x), 0) if axis is None else (x, one_axis(axis, x.ndim))


def _direction(descending: Any) -> dict[str, Any]:
    """The keyword only where it was given, because older releases of NumPy lack it."""
    return {} if descending is ... else {"descending": None if descending is None else bool(descending)}


def _algorithm(kind: Any, stable: Any, descending: Any) -> dict[str, Any]:
    np.sort(np.empty(0), kind=kind, stable=stable, **_direction(descending))  # raises NumPy's own error
    if descending is not ... and descending:  # which NumPy does not take along with a kind
        return {"kind": None, "stable": bool(stable), "descending": True}
    name = str(kind or "quicksort").lower()
    return {"kind": "stable" if stable or name[0] in "ms" else name}


@implements("numpy.sort")
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = ...) -> Array:
    x, axis = _with_axis(a, axis)
    return sorting.sort_op(x, axis=axis, **_algorithm(kind, stable, descending))


@implements("numpy.argsort")
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = ...) -> Array:
    x, axis = _with_axis(a, axis if asarray(a).ndim else None)
    return sorting.argsort_op(x, axis=axis, **_algorithm(kind, stable, descending))


@implements("numpy.sort_complex")
def _sort_complex(a: Any) -> Array:
    x = _sort(a)
    return cast(x, np.sort_complex(np.ones(1, x.dtype)).dtype)


def _partitioning(op: Op) -> Callable[..., Array]:
    def form(a: Any, kth: Any, axis: Any = -1, *, descending: Any = ...) -> Array:
        x, axis = _with_axis(a, axis)
        places = tuple(map(operator.index, kth if np.ndim(kth) else [kth]))
        length = x.shape[axis]
        for k in places:
            if type(length) is int and x.size != 0 and not -length <= k < length:
                raise ValueError(f"kth(={k}) out of bounds ({length})")
        return op(x, kth=places, axis=axis, **_direction(descending))

    return form


implements("numpy.partition")(_partitioning(sorting.partition_op))
_argpartition = implements("numpy.argpartition")(_partitioning(sorting.argpartition_op))


@implements("numpy.top_k")
def _top_k(a: Any, k: Any, /, *, axis: Any = -1, mode: str = "largest", sorted: Any = True) -> tuple[Array, Array]:
    k = operator.index(k)
    if k < 0:
        raise ValueError(f"k must not be negative, but is {k}")
    if mode not in ("largest", "smallest"):
        raise ValueError(f"mode must be 'largest' or 'smallest', not {mode!r}")
    x, axis = _with_axis(a, axis)
    descending = mode == "largest"
    order = _argpartition(x, max(k - 1, 0), axis, descending=descending)
    places = span(order, axis, stop=k)
    if sorted:
        places = sorting.picked(places, _argsort(sorting.picked(x, places, axis), axis, descending=descending), axis)
    return sorting.picked(x, places, axis), places


@implements("numpy.lexsort")
def _lexsort(keys: Any, axis: int = -1) -> Array:
    groups = [asarray(key)[None] for key in keys] if isinstance(keys, list | tuple) else [asarray(keys)]
    if not groups or not groups[0].ndim or groups[0].shape[0] == 0:
        raise TypeError("need sequence of keys with len > 0 in lexsort")
    shape = groups[0].shape[1:]
    if any(group.shape[1:] != shape for group in groups):
        raise ValueError("all keys need to be the same shape")
    if not shape and axis in (0, -1):
        return np.intp(0)
    axis = one_axis(axis, len(shape))
    return move_axis(sorting.lexsort_op(*(move_axis(group, (0, axis + 1), (-2, -1)) for group in groups)), -1, axis)


@implements("numpy.searchsorted")
def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Array:
    table = asarray(a)
    np.searchsorted(np.empty((0,) * table.ndim), 0, side)  # raises NumPy's own error
    if sorter is not None:
        if asarray(sorter).shape != table.shape:
            raise ValueError("sorter.size must equal a.size")
        table = sorting.picked(table, asarray(sorter), 0)
    return sorting.insertion_points(table, asarray(v), side)[()]


@implements("numpy.digitize")
def _digitize(x: Any, bins: Any, right: bool = False) -> Array:
    x, bins = asarray(x), asarray(bins)
    if "c" in (x.dtype.kind, bins.dtype.kind):
        raise TypeError("x and bins may not be complex")
    if bins.ndim != 1:
        raise ValueError(f"bins must have one dimension, not {bins.ndim}")
    if bins.size == 0:
        return broadcast(np.intp(0), x.shape)
    falling = bins[0] > bins[-1]
    rising = select(falling, bins[::-1], bins)
    insist(~(rising[:-1] > rising[1:]), "bins must be monotonically increasing or decreasing")
    places = sorting.insertion_points(rising, x, "left" if right else "right")
    return select(falling, bins.size - places, places)[()]
