"""Eigenvalues, singular values and QR, and what rests on the numerical rank."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, EigResult, QRResult, SVDResult

from tracer.interop.overrides import Unsupported, implements
from tracer.ops.numpy.linalg import as_matrices, as_square, in_linalg_dtype
from tracer.ops.numpy.norms import matrix_norm
from tracer.ops.primitives.casts import asarray, cast, known, real_op
from tracer.ops.primitives.decompositions import (
    eig_op,
    eigh_op,
    eigvals_op,
    eigvalsh_op,
    lstsq_op,
    pinv_op,
    qr_op,
    svd_op,
    svdvals_op,
)
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.linalg import inv_op, slogdet_op
from tracer.ops.primitives.matrices import adjoint, as_column, as_row, hermitian_from, on_diagonal, per_matrix
from tracer.ops.primitives.shapes import broadcast, reshape
from tracer.spec import Array, broadcast_shapes
from tracer.tensor import peek
from tracer.values.sizes import unify


def _triangle_name(uplo: str) -> str:
    if uplo.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return uplo.upper()


@implements("numpy.linalg.eigh")
def _eigh(a: Any, UPLO: str = "L") -> Any:
    return EighResult(*eigh_op(*in_linalg_dtype(as_square(a)), uplo=_triangle_name(UPLO)))


@implements("numpy.linalg.eigvalsh")
def _eigvalsh(a: Any, UPLO: str = "L") -> Array:
    return eigvalsh_op(*in_linalg_dtype(as_square(a)), uplo=_triangle_name(UPLO))


@functools.cache
def _eig_can_be_real() -> bool:
    return np.isrealobj(np.linalg.eigvals([[1.0]]))


def _answers_in_reals(x: Array, values: Array) -> bool:
    """Older releases of NumPy do, where the spectrum is real. Asking leaves a guard."""
    return x.dtype.kind == "f" and _eig_can_be_real() and bool(np.all(np.imag(values) == 0))


@implements("numpy.linalg.eig")
def _eig(a: Any) -> Any:
    (x,) = in_linalg_dtype(as_square(a))
    values, vectors = eig_op(x)
    return EigResult(real_op(values), real_op(vectors)) if _answers_in_reals(x, values) else EigResult(values, vectors)


@implements("numpy.linalg.eigvals")
def _eigvals(a: Any) -> Array:
    (x,) = in_linalg_dtype(as_square(a))
    values = eigvals_op(x)
    return real_op(values) if _answers_in_reals(x, values) else values


def _hermitian_svd(a: Any) -> Any:
    values, vectors = _eigh(a)
    order = np.argsort(np.abs(values))[..., ::-1]
    values, u = np.take_along_axis(values, order, -1), np.take_along_axis(vectors, as_row(order), -1)
    return SVDResult(u, np.abs(values), adjoint(np.where(as_row(np.signbit(values)), -u, u)))


@implements("numpy.linalg.svd")
def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        return _hermitian_svd(a) if compute_uv else np.sort(np.abs(_eigvalsh(a)))[..., ::-1]
    if not compute_uv:
        return _svdvals(a)
    return SVDResult(*svd_op(*in_linalg_dtype(as_matrices(a)), full=bool(full_matrices)))


@implements("numpy.linalg.svdvals")
def _svdvals(x: Any, /) -> Array:
    return svdvals_op(*in_linalg_dtype(as_matrices(x)))


@implements("numpy.linalg.qr")
def _qr(a: Any, mode: str = "reduced") -> Any:
    if mode in ("raw", "full", "f", "economic", "e"):
        raise Unsupported(f"`numpy.linalg.qr` is not traced in mode {mode!r}.", "Use 'reduced', 'complete' or 'r'.")
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"Unrecognized mode '{mode}'")
    q, r = qr_op(*in_linalg_dtype(as_matrices(a)), mode="reduced" if mode == "r" else mode)
    return r if mode == "r" else QRResult(q, r)


_NOT_GIVEN: Any = object()


def rounding_level(x: Array) -> float:
    """The relative size under which a singular value of `x` is noise."""
    return float(max(x.shape[-2:]) * np.finfo(x.dtype).eps)


def pseudo_inverse(x: Array, cutoff: Any) -> Array:
    """Singular values up to `cutoff` times the largest count as zero."""
    cutoff = cast(asarray(cutoff), float)
    x = broadcast(x, (*broadcast_shapes(x.shape[:-2], cutoff.shape), *x.shape[-2:]))
    return pinv_op(x, cutoff, truncates=_truncates(x, known(cutoff)))


def _truncates(x: Array, cutoff: Any) -> bool:
    return cutoff is None or bool(np.any(cutoff > 1e-15) and np.any(cutoff > rounding_level(x)))


@implements("numpy.linalg.pinv")
def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN) -> Array:
    (x,) = in_linalg_dtype(as_square(a) if hermitian else as_matrices(a))
    if rcond is None:
        rcond = 1e-15 if rtol is _NOT_GIVEN else rounding_level(x) if rtol is None else rtol
    elif rtol is not _NOT_GIVEN:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    return pseudo_inverse(hermitian_from(x) if hermitian else x, rcond)


@implements("numpy.linalg.lstsq")
def _lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    a, b = in_linalg_dtype(asarray(a), asarray(b))
    columns = as_column(b) if b.ndim == 1 else b
    for given in (a, columns):
        if given.ndim != 2:
            raise np.linalg.LinAlgError(f"{given.ndim}-dimensional array given. Array must be two-dimensional")
    m, n = a.shape
    if not unify(m, columns.shape[0]):
        raise np.linalg.LinAlgError("Incompatible dimensions")
    cutoff = float(np.finfo(float).eps * max(m, n) if rcond is None else rcond)
    if not 0 < cutoff < 1:
        cutoff = float(np.finfo(float).epsneg)  # as LAPACK does
    x, rank, s = lstsq_op(a, columns, cutoff=cutoff, truncates=_truncates(a, cutoff))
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
    return np.count_nonzero(s > as_column(asarray(tol)), -1)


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
            inverse = inv_op(select(per_matrix(singular), on_diagonal(x.shape[-1]), x))
            ratio = matrix_norm(x, p) * matrix_norm(inverse, p) / cast(~singular, np.finfo(x.dtype).dtype)
        return select(np.isnan(ratio) & ~np.any(np.isnan(x), (-2, -1)), np.inf, ratio)[()]
