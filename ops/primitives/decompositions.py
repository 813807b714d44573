"""The ops for eigenvalues, singular values and QR, and for what rests on them."""

from __future__ import annotations

import numpy as np

from tracer.interop.lazy import jnp
from tracer.ops.primitives import primitive
from tracer.ops.primitives.families import stacked
from tracer.ops.primitives.matrices import lapack_lowering
from tracer.ops.primitives.scipy_linalg import scipy_linalg
from tracer.spec import Array, Spec


def _as_complex(x: Array) -> Array:
    return x.astype(np.promote_types(x.dtype, np.complex64), copy=False)


@lapack_lowering
def _lower_eigh(a: Array, *, uplo: str, driver: str | None = None) -> tuple[Array, ...]:
    return tuple(jnp.linalg.eigh(a, uplo, symmetrize_input=False))


# The engine uses the lowerings of `eigh` and `svd` only where the signs of the vectors cancel.
eigh_op = stacked(
    "eigh",
    lambda a, *, uplo: tuple(np.linalg.eigh(a, uplo)),
    "(m,m)->(m),(m,m)",
    xla=_lower_eigh,
    multiple=True,
    raises=True,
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
    xla=lapack_lowering(lambda a, *, full: tuple(jnp.linalg.svd(a, full))),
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


# SciPy's drivers give eigenvectors other signs than NumPy's does.
driven_eigh_op = stacked(
    "driven_eigh",
    lambda a, *, uplo, driver: tuple(scipy_linalg.eigh(a, lower=uplo == "L", driver=driver, check_finite=False)),
    "(m,m)->(m),(m,m)",
    xla=_lower_eigh,
    multiple=True,
    raises=True,
)


def _lower_pinv(a: Array, cutoff: Array, *, truncates: bool) -> Array:
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    kept = s > cutoff[..., None] * s[..., :1]
    return jnp.conjugate((u * jnp.where(kept, 1 / s, 0)[..., None, :]) @ vh).mT


def _lstsq_kernel(a: Array, b: Array, *, cutoff: float, truncates: bool) -> tuple[Array, Array, Array]:
    x, _, rank, s = np.linalg.lstsq(a, b, cutoff)
    return x, rank, s


def _lower_lstsq(a: Array, b: Array, *, cutoff: float, truncates: bool) -> tuple[Array, Array, Array]:
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    kept = s > cutoff * s[0]
    # Where rounding decides the rank, the NaN leaves that to NumPy.
    in_doubt = abs(s - cutoff * s[0]) < 2 * np.finfo(float).eps * s[0]
    inverse = jnp.where(in_doubt, np.nan, jnp.where(kept, 1 / s, 0))
    return jnp.conjugate(vh.T) @ (inverse[:, None] * (jnp.conjugate(u.T) @ b)), jnp.sum(kept), s


# `truncates` says that the cutoff may drop more than rounding noise, which the gradient must then allow for.
pinv_op = stacked(
    "pinv",
    lambda a, cutoff, *, truncates: np.linalg.pinv(a, cutoff),
    "(m,n),()->(n,m)",
    xla=lapack_lowering(_lower_pinv),
    raises=True,
)
lstsq_op = stacked(
    "lstsq",
    _lstsq_kernel,
    "(m,n),(m,r)->(n,r),(),(k)",
    batch=None,
    xla=lapack_lowering(_lower_lstsq),
    multiple=True,
    raises=True,
)


# A guard on the degree comes first, so `size` is right.
roots_op = primitive(
    "roots",
    lambda p, *, size: np.roots(p).astype(np.result_type(p.dtype, 1j)),
    infer=lambda p, *, size: Spec((size,), np.result_type(p.dtype, 1j)),
    raises=True,
    fresh=True,
)
