"""Sorting, partitioning and searching.

How a partition or an unstable sort arranges its elements is particular to NumPy's build and the CPU,
so those ops have no lowering: XLA calls NumPy for them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.lazy import jnp
from tracer.interop.overrides import implements
from tracer.op import Checked, Op, primitive
from tracer.ops.axes import one_axis
from tracer.ops.casts import asarray, cast, promoted
from tracer.ops.elementwise import select
from tracer.ops.families import stacked
from tracer.ops.indexing import getitem_op, iota, setitem_op
from tracer.ops.shapes import batch_leading, broadcast, move_axis, reshape, zeros_for
from tracer.ops.subscripts import ARRAY
from tracer.ops.validity import insist
from tracer.spec import Array, Shaped, Spec

_MOST_XLA_KEYS = 16  # each key lengthens the comparison that XLA compiles


def _ordering(function: Callable[..., Array], dtype: Any = None, xla: Callable[..., Any] | None = None) -> Op:
    def infer(x: Shaped, **attrs: Any) -> Spec:
        return Spec(x.shape, dtype or x.dtype)

    return primitive(function.__name__, function, infer=infer, batch=batch_leading, xla=xla, fresh=True)


def _lower_sort(x: Array, *, axis: int, kind: str | None, descending: bool = False, stable: bool = False) -> Any:
    return NotImplemented if x.dtype.kind == "c" or descending else jnp.sort(x, axis)


def _lower_argsort(x: Array, *, axis: int, kind: str | None, descending: bool = False, stable: bool = False) -> Any:
    return NotImplemented if x.dtype.kind == "c" or kind != "stable" else jnp.argsort(x, axis)


sort_op = _ordering(np.sort, xla=_lower_sort)
argsort_op = _ordering(np.argsort, np.intp, _lower_argsort)
partition_op = _ordering(np.partition)
argpartition_op = _ordering(np.argpartition, np.intp)


def _each_key(groups: tuple[Array, ...]) -> list[Array]:
    return [group[..., i, :] for group in groups for i in range(group.shape[-2])]


def _lower_lexsort(*groups: Array) -> Any:
    if any(group.dtype.kind == "c" or group.shape[-2] > _MOST_XLA_KEYS for group in groups):
        return NotImplemented
    return jnp.lexsort(_each_key(groups))


lexsort_op = primitive(
    "lexsort",
    lambda *groups: np.lexsort(_each_key(groups)),
    infer=lambda first, *_: Spec((*first.shape[:-2], first.shape[-1]), np.intp),
    batch=batch_leading,
    xla=_lower_lexsort,
    fresh=True,
)
"""Sorts along the last axis. Each operand holds keys of one dtype, along the axis before that."""


def _search(table: Array, values: Array, *, side: Any) -> Array:
    if table.ndim == 1:
        return table.searchsorted(values, side)
    search = np.vectorize(lambda row, v: row.searchsorted(v, side), [np.intp], signature="(n),(m)->(m)")
    return search(table, values)


def _lower_search(table: Array, values: Array, *, side: str) -> Any:
    if table.dtype.kind in "bc":
        return NotImplemented
    search = jnp.vectorize(lambda row, v: jnp.searchsorted(row, v, side), signature="(n),(m)->(m)")
    before, after = table[..., :-1], table[..., 1:]
    # In a table that is out of order, the answer depends on the path that the search takes.
    return Checked(search(table, values), ~((before <= after) | jnp.isnan(after)))


searchsorted_op = stacked("searchsorted", _search, "(n),(m)->(m)", xla=_lower_search)


def _positions(x: Array, indices: Array, axis: int) -> list[Array]:
    return [indices if i == axis else reshape(iota(n), (n, *(1,) * (x.ndim - 1 - i))) for i, n in enumerate(x.shape)]


def picked(x: Array, indices: Array, axis: int) -> Array:
    """The elements at `indices` in each lane of `x` along an axis."""
    return getitem_op(x, *_positions(x, indices, axis), index=(ARRAY,) * x.ndim)


def ranks(order: Array, axis: int) -> Array:
    """The inverse of each permutation along an axis."""
    n = order.shape[axis]
    places = reshape(iota(n), (n, *(1,) * (order.ndim - 1 - axis)))
    return setitem_op(zeros_for(order), places, *_positions(order, order, axis), index=(ARRAY,) * order.ndim)


def stable_order(x: Array, axis: int = 0) -> Array:
    return argsort_op(x, axis=axis, kind="stable")


def insertion_points(table: Array, values: Array, side: str) -> Array:
    """`np.searchsorted`, for arrays."""
    table, values = promoted([table, values])
    return reshape(searchsorted_op(table, reshape(values, (values.size,)), side=side), values.shape)


def _with_axis(a: Any, axis: Any) -> tuple[Array, int]:
    x = asarray(a)
    return (reshape(x, (x.size,)), 0) if axis is None else (x, one_axis(axis, x.ndim))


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
    return sort_op(x, axis=axis, **_algorithm(kind, stable, descending))


@implements("numpy.argsort")
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = ...) -> Array:
    x, axis = _with_axis(a, axis if asarray(a).ndim else None)
    return argsort_op(x, axis=axis, **_algorithm(kind, stable, descending))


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


implements("numpy.partition")(_partitioning(partition_op))
_argpartition = implements("numpy.argpartition")(_partitioning(argpartition_op))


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
    places = getitem_op(order, index=(*(slice(None),) * axis, slice(k)))
    if sorted:
        places = picked(places, _argsort(picked(x, places, axis), axis, descending=descending), axis)
    return picked(x, places, axis), places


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
    return move_axis(lexsort_op(*(move_axis(group, (0, axis + 1), (-2, -1)) for group in groups)), -1, axis)


@implements("numpy.searchsorted")
def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Array:
    table = asarray(a)
    np.searchsorted(np.empty((0,) * table.ndim), 0, side)  # raises NumPy's own error
    if sorter is not None:
        if asarray(sorter).shape != table.shape:
            raise ValueError("sorter.size must equal a.size")
        table = picked(table, asarray(sorter), 0)
    return insertion_points(table, asarray(v), side)[()]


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
    places = insertion_points(rising, x, "left" if right else "right")
    return select(falling, bins.size - places, places)[()]
