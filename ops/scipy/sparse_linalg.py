"""The solvers of `scipy.sparse.linalg`."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracer.graph import Graph
from tracer.interop.overrides import Unsupported, implements
from tracer.ops.primitives.casts import asarray, cast, item_op, stop_gradient_op
from tracer.ops.primitives.indexing import ARRAY, add_at_op, gathered, getitem_op
from tracer.ops.primitives.krylov import METHODS, krylov_op
from tracer.ops.primitives.shapes import filled, reshape, zeros_for
from tracer.ops.primitives.sparse import sparse_factorise_op, sparse_solve
from tracer.ops.primitives.sparse_factors import Settings, csgraph, scipy_sparse, sparse_linalg
from tracer.ops.primitives.validity import insist
from tracer.ops.scipy.sparse import Sparse, Triplets, rearranged, static, summed, with_dtype
from tracer.ops.scipy.sparse_arithmetic import dense, matmul, total
from tracer.spec import Array, Spec
from tracer.symbolic.bodies import trace_body
from tracer.tensor import detach

_TRIANGULAR: Settings = (("permc_spec", "NATURAL"), ("diag_pivot_thresh", 0.0), ("relax", 1))
"""With these, the factors of a triangular matrix have no more entries than it has."""


def _settings(**given: Any) -> Settings:
    plain = {name: x.item() if isinstance(x, np.generic) else x for name, x in static(given).items() if x is not None}
    return tuple((name, _settings(**x) if isinstance(x, dict) else x) for name, x in plain.items())


def _square(A: Any, name: str, formats: tuple[str, ...]) -> Sparse:
    matrix: Sparse = A if type(A) is Sparse else rearranged(scipy_sparse.csc_array, A)
    if type(A) is not Sparse or matrix.format not in formats:
        wanted = " or ".join(formats).upper()
        warnings.warn(f"{name} requires A be {wanted} matrix format", scipy_sparse.SparseEfficiencyWarning, 2)
    if matrix.shape != (matrix.shape[0],) * 2:
        raise ValueError(f"matrix must be square (has shape {matrix.shape})")
    return matrix


def _right_side(b: Any, size: int) -> Array:
    if (b := asarray(b)).ndim not in (1, 2) or b.shape[0] != size:
        raise ValueError(f"matrix - rhs dimension mismatch ({(size, size)} - {b.shape})")
    return b


@implements("scipy.sparse.linalg.spsolve")
def _spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    matrix = _square(A, "spsolve", ("csc", "csr"))
    if type(b) is Sparse and b.shape[1:] not in ((), (1,)):
        return _for_sparse_columns(matrix, b)
    b = _right_side(dense(b) if type(b) is Sparse else b, matrix.shape[0])
    entries, rows, columns = matrix.triplets()
    by_rows = matrix.format == "csr"  # SciPy then factorises the transpose
    pattern = (columns, rows) if by_rows else (rows, columns)
    b = b[:, 0] if b.shape[1:] == (1,) else b
    return sparse_solve(entries, *pattern, b, by_rows, _settings(permc_spec=permc_spec), warns=True)


def _for_sparse_columns(a: Sparse, b: Sparse) -> Sparse:
    """A column of the solution fills the parts of the matrix that its right-hand side touches, and no others.
    Parts that are not connected can share one dense column, so the inverse of a block-diagonal matrix stays small."""
    if b.shape[0] != (size := a.shape[0]):
        raise ValueError(f"matrix - rhs dimension mismatch ({a.shape} - {b.shape[0]})")
    entries, rows, columns = b.triplets()
    count, part = csgraph.connected_components(scipy_sparse.csr_array(a.positions()) != 0, directed=False)
    # For each part, the columns that touch it. Their rank among these says which dense column serves them there.
    ranks = scipy_sparse.csr_array((np.ones(rows.size), (part[rows], columns)), (count, b.shape[1]))
    widths = np.diff(ranks.indptr)
    ranks.data = np.arange(ranks.nnz) - np.repeat(ranks.indptr[:-1], widths) + 1
    packed = filled((size, int(widths.max(initial=1))), 0, entries.dtype)
    if rows.size:
        packed = add_at_op(packed, entries, rows, ranks[part[rows], columns] - 1, index=(ARRAY, ARRAY))
    places = ranks[part].tocoo()
    factors = _factorise("splu", with_dtype(a, np.result_type(a.dtype, b.dtype)))
    values = getitem_op(solve_factored(factors, packed), places.row, places.data - 1, index=(ARRAY, ARRAY))
    kind = a.kind if a.format in ("csc", "csr") else scipy_sparse.csc_array
    return summed(kind(places), Triplets(values, places.row, places.col))


@implements("scipy.sparse.linalg.inv")
def _inv(A: Any) -> Any:
    if type(A) is not Sparse:
        raise TypeError("Input must be a sparse arrays")
    identity = scipy_sparse.eye_array(A.shape[0], dtype=A.dtype, format="csc")
    return _spsolve(A, Sparse.like(identity, lambda structure: structure.data))


@implements("scipy.sparse.linalg.spsolve_triangular")
def _spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    matrix = _square(A, "spsolve_triangular", ("csc", "csr"))
    (entries, rows, columns), size = matrix.distinct().triplets(), matrix.shape[0]
    diagonal = np.ones(size, matrix.dtype) if unit_diagonal else rearranged(lambda x: x.diagonal(), matrix.distinct())
    insist(diagonal != 0, "A is singular: zero entry on diagonal.", np.linalg.LinAlgError)
    inside, steps = np.flatnonzero(rows > columns if lower else rows < columns), np.arange(size)
    entries = np.concatenate([gathered(entries, inside), diagonal])
    rows, columns = (np.append(x[inside], steps) for x in (rows, columns))
    return sparse_solve(entries, rows, columns, _right_side(b, size), settings=_TRIANGULAR)


class Factors(NamedTuple):
    """What `splu` or `spilu` gives. The factors themselves are found again by each solve."""

    matrix: Triplets
    size: int
    settings: Settings


def _factorise(name: str, A: Any, *args: Any, **kwargs: Any) -> Factors:
    given = inspect.signature(getattr(sparse_linalg, name)).bind(A, *args, **kwargs).arguments
    matrix = _square(given.pop("A"), name, ("csc",))
    settings = _settings(**given, incomplete=name == "spilu" or None)
    entries, rows, columns = matrix.triplets()
    entries = detach(cast(entries, np.result_type(matrix.dtype, np.float32)))
    sparse_factorise_op(entries, rows, columns, size=matrix.shape[0], settings=settings)
    return Factors(Triplets(entries, rows, columns), matrix.shape[0], settings)


for _name in ("splu", "spilu"):
    implements(f"scipy.sparse.linalg.{_name}")(functools.partial(_factorise, _name))
implements("scipy.sparse.linalg.factorized")(lambda A: _factorise("splu", A))


def solve_factored(factors: Any, rhs: Any, trans: str = "N") -> Array:
    """`SuperLU.solve`, for `Factors` or for SciPy's own object."""
    if trans not in ("N", "T", "H"):
        raise ValueError("trans must be N, T, or H")
    if trans == "H":
        return np.conjugate(solve_factored(factors, np.conjugate(asarray(rhs)), "T"))
    is_ours = type(factors) is Factors
    b = _right_side(rhs, factors.size if is_ours else factors.shape[0])
    if not np.can_cast(b.dtype, dtype := (factors.matrix.entries if is_ours else factors.L).dtype):
        raise TypeError(f"Cannot cast array data from {b.dtype!r} to {dtype!r} according to the rule 'safe'")
    if is_ours:
        entries, rows, columns = factors.matrix
        return sparse_solve(entries, rows, columns, b, trans == "T", factors.settings)
    # The matrix itself is gone. With its rows and columns permuted, it is `L @ U`.
    steps = [factors.L.tocoo(copy=False), factors.U.tocoo(copy=False)]
    before, after = factors.perm_r, factors.perm_c
    if trans == "T":
        steps, before, after = steps[::-1], after, before
    x = gathered(b, np.argsort(before))
    for triangle in steps:
        x = sparse_solve(triangle.data, triangle.row, triangle.col, x, trans == "T", _TRIANGULAR)
    return gathered(x, np.array(after))


