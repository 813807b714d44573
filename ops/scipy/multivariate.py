"""The multivariate distributions of `scipy.stats`. SciPy's own code branches on the data to check them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.primitives import special as sp
from tracer.ops.primitives.casts import as_inexact, asarray, cast, known, stop_gradient_op
from tracer.ops.primitives.elementwise import select
from tracer.ops.primitives.matrices import hermitian_from
from tracer.ops.primitives.shapes import reshape
from tracer.ops.primitives.validity import insist
from tracer.spec import Array

_LOG_TAU = math.log(math.tau)
_SMALLEST_RATIO = 1e6 * np.finfo(float).eps
"""SciPy takes an eigenvalue for zero when it is less than this times the largest."""


def _squeezed(x: Array) -> Array:
    return np.squeeze(x)[()]


def _spectrum(matrix: Array) -> Array:
    """The eigenvalues. The smallest matrices need no call of LAPACK, which would take a loop out of native code."""
    if len(matrix) > 2:
        return np.linalg.eigvalsh(matrix)
    if len(matrix) == 1:
        return matrix[0]
    radius = np.hypot(matrix[0, 0] / 2 - matrix[1, 1] / 2, matrix[1, 0])
    return matrix[0, 0] / 2 + matrix[1, 1] / 2 + radius * np.array([-1.0, 1.0])


def _whitened(factor: Array, offsets: Array) -> Array:
    """The squared length of each offset, along the last axis, in the metric with this Cholesky factor."""
    columns = reshape(offsets, (math.prod(offsets.shape[:-1]), len(factor))).T
    solved = columns / factor if len(factor) == 1 else np.linalg.solve(factor, columns)
    return reshape(np.sum(solved * solved, 0), offsets.shape[:-1])


class Ellipsoid:
    """The centre and the matrix of a normal or a t distribution.

    A singular matrix is filled out along its null space, so that one Cholesky factor serves for any rank and no
    derivative goes through eigenvectors, which have none where eigenvalues tie.
    """

    def __init__(self, centre: Any, matrix: Any, allow_singular: Any) -> None:
        if hasattr(matrix, "whiten"):  # a `scipy.stats.Covariance`
            centre = np.broadcast_to(asarray(0.0 if centre is None else centre), matrix.shape[-1])
            matrix, allow_singular = matrix.covariance, matrix.rank < matrix.shape[-1]
        matrix = cast(asarray(1 if matrix is None else matrix), float)
        centre = np.zeros(len(matrix) if matrix.ndim == 2 else 1) if centre is None else cast(asarray(centre), float)
        if centre.size == 1:
            centre, matrix = reshape(centre, (1,)), np.reshape(matrix, (1, 1))
        if centre.ndim != 1:
            raise ValueError(f"Array 'mean' must be a vector of length {centre.size}.")
        if matrix.ndim < 2:
            matrix = np.diag(matrix) if matrix.ndim else matrix * np.eye(len(centre))
        if matrix.shape != centre.shape * 2:
            raise ValueError(f"Dimension mismatch: 'cov' has shape {matrix.shape}, and 'mean' length {len(centre)}.")
        self.centre, self.matrix, self.dim, self.allow_singular = centre, matrix, len(centre), bool(allow_singular)

        insist(np.isfinite(matrix), "array must not contain infs or NaNs")
        spectrum = _spectrum(stop_gradient_op(matrix))
        self._largest = np.max(np.abs(spectrum))
        negligible = _SMALLEST_RATIO * self._largest
        insist(spectrum >= -negligible, "The input matrix must be symmetric positive semidefinite.")
        if not allow_singular:
            insist(
                spectrum > negligible, "The input matrix must be symmetric positive definite.", np.linalg.LinAlgError
            )
        self.rank = np.sum(spectrum > negligible) if allow_singular else np.int64(self.dim)
        self._null = None if known(self.rank) == self.dim else self._null_projector()

        filler = select(self._largest > 0, self._largest, 1.0)
        self._factor = np.linalg.cholesky(matrix if self._null is None else matrix + filler * self._null)
        self.log_determinant = 2 * np.sum(np.log(np.diagonal(self._factor)))
        if self._null is not None:
            self.log_determinant = self.log_determinant - (self.dim - self.rank) * np.log(filler)

    def _null_projector(self) -> Array:
        if self.dim == 1:
            return reshape(cast(self.rank == 0, float), (1, 1))
        symmetric = hermitian_from(self.matrix)
        return select(
            self.rank < self.dim, np.eye(self.dim) - symmetric @ np.linalg.pinv(symmetric, _SMALLEST_RATIO), 0
        )

    def measure(self, x: Any) -> tuple[Array, Array]:
        """The squared Mahalanobis distance of each point, and whether it is off the span of a singular matrix."""
        points = cast(asarray(x), float)
        if points.ndim < 2:
            points = reshape(points, (points.size, 1) if self.dim == 1 else (1, points.size))
        offsets = points - self.centre
        if self._null is None:
            return _whitened(self._factor, offsets), np.False_
        across = select(self.rank < self.dim, offsets @ self._null, 0.0)
        is_near = np.linalg.norm(stop_gradient_op(across), axis=-1) < 1e3 * _SMALLEST_RATIO * self._largest
        return _whitened(self._factor, offsets - across), (self.rank < self.dim) & ~is_near

    def log_normal(self, distances: Array) -> Array:
        return -0.5 * (self.rank * _LOG_TAU + self.log_determinant + distances)


def _with_exponential(family: str, name: str) -> Callable[[Callable[..., Array]], None]:
    def register(logarithm: Callable[..., Array]) -> None:
        implements(f"scipy.stats.{family}.log{name}")(logarithm)
        implements(f"scipy.stats.{family}.{name}")(lambda *args, **kwargs: np.exp(logarithm(*args, **kwargs)))

    return register


@_with_exponential("multivariate_normal", "pdf")
def _normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> Array:
    ellipsoid = Ellipsoid(mean, cov, allow_singular)
    distances, is_off = ellipsoid.measure(x)
    result = ellipsoid.log_normal(distances)
    return _squeezed(result if is_off is np.False_ else select(is_off, -np.inf, result))


@implements("scipy.stats.multivariate_normal.entropy")
def _normal_entropy(mean: Any = None, cov: Any = 1) -> Array:
    ellipsoid = Ellipsoid(mean, cov, allow_singular=True)
    return -ellipsoid.log_normal(ellipsoid.rank)


def _log_student(x: Any, loc: Any, shape: Any, df: Any, allow_singular: Any) -> Array:
    ellipsoid, df = Ellipsoid(loc, shape, allow_singular), cast(asarray(1 if df is None else df), float)
    insist(df > 0, "'df' must be greater than zero.")
    distances, power = ellipsoid.measure(x)[0], (df + ellipsoid.dim) / 2
    constant = sp.gammaln(power) - sp.gammaln(df / 2) - ellipsoid.dim / 2 * np.log(np.pi * df)
    finite = constant - ellipsoid.log_determinant / 2 - power * np.log1p(distances / df)
    return _squeezed(select(df == np.inf, ellipsoid.log_normal(distances), finite))


@implements("scipy.stats.multivariate_t.logpdf")
def _student(x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Array:
    return _log_student(x, loc, shape, df, allow_singular=True)


@implements("scipy.stats.multivariate_t.pdf")
def _student_density(x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: Any = False) -> Array:
    return np.exp(_log_student(x, loc, shape, df, allow_singular))


def concentrations(alpha: Any) -> Array:
    alpha = asarray(alpha)
    insist(~(alpha <= 0), "All parameters must be greater than 0")
    if alpha.ndim != 1:
        raise ValueError(f"Parameter vector 'a' must be one dimensional, but a.shape = {alpha.shape}.")
    return alpha


@_with_exponential("dirichlet", "pdf")
def _dirichlet(x: Any, alpha: Any) -> Array:
    alpha, x = concentrations(alpha), asarray(x)
    if x.shape[0] + 1 == len(alpha) and x.ndim <= 2:
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    if x.shape[0] != len(alpha):
        raise ValueError(f"'x' of shape {x.shape} must have as many entries as 'alpha', {len(alpha)}, or one fewer.")
    insist(~((x < 0) | (x > 1)), "Each entry in 'x' must be between zero and one.")
    insist(~((x.T == 0) & (alpha < 1)), "Each entry in 'x' must be greater than zero if its alpha is less than one.")
    insist(~(abs(np.sum(x, 0) - 1.0) > 1e-9), "The input vector 'x' must lie within the normal simplex.")
    return _squeezed(sp.gammaln(np.sum(alpha)) - np.sum(sp.gammaln(alpha)) + np.sum(sp.xlogy(alpha - 1, x.T).T, 0))


@_with_exponential("multinomial", "pmf")
def _multinomial(x: Any, n: Any, p: Any) -> Array:
    x, n, p = asarray(x), cast(asarray(n), int), as_inexact(p)
    tolerance, p = 10 * np.finfo(np.result_type(p.dtype, np.float32)).eps, cast(p, float)
    if x.ndim == 0 or x.shape[-1] != p.shape[-1]:
        raise ValueError(f"Size of each quantile should be size of p: received {x.shape}, but expected {p.shape[-1]}.")
    # The last probability is whatever the others leave, so that is how it moves even where SciPy keeps its value.
    rest = 1.0 - np.sum(p[..., :-1], -1, keepdims=True)
    is_kept = abs(1 - np.sum(p, -1, keepdims=True)) <= tolerance
    last = select(is_kept, stop_gradient_op(p[..., -1:]) + (rest - stop_gradient_op(rest)), rest)
    p, counts = np.concatenate([p[..., :-1], last], -1), cast(x, int)
    result = sp.gammaln(n + 1) + np.sum(sp.xlogy(counts, p) - sp.gammaln(counts + 1), -1)
    is_possible = np.all((counts == x) & (counts >= 0), -1) & (np.sum(counts, -1) == n)
    is_valid = ~np.any((p < 0) | (p > 1), -1) & (n >= 0)
    return (select(is_possible, result, -np.inf) * select(is_valid, 1.0, np.nan))[()]


def wishart_parameters(df: Any, scale: Any) -> tuple[Array, Array]:
    scale = cast(asarray(1.0 if scale is None else scale), float)
    scale = np.diag(np.atleast_1d(scale)) if scale.ndim < 2 else scale
    df = asarray(len(scale) if df is None else df)
    insist(~(df <= len(scale) - 1), "Degrees of freedom must be greater than the dimension of scale matrix minus 1.")
    return df, scale


def _log_wishart(is_inverse: bool, x: Any, df: Any, scale: Any) -> Array:
    x, (df, scale) = cast(asarray(x), float), wishart_parameters(df, scale)
    dim = len(scale)
    if x.ndim < 2:
        x = reshape(x, (1, 1, x.size)) if dim == 1 else np.diag(x) if x.ndim else x * np.eye(dim)
    if scale.shape != (dim, dim) or x.shape[:2] != (dim, dim) or x.ndim > 3 or df.ndim:
        raise ValueError(f"'df' must be a scalar, and 'scale' {scale.shape} and 'x' {x.shape} square and of one size.")
    x = np.moveaxis(np.atleast_3d(x), -1, 0)
    insist(np.all(np.isfinite(x)) & np.all(np.isfinite(scale)), "array must not contain infs or NaNs")
    of_x, of_scale = np.linalg.cholesky(x), np.linalg.cholesky(scale)
    log_x, log_scale = (2 * np.sum(np.log(np.diagonal(c, 0, -2, -1)), -1) for c in (of_x, of_scale))
    if is_inverse:
        trace = np.sum(np.square(np.linalg.solve(of_x, of_scale)), (-2, -1))
    else:  # here SciPy reads both triangles of `x`
        trace = np.trace(np.linalg.solve(of_scale.T, np.linalg.solve(of_scale, x)), 0, -2, -1)
    ratio = log_scale - log_x if is_inverse else log_x - log_scale
    log_gamma = dim * (dim - 1) / 4 * math.log(math.pi) + np.sum(sp.gammaln((df - np.arange(dim)) / 2))
    return _squeezed((df * (ratio - dim * math.log(2)) - (dim + 1) * log_x - trace) / 2 - log_gamma)


_with_exponential("wishart", "pdf")(lambda x, df, scale: _log_wishart(False, x, df, scale))
_with_exponential("invwishart", "pdf")(lambda x, df, scale: _log_wishart(True, x, df, scale))


def log_kernel_estimate(points: Any, dataset: Array, weights: Array, factor: Array) -> Array:
    """Of `gaussian_kde`. Each column of `points` and of `dataset` is a point."""
    points, dim = cast(np.atleast_2d(asarray(points)), float), len(dataset)
    if len(points) != dim:
        if points.shape != (1, dim):
            raise ValueError(f"points have dimension {len(points)}, dataset has dimension {dim}")
        points = points.T
    here, there = (x / factor if dim == 1 else np.linalg.solve(factor, x) for x in (points, cast(dataset, float)))
    exponents = -0.5 * sum(np.square(here[i][:, None] - there[i]) for i in range(dim))
    top = np.max(select(weights > 0, stop_gradient_op(exponents), -np.inf), 1)
    top = select(np.isfinite(top), top, 0.0)
    total = np.sum(weights * np.exp(np.minimum(exponents - top[:, None], 700.0)), 1)
    return np.log(total) + top - dim / 2 * _LOG_TAU - np.sum(np.log(np.diagonal(factor)))
