"""Gradients of eigenvalues, singular values and QR, and of what rests on them, at a constant numerical rank."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.grads.cotangents import split
from tracer.grads.families import Gradient, Parents, dense
from tracer.grads.registry import define
from tracer.ops.primitives.casts import cast, stop_gradient_op
from tracer.ops.primitives.decompositions import eig_op, eigh_op, pinv_op, svd_op
from tracer.ops.primitives.elementwise import abs_slope, keep_op, select
from tracer.ops.primitives.indexing import iota
from tracer.ops.primitives.linalg import solve_op
from tracer.ops.primitives.matrices import (
    adjoint,
    as_column,
    as_row,
    conjugate,
    diagonal_matrix,
    folded_onto_triangle,
    hermitian_from,
    on_diagonal,
)
from tracer.ops.primitives.shapes import broadcast, swap_last, zeros_for
from tracer.spec import Array
from tracer.values.sizes import is_symbolic


class _Factorisation(Gradient):
    """The rule's `g` has zeros in place of `None`, and its keyword `live` has a mask for each result.
    Where only the result at `values_at` is used, the cheaper rule `values_only` serves."""

    fragile = True

    def __init__(
        self, rule: Callable[..., Array], values_at: int | None = None, values_only: Callable[..., Array] | None = None
    ) -> None:
        super().__init__(rule)
        self.rule, self.values_at, self.values_only = rule, values_at, values_only

    def pull(self, g: Any, slot: Any, out: Any, inputs: Sequence[Array], attrs: Attrs, parents: Parents) -> list[Any]:
        used = [i for i, part in enumerate(g) if part is not None]
        if self.values_only is not None and used == [self.values_at]:
            return [self.values_only(dense(g[used[0]], slot[used[0]]), out, **attrs)]
        values, live = [], []
        for part, spec in zip(g, slot, strict=True):
            mask = split(part)[1]
            values.append(zeros_for(spec) if part is None else dense(part, spec))
            live.append(broadcast(np.bool_(part is not None) if mask is None else mask, spec.shape))
        return [self.rule(values, out, *inputs, live=live, **attrs)]


def _reciprocal(x: Array, live: Array) -> Array:
    return keep_op(1 / select(live, x, 1), live)


def _inverse_gaps(values: Array, used: Array) -> Array:
    """`1 / (values[j] - values[i])` off the diagonal, in the used columns. A gap within rounding is a tie."""
    gaps = as_row(values) - as_column(values)
    tied = np.abs(gaps) <= 8 * np.finfo(values.dtype).eps * as_row(np.abs(values))
    return _reciprocal(gaps * cast(select(tied, np.nan, 1), gaps.dtype), as_row(used) & ~on_diagonal(values.shape[-1]))


def _with_phase_held(g: Array, vectors: Array, pivot: Array, turn: Array) -> Array:
    """Allow for LAPACK turning each complex vector so that its element in the row `pivot` is real.

    `turn` is how the result responds to that, which for most uses is not at all. It is then rounding
    noise, which a tiny pivot must not magnify.
    """
    at_pivot = as_column(iota(vectors.shape[-2])) == pivot
    sizeable = np.abs(vectors) > np.sqrt(np.finfo(vectors.dtype).eps)
    return g - 1j * as_row(np.imag(turn)) * _reciprocal(vectors, at_pivot & sizeable)


def _with_complement(g: Array, basis: Array, live: Array, rank: int) -> tuple[Array, Array, Array]:
    """The first `rank` columns of a square basis, their cotangent, and which of them are used.

    The other columns follow these. How they turn among themselves is not defined, unless there is
    just one and it is real.
    """
    used = np.any(live, -2)
    if basis.shape[-1] == rank:
        return basis, g, used
    first, rest, g_rest = basis[..., :rank], keep_op(basis[..., rank:], as_row(used[..., rank:])), g[..., rank:]
    if rest.shape[-1] > 1 or basis.dtype.kind == "c":
        g_rest = g_rest * as_row(cast(select(used[..., rank:], np.nan, 1), g.dtype))
    g_first = g[..., :rank] - conjugate(rest) @ (adjoint(g_rest) @ conjugate(first))
    return first, g_first, used[..., :rank] | np.any(used[..., rank:], -1, keepdims=True)


def _eigh_values(g: Array, out: Any, *, uplo: str, driver: Any = None) -> Array:
    vectors = out[1]
    return folded_onto_triangle((conjugate(vectors) * as_row(g)) @ swap_last(vectors), uplo == "L")


def _eigh(g: Any, out: Any, _a: Array, *, live: Any, uplo: str, driver: Any = None) -> Array:
    (g_values, g_vectors), (values, vectors) = g, out
    if vectors.dtype.kind == "c":
        pivot = 0 if uplo == "L" else vectors.shape[-1] - 1
        g_vectors = _with_phase_held(g_vectors, vectors, pivot, np.sum(g_vectors * vectors, -2))
    core = _inverse_gaps(values, np.any(live[1], -2)) * (swap_last(vectors) @ g_vectors) + diagonal_matrix(g_values)
    return folded_onto_triangle(conjugate(vectors) @ core @ swap_last(vectors), uplo == "L")


def _out_of_eigenbasis(core: Array, vectors: Array) -> Array:
    return solve_op(swap_last(vectors), core @ swap_last(vectors))


def _eig_values(g: Array, out: Any) -> Array:
    return _out_of_eigenbasis(diagonal_matrix(g), out[1])


def _eig(g: Any, out: Any, _a: Array, *, live: Any) -> Array:
    (g_values, g_vectors), (values, vectors) = g, out
    # LAPACK scales each vector to length 1, and makes its largest element real.
    response = np.sum(g_vectors * vectors, -2)
    pivot = np.argmax(np.abs(vectors) * (np.imag(vectors) == 0), -2, keepdims=True)
    g_vectors = _with_phase_held(g_vectors - as_row(np.real(response)) * conjugate(vectors), vectors, pivot, response)
    core = _inverse_gaps(values, np.any(live[1], -2)) * (swap_last(vectors) @ g_vectors) + diagonal_matrix(g_values)
    return _out_of_eigenbasis(core, vectors)


def _eigvals(g: Array, values: Array, a: Array) -> Array:
    # LAPACK may list the values in another order when it is asked for vectors too. Ties share equally.
    out = eig_op(a)
    distances = np.abs(stop_gradient_op(as_column(values) - as_row(out[0])))
    nearest = cast(distances == np.min(distances, -1, keepdims=True, initial=np.inf), g.dtype)
    return _eig_values(np.sum(as_column(g / np.sum(nearest, -1)) * nearest, -2), out)


def singular_values_cotangent(g: Array, out: Any, *, full: bool = False) -> Array:
    """A singular value has a kink at zero, like `abs`."""
    u, s, vh = out
    if full:
        u, vh = u[..., : s.shape[-1]], vh[..., : s.shape[-1], :]
    return (conjugate(u) * as_row(g * abs_slope(s))) @ conjugate(vh)


def _svd(g: Any, out: Any, _a: Array, *, live: Any, full: bool) -> Array:
    s, (m, n) = out[1], _a.shape[-2:]
    k = s.shape[-1]
    u, g_u, u_used = _with_complement(g[0], out[0], live[0], k)
    v, g_v, v_used = _with_complement(adjoint(g[2]), adjoint(out[2]), swap_last(live[2]), k)
    used = u_used | v_used
    if u.dtype.kind == "c":
        turn = np.sum(g_u * u, -2) + np.sum(g_v * v, -2)
        g_u, g_v = (g_u, _with_phase_held(g_v, v, 0, turn)) if n == k else (_with_phase_held(g_u, u, 0, turn), g_v)
    along_u, along_v = swap_last(u) @ g_u, swap_last(v) @ g_v
    # The two bases turn together against the gaps of the values, and apart against their sums.
    together = (along_u + along_v) * _inverse_gaps(s, used)
    apart = as_row(used) if u.dtype.kind == "c" else as_row(used) & ~on_diagonal(k)
    apart = (along_u - along_v) * _reciprocal(as_row(s) + as_column(s), apart)
    core = (together + adjoint(together) + apart - adjoint(apart)) / 2 + diagonal_matrix(g[1] * abs_slope(s))
    left = conjugate(u) @ core
    if m != k:
        left = left + (g_u - conjugate(u) @ along_u) * as_row(_reciprocal(s, u_used))
    result = left @ swap_last(v)
    if n != k:
        result = result + conjugate(u) @ adjoint((g_v - conjugate(v) @ along_v) * as_row(_reciprocal(s, v_used)))
    return result


def _tall_qr(g_q: Array, g_r: Array, q: Array, r: Array) -> Array:
    pulled = g_q + conjugate(q) @ hermitian_from(conjugate(r) @ adjoint(g_r) - adjoint(g_q) @ conjugate(q))
    return swap_last(solve_op(r, swap_last(pulled)))


def _qr(g: Any, out: Any, a: Array, *, live: Any, mode: str) -> Array:
    (g_q, g_r), (q, r), (m, n) = g, out, a.shape[-2:]
    if m == n:
        return _tall_qr(g_q, g_r, q, r)
    if m > n:
        q, g_q, _ = _with_complement(g_q, q, live[0], n)
        return _tall_qr(g_q, g_r[..., :n, :], q, r[..., :n, :])
    # The columns past the square part only add columns to R.
    g_q = g_q + conjugate(a[..., m:]) @ adjoint(g_r[..., m:])
    return np.concatenate([_tall_qr(g_q, g_r[..., :m], q, r[..., :m]), conjugate(q) @ g_r[..., m:]], -1)


for _name in ("eigh", "driven_eigh"):
    define(_name, _Factorisation(_eigh, 0, _eigh_values))
define("eigvalsh", Gradient(lambda g, _out, a, *, uplo: _eigh_values(g, eigh_op(a, uplo=uplo), uplo=uplo)))
define("eig", _Factorisation(_eig, 0, _eig_values))
define("eigvals", Gradient(_eigvals))
define("svd", _Factorisation(_svd, 1, singular_values_cotangent))
define("svdvals", Gradient(lambda g, _out, a: singular_values_cotangent(g, svd_op(a, full=False))))
define("qr", _Factorisation(_qr))


def _at_constant_rank(g: Array, inverse: Array, a: Array) -> Array:
    """Golub and Pereyra's formula, which repeated singular values do not trouble."""
    if not is_symbolic(a.shape) and a.shape[-2] < a.shape[-1]:  # keep the square products small
        return swap_last(_at_constant_rank(swap_last(g), swap_last(inverse), swap_last(a)))
    seen = inverse @ swap_last(g)
    outside_range = (swap_last(g) - a @ seen) @ (inverse @ adjoint(inverse))
    null_space = adjoint(inverse) @ (seen - seen @ (inverse @ a))
    return conjugate(outside_range + null_space) - swap_last(seen @ inverse)