@implements("scipy.sparse.linalg.norm")
def _norm(x: Sparse, ord: Any = None, axis: Any = None) -> Array:
    matrix = x.distinct()
    if axis is None and ord in (None, "fro", "f"):
        return np.linalg.norm(matrix.triplets().entries)
    power = {None: 2, 2: 2, 1: 1}.get(ord) if np.ndim(axis) == 0 and axis is not None else None
    if power is None and (axis is not None or ord not in (1, -1, np.inf, -np.inf)):
        raise Unsupported(f"`scipy.sparse.linalg.norm` is not traced for `ord={ord!r}`.", "Use the Frobenius norm.")
    sums = total(matrix.holding(np.abs(matrix.data) ** (power or 1)), int(abs(ord) > 1) if axis is None else axis)
    sums = np.ravel(sums.values if matrix.is_matrix else sums)
    return sums ** (1 / power) if power else np.max(sums) if ord > 0 else np.min(sums)


class Operator(NamedTuple):
    """A `LinearOperator`, with a product that can be traced."""

    product: Callable[[Array], Array]
    shape: tuple[int, ...]
    dtype: Any


def _as_operator(a: Any) -> Operator:
    if type(a) is Operator:
        return a
    if type(a) is Sparse:
        return Operator(functools.partial(matmul, a), a.shape, a.dtype)
    array = np.atleast_2d(asarray(a))
    return Operator(lambda v: array @ v, array.shape, array.dtype)


