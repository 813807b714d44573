"""Checks on the values of arguments, which raise as NumPy does without looking at a traced value."""

from __future__ import annotations

import numpy as np

from tracer.op import Checked, primitive
from tracer.spec import Array, Spec

_ERRORS = {error.__name__: error for error in (ValueError, TypeError, IndexError, ZeroDivisionError)}


def _reject(invalid: Array, *, message: str, error: str) -> Array:
    if np.any(invalid):
        raise _ERRORS[error](message)
    return invalid


reject_op = primitive(
    "reject",
    _reject,
    infer=lambda invalid, **_: Spec(invalid.shape, bool),
    batch=lambda op, _, invalid, **attrs: op(invalid, **attrs),
    xla=lambda invalid, **_: Checked(invalid, invalid),
    raises=True,
)


def reject(invalid: Array, message: str, error: type[Exception] = ValueError) -> None:
    """Raise `error(message)`, on every run, if any of `invalid` is true."""
    reject_op(invalid, message=message, error=error.__name__)
