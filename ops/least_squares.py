"""What rests on the numerical rank: the pseudo-inverse, least squares and condition numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.interop.lazy import jnp
from tracer.interop.overrides import implements
from tracer.ops.casts import asarray, cast, known
from tracer.ops.elementwise import select
from tracer.ops.families import stacked
from tracer.ops.linalg import inv_op, slogdet_op
from tracer.ops.matrices import (
    as_column,
    as_matrices,
    as_square,
    hermitian_from,
    in_linalg_dtype,
    lapack_lowering,
    on_diagonal,
    per_matrix,
)
from tracer.ops.norms import matrix_norm
from tracer.ops.shapes import broadcast, reshape
from tracer.spec import Array, broadcast_shapes
from tracer.tensor import peek
from tracer.values.sizes import unify

_NOT_GIVEN: Any = object()


def _lower_pinv(a: Array, cutoff: Array, *, truncates: bool) -> Array:
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    kept = s > cutoff[..., None] * s[..., :1]
    return jnp.conjugate((u * jnp.where(kept, 1 / s, 0)[..., None, :]) @ vh).mT


def _lstsq_kernel(a: Array, b: Array, *, cutoff: float, truncates: bool) -> tuple[Array, Array, Array]:
    x, _, rank, s = np.linalg.lstsq(a, b, cutoff)
    return x, rank, s


# `truncates` says that the cutoff may drop more than rounding noise, which the gradient must then allow for.
pinv_op = stacked(
    "pinv",
    lambda a, cutoff, *, truncates: np.linalg.pinv(a, cutoff),
    "(m,n),()->(n,m)",
    xla=lapack_lowering(_lower_pinv),
    raises=True,
)
lstsq_op = stacked("lstsq", _lstsq_kernel, "(m,n),(m,r)->(n,r),(),(k)", batch=None, multiple=True, raises=True)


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
