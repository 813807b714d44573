"""The ops that reduce axes: sums, extremes, their positions, and logical reductions."""

from __future__ import annotations

import numpy as np

from tracer.interop.lazy import jnp
from tracer.op import Op
from tracer.ops.primitives import primitive
from tracer.ops.primitives.families import reduction
from tracer.ops.primitives.shapes import batch_leading, reduced_shape, reshape
from tracer.spec import Array, Shape, Shaped, Spec, shape_of

sum_op = reduction("sum", np.add, "sum")
prod_op = reduction("prod", np.multiply, "prod")
max_op = reduction("max", np.maximum, "max")
min_op = reduction("min", np.minimum, "min")
any_op = reduction("any", np.logical_or, "any")
all_op = reduction("all", np.logical_and, "all")


def _position_of(name: str) -> Op:
    def infer(x: Shaped, *, axis: int) -> Spec:
        if x.shape[axis] == 0:
            raise ValueError(f"attempt to get {name} of an empty sequence")
        return Spec(reduced_shape(x.shape, (axis,), False), np.intp)

    def xla(x: Array, *, axis: int) -> Array:
        return NotImplemented if x.dtype.kind == "c" else getattr(jnp, name)(x, axis)

    return primitive(
        name, lambda x, *, axis: getattr(x, name)(axis), infer=infer, batch=batch_leading, xla=xla, fresh=True
    )


argmax_op, argmin_op = _position_of("argmax"), _position_of("argmin")


def reduce_to(x: Array, shape: Shape, op: Op = sum_op) -> Array:
    """Undo the broadcasting of `shape` to the shape of `x`."""
    actual = shape_of(x)
    if actual == shape:
        return x
    extra = len(actual) - len(shape)
    stretched = [extra + i for i, n in enumerate(shape) if n == 1 and actual[extra + i] != 1]
    return reshape(op(x, axis=(*range(extra), *stretched), keepdims=bool(stretched)), shape)


def _estimate(x: Array, *limits: Array, estimator: str) -> Array:
    return np.intp(np.histogram_bin_edges(x, estimator, limits or None).size - 1)


bin_count_op = primitive("bin_count", _estimate, infer=lambda *_, estimator: Spec((), np.intp), raises=True, fresh=True)


sum_of_products_op = Op(
    "sum_of_products",
    lambda x, y, *, subscripts, shape: np.einsum(subscripts, x, y).reshape(shape),
    infer=lambda x, y, *, subscripts, shape: Spec(shape, x.dtype),
    fresh=True,
)
