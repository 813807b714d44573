"""NumPy's errors and warnings about bad values, raised without looking at them, so that no guard is left."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from tracer.errors import TracerValueError
from tracer.op import Checked
from tracer.ops.primitives.casts import asarray, cast, stop_gradient_op
from tracer.ops.primitives.families import elementwise
from tracer.spec import Array, is_weak
from tracer.tensor import Tensor, is_scalar

_ERRORS = {
    error.__name__: error
    for error in (
        ValueError,
        TracerValueError,
        IndexError,
        TypeError,
        OverflowError,
        ZeroDivisionError,
        np.linalg.LinAlgError,
        np.exceptions.RankWarning,
    )
}


def _insist(valid: Array, *, error: str, message: str) -> Array:
    if not np.all(valid):
        complaint = _ERRORS[error](message)
        if not isinstance(complaint, Warning):
            raise complaint
        warnings.warn(complaint, stacklevel=2)
    return valid


insist_op = elementwise("insist", _insist, xla=lambda valid, **_: Checked(valid, ~valid), raises=True, fresh=False)


def insist(valid: Array, message: str, error: type[Exception] = ValueError) -> None:
    """Raise, or warn, unless `valid` is true everywhere: now, and whenever the trace is replayed."""
    insist_op(asarray(valid), error=error.__name__, message=message)


def check_cast(source: Any, target: Any, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"Cannot cast array data from {source!r} to {np.dtype(target)!r} by the rule {casting!r}")


def check_fits(given: Any, dtype: Any, is_element: bool) -> None:
    """Raise as NumPy does if a scalar, or a list of scalars, is to become integers that cannot hold it. Arrays wrap
    around, and so do NumPy's scalars, except where one is stored as an element of a signed type."""
    if np.dtype(dtype).kind not in "iu":
        return
    first = given
    while isinstance(first, list | tuple) and first:
        first, is_element = first[0], True
    is_numpy_scalar = is_scalar(first) if type(first) is Tensor else isinstance(first, np.generic)
    if not (is_weak(first) or (is_numpy_scalar and is_element and np.dtype(dtype).kind == "i")):
        return
    x, limits = asarray(given), np.iinfo(dtype)
    if x.dtype.kind == "c" or np.can_cast(x.dtype, dtype):
        return
    if x.dtype.kind == "f":
        x = np.trunc(cast(stop_gradient_op(x), float))
        insist(x == x, "cannot convert float NaN to integer")
        fits = (x >= float(limits.min)) & (x < float(limits.max + 1))
    else:
        own = np.iinfo(x.dtype)
        fits = (x >= max(limits.min, own.min)) & (x <= min(limits.max, own.max))
    insist(fits, f"Python integer out of bounds for {limits.dtype}", OverflowError)


def as_indices(indices: Any) -> Array:
    """An argument that holds positions or counts, as `intp`. Booleans count as 0 and 1."""
    array = asarray(indices)
    if array.size != 0:  # an empty list has no dtype of its own
        check_cast(array.dtype, np.intp, "same_kind")
    return cast(array, np.intp)
