"""The ops that sort, partition and search."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.lazy import jnp
from tracer.op import Checked, Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.casts import promoted
from tracer.ops.primitives.families import stacked
from tracer.ops.primitives.indexing import ARRAY, getitem_op, iota, setitem_op
from tracer.ops.primitives.shapes import batch_leading, flattened, reshape, with_trailing_axes, zeros_for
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
    return [indices if i == axis else with_trailing_axes(iota(n), x.ndim - 1 - i) for i, n in enumerate(x.shape)]


def picked(x: Array, indices: Array, axis: int) -> Array:
    """The elements at `indices` in each lane of `x` along an axis."""
    return getitem_op(x, *_positions(x, indices, axis), index=(ARRAY,) * x.ndim)


def ranks(order: Array, axis: int) -> Array:
    """The inverse of each permutation along an axis."""
    places = with_trailing_axes(iota(order.shape[axis]), order.ndim - 1 - axis)
    return setitem_op(zeros_for(order), places, *_positions(order, order, axis), index=(ARRAY,) * order.ndim)


def stable_order(x: Array, axis: int = 0) -> Array:
    return argsort_op(x, axis=axis, kind="stable")


def insertion_points(table: Array, values: Array, side: str) -> Array:
    """`np.searchsorted`, for arrays."""
    table, values = promoted([table, values])
    return reshape(searchsorted_op(table, flattened(values), side=side), values.shape)


def _unsorted_order(x: Array, distinct: Array, *, equal_nan: bool, axis: int | None = None) -> Array:
    found = np.unique(x, axis=axis, equal_nan=equal_nan, sorted=False)
    return np.argsort(np.argsort(found, stable=True))


# With `sorted=False` NumPy may give the order of its hash table, which only NumPy can tell.
unsorted_order_op = primitive(
    "unsorted_order", _unsorted_order, infer=lambda x, distinct, **_: Spec(distinct.shape, np.intp), fresh=True
)
