"""The density of `scipy.stats.multivariate_normal`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracer.interop.overrides import Unsupported, implements
from tracer.ops.casts import asarray, cast, stop_gradient_op
from tracer.ops.shapes import reshape
from tracer.ops.validity import insist
from tracer.spec import Array

_SMALLEST_RATIO = 1e6 * np.finfo(float).eps
"""SciPy takes an eigenvalue for zero when it is less than this times the largest."""


@dataclass(frozen=True)
class MultivariateNormal:
    """Stands in for SciPy's frozen distribution when a parameter is traced."""

    mean: Array
    cov: Array

    @property
    def dim(self) -> int:
        return len(self.mean)

    def logpdf(self, x: Any) -> Array:
        points = cast(asarray(x), float)
        if points.ndim < 2:
            points = reshape(points, (points.size, 1) if self.dim == 1 else (1, points.size))
        offsets = points - self.mean
        factor = np.linalg.cholesky(self.cov)
        whitened = np.linalg.solve(factor, reshape(offsets, (math.prod(offsets.shape[:-1]), self.dim)).T)
        distances = reshape(np.sum(whitened * whitened, 0), offsets.shape[:-1])
        return np.squeeze(-0.5 * (distances + self.dim * math.log(math.tau)) - np.sum(np.log(np.diagonal(factor))))[()]

    def pdf(self, x: Any) -> Array:
        return np.exp(self.logpdf(x))


@implements("scipy.stats.multivariate_normal")
def _frozen(mean: Any = None, cov: Any = 1) -> MultivariateNormal:
    if hasattr(cov, "whiten"):
        raise Unsupported("a `scipy.stats.Covariance` cannot be traced.", "Pass its `.covariance` instead.")
    cov = cast(asarray(1 if cov is None else cov), float)
    mean = np.zeros(len(cov) if cov.ndim == 2 else 1) if mean is None else cast(asarray(mean), float)
    mean = reshape(mean, (1,)) if mean.size == 1 else mean
    if mean.ndim != 1:
        raise ValueError(f"Array 'mean' must be a vector of length {mean.size}.")
    if cov.ndim < 2:
        cov = np.diag(cov) if cov.ndim else cov * np.eye(len(mean))
    if cov.shape != mean.shape * 2:
        raise ValueError(f"Dimension mismatch: 'cov' has shape {cov.shape}, but 'mean' has length {len(mean)}.")
    insist(np.isfinite(cov), "array must not contain infs or NaNs")
    spectrum = np.linalg.eigvalsh(stop_gradient_op(cov))
    negligible = _SMALLEST_RATIO * np.max(np.abs(spectrum))
    insist(spectrum >= -negligible, "The input matrix must be symmetric positive semidefinite.")
    insist(spectrum > negligible, "The input matrix must be symmetric positive definite.", np.linalg.LinAlgError)
    return MultivariateNormal(mean, cov)


implements("scipy.stats.multivariate_normal.logpdf")(lambda x, mean=None, cov=1: _frozen(mean, cov).logpdf(x))
implements("scipy.stats.multivariate_normal.pdf")(lambda x, mean=None, cov=1: _frozen(mean, cov).pdf(x))
