"""The reductions and scans that skip NaN entries. Each masks them first, so their gradient is zero."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.op import Op
from tracer.ops.numpy.reductions import accumulate, count_reduced, reduce
from tracer.ops.numpy.statistics import degrees_removed, variance
from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.elementwise import deviation_op, select
from tracer.ops.primitives.reductions import max_op, min_op, prod_op, sum_op
from tracer.ops.primitives.scans import cumprod_op, cumsum_op
from tracer.ops.primitives.shapes import broadcast
from tracer.ops.primitives.validity import insist
from tracer.spec import Array


def _nan_as(value: float, a: Any) -> Array:
    x = asarray(a)
    return select(np.isnan(x), value, x) if x.dtype.kind in "fc" else x


def _present(x: Array, where: Any) -> Array:
    """The `where` argument that leaves out NaN entries too."""
    if x.dtype.kind not in "fc":
        return where
    return ~np.isnan(x) if where is True else ~np.isnan(x) & broadcast(asarray(where), x.shape)


def _total(op: Op, ufunc: np.ufunc) -> Callable[..., Array]:
    def form(
        a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
    ) -> Array:
        return reduce(op, ufunc, _nan_as(ufunc.identity, a), axis, dtype, keepdims, initial, where)

    return form


def _running(op: Op, identity: int) -> Callable[..., Array]:
    return lambda a, axis=None, dtype=None: accumulate(op, _nan_as(identity, a), axis, dtype)


def _extreme(op: Op, ufunc: np.ufunc, worst: float) -> Callable[..., Array]:
    def form(a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True) -> Array:
        x = asarray(a)
        best = reduce(op, ufunc, _nan_as(worst, x), axis, None, keepdims, initial, where)
        if initial is not None or x.dtype.kind not in "fc":
            return best
        return select(np.all(np.isnan(x), axis, keepdims=keepdims), np.nan, best)[()]

    return form


def _position(function: Callable[..., Array], worst: float) -> Callable[..., Array]:
    def form(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
        x = asarray(a)
        if x.size != 0:
            insist(np.any(~np.isnan(x), axis), "All-NaN slice encountered")
        return function(_nan_as(worst, x), axis, keepdims=keepdims)

    return form


def _check_inexact(x: Array, dtype: Any) -> None:
    if x.dtype.kind in "fc" and dtype is not None and np.dtype(dtype).kind not in "fc":
        raise TypeError("If a is inexact, then dtype must be inexact")


@implements("numpy.nanmean")
def _nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True) -> Array:
    x = asarray(a)
    _check_inexact(x, dtype)
    return np.mean(x, axis, dtype, keepdims=keepdims, where=_present(x, where))


def _spread(root: bool) -> Callable[..., Array]:
    def form(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: Any = 0,
        keepdims: Any = False,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Array:
        x, ddof = asarray(a), degrees_removed(ddof, correction)
        _check_inexact(x, dtype)
        present, inexact = _present(x, where), x.dtype.kind in "fc"
        result = variance(x, axis, dtype, ddof, keepdims, present, mean, narrow=inexact)
        if inexact:
            enough = count_reduced(x, axis, keepdims, present) > ddof
            result = select(enough, result, np.nan)[()]
        return cast(deviation_op(result), result.dtype) if root else result

    return form


_FORMS = {
    "nansum": _total(sum_op, np.add),
    "nanprod": _total(prod_op, np.multiply),
    "nancumsum": _running(cumsum_op, 0),
    "nancumprod": _running(cumprod_op, 1),
    "nanmax": _extreme(max_op, np.maximum, -np.inf),
    "nanmin": _extreme(min_op, np.minimum, np.inf),
    "nanargmax": _position(np.argmax, -np.inf),
    "nanargmin": _position(np.argmin, np.inf),
    "nanvar": _spread(root=False),
    "nanstd": _spread(root=True),
}
for _name, _form in _FORMS.items():
    implements(f"numpy.{_name}")(_form)
