"""`scipy.spatial.distance`: distances between rows, and their condensed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import Unsupported, implements
from tracer.ops.numpy.linalg import vector_norm
from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.elementwise import select, square_root_op
from tracer.ops.primitives.shapes import filled
from tracer.ops.primitives.validity import insist
from tracer.ops.tensor.subscripts import getitem, set_at
from tracer.spec import Array
from tracer.values.sizes import unify


def _minkowski(u: Array, v: Array, p: Any = 2.0) -> Array:
    if p <= 0:
        raise ValueError("p must be greater than 0")
    return vector_norm(u - v, p, (u.ndim - 1,))


def _cosine(u: Array, v: Array) -> Array:
    cosine = np.sum(u * v, -1) / np.sqrt(np.sum(u * u, -1)) / np.sqrt(np.sum(v * v, -1))
    return 1 - np.clip(cosine, -1, 1)


def _canberra(u: Array, v: Array) -> Array:
    total = np.abs(u) + np.abs(v)
    return np.sum(np.abs(u - v) / select(total == 0, 1, total), -1)


def _mahalanobis(u: Array, v: Array, VI: Any) -> Array:
    return square_root_op(np.sum(((u - v) @ asarray(VI)) * (u - v), -1))


_METRICS: dict[str, Callable[..., Array]] = {
    "euclidean": lambda u, v: _minkowski(u, v, 2),
    "sqeuclidean": lambda u, v: np.sum(np.square(u - v), -1),
    "cityblock": lambda u, v: _minkowski(u, v, 1),
    "chebyshev": lambda u, v: _minkowski(u, v, math.inf),
    "minkowski": _minkowski,
    "cosine": _cosine,
    "correlation": lambda u, v: _cosine(u - np.mean(u, -1, keepdims=True), v - np.mean(v, -1, keepdims=True)),
    "canberra": _canberra,
    "braycurtis": lambda u, v: np.sum(np.abs(u - v), -1) / np.sum(np.abs(u + v), -1),
    "seuclidean": lambda u, v, V: square_root_op(np.sum(np.square(u - v) / asarray(V), -1)),
    "mahalanobis": _mahalanobis,
}


def _distances(metric: Any, u: Array, v: Array, samples: list[Array], options: dict[str, Any]) -> Array:
    """`samples` hold the rows whose spread is the default scale of a standardised metric."""
    name = metric.lower() if isinstance(metric, str) else None
    if name not in _METRICS:
        raise Unsupported(f"the metric {metric!r} is not traced.", f"Use one of: {', '.join(_METRICS)}.")
    options = {key: value for key, value in options.items() if value is not None}
    if name == "seuclidean" and "V" not in options:
        options["V"] = np.var(np.concatenate(samples), 0, ddof=1)
    if name == "mahalanobis" and "VI" not in options:
        rows = np.concatenate(samples)
        if rows.shape[0] <= rows.shape[1]:
            raise ValueError("there are too few observations for their covariance matrix to have an inverse")
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(rows.T)))
    return _METRICS[name](u, v, **options)


def _observations(a: Any, name: str) -> Array:
    x = asarray(a)
    if x.ndim != 2:
        raise ValueError(f"{name} must be a 2-dimensional array.")
    if x.dtype.kind == "c":
        raise ValueError(f"{name} must hold real numbers.")
    return cast(x, float)


@implements("scipy.spatial.distance.cdist")
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, p: Any = None, V: Any = None, VI: Any = None) -> Array:
    x, y = _observations(XA, "XA"), _observations(XB, "XB")
    if not unify(x.shape[1], y.shape[1]):
        raise ValueError("XA and XB must have the same number of columns (i.e. feature dimension.)")
    return _distances(metric, x[:, None], y[None], [x, y], {"p": p, "V": V, "VI": VI})


@implements("scipy.spatial.distance.pdist")
def _pdist(X: Any, metric: Any = "euclidean", *, p: Any = None, V: Any = None, VI: Any = None) -> Array:
    x = _observations(X, "X")
    first, second = np.triu_indices(int(x.shape[0]), 1)
    return _distances(metric, getitem(x, first), getitem(x, second), [x], {"p": p, "V": V, "VI": VI})


@implements("scipy.spatial.distance.squareform")
def _squareform(X: Any, force: str = "no", checks: bool = True) -> Array:
    x = asarray(X)
    if x.ndim not in {"tomatrix": (1,), "tovector": (2,)}.get(force.lower(), (1, 2)):
        raise ValueError(f"an array of shape {x.shape} cannot be converted with force={force!r}.")
    if x.ndim == 1:
        n = math.isqrt(2 * int(x.size)) + 1
        if n * (n - 1) != 2 * x.size:
            raise ValueError("Incompatible vector size. It must be a binomial coefficient n choose 2.")
        upper = np.triu_indices(n, 1)
        return set_at(set_at(filled((n, n), 0, x.dtype), upper, x), upper[::-1], x)
    if x.shape[0] != x.shape[1]:
        raise ValueError("The matrix argument must be square.")
    if checks:
        insist(x == x.T, "Distance matrix 'X' must be symmetric.")
        insist(np.diagonal(x) == 0, "Distance matrix 'X' diagonal must be zero.")
    return getitem(x, np.triu_indices(int(x.shape[0]), 1))
