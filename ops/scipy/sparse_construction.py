"""Building sparse matrices from traced entries, and from other sparse matrices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.primitives.casts import asarray
from tracer.ops.primitives.sparse_factors import scipy_sparse
from tracer.ops.scipy.sparse import Sparse, converted, paired, rearranged, static, with_dtype
from tracer.ops.scipy.sparse_arithmetic import add

FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")


def _construct(name: str, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, **options: Any) -> Any:
    kind, format = getattr(scipy_sparse, name), name[:3]

    def make(source: Any, kind: Any = kind) -> Any:
        return kind(source, shape=static(shape), copy=copy, **static(options))

    if type(arg1) is Sparse:
        matrix = converted(arg1, make, format)
    elif not isinstance(arg1, tuple):
        matrix = rearranged(make, arg1)
    elif all(not isinstance(n, list | tuple) and not np.ndim(n) for n in arg1):  # a shape
        matrix = Sparse.like(make(static(arg1)), lambda empty: empty.data)
    elif len(arg1) == 2 and format in ("bsr", "csc", "csr"):  # triplets, of which those in one place add up
        triplets = rearranged(lambda data: scipy_sparse.coo_array((data, static(arg1[1])), static(shape)), arg1[0])
        matrix = converted(triplets, make, format)
    else:
        matrix = rearranged(lambda data: make((data, *static(arg1[1:]))), arg1[0])
    return with_dtype(matrix, dtype)


for _name in (f"{format}_{kind}" for format in FORMATS for kind in ("array", "matrix")):
    implements(f"scipy.sparse.{_name}")(functools.partial(_construct, _name))


def _from_diagonals(function: Callable[..., Any], diagonals: Any, offsets: Any, dtype: Any, **options: Any) -> Any:
    is_list = isinstance(diagonals, list | tuple) and np.ndim(offsets := static(offsets)) > 0
    parts = list(map(asarray, diagonals if is_list else [diagonals]))
    if dtype is ...:
        dtype = np.common_type(*(np.empty(0, part.dtype) for part in parts))

    def make(*positions: Any) -> Any:
        return function(positions if is_list else positions[0], offsets=static(offsets), **static(options))

    return rearranged(make, *parts, dtype=dtype)


@implements("scipy.sparse.diags")
def _diags(diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = ...) -> Any:
    return _from_diagonals(scipy_sparse.diags, diagonals, offsets, dtype, shape=shape, format=format)


@implements("scipy.sparse.diags_array")
def _diags_array(diagonals: Any, /, *, offsets: Any = 0, dtype: Any = ..., **options: Any) -> Any:
    return _from_diagonals(scipy_sparse.diags_array, diagonals, offsets, dtype, **options)


@implements("scipy.sparse.spdiags")
def _spdiags(data: Any, *args: Any, **options: Any) -> Any:
    return rearranged(lambda positions: scipy_sparse.spdiags(positions, *static(args), **static(options)), data)


def _distinct(block: Any) -> Any:
    return block.distinct() if type(block) is Sparse else block


def _in_a_row(name: str, blocks: Any = None, format: Any = None, dtype: Any = None, *, mats: Any = None) -> Any:
    def join(*positions: Any) -> Any:
        return getattr(scipy_sparse, name)([x if x.ndim else x[()] for x in positions], format)

    given = blocks if mats is None else mats
    if name == "block_diag":  # which takes a list for a matrix
        given = [np.atleast_2d(asarray(x)) if isinstance(x, list) else x for x in given]
    return rearranged(join, *map(_distinct, given), dtype=dtype)


def _in_a_grid(name: str, blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    def join(*positions: Any) -> Any:
        rest = iter(positions)
        grid = [[x if x is None else next(rest) for x in row] for row in blocks]
        return getattr(scipy_sparse, name)(grid, format=format)

    return rearranged(join, *(_distinct(x) for row in blocks for x in row if x is not None), dtype=dtype)


def _triangle(name: str, A: Any, k: Any = 0, format: Any = None) -> Any:
    return rearranged(lambda positions: getattr(scipy_sparse, name)(positions, static(k), format), _distinct(A))


for _names, _form in {
    "hstack vstack block_diag": _in_a_row,
    "bmat block_array": _in_a_grid,
    "tril triu": _triangle,
}.items():
    for _name in _names.split():
        implements(f"scipy.sparse.{_name}")(functools.partial(_form, _name))


@implements("scipy.sparse.kron")
def _kron(A: Any, B: Any, format: Any = None) -> Any:
    return paired(lambda a, b: scipy_sparse.kron(a, b, format), A, B)


@implements("scipy.sparse.kronsum")
def _kronsum(A: Any, B: Any, format: Any = None) -> Any:
    is_array = any(type(x) is Sparse and not x.is_matrix for x in (A, B))
    a, b = (_construct("coo_array" if is_array else "coo_matrix", x) for x in (A, B))
    for name, x in {"A": a, "B": b}.items():
        if x.shape != (x.shape[0],) * 2:
            raise ValueError(f"{name} is not square")
    dtype = np.result_type(a.dtype, b.dtype)
    first, second = (Sparse.like(x.kind(scipy_sparse.eye(x.shape[0], dtype=dtype)), lambda m: m.data) for x in (a, b))
    total = add(_kron(second, a, "coo"), _kron(b, first, "coo"))
    return converted(total, lambda positions: positions.asformat(format), format or total.format)
