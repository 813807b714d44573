"""`numpy.linalg`: linear systems, inverses, determinants, decompositions, norms and least squares."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, EigResult, QRResult, SlogdetResult, SVDResult

from tracer.handles.plain import adopt
from tracer.interop.overrides import Unsupported, implements
from tracer.ops.primitives import decompositions, matrices
from tracer.ops.primitives.casts import as_inexact, asarray, cast, known, operand, real_op
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.linalg import cholesky_op, det_op, inv_op, slogdet_op, solve_op
from tracer.ops.primitives.norms import euclidean_norm_op, root_op, spelled_norm
from tracer.ops.primitives.shapes import (
    all_axes,
    broadcast,
    flattened,
    move_axis,
    one_axis,
    reduced_shape,
    reshape,
    swap_last,
)
from tracer.spec import Array, broadcast_shapes
from tracer.tensor import is_traced, peek
from tracer.values.sizes import unify


def as_matrices(a: Any) -> Array:
    x = asarray(a)
    if x.ndim < 2:
        raise np.linalg.LinAlgError(f"{x.ndim}-dimensional array given. Array must be at least two-dimensional")
    return x


def as_square(a: Any) -> Array:
    x = as_matrices(a)
    if not unify(*x.shape[-2:]):
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return x


def in_linalg_dtype(*arrays: Array) -> list[Array]:
    """The arrays in the dtype that `numpy.linalg` answers in."""
    if any(x.dtype == np.float16 for x in arrays):
        raise TypeError("array type float16 is unsupported in linalg")
    dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else float for x in arrays))
    return [cast(x, dtype) for x in arrays]


def solve_for(solver: Any, a: Array, b: Array, **attrs: Any) -> Array:
    """Apply an op that takes a matrix right-hand side to a vector too."""
    if b.ndim != 1:
        return solver(a, b, **attrs)
    x = solver(a, matrices.as_column(b), **attrs)
    return reshape(x, x.shape[:-1])


@implements("numpy.linalg.solve")
def _solve(a: Any, b: Any) -> Array:
    return solve_for(solve_op, *in_linalg_dtype(as_square(a), asarray(b)))


@implements("numpy.linalg.inv")
def _inv(a: Any) -> Array:
    return inv_op(*in_linalg_dtype(as_square(a)))


@implements("numpy.linalg.slogdet")
def _slogdet(a: Any) -> Any:
    return SlogdetResult(*slogdet_op(*in_linalg_dtype(as_square(a))))


@implements("numpy.linalg.det")
def _det(a: Any) -> Array:
    return det_op(*in_linalg_dtype(as_square(a)))


@implements("numpy.linalg.cholesky")
def _cholesky(a: Any, /, *, upper: bool = False) -> Array:
    (x,) = in_linalg_dtype(as_square(a))
    return swap_last(cholesky_op(swap_last(x))) if upper else cholesky_op(x)


@implements("numpy.linalg.matrix_power", view=True)
def _matrix_power(a: Any, n: Any) -> Array:
    x = as_square(a)
    try:
        n = operator.index(n)
    except TypeError as error:
        raise TypeError("exponent must be an integer") from error
    if n == 0:
        return adopt(np.copy(broadcast(cast(matrices.on_diagonal(x.shape[-1]), x.dtype), x.shape), order="C"))
    result = x = _inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result


@implements("numpy.linalg.tensorinv")
def _tensorinv(a: Any, ind: int = 2) -> Array:
    x = asarray(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    first, last = x.shape[:ind], x.shape[ind:]
    return reshape(_inv(reshape(x, (math.prod(last), math.prod(first)))), (*last, *first))


@implements("numpy.linalg.tensorsolve")
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Array:
    x, y = asarray(a), asarray(b)
    if axes is not None:
        x = move_axis(x, tuple(axes), tuple(range(-len(axes), 0)))
    shape = x.shape[y.ndim - x.ndim :]
    n = math.prod(shape)
    if x.size != n * n:
        raise np.linalg.LinAlgError("Input arrays must satisfy prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])")
    return reshape(_solve(reshape(x, (n, n)), flattened(y)), shape)


@implements("numpy.linalg.multi_dot")
def _multi_dot(arrays: Any) -> Array:
    factors = [asarray(x) for x in arrays]
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(factors) == 2:
        return np.dot(*factors)
    for i, x in enumerate(factors):
        if x.ndim != 2 and not (x.ndim == 1 and i in (0, len(factors) - 1)):
            raise np.linalg.LinAlgError(f"{x.ndim}-dimensional array given. Array must be two-dimensional")
    return _cheapest_chain(factors)


def _cheapest_chain(factors: list[Array]) -> Array:
    """The product, bracketed for the fewest multiplications."""
    first, last = factors[0], factors[-1]
    edges = [1 if first.ndim == 1 else first.shape[0], *(x.shape[0] for x in factors[1:]), math.prod(last.shape[1:])]
    lengths = list(map(matrices.nominal_length, edges))
    best = {(i, i + 1): (0, i) for i in range(len(factors))}
    for width in range(2, len(factors) + 1):
        for i in range(len(factors) - width + 1):
            j = i + width
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + lengths[i] * lengths[k] * lengths[j], k) for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Array:
        return factors[i] if j == i + 1 else product(i, best[i, j][1]) @ product(best[i, j][1], j)

    return product(0, len(factors))


def _euclidean(x: Array, axes: tuple[int, ...]) -> Array:
    if x.dtype.kind not in "fc":
        return spelled_norm(lambda op, *args, **attrs: op(*args, **attrs), x, tuple(sorted(axes)))
    return euclidean_norm_op(x, axis=tuple(sorted(axes)))


def vector_norm(x: Array, order: Any, axes: tuple[int, ...]) -> Array:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    fixed = not is_traced(order)  # a shortcut for one order would hide the derivative with respect to it
    if order is None or (fixed and order == 2):
        return _euclidean(x, axes)
    size = np.abs(x)
    if order == math.inf:
        return _largest(size, axes)
    if order == -math.inf:
        return np.min(size, axes)
    if order == 0:
        return np.sum(cast(x != 0, size.dtype), axes)
    if fixed and order == 1:
        return np.sum(size, axes)
    degree = cast(operand(order), size.dtype)
    return root_op(np.sum(size**degree, axes), degree)


def _largest(x: Array, axes: tuple[int, ...]) -> Array:
    return np.sum(x, axes) if any(x.shape[i] == 0 for i in axes) else np.max(x, axes)


def matrix_norm(x: Array, order: Any) -> Array:
    """The norm over the last two axes."""
    order = float(order) if is_traced(order) else order
    if order in (None, "fro", "f"):
        return _euclidean(x, (x.ndim - 2, x.ndim - 1))
    if order in (2, -2, "nuc"):
        sizes = np.linalg.svdvals(x)
    elif order in (1, -1, math.inf, -math.inf):
        sizes = np.sum(np.abs(x), -2 if abs(order) == 1 else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    if order == "nuc":
        return np.sum(sizes, -1)
    return _largest(sizes, (-1,)) if order > 0 else np.min(sizes, -1)


@implements("numpy.linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = as_inexact(x)
    named = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (int(axis),)
    axes = tuple(one_axis(i, x.ndim) for i in named)
    if axis is None and (ord is None or (x.ndim == 2 and isinstance(ord, str) and ord in ("f", "fro"))):
        result = _euclidean(flattened(x), (0,))
    elif len(axes) == 1:
        result = vector_norm(x, ord, axes)
    elif len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    elif axes[0] == axes[1]:
        raise ValueError("Duplicate axes given.")
    else:
        result = matrix_norm(move_axis(x, axes, (-2, -1)), ord)
    return reshape(result, reduced_shape(x.shape, axes, bool(keepdims)))


@implements("numpy.linalg.vector_norm")
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = as_inexact(x)
    axes = all_axes(axis, x.ndim)
    return reshape(vector_norm(x, ord, axes), reduced_shape(x.shape, axes, bool(keepdims)))


@implements("numpy.linalg.matrix_norm")
def _matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return _norm(x, ord, (-2, -1), keepdims)


def _triangle_name(uplo: str) -> str:
    if uplo.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return uplo.upper()


@implements("numpy.linalg.eigh")
def _eigh(a: Any, UPLO: str = "L") -> Any:
    return EighResult(*decompositions.eigh_op(*in_linalg_dtype(as_square(a)), uplo=_triangle_name(UPLO)))


@implements("numpy.linalg.eigvalsh")
def _eigvalsh(a: Any, UPLO: str = "L") -> Array:
    return decompositions.eigvalsh_op(*in_linalg_dtype(as_square(a)), uplo=_triangle_name(UPLO))


@functools.cache
def _eig_can_be_real() -> bool:
    return np.isrealobj(np.linalg.eigvals([[1.0]]))


def _answers_in_reals(x: Array, values: Array) -> bool:
    """Older releases of NumPy do, where the spectrum is real. Asking leaves a guard."""
    return x.dtype.kind == "f" and _eig_can_be_real() and bool(np.all(np.imag(values) == 0))


@implements("numpy.linalg.eig")
def _eig(a: Any) -> Any:
    (x,) = in_linalg_dtype(as_square(a))
    values, vectors = decompositions.eig_op(x)
    return EigResult(real_op(values), real_op(vectors)) if _answers_in_reals(x, values) else EigResult(values, vectors)


@implements("numpy.linalg.eigvals")
def _eigvals(a: Any) -> Array:
    (x,) = in_linalg_dtype(as_square(a))
    values = decompositions.eigvals_op(x)
    return real_op(values) if _answers_in_reals(x, values) else values


def _hermitian_svd(a: Any) -> Any:
    values, vectors = _eigh(a)
    order = np.argsort(np.abs(values))[..., ::-1]
    values, u = np.take_along_axis(values, order, -1), np.take_along_axis(vectors, matrices.as_row(order), -1)
    return SVDResult(u, np.abs(values), matrices.adjoint(np.where(matrices.as_row(np.signbit(values)), -u, u)))


@implements("numpy.linalg.svd")
def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        return _hermitian_svd(a) if compute_uv else np.sort(np.abs(_eigvalsh(a)))[..., ::-1]
    if not compute_uv:
        return _svdvals(a)
    return SVDResult(*decompositions.svd_op(*in_linalg_dtype(as_matrices(a)), full=bool(full_matrices)))


@implements("numpy.linalg.svdvals")
def _svdvals(x: Any, /) -> Array:
    return decompositions.svdvals_op(*in_linalg_dtype(as_matrices(x)))


@implements("numpy.linalg.qr")
def _qr(a: Any, mode: str = "reduced") -> Any:
    if mode in ("raw", "full", "f", "economic", "e"):
        raise Unsupported(f"`numpy.linalg.qr` is not traced in mode {mode!r}.", "Use 'reduced', 'complete' or 'r'.")
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"Unrecognized mode '{mode}'")
    q, r = decompositions.qr_op(*in_linalg_dtype(as_matrices(a)), mode="reduced" if mode == "r" else mode)
    return r if mode == "r" else QRResult(q, r)


_NOT_GIVEN: Any = object()


def rounding_level(x: Array) -> float:
    """The relative size under which a singular value of `x` is noise."""
    return float(max(x.shape[-2:]) * np.finfo(x.dtype).eps)


def pseudo_inverse(x: Array, cutoff: Any) -> Array:
    """Singular values up to `cutoff` times the largest count as zero."""
    cutoff = cast(asarray(cutoff), float)
    x = broadcast(x, (*broadcast_shapes(x.shape[:-2], cutoff.shape), *x.shape[-2:]))
    return decompositions.pinv_op(x, cutoff, truncates=_truncates(x, known(cutoff)))


def _truncates(x: Array, cutoff: Any) -> bool:
    return cutoff is None or bool(np.any(cutoff > 1e-15) and np.any(cutoff > rounding_level(x)))


@implements("numpy.linalg.pinv")
def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN) -> Array:
    (x,) = in_linalg_dtype(as_square(a) if hermitian else as_matrices(a))
    if rcond is None:
        rcond = 1e-15 if rtol is _NOT_GIVEN else rounding_level(x) if rtol is None else rtol
    elif rtol is not _NOT_GIVEN:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    return pseudo_inverse(matrices.hermitian_from(x) if hermitian else x, rcond)


@implements("numpy.linalg.lstsq")
def _lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    a, b = in_linalg_dtype(asarray(a), asarray(b))
    columns = matrices.as_column(b) if b.ndim == 1 else b
    for given in (a, columns):
        if given.ndim != 2:
            raise np.linalg.LinAlgError(f"{given.ndim}-dimensional array given. Array must be two-dimensional")
    m, n = a.shape
    if not unify(m, columns.shape[0]):
        raise np.linalg.LinAlgError("Incompatible dimensions")
    cutoff = float(np.finfo(float).eps * max(m, n) if rcond is None else rcond)
    if not 0 < cutoff < 1:
        cutoff = float(np.finfo(float).epsneg)  # as LAPACK does
    x, rank, s = decompositions.lstsq_op(a, columns, cutoff=cutoff, truncates=_truncates(a, cutoff))
    # The rank decides the shape of the residuals, so this is a guard. Under vmap, `a` may still be one matrix.
    if m > n and (_matrix_rank(a, rtol=cutoff) if peek(rank) is None else rank) == n:
        error = columns - a @ x
        residuals = np.sum(np.real(error * np.conjugate(error)), 0)
    else:
        residuals = np.zeros(0, s.dtype)
    return reshape(x, (n, *b.shape[1:])), residuals, rank, s


@implements("numpy.linalg.matrix_rank")
def _matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    if rtol is not None and tol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    x = asarray(A)
    if x.ndim < 2:
        return np.count_nonzero(np.any(x != 0))
    (x,) = in_linalg_dtype(x)
    s = np.abs(np.linalg.eigvalsh(x)) if hermitian else np.linalg.svdvals(x)
    if tol is None:
        tol = np.max(s, -1, initial=0) * (rounding_level(x) if rtol is None else asarray(rtol))
    return np.count_nonzero(s > matrices.as_column(asarray(tol)), -1)


@implements("numpy.linalg.cond")
def _cond(x: Any, p: Any = None) -> Array:
    (x,) = in_linalg_dtype(as_matrices(x))
    if 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = np.linalg.svdvals(x)
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        else:
            singular = slogdet_op(as_square(x))[0] == 0
            inverse = inv_op(select(matrices.per_matrix(singular), matrices.on_diagonal(x.shape[-1]), x))
            ratio = matrix_norm(x, p) * matrix_norm(inverse, p) / cast(~singular, np.finfo(x.dtype).dtype)
            # Early releases of NumPy 2.3 give a complex matrix a complex condition number.
            ratio = cast(ratio, np.linalg.cond(np.eye(1, dtype=x.dtype), 1).dtype)
        return select(np.isnan(ratio) & ~np.any(np.isnan(x), (-2, -1)), np.inf, ratio)[()]
