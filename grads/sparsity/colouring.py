"""The entries of a sparse derivative, from few products.

Columns that share no row get one *colour*, and one product gives them all. A few dense rows would force a colour for
each column, so they are set apart: they come from products of the other kind, or in a Hessian from its symmetry.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.grads.cotangents import conjugated, split
from tracer.grads.families import Slot
from tracer.grads.sparsity.closure import Matrix, TooDense
from tracer.grads.tape import TapeContext
from tracer.ops.primitives.batching import map_flat
from tracer.ops.primitives.casts import cast
from tracer.ops.primitives.indexing import ARRAY, getitem_op, traced_iota
from tracer.ops.primitives.shapes import broadcast, filled, reshape
from tracer.settings import MACHINE_MEMORY
from tracer.spec import Array, Shaped, is_inexact, shaped

_REVERSE_COST = 1.5  # of a product, against one in forward mode


class Plan(NamedTuple):
    pattern: Matrix
    of_columns: Any
    """The colour of each column, or -1 for one that forward mode leaves out."""
    of_rows: Any
    """The same for reverse mode."""
    places: Any
    """Where each entry lies in the forward products followed by the reverse ones, all in a row."""

    @property
    def products(self) -> tuple[int, int]:
        return _count(self.of_columns), _count(self.of_rows)


def _count(colours: Any) -> int:
    return int(colours.max(initial=-1)) + 1


def rows_of(pattern: Matrix) -> Any:
    return np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))


def _colours(pattern: Matrix, wanted: Any = True) -> Any:
    """Greedy, in the columns' own order, which suits grids. SciPy does this for its own finite differences."""
    used = np.flatnonzero((np.bincount(pattern.indices, minlength=pattern.shape[1]) > 0) & wanted)
    colours = np.full(pattern.shape[1], -1)
    if used.size:
        group_columns = importlib.import_module("scipy.optimize._numdiff").group_columns
        colours[used] = group_columns(pattern[:, used], np.arange(used.size))
    return colours


def _dense_rows(counts: Any, apart: float, rest: float) -> tuple[float, Any]:
    """The rows to set apart, and the least that this costs. Those take `apart` each, and a column takes `rest`."""
    longest = np.append(np.sort(counts)[::-1], [0])
    costs = apart * np.arange(len(longest)) + rest * longest
    # The colours may be far more than the longest row. A second kind of product has to be clearly better.
    best = int(np.argmin(costs)) if 1.5 * costs.min() < costs[0] else 0
    return costs[best], counts > longest[best]


def jacobian_plan(pattern: Matrix, is_forward: bool | None = None) -> Plan:
    """By default it takes either mode, or both."""
    (pattern := pattern.tocsr()).sort_indices()
    (m, n), rows, columns = pattern.shape, rows_of(pattern), pattern.indices
    by_columns, dense_rows = _dense_rows(np.diff(pattern.indptr), _REVERSE_COST, 1)
    by_rows, dense_columns = _dense_rows(np.bincount(columns, minlength=n), 1, _REVERSE_COST)
    if is_forward is not None:
        by_columns, dense_rows = -1, np.full(m, not is_forward)
    if by_columns <= by_rows:
        is_reverse = dense_rows[rows]
        of_columns, of_rows = _colours(pattern[~dense_rows]), _colours(pattern.T.tocsr(), dense_rows)
    else:
        is_reverse = ~dense_columns[columns]
        of_columns, of_rows = _colours(pattern, dense_columns), _colours(pattern.T.tocsr()[~dense_columns])
    backward = _count(of_columns) * m + of_rows[rows] * n + columns
    return Plan(pattern, of_columns, of_rows, np.where(is_reverse, backward, of_columns[columns] * m + rows))


def hessian_plan(pattern: Matrix) -> Plan:
    """A dense row is read from its column. Each entry is read just where its mirror image is, so the two are equal."""
    (pattern := pattern.tocsr()).sort_indices()
    n, rows, columns = pattern.shape[0], rows_of(pattern), pattern.indices
    is_dense = _dense_rows(np.diff(pattern.indptr), 1, 1)[1]
    colours = _colours(pattern[~is_dense], ~is_dense)
    colours = np.where(is_dense, _count(colours) + _colours(pattern, is_dense), colours)
    is_mirrored = np.where(is_dense[rows] == is_dense[columns], rows < columns, is_dense[rows])
    rows, columns = np.where(is_mirrored, columns, rows), np.where(is_mirrored, rows, columns)
    return Plan(pattern, colours, np.full(n, -1), colours[columns] * n + rows)


def _products(linear: Any, colours: Any, given: Sequence[Shaped], found: Sequence[Shaped], dtype: Any) -> list[Array]:
    """A linear map applied to the sum of each colour's unit vectors, in a row."""
    if not (count := _count(colours)):
        return []
    seeds, start, each = [], 0, cast(traced_iota(count), np.min_scalar_type(-count - 1))
    for spec in given:
        own = colours[start : (start := start + spec.size)].astype(each.dtype).reshape(spec.shape)
        # Comparing a byte in the graph is cheaper than reading a constant float.
        seeds.append(cast(each.reshape(-1, *(1,) * spec.ndim) == own, spec.dtype if is_inexact(spec.dtype) else float))

    def in_a_row(*vectors: Array) -> list[Array]:
        parts = zip(linear(vectors), found, strict=True)
        full = [
            filled(y.shape, 0, dtype) if x is None else broadcast(cast(split(x)[0], dtype), y.shape) for x, y in parts
        ]
        return [np.concatenate([reshape(x, (x.size,)) for x in full]) if len(full) > 1 else full[0]]

    products = map_flat(in_a_row, seeds, [True] * len(seeds))[0]
    return [reshape(products, (products.size,))]


def entries_of(plan: Plan, tape: TapeContext, slots: Sequence[Slot], outputs: Sequence[Array]) -> Array:
    specs = list(map(shaped, outputs))
    dtype = np.result_type(*(x.dtype for x in (*slots, *specs) if is_inexact(x.dtype)), np.float16)
    if (count := sum(plan.products)) * sum(plan.pattern.shape) * 2 * dtype.itemsize > MACHINE_MEMORY:
        raise TooDense(
            f"this derivative needs {count:,} products, which do not fit in memory.", "Use tracer.jvp or tracer.vjp."
        )
    parts = _products(lambda xs: tape.forward(slots, xs, outputs), plan.of_columns, slots, specs, dtype)
    rows = _products(lambda gs: tape.backward(outputs, gs, slots, keep=True), plan.of_rows, specs, slots, dtype)
    parts += map(conjugated, rows)
    if not parts:
        return np.zeros(0, dtype)
    return getitem_op(np.concatenate(parts) if len(parts) > 1 else parts[0], plan.places, index=(ARRAY,))
