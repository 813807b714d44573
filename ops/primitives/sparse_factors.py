"""SuperLU's factors of sparse matrices, and a memory of the latest ones.

A graph holds only arrays, so a solve cannot hand its factors to the next. It finds them again by the matrix's content:
one factorisation then serves the adjoint, and all the steps of a loop, on any engine.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from tracer.interop.lazy import LazyModule
from tracer.spec import Array
from tracer.values.snapshots import frozen_copy, same_bytes

scipy_sparse, sparse_linalg = LazyModule("scipy.sparse"), LazyModule("scipy.sparse.linalg")
csgraph = LazyModule("scipy.sparse.csgraph")

Settings = tuple[tuple[str, Any], ...]
"""The keywords of `splu`, with its `options` in the same form. With `incomplete`, they are those of `spilu`."""

_ORDERINGS = ("NATURAL", "MMD_ATA", "MMD_AT_PLUS_A", "COLAMD")
_ALWAYS_KEPT, _MOST_KEPT, _MOST_BYTES = 2, 16, 1 << 28
_WORTH_A_TRIAL, _FULLEST_COLUMN = 2000, 256


class _Indices:
    """An index array. A graph's constants are frozen, so each needs comparing with it only once."""

    def __init__(self, indices: Array) -> None:
        self._indices = indices if _is_frozen(indices) else frozen_copy(indices)
        self._equals = weakref.WeakValueDictionary({id(self._indices): self._indices})

    def equals(self, indices: Array) -> bool:
        if id(indices) in self._equals:
            return True
        if (is_equal := same_bytes(indices, self._indices)) and _is_frozen(indices):
            self._equals[id(indices)] = indices
        return is_equal


def _is_frozen(array: Array) -> bool:
    return array.base is None and not array.flags.writeable


class _Factored(NamedTuple):
    key: tuple[int, Settings]
    entries: Array
    rows: _Indices
    columns: _Indices
    factors: Any

    @property
    def nbytes(self) -> int:
        return int(getattr(self.factors, "nnz", 0) * (self.entries.itemsize + 4) + 3 * self.entries.nbytes)


_latest: tuple[_Factored, ...] = ()  # rebound and never changed, so that threads need no lock


def factors_of(entries: Array, rows: Array, columns: Array, size: int, settings: Settings) -> Any:
    """The `SuperLU` object of a square matrix, or `None` if it is exactly singular."""
    global _latest
    for position, known in enumerate(latest := _latest):
        if known.key == (size, settings) and same_bytes(entries, known.entries):
            if known.rows.equals(rows) and known.columns.equals(columns):
                if position:
                    _latest = (known, *latest[:position], *latest[position + 1 :])
                return known.factors
    totals = np.cumsum([known.nbytes for known in latest[: _MOST_KEPT - 1]])
    _latest = latest = latest[: max(_ALWAYS_KEPT - 1, int(np.searchsorted(totals, _MOST_BYTES)))]
    factors = _factorise(scipy_sparse.csc_array((entries, (rows, columns)), shape=(size, size)), settings)
    _latest = (_Factored((size, settings), frozen_copy(entries), _Indices(rows), _Indices(columns), factors), *latest)
    return factors


def _keywords(settings: Settings) -> dict[str, Any]:
    """SuperLU does not check all that it is told, and a graph may come from a file. The sizes of its panels and
    supernodes bear only on speed, so they are left out, but for the least."""
    given = {name: x for name, x in settings if name != "panel_size" and (name != "relax" or x == 1)}
    options = given["options"] = {k: x for k, x in given.get("options", ()) if k not in ("PanelSize", "Relax")}
    if any(
        x is not None and str(x).upper() not in _ORDERINGS for x in (given.get("permc_spec"), options.get("ColPerm"))
    ):
        raise ValueError("invalid value for 'ColPerm' parameter")
    return given


def _factorise(matrix: Any, settings: Settings) -> Any:
    keywords = _keywords(settings)
    try:
        if keywords.pop("incomplete", False):
            return sparse_linalg.spilu(matrix, **keywords)
        matrix.eliminate_zeros()  # a static pattern may hold many that SciPy's would not
        if not matrix.diagonal().all():  # SuperLU may give up on a pattern that no entries could make regular
            is_hopeless = csgraph.structural_rank(matrix.astype(bool)) < matrix.shape[0]
            return None if is_hopeless else sparse_linalg.splu(matrix, **keywords)
        return (None if settings else _without_pivoting(matrix)) or sparse_linalg.splu(matrix, **keywords)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        return None


def _without_pivoting(matrix: Any) -> Any:
    """Factors with the pivots on the diagonal, if a trial solve shows them to be as good as SciPy's.

    A mesh gives a symmetric pattern. An ordering for such patterns about halves the fill and the time, but holds only
    as long as no rows are swapped.
    """
    size, counts = matrix.shape[0], np.diff(matrix.indptr)
    if size < _WORTH_A_TRIAL or matrix.nnz <= 4 * size or counts.max() > _FULLEST_COLUMN:
        return None
    pattern = matrix.astype(bool)
    if (pattern != pattern.T).nnz > matrix.nnz // 10:  # entries that cancel may do so on one side only
        return None
    try:
        factors = sparse_linalg.splu(matrix, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    except RuntimeError:
        return None
    truth, epsilon = np.cos(np.arange(size)).astype(matrix.dtype), np.finfo(matrix.dtype).eps
    with np.errstate(all="ignore"):
        error = factors.solve(matrix @ truth) - truth
        is_stable = np.all(abs(matrix @ error) <= 100 * epsilon * (abs(matrix) @ np.ones(size)))
        return factors if is_stable and abs(error).max() <= epsilon**0.4 else None
