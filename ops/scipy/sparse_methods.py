"""The methods, operators and computed attributes of a sparse matrix with traced entries."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import Unsupported, write
from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.shapes import flattened, zeros_for
from tracer.ops.scipy import sparse_arithmetic as arithmetic
from tracer.ops.scipy.sparse import Pool, Sparse, converted, has_structure, rearranged, static, summed
from tracer.ops.scipy.sparse_construction import FORMATS
from tracer.spec import Array

Method = Callable[..., Any]


def _calling(name: str, args: Any, kwargs: Any) -> Callable[[Any], Any]:
    return lambda positions: getattr(positions, name)(*static(args), **static(kwargs))


def _keeping_duplicates(name: str, matrix: Sparse, /, *args: Any, **kwargs: Any) -> Any:
    return rearranged(_calling(name, args, kwargs), matrix)


def _moving(name: str, matrix: Sparse, /, *args: Any, **kwargs: Any) -> Any:
    return rearranged(_calling(name, args, kwargs), matrix.distinct())


def _converting(format: str, matrix: Sparse, /, *args: Any, **kwargs: Any) -> Sparse:
    return converted(matrix, _calling(f"to{format}", args, kwargs), format)


def _asformat(matrix: Sparse, format: Any, copy: bool = False) -> Any:
    if format in ("array", "dense"):
        return METHODS[f"to{format}"](matrix)
    return converted(matrix, _calling("asformat", (format, copy), {}), format or matrix.format)


def _of_entries(function: Method, matrix: Sparse, /, *args: Any) -> Sparse:
    """For a function that leaves zero as it is."""
    distinct = matrix.distinct().in_array()
    return distinct.holding(function(distinct.data, *args))


def _power(matrix: Sparse, n: Any, dtype: Any = None, *, skips_zeros: bool = False) -> Sparse:
    """With `skips_zeros`, an entry that is zero stands for one that SciPy would not hold."""
    if not arithmetic.is_scalar(n) or n == 0:
        raise NotImplementedError("the exponent must be a scalar other than zero")

    def raised(data: Array) -> Array:
        data = cast(data, dtype or data.dtype)
        if not skips_zeros:
            return data**n
        is_absent = (data == 0) & (n < 0)
        return select(is_absent, 0, select(is_absent, 1, data) ** n)

    return _of_entries(raised, matrix)


def _bounded(function: Method, matrix: Sparse, other: Any) -> Sparse:
    """`maximum` or `minimum`, where the result is sparse."""
    if type(other) is Sparse:
        like = matrix.positions().maximum(other.positions())
        left, right = (summed(like, x.triplets()) for x in (matrix, other))
        return left.holding(function(left.data, right.data))
    if not arithmetic.is_scalar(other) or function(other, 0) != 0:
        raise Unsupported(f"this `{function.__name__}` of a sparse matrix is dense.", "Take it of `.toarray()`.")
    distinct = converted(matrix, lambda x: x.asformat(format), format := "csc" if matrix.format == "csc" else "csr")
    return _of_entries(function, distinct, other)


def _astype(matrix: Sparse, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
    if matrix.dtype == dtype:
        return METHODS["copy"](matrix) if copy else matrix
    return matrix.holding(matrix.data.astype(dtype, casting=casting))


def _conjugate(matrix: Sparse, copy: bool = True) -> Any:
    return matrix.holding(np.conjugate(matrix.data)) if copy or matrix.dtype.kind == "c" else matrix


def _negative(matrix: Sparse) -> Sparse:
    return (matrix if matrix.format == "dok" else matrix.in_array()).holding(-matrix.data)


def _reflected_subtract(matrix: Sparse, other: Any) -> Any:
    return arithmetic.add(_negative(matrix), other)


def _dot(matrix: Sparse, other: Any) -> Any:
    return arithmetic.multiply(matrix, other) if arithmetic.is_scalar(other) else arithmetic.matmul(matrix, other)


def _in_place(scale: Method, matrix: Sparse, other: Any) -> Any:
    if not arithmetic.is_scalar(other):
        return NotImplemented
    entries = matrix.data
    entries *= scale(other)
    return matrix


def _sum_duplicates(matrix: Sparse) -> Sparse:
    if (like := matrix.positions()).has_canonical_format:
        return matrix
    like.sum_duplicates()
    return summed(like, matrix.triplets())


def _changing(name: str, matrix: Sparse, /, *args: Any) -> Any:
    def change(positions: Any) -> Any:
        getattr(positions, name)(*static(args))
        return positions.copy()

    return rearranged(change, matrix.distinct())


def _eliminate_zeros(matrix: Sparse) -> Sparse:
    """An entry that happens to be zero may still have a derivative, so it stays."""
    return matrix


def positions_in(pool: Pool, value: Any) -> Any:
    """What to assign to a matrix of positions, in place of `value`."""
    return value.distinct().positions(pool) if type(value) is Sparse else pool.add(asarray(value))[()]


def _assign(matrix: Sparse, value: Any, assign: Callable[[Any, Any], None]) -> Sparse:
    distinct, pool = matrix.distinct(), Pool(matrix.dtype)
    before = pool.add(distinct.data)
    assign(after := distinct.real(before.copy()), positions_in(pool, value))
    if distinct is not matrix or not has_structure(after, matrix.structure):
        return Sparse.at(after, pool)
    changed = np.nonzero(after.data != before)
    write(matrix.data, changed, pool.at(after.data[changed]))  # in place, as in SciPy
    return matrix


def _extreme(function: Method, matrix: Sparse, axis: Any = None) -> Array:
    if axis is not None:
        raise Unsupported(
            f"`{function.__name__}` of a sparse matrix along an axis is not traced.", "Reduce slices of its `data`."
        )
    entries = matrix.distinct().triplets().entries
    has_gaps = entries.size < math.prod(matrix.shape)
    return function(np.append(entries, matrix.dtype.type(0)) if has_gaps else entries)


def _trace(matrix: Sparse, offset: Any = 0) -> Array:
    return np.sum(flattened(METHODS["diagonal"](matrix, offset)))


_MOVING = "__getitem__ diagonal getcol getrow reshape"
_UFUNCS = "arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin sinh sqrt tan tanh trunc"

METHODS: dict[str, Method] = {
    **{name: functools.partial(_moving, name) for name in _MOVING.split()},
    **{name: functools.partial(_keeping_duplicates, name) for name in ("copy", "transpose", "sorted_indices")},
    **{name: functools.partial(_of_entries, getattr(np, name)) for name in _UFUNCS.split()},
    **{f"to{format}": functools.partial(_converting, format) for format in FORMATS},
    "asformat": _asformat,
    "asfptype": lambda matrix: matrix if matrix.dtype.kind in "fc" else _astype(matrix, float),
    "astype": _astype,
    "conj": _conjugate,
    "conjugate": _conjugate,
    "dot": _dot,
    "getH": lambda matrix: arithmetic.transposed(_conjugate(matrix)),
    "max": functools.partial(_extreme, np.max),
    "min": functools.partial(_extreme, np.min),
    "maximum": functools.partial(_bounded, np.maximum),
    "minimum": functools.partial(_bounded, np.minimum),
    "mean": arithmetic.mean,
    "multiply": arithmetic.multiply,
    "power": _power,
    "sum": arithmetic.total,
    "toarray": arithmetic.dense,
    "todense": lambda matrix, order=None: arithmetic.like_dense(matrix, arithmetic.dense(matrix, order)),
    "trace": _trace,
    "__abs__": functools.partial(_of_entries, np.abs),
    "__neg__": _negative,
    "__add__": arithmetic.add,
    "__radd__": arithmetic.add,
    "__sub__": lambda matrix, other: arithmetic.add(matrix, other, -1),
    "__rsub__": _reflected_subtract,
    "__mul__": arithmetic.star,
    "__rmul__": lambda matrix, other: arithmetic.star(matrix, other, reflected=True),
    "__truediv__": arithmetic.divide,
    "__matmul__": arithmetic.matmul,
    "__rmatmul__": lambda matrix, other: arithmetic.matmul(other, matrix),
    "__pow__": lambda matrix, n: (arithmetic.matrix_power if matrix.is_matrix else _power)(matrix, n),
}

ATTRIBUTES: dict[str, Method] = {
    "T": arithmetic.transposed,
    "real": lambda matrix: matrix.holding(np.real(matrix.data)),
    "imag": lambda matrix: matrix.holding(np.imag(matrix.data) if matrix.dtype.kind == "c" else zeros_for(matrix.data)),
}

CHANGING: dict[str, Method] = {
    "__setitem__": lambda matrix, key, value: _assign(matrix, value, lambda m, x: m.__setitem__(static(key), x)),
    "setdiag": lambda matrix, values, k=0: _assign(matrix, values, lambda m, x: m.setdiag(x, static(k))),
    "__imul__": functools.partial(_in_place, lambda x: x),
    "__itruediv__": functools.partial(_in_place, lambda x: 1.0 / x),
    "eliminate_zeros": _eliminate_zeros,
    "prune": _eliminate_zeros,
    "resize": functools.partial(_changing, "resize"),
    "sort_indices": functools.partial(_changing, "sort_indices"),
    "sum_duplicates": _sum_duplicates,
}
"""The methods that change a matrix. Each writes into its entries, or gives the matrix that it is to become."""
