"""A sparse matrix with traced entries: SciPy's own structure, which is static, beside an array of entries.

No format's logic is written again here. To learn where an operation moves the entries, SciPy performs it on a matrix
whose entries are their own *positions*, counted from 1. Position 0 stands for a constant zero, so SciPy drops or keeps
it as it would the real one. That also gives the result's class, shape and errors. Only a gather is left to be traced.
"""

from __future__ import annotations

import array
import copy
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tracer.interop.overrides import Unsupported
from tracer.ops.primitives.casts import asarray, cast, known
from tracer.ops.primitives.indexing import ARRAY, add_at_op, gathered
from tracer.ops.primitives.shapes import concatenate_op, filled, flattened, reshape, stack_op
from tracer.ops.primitives.sparse_factors import scipy_sparse
from tracer.spec import Array, Shape
from tracer.tensor import Tensor, detach, reveal

IN_LISTS = ("lil", "dok")
"""The formats that hold no array of entries."""
INDEX_ARRAYS = ("indices", "indptr", "coords", "offsets")


def is_sparse(value: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and issubclass(type(value), module.sparray | module.spmatrix)


def with_data(structure: Any, data: Any) -> Any:
    """A matrix like `structure`, with other entries and index arrays of its own."""
    made = copy.copy(structure)
    for name in vars(made).keys() & INDEX_ARRAYS:
        setattr(made, name, copy.deepcopy(getattr(made, name)))
    made.data = data
    return made


def has_structure(matrix: Any, other: Any) -> bool:
    names = vars(other).keys() & INDEX_ARRAYS
    return matrix.data.shape == other.data.shape and all(np.array_equal(vars(matrix)[x], vars(other)[x]) for x in names)


def static(value: Any) -> Any:
    """An argument that bears on the structure, with real values in place of tensors. The trace then guards them."""
    if type(value) is Tensor:
        return reveal(value, "the structure of a sparse matrix" if value.dtype.kind in "fc" else None)
    if type(value) is slice:
        return slice(*static((value.start, value.stop, value.step)))
    if type(value) is dict:
        return {name: static(part) for name, part in value.items()}
    return type(value)(map(static, value)) if type(value) in (list, tuple) else value


def counted(shape: Shape, start: int = 1) -> Array:
    return np.arange(start, start + math.prod(shape), dtype=float).reshape(shape)


def _counts_up(indices: Array, size: int) -> bool:
    return indices.size == size and bool(np.all(indices.ravel() == np.arange(size)))


class Pool:
    """Arrays of entries, numbered through. It only grows, so a position keeps its meaning."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)
        self.blocks: list[Array] = [np.zeros((), dtype)[()]]
        self._bounds = array.array("q", [0, 1])

    def add(self, values: Array) -> Array:
        """The positions that these values get, in their shape."""
        positions = counted(values.shape, self._bounds[-1])
        values = detach(cast(values, self.dtype))
        if (constant := known(values)) is not None:
            positions[constant == 0], values = 0, np.array(constant)[()]
        self.blocks.append(values)
        self._bounds.append(self._bounds[-1] + values.size)
        return positions

    def at(self, positions: Array) -> Array:
        """The values at these positions. It costs what it reads, however large the pool is."""
        shape, wanted = np.shape(positions), np.ravel(positions).astype(np.intp)
        if not wanted.size:
            return np.zeros(shape, self.dtype)
        bounds = np.frombuffer(self._bounds, np.int64)
        first, last = np.searchsorted(bounds, [wanted.min(), wanted.max()], "right") - 1
        if first == last:
            values, wanted = self.blocks[first], wanted - bounds[first]
        else:
            values, wanted = self._joined(wanted, bounds[first : last + 2], first)
        if values.shape and not shape:
            values = flattened(values)[int(wanted[0])]
        elif not _counts_up(wanted, values.size):
            values = gathered(flattened(values), wanted)
        return detach(reshape(values, shape)) if known(values) is None else np.array(values).reshape(shape)[()]

    def _joined(self, wanted: Array, bounds: Array, first: int) -> tuple[Array, Array]:
        """One array with all that is wanted from the blocks with these bounds, and where each is in it."""
        owners = np.searchsorted(bounds, wanted, "right") - 1
        within, offsets = wanted - bounds[owners], np.zeros(len(bounds), np.intp)
        blocks = {k: self.blocks[first + k] for k in np.flatnonzero(np.bincount(owners)).tolist()}
        scalars = [k for k, block in blocks.items() if not block.shape]
        offsets[scalars], size = np.arange(len(scalars)), len(scalars)
        parts = [stack_op(*map(blocks.pop, scalars), axis=0)] if scalars else []
        for k, block in blocks.items():
            part = flattened(block)
            if part.size > 2 * wanted.size:
                part = gathered(part, within[chosen := owners == k])
                within[chosen] = np.arange(part.size)
            parts.append(part)
            offsets[k], size = size, size + part.size
        return parts[0] if len(parts) == 1 else concatenate_op(*parts, axis=0), offsets[owners] + within


class Triplets(NamedTuple):
    entries: Array
    rows: Array
    columns: Array


class AsMatrix(NamedTuple):
    """A dense result that SciPy gives as an `np.matrix`."""

    values: Array


@dataclass(frozen=True, eq=False)
class Sparse:
    structure: Any
    """A SciPy matrix, whose own entries mean nothing. For the formats `IN_LISTS`, it is CSR."""
    data: Array
    """The entries, as the structure's `data` would hold them."""
    kind: Any
    """The class that it stands for."""
    format: str

    @staticmethod
    def like(matrix: Any, entries: Callable[[Any], Array]) -> Sparse:
        """One with the structure of a SciPy matrix, and the entries that a function gives for that structure."""
        structure = matrix.tocsr() if matrix.format in IN_LISTS else matrix
        if matrix.ndim > 2:
            raise Unsupported("a sparse array with traced entries can have at most two axes.", "Reshape it.")
        return Sparse(structure, entries(structure), type(matrix), matrix.format)

    @staticmethod
    def at(positions: Any, pool: Pool) -> Sparse:
        return Sparse.like(positions, lambda structure: pool.at(structure.data))

    @property
    def shape(self) -> Shape:
        return self.structure.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype  # type: ignore[no-any-return]

    @property
    def is_matrix(self) -> bool:
        """Whether it is of the older kind, for which `*` is the matrix product and dense results are matrices."""
        return issubclass(self.kind, scipy_sparse.spmatrix)

    def holding(self, data: Array) -> Sparse:
        return Sparse(self.structure, data, self.kind, self.format)

    def in_array(self) -> Sparse:
        """The formats `IN_LISTS` give way to CSR for most arithmetic."""
        return Sparse(self.structure, self.data, type(self.structure), self.structure.format)

    def real(self, data: Array) -> Any:
        """A SciPy matrix of this class and structure."""
        made = with_data(self.structure, data)
        return self.kind(made) if self.format in IN_LISTS else made

    def positions(self, pool: Pool | None = None) -> Any:
        return self.real((pool or Pool(self.dtype)).add(self.data))

    def triplets(self) -> Triplets:
        """The entries, less constant zeros, with their rows and columns. A vector counts as one row."""
        pool = Pool(self.dtype)
        found = with_data(self.structure, pool.add(self.data)).tocoo(copy=False)
        kept = slice(None) if found.data.all() else found.data != 0
        return Triplets(pool.at(found.data[kept]), found.row[kept], found.col[kept])

    def distinct(self) -> Sparse:
        """The same matrix with one entry for each place, so that SciPy will add up no positions."""
        if self.structure.format == "dia":
            return self
        stored = with_data(self.structure, np.ones(self.data.shape))
        merged = stored.tocsr() if stored.format == "coo" else stored
        merged.sum_duplicates()
        return self if merged.data.size == self.data.size else summed(merged.asformat(self.format), self.triplets())


def rearranged(function: Callable[..., Any], *operands: Any, dtype: Any = None) -> Any:
    """`function(*operands)`, for one that only moves the elements of sparse or dense operands."""
    operands = tuple(x if type(x) is Sparse else asarray(x) for x in operands)
    pool = Pool(np.result_type(*(x.dtype for x in operands)) if dtype is None else dtype)
    given = [x.positions(pool) if type(x) is Sparse else pool.add(x) for x in operands]
    result = function(*given)
    if not is_sparse(result):
        values = pool.at(np.asarray(result))
        return AsMatrix(values) if isinstance(result, np.matrix) else values
    source, positions = operands[0], given[0]
    if result.format not in IN_LISTS and getattr(source, "format", None) not in IN_LISTS and source.dtype == pool.dtype:
        if type(source) is Sparse:
            if result is positions:
                return source
            source, positions = source.data, positions.data
        if np.may_share_memory(result.data, positions) and _counts_up(result.data - 1, source.size):
            entries = source if source.shape == result.data.shape else np.reshape(source, result.data.shape)
            return Sparse.like(result, lambda _: entries)  # a write to the entries of either reaches both
    return Sparse.at(result, pool)


def summed(like: Any, *pieces: Triplets) -> Sparse:
    """The sum of some entries, in the structure of a SciPy matrix that has one place for each."""
    dtype = np.result_type(*(piece.entries.dtype for piece in pieces))

    def entries(structure: Any) -> Array:
        size, total = structure.data.size, None
        places = with_data(structure, counted(structure.data.shape))
        places = scipy_sparse.csr_array(places if places.ndim == 2 else places.reshape(1, -1))
        places.sort_indices()
        for values, rows, columns in (piece for piece in pieces if piece.rows.size):
            slots, values = places[rows, columns].astype(np.intp) - 1, cast(values, dtype)
            if _counts_up(slots, size):
                total = detach(values) if total is None else total + values
            else:
                total = add_at_op(filled((size,), 0, dtype) if total is None else total, values, slots, index=(ARRAY,))
        return reshape(np.zeros(size, dtype) if total is None else total, structure.data.shape)

    return Sparse.like(like, entries)


def paired(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """`function(a, b)`, for one in whose result each element is the product of one element of each."""
    pools, positions, ones = [], [], []
    for operand in (a, b):
        x = operand.distinct() if type(operand) is Sparse else asarray(operand)
        real, data = (x.real, x.data) if type(x) is Sparse else (np.asarray, x)
        pools.append(Pool(x.dtype))
        places = pools[-1].add(data)
        ones.append(real((places != 0).astype(float)))
        positions.append(real(places))
    first = Sparse.at(function(positions[0], ones[1]), pools[0])
    second = Sparse.at(function(ones[0], positions[1]), pools[1])
    return first.holding(first.data * second.data)


def converted(matrix: Sparse, function: Callable[[Any], Any], format: str) -> Sparse:
    """`function(matrix)`, which gives the same matrix in this format."""
    if matrix.format == "coo" != format:
        return summed(function(matrix.positions()), matrix.triplets())
    return rearranged(function, matrix if format in (matrix.format, "coo") else matrix.distinct())  # type: ignore[no-any-return]


def with_dtype(matrix: Sparse, dtype: Any) -> Sparse:
    return matrix if dtype is None or matrix.dtype == dtype else matrix.holding(cast(matrix.data, dtype))
