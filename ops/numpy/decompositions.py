"""Eigenvalues, singular values and QR.

The sign of an eigenvector or a singular vector is an accident of the LAPACK build. So that it is
NumPy's on every engine, the ops that give those vectors have no XLA lowering.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, EigResult, QRResult, SVDResult

from tracer.interop.lazy import jnp
from tracer.interop.overrides import Unsupported, implements
from tracer.ops.casts import real_op
from tracer.ops.families import stacked
from tracer.ops.matrices import adjoint, as_matrices, as_row, as_square, in_linalg_dtype, lapack_lowering
from tracer.spec import Array


def _as_complex(x: Array) -> Array:
    return x.astype(np.promote_types(x.dtype, np.complex64), copy=False)


eigh_op = stacked(
    "eigh", lambda a, *, uplo: tuple(np.linalg.eigh(a, uplo)), "(m,m)->(m),(m,m)", multiple=True, raises=True
)
eigvalsh_op = stacked(
    "eigvalsh",
    lambda a, *, uplo: np.linalg.eigvalsh(a, uplo),
    "(m,m)->(m)",
    xla=lapack_lowering(lambda a, *, uplo: jnp.linalg.eigvalsh(a, uplo, symmetrize_input=False)),
    raises=True,
)

# Always complex, so that the dtype does not depend on the values.
eig_op = stacked(
    "eig", lambda a: tuple(map(_as_complex, np.linalg.eig(a))), "(m,m)->(m),(m,m)", multiple=True, raises=True
)
eigvals_op = stacked("eigvals", lambda a: _as_complex(np.linalg.eigvals(a)), "(m,m)->(m)", raises=True)

svd_op = stacked(
    "svd",
    lambda a, *, full: tuple(np.linalg.svd(a, full)),
    lambda *, full: "(m,n)->(m,m),(k),(n,n)" if full else "(m,n)->(m,k),(k),(k,n)",
    multiple=True,
    raises=True,
)
svdvals_op = stacked(
    "svdvals",
    np.linalg.svdvals,
    "(m,n)->(k)",
    xla=lapack_lowering(lambda a: jnp.linalg.svd(a, compute_uv=False)),
    raises=True,
)
qr_op = stacked(
    "qr",
    lambda a, *, mode: tuple(np.linalg.qr(a, mode)),
    lambda *, mode: "(m,n)->(m,m),(m,n)" if mode == "complete" else "(m,n)->(m,k),(k,n)",
    xla=lapack_lowering(lambda a, *, mode: tuple(jnp.linalg.qr(a, mode))),
    multiple=True,
)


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
