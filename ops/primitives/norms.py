"""The ops of norms and roots."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.lazy import jnp
from tracer.ops.primitives import primitive
from tracer.ops.primitives.casts import imag_op, real_op
from tracer.ops.primitives.elementwise import UFUNCS, add, square_root_op
from tracer.ops.primitives.families import elementwise
from tracer.ops.primitives.matmul import matmul_op
from tracer.ops.primitives.reductions import sum_op
from tracer.ops.primitives.shapes import batch_leading, reduced_shape
from tracer.spec import Array, Shaped, Spec

root_op = elementwise("root", lambda x, degree: x ** (1 / degree), xla=lambda x, degree: x ** (1 / degree))
"""The last step of a p-norm. Unlike that of `power`, its slope at zero is zero."""


def spelled_norm(apply: Callable[..., Any], x: Any, axis: tuple[int, ...]) -> Any:
    """The Euclidean norm as NumPy computes it, where `apply(op, *inputs, **attrs)` applies each op."""
    parts = (apply(real_op, x), apply(imag_op, x)) if x.dtype.kind == "c" else (x,)
    if len(axis) == x.ndim == 1:
        squares = [apply(matmul_op, part, part) for part in parts]
    else:
        squares = [apply(sum_op, apply(UFUNCS[np.square], part), axis=axis, keepdims=False) for part in parts]
    return apply(square_root_op, squares[0] if len(squares) == 1 else apply(add, *squares))


def _infer_norm(x: Shaped, *_: Shaped, axis: tuple[int, ...]) -> Spec:
    return Spec(reduced_shape(x.shape, axis, False), np.finfo(x.dtype).dtype)


def _by_largest(xp: Any, x: Array, axis: tuple[int, ...]) -> Array:
    """The norm, by way of squares that neither underflow nor overflow."""
    size = abs(x)
    largest = xp.max(size, axis, keepdims=True, initial=0)
    scale = xp.where((largest > 0) & xp.isfinite(largest), largest, 1)
    return xp.sqrt(xp.sum(xp.square(size / scale), axis)) * xp.squeeze(scale, axis)


@functools.cache
def _least_accurate_norm(dtype: np.dtype[Any]) -> Any:
    return np.sqrt(np.finfo(dtype).tiny / np.finfo(dtype).eps)


def _rescaled_norm(x: Array, norm: Array, *, axis: tuple[int, ...]) -> Array:
    spoilt = (norm < _least_accurate_norm(norm.dtype)) | (norm == np.inf)
    if not np.count_nonzero(spoilt):
        return norm
    vectors = np.moveaxis(x, axis, range(-len(axis), 0))[spoilt]
    mended = np.array(norm)
    mended[spoilt] = _by_largest(np, vectors, tuple(range(1, vectors.ndim)))
    return mended[()]


euclidean_norm_op = primitive(
    "euclidean_norm",
    lambda x, *, axis: spelled_norm(lambda op, *args, **attrs: op.kernel(*args, **attrs), x, axis),
    infer=_infer_norm,
    batch=batch_leading,
    xla=lambda x, *, axis: jnp.sqrt(jnp.sum(jnp.real(x * jnp.conj(x)), axis)),
    fresh=True,
)

rescaled_norm_op = primitive(
    "rescaled_norm",
    _rescaled_norm,
    infer=_infer_norm,
    batch=batch_leading,
    xla=lambda x, norm, *, axis: _by_largest(jnp, x, axis),
)
"""The Euclidean norm of `x`, given NumPy's, which is wrong where the squares underflow or overflow."""
