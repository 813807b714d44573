"""Products of a constant SciPy sparse matrix with a traced array, as a gather and a scatter."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tracer.ops.primitives.casts import asarray
from tracer.ops.primitives.shapes import filled
from tracer.ops.tensor.subscripts import add_at
from tracer.spec import Array
from tracer.values.strictness import lenient


def is_sparse_matrix(value: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(value) and value.ndim == 2


@lenient
def sparse_product(a: Any, b: Any) -> Array:
    """`a @ b`, where one is sparse and the other a vector or a matrix."""
    if not is_sparse_matrix(a):
        return np.transpose(sparse_product(b.T, np.transpose(a)))
    x, entries = asarray(b), a.tocoo(copy=True)
    if x.ndim not in (1, 2) or x.shape[0] != a.shape[1]:
        raise ValueError(f"matmul: dimension mismatch between shapes {a.shape} and {x.shape}")
    terms = entries.data.reshape(-1, *(1,) * (x.ndim - 1)) * x[entries.col]
    return add_at(filled((a.shape[0], *x.shape[1:]), 0, terms.dtype), entries.row, terms)