def _traced(operator: Operator, b: Array) -> tuple[Graph, list[Any]]:
    def product(v: Array) -> list[Array]:
        return [cast(reshape(asarray(operator.product(v)), b.shape), b.dtype)]

    return trace_body(product, [Spec(b.shape, b.dtype)], "matvec")


def _iterate(
    method: str, A: Any, b: Any, x0: Any = None, *, M: Any = None, watch: Any = None, **options: Any
) -> tuple[Array, Array]:
    """An op cannot call the user's `callback`. For its sake alone, `watch` is given the op's operands to solve with."""
    inspect.signature(getattr(sparse_linalg, method)).bind(A, b, x0, **options)
    a, b = _as_operator(A), asarray(b)
    if a.shape != ((size := a.shape[0]), size):
        raise ValueError(f"expected square matrix, but got shape={a.shape}")
    if b.shape not in ((size,), (size, 1)):
        raise ValueError(f"shapes of A {a.shape} and b {b.shape} are incompatible")
    dtype = np.result_type(*(x if x.char in "fdFD" else float for x in (np.dtype(a.dtype), b.dtype)))
    b, m = cast(reshape(b, (size,)), dtype), None if M is None else _as_operator(M)
    if m is not None and m.shape != a.shape:
        raise ValueError("matrix and preconditioner have different shapes")
    for name in ("shift", "M1", "M2", "outer_v", "CU"):
        if static(value := options.get(name)) is not None and not (name == "shift" and value == 0):
            raise Unsupported(f"`scipy.sparse.linalg.{method}` is not traced with `{name}`.", "Leave it out.")
    if method in ("bicg", "qmr") and (type(A) is not Sparse or m is not None):
        raise Unsupported(f"`scipy.sparse.linalg.{method}` is traced for a sparse matrix alone.", "Use `bicgstab`.")
    if isinstance(x0, str):
        x0 = b if m is None else m.product(b)
    start = zeros_for(b) if x0 is None else stop_gradient_op(cast(reshape(asarray(x0), (size,)), dtype))
    if type(A) is Sparse:
        entries, *pattern = A.triplets()
        matrix, operands = None, [cast(entries, dtype), *pattern]
    else:
        matrix, operands = _traced(a, b)
    preconditioner, others = (None, []) if m is None else _traced(m, b)
    inputs = b, start, *operands, *map(stop_gradient_op, others)
    if options.pop("callback", None) is not None and method == "gmres":
        if options.get("callback_type") in (None, "legacy") and options.get("maxiter") is not None:
            raise Unsupported(
                "a `callback` of the legacy kind changes what `maxiter` means to `scipy.sparse.linalg.gmres`.",
                'Pass `callback_type="pr_norm"`.',
            )
    attrs = {"method": method, "settings": _settings(**options), "for_derivative": False}
    attrs |= {"matrix": matrix, "preconditioner": preconditioner}
    if watch is not None:
        watch(*map(stop_gradient_op, inputs), **attrs)
    x, info = krylov_op(*inputs, **attrs)
    return x, item_op(info)


for _name in METHODS:
    implements(f"scipy.sparse.linalg.{_name}")(functools.partial(_iterate, _name))