def _for_dropped_values(g: Array, a: Array, cutoff: Array) -> Array:
    """What that formula misses when the singular values under the cutoff are not zero."""
    u, s, vh = svd_op(a, full=False)
    kept = s > as_column(cutoff) * s[..., :1]
    pairs = as_column(kept) & ~as_row(kept)
    large, small = select(pairs, as_column(s), 1), keep_op(as_row(s), pairs)
    ratio = small / large
    crossed = ratio / ((large - small) * (large + small))
    direct = crossed * ratio
    rotated = swap_last(u) @ adjoint(g) @ swap_last(vh)
    core = (direct + swap_last(direct)) * rotated + (crossed + swap_last(crossed)) * adjoint(rotated)
    return conjugate(u) @ core @ conjugate(vh)


def _pinv(g: Array, inverse: Array, a: Array, cutoff: Array, *, truncates: bool) -> Array:
    result = _at_constant_rank(g, inverse, a)
    return result + _for_dropped_values(g, a, cutoff) if truncates else result


def _lstsq(g: Any, _out: Any, a: Array, b: Array, *, cutoff: float, truncates: bool) -> tuple[Array, Array]:
    g_x, _, g_s = g
    from_values = None if g_s is None else singular_values_cotangent(g_s, svd_op(a, full=False))
    if g_x is None:
        return from_values, None
    inverse = pinv_op(a, np.float64(cutoff), truncates=truncates)
    g_a = _pinv(g_x @ swap_last(b), inverse, a, np.float64(cutoff), truncates=truncates)
    return g_a if g_s is None else g_a + from_values, swap_last(inverse) @ g_x


define("pinv", Gradient(_pinv, None))
define("lstsq", Gradient(joint=_lstsq))


def _root_slopes(roots: Array, p: Array) -> Array:
    """The Jacobian, from holding `polyval(p, root)` at zero. It is not finite at a repeated root."""
    powers = np.vander(roots, len(p))
    return -powers / (powers[:, 1:] @ np.polyder(p))[:, None]


def _roots_tangent(tangents: Sequence[Array], out: Array, p: Array, *, size: int) -> Array:
    return _root_slopes(out, p) @ tangents[0]


define("roots", Gradient(lambda g, out, p, *, size: g @ _root_slopes(out, p), jvp=_roots_tangent))
